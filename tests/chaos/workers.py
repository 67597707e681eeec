"""Commands as real processes. They are forked with Django loaded, so that kills land in the work and not in imports."""

import itertools
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from django.core.management import execute_from_command_line
from django.db import connections

FINISHED = (0, 3)
FAILED = 1
NEEDS_A_PERSON = 4
STOPPED = 5
STILL_RUNNING = 6
CRASHED = 70
PATIENCE = 300  # seconds, after which a run counts as hanging even on a busy machine


@dataclass(frozen=True)
class FatalCommit:
    """A kill -9 just before or just after a commit, where a kill at a random time would seldom land."""

    is_due: Callable[[], bool]  # it is asked before each commit of the main thread, and sees that transaction's work
    goes_through: bool

    @classmethod
    def at_random(cls, chance, within):
        numbers = itertools.count(1)
        fatal = chance.randint(1, within)
        return cls(lambda: next(numbers) == fatal, goes_through=chance.random() < 0.5)

    def arm(self):
        connection = connections["default"]  # each thread has its own
        commit = connection.commit

        def commit_or_die():
            if not self.is_due():
                return commit()
            if self.goes_through:
                commit()
            return os.kill(os.getpid(), signal.SIGKILL)

        connection.commit = commit_or_die


class Process:
    def __init__(self, log, *arguments, largest_file=None, fatal_commit=None, has_own_group=False):
        connections.close_all()
        sys.stdout.flush()
        self.arguments, self.code, self.pid = list(map(str, arguments)), None, os.fork()
        if self.pid == 0:
            os._exit(self._run(log, largest_file, fatal_commit, has_own_group))

    def _run(self, log, largest_file, fatal_commit, has_own_group):
        try:
            if has_own_group:
                os.setpgrp()
            if fatal_commit:
                fatal_commit.arm()
            output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.dup2(output, 1), os.dup2(output, 2)
            if largest_file:
                resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
            execute_from_command_line(["manage.py", *self.arguments])
            return 0
        except SystemExit as exit:
            return exit.code
        except BaseException:
            traceback.print_exc()
            return CRASHED
        finally:
            sys.stdout.flush()

    def signal(self, number):
        if self.code is None:
            os.kill(self.pid, number)

    def wait(self, seconds):
        """Its exit code, or None if it is still running by then."""
        deadline = time.monotonic() + seconds
        while self.code is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.code = os.waitstatus_to_exitcode(status)
            elif time.monotonic() >= deadline:
                break
            else:
                time.sleep(min(seconds / 100, 0.01) + 0.001)
        assert self.code != CRASHED, f"`{' '.join(self.arguments)}` ended with a traceback"
        return self.code

    def finish(self):
        assert self.wait(PATIENCE) is not None, f"`{' '.join(self.arguments)}` hangs"
        return self.code

    def kill(self):
        """Whether it was still running."""
        self.signal(signal.SIGKILL)
        return self.finish() == -signal.SIGKILL
