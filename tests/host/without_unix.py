"""`manage.py`, in a process that lacks what Python lacks on Windows."""

import os
import signal
import sys

import psutil  # it has a Windows side of its own, so its Linux side is loaded before anything is hidden

MODULES = ["pwd", "grp", "fcntl", "resource", "termios", "tty", "pty", "syslog", "readline"]
OS_NAMES = [
    *["fork", "forkpty", "register_at_fork", "killpg", "wait", "wait3", "wait4", "setsid", "getsid", "getpgid"],
    *["getuid", "geteuid", "getgid", "getegid", "chown", "fchown", "pread", "pwrite", "uname", "sched_getaffinity"],
]
SIGNAL_NAMES = ["SIGKILL", "SIGSTOP", "SIGCONT", "SIGHUP", "SIGQUIT", "SIGCHLD", "SIGALRM", "alarm", "pthread_sigmask"]


def kill(pid, number):
    os._exit(99)  # on Windows, os.kill ends or interrupts the process whatever the number is


if __name__ == "__main__":
    for name in MODULES:
        sys.modules[name] = None
    for name in OS_NAMES:
        delattr(os, name)
    for name in SIGNAL_NAMES:
        delattr(signal, name)
    os.kill = kill
    psutil.LINUX = False
    # psutil asks Windows itself for this.
    psutil.Process.username = lambda process: "OFFICE\\ada"

    from django.core.management import execute_from_command_line

    execute_from_command_line(sys.argv)
