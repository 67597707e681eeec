from django import forms

from batchadmin import (
    BatchError,
    ChunkStep,
    CsvReader,
    FileManifest,
    Job,
    JobStep,
    ModelWriter,
    Run,
    SourceField,
    TaskStep,
    forward,
    register,
)
from jobs.exports import export_receipts, export_rejects
from jobs.models import Payment, Receipt


def check_stored_receipts(run: Run) -> None:
    """A restart does not write committed records again, so they must all still be there."""
    written = run.totals("load").written
    stored = Receipt.objects.filter(manifest_id=run.manifest.id).count()
    if stored != written:
        raise BatchError(
            f"Manifest {run.manifest.id} wrote {written:,} receipts, but {stored:,} carry its id; "
            "restore them, or abandon this instance and import the file under a new id."
        )


def reconcile_receipts(run: Run) -> None:
    load = run.totals("load")
    accounted = load.written + load.present + load.filtered + load.rejected
    if accounted != run.manifest.count:
        raise BatchError(f"The manifest has {run.manifest.count:,} records, but {accounted:,} are accounted for.")
    check_stored_receipts(run)
    if load.rejected:
        run.exit_code = "COMPLETED WITH REJECTS"


import_receipts = register(
    Job(
        "import_receipts",
        identity={"manifest_id": forms.CharField(max_length=100)},
        options={"source": SourceField()},
        manifest=FileManifest(id="manifest_id", source="source"),
        steps=[
            TaskStep("validate", check_stored_receipts, allow_start_if_complete=True),
            ChunkStep(
                "load",
                reader=CsvReader(Receipt),
                writer=ModelWriter(Receipt, key="receipt_id", provenance="manifest_id"),
            ),
            TaskStep("reconcile", reconcile_receipts),
        ],
    )
)

close_day = register(
    Job(
        "close_day",
        identity=import_receipts.identity,
        options={**import_receipts.option_fields, "target": SourceField()},
        steps=[
            JobStep(
                "import",
                import_receipts,
                parameters=forward("manifest_id", *import_receipts.option_fields),
                on={"*REJECTS": TaskStep("list_rejects", export_rejects)},
            ),
            TaskStep("export", export_receipts),
        ],
    )
)

PAYMENT_HEADERS = {
    "supplier": ["Supplier Name", "Payee", "Vendor", "Vendor Name"],
    "paid_on": ["Date", "Payment Date", "Date Paid", "Paid Date", "Date of Payment"],
}

import_payments = register(
    Job(
        "import_payments",
        identity={"manifest_id": forms.CharField(max_length=100)},
        options={"source": SourceField()},
        manifest=FileManifest(id="manifest_id", source="source"),
        steps=[
            ChunkStep(
                "load",
                reader=CsvReader(Payment, headers=PAYMENT_HEADERS, record_number="record"),
                writer=ModelWriter(Payment, key=["manifest_id", "record"], provenance="manifest_id"),
            )
        ],
    )
)
