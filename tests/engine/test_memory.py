import gc
import weakref

import pytest
from django.db import connection

from batchadmin.engine.chunks.cursor_uses import counting_cursors


@pytest.mark.django_db
@pytest.mark.postgres_only
def test_a_cursors_result_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        with counting_cursors(lambda sql, connection: None):
            cursor = connection.cursor()
            cursor.execute("SELECT 1")
            reference = weakref.ref(cursor.cursor)
            del cursor
        assert reference() is None
    finally:
        gc.enable()
