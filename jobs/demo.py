"""Real runs over made-up files, which leave an instance in each state that the console shows."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings

from batchadmin import ManifestMismatch, correction_chain, launch, undo
from batchadmin.models import Manifest
from jobs.batch import close_day, import_payments, import_receipts, report_day
from jobs.models import Receipt
from jobs.samples import write_receipts

_MANAGE = [sys.executable, "-m", "django"]


def missing_scenes() -> Iterator[tuple[str, Callable[[], None]]]:
    scenes: dict[str, Callable[[str], None]] = {
        **{f"TILLS-12-{day:02}": _ordinary_day for day in range(1, 18)},
        "TILLS-12-18": _undo_a_wrong_file,
        "TILLS-12-19": _correct_a_failure,
        "TILLS-12-20": _close_the_day,
        "TILLS-12-21": _stop_midway,
        "TILLS-12-22": _fail_then_change,
        "TILLS-12-23": _fail_in_a_child,
        "TILLS-12-24": _kill_midway,
        "TILLS-12-25": _fail_twice_on_a_record,
        "TILLS-12-26": _report_the_day,
        "SPEND-11": _import_payments,
    }
    for manifest_id, scene in scenes.items():
        if not correction_chain(import_receipts, manifest_id) and not correction_chain(import_payments, manifest_id):
            yield manifest_id, partial(scene, manifest_id)


def write_file_to_try() -> Path:
    """Its headings are unknown, its dates can be read in two ways, and two of its records are bad."""
    rows = [f"{700 + number},Supplier {number},{number * 137}.50,{number % 12 + 1:02}/12/2026" for number in range(40)]
    rows[7] = "707,Supplier 7,n/a,03/12/2026"
    rows[21] = "721,,12.00,04/12/2026"
    return _write_spending("SPEND-12", "December", rows)


def write_next_file() -> Path:
    """It has the headings of the file to try, so a layout that was saved for that one is offered."""
    rows = [f"{800 + number},Supplier {number},{number * 91}.25,{number % 12 + 1:02}/01/2027" for number in range(30)]
    return _write_spending("SPEND-01", "January", rows)


def _write_spending(manifest_id: str, month: str, rows: list[str]) -> Path:
    path = _path(manifest_id)
    path.write_text("\n".join([f"Spending in {month}", "Ref,Beneficiary,Net Amount,When", *rows]), encoding="utf-8")
    return path


def start_slow_import() -> int:
    """One record to a transaction makes it last. Returns its process id."""
    manifest_id = f"BACKLOG-{Manifest.objects.filter(manifest_id__startswith='BACKLOG-').count() + 1}"
    return _start(manifest_id, 100_000, chunk_size=1, wait_for=50).pid


def _path(manifest_id: str) -> Path:
    return Path(settings.BATCHADMIN_READ_FOLDERS[0]) / f"{manifest_id.lower()}.csv"


def _import(manifest_id: str, count: int, bad_records: tuple[int, ...] = (), **options: Any) -> None:
    write_receipts(_path(manifest_id), count, manifest_id, bad_records)
    launch(options.pop("job", import_receipts), manifest_id=manifest_id, source=_path(manifest_id), **options)


def _target(manifest_id: str) -> Path:
    return Path(settings.BATCHADMIN_WRITE_FOLDERS[0]) / f"{manifest_id.lower()}.csv"


def _ordinary_day(manifest_id: str) -> None:
    chance = random.Random(manifest_id)
    has_a_bad_record = chance.random() < 0.2
    bad_records = (500,) if has_a_bad_record else ()
    _import(manifest_id, chance.randrange(1_000, 6_000), bad_records)
    if has_a_bad_record:
        launch(import_receipts, manifest_id=manifest_id, max_rejects=1)


def _undo_a_wrong_file(manifest_id: str) -> None:
    _import(manifest_id, 3_000)
    wrong = Manifest.objects.get(job_name=import_receipts.name, manifest_id=manifest_id)
    undo(wrong.instance_id, reason="This was the file of the training tills.")


def _correct_a_failure(manifest_id: str) -> None:
    _import(manifest_id, 12_000, (11_000,), source_version="v1")
    resent = _path(f"{manifest_id}-r2")
    write_receipts(resent, 12_000, manifest_id)
    lines = resent.read_bytes().replace(b"Market Street 7,", b"Market Square 7,").split(b"\r\n")
    resent.write_bytes(b"\r\n".join([lines[0], *lines[3:]]))
    launch(
        import_receipts,
        manifest_id=f"{manifest_id}-r2",
        source=resent,
        source_version="v2",
        keep_source=True,
        corrects=manifest_id,
        amend=True,
        missing="remove",
    )


def _close_the_day(manifest_id: str) -> None:
    _import(manifest_id, 14_000, (77, 9_120), job=close_day, target=_target(manifest_id), max_rejects=5)


def _report_the_day(manifest_id: str) -> None:
    _import(manifest_id, 2_500, keep_source=True)
    launch(report_day, manifest_id=manifest_id, target=_target(manifest_id))


def _fail_twice_on_a_record(manifest_id: str) -> None:
    _import(manifest_id, 60_000, (41_207,))
    launch(import_receipts, manifest_id=manifest_id)


def _fail_then_change(manifest_id: str) -> None:
    _import(manifest_id, 12_000, (7_500,))
    write_receipts(_path(manifest_id), 12_000, manifest_id)
    with suppress(ManifestMismatch):
        launch(import_receipts, manifest_id=manifest_id)


def _fail_in_a_child(manifest_id: str) -> None:
    _import(manifest_id, 15_000, (12_345,), job=close_day, target=_target(manifest_id))


def _import_payments(manifest_id: str) -> None:
    rows = (f"Supplier {number % 40};{number * 137},50 €;{number % 28 + 1}/11/2026" for number in range(1, 400))
    _path(manifest_id).write_text("\n".join(["Spending in November", "Payee;Amount;Date", *rows]), encoding="utf-8")
    launch(import_payments, manifest_id=manifest_id, source=_path(manifest_id))


def _stop_midway(manifest_id: str) -> None:
    with _start(manifest_id, 40_000, chunk_size=100, wait_for=8_000) as worker:
        worker.terminate()


def _kill_midway(manifest_id: str) -> None:
    with _start(manifest_id, 50_000, chunk_size=100, wait_for=10_000) as worker:
        worker.kill()


def _start(manifest_id: str, count: int, chunk_size: int, wait_for: int) -> subprocess.Popen[bytes]:
    write_receipts(_path(manifest_id), count, manifest_id)
    parameters = [f"manifest_id={manifest_id}", f"source={_path(manifest_id)}", f"chunk_size={chunk_size}"]
    command = [*_MANAGE, "runjob", import_receipts.name, *parameters, "--verbosity=0"]
    worker = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while worker.poll() is None and Receipt.objects.filter(manifest_id=manifest_id).count() < wait_for:
        time.sleep(0.02)
    return worker
