import hashlib
import json
import signal
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from batchadmin import (
    ChunkStep,
    CsvWriter,
    InvalidJobParameters,
    JsonLinesWriter,
    ManifestMismatch,
    TargetField,
    launch,
)
from batchadmin.engine.chunks.exports.draft import StoredDraft
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.models import Checkpoint, DraftPiece
from batchadmin.queries import list_instances
from batchadmin.storages.writing.local import LocalDestination
from jobs.models import Receipt
from tests.support import HEADER, TEN, Faulty, make_job, reader_of, receipt, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

CLEAN = ("\ufeffnumber,text\r\n" + "".join(f"{number},£é漢\r\n" for number in TEN)).encode()


@pytest.fixture
def target(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "export.csv"


def files(target):
    return sorted(target.parent.iterdir())


def as_the_first_release_left_it(folder):
    """Returns the partial file."""
    checkpoint = Checkpoint.objects.get()
    content = b"".join(StoredDraft([checkpoint.pk]).read(checkpoint.output["draft_size"]))
    path = folder / ".batchadmin-1-20260101000000000000.1-0.partial"
    path.write_bytes(content)
    output = {"path": str(path), "size": len(content), "sha256": hashlib.sha256(content).hexdigest(), "whole": False}
    Checkpoint.objects.update(output=output, definition=None)
    DraftPiece.objects.all().delete()
    return path


def export(items, writer, target):
    job = make_job(ChunkStep("write", reader=reader_of(items), writer=writer), options={"target": TargetField()})
    return launch(job, target=target)


@pytest.mark.parametrize("place", ["read-1", "write-2", "write-8", "write-10"])
def test_after_kill_9_the_export_is_that_of_a_clean_run_and_appears_only_then(held_at, gate, target, place):
    worker = held_at(place, f"target={target}", job="export")
    worker.kill(), worker.wait()
    gate.open()
    assert files(target) == []
    assert (launch("export").status, target.read_bytes(), files(target)) == ("COMPLETED", CLEAN, [target])


def test_a_frozen_worker_cannot_touch_the_file_of_its_successor(short_lease, held_at, gate, target):
    frozen = held_at("write-8", f"target={target}", job="export")
    frozen.send_signal(signal.SIGSTOP)
    wait_for(lambda: list_instances()[0].state == "WORKER_LOST")
    gate.open()
    assert launch("export").status == "COMPLETED"
    frozen.send_signal(signal.SIGCONT), frozen.wait(60)
    assert (target.read_bytes(), files(target)) == (CLEAN, [target])


@pytest.mark.parametrize(
    ("owner", "method"), [(LocalDestination, "writing"), (LocalDestination, "publish"), (StepRunner, "complete")]
)
def test_a_failure_around_publishing_reads_nothing_again(monkeypatch, target, owner, method):
    real = getattr(owner, method)

    def fail_once(*arguments):
        monkeypatch.setattr(owner, method, real)
        raise OSError("a passing fault")

    monkeypatch.setattr(owner, method, fail_once)
    assert [launch("export", target=target).status for _ in range(2)] == ["FAILED", "COMPLETED"]
    assert (target.read_bytes(), files(target)) == (CLEAN, [target])


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        (Path.unlink, "has 0"),
        (lambda path: path.write_bytes(CLEAN[:9]), "has 9"),
        (lambda path: path.write_bytes(b"x" * 99), "other bytes"),
    ],
)
def test_a_damaged_partial_file_is_never_padded_or_published(gate, target, damage, found):
    gate.fail("write-8")
    launch("export", target=target, gate=gate.folder)
    gate.open()
    draft = as_the_first_release_left_it(target.parent)
    committed = draft.read_bytes()
    damage(draft)
    message = launch("export").error.message
    assert f"the {len(committed)} bytes that were committed" in message and found in message and not target.exists()
    draft.write_bytes(committed)
    assert (launch("export").status, target.read_bytes()) == ("COMPLETED", CLEAN)


