import hashlib
import os
import stat
import zlib
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.files.storage import FileSystemStorage
from django.utils import timezone

from batchadmin import (
    ChunkStep,
    CsvWriter,
    InvalidJobParameters,
    JsonLinesWriter,
    OutcomeUnknown,
    TargetField,
    TaskStep,
    XlsxWriter,
    launch,
)
from batchadmin.engine.chunks.exports import draft_encryption
from batchadmin.engine.launch.targets import target_in_the_way
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.items.files.file_session import FileSession
from batchadmin.items.files.writer import FileWriter
from batchadmin.models import DraftPiece, InstanceSummary, Intent, JobInstance, Output
from batchadmin.storages.writing.choice import destination_at
from batchadmin.testing import assert_restartable
from tests.support import Faulty, make_job, reader_of
from tests.tables import ScrambledField

pytestmark = pytest.mark.django_db(transaction=True)
any_database = pytest.mark.sqlite_only

ITEMS = [{"n": 1}, {"n": 2}, {"n": 3}]
CLEAN = b"n\r\n1\r\n2\r\n3\r\n"


@pytest.fixture(params=["disk", "s3", "sftp"])
def place(request):
    return request.getfixturevalue(request.param)


def address(place, name="pay.csv"):
    return f"storage://{place.alias}/{name}"


def leftovers(place):
    if place.alias == "s3":
        return place.server.client.list_multipart_uploads(Bucket=place.name).get("Uploads", [])
    return [name for name in place.names() if ".batchadmin-" in name]


def export_job(writer=None, items=ITEMS, processor=None):
    step = ChunkStep(
        "write", reader=reader_of(items), processor=processor, writer=writer or CsvWriter(["n"]), chunk_size=2
    )
    return make_job(step, options={"target": TargetField()})


def fail_once(monkeypatch, owner, method):
    real = getattr(owner, method)

    def fail(*arguments):
        monkeypatch.setattr(owner, method, real)
        raise RuntimeError("a passing fault")

    monkeypatch.setattr(owner, method, fail)


def before_publishing(monkeypatch, place, act):
    """Once, after the last look at the target."""
    kind = type(destination_at(address(place)))
    real = kind.publish

    def publish(*arguments):
        monkeypatch.setattr(kind, "publish", real)
        act()
        real(*arguments)

    monkeypatch.setattr(kind, "publish", publish)


def crash():
    raise RuntimeError("a passing fault")


def with_options(settings, add_storage, alias, **options):
    entry = settings.STORAGES[alias]
    add_storage(alias, entry | {"OPTIONS": entry["OPTIONS"] | options})


class Raw(FileWriter):
    def encode(self, items):
        return b"".join(item["n"] for item in items)


@any_database
def test_every_writer_gives_the_bytes_of_a_local_export(place, tmp_path):
    writers = {"a.csv": CsvWriter, "in/b.jsonl": JsonLinesWriter, "in/c d/é.xlsx": XlsxWriter}
    for name, writer in writers.items():
        local = tmp_path / Path(name).name
        for target in (local, address(place, name)):
            assert launch(export_job(writer(["n"])), target=target).error is None
        assert place.read(name) == local.read_bytes()
    assert (place.names(), leftovers(place), DraftPiece.objects.count()) == (list(writers), [], 0)


def test_an_empty_file_and_one_of_several_parts(remote):
    assert launch(export_job(Raw(["n"]), []), target=address(remote, "empty")).error is None
    blocks = [os.urandom(3 << 20) for _ in range(3)]
    job = export_job(Raw(["n"]), [{"n": block} for block in blocks])
    assert launch(job, target=address(remote, "large")).error is None
    assert (remote.read("empty"), remote.read("large") == b"".join(blocks)) == (b"", True)


@any_database
def test_a_function_may_give_the_address_even_as_a_path(disk):
    writer = CsvWriter(["n"], target=lambda run: Path(run.params["target"]).with_suffix(".rejects.csv"))
    assert launch(export_job(writer), target=address(disk)).error is None
    assert disk.names() == ["pay.rejects.csv"]
    writer = CsvWriter(["n"], target=lambda run: "sftp://bank:hunter2@bank.example/pay.csv")
    message = launch(export_job(writer), target=address(disk)).error.message
    assert "storage://ALIAS/NAME" in message and "hunter2" not in message


class Encrypting(FileSystemStorage):
    def _save(self, name, content):
        raise NotImplementedError


@any_database
@pytest.mark.parametrize(
    ("backend", "problem"),
    [
        ("django.core.files.storage.InMemoryStorage", "cannot publish a file safely"),
        (f"{__name__}.Encrypting", "saves files in a way of its own"),
    ],
)
def test_any_other_storage_is_refused_before_any_step(add_storage, backend, problem):
    add_storage("other", {"BACKEND": backend})
    write = ChunkStep("write", reader=reader_of(ITEMS), writer=CsvWriter(["n"]))
    job = make_job(TaskStep("first", lambda run: None), write, options={"target": TargetField()})
    with pytest.raises(InvalidJobParameters, match=problem):
        launch(job, target="storage://other/pay.csv")
    assert not JobInstance.objects.exists()


