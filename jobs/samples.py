"""Made-up receipts, for the demo and the benchmark."""

import csv
import random
from collections.abc import Collection, Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple


class SampleReceipt(NamedTuple):
    """Each value is written as the database would write it."""

    receipt_id: str
    store: str
    issued_on: str
    amount: str
    currency: str
    note: str


STORES = [f"Market Street {number}" for number in range(1, 400)]


def sample_receipts(count: int, prefix: str = "R") -> Iterator[SampleReceipt]:
    """The same arguments give the same receipts.

    Half of the amounts are 1,000 or more. In CSV, 15% of the notes need quotes, and 2% span two lines.
    """
    chance = random.Random(prefix)
    days = [str(date(2026, 1, 1) + timedelta(days=offset)) for offset in range(365)]
    notes = [""] * 45 + ["paid by card"] * 38 + ['gift, "fragile"'] * 15 + ["left at the door,\nsigned for"] * 2
    for record in range(1, count + 1):
        amount = f"{chance.randrange(2000)}.{chance.randrange(100):02}"
        yield SampleReceipt(
            receipt_id=f"{prefix}-{record:010}",
            store=chance.choice(STORES),
            issued_on=chance.choice(days),
            amount=amount,
            currency=chance.choice(["EUR", "GBP", "USD"]),
            note=chance.choice(notes),
        )


def write_receipts(path: Path, count: int, prefix: str = "R", bad_records: Collection[int] = ()) -> None:
    """The amounts of `bad_records`, which are counted from 1, have a decimal place too many."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(SampleReceipt._fields)
        for record, receipt in enumerate(sample_receipts(count, prefix), start=1):
            if record in bad_records:
                receipt = receipt._replace(amount=receipt.amount + "5")
            writer.writerow(receipt)
