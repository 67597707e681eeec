import hashlib
import io
import os
import tracemalloc
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote

import pytest
from django import forms
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from batchadmin import AGAIN, ChunkStep, CsvWriter, ManifestMismatch, Retry, TargetField, TaskStep, XlsxWriter, launch
from batchadmin.console.views.instances import SHOWN_FILES
from batchadmin.definition import registry
from batchadmin.manifests.pinned_file import BLOCK_SIZE
from batchadmin.models import Checkpoint, InstanceSummary, Output
from batchadmin.queries import files_of
from batchadmin.reconciliation.instance_tree import InstanceTree
from batchadmin.storages.writing.local import LocalDestination
from batchadmin.testing import fail_at
from tests.console.support import send_launch
from tests.docs.test_examples import run_examples
from tests.support import Faulty, make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)

EXPORTED = b"n\r\n1\r\n2\r\n"


@pytest.fixture(autouse=True)
def own_home(settings, tmp_path):
    settings.BATCHADMIN_HOME = tmp_path / "home"


def listed(instance):
    return files_of(InstanceTree(instance))


def names(instance):
    return [each.name for each in listed(instance)]


def fetch(client, file):
    return client.get(f"/instances/{file.instance}/files/{file.key}/")


def contents(client, instance):
    """By name, each checked against what the list says of it."""
    found = {}
    for file in listed(instance):
        response = fetch(client, file)
        found[file.name] = data = response.getvalue()
        assert (len(data), int(response["Content-Length"])) == (file.size, file.size)
        assert hashlib.sha256(data).hexdigest() == file.sha256
    return found


def export_job(*later_steps, writer=None, **arguments):
    reader = reader_of([{"n": 1}, {"n": 2}])
    step = ChunkStep("write", reader=reader, writer=writer or CsvWriter(["n"]), chunk_size=1, **arguments)
    return make_job(step, *later_steps, options={"target": TargetField()})


def attaching(*arguments, **step_arguments):
    return TaskStep("attach", lambda run: run.attach(*arguments), **step_arguments)


@pytest.fixture
def export(tmp_path):
    (file,) = listed(launch(export_job(), target=tmp_path / "out.csv").instance)
    return file


def test_a_parent_lists_its_own_files_its_childrens_and_the_kept_input(open_page, console, bad_third, tmp_path):
    given = {"manifest_id": "M", "source": bad_third, "target": tmp_path / "out.csv", "keep_source": True}
    parent = launch("close_day", **given, max_rejects=1).instance
    original = bad_third.read_bytes()
    bad_third.unlink()
    assert contents(console, parent) == {
        "input.csv": original,
        "out.rejects.csv": (tmp_path / "out.rejects.csv").read_bytes(),
        "out.csv": (tmp_path / "out.csv").read_bytes(),
    }
    page = open_page(f"/instances/{parent}/")
    assert "Export from the step “write” of export_receipts" in page.text and listed(parent)[-1].sha256 in page.text
    assert page.download("Download out.csv").startswith("receipt_id,store")


def test_an_upload_keeps_its_name_and_an_input_that_was_not_kept_is_not_listed(open_page, console, csv_file):
    assert names(launch("import_receipts", manifest_id="M", source=csv_file(receipt(1))).instance) == []
    data = csv_file(receipt(2)).read_bytes()
    upload = SimpleUploadedFile("März 2026.csv", data)
    send_launch(console, "/jobs/import_receipts/launch/", {"manifest_id": "N", "source:upload": upload})
    assert contents(console, InstanceSummary.objects.latest("pk").pk) == {"März 2026.csv": data}


