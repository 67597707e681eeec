"""The crash campaign: real processes, real faults, and then the outcome of one clean run. See docs/guarantees.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import django
from django.core.management import call_command
from django.utils.module_loading import import_string

from tests.chaos import servers
from tests.postgres import find_programs, socket_url, throwaway_postgres
from tests.storages.servers import SSHD

SETUPS = ["sqlite", "postgresql", "pgbouncer"]
PARTS = {
    "loads": "tests.chaos.loads.Loads",
    "taking-back": "tests.chaos.taking_back.TakingBack",
    "calls": "tests.chaos.calls.Calls",
    "updates": "tests.chaos.updates.Updates",
    "approvals": "tests.chaos.approvals.Approvals",
    "storages": "tests.chaos.storages.Storages",
    "schedules": "tests.chaos.schedules.Schedules",
}
LEASE_SECONDS = 1


def run_setup(options):
    """Each has a process of its own, since Django reads its settings once."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="batchadmin-chaos-")))
        server = wire = None
        url = ""
        if options.setup != "sqlite":
            server = stack.enter_context(throwaway_postgres(find_programs() or sys.exit("PostgreSQL is needed.")))
            behind = stack.enter_context(servers.pgbouncer(server)) if options.setup == "pgbouncer" else server.folder
            wire = stack.enter_context(servers.Wire.running(behind))
            url = socket_url(wire.folder)
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.chaos.settings",
            DATABASE_URL=url,
            BATCHADMIN_HOME=str(home),
            BATCHADMIN_TEST_CHILD="1",
            BATCHADMIN_PARTITION_PROCESSES="3",
            BATCHADMIN_LEASE_SECONDS=str(LEASE_SECONDS),
        )
        django.setup()
        call_command("migrate", "--run-syncdb", verbosity=0)
        if options.break_checkpoint:
            import_string("tests.chaos.loads.save_cursors_apart_from_their_chunks")()
        tables = defaultdict(Counter)
        for name in options.only:
            began = time.monotonic()
            part = import_string(PARTS[name])(home, options, server, wire)
            part.run()
            print(f"  {name}: {part.faults.total():,} faults in {time.monotonic() - began:.0f} s", file=sys.stderr)
            tables["Faults by kind"] += part.faults
            tables["Faults by part"][name] = part.faults.total()
            tables["What they led to"] += part.events
    print(json.dumps(tables))


def print_tables(tables_by_setup):
    for title in tables_by_setup[SETUPS[0]]:
        columns = [Counter(tables_by_setup[setup][title]) for setup in SETUPS]
        print(f"\n{title:<56}" + "".join(f"{heading:>12}" for heading in [*SETUPS, "all"]))
        for row in sorted(set().union(*columns)):
            counts = [column[row] for column in columns]
            print(f"  {row:<54}" + "".join(f"{count:>12,}" for count in [*counts, sum(counts)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=40, help="At least this many on each setup, in each part.")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--setup", choices=SETUPS)
    parser.add_argument("--break-checkpoint", action="store_true", help="Shows that the campaign can fail.")
    options = parser.parse_args()
    if options.setup:
        return run_setup(options)
    if not shutil.which("pgbouncer", path=servers.SEARCH_PATH):
        return "PgBouncer is needed."
    if "storages" in options.only and not os.path.exists(SSHD):
        return "OpenSSH's sshd is needed."
    tables_by_setup = {}
    for setup in SETUPS:
        print(f"On {setup}, from seed {options.seed}", flush=True)
        done = subprocess.run(
            [sys.executable, "-m", "tests.chaos", *sys.argv[1:], "--setup", setup], stdout=subprocess.PIPE
        )
        if done.returncode:
            return f"The campaign FAILED on {setup}."
        tables_by_setup[setup] = json.loads(done.stdout)
    print_tables(tables_by_setup)
    total = sum(sum(tables["Faults by part"].values()) for tables in tables_by_setup.values())
    print(f"\n{total:,} faults in all. No record was lost or doubled, and every report balanced.")
    return 0


sys.exit(main())
