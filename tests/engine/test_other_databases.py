"""Which SQL a step that is not `replay_safe` may send to a database other than the default one."""

import pytest
from django.db import connection, connections, transaction
from psycopg.sql import SQL, Identifier

from batchadmin import TaskStep, launch
from tests.sandbox.models import Archived
from tests.support import make_job

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")

ADD_ONE = "UPDATE sandbox_archived SET number = number + 1"


@pytest.fixture
def postgres_as_other():
    usual, connections["other"] = connections["other"], connection.copy("other")
    yield
    connections["other"].close()
    connections["other"] = usual


def error_of(sql):
    def send(run):
        with connections["other"].cursor() as cursor:
            cursor.execute(sql)

    error = launch(make_job(TaskStep("send", send))).error
    return error and error.message


@pytest.mark.parametrize(
    "sql",
    [
        f"-- add one\n{ADD_ONE}",
        f"/* nightly */ {ADD_ONE}",
        f"WITH one AS (SELECT 1) {ADD_ONE}",
        "REPLACE INTO sandbox_archived (id, number) VALUES (1, 1)",
        "CREATE TABLE copied AS SELECT * FROM sandbox_archived",
    ],
)
def test_a_write_is_refused_however_it_begins(sql):
    assert "replay_safe=True" in error_of(sql)


def test_reads_and_transaction_control_are_allowed():
    def read(run):
        with transaction.atomic("other"), transaction.atomic("other"), connections["other"].cursor() as cursor:
            Archived.objects.filter(number__in=range(20_000), number__contains="1").count()
            connections["other"].introspection.get_table_description(cursor, "sandbox_archived")
            cursor.execute("/* no UPDATE */ WITH a AS (SELECT 'DELETE ' AS \"insert\") SELECT replace('a', 'b', 'c');")

    assert launch(make_job(TaskStep("read", read))).error is None


@pytest.mark.postgres_only
@pytest.mark.parametrize(
    "sql",
    [
        "CALL add_one()",
        "DO $$ BEGIN PERFORM 1; END $$",
        "SELECT 1; TRUNCATE sandbox_entry",
        "SELECT 1 INTO TEMPORARY copied",
        "WITH gone AS (DELETE FROM sandbox_entry RETURNING id) SELECT * FROM gone",
        "EXPLAIN ANALYZE UPDATE sandbox_entry SET number = 1",
        b"DELETE FROM sandbox_entry",
        SQL("DELETE FROM {}").format(Identifier("sandbox_entry")),
    ],
)
def test_postgresqls_ways_to_write_are_refused(postgres_as_other, sql):
    assert "replay_safe=True" in error_of(sql)


@pytest.mark.postgres_only
@pytest.mark.parametrize(
    "sql",
    [
        "(SELECT 1) UNION (SELECT 2)",
        "WITH a AS (SELECT * FROM sandbox_entry FOR NO KEY UPDATE) SELECT * FROM sandbox_entry FOR UPDATE",
        "SET statement_timeout = 0; SHOW statement_timeout",
        b"SELECT 1",
        SQL("SELECT * FROM {}").format(Identifier("sandbox_entry")),
    ],
)
def test_postgresqls_ways_to_read_are_allowed(postgres_as_other, sql):
    assert error_of(sql) is None
