"""Hands work to other processes: Celery's if there is a broker, or else new ones on this machine."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from django.conf import settings

from batchadmin import conf
from batchadmin.engine import queue
from batchadmin.engine.recovery import close_lease
from batchadmin.errors import BrokerUnavailable
from batchadmin.repository import instances, leases

_STANDARD_ERROR = 2


def start_worker(execution_id: int) -> None:
    """It outlives the process that started it."""
    if conf.broker_url():
        _enqueue(execution_id)
        return
    log_path = conf.home() / "logs" / f"execution-{execution_id}.log"
    try:
        log_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log_path.open("ab") as log:
            process = _spawn(log, str(execution_id))
    except OSError as error:
        with instances.bookkeeping():
            close_lease(execution_id, f"No worker could be started: {error}.")
    else:
        threading.Thread(target=process.wait, name="batchadmin-reaper", daemon=True).start()


def _enqueue(execution_id: int) -> None:
    try:
        queue.send_execution(execution_id)
    except BrokerUnavailable as error:
        with instances.bookkeeping():
            holder = leases.holder(execution_id, lock=True)
            if holder and not holder.process:  # or it went through after all
                close_lease(execution_id, str(error), BrokerUnavailable)
    else:
        leases.mark_queued(execution_id)  # only now, so that a crash before the message shows as a lost worker


@contextmanager
def helping_with(whole_id: int, processes: int) -> Iterator[None]:
    """Processes that take a step's partitions. By the end they own none, though one may still be starting."""
    with ExitStack() as stack:
        for _ in range(processes):
            with suppress(OSError):  # the step then takes more of them itself
                process = stack.enter_context(_spawn(_STANDARD_ERROR, "--partitions-of", str(whole_id)))
                stack.callback(process.kill)
        yield


def _spawn(output: IO[bytes] | int, *arguments: str) -> subprocess.Popen[bytes]:
    environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONUNBUFFERED": "1"}
    if settings.SETTINGS_MODULE:
        environment["DJANGO_SETTINGS_MODULE"] = settings.SETTINGS_MODULE
    return subprocess.Popen(
        [sys.executable, "-m", "django", "batchworker", *arguments],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
