"""Jobs run while a debugging tool replaces the connection's cursors."""

import pytest
from django.db import connection
from django.db.backends.utils import CursorWrapper

from batchadmin import ChunkStep, CsvWriter, QuerySetReader, TargetField, launch
from jobs.models import Receipt
from tests.support import make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)


class LoggingCursor(CursorWrapper):
    """Like that of django-debug-toolbar, it takes one more argument than Django's."""

    def __init__(self, cursor, db, log):
        super().__init__(cursor, db)
        self.log = log

    def execute(self, sql, params=None):
        self.log.append(sql)
        return super().execute(sql, params)

    def callproc(self, name, params=None):
        self.log.append(name)
        return super().callproc(name, params)


@pytest.fixture
def log():
    statements = []
    open_cursor = connection.cursor
    connection.cursor = lambda: LoggingCursor(open_cursor().cursor, connection, statements)
    yield statements
    del connection.cursor


def test_rows_are_loaded_and_exported(log, csv_file, tmp_path):
    source = csv_file(receipt(1), receipt(2), receipt(3))
    assert launch("import_receipts", manifest_id="M", source=source).error is None

    log.clear()
    names = ["receipt_id", "issued_on", "amount"]
    reader = QuerySetReader(Receipt.objects.values(*names))
    step = ChunkStep("export", reader=reader, writer=CsvWriter(names), chunk_size=2)
    target = tmp_path / "export.csv"
    assert launch(make_job(step, options={"target": TargetField()}), target=target).error is None
    lines = target.read_text(encoding="utf-8-sig").splitlines()
    assert lines[1:] == ["R1,2026-01-02,1.50", "R2,2026-01-03,2.50", "R3,2026-01-04,3.50"]
    assert any("issued_on" in statement for statement in log)


@pytest.mark.postgres_only
def test_the_tool_still_sees_a_writers_procedure_calls(log):
    def call_procedure(items, run):
        with connection.cursor() as cursor:
            cursor.callproc("pg_backend_pid")

    assert launch(make_job(ChunkStep("call", reader=reader_of([1]), writer=call_procedure))).error is None
    assert "pg_backend_pid" in log
