from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from batchadmin import launch
from batchadmin.models import JobExecution, StepExecution

pytestmark = pytest.mark.django_db(transaction=True)

TIMES = "create_time timestamp!, start_time timestamp, end_time timestamp, status varchar(10)"
EXIT = "exit_code varchar(2500), exit_message varchar(2500), last_updated timestamp"
COUNTS = "commit read filter write read_skip write_skip process_skip rollback"
CONTEXT = "short_context varchar(2500)!, serialized_context text"
SPRING_BATCH_6 = {
    "batch_job_instance": "job_instance_id bigint!, version bigint, job_name varchar(100)!, job_key varchar(32)!",
    "batch_job_execution": f"job_execution_id bigint!, version bigint, job_instance_id bigint!, {TIMES}, {EXIT}",
    "batch_job_execution_params": "job_execution_id bigint!, parameter_name varchar(100)!, "
    "parameter_type varchar(100)!, parameter_value varchar(2500), identifying char(1)!",
    "batch_step_execution": "step_execution_id bigint!, version bigint!, step_name varchar(100)!, "
    f"job_execution_id bigint!, {TIMES}, {', '.join(f'{name}_count bigint' for name in COUNTS.split())}, {EXIT}",
    "batch_step_execution_context": f"step_execution_id bigint!, {CONTEXT}",
    "batch_job_execution_context": f"job_execution_id bigint!, {CONTEXT}",
}


def query(sql, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


@pytest.mark.parametrize("table", SPRING_BATCH_6)
def test_tables_have_spring_batchs_columns(table):
    if connection.vendor == "sqlite":
        columns = query(
            'SELECT name, replace(lower(type), "integer", "bigint"), "notnull" FROM pragma_table_info(%s)', table
        )
    else:
        columns = query(
            "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute"
            " WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum",
            table,
        )
    found = ", ".join(f"{name} {kind}{'!' * required}" for name, kind, required in columns)
    found = found.replace("character varying", "varchar").replace("character", "char").replace(" without time zone", "")
    assert found == SPRING_BATCH_6[table]


def test_ids_come_from_spring_batchs_sequences_and_times_are_utc(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    result = launch("count")
    ((stored,),) = query("SELECT create_time FROM batch_job_execution")
    assert JobExecution.objects.get().create_time == stored.replace(tzinfo=UTC)
    assert abs(stored - datetime.now(UTC).replace(tzinfo=None)) < timedelta(hours=1)
    if connection.vendor == "postgresql":
        ids = (
            "nextval('batch_job_instance_seq'), nextval('batch_job_execution_seq'), nextval('batch_step_execution_seq')"
        )
        assert query(f"SELECT {ids}") == [
            (result.instance + 1, result.execution + 1, StepExecution.objects.get().pk + 1)
        ]
