"""The plan offers one restart that gets past all that is known to be in the way."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from batchadmin import ChunkStep, TaskStep, launch
from batchadmin.models import Failure, JobExecution, Reject
from batchadmin.testing import run_job
from jobs.models import Receipt
from tests.support import Faulty, entries, make_job, reader_of, receipt, status, write_entries

pytestmark = pytest.mark.django_db(transaction=True)

CHECK = "Check and show the plan"
REJECT = "Reject this record and resume"


@pytest.fixture
def change_input(bad_third):
    """Gives an upload of the original."""

    def change():
        original = bad_third.read_bytes()
        bad_third.write_bytes(original.replace(b"R1,", b"R9,"))
        return {"source:upload": SimpleUploadedFile("original.csv", original)}

    return change


@pytest.mark.parametrize("job", ["import_receipts", "close_day"])
def test_one_upload_of_the_original_leads_to_the_usual_plan(open_page, bad_third, change_input, tmp_path, job):
    target = {"target": tmp_path / "out.csv"} if job == "close_day" else {}
    instance = launch(job, manifest_id="M", source=bad_third, chunk_size=2, **target).instance
    upload = change_input()
    plan = open_page(f"/instances/{instance}/plan/")
    assert "The input has changed" in plan.text and plan.confirm_label == CHECK
    plan = plan.confirm(**upload)
    assert "One bad record stopped load" in plan.text and "The input has changed" not in plan.text
    assert "The input has changed" in open_page(f"/instances/{instance}/").text  # checking changes nothing
    done = plan.press(REJECT)
    assert "Attempt 2 completed" in done.text and "kept:" not in done.text
    assert sorted(Receipt.objects.values_list("pk", flat=True)) == ["R1", "R2", "R4"]
    assert done.download("Download original.csv").count("R1,") == 1


def test_an_original_that_was_uploaded_for_the_child_serves_the_parent_too(open_page, failed_family, change_input):
    parent, child = failed_family
    upload = change_input()
    open_page(f"/instances/{child}/plan/").confirm(**upload).press(REJECT)
    assert "Attempt 2 completed" in open_page(f"/instances/{parent}/plan/").confirm().text


def test_a_wrong_original_is_named_and_restarts_nothing(open_page, instance_url, change_input):
    change_input()
    wrong = {"source:upload": SimpleUploadedFile("wrong.csv", b"other")}
    plan = open_page(f"{instance_url}plan/").confirm(**wrong)
    assert "wrong.csv has SHA-256" in plan.text and "kept:" not in plan.text
    assert (plan.confirm_label, JobExecution.objects.count()) == (CHECK, 1)
    assert "Submit a correction of M…" in plan.labels


def test_the_bad_records_of_all_partitions_are_shown_and_rejected_at_once(open_page, csv_file):
    source = csv_file(*(receipt(number, "x" if number in (2, 4, 5, 9) else None) for number in range(1, 10)))
    failed = launch("import_receipts", manifest_id="M", source=source, partitions=3)
    assert failed.error.message.endswith("restart with max_rejects=4.")
    page = open_page(f"/instances/{failed.instance}/")
    plan = open_page(f"/instances/{failed.instance}/plan/")
    for text in (page.text, plan.text):
        assert all(f"Record {number} (line {number + 1})" in text for number in (2, 4, 5, 9))
        assert "max_rejects" not in text
    assert "Attempt 2 completed" in plan.press("Reject these 4 records and resume").text
    assert (Receipt.objects.count(), Reject.objects.count()) == (5, 4)


def test_listed_partitions_whose_processors_raise_are_told_apart_and_add_to_the_limit(open_page):
    def read(run, cursor):
        return reader_of([run.partition, run.partition + 1, run.partition + 2])(run, cursor)

    def process(number, run):
        if number == 10:
            run.reject(number, "An ordinary reject")
        return number + 0 // (number % 10 - 1)

    step = ChunkStep("load", reader=read, processor=process, writer=write_entries, partitions=[10, 20], chunk_size=1)
    job = make_job(step)
    with pytest.raises(ZeroDivisionError):
        run_job(job, max_rejects=1)
    failure = Failure.objects.get()
    assert failure.blame["remedy"] == {"max_rejects": 3, "reject_records": "load:partition0:2 load:partition1:2"}
    assert "Record 2 of load:partition1" in open_page(f"/instances/{failure.execution.job_instance_id}/plan/").text
    run_job(job, **failure.blame["remedy"])
    assert entries() == [12, 20, 22]


def test_a_restart_that_is_refused_for_good_offers_what_can_be_done(open_page):
    blocked = launch(make_job(TaskStep("pay", Faulty(), start_limit=1))).instance
    assert f"Abandon instance {blocked}…" in open_page(f"/instances/{blocked}/").labels
    abandoned = open_page(f"/instances/{blocked}/plan/").press("Abandon for good", reason="Paid by hand")
    assert status(blocked) == "ABANDONED"
    assert "Launch under a new identity…" in open_page(f"{abandoned.path}plan/").labels


def test_a_refused_undo_leads_somewhere(open_page, csv_file):
    instance = launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)), keep_source=True).instance
    Receipt.objects.update(amount=7)
    refused = open_page(f"/instances/{instance}/undo/preview/")
    assert "Submit a correction instead…" in refused.labels
    Receipt.objects.update(amount="1.50")
    assert refused.press("Check again").confirm_label == "Remove 1 row and mark it as undone"


def test_a_form_that_is_shown_again_has_an_address_that_only_its_sender_can_use(
    open_page, console, user_with, instance_url
):
    plan = open_page(f"{instance_url}plan/").confirm(max_rejects="many", **{":note": "Agreed"})
    undo = open_page(instance_url).press("Abandon and undo…", reason="Agreed")
    addresses = [each.response.redirect_chain[-1][0] for each in (plan, undo)]
    plan, undo = map(open_page, addresses)
    assert (plan.value_of("max_rejects"), plan.value_of(":note"), undo.value_of("reason")) == ("many", *["Agreed"] * 2)
    assert "is not valid" in plan.text
    console.force_login(user_with("view_jobinstance", "operate_jobinstance"))
    plan, undo = map(open_page, addresses)
    assert (plan.value_of("max_rejects"), plan.value_of(":note"), undo.value_of("reason")) == ("0", "", "")


def test_a_note_that_is_too_long_for_an_address_is_still_shown_again(open_page, instance_url):
    note = "".join(chr(0x4E00 + number * number % 20_000) for number in range(2000))
    plan = open_page(f"{instance_url}plan/").confirm(max_rejects="many", **{":note": note})
    assert (plan.response.redirect_chain, plan.value_of(":note")) == ([], note)
