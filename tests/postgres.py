"""Runs a command with DATABASE_URL set to a throwaway PostgreSQL: `python -m tests.postgres COMMAND...`.

With `--or-skip`, a machine without PostgreSQL is told so and passes, except in CI.
With `--no-fsync`, commits do not wait for the disk, which suits tests and would flatter a benchmark.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote


def find_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def run_as_owner(folder, *command):
    """The servers refuse to run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    return subprocess.Popen(command, user=user, cwd=folder, stdout=subprocess.DEVNULL)


def socket_url(folder):
    return f"postgresql://postgres@{quote(str(folder), safe='')}/postgres"


class Server:
    """It listens only on a socket in a private folder, so it needs no port and no password."""

    def __init__(self, programs, folder, fsync=True):
        self.programs, self.folder, self.url, self.fsync = programs, folder, socket_url(folder), fsync

    def run(self, program, *arguments):
        if run_as_owner(self.folder, self.programs / program, "-D", f"{self.folder}/data", *arguments).wait():
            raise RuntimeError(f"{program} {arguments[0]} failed")

    def start(self):
        options = f"-c listen_addresses='' -c unix_socket_directories={self.folder} -c max_connections=200"
        if not self.fsync:
            options += " -c fsync=off"
        self.run("pg_ctl", "start", "--wait", "--log", f"{self.folder}/log", "--options", options)

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")


@contextmanager
def throwaway_postgres(programs, fsync=True):
    with tempfile.TemporaryDirectory(prefix="batchadmin-pg-") as folder:
        server = Server(programs, folder, fsync)
        server.run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        server.start()
        try:
            yield server
        finally:
            server.crash()


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--or-skip", action="store_true")
    parser.add_argument("--no-fsync", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    programs = find_programs()
    if programs is None:
        if options.or_skip and not os.environ.get("CI"):
            print("SKIPPED: the PostgreSQL run of the tests, because initdb is not installed.")
            return 0
        return "PostgreSQL is needed, and initdb is not installed."
    with throwaway_postgres(programs, fsync=not options.no_fsync) as server:
        return subprocess.call(options.command, env={**os.environ, "DATABASE_URL": server.url})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