@pytest.mark.parametrize(("writer", "name"), [(CsvWriter(["n"]), "out.csv"), (XlsxWriter(["n"]), "out.xlsx")])
def test_an_export_is_listed_once_and_only_when_it_is_published(console, tmp_path, writer, name):
    job, target = export_job(writer=writer), tmp_path / name
    with fail_at("write", record=2):
        instance = launch(job, target=target).instance
    assert names(instance) == []
    target.write_text("in the way")
    assert (launch(job).status, names(instance)) == ("FAILED", [])
    moved = tmp_path / f"other-{name}"
    assert launch(job, target=moved).status == "COMPLETED"
    assert contents(console, instance) == {moved.name: moved.read_bytes()}


def test_a_crash_just_after_publishing_leaves_the_listing_to_the_restart(console, tmp_path, monkeypatch):
    publish = Faulty(LocalDestination.publish)
    monkeypatch.setattr(LocalDestination, "publish", lambda *arguments: publish(*arguments))
    job = export_job()
    instance = launch(job, target=tmp_path / "out.csv").instance
    assert ((tmp_path / "out.csv").exists(), names(instance)) == (True, [])
    launch(job)
    assert (names(instance), contents(console, instance)) == (["out.csv"], {"out.csv": EXPORTED})


def test_steps_that_run_again_replace_their_files(console, tmp_path):
    attempts = iter([b"first", b"second"])
    attach = TaskStep("attach", lambda run: run.attach(next(attempts), "note.txt"), allow_start_if_complete=True)
    job = export_job(attach, TaskStep("fail", Faulty()), allow_start_if_complete=True)
    instance = launch(job, target=tmp_path / "out.csv").instance
    assert contents(console, instance) == {"out.csv": EXPORTED, "note.txt": b"first"}
    launch(job)
    assert (len(names(instance)), contents(console, instance)["note.txt"]) == (2, b"second")


def test_an_attachment_commits_with_its_task(console):
    tries = iter(["failed", "refused at the commit", "retried", "kept"])
    task = Faulty(lambda run: run.attach(b"x", next(tries)))
    job = make_job(TaskStep("attach", task))
    instance = launch(job).instance
    with fail_at("attach"):
        launch(job)
    assert names(instance) == []
    task.times = 1
    retried = launch(make_job(TaskStep("attach", task, retry=Retry(on=RuntimeError, delay=0))))
    assert contents(console, retried.instance) == {"kept": b"x"}


def test_a_task_attaches_a_path_bytes_or_a_file_and_can_then_remove_its_own(console, tmp_path):
    def attach(run):
        path = tmp_path / "report.pdf"
        with path.open("wb+") as file:
            file.write(b"%PDF")
            run.attach(file, "just written")
        run.attach(path)
        run.attach(str(path), "renamed.pdf")
        path.unlink()
        run.attach(b"replaced", "empty")
        run.attach(b"", "empty")
        reading, writing = os.pipe()
        os.write(writing, b"piped")
        os.close(writing)
        with open(reading, "rb") as pipe:
            run.attach(pipe, "piped")

    found = contents(console, launch(make_job(TaskStep("attach", attach))).instance)
    same = dict.fromkeys(["just written", "report.pdf", "renamed.pdf"], b"%PDF")
    assert found == {**same, "empty": b"", "piped": b"piped"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([b"x"], "Give the attachment a name"),
        ([b"x", "n" * 201], "at most 200 characters"),
        (["Some text", "a.txt"], "pass text.encode()"),
        ([io.StringIO("text"), "a.txt"], "binary mode"),
        ([None, "a.txt"], "not NoneType"),
    ],
)
def test_a_wrong_call_of_attach_says_what_to_give(arguments, advice):
    assert advice in launch(make_job(attaching(*arguments))).error.message


@pytest.mark.parametrize("partitions", [None, ["only"]])
def test_a_chunk_step_cannot_attach(partitions, tmp_path):
    def write(items, run):
        run.attach(b"x", "a.txt")

    step = ChunkStep("load", reader=reader_of([1]), writer=write, partitions=partitions)
    assert "Only a task can attach" in launch(make_job(step)).error.message


