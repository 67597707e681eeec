"""Times every console page over a short and a long history, in turns. It needs a throwaway PostgreSQL."""

import argparse
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

import django
import psycopg
from django.test import Client

from benchmarks.database import throwaway_url
from benchmarks.page_times import ROUNDS, percentile_95, report_limit, time_each

SHORT = 1000
TARGET_RATIO = 3
METRICS_TOKEN = "only-for-this-benchmark"

# To rule out a common word takes that word's whole part of the index, and the metrics count every instance.
# So only the limit in milliseconds applies to these.
GROWING = {
    "search: two common words (none)": "/instances/?q=source+export_receipts",
    "search: common, status (none)": "/instances/?q=childjobfailed&status=completed",
    "search: common, job (none)": "/instances/?q=encoding&job=export_receipts",
    "tab counts, common word": "/instances/tabs/?q=childjobfailed",
    "tab counts, common word, job": "/instances/tabs/?q=encoding&job=export_receipts",
    "manifests, common word (none)": "/manifests/?q=close_day",
    "metrics": "/metrics/",
}

# These are also requested by a member of a small team, and by someone who sees everything but that team.
OF_TEAMS = [
    "attention",
    "jobs",
    "instances",
    "failed",
    "search: error",
    "search: no match",
    "tab counts",
    "manifests",
    "record look-up",
    "audit",
    "audit, refusals",
    "admin: instances",
    "admin: stopped steps (none)",
]


def addresses(instances: dict[str, int], digest: str, last_id: int) -> dict[str, str]:
    earlier_copy = last_id - 10 * max(instances.values())  # of the last load, with ten real histories after it
    early = date.today() - timedelta(days=8 * 365 - 1)
    return {
        "admin: instances": "/admin/batchadmin/jobinstance/",
        "admin: a parent": f"/admin/batchadmin/jobinstance/{instances['parent']}/change/",
        "admin: executions, search (none)": "/admin/batchadmin/jobexecution/?q=zanzibar",
        "admin: stopped steps (none)": "/admin/batchadmin/stepexecution/?status__exact=STOPPED",
        "attention": "/",
        "jobs": "/jobs/",
        "job": "/jobs/import_receipts/",
        "job that never ran": "/jobs/import_payments/",
        "launch form": "/jobs/close_day/launch/",
        "instances": "/instances/",
        "instances, far back": f"/instances/?before={last_id // 2}",
        "failed": "/instances/?status=failed",
        "stopped (none)": "/instances/?status=stopped",
        "failed of one job": "/instances/?status=failed&job=close_day",
        "failed of one job (none)": "/instances/?status=failed&job=export_receipts",
        "by date": f"/instances/?until={early}",
        "search: id": "/instances/?q=day-17-12",
        "search: digest": f"/instances/?q={digest[:12]}",
        "search: whole digest": f"/instances/?q={digest}",
        "search: number": "/instances/?q=4711",
        "search: error": "/instances/?q=decimal+places",
        "search: no match": "/instances/?q=zanzibar",
        "search: two letters (none)": "/instances/?q=zq",
        "search: one sign (none)": "/instances/?q=%25",
        "search: common and short (none)": "/instances/?q=import+zq",
        "tab counts": "/instances/tabs/",
        "tab counts of a search": f"/instances/tabs/?q={digest[:12]}",
        "tab counts of a job": "/instances/tabs/?job=export_receipts",
        "tab counts, two letters": "/instances/tabs/?q=zq",
        **{f"instance, {name}": f"/instances/{instance}/" for name, instance in instances.items()},
        "restart plan": f"/instances/{instances['failed']}/plan/",
        "correction form": f"/instances/{instances['failed']}/correct/",
        "restart plan, parent": f"/instances/{instances['failed parent']}/plan/",
        "correction form, parent": f"/instances/{instances['parent']}/correct/",
        "undo preview, last load": f"/instances/{last_id}/undo/preview/",
        "undo preview, an earlier load": f"/instances/{earlier_copy}/undo/preview/",
        "download": f"/instances/{instances['parent']}/accepted.csv",
        "JSON: instances": "/api/instances/",
        "JSON: parent": f"/api/instances/{instances['parent']}/",
        "manifests": "/manifests/",
        "record look-up": "/manifests/?key=D36-0000000015",
        "audit": "/audit/",
        "audit, refusals": "/audit/?refused=on",
        "audit, one user (none)": "/audit/?actor=nobody",
        "audit, two filters (none)": "/audit/?name=restart&channel=parent+job",
        "audit, part of a name": "/audit/?actor=O",
        "audit, one job": "/audit/?job=close_day",
        "audit, job and action (none)": "/audit/?job=close_day&name=restart",
        "audit, one instance": f"/audit/?instance={instances['parent']}",
        "audit, one day": f"/audit/?since={early}&until={early}",
        **GROWING,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    url = throwaway_url("make bench-console")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="batchadmin.site.settings",
            BATCHADMIN_HOME=folder,
            BATCHADMIN_METRICS_TOKEN=METRICS_TOKEN,
        )
        django.setup()
        short, long = measure(url, Path(folder), [SHORT, options.executions], options.rounds)

    print(f"Milliseconds over {options.rounds} requests, at {options.executions:,} executions and at {SHORT:,}")
    print(f"{'page':<42}{'median':>8}{'95th':>8}{'95th, short':>13}{'ratio':>7}")
    ratios = {}
    for page, times in sorted(long.items()):
        at_long, at_short = percentile_95(times), percentile_95(short[page])
        ratios[page] = at_long / at_short
        print(f"{page:<42}{statistics.median(times):>8.1f}{at_long:>8.1f}{at_short:>13.1f}{ratios[page]:>7.2f}")
    stays_flat = all(ratio <= TARGET_RATIO for page, ratio in ratios.items() if page not in GROWING)
    print(
        f"Target of at most {TARGET_RATIO} times, common words and metrics aside: {'met' if stays_flat else 'MISSED'}"
    )
    if not report_limit(long) or not stays_flat:
        sys.exit(1)


