"""Made-up receipts, for the demo and the benchmark."""

import csv
import random
from collections.abc import Collection
from datetime import date, timedelta
from pathlib import Path


def write_receipts(path: Path, count: int, prefix: str = "R", bad_records: Collection[int] = ()) -> None:
    """The same arguments give the same bytes. 15% of the notes need quotes, and 2% span two lines."""
    chance = random.Random(prefix)
    days = [date(2026, 1, 1) + timedelta(days=offset) for offset in range(365)]
    notes = [""] * 45 + ["paid by card"] * 38 + ['gift, "fragile"'] * 15 + ["left at the door,\nsigned for"] * 2
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["receipt_id", "store", "issued_on", "amount", "currency", "note"])
        for record in range(1, count + 1):
            amount = f"{chance.randrange(2000)}.{chance.randrange(100):02}"
            writer.writerow(
                [
                    f"{prefix}-{record:010}",
                    f"Market Street {chance.randrange(1, 400)}",
                    chance.choice(days),
                    amount + "5" if record in bad_records else amount,
                    chance.choice(["EUR", "GBP", "USD"]),
                    chance.choice(notes),
                ]
            )
