"""The sample receipts as the benchmark varies them, and a way to compare many records."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from jobs.samples import SampleReceipt

Receipts = Iterable[SampleReceipt]


class Fingerprint(NamedTuple):
    records: int
    hashes: int


class SampleSale(NamedTuple):
    receipt_id: str
    store: str
    issued_at: str
    amount: str
    currency: str
    note: str
    is_member: str


def fingerprint(records: Iterable[Sequence[str]]) -> Fingerprint:
    """The same for the same records in any order, within one process."""
    count = 0
    hashes = 0
    for record in records:
        count += 1
        hashes += hash(tuple(record))
    return Fingerprint(count, hashes)


def unchanged(receipts: Receipts) -> Receipts:
    return receipts


def tenth_changed(receipts: Receipts) -> Iterator[SampleReceipt]:
    for number, receipt in enumerate(receipts, start=1):
        if number % 10 == 0:
            receipt = receipt._replace(amount=str(Decimal(receipt.amount) + 1))
        yield receipt


def soiled(receipts: Receipts) -> Iterator[SampleReceipt]:
    """After each 100 records, one with a bad amount, and one that an earlier chunk has stored."""
    earlier = []
    for number, receipt in enumerate(receipts, start=1):
        yield receipt
        if number % 100 == 0:
            earlier.append(receipt)
            yield receipt._replace(receipt_id=f"X{receipt.receipt_id}", amount="1.005")
            yield earlier[len(earlier) // 2]


def tidied(receipts: Receipts) -> Iterator[SampleReceipt]:
    """What the processor should make of them."""
    for receipt in receipts:
        yield receipt._replace(store=receipt.store.upper())


def on_one_line(receipts: Receipts) -> Iterator[SampleReceipt]:
    """A fixed-width file cannot hold a line break."""
    for receipt in receipts:
        yield receipt._replace(note=receipt.note.replace("\n", " "))


def as_sales(receipts: Receipts) -> Iterator[SampleSale]:
    """Few date-times repeat, as in real data, so a cache of whole values does not flatter the load."""
    for number, receipt in enumerate(receipts):
        minutes, second = divmod(number * 7919 % 86_400, 60)
        hour, minute = divmod(minutes, 60)
        yield SampleSale(
            receipt_id=receipt.receipt_id,
            store=receipt.store,
            issued_at=f"{receipt.issued_on} {hour:02}:{minute:02}:{second:02}",
            amount=receipt.amount,
            currency=receipt.currency,
            note=receipt.note,
            is_member="yes" if number % 3 == 0 else "no",
        )
