"""What a field gets from a cell: escapes, number formats, noise and formulas."""

import random
from dataclasses import replace
from decimal import Decimal

import pytest
from django.db import models

from batchadmin import ChunkStep, UnreadableInput, XlsxReader, launch
from batchadmin.items.files.formats.xlsx_format import XLSX
from batchadmin.items.files.formats.xlsx_numbers import number_in
from batchadmin.items.files.layout import Layout
from batchadmin.models import Reject
from tests.items.workbooks import formula, number, row, shared, text, write_workbook
from tests.support import file_job

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

TEXT = models.TextField(blank=True)
MONEY = models.DecimalField(max_digits=20, decimal_places=2)
RATE = models.DecimalField(max_digits=35, decimal_places=20)
UNCALCULATED = '<calcPr fullCalcOnLoad="1"/>'


@pytest.fixture
def read(tmp_path):
    """Gives the value of each record, or the reason why it was rejected."""

    def read(field, *cells, heading=text("value"), currencies=(), **parts):  # noqa: B008
        fields = {"key": models.IntegerField(), "value": field.clone()}
        rows = [[text("key"), heading], *([number(key), cell] for key, cell in enumerate(cells, 1))]
        if currencies:
            fields["currency"] = TEXT.clone()
            rows = [[*each, text(code)] for each, code in zip(rows, ["currency", *currencies], strict=True)]
        # A file is refused if it has no good record at all.
        fields["value"].null = True
        rows.append([number(0), *([text(""), text("EUR")] if currencies else [])])
        source = write_workbook(tmp_path / "book.xlsx", [row(*each) for each in rows], **parts)
        items = []
        step = ChunkStep("load", reader=XlsxReader(fields=fields), writer=lambda chunk, run: items.extend(chunk))
        result = launch(file_job(step), source=source, max_rejects=99)
        assert result.error is None
        found = {item["key"]: item["value"] for item in items}
        found |= Reject.objects.filter(step__job_execution=result.execution).values_list("record", "reason")
        return [found[key] for key in sorted(found) if key]

    return read


ESCAPES = {
    "a_x000D_b_x000d_c": "a\rb\rc",
    "a_x0020_b_x00e9__x20AC_": "a bé€",
    "_x005F_x000D_ _x005f_x0041_": "_x000D_ _x0041_",
    "_x005F_x005F_": "_x005F_",
    "ax005F_b _xD_ _x00ZZ_": "ax005F_b _xD_ _x00ZZ_",
    "_xD83D__xDE00_": "😀",
}


def test_escapes_are_undone_once_in_shared_text_inline_text_and_results(read):
    strings = [f"<si><t>{each}</t></si>" for each in ESCAPES]
    results = [f'<c t="str"><f>A1</f><v>{each}</v></c>' for each in ESCAPES]
    cells = [*map(shared, range(len(ESCAPES))), *map(text, ESCAPES), *results]
    assert read(TEXT, *cells, strings=strings, heading=text("v_x0061_lue_x000d_")) == [*ESCAPES.values()] * 3


def test_an_escape_of_what_cannot_be_stored_rejects_one_record(read):
    nul, half, good = read(TEXT, text("a_x0000_"), text("a_xD83D_"), text("a"))
    assert ("cannot be stored" in nul, "cannot be stored" in half, good) == (True, True, "a")


