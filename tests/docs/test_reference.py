"""The API reference agrees with the code, and its examples work."""

import inspect
import re
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from django.db import transaction

import batchadmin
from batchadmin import BatchError, ChunkStep, CsvReader, JobNotRestartable, ModelWriter, Refusal, launch, testing
from batchadmin.models import JobInstance
from batchadmin.testing import InjectedFault, assert_restartable, fail_at, run_job
from jobs.models import Receipt
from tests import shop
from tests.docs import signatures
from tests.docs.signatures import DOCS
from tests.docs.test_examples import blocks, run_examples
from tests.support import counts, deployed, file_job, receipt

PAGES = sorted([*DOCS.glob("api/*.md"), *DOCS.glob("own-*.md")])
NAMES = [*batchadmin.__all__, *testing.__all__]
ERRORS = [name for name in NAMES if BatchError in getattr(signatures.public(name), "__mro__", ())]

uses_the_database = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def in_a_project(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "shop", shop)
    monkeypatch.setitem(sys.modules, "shop.models", shop.models)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_signatures_are_those_of_the_code(page):
    text = page.read_text()
    assert text == signatures.with_current_signatures(text), "Run make docs."


def test_every_public_name_is_in_the_index_with_a_signature_and_an_example():
    signed = {name.partition(".")[0] for page in PAGES for name in signatures.names_in(page.read_text())}
    examples = "".join(block for page in PAGES for block in blocks(page, "python"))
    index = (DOCS / "api.md").read_text()
    others = set(NAMES) - set(ERRORS)

    assert {name for name in others if f"`{name}`" not in index} == set()
    assert {name for name in others if len(re.findall(rf"\b{name}\b", examples)) < 2} == set()  # an import, and a use
    assert others - signed == {"AGAIN", "CsvReader", "JsonLinesReader", "XlsxReader"}
    for name in ("CsvReader", "JsonLinesReader", "XlsxReader"):
        assert inspect.signature(signatures.public(name)) == inspect.signature(batchadmin.FileReader)


@pytest.mark.parametrize("page", sorted(DOCS.glob("api/*.md")), ids=lambda page: page.name)
def test_every_argument_is_explained(page):
    text = page.read_text()
    names = [name for name in signatures.names_in(text) if "." not in name]
    arguments = {argument for name in names for argument in inspect.signature(signatures.public(name)).parameters}
    assert {argument for argument in arguments if f"`{argument}`" not in text} == set()


def test_every_error_is_listed_with_its_exit_code():
    text = (DOCS / "api/errors.md").read_text()
    refusals = [each for each in map(signatures.public, ERRORS) if issubclass(each, Refusal) and each is not Refusal]
    listed = {name: int(code) for name, code in re.findall(r"(?m)^\| `(\w+)` \| (\d) ", text)}
    assert listed == {each.__name__: each.exit_code for each in refusals}
    assert [name for name in ERRORS if f"`{name}`" not in text] == ["InjectedFault"]


@uses_the_database
def test_the_index():
    run_examples("docs/api.md")
    assert JobInstance.objects.get().job_name == "greet"


@uses_the_database
def test_the_page_on_jobs(csv_file):
    names = run_examples("docs/api/jobs.md")
    run_job(names["load_receipts"], batch="B", source=csv_file(receipt(1)))
    run_job(names["export_amounts"], export_id="E", target="amounts.csv")
    assert Path("amounts.csv").read_text().split() == ["receipt_id,amount", "R1,1.50"]
    for job in ("daily_count", names["daily_stamp"], names["weekday_count"]):
        assert launch(job, day="2026-01-30").status == "COMPLETED"


@uses_the_database
def test_the_page_on_steps(csv_file):
    job = run_examples("docs/api/steps.md")["close_books"]
    assert run_job(job, day="2026-01-30").exit_code == "NOTHING TO DO"
    launch("import_receipts", manifest_id="M", source=csv_file(receipt(1), receipt(2)))
    Receipt.objects.filter(pk="R2").update(note="draft")
    assert run_job(job, day="2026-01-31").steps[-1].name == "summary"
    assert Receipt.objects.get().note.startswith("refund-")