def measure(url: str, folder: Path, sizes: list[int], rounds: int) -> list[dict[str, list[float]]]:
    """For each size of history, each page's milliseconds."""
    from django.contrib.auth.models import Permission, User
    from django.core.management import call_command
    from django.db import connection

    from batchadmin.console import background
    from batchadmin.models import JobExecution, JobInstance, Manifest
    from batchadmin.teams import NO_TEAM, Right, codename
    from benchmarks import history

    def use(database: str) -> None:
        connection.close()
        connection.settings_dict["NAME"] = database

    def viewer_of(team: str) -> Client:
        of_instances = Permission.objects.get(codename=codename(Right.VIEW, NO_TEAM)).content_type
        user = User.objects.create_user(f"viewer {team}", is_staff=True)
        permission, _ = Permission.objects.get_or_create(codename=codename(Right.VIEW, team), content_type=of_instances)
        user.user_permissions.add(permission)
        viewer = Client(SERVER_NAME="localhost")
        viewer.force_login(user)
        return viewer

    background.SECONDS_IN_A_REQUEST = 3600  # a slow preview is to be timed, and not handed to another process
    call_command("migrate", verbosity=0)
    instances = history.run_real_jobs(folder)
    client = Client(SERVER_NAME="localhost")
    scraper = Client(SERVER_NAME="localhost", headers={"Authorization": f"Bearer {METRICS_TOKEN}"})
    digest = Manifest.objects.get(pk=instances["completed"]).sha256
    client.force_login(User.objects.create_superuser("bench"))
    viewers = {"small team": viewer_of(history.SMALL_TEAM), "no team": viewer_of(NO_TEAM)}
    pages = {}
    for size in sizes:
        use(f"history_{size}")
        with psycopg.connect(url, dbname="template1", autocommit=True) as server:
            server.execute(f"CREATE DATABASE history_{size:d} TEMPLATE postgres".encode())
        history.multiply(size)
        found = JobExecution.objects.count()
        if found != size:
            sys.exit(f"The history has {found:,} executions, not {size:,}.")
        pages[size] = addresses(instances, digest, JobInstance.objects.latest("pk").pk)

    times: dict[int, dict[str, list[float]]] = {size: defaultdict(list) for size in sizes}
    for _ in range(rounds):
        for size in sizes:
            use(f"history_{size}")
            with_login = {page: address for page, address in pages[size].items() if page != "metrics"}
            for page, milliseconds in [*time_each(client, with_login), *time_each(scraper, {"metrics": "/metrics/"})]:
                times[size][page].append(milliseconds)
            for name, viewer in viewers.items():
                for page, milliseconds in time_each(viewer, {page: pages[size][page] for page in OF_TEAMS}):
                    times[size][f"{name}: {page}"].append(milliseconds)
    return [times[size] for size in sizes]


if __name__ == "__main__":
    main()
