import psycopg
import pytest

from tests.spring.peer import create_repository

TABLES = [
    "batch_job_instance",
    "batch_job_execution",
    "batch_job_execution_params",
    "batch_job_execution_context",
    "batch_step_execution",
    "batch_step_execution_context",
]
COLUMNS = """
    SELECT column_name, data_type, character_maximum_length, datetime_precision, is_nullable
    FROM information_schema.columns WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position
"""
TABLE_NAMES = r"SELECT tablename FROM pg_tables WHERE schemaname = %s AND tablename LIKE 'batch\_%%' ORDER BY 1"
SEQUENCES = r"""
    SELECT sequencename, data_type, start_value, min_value, max_value, increment_by, cycle
    FROM pg_sequences WHERE schemaname = %s AND sequencename LIKE 'batch\_%%' ORDER BY 1
"""
OURS, FIVE, SIX = "public", "ddl_5", "ddl_6"

pytestmark = pytest.mark.django_db


@pytest.fixture(scope="module")
def query(database_url):
    create_repository(5, database_url, FIVE)
    create_repository(6, database_url, SIX)
    with psycopg.connect(database_url, autocommit=True) as database:
        yield lambda sql, *parameters: database.execute(sql, parameters).fetchall()


def test_the_tables_are_the_same_six(query):
    assert query(TABLE_NAMES, OURS) == query(TABLE_NAMES, SIX) == [(table,) for table in sorted(TABLES)]


@pytest.mark.parametrize("table", TABLES)
def test_the_columns_are_those_of_both_versions(query, table):
    assert query(COLUMNS, OURS, table) == query(COLUMNS, SIX, table) == query(COLUMNS, FIVE, table) != []


def test_the_sequences_are_those_of_version_6(query):
    assert query(SEQUENCES, OURS) == query(SEQUENCES, SIX) != []


def test_version_5_has_another_name_for_one_sequence(query):
    ours, five = ({name for name, *_ in query(SEQUENCES, schema)} for schema in (OURS, FIVE))
    assert (ours - five, five - ours) == ({"batch_job_instance_seq"}, {"batch_job_seq"})
