"""`--plan` says what would become of the records of a plain load."""

import pytest

from batchadmin import ChunkStep, FileReader, ModelWriter, launch, register
from jobs.models import Payment, Receipt
from tests.support import file_job, receipt

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def plan(manage):
    def plan(job, source, *more):
        code, found = manage("runjob", job, "manifest_id=P", f"source={source}", "--plan", "--json", *more)[:2]
        assert code == 0, found["error"]
        return found

    return plan


def test_it_counts_and_adds_up_what_the_run_then_does(plan, csv_file):
    launch("import_receipts", manifest_id="OLD", source=csv_file(receipt(1)))
    source = csv_file(receipt(1), receipt(2, "2.50"), receipt(2, "2.50"), receipt(2, "7.00"), receipt(3, "x"))
    found = plan("import_receipts", source)
    (records,) = found["records"]
    assert records["counts"] == {"new": 1, "present": 2, "changed": 0, "filtered": 0, "bad": 2}
    assert records["totals"] == {"amount": "6.50"} and [row["record"] for row in records["first_rows"]] == [1, 2, 3]
    assert "would reject 2 records" in found["warnings"][0] and Receipt.objects.count() == 1
    assert plan("import_receipts", source, "max_rejects=2")["warnings"] == []

    step = launch("import_receipts", manifest_id="P", source=source, max_rejects=2).steps[1]
    assert (step.written, step.present, step.rejected) == (1, 2, 2)


@pytest.mark.parametrize(("repeated", "is_warned"), [(300, True), (200, True), (100, False)])
@pytest.mark.parametrize("has_key", [True, False])
def test_it_warns_when_most_records_repeat_an_earlier_import(plan, csv_file, has_key, repeated, is_warned):
    def file_of(numbers):
        if has_key:
            return csv_file(*map(receipt, numbers))
        return csv_file(*(f"Ash,{number}.50" for number in numbers), header="Supplier,Amount")

    job = "import_receipts" if has_key else "import_payments"
    launch(job, manifest_id="OLD", source=file_of(range(1, 301)))
    notes = plan(job, file_of(reversed(range(301 - repeated, 601 - repeated))))["records"][0]["notes"]
    assert len(notes) == is_warned
    assert has_key or not is_warned or "from manifest 'OLD'" in notes[0]


def test_a_writer_that_cannot_be_previewed_is_not_called_and_nor_is_its_processor(plan, csv_file):
    calls = []
    step = ChunkStep(
        "load",
        reader=FileReader(Receipt, fields=["receipt_id", "amount"]),
        processor=lambda item, run: calls.append(item),
        writer=lambda items, run: calls.append(items),
    )
    found = plan(register(file_job(step)).name, csv_file(receipt(1), receipt(2, "x")))
    assert found["records"][0]["counts"] == {"readable": 1, "bad": 1} and calls == []
    assert "would reject 1 record" in found["warnings"][0]


def test_a_processor_leaves_no_write_and_its_error_is_only_a_warning(plan, csv_file):
    def note(item, run):
        Payment.objects.create(manifest_id="X", record=int(item["receipt_id"][1:]), amount=1)
        return item | {"note": run.job_context["note"]} if item["receipt_id"] == "R2" else item

    writer = ModelWriter(Receipt, key="receipt_id", provenance="manifest_id")
    step = ChunkStep("load", reader=FileReader(Receipt), processor=note, writer=writer)
    name = register(file_job(step)).name
    assert plan(name, csv_file(receipt(1)))["records"][0]["counts"]["new"] == 1
    assert "raised KeyError('note')" in plan(name, csv_file(receipt(1), receipt(2)))["warnings"][0]
    assert not Payment.objects.exists()
