"""The crash campaign: real processes, real faults, and then the outcome of one clean run. See docs/guarantees.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import django
from django.core.management import call_command

from tests.chaos import servers
from tests.postgres import find_programs, socket_url, throwaway_postgres

SETUPS = ["sqlite", "postgresql", "pgbouncer"]
PARTS = ["loads", "taking-back"]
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
            DJANGO_SETTINGS_MODULE="tests.settings",
            DATABASE_URL=url,
            BATCHADMIN_HOME=str(home),
            BATCHADMIN_TEST_CHILD="1",
            BATCHADMIN_PARTITION_PROCESSES="3",
            BATCHADMIN_LEASE_SECONDS=str(LEASE_SECONDS),
        )
        django.setup()
        from tests.chaos.campaign import Campaign
        from tests.chaos.taking_back import TakingBack

        call_command("migrate", "--run-syncdb", verbosity=0)
        tally = Counter()
        if options.only != "taking-back":
            tally += Campaign(home, options, server, wire).run()
        if options.only != "loads":
            tally += TakingBack(home, options).run()
    print(json.dumps(tally))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=250, help="At least this many on each setup, in each part.")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--setup", choices=SETUPS)
    parser.add_argument("--break-checkpoint", action="store_true", help="Shows that the campaign can fail.")
    options = parser.parse_args()
    if options.setup:
        return run_setup(options)
    if not shutil.which("pgbouncer", path=servers.SEARCH_PATH):
        return "PgBouncer is needed."
    tallies = {}
    for setup in SETUPS:
        print(f"On {setup}, from seed {options.seed}", flush=True)
        done = subprocess.run(
            [sys.executable, "-m", "tests.chaos", *sys.argv[1:], "--setup", setup], stdout=subprocess.PIPE
        )
        if done.returncode:
            return f"The campaign FAILED on {setup}."
        tallies[setup] = Counter(json.loads(done.stdout))
    print(f"{'':<44}" + "".join(f"{setup:>12}" for setup in SETUPS))
    for event in sorted(set().union(*tallies.values())):
        print(f"{event:<44}" + "".join(f"{tallies[setup][event]:>12,}" for setup in SETUPS))
    print("No record was lost or doubled, and every report balanced.")
    return 0


sys.exit(main())
