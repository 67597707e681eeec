"""The indexes that the console needs in an attached repository. Spring Batch's own scripts index only the keys."""

from batchadmin.spring.repositories import Repository

_INDEXES = {
    "instance_job": "{instance} (job_name, job_instance_id)",
    "execution_instance": "{execution} (job_instance_id, job_execution_id)",
    "execution_status_ids": "{execution} (status, job_instance_id, job_execution_id)",
    "execution_created": "{execution} (create_time)",
    "params_execution": "{params} (job_execution_id)",
    "step_execution": "{step} (job_execution_id)",
    "params_search": "{params} USING gin ((parameter_name || '=' || parameter_value) gin_trgm_ops)",
    "execution_status_search": "{execution} USING gin ((ARRAY[status::text]), exit_message gin_trgm_ops)",
}


def recommended(repository: Repository) -> list[str]:
    """SQL statements for the repository's owner to run. They block no job while the indexes are built."""
    prefix = repository.table_prefix.lower()
    statements = ["CREATE EXTENSION IF NOT EXISTS pg_trgm;"]
    for name, columns in _INDEXES.items():
        statement = f'CREATE INDEX CONCURRENTLY IF NOT EXISTS "{prefix}{name}_ix" ON {columns};'
        statements.append(repository.with_table_names(statement).as_string())
    return statements