@uses_the_database
@pytest.mark.parametrize(
    "reader, text, amount",
    [
        ("any_receipts", "receipt_id,Shop,issued_on,amount,currency\nR1,Leeds,01/02/2026,9.99,GBP\n", "9.99"),
        ("from_csv", "receipt_id;store;issued_on;amount;currency\nR1;Leeds;2026-02-01;1.200;GBP\n", "1200"),
        ("payments", f"{'Acme':<20}0000000999\n", "9.99"),
        ("checked_payments", "D,Acme,9.99\nT,1,9.99\n", "9.99"),
    ],
)
def test_the_page_on_readers_and_writers(reader, text, amount):
    reader = run_examples("docs/api/readers-and-writers.md")[reader]
    Path("input.txt").write_text(text)
    step = ChunkStep("load", reader=reader, writer=ModelWriter(reader.model, provenance="manifest_id"))
    launch(file_job(step), source="input.txt")
    assert reader.model.objects.get().amount == Decimal(amount)


@uses_the_database
def test_the_page_on_running():
    start_import = run_examples("docs/api/running.md")["start_import"]
    assert not Receipt.objects.exists()
    with transaction.atomic():
        assert JobInstance.objects.get(pk=start_import("a clerk", "M-48", "receipts.csv")).job_name == "import_receipts"
        transaction.set_rollback(True)  # so that no process is started


@uses_the_database
def test_the_page_on_errors(csv_file):
    import_once = run_examples("docs/api/errors.md")["import_once"]
    source = csv_file(receipt(1))
    assert [import_once("M", source), import_once("M", source)] == ["COMPLETED", "This file has been imported before."]
    assert "missing.csv" in import_once("N", "missing.csv")


@pytest.mark.parametrize("name", re.findall(r"def (test_\w+)", (DOCS / "api/testing.md").read_text()))
def test_the_page_on_test_helpers(db, name):
    run_examples("docs/api/testing.md")[name](db)


@uses_the_database
def test_the_page_on_your_own_reader():
    names = run_examples("docs/own-reader.md")
    assert assert_restartable(names["list_stores"], {"chunk_size": 40}) >= 3

    job = names["list_even_stores"]
    with fail_at("list", chunk=2), pytest.raises(InjectedFault):
        run_job(job, last=9, chunk_size=2)
    step = ChunkStep("list", reader=names["StoreNumbers"](3), writer=names["log_stores"])
    with pytest.raises(JobNotRestartable, match="spacing"):
        run_job(deployed(job, steps=[step]))
    assert run_job(deployed(job)).steps[0].position == 4


@uses_the_database
def test_the_page_on_your_own_writer():
    names = run_examples("docs/own-writer.md")
    assert counts(run_job(names["open_stores"], run_id=1).steps[0]) == (3, 3, 0, 0, 0)
    assert counts(run_job(names["open_stores"], run_id=2).steps[0]) == (3, 0, 3, 0, 0)
    run_job(names["check_receipts"])
    assert Receipt.objects.filter(note="Checked").count() == 3

    rows = names["ReceiptRows"]()
    assert [each.key for each in rows.remove(["OPEN-2"])] == ["OPEN-2"]
    assert [[each.key for each in page] for page in rows.pages([""])] == [["OPEN-1", "OPEN-3"]]

    assert_restartable(names["list_stores"], observe=Path("stores.txt").read_text)
    assert Path("stores.txt").read_text() == "1\n2\n3\n"


@uses_the_database
def test_your_own_writer_takes_a_correction(csv_file):
    writer = run_examples("docs/own-writer.md")["CorrectableReceipts"]()
    reader = CsvReader(Receipt, fields=["receipt_id", "store", "issued_on", "amount", "currency"])
    job = file_job(ChunkStep("load", reader=reader, writer=writer))
    launch(job, manifest_id="A", source=csv_file(receipt(1), receipt(2), receipt(3)))

    source = csv_file(receipt(1), receipt(2, amount="7.00"), receipt(4))
    result = launch(job, manifest_id="B", source=source, corrects="A", amend=True, missing="remove")

    step = result.steps[0]
    assert (result.status, step.written, step.present, step.amended) == ("COMPLETED", 1, 1, 1)
    assert dict(Receipt.objects.values_list("pk", "manifest_id")) == {"R1": "A", "R2": "B", "R4": "B"}
    assert Receipt.objects.get(pk="R2").amount == Decimal("7.00")
