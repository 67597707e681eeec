from typing import Any

from django.core import checks
from django.db import connection

from batchadmin.definition.registry import all_jobs


def check_database(**kwargs: Any) -> list[checks.CheckMessage]:
    if connection.vendor not in ("postgresql", "sqlite"):
        return [
            checks.Error(
                f"batchadmin does not run on {connection.display_name}.",
                hint="Make the default database PostgreSQL or SQLite.",
                id="batchadmin.E001",
            )
        ]
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
    if connection.vendor == "sqlite" and mode.upper() != "IMMEDIATE":
        return [
            checks.Warning(
                "SQLite transactions that meet a running job will fail as locked, instead of waiting.",
                hint="Set the database's OPTIONS to {'transaction_mode': 'IMMEDIATE', 'timeout': 60, "
                "'init_command': 'PRAGMA journal_mode=WAL'}.",
                id="batchadmin.W001",
            )
        ]
    return []


def check_jobs(**kwargs: Any) -> list[checks.CheckMessage]:
    return [message for job in all_jobs() for message in job.check()]
