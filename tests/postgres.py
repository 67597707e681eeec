"""Runs a command with DATABASE_URL set to a throwaway PostgreSQL: `python -m tests.postgres COMMAND...`.

With `--or-skip`, a machine without PostgreSQL is told so and passes, except in CI.
"""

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


@contextmanager
def throwaway_postgres(programs):
    """It listens only on a socket in a private folder, so it needs no port and no password."""
    with tempfile.TemporaryDirectory(prefix="batchadmin-pg-") as folder:
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-c listen_addresses='' -c unix_socket_directories={folder} -c max_connections=200"
        run("pg_ctl", "start", "--wait", "--log", f"{folder}/log", "--options", options)
        try:
            yield f"postgresql://postgres@{quote(folder, safe='')}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def main(arguments):
    may_skip = arguments[0] == "--or-skip"
    programs = find_programs()
    if programs is None:
        if may_skip and not os.environ.get("CI"):
            print("SKIPPED: the PostgreSQL run of the tests, because initdb is not installed.")
            return 0
        return "PostgreSQL is needed, and initdb is not installed."
    with throwaway_postgres(programs) as url:
        return subprocess.call(arguments[may_skip:], env={**os.environ, "DATABASE_URL": url})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
