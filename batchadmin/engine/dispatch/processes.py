"""Hands work to other processes: Celery's if there is a broker, or else new ones on this machine."""

import logging
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from django.conf import settings
from django.core.management import ManagementUtility
from django.db import connections

from batchadmin import conf, db
from batchadmin.engine.dispatch import queue
from batchadmin.engine.leases.recovery import close_lease
from batchadmin.errors import BrokerUnavailable, WorkerLost
from batchadmin.repository import leases
from batchadmin.text import storable

logger = logging.getLogger("batchadmin")

_PLAIN_DJANGO = ("-m", "django")
STANDARD_ERROR = 2
_QUOTED_LINES = 3
_QUOTED_CHARACTERS = 1000


def start_worker(execution_id: int) -> None:
    """Has another process run the execution. That process outlives this one."""
    if conf.broker_url():
        _enqueue(execution_id)
        return
    start_detached(
        str(execution_id), log_name=f"execution-{execution_id}", on_failure=partial(fail_if_waiting, execution_id)
    )


def start_detached(*arguments: str, log_name: str, on_failure: Callable[[str], None]) -> None:
    """Starts `batchworker` on this machine. `on_failure` is told why, if that fails or ends with an error."""
    log_path = conf.log_folder() / f"{log_name}.log"
    try:
        log_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log_path.open("ab") as log:
            process = spawn(_PLAIN_DJANGO, *arguments, output=log)
    except OSError as error:
        on_failure(f"{error}.")
        return
    threading.Thread(target=_watch, args=[process, log_path, on_failure], name="batchadmin-reaper", daemon=True).start()


def _watch(process: subprocess.Popen[bytes], log_path: Path, on_failure: Callable[[str], None]) -> None:
    """Reaps the process. One that ends before it has taken its work cannot record why, so this does."""
    code = process.wait()
    try:
        if code != 0:
            lines = log_path.read_text(errors="replace").splitlines()[-_QUOTED_LINES:] if log_path.exists() else []
            output = storable(" ".join(line.strip() for line in lines)[-_QUOTED_CHARACTERS:])
            on_failure(f"It ended with code {code}, and logs/{log_path.name} ends: {output}")
    finally:
        connections.close_all()


def is_waiting(execution_id: int) -> bool:
    """Whether the execution is open, and no process has taken it."""
    holder = leases.holder(execution_id)
    return holder is not None and holder.process is None


def fail_if_waiting(execution_id: int, cause: str) -> None:
    """Fails an execution whose worker process could not be started, or ended without taking it."""
    if is_waiting(execution_id):  # at first without a lock, which on SQLite can take another job's whole chunk
        _close_unless_taken(execution_id, f"No worker could be started. {cause}", WorkerLost)


def _close_unless_taken(execution_id: int, cause: str, error: type[Exception]) -> None:
    with db.writing():
        holder = leases.holder(execution_id, lock=True)
        if holder and not holder.process:
            close_lease(execution_id, cause, error)
            logger.error("Execution %s failed before it began. %s", execution_id, cause)


def _enqueue(execution_id: int) -> None:
    try:
        queue.send_execution(execution_id)
    except BrokerUnavailable as error:
        _close_unless_taken(execution_id, str(error), BrokerUnavailable)  # it may have gone through after all
    else:
        leases.mark_queued(execution_id)  # only now, so that a crash before the message shows as a lost worker


@contextmanager
def helping_with(whole_id: int, processes: int) -> Iterator[None]:
    """Starts processes that take a step's partitions, and kills them at the end, when they hold none."""
    with ExitStack() as stack:
        for _ in range(processes):
            with suppress(OSError):  # the step then takes more of them itself
                process = spawn(entry_point(), "--partitions-of", str(whole_id), output=STANDARD_ERROR)
                stack.enter_context(process)
                stack.callback(process.kill)
        yield


def entry_point() -> Sequence[str]:
    """Python's arguments for the manage.py that started this process, since it may prepare the settings."""
    main = sys.modules["__main__"]
    if not _is_running_a_command_line():
        return _PLAIN_DJANGO
    if main.__spec__:
        return ["-m", main.__spec__.name]
    if hasattr(main, "__file__"):
        return [str(main.__file__)]
    return _PLAIN_DJANGO


def _is_running_a_command_line() -> bool:
    """Whether the main script has handed its arguments to Django. Any other would do its own work a second time."""
    innermost = sys._current_frames()[threading.main_thread().ident or 0]
    return any(
        frame.f_code is ManagementUtility.execute.__code__ and frame.f_locals["self"].argv == sys.argv
        for frame, _ in traceback.walk_stack(innermost)
    )


def spawn(
    entry: Sequence[str],
    *arguments: str,
    output: IO[bytes] | int | None,
    detached: bool = True,
    environment: Mapping[str, str] = os.environ,
    pass_fds: Sequence[int] = (),
) -> subprocess.Popen[bytes]:
    """Starts `batchworker`. A detached one gets none of the signals that are sent to this process's group."""
    additions = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONUNBUFFERED": "1"}
    if settings.SETTINGS_MODULE:
        additions["DJANGO_SETTINGS_MODULE"] = settings.SETTINGS_MODULE
        arguments += (f"--settings={settings.SETTINGS_MODULE}",)  # a manage.py may overwrite the variable
    return subprocess.Popen(
        [_python(), *entry, "batchworker", *arguments],
        env={**environment, **additions},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        close_fds=True,  # a run that held the web server's socket would keep the server from starting again
        pass_fds=pass_fds,
        start_new_session=detached,
    )


def _python() -> Path:
    """This environment's Python. Under uWSGI or mod_wsgi, `sys.executable` is the server, or another Python."""
    return Path(sys.prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