SHOWN = [
    (20351234, r"00000\-0000", "02035-1234"),
    (12345, "000-0000", "001-2345"),
    (42, '"R-"0000', "R-0042"),
    (123456, '"R-"0000', "R-123456"),
    (1234567890, r"000\.000\.000\-00", "012.345.678-90"),
    (5551234, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-1234"),
    (2125551234, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(212) 555-1234"),
    (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
    (-7, "000", "-007"),
    (0, "000", "000"),
    (1.1, "0.00", "1.10"),
    (0.5, "0.0#", "0.5"),
    (-1234567.5, "#,##0.00_);[Red](#,##0.00)", "(1,234,567.50)"),
    (12, "#,##0", "12"),
    (7, '"No. "General', "No. 7"),
    (123456789012345, "General", "123456789012345"),
    (100, "@", "100"),
]


def test_a_text_field_gets_what_the_cell_shows(read):
    cells = [number(value, style) for style, (value, _, _) in enumerate(SHOWN, 1)]
    assert read(TEXT, *cells, formats=[code for _, code, _ in SHOWN]) == [shown for _, _, shown in SHOWN]
    assert read(TEXT, text("7", 1), text("7", 2), formats=['"R-"@', "000"]) == ["R-7", "7"]


def test_a_text_field_does_not_get_a_number_that_is_shown_as_another(read):
    formats = ["0", "0.0%", "0.00E+00", "# ?/?", "0.0,", ";;;", '"yes"']
    reasons = read(TEXT, *(number(12.5, style) for style in range(1, 8)), formats=formats)
    assert ["its text is in doubt; store it as text" in reason for reason in reasons] == [True] * 7
    assert "in doubt" in read(TEXT, number(7, 1), formats=["#.##"])[0]


def test_a_mask_does_not_change_a_number_field(read):
    assert read(models.IntegerField(), number(20351234, 1), formats=[r"00000\-0000"]) == [20351234]


def test_the_noise_of_arithmetic_is_taken_off_an_amount(read):
    noisy = [formula(100.10 - 100), number(100.10 - 100), formula("0.0999999999999943"), formula(1000000.10 - 1000000)]
    assert read(MONEY, *noisy) == [Decimal("0.10")] * 4
    others = [formula(0.1 + 0.2 - 0.3), formula(18.5 - 19.99), number("12345678901.230001"), number("1.1E+2")]
    assert read(MONEY, *others) == [0, Decimal("-1.49"), Decimal("12345678901.23"), 110]
    assert read(models.IntegerField(), formula(1.1 * 100)) == [110]


def test_every_sum_and_difference_of_cents_is_read_exactly():
    generator = random.Random(1)
    for _ in range(5000):
        first = generator.randrange(10 ** generator.randint(1, 9))
        second = generator.choice([-first, first]) + generator.randrange(-5000, 5000)
        found = number_in(first / 100 + second / 100, is_formula=True, is_amount=True)
        assert found == Decimal(first + second) / 100


def test_real_digits_are_never_rounded_away(read):
    cells = [number(0.105), formula(0.105), number("0.1000000000001"), formula("1.000000001")]
    assert ["more than 2 decimal places" in reason for reason in read(MONEY, *cells)] == [True] * 4
    assert read(RATE, *cells) == list(map(Decimal, ["0.105", "0.105", "0.1000000000001", "1.000000001"]))
    long = [number("1234567890123.456"), formula("1234567890123.001"), number("123456789.1234567"), formula(1 / 3)]
    for field in (MONEY, RATE, TEXT):
        assert ["keeps 15 digits" in reason for reason in read(field, *long)] == [True] * 4
    assert read(models.FloatField(), formula(1 / 3), formula(1e-12 / 3)) == [1 / 3, 1e-12 / 3]


@pytest.mark.parametrize(
    "formats",
    [
        ['0.00 "USD"', '0.00 "EUR"'],
        [r"0.00\ \U\S\D", "[$€-407] 0.00"],
        ['"CHF "#,##0.00;"CHF "-#,##0.00', '#,##0.00 "kr."'],
        ['_-* #,##0.00\\ "zł"_-;\\-* #,##0.00\\ "zł"_-;_-* "-"??\\ "zł"_-;_-@_-', '"R$" 0.00'],
        ['0.00 "XTS"', '0.00 "USD"'],
        ['0.00 "Dr"', '0.00 "Cr"'],
    ],
)
def test_amounts_that_are_shown_with_different_labels_are_not_mixed(read, formats):
    with pytest.raises(UnreadableInput, match=r"at line 2 and .* at line 3"):
        read(MONEY, number(1, 1), number(2, 2), formats=formats)
    assert read(MONEY, number(1.5, 1), number(-2, 1), formats=formats) == [1.5, -2]


@pytest.mark.parametrize("marked", ['0.00 "Dr"', r"0.00\ \C\R", '"Soll "0.00', '0.00 "D"', '[$£-809]0.00 "Cr."'])
def test_a_debit_or_credit_marker_among_plain_amounts_is_refused(read, marked):
    formats = [marked, "0.00"]
    with pytest.raises(UnreadableInput, match=r"at line 2 and no label at line 3"):
        read(MONEY, number(1, 1), number(2, 2), formats=formats)
    with pytest.raises(UnreadableInput, match=r"no label beside its number at line 3 and .* at line 5"):
        read(MONEY, number(0, 2), number(1, 2), number(2, 2), number(3, 1), formats=formats)
    assert read(MONEY, number(1, 1), number(0, 2), formats=formats) == [1, 0]


@pytest.mark.parametrize(
    "labelled",
    ['0.00 "USD"', "[$€-407] 0.00", '"C$"0.00', '"S/"0.00', '0.00 "XTS"', '0.00 "kg"', '0.00 "h"', '0.00;0.00 "CR"'],
)
def test_a_currency_or_unit_among_plain_amounts_loads(read, labelled):
    assert read(MONEY, number(1.5, 1), number(-2, 1), number(3), formats=[labelled]) == [1.5, -2, 3]


@pytest.mark.parametrize(
    ("formats", "values"),
    [(['0.00;0.00 "CR"', '0.00;0.00 "DR"'], (-1, -2)), (['[>=100]0.00;0.00 "Dr"', "0.00"], (5, 6))],
)
def test_a_marker_that_may_not_stand_for_the_minus_is_refused(read, formats, values):
    with pytest.raises(UnreadableInput, match="move those labels"):
        read(MONEY, number(values[0], 1), number(values[1], 2), formats=formats)


@pytest.mark.parametrize(
    ("formats", "values"),
    [
        (['0.00;0.00 "CR"', '0.00;0.00 "DR"'], [-5, 6]),
        (['0.00;0.00 "CR"', '0.00;0.00 "Cr"'], [-5, -6]),
        (['0.00;[<0]0.00 "CR"', "0.00"], [-5, 6]),
        (['[>=0]0.00;0.00 "CR"', "0.00"], [-5, 6]),
    ],
)
def test_one_marker_that_stands_for_the_minus_loads(read, formats, values):
    assert read(MONEY, number(values[0], 1), number(values[1], 2), formats=formats) == values


def test_a_formats_currency_must_be_that_of_the_record(read):
    cells = [number(1, 1), number(2, 2), number(3, 1), number(4, 2)]
    found = read(MONEY, *cells, formats=['0.00 "USD"', "[$XTS] 0.00"], currencies=["USD", "XTS", "EUR", "EUR"])
    assert found[:2] == [1, 2] and ["the record's currency, 'EUR'" in reason for reason in found[2:]] == [True] * 2


def test_the_zeros_of_a_workbook_that_was_never_calculated_are_not_results(read):
    *reasons, typed = read(MONEY, formula(0), formula("0.0"), number(0), settings=UNCALCULATED)
    assert (["no saved result" in reason for reason in reasons], typed) == ([True] * 2, 0)
    assert "no saved result" in read(MONEY, formula(0), formula(5), settings=UNCALCULATED)[0]
    assert "no saved result" in read(TEXT, formula(0), settings=UNCALCULATED)[0]
    assert "no saved result" in read(TEXT, '<c t="str"><f>A1</f></c>')[0]


def test_a_calculated_zero_or_empty_text_is_a_result(read):
    for settings in ("", '<calcPr calcId="1"/>', '<calcPr fullCalcOnLoad="0"/>'):
        assert read(MONEY, formula(0), settings=settings) == [0]
    assert read(MONEY, formula(0), formula(5), formula(6), settings=UNCALCULATED) == [0, 5, 6]
    assert read(TEXT, '<c t="str"><f>A1</f><v></v></c>') == [None]  # the field is nullable


DISORDERS = [
    [f'<row r="3">{number(1)}{number(1)}</row>', f'<row r="2">{number(2)}{number(2)}</row>'],
    [f'<row r="2">{number(1)}{number(1)}</row>'] * 2,
    ['<row r="2"><c r="B2"><v>1</v></c><c r="A2"><v>1</v></c></row>'],
]


@pytest.mark.parametrize("rows", DISORDERS)
def test_rows_or_cells_out_of_order_are_not_dropped(tmp_path, rows):
    source = write_workbook(tmp_path / "book.xlsx", [row(text("supplier"), text("amount")), *rows])
    with pytest.raises(UnreadableInput, match="stored twice or out of order"):
        launch("import_payments", manifest_id="M", source=source)


def test_a_manifest_of_the_first_release_keeps_its_rules(tmp_path):
    rows = [
        row(text("note"), text("amount")),
        row(text("a_x000d_b_x000D_c"), formula(0)),
        row(shared(0), number("1234567890123.456")),
        row(number(20351234, 1), number(5, 2)),
        row(number(7, 3), formula(100.10 - 100)),
        f'<row r="3">{text("out of order")}</row>',
    ]
    formats = [r"00000\-0000", '0.00 "USD"', "000"]
    strings = ["<si><t>ax005F_b</t></si>"]
    source = write_workbook(tmp_path / "book.xlsx", rows, formats=formats, strings=strings, settings=UNCALCULATED)
    layout = Layout(
        format="xlsx",
        header=["note", "amount"],
        positions={"note": 0, "amount": 1},
        start={"line": 2},
        sheet="Data",
        kinds=["", "amount"],
        decimal_mark=".",
    )
    with source.open("rb") as file:
        records = XLSX.stream(file, layout, layout.start).take(9)
        with pytest.raises(UnreadableInput, match="out of order"):
            XLSX.stream(file, replace(layout, version=2), layout.start).take(9)
    assert records.faults == {}
    assert records.rows == [
        ["a_x000d_b\rc", "0"],
        ["ab", "1234567890123.46"],
        ["20351234", "5"],
        ["007", "0.0999999999999943"],
    ]
