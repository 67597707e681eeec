"""import_receipts again, with other processors, readers and writers."""

from dataclasses import replace
from typing import Any

from batchadmin import ChunkStep, FileReader, FixedWidthReader, ModelWriter, Run, Sync, register
from benchmarks.models import KeylessReceipt, Sale, SyncedReceipt
from jobs.batch.imports import import_receipts
from jobs.models import Receipt

UPDATED_FIELDS = ["store", "issued_on", "amount", "currency", "note"]


def tidy(receipt: dict[str, Any], run: Run) -> dict[str, Any]:
    """It changes every record, so the stored rows show that it ran. LoadReceipts.java has the same."""
    return receipt | {"store": receipt["store"].upper()}


def score(receipt: dict[str, Any], run: Run) -> dict[str, Any] | None:
    """Some 100 microseconds of pure Python."""
    return receipt if sum(number * number for number in range(2000)) else None


def _with(name: str, **changes: Any) -> None:
    """It keeps the steps that validate and reconcile jobs_receipt."""
    validate, load, reconcile = import_receipts.steps
    assert isinstance(load, ChunkStep)
    register(replace(import_receipts, name=name, steps=[validate, replace(load, **changes), reconcile]))


_with("tidy_receipts", processor=tidy)
_with("score_receipts", processor=score)
_with(
    "fixed_width_receipts",
    reader=FixedWidthReader(
        Receipt,
        columns={
            "receipt_id": (1, 12),
            "store": (13, 32),
            "issued_on": (37, 44),
            "amount": (45, 56),
            "currency": (57, 59),
            "note": (72, 101),
        },
        date_format="%d%m%Y",
        implied_decimals=2,
    ),
)
_with("update_receipts", writer=ModelWriter(Receipt, key="receipt_id", provenance="manifest_id", update=UPDATED_FIELDS))
_with(
    "mirror_receipts",
    writer=ModelWriter(
        Receipt,
        key="receipt_id",
        provenance="manifest_id",
        update=UPDATED_FIELDS,
        sync=Sync(Receipt.objects.all(), delete=True),
    ),
)


def _into(name: str, writer: ModelWriter, **reader_options: Any) -> None:
    load = ChunkStep("load", reader=FileReader(writer.model, **reader_options), writer=writer)
    register(replace(import_receipts, name=name, steps=[load]))


_into("import_sales", ModelWriter(Sale, key="receipt_id", provenance="manifest_id"), lookup={"store": "name"})
_into("keyless_receipts", ModelWriter(KeylessReceipt, provenance="manifest_id"))
_into(
    "sync_receipts",
    ModelWriter(
        SyncedReceipt,
        key="receipt_id",
        provenance="manifest_id",
        update=UPDATED_FIELDS,
        sync=Sync(SyncedReceipt.objects.all(), mark={"active": False}),
    ),
)
