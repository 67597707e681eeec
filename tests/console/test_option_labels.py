"""Pages call an option by its label, and the command line by its name."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from batchadmin import Refusal, launch
from batchadmin.items.files.option_fields import columns_in_words
from batchadmin.models import Action

pytestmark = pytest.mark.django_db(transaction=True)

LAUNCH = "/jobs/import_payments/launch/"
USUAL = "Supplier,Amount\nAsh,1.00\n"
RENAMED = "Name,Sum\nAsh,1.00\nElm,x\nOak,2.00\n"
COLUMNS = "amount=Sum;supplier=Name"
IN_WORDS = "Amount from 'Sum', Supplier from 'Name'"


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        source = tmp_path / "day.csv"
        source.write_text(content)
        return launch("import_payments", **{"manifest_id": "M", "source": source, **options})

    return load


def upload(content):
    return {"source:upload": SimpleUploadedFile("day.csv", content.encode())}


@pytest.mark.parametrize(
    ("content", "options", "name", "words"),
    [
        (USUAL, {"skip_lines": "2", "keep_lines": "2"}, "skip_lines", "both 'Lines to leave out' and 'Lines to keep'"),
        (USUAL, {"sign_column": "#1"}, "sign_column", "fill in 'Debit and credit markers'"),
        (USUAL, {"sign_column": "Side", "signs": "D=-;C=+"}, "sign_column", "check 'Column of the markers'"),
        (USUAL, {"implied_decimals": "supplier=2"}, "implied_decimals", "'Implied decimals' names 'supplier'"),
        (USUAL, {"expected_sum": "supplier=2"}, "expected_sum", "'Expected total' names 'supplier'"),
        (USUAL, {"columns": "colour=Supplier"}, "columns names", "'Chosen columns' names 'colour'"),
        (USUAL, {"separator": ";", "quote_char": ";"}, "quote_char", "differ from the quote character"),
        (USUAL, {"max_rejects": "many"}, "max_rejects", "Bad records allowed 'many' is not valid"),
        ("Supplier,Amount,Paid on\nAsh,1.00,01/02/03\n", {}, "date_format", "fill in 'Format of dates'"),
    ],
)
def test_a_refusal_of_a_file(open_page, load, content, options, name, words):
    with pytest.raises(Refusal, match=name) as refused:
        load(content, **options)
    assert name not in refused.value.in_words
    page = open_page(LAUNCH).press("Preview", manifest_id="M", **options, **upload(content))
    assert words in page.text and name not in page.text


@pytest.mark.parametrize(
    ("name", "label"), [("null_marker", "Word for no value"), ("source_version", "Supplier's version")]
)
def test_an_option_that_a_restart_cannot_change(load, name, label):
    load(RENAMED, columns=COLUMNS)
    with pytest.raises(Refusal, match=f"not pinned with {name}='B'"):
        load(RENAMED, **{name: "B"})
    assert f"not pinned with 'B' in {label!r}," in Action.objects.get(refused=True).outcome


def test_an_option_that_a_correction_leaves_out(load):
    load(USUAL, null_marker="NULL")
    with pytest.raises(Refusal, match="was read with null_marker,") as refused:
        load(f"{USUAL}Elm,2.00\n", manifest_id="N", corrects="M")
    assert "was read with 'Word for no value'," in refused.value.in_words


def test_chosen_columns_of_an_instance(open_page, load):
    instance = load(RENAMED, columns=COLUMNS).instance
    shown = open_page(f"/instances/{instance}/").text
    assert f"Chosen columns {IN_WORDS}" in shown and COLUMNS not in shown


def test_the_audit_line_of_a_restart(open_page, load):
    plan = open_page(f"/instances/{load(RENAMED, columns=COLUMNS).instance}/plan/")
    assert "Attempt 2 completed" in plan.press("Reject this record and resume").text
    assert Action.objects.get(name="restart").outcome == "Attempt 2 began with Bad records allowed: 1."


def test_chosen_columns_of_a_launch_and_its_saved_layout(open_page):
    given = {"columns": COLUMNS, "decimal_mark": ".", **upload("Name,Sum\nAsh,1.00\n")}
    preview = open_page(LAUNCH).press("Preview", manifest_id="M", **given)
    assert f"Chosen columns {IN_WORDS}" in preview.text and preview.value_of("columns") == COLUMNS
    preview.press("Save the layout", **{":layout-name": "Council"})
    outcome = Action.objects.get(name="layout").outcome
    assert f"Chosen columns: {IN_WORDS}" in outcome and "Decimal mark: A point, as in 1,234.50" in outcome


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("paid_on=;supplier=#2", "Paid on from no column, Supplier from column 2"),
        ("lines.amount=Credit - Debit", "Lines amount from 'Credit - Debit'"),
        ("amount", "amount"),
    ],
)
def test_each_kind_of_chosen_column(text, words):
    assert columns_in_words(text) == words
