from django.db import connection

from batchadmin.repository.models import InstanceSummary, Manifest

_JOB_NAMES = """
    WITH RECURSIVE names (name) AS (
        SELECT min(job_name) FROM {table} UNION ALL
        SELECT (SELECT min(job_name) FROM {table} WHERE job_name > name) FROM names WHERE name IS NOT NULL
    ) SELECT name FROM names WHERE name IS NOT NULL
"""


def job_names_in(model: type[InstanceSummary | Manifest]) -> list[str]:
    """It skips from name to name, where DISTINCT would read them all."""
    with connection.cursor() as cursor:
        cursor.execute(_JOB_NAMES.format(table=model._meta.db_table))
        return [name for (name,) in cursor.fetchall()]
