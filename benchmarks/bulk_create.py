"""The usual Django import, as the benchmark's baseline: no pinning, validation or checkpoints."""

import csv
import sys
from datetime import date
from decimal import Decimal
from itertools import islice

import django


def main(source: str) -> None:
    django.setup()
    from jobs.models import Receipt

    with open(source, encoding="utf-8", newline="") as file:
        rows = filter(None, csv.reader(file))
        next(rows)
        while chunk := list(islice(rows, 5000)):
            Receipt.objects.bulk_create(
                Receipt(key, store, date.fromisoformat(day), Decimal(amount), currency, note, "BENCH")
                for key, store, day, amount, currency, note in chunk
            )


if __name__ == "__main__":
    main(sys.argv[1])
