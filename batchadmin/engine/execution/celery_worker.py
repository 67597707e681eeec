"""The Celery side of the queue. A task only starts a `batchworker` process and waits for its run.

So a job never runs inside Celery, which would change its current app, its logging and its right to have children.
"""

import logging
import os
import select
import socket
import subprocess
import sys
import threading
from typing import IO, Any

from django.db import connections

from batchadmin.engine.dispatch import processes, queue
from batchadmin.processes import refuse_unless_unix
from batchadmin.repository import leases

SECONDS_FOR_ALERTS = 60.0

logger = logging.getLogger("batchadmin")


class _Children:
    """The processes that this worker has started. They stay in its process group, so killing that kills them."""

    def __init__(self) -> None:
        self.is_shutting_down = False
        self._running: set[subprocess.Popen[bytes]] = set()
        self._environment = dict(os.environ)  # before Celery adds to it
        self._entry = processes.entry_point()

    def run(self, *arguments: str) -> int:
        """Returns 0 when the work has ended, though the process may still be sending alerts, or else its exit code."""
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as end_pipe:
            with open(writing, "wb"):
                process = processes.spawn(
                    self._entry,
                    *arguments,
                    f"--end-pipe={writing}",
                    output=None,
                    detached=False,
                    environment=self._environment,
                    pass_fds=[writing],
                )
            self._running.add(process)
            if self.is_shutting_down:  # the shutdown began before it was listed
                process.terminate()
            if _work_has_ended(process, end_pipe):
                # Not a daemon, so that a worker that shuts down waits for the alerts.
                threading.Thread(target=end_in_time, args=[process], name="batchadmin-reaper", daemon=False).start()
                code = 0
            else:
                code = process.wait()
        self._running.remove(process)
        return code

    def shut_down(self, **signal_details: Any) -> None:
        self.is_shutting_down = True
        for process in list(self._running):
            process.terminate()


def end_in_time(process: subprocess.Popen[bytes]) -> None:
    """Its run has ended, so only alerts are left. A thread that the job forgot would keep it alive for ever."""
    try:
        process.wait(SECONDS_FOR_ALERTS)
    except subprocess.TimeoutExpired:
        logger.warning("Process %s is still running after its job has ended, and is being killed.", process.pid)
        process.kill()
        process.wait()


def _work_has_ended(process: subprocess.Popen[bytes], end_pipe: IO[bytes]) -> bool:
    """Waits for the process to say so, or to die. A fork that the job made can keep the pipe open after that."""
    while process.poll() is None:
        if select.select([end_pipe], [], [], 1)[0]:
            return bool(end_pipe.read(1))
    return False


def serve(concurrency: int | None) -> None:
    refuse_unless_unix()
    app = queue.celery_app()
    from celery import signals
    from celery.exceptions import Reject

    # Celery's signals are shared by all apps, but the project's receivers are meant for the project's workers.
    for signal in vars(signals).values():
        if isinstance(signal, type(signals.worker_ready)):
            signal.receivers.clear()
    children = _Children()
    signals.worker_shutting_down.connect(children.shut_down, weak=False)
    signals.task_postrun.connect(_close_connections)

    @app.task(name=queue.RUN_EXECUTION, shared=False)
    def run_execution(execution_id: int) -> None:
        if not processes.is_waiting(execution_id):
            logger.info("Execution %s is not waiting for a worker.", execution_id)
            return
        connections.close_all()  # the run may take hours
        try:
            code = children.run(str(execution_id))
            cause = f"It ended with code {code}; see the Celery worker's log on {socket.gethostname()}."
        except OSError as error:
            cause = f"{error}."
        if not children.is_shutting_down:
            processes.fail_if_waiting(execution_id, cause)
        elif processes.is_waiting(execution_id):
            raise Reject("The worker was shut down before the run began.", requeue=True)

    @app.task(name=queue.RUN_PARTITION, shared=False)
    def run_partition(whole_id: int) -> None:
        if any(holder.process is None for holder in leases.of_partitions(whole_id)):
            connections.close_all()
            children.run("--partitions-of", str(whole_id))

    # Not through Celery's command line, which also takes its options from the project's CELERY_* variables.
    worker = app.Worker(
        pool_cls="threads", concurrency=concurrency, loglevel="INFO", without_mingle=True, without_gossip=True
    )
    worker.start()
    sys.exit(worker.exitcode)


def _close_connections(**signal_details: Any) -> None:
    connections.close_all()
