"""Times every console page over a short and a long history, in turns. It needs a throwaway PostgreSQL."""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

import django
import psycopg

from benchmarks.database import throwaway_url

SHORT = 1000
TARGET_RATIO = 3


def addresses(instances: dict[str, int], digest: str, middle: int) -> dict[str, str]:
    early = date.today() - timedelta(days=8 * 365 - 1)
    return {
        "attention": "/",
        "jobs": "/jobs/",
        "job": "/jobs/import_receipts/",
        "job that never ran": "/jobs/import_payments/",
        "launch form": "/jobs/close_day/launch/",
        "instances": "/instances/",
        "instances, far back": f"/instances/?before={middle}",
        "failed": "/instances/?status=failed",
        "stopped (none)": "/instances/?status=stopped",
        "failed of one job": "/instances/?status=failed&job=close_day",
        "by date": f"/instances/?until={early}",
        "search: id": "/instances/?q=day-17-12",
        "search: digest": f"/instances/?q={digest[:12]}",
        "search: error": "/instances/?q=decimal+places",
        "search: no match": "/instances/?q=zanzibar",
        "tab counts": "/instances/tabs/",
        "tab counts of a search": f"/instances/tabs/?q={digest[:12]}",
        **{f"instance, {name}": f"/instances/{instance}/" for name, instance in instances.items()},
        "restart plan": f"/instances/{instances['failed']}/plan/",
        "correction form": f"/instances/{instances['failed']}/correct/",
        "manifests": "/manifests/",
        "record look-up": "/manifests/?key=D36-0000000015",
        "audit": "/audit/",
        "audit, refusals": "/audit/?refused=on",
        "audit, one user (none)": "/audit/?actor=nobody",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    url = throwaway_url("make bench-console")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DJANGO_SETTINGS_MODULE="batchadmin.site.settings", BATCHADMIN_HOME=folder)
        django.setup()
        seconds = measure(url, Path(folder), [SHORT, options.executions], options.rounds)

    print(f"95th percentiles of {options.rounds} requests, in ms, by executions")
    print(f"{'page':<26}{SHORT:>10,}{options.executions:>12,}{'ratio':>7}")
    ratios = []
    for page, by_size in seconds.items():
        short, long = (1000 * statistics.quantiles(times, n=20, method="inclusive")[-1] for times in by_size.values())
        ratios.append(long / short)
        print(f"{page:<26}{short:>10.1f}{long:>12.1f}{long / short:>7.2f}")
    print(f"Target of at most {TARGET_RATIO} times on every page: {'met' if max(ratios) <= TARGET_RATIO else 'MISSED'}")
    if max(ratios) > TARGET_RATIO:
        sys.exit(1)


def measure(url: str, folder: Path, sizes: list[int], rounds: int) -> dict[str, dict[int, list[float]]]:
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.db import connection
    from django.test import Client

    from batchadmin.models import JobExecution, Manifest
    from benchmarks import history

    def use(database: str) -> None:
        connection.close()
        connection.settings_dict["NAME"] = database

    call_command("migrate", verbosity=0)
    instances = history.run_real_jobs(folder)
    client = Client(SERVER_NAME="localhost")
    digest = Manifest.objects.get(pk=instances["completed"]).sha256
    client.force_login(User.objects.create_superuser("bench"))
    for size in sizes:
        use(f"history_{size}")
        with psycopg.connect(url, dbname="template1", autocommit=True) as server:
            server.execute(f"CREATE DATABASE history_{size:d} TEMPLATE postgres".encode())
        history.multiply(size)
        found = JobExecution.objects.count()
        if found != size:
            sys.exit(f"The history has {found:,} executions, not {size:,}.")

    seconds: dict[str, dict[int, list[float]]] = {page: defaultdict(list) for page in addresses(instances, digest, 0)}
    chance = random.Random(0)
    for _ in range(rounds):
        for size in sizes:
            use(f"history_{size}")
            pages = addresses(instances, digest, size // history.EXECUTIONS * history.ID_RANGE // 2)
            for page, address in chance.sample(list(pages.items()), len(pages)):  # so that no page owns the GC's pauses
                began = time.perf_counter()
                status = client.get(address).status_code
                if status != 200:
                    sys.exit(f"{address} answered {status}.")
                seconds[page][size].append(time.perf_counter() - began)
    return seconds


if __name__ == "__main__":
    main()
