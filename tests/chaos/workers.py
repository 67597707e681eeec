"""Commands as real processes. They are forked with Django loaded, so that kills land in the work and not in imports."""

import os
import resource
import signal
import sys
import time
import traceback

from django.core.management import execute_from_command_line
from django.db import connections

FINISHED = (0, 3)
CRASHED = 70


class Process:
    def __init__(self, log, *arguments, largest_file=None):
        connections.close_all()
        sys.stdout.flush()
        self.arguments, self.code, self.pid = list(map(str, arguments)), None, os.fork()
        if self.pid == 0:
            os._exit(self._run(log, largest_file))

    def _run(self, log, largest_file):
        try:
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
                time.sleep(0.001)
        assert self.code != CRASHED, f"`{' '.join(self.arguments)}` ended with a traceback"
        return self.code

    def finish(self):
        assert self.wait(120) is not None, f"`{' '.join(self.arguments)}` hangs"
        return self.code

    def kill(self):
        """Whether it was still running."""
        self.signal(signal.SIGKILL)
        return self.finish() == -signal.SIGKILL
