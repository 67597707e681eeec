"""Makes a long history from a short, real one, by copying its rows under new ids."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import connection, models, transaction

from batchadmin import Refusal, launch
from batchadmin.models import JobExecution, JobInstance
from jobs.samples import write_receipts

EXECUTIONS = 50
SMALL_TEAM = "payroll"  # it has one copy in a thousand

# What must differ between copies, as SQL in terms of the copy's number, n.
_DIGEST = "encode(sha256(({} || n)::bytea), 'hex')"
_VARIED = {
    "job_key": "md5(job_key || n)",
    "label": "label || '-' || n",
    "team": f"CASE WHEN mod(n, 1000) = 7 THEN '{SMALL_TEAM}' ELSE '' END",
    "incident": "incident || '-' || n",
    "manifest_id": "manifest_id || '-' || n",
    "sha256": _DIGEST.format("sha256"),
    "exclusive_sha256": _DIGEST.format("exclusive_sha256"),
    "search_text": "regexp_replace(replace(search_text, 'dayQ', 'dayQ' || n || 'Q'), '[0-9a-f]{64}', "
    + _DIGEST.format("label")
    + ")",
    **{name: f"(n || '/')::bytea || {name}" for name in ("key_prefix", "lowest_key", "highest_key")},
    **{name: f"{name} + n * interval '3 hours' - interval '8 years'" for name in ("created_at", "updated_at", "at")},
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
    failed_parent = run("close_day", 41, bad=True, target=folder / "41.out")
    failed = run("import_receipts", 42, bad=True)
    return {"completed": completed, "parent": parents[0], "failed": failed, "failed parent": failed_parent}


def multiply(executions: int) -> None:
    all_models = list(apps.get_app_config("batchadmin").get_models())
    # Each copy's ids follow on from the last one's, as a sequence would give them.
    last_ids = {
        model: model._default_manager.aggregate(last=models.Max("pk", default=0))["last"]
        for model in all_models
        if isinstance(model._meta.pk, models.AutoField)
    }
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
        for model in all_models:
            fields, table = model._meta.concrete_fields, model._meta.db_table
            columns = ", ".join(f'"{field.column}"' for field in fields)  # one is named "table"
            cursor.execute(f"CREATE TEMPORARY TABLE real_{table} AS TABLE {table}")
            cursor.execute(
                f"INSERT INTO {table} ({columns})"
                f" SELECT {', '.join(_copied(field, last_ids) for field in fields)}"
                f" FROM generate_series(1, {executions // EXECUTIONS - 1}) n,"
                f" LATERAL (SELECT * FROM real_{table} WHERE n > 0 OFFSET 0) t"  # in the order of time
            )
        cursor.execute(
            "UPDATE batchadmin_instance_summary SET created_at = created_at - interval '8 years',"
            " updated_at = updated_at - interval '8 years'"
            " WHERE instance_id <= %s",
            [last_ids[JobInstance]],
        )
        for _, definition in indexes:
            cursor.execute(definition)
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("CHECKPOINT")


def _copied(field: models.Field, last_ids: dict[type[models.Model], int]) -> str:
    target = field
    while isinstance(target, models.ForeignKey):
        target = target.target_field
    if isinstance(target, models.AutoField):
        return f"{field.column} + n * {last_ids[target.model]}"
    if field.column == "lease_id":
        return f"lease_id + n * {last_ids[JobExecution]}"
    return _VARIED.get(str(field.column), f't."{field.column}"')
