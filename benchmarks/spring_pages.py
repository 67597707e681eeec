"""Times the pages of an attached Spring Batch repository with a long history. It needs a throwaway PostgreSQL."""

import argparse
import json
import os
import statistics
import sys
import tempfile

import django
import psycopg
from django.test import Client

from benchmarks.database import throwaway_url
from benchmarks.page_times import ROUNDS, percentile_95, report_limit, time_each
from tests.spring import peer

# Ten jobs. Of each 20 instances, one has a second execution. Of each 100, one stays failed.
_SEED = """
    SET search_path = spring;
    INSERT INTO batch_job_instance SELECT n, 0, 'job' || n % 10, md5(n::text) FROM generate_series(1, INSTANCES) n;
    INSERT INTO batch_job_execution
    SELECT row_number() OVER (ORDER BY n, try), 2, n, at, at, at, status, status,
        CASE status WHEN 'FAILED' THEN 'java.lang.IllegalStateException: ledger ' || n || ' is closed' ELSE '' END, at
    FROM generate_series(1, INSTANCES) n, generate_series(1, CASE n % 20 WHEN 0 THEN 2 ELSE 1 END) try, LATERAL (
        SELECT now() - (INSTANCES - n) * interval '2 minutes' AS at,
            CASE WHEN n % 100 = 1 OR (n % 20 = 0 AND try = 1) THEN 'FAILED' ELSE 'COMPLETED' END AS status
    ) t;
    INSERT INTO batch_job_execution_params
    SELECT job_execution_id, 'file', 'java.lang.String', md5(job_instance_id::text), 'Y' FROM batch_job_execution;
    INSERT INTO batch_step_execution
    SELECT job_execution_id * 2 + n, 3, 'step' || n, job_execution_id, create_time, start_time, end_time, status,
        1, 100, 0, 100, 0, 0, 0, 0, exit_code, exit_message, last_updated
    FROM batch_job_execution, generate_series(0, 1) n
"""
_PAGES = [
    "",
    "jobs/",
    "jobs/job3/",
    "instances/",
    "instances/?status=failed",
    "instances/?status=stopped",
    "instances/?status=failed&job=job2",
    "instances/?until=2026-01-01",
    "instances/?q=c4ca4238a0b9",
    "instances/?q=ledger",
    "instances/?q=zanzibar",
    "instances/?q=ledger&status=completed",
    "instances/?q=zq",
    "instances/?q=zq&until=2026-01-01",
    "instances/?q=zq&status=failed&job=job2",
    "instances/?q=c4ca4238a0b9+zq",
    "instances/?q=ledger&job=job2",
    "instances/tabs/",
    "instances/tabs/?job=job2",
    "instances/tabs/?q=c4ca4238a0b9",
    "instances/tabs/?q=zq",
    "instances/tabs/?q=ledger&job=job2",
    "instances/20/",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    url = throwaway_url("make bench-console")
    setting = json.dumps({"long": {"url": url, "schema": "spring", "time_zone": "UTC"}})
    with tempfile.TemporaryDirectory() as folder, psycopg.connect(url, autocommit=True) as database:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="batchadmin.site.settings", BATCHADMIN_HOME=folder, BATCHADMIN_SPRING=setting
        )
        django.setup()
        from django.contrib.auth.models import User
        from django.core.management import call_command

        from batchadmin.spring import indexes, repositories

        call_command("migrate", verbosity=0)
        peer.create_repository(6, url, "spring")
        database.execute("SET session_replication_role = replica; SET maintenance_work_mem = '1GB'")
        database.execute(_SEED.replace("INSTANCES", str(round(options.executions / 1.05))).encode())
        for statement in [
            "RESET search_path",
            *indexes.recommended(repositories.get_repository("long")),
            "VACUUM ANALYZE",
        ]:
            database.execute(statement.encode())
        client = Client(SERVER_NAME="localhost")
        client.force_login(User.objects.create_superuser("bench"))
        addresses = {f"/{page}": f"/spring/long/{page}" for page in _PAGES}
        times: dict[str, list[float]] = {page: [] for page in addresses}
        for _ in range(options.rounds):
            for page, milliseconds in time_each(client, addresses):
                times[page].append(milliseconds)

    print(
        f"Milliseconds over {options.rounds} requests, at {options.executions:,} executions, with recommended indexes"
    )
    print(f"{'page':<42}{'median':>8}{'95th':>8}")
    for page, each in times.items():
        print(f"{page:<42}{statistics.median(each):>8.1f}{percentile_95(each):>8.1f}")
    if not report_limit(times):
        sys.exit(1)


if __name__ == "__main__":
    main()
