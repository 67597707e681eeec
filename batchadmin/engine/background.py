"""Hands an execution to a process of its own, which outlives the one that started it."""

import os
import subprocess
import sys
import threading

from django.conf import settings

from batchadmin import conf
from batchadmin.engine.recovery import close_lease
from batchadmin.repository import instances


def start_worker(execution_id: int) -> None:
    log_path = conf.home() / "logs" / f"execution-{execution_id}.log"
    environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    if settings.SETTINGS_MODULE:
        environment["DJANGO_SETTINGS_MODULE"] = settings.SETTINGS_MODULE
    try:
        log_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log_path.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "django", "batchworker", str(execution_id)],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        with instances.bookkeeping():
            close_lease(execution_id, f"No worker could be started: {error}.")
    else:
        threading.Thread(target=process.wait, name="batchadmin-reaper", daemon=True).start()
