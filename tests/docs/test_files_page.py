from datetime import date
from decimal import Decimal

import pytest

from batchadmin import ChunkStep, CsvReader, UnreadableInput, launch
from jobs.models import Payment
from tests.docs.test_examples import blocks
from tests.support import file_job

pytestmark = pytest.mark.django_db(transaction=True)


def items_of(text, folder):
    items = []
    source = folder / "payments.csv"
    source.write_text(text)
    reader = CsvReader(Payment, fields=["paid_on", "supplier", "amount"])
    launch(file_job(ChunkStep("load", reader=reader, writer=lambda chunk, run: items.extend(chunk))), source=source)
    return items


def test_the_opening_example_gives_two_items(tmp_path):
    assert items_of(blocks("docs/files.md", "csv")[0], tmp_path) == [
        {"paid_on": date(2026, 2, 1), "supplier": "Acme", "amount": Decimal("1200.50")},
        {"paid_on": date(2026, 2, 13), "supplier": "Bolt", "amount": Decimal("7.00")},
    ]


def test_the_total_of_the_opening_example_is_checked(tmp_path):
    with pytest.raises(UnreadableInput, match="Total"):
        items_of(blocks("docs/files.md", "csv")[0].replace("1.207,50", "1.208,50"), tmp_path)
