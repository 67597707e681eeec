"""Identifies a process for certain, although process ids and host names get reused."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path

import psutil

from batchadmin.errors import Refusal

_START_TIME_TOLERANCE = 1.5  # seconds; a process that began at another time has only reused the id
_SECONDS_TO_DIE = 5


class UnsupportedSystem(Refusal):
    exit_code = 2


def refuse_unless_unix() -> None:
    """Telling a live worker from a lost one, and stopping it, take Unix signals. On Windows, even asking can kill."""
    if not hasattr(signal, "SIGKILL"):
        raise UnsupportedSystem("Jobs run only on Linux and other Unix systems. On Windows, use WSL or a container.")


class Liveness(Enum):
    ALIVE = auto()
    FROZEN = auto()
    GONE = auto()
    UNKNOWN = auto()


@cache
def _this_machine() -> str:
    """An id that two processes share only if a process id means the same to both."""
    if psutil.LINUX:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {os.readlink('/proc/self/ns/pid')}"
    return f"{socket.gethostname()} {psutil.boot_time()}"


def _started(process: psutil.Process) -> float:
    # It counts from boot, because on Linux setting the clock moves both of these times.
    return process.create_time() - psutil.boot_time()


@dataclass(frozen=True)
class Process:
    host: str
    machine: str
    pid: int
    started: float

    @classmethod
    def current(cls) -> "Process":
        """Refuses an unsupported system. Every lease needs a Process, so no process there is ever signalled."""
        refuse_unless_unix()
        return cls(socket.gethostname(), _this_machine(), os.getpid(), _started(psutil.Process()))

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    def liveness(self) -> Liveness:
        if self.machine != _this_machine():
            return Liveness.UNKNOWN
        try:
            with suppress(PermissionError):
                os.kill(self.pid, 0)  # unlike /proc, this cannot hide another user's process
            process = psutil.Process(self.pid)
            status = process.status()
            if status == psutil.STATUS_ZOMBIE or abs(_started(process) - self.started) > _START_TIME_TOLERANCE:
                return Liveness.GONE
        except ProcessLookupError:
            return Liveness.GONE
        except psutil.Error:
            return Liveness.UNKNOWN
        return Liveness.FROZEN if status == psutil.STATUS_STOPPED else Liveness.ALIVE

    def kill_if_frozen(self) -> None:
        if self.liveness() is not Liveness.FROZEN:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.kill(self.pid, signal.SIGKILL)
            deadline = time.monotonic() + _SECONDS_TO_DIE  # while it dies, it looks alive
            while self.liveness() is not Liveness.GONE and time.monotonic() < deadline:
                time.sleep(0.01)