def test_a_long_list_can_be_shown_whole(open_page):
    def attach(run):
        number = run.context["number"] = run.context.get("number", 0) + 1
        run.attach(b"x", f"part-{number}.txt")
        return AGAIN if number <= SHOWN_FILES else None

    page = open_page(f"/instances/{launch(make_job(TaskStep('attach', attach))).instance}/")
    last = f"Download part-{SHOWN_FILES + 1}.txt"
    assert last not in page.labels
    assert page.press("Show all the files").download(last) == "x"


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ('say "hi"; x=1.html', r'filename="say \"hi\"; x=1.html"'),
        ("../..\\up.txt", 'filename=".._.._up.txt"'),
        ("a\r\nSet-Cookie: b\n", 'filename="a__Set-Cookie: b_"'),
        ("Köln\u202egpj.exe", "filename*=utf-8''Köln_gpj.exe"),
        ("<b>\0\udcff", r'filename="<b>_x00_udcff"'),
    ],
)
def test_any_name_stays_a_name(console, name, header):
    instance = launch(make_job(attaching(b"<script>", name))).instance
    response = fetch(console, listed(instance)[0])
    assert (unquote(response["Content-Disposition"]), response.getvalue()) == (f"attachment; {header}", b"<script>")
    assert (response["Content-Type"], response["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert "<b>" not in console.get(f"/instances/{instance}/").text


def test_a_download_needs_the_permission_to_view(client, user_with, export):
    assert fetch(client, export).url.startswith("/accounts/login/")
    client.force_login(user_with("operate_jobinstance"))
    assert fetch(client, export).status_code == 403
    client.force_login(user_with("view_jobinstance"))
    assert fetch(client, export).getvalue() == EXPORTED


def test_an_address_picks_only_among_the_instances_own_files(console, export):
    other = launch(make_job(attaching(b"x", "a.txt"))).instance
    keys = [export.key, "input", "step-1", "9" * 30, "out.csv", export.location, "..%2Fout.csv"]
    assert {console.get(f"/instances/{other}/files/{key}/").status_code for key in keys} == {404}


@pytest.mark.parametrize("change", ["other bytes", "longer", "gone", "a folder", "a link", "a broken link"])
def test_a_file_that_is_no_longer_the_recorded_one_is_refused_until_it_is_back(console, export, tmp_path, change):
    target = Path(export.location)
    original = target.rename(tmp_path / "original")
    other = tmp_path / "other"
    other.write_bytes(EXPORTED.replace(b"2", b"7"))
    changes = {
        "other bytes": lambda: other.rename(target),
        "longer": lambda: target.write_bytes(EXPORTED + b"3\r\n"),
        "gone": lambda: None,
        "a folder": target.mkdir,
        "a link": lambda: target.symlink_to(other),
        "a broken link": lambda: target.symlink_to(tmp_path / "absent"),
    }
    changes[change]()
    refused = fetch(console, export)
    assert refused.status_code == 409 and "is no longer" in refused.text
    assert f'href="/instances/{export.instance}/"' in refused.text
    if target.is_dir():
        target.rmdir()
    target.unlink(missing_ok=True)
    target.symlink_to(original)
    assert fetch(console, export).getvalue() == EXPORTED


def test_a_copy_in_the_storage_is_checked_too(console, tmp_path):
    (file,) = listed(launch(make_job(attaching(b"right", "a.txt"))).instance)
    copy = tmp_path / "home" / "inputs" / file.sha256
    copy.write_bytes(b"wrong")
    assert fetch(console, file).status_code == 409
    copy.unlink()
    assert "a.txt is no longer in the storage" in fetch(console, file).text


def test_a_change_after_the_check_breaks_the_download_off_before_any_changed_byte(console, tmp_path):
    (file,) = listed(launch(make_job(attaching(b"a" * 3 * BLOCK_SIZE, "large"))).instance)
    response = fetch(console, file)
    with (tmp_path / "home" / "inputs" / file.sha256).open("rb+") as copy:
        copy.seek(2 * BLOCK_SIZE + 5)
        copy.write(b"b")
    received = bytearray()
    with pytest.raises(ManifestMismatch):
        for part in response:
            received += part
    assert received == b"a" * 2 * BLOCK_SIZE and int(response["Content-Length"]) == 3 * BLOCK_SIZE


def test_a_large_file_is_attached_and_sent_with_flat_memory(console, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(64 * BLOCK_SIZE)
    console.get("/")  # so that what is loaded once is not counted
    tracemalloc.start()
    try:
        (file,) = listed(launch(make_job(attaching(tmp_path / "large"))).instance)
        size = sum(map(len, fetch(console, file)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 64 * BLOCK_SIZE and peak < 16 * BLOCK_SIZE


def test_a_purge_removes_attachments_that_no_younger_instance_shares_and_leaves_exports(console, manage, tmp_path):
    shared = TaskStep("share", lambda run: run.attach(b"shared", "shared.txt"))
    old = launch(export_job(attaching(b"own", "own.txt"), shared), target=tmp_path / "out.csv").instance
    then = timezone.now() - timedelta(days=100)
    InstanceSummary.objects.update(updated_at=then)
    young = launch(make_job(shared)).instance
    copies = tmp_path / "home" / "inputs"
    for path in copies.iterdir():
        os.utime(path, (then.timestamp(),) * 2)
    assert manage("batch", "purge", "--older-than=90d", "--delete")[0] == 0
    assert [path.read_bytes() for path in copies.iterdir()] == [b"shared"]
    assert [fetch(console, each).status_code for each in listed(old)] == [200, 410, 410]
    assert contents(console, young) == {"shared.txt": b"shared"}
    assert console.get(f"/instances/{old}/").text.count("has been purged.") == 2


def as_the_first_release_left_them():
    Output.objects.all().delete()
    for checkpoint in Checkpoint.objects.filter(output__isnull=False):
        state = {"size": checkpoint.output["draft_size"], "sha256": checkpoint.output.get("sha256", "0" * 64)}
        checkpoint.output = state | {"path": "/out/.batchadmin-1.1-0.partial", "whole": checkpoint.exhausted}
        checkpoint.save()


def test_the_first_releases_exports_are_found_through_their_job(console, tmp_path):
    writer = CsvWriter(["n"], target=lambda run: tmp_path / f"{run.params['day']}.csv")
    step = ChunkStep("write", reader=reader_of([{"n": 1}, {"n": 2}]), writer=writer)
    job = make_job(step, TaskStep("fail", Faulty()), options={"day": forms.CharField()})
    instance = launch(job, day="monday").instance
    launch(job, day="tuesday")
    (tmp_path / "blocked.csv").write_text("in the way")
    unpublished = launch(export_job(), target=tmp_path / "blocked.csv").instance
    as_the_first_release_left_them()
    assert (contents(console, instance), names(unpublished)) == ({"monday.csv": EXPORTED}, [])
    del registry._jobs[job.name]
    assert fetch(console, listed(instance)[0]).status_code == 409
    assert "no longer says where it was written" in console.get(f"/instances/{instance}/").text


def test_the_example_of_attaching(console):
    instance = launch(run_examples("docs/outputs.md")["total_paid"]).instance
    assert contents(console, instance) == {"total.txt": b"Paid in all: 0.00\n"}


def test_the_report_of_a_day_has_its_export_and_its_totals(console, csv_file, tmp_path):
    source = csv_file(receipt(1), receipt(2), receipt(3).replace("GBP", "EUR"))
    launch("import_receipts", manifest_id="M", source=source)
    found = contents(console, launch("report_day", manifest_id="M", target=tmp_path / "day.csv").instance)
    assert found.keys() == {"day.csv", "totals.csv"}
    assert found["totals.csv"] == b"currency,receipts,amount\r\nEUR,1,3.50\r\nGBP,2,4.00\r\n"
