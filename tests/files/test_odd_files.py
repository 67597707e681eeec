"""Files that no tidy sender would write. Each is read, or refused with its cause."""

import pytest

from tests.files.support import paid, rejects
from tests.items.workbooks import number, row, shared, text, write_workbook


@pytest.mark.parametrize(
    "content",
    [
        "supplier,amount,no\0te\nAcme,1.50,x\n",
        "supplier,amount\nAcme,1.50\n".encode("utf-16-le"),
        '{"supplier": "Acme", "amount": 1.5, "\\u0000": 1}\n',
        '{"supplier": "Acme", "amount": 1.5, "\\ud800": 1}\n',
    ],
    ids=["NUL", "UTF-16 without a mark", "NUL in a key", "half a character in a key"],
)
def test_a_heading_that_cannot_be_stored_refuses_the_file(files, content):
    files.asks(content, "heading .* cannot be stored")


@pytest.mark.parametrize("last_line", ["NULL,NULL", '="",'])
def test_a_last_row_that_only_stands_for_empty_cells_is_a_reject(files, last_line):
    files.loads(f"supplier,amount\nAcme,1.50\n{last_line}\n", null_marker="NULL", max_rejects=1)
    assert paid() == (1, "1.50")
    assert rejects("record") == [2]


def test_a_line_of_json_with_a_huge_exponent_is_named_with_its_cause(files):
    files.asks('{"supplier": "Acme", "amount": 1e99999999999999999999}\n', "Line 1 has a number whose exponent")


def test_a_cell_cannot_count_shared_texts_from_the_end(files):
    rows = [row(text("supplier"), text("amount")), row(shared(-1), number(1.5))]
    workbook = write_workbook(files.folder / "book.xlsx", rows, strings=["<si><t>Acme</t></si>"])
    files.asks(workbook.read_bytes(), "no shared text -1")


def test_an_answer_that_quotes_the_file_can_be_given(files):
    content = "supplier,amount,Dr/Cr\nAcme,1.50,D\0r\nBolt,2.25,Cr\nCrux,3.00,Cr\n"
    credit_is_negative, *_ = files.asks(content, "which amounts are negative")
    files.loads(content, max_rejects=1, **credit_is_negative)
    assert paid() == (2, "-5.25")
