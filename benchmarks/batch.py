"""import_receipts again: with a processor that does little or much, without a key, and as a sync."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from batchadmin import ChunkStep, FileReader, ModelWriter, Run, Sync, register
from benchmarks.models import KeylessReceipt, SyncedReceipt
from jobs.batch.imports import import_receipts


def tidy(receipt: dict[str, Any], run: Run) -> dict[str, Any]:
    return receipt | {"currency": receipt["currency"].upper()}


def score(receipt: dict[str, Any], run: Run) -> dict[str, Any] | None:
    """Some 100 microseconds of pure Python."""
    return receipt if sum(number * number for number in range(2000)) else None


def _with(processor: Callable[[Any, Run], Any]) -> None:
    steps = [replace(s, processor=processor) if isinstance(s, ChunkStep) else s for s in import_receipts.steps]
    register(replace(import_receipts, name=f"{processor.__name__}_receipts", steps=steps))


_with(tidy)
_with(score)


def _into(name: str, writer: ModelWriter) -> None:
    load = ChunkStep("load", reader=FileReader(writer.model), writer=writer)
    register(replace(import_receipts, name=name, steps=[load]))


_into("keyless_receipts", ModelWriter(KeylessReceipt, provenance="manifest_id"))
_into(
    "sync_receipts",
    ModelWriter(
        SyncedReceipt,
        key="receipt_id",
        provenance="manifest_id",
        update=["store", "issued_on", "amount", "currency", "note"],
        sync=Sync(SyncedReceipt.objects.all(), mark={"active": False}),
    ),
)
