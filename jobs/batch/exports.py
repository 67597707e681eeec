from collections import Counter, defaultdict
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from django.db.models import QuerySet

from batchadmin import (
    ChunkStep,
    CsvWriter,
    InvalidJobParameters,
    Job,
    JobStep,
    QueryManifest,
    QuerySetReader,
    Run,
    TargetField,
    TaskStep,
    correction_chain,
    forward,
    register,
)
from batchadmin.models import Reject
from jobs.batch.imports import import_receipts

RECEIPT_COLUMNS = ["receipt_id", "store", "issued_on", "amount", "currency", "note"]
REJECT_COLUMNS = ["record", "line", "error_type", "reason", "text"]


def imported_receipts(run: Run) -> QuerySet:
    """An export that is made again as a correction has an id of its own, and covers what the first one did."""
    imports = [each for each in [*run.corrected, run.manifest.id] if correction_chain(import_receipts, each)]
    for manifest_id in imports:
        for member, status in correction_chain(import_receipts, manifest_id).items():
            if status not in ("COMPLETED", "ABANDONED"):
                raise InvalidJobParameters(f"The import of {member} has not ended; finish or abandon it first.")
    receipts = run.rows_of(import_receipts, [*run.corrected, run.manifest.id])
    if not imports and not receipts.exists():
        raise InvalidJobParameters(f"No receipts were imported as {run.manifest.id}; give the id of an import.")
    return receipts.values(*RECEIPT_COLUMNS)


receipts = QuerySetReader(imported_receipts)

export_receipts = register(
    Job(
        "export_receipts",
        description="Writes the receipts of an import, and of its corrections, to a CSV file.",
        identity=import_receipts.identity,
        options={"target": TargetField(label="File to write")},
        manifest=QueryManifest(id="manifest_id", rows=receipts),
        steps=[ChunkStep("write", reader=receipts, writer=CsvWriter(RECEIPT_COLUMNS))],
    )
)


def rejects_of_import(run: Run) -> QuerySet:
    return Reject.objects.filter(step__job_execution__job_instance=run.child("import").instance)


def rejects_path(run: Run) -> Path:
    return Path(run.params["target"]).with_suffix(".rejects.csv")


list_rejects = ChunkStep(
    "list_rejects",
    reader=QuerySetReader(rejects_of_import, key=["record", "id"]),
    writer=CsvWriter(REJECT_COLUMNS, target=rejects_path),
)

close_day = register(
    Job(
        "close_day",
        description="Imports the day's receipts, lists any rejects, and exports the rest.",
        expected_every=timedelta(hours=26),
        identity=import_receipts.identity,
        options={
            **import_receipts.options,
            "target": TargetField(label="File to write"),
            **import_receipts.option_fields,
        },
        steps=[
            JobStep(
                "import",
                import_receipts,
                parameters=forward("manifest_id", *import_receipts.option_fields),
                on={"*REJECTS": list_rejects},
            ),
            JobStep("export", export_receipts, parameters=forward("manifest_id", "target", "chunk_size")),
        ],
    )
)


def attach_totals(run: Run) -> None:
    """They are added up here, because SQLite would add them as floats."""
    counts = Counter[str]()
    sums = defaultdict[str, Decimal](Decimal)
    imported = run.rows_of(import_receipts, run.params["manifest_id"])
    for currency, amount in imported.values_list("currency", "amount").iterator():
        counts[currency] += 1
        sums[currency] += amount
    lines = ["currency,receipts,amount", *(f"{each},{counts[each]},{sums[each]}" for each in sorted(counts))]
    run.attach("".join(f"{line}\r\n" for line in lines).encode(), "totals.csv")


report_day = register(
    Job(
        "report_day",
        description="Exports the receipts of an import, and attaches their total in each currency.",
        identity=import_receipts.identity,
        options=export_receipts.options,
        steps=[
            JobStep("export", export_receipts, parameters=forward("manifest_id", "target")),
            TaskStep("add_up", attach_totals),
        ],
    )
)
