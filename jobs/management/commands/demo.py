import secrets
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.core.management.base import BaseCommand

from batchadmin import ManifestMismatch, launch
from batchadmin.models import Manifest
from jobs.batch import close_day, import_receipts
from jobs.models import Receipt
from jobs.samples import write_receipts

OPERATOR = "demo-operator"


class Command(BaseCommand):
    help = "Runs jobs over made-up files, and gives a demo operator a new password."

    def handle(self, *args: Any, **options: Any) -> None:
        folder = Path(settings.BATCHADMIN_HOME) / "demo"
        folder.mkdir(exist_ok=True)
        for manifest_id, scene in {
            "DEMO-COMPLETED": _complete,
            "DEMO-CHANGED": _fail_then_change,
            "DEMO-BAD-RECORD": _fail_on_a_record,
            "DEMO-KILLED": _kill_midway,
            "DEMO-CLOSE-DAY": _fail_in_a_child,
        }.items():
            if not Manifest.objects.filter(job_name=import_receipts.name, manifest_id=manifest_id).exists():
                self.stdout.write(f"Running {manifest_id}")
                scene(manifest_id, folder / f"{manifest_id.lower()}.csv")
        self.stdout.write(f"\nLogin:    {OPERATOR}\nPassword: {_reset_operator()}")


def _complete(manifest_id: str, source: Path) -> None:
    write_receipts(source, 20_000, manifest_id)
    launch(import_receipts, manifest_id=manifest_id, source=source)


def _fail_on_a_record(manifest_id: str, source: Path) -> None:
    write_receipts(source, 60_000, manifest_id, bad_records=[41_207])
    launch(import_receipts, manifest_id=manifest_id, source=source)


def _fail_then_change(manifest_id: str, source: Path) -> None:
    write_receipts(source, 12_000, manifest_id, bad_records=[7_500])
    launch(import_receipts, manifest_id=manifest_id, source=source)
    write_receipts(source, 12_000, manifest_id)
    with suppress(ManifestMismatch):
        launch(import_receipts, manifest_id=manifest_id)


def _fail_in_a_child(manifest_id: str, source: Path) -> None:
    write_receipts(source, 15_000, manifest_id, bad_records=[12_345])
    launch(close_day, manifest_id=manifest_id, source=source, target=source.with_suffix(".export.csv"))


def _kill_midway(manifest_id: str, source: Path) -> None:
    write_receipts(source, 100_000, manifest_id)
    manage = [sys.executable, "-m", "django"]
    parameters = [f"manifest_id={manifest_id}", f"source={source}", "chunk_size=100"]
    with subprocess.Popen([*manage, "runjob", import_receipts.name, *parameters, "--verbosity=0"]) as worker:
        while worker.poll() is None and Receipt.objects.filter(manifest_id=manifest_id).count() < 10_000:
            time.sleep(0.02)
        worker.kill()
    subprocess.run([*manage, "batch", "recover"], check=True, stdout=subprocess.DEVNULL)


def _reset_operator() -> str:
    password = secrets.token_urlsafe(12)
    operator, _ = User.objects.get_or_create(username=OPERATOR, defaults={"is_staff": True})
    operator.set_password(password)
    operator.save()
    operator.user_permissions.set(Permission.objects.filter(content_type__app_label="batchadmin"))
    return password
