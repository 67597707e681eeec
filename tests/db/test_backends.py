import pytest
from django.db import connections

from batchadmin import db
from batchadmin.db import other_vendors
from batchadmin.items.tables.fetch import stored_rows
from tests.sandbox.models import Entry

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def another_vendor(monkeypatch):
    monkeypatch.setattr(connections["default"], "vendor", "another")
    assert db.backend("default") is other_vendors


def test_another_vendors_transaction_commits_or_rolls_back(another_vendor):
    with db.durable("default"):
        Entry.objects.create(number=1)
    with pytest.raises(RuntimeError), db.durable("default"):
        Entry.objects.create(number=2)
        raise RuntimeError
    with db.time_limit(["default"], 60):
        assert list(Entry.objects.values_list("number", flat=True)) == [1]


def test_another_vendors_tables_and_rows_are_found(another_vendor):
    assert db.table_exists("default", Entry._meta.db_table)
    assert not db.table_exists("default", "no_such_table")
    Entry.objects.create(number=7)
    assert list(stored_rows(Entry, ["number"], [(number,) for number in range(1000)])) == [(7,)]