def test_an_unrelated_file_stays_and_another_target_is_a_way_out(target, tmp_path):
    target.write_text("someone else's")
    assert "holds something else" in launch("export", target=target).error.message
    assert "No file can be written" in launch("export", target=tmp_path / "absent" / "x.csv").error.message
    assert "is a folder" in launch("export", target="/").error.message
    assert launch("export", target=tmp_path / "other.csv").status == "COMPLETED"
    assert (target.read_text(), files(target), (tmp_path / "other.csv").read_bytes()) == (
        "someone else's",
        [target],
        CLEAN,
    )


ITEM = {
    "text": '=1+1,"x"\n',
    "amount": Decimal("-1E+2"),
    "at": datetime(2026, 1, 5, 1, 2, 3, 456789, UTC),
    "flag": True,
    "none": None,
    "data": {"a": [1]},
}


def test_values_are_written_exactly_and_text_stays_text(target):
    export([ITEM], CsvWriter(list(ITEM)), target)
    row = '"\'=1+1,""x""\n",-100,2026-01-05T01:02:03.456789+00:00,true,,"{""a"":[1]}"\r\n'
    assert target.read_bytes().decode() == "text,amount,at,flag,none,data\r\n" + row
    export([ITEM], CsvWriter(["text"], escape_formulas=False), raw := target.with_name("raw.csv"))
    assert raw.read_bytes() == b'text\r\n"=1+1,""x""\n"\r\n'
    export([ITEM, ITEM], JsonLinesWriter(list(ITEM)), lines := target.with_name("out.jsonl"))
    expected = ITEM | {"amount": "-100", "at": "2026-01-05T01:02:03.456789+00:00"}
    assert list(map(json.loads, lines.read_text().splitlines())) == [expected] * 2


def test_no_items_give_only_the_header(target):
    assert (export([], CsvWriter(["a"]), target).status, target.read_bytes()) == ("COMPLETED", b"a\r\n")


class TestExportReceipts:
    def test_it_covers_the_whole_chain_and_nothing_else(self, csv_file, target):
        launch("import_receipts", manifest_id="X", source=csv_file(receipt(9)))
        launch("import_receipts", manifest_id="A", source=csv_file(receipt(2), receipt(1)))
        source = csv_file(receipt(2, "0.01"), receipt(3))
        launch("import_receipts", manifest_id="B", source=source, corrects="A", amend=True, missing="keep")
        for name in "AB":
            assert launch("export_receipts", manifest_id=name, target=target).manifest.count == 3
        assert target.read_text().splitlines() == [HEADER, receipt(1), receipt(2, "0.01"), receipt(3)]

    def test_it_refuses_an_unknown_or_unfinished_import(self, bad_third, target):
        launch("import_receipts", manifest_id="A", source=bad_third, chunk_size=2)
        for name, cause in {"A": "has not ended", "Z": "No receipts were imported"}.items():
            with pytest.raises(InvalidJobParameters, match=cause):
                launch("export_receipts", manifest_id=name, target=target)

    def test_a_correction_is_the_way_on_once_the_rows_have_changed(self, csv_file, target, monkeypatch):
        launch("import_receipts", manifest_id="A", source=csv_file(*map(receipt, range(1, 6))))
        faulty = Faulty(CsvWriter.encode, lambda writer, items: items[0]["receipt_id"] == "R3")
        monkeypatch.setattr(CsvWriter, "encode", lambda *arguments: faulty(*arguments))
        assert launch("export_receipts", manifest_id="A", target=target, chunk_size=2).status == "FAILED"
        Receipt.objects.filter(pk="R4").update(amount=1)
        with pytest.raises(ManifestMismatch, match=r"at row 4.*--corrects A"):
            launch("export_receipts", manifest_id="A")
        assert launch("export_receipts", manifest_id="A2", target=target, corrects="A").status == "COMPLETED"
        assert target.read_text().splitlines()[4] == receipt(4, "1.00")
