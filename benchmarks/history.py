"""Makes a long history from a short, real one, by copying its rows under new ids."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import connection, models, transaction

from batchadmin import Refusal, launch
from jobs.samples import write_receipts

EXECUTIONS = 50
ID_RANGE = 1000  # of one copy, in every table

# What must differ between copies, as SQL in terms of the copy's number, n.
_DIGEST = "encode(sha256(({} || n)::bytea), 'hex')"
_VARIED = {
    "job_key": "md5(job_key || n)",
    "label": "label || '-' || n",
    "incident": "incident || '-' || n",
    "manifest_id": "manifest_id || '-' || n",
    "sha256": _DIGEST.format("sha256"),
    "exclusive_sha256": _DIGEST.format("exclusive_sha256"),
    "search_text": "regexp_replace(replace(search_text, 'dayQ', 'dayQ' || n || 'Q'), '[0-9a-f]{64}', "
    + _DIGEST.format("label")
    + ")",
    "lease_id": f"lease_id + n * {ID_RANGE}",
    **{name: f"(n || '/')::bytea || {name}" for name in ("key_prefix", "lowest_key", "highest_key")},
    **{name: f"{name} + n * interval '3 hours' - interval '8 years'" for name in ("created_at", "updated_at")},
}


def run_real_jobs(folder: Path) -> dict[str, int]:
    """EXECUTIONS in all, of which 6% stay failed. Returns the instances that are worth a page."""

    def run(job: str, day: int, bad: bool = False, **options: Any) -> int:
        write_receipts(source := folder / f"{day}.csv", 20, f"D{day}", [15] * bad)
        return launch(job, manifest_id=f"DAY-{day}", source=source, chunk_size=10, **options).instance or 0

    for day in range(1, 36):
        completed = run("import_receipts", day)
    for day in range(36, 39):
        run("import_receipts", day, bad=True)
        run("import_receipts", day, bad=True, max_rejects=1)
    with suppress(Refusal):
        run("import_receipts", 1)
    parents = [run("close_day", day, target=folder / f"{day}.out") for day in (39, 40)]
    run("close_day", 41, bad=True, target=folder / "41.out")
    return {"completed": completed, "parent": parents[0], "failed": run("import_receipts", 42, bad=True)}


def multiply(executions: int) -> None:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica; SET LOCAL maintenance_work_mem = '1GB'")
        # Built afterwards, which is several times quicker.
        cursor.execute(
            "SELECT indexname, indexdef FROM pg_indexes WHERE tablename LIKE 'batch%'"
            " AND indexname NOT IN (SELECT conname FROM pg_constraint)"
        )
        indexes = cursor.fetchall()
        for name, _ in indexes:
            cursor.execute(f'DROP INDEX "{name}"')
        for model in apps.get_app_config("batchadmin").get_models():
            fields, table = model._meta.concrete_fields, model._meta.db_table
            columns = ", ".join(f'"{field.column}"' for field in fields)  # one is named "table"
            cursor.execute(f"CREATE TEMPORARY TABLE real_{table} AS TABLE {table}")
            cursor.execute(
                f"INSERT INTO {table} ({columns})"
                f" SELECT {', '.join(map(_copied, fields))}"
                f" FROM generate_series(1, {executions // EXECUTIONS - 1}) n,"
                f" LATERAL (SELECT * FROM real_{table} WHERE n > 0 OFFSET 0) t"  # in the order of time
            )
        cursor.execute(
            "UPDATE batchadmin_instance_summary SET created_at = created_at - interval '8 years'"
            " WHERE instance_id < %s",
            [ID_RANGE],
        )
        for _, definition in indexes:
            cursor.execute(definition)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")


def _copied(field: models.Field) -> str:
    if field.is_relation or isinstance(field, models.AutoField):
        return f"{field.column} + n * {ID_RANGE}"
    return _VARIED.get(str(field.column), f't."{field.column}"')