@any_database
@pytest.mark.parametrize("is_a_race", [False, True])
def test_other_content_is_never_replaced_and_the_same_counts_as_published(place, monkeypatch, is_a_race):
    def export_over(content):
        if is_a_race:
            before_publishing(monkeypatch, place, lambda: place.put("pay.csv", content))
        else:
            place.put("pay.csv", content)
        result = launch(job, target=address(place))
        assert (place.read("pay.csv"), leftovers(place)) == (content, [])
        place.delete("pay.csv")
        return result

    job = export_job()
    assert "holds something else" in export_over(CLEAN.replace(b"3", b"4")).error.message
    assert export_over(CLEAN).status == "COMPLETED"


@any_database
def test_s3s_settings_are_honoured(s3, settings, add_storage):
    parameters = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "payments", "CacheControl": "no-store"}
    with_options(settings, add_storage, "s3", location="bank", default_acl="public-read", object_parameters=parameters)
    assert launch(export_job(), target=address(s3)).error is None
    found = s3.server.client.head_object(Bucket=s3.name, Key="bank/pay.csv")
    assert [found[name] for name in [*parameters, "ContentType"]] == [*parameters.values(), "text/csv"]
    grants = s3.server.client.get_object_acl(Bucket=s3.name, Key="bank/pay.csv")["Grants"]
    assert "READ" in [grant["Permission"] for grant in grants]


@any_database
@pytest.mark.parametrize(
    ("alias", "options"),
    [
        ("disk", {"file_permissions_mode": 0o440, "directory_permissions_mode": 0o770}),
        ("sftp", {"file_mode": 0o440, "dir_mode": 0o770}),
    ],
)
def test_modes_are_honoured_and_a_missing_root_is_not_made(request, settings, add_storage, alias, options):
    folder = request.getfixturevalue(alias)
    with_options(settings, add_storage, alias, **options)
    job = export_job()
    folder.path.rmdir()
    assert "is not mounted" in launch(job, target=address(folder, "a/b/pay.csv")).error.message
    folder.path.mkdir()
    assert launch(job).error is None
    modes = [stat.S_IMODE((folder.path / name).stat().st_mode) for name in ("a", "a/b", "a/b/pay.csv")]
    assert modes == [0o770, 0o770, 0o440]


@any_database
def test_a_long_outage_fails_the_run_and_a_restart_reads_nothing_again(remote):
    job = export_job()
    with remote.failing():
        error = launch(job, target=address(remote)).error
    assert error.type == "StorageUnavailable" and "dummy" not in error.message
    result = launch(job)
    assert (result.status, result.steps[0].read, remote.read("pay.csv")) == ("COMPLETED", 0, CLEAN)


@any_database
def test_each_request_to_s3_may_fail_once(s3):
    requests = []
    with s3.failing(when=lambda *request: requests.append(request) or len(requests) % 2):
        assert launch(export_job(), target=address(s3)).error is None
    assert (s3.read("pay.csv"), leftovers(s3)) == (CLEAN, [])


@any_database
def test_an_upload_that_is_cut_off_begins_again(sftp, sftp_server, monkeypatch):
    real = FileSession._write_file
    cuts = [sftp_server.cut_connections]

    def cut_first(session, write):
        if cuts:
            cuts.pop()()
        real(session, write)

    monkeypatch.setattr(FileSession, "_write_file", cut_first)
    assert launch(export_job(), target=address(sftp)).error is None
    assert (sftp.read("pay.csv"), leftovers(sftp)) == (CLEAN, [])


@any_database
def test_a_restart_removes_what_an_outage_left_of_an_upload(sftp, monkeypatch):
    job = export_job()
    with monkeypatch.context() as patch, ExitStack() as outage:

        def write_in_an_outage(session, write):
            outage.enter_context(sftp.failing())
            write(CLEAN)

        patch.setattr(FileSession, "_write_file", write_in_an_outage)
        assert launch(job, target=address(sftp)).error.type == "StorageUnavailable"
    assert len(leftovers(sftp)) == 1
    assert (launch(job).status, sftp.names(), sftp.read("pay.csv")) == ("COMPLETED", ["pay.csv"], CLEAN)


@any_database
@pytest.mark.parametrize("alias", ["disk", "sftp"])
def test_a_temporary_file_that_was_cut_short_is_not_published(request, monkeypatch, alias):
    folder = request.getfixturevalue(alias)
    before_publishing(monkeypatch, folder, lambda: folder.put(leftovers(folder)[0], CLEAN[:5]))
    assert launch(export_job(), target=address(folder)).error is None
    assert (folder.read("pay.csv"), leftovers(folder)) == (CLEAN, [])


