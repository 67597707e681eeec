"""Writes receipts in each text format that the benchmark loads. All but the clean file have two unused columns."""

import csv
import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from benchmarks.records import Receipts, as_sales
from jobs.samples import SampleReceipt

EVERYDAY_HEADER = ["receipt_id", "store", "till", "issued_on", "amount", "currency", "cashier", "note"]
CASHIERS = ["A. Okafor", "B. Lindqvist", "C. Moreau", "D. Tanaka", "E. Novak", "F. Haddad", "G. Silva"]


def unused_values(number: int) -> tuple[str, str]:
    """A till and a cashier."""
    return f"T{number % 12 + 1:02}", CASHIERS[number % len(CASHIERS)]


def write_clean(path: Path, receipts: Receipts) -> None:
    """Every column is read, and is written as it is stored, so COPY can load the file too."""
    _write_csv(path, SampleReceipt._fields, receipts)


def write_everyday(path: Path, receipts: Receipts) -> None:
    _write_csv(path, EVERYDAY_HEADER, _everyday_rows(receipts))


def write_gzip(path: Path, receipts: Receipts) -> None:
    # Level 6 is that of the gzip command.
    with gzip.open(path, "wt", compresslevel=6, encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(EVERYDAY_HEADER)
        writer.writerows(_everyday_rows(receipts))


def write_sales(path: Path, receipts: Receipts) -> None:
    header = ["receipt_id", "store", "till", "issued_at", "amount", "currency", "cashier", "note", "is_member"]
    _write_csv(path, header, _sale_rows(receipts))


def write_json_lines(path: Path, receipts: Receipts) -> None:
    """Dates are ISO text and amounts are numbers, as a program would write them."""
    with path.open("w", encoding="utf-8") as file:
        for number, receipt in enumerate(receipts):
            till, cashier = unused_values(number)
            record = receipt._asdict() | {"amount": float(receipt.amount), "till": till, "cashier": cashier}
            file.write(json.dumps(record) + "\n")


def write_fixed_width(path: Path, receipts: Receipts) -> None:
    """Dates are ddmmyyyy and amounts have implied decimals, as a bank would write them."""
    with path.open("w", encoding="utf-8") as file:
        for number, receipt in enumerate(receipts):
            till, cashier = unused_values(number)
            day = _day_first(receipt.issued_on).replace("/", "")
            cents = receipt.amount.replace(".", "")
            file.write(
                f"{receipt.receipt_id:<12}{receipt.store:<20}{till:<4}{day}{cents:0>12}"
                f"{receipt.currency}{cashier:<12}{receipt.note:<30}\n"
            )


def _everyday_rows(receipts: Receipts) -> Iterator[list[str]]:
    for number, receipt in enumerate(receipts):
        till, cashier = unused_values(number)
        day = _day_first(receipt.issued_on)
        amount = _with_thousands_marks(receipt.amount)
        yield [receipt.receipt_id, receipt.store, till, day, amount, receipt.currency, cashier, receipt.note]


def _sale_rows(receipts: Receipts) -> Iterator[list[str]]:
    for number, sale in enumerate(as_sales(receipts)):
        till, cashier = unused_values(number)
        day, time = sale.issued_at.split()
        moment = f"{_day_first(day)} {time}"
        amount = _with_thousands_marks(sale.amount)
        yield [sale.receipt_id, sale.store, till, moment, amount, sale.currency, cashier, sale.note, sale.is_member]


def _day_first(iso_date: str) -> str:
    year, month, day = iso_date.split("-")
    return f"{day}/{month}/{year}"


def _with_thousands_marks(amount: str) -> str:
    return f"{Decimal(amount):,}"


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
