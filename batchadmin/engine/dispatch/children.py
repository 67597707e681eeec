"""The `batchworker` processes that a Celery worker or a scheduler starts, and stops when it is shut down."""

import logging
import os
import select
import socket
import subprocess
import threading
from typing import IO, Any

from batchadmin.engine.dispatch import processes

SECONDS_FOR_ALERTS = 60.0

logger = logging.getLogger("batchadmin")


class Children:
    """They stay in this process's group, so killing that kills them."""

    def __init__(self, *arguments: str, output: int | None = None) -> None:
        """Each is given these arguments too. Without `output`, it writes where this process does."""
        self._arguments = arguments
        self._output = output
        self.is_shutting_down = False
        self._running: set[subprocess.Popen[bytes]] = set()
        self._environment = dict(os.environ)  # before Celery adds to it
        self._entry = processes.entry_point()

    def run_execution(self, execution_id: int) -> str:
        """Returns the cause to record if the process turns out not to have taken the execution."""
        try:
            code = self.run(str(execution_id))
        except OSError as error:
            return f"{error}."
        return f"It ended with code {code}; see the log of process {os.getpid()} on {socket.gethostname()}."

    def run(self, *arguments: str) -> int:
        """Returns 0 when the work has ended, though the process may still be sending alerts, or else its exit code."""
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as end_pipe:
            with open(writing, "wb"):
                process = processes.spawn(
                    self._entry,
                    *arguments,
                    *self._arguments,
                    f"--end-pipe={writing}",
                    output=self._output,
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