@any_database
def test_a_restart_goes_to_another_target_only_if_the_first_has_not_had_the_file(place, monkeypatch):
    job = export_job()
    before_publishing(monkeypatch, place, crash)
    assert launch(job, target=address(place, "a.csv")).status == "FAILED"
    fail_once(monkeypatch, StepRunner, "complete")
    assert launch(job, target=address(place, "b.csv")).status == "FAILED"
    assert launch(job, target=address(place, "c.csv")).status == "COMPLETED"
    assert (place.names(), leftovers(place), Output.objects.get().name) == (["b.csv"], [], "b.csv")


def collected_before_the_step_ended(place, monkeypatch):
    job = export_job()
    fail_once(monkeypatch, StepRunner, "complete")
    assert launch(job, target=address(place)).status == "FAILED"
    place.delete("pay.csv")
    return job


@any_database
def test_a_file_that_was_collected_from_a_disk_is_not_published_again(disk, monkeypatch):
    job = collected_before_the_step_ended(disk, monkeypatch)
    assert (launch(job).status, disk.names()) == ("COMPLETED", [])


@pytest.mark.parametrize(("answer", "names"), [("happened", []), ("not-happened", ["pay.csv"])])
def test_an_operator_says_whether_a_file_that_is_gone_from_a_server_arrived(remote, monkeypatch, manage, answer, names):
    job = collected_before_the_step_ended(remote, monkeypatch)
    result = launch(job)
    assert (result.error.type, remote.names()) == ("OutcomeUnknown", [])
    with pytest.raises(OutcomeUnknown):
        launch(job)
    assert manage("batch", "settle", str(result.instance), address(remote), answer, "--reason=Asked the bank.")[0] == 0
    assert (launch(job).status, remote.names(), leftovers(remote)) == ("COMPLETED", names, [])
    assert Intent.objects.get().state in ("recorded", "not done")


@any_database
def test_a_plan_foresees_a_taken_target(place):
    run = Run.before_launch(export_job(), "", {"target": address(place, "new/pay.csv")}, RunState())

    assert target_in_the_way(run) is None and place.names() == []
    place.put("new/pay.csv", b"x")
    assert target_in_the_way(run).cause == f"{address(place, 'new/pay.csv')} exists already."


@any_database
def test_the_console_downloads_only_the_recorded_bytes(place, admin_client):
    instance = launch(export_job(), target=address(place)).instance
    output = Output.objects.get()
    assert (output.name, output.size, output.sha256) == ("pay.csv", len(CLEAN), hashlib.sha256(CLEAN).hexdigest())
    link = f"/instances/{instance}/files/{output.pk}/"
    assert link in admin_client.get(f"/instances/{instance}/").text
    assert admin_client.get(link).getvalue() == CLEAN
    place.put("pay.csv", CLEAN.replace(b"3", b"4"))
    assert admin_client.get(link).status_code == 409
    place.delete("pay.csv")
    assert admin_client.get(link).status_code == 409


@any_database
def test_a_purge_removes_the_draft_and_the_upload_of_an_abandoned_export(place, monkeypatch, manage):
    before_publishing(monkeypatch, place, crash)
    instance = launch(export_job(), target=address(place)).instance
    assert manage("batch", "abandon", str(instance), "--reason=Not wanted.")[0] == 0
    assert DraftPiece.objects.exists() and leftovers(place)
    InstanceSummary.objects.update(updated_at=timezone.now() - timedelta(days=99))
    assert manage("batch", "purge", "--older-than=9d", "--delete")[0] == 0
    assert (DraftPiece.objects.count(), leftovers(place), place.names()) == (0, [], [])


@any_database
def test_a_users_restart_test_works_with_a_storage(s3):
    assert assert_restartable(export_job(), {"target": address(s3)}) == 3
    assert s3.names() == []


def half_done(target):
    job = export_job(processor=Faulty(lambda item, run: item, lambda item, run: item == ITEMS[2]))
    assert launch(job, target=target).status == "FAILED"
    return job


@any_database
def test_a_draft_is_encrypted_where_a_model_has_an_encrypted_field(disk, settings, make_model, monkeypatch):
    assert not draft_encryption.is_needed()
    model = make_model(iban=ScrambledField())
    monkeypatch.setattr(draft_encryption, "apps", SimpleNamespace(get_models=lambda: [model]))
    job = half_done(address(disk))
    assert zlib.compress(CLEAN[:9], 1) not in bytes(DraftPiece.objects.get().data)
    old_key, settings.SECRET_KEY = settings.SECRET_KEY, "another key"
    assert "SECRET_KEY_FALLBACKS" in launch(job).error.message and disk.names() == []
    settings.SECRET_KEY_FALLBACKS = [old_key]
    assert (launch(job).status, disk.read("pay.csv")) == ("COMPLETED", CLEAN)


def test_a_draft_that_lacks_a_piece_is_never_published(disk):
    job = half_done(address(disk))
    DraftPiece.objects.all().delete()
    assert "is damaged after 0" in launch(job).error.message and disk.names() == []
