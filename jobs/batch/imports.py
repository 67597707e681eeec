from django import forms

from batchadmin import (
    BatchError,
    ChunkStep,
    FileManifest,
    FileReader,
    Job,
    ModelWriter,
    Run,
    SourceField,
    TaskStep,
    register,
)
from jobs.models import Payment, Receipt

MANIFEST_ID = forms.CharField(
    max_length=100, label="Import id", help_text="Each import has an id of its own, such as its day: 2026-03-01."
)


def check_stored_receipts(run: Run) -> None:
    """A restart does not write committed records again, so they must all still be there."""
    load = run.totals("load")
    written = load.written + load.amended
    stored = Receipt.objects.filter(manifest_id=run.manifest.id).count()
    if stored != written:
        raise BatchError(
            f"Manifest {run.manifest.id} wrote {written:,} receipts, but {stored:,} carry its id; "
            "restore them, or import the file again as a correction."
        )


def reconcile_receipts(run: Run) -> None:
    load = run.totals("load")
    accounted = load.written + load.present + load.amended + load.filtered + load.rejected
    if accounted != run.manifest.count:
        raise BatchError(f"The manifest has {run.manifest.count:,} records, but {accounted:,} are accounted for.")
    check_stored_receipts(run)
    if load.rejected:
        run.exit_code = "COMPLETED WITH REJECTS"


import_receipts = register(
    Job(
        "import_receipts",
        description="Loads a file of receipts, each once.",
        identity={"manifest_id": MANIFEST_ID},
        options={
            "source": SourceField(label="File"),
            "partitions": forms.IntegerField(
                required=False, min_value=1, max_value=256, help_text="This many parts of the file are loaded at once."
            ),
        },
        manifest=FileManifest(id="manifest_id", source="source"),
        takes_mended_rejects=True,  # its tasks look only at the rows of their own manifest
        steps=[
            TaskStep("validate", check_stored_receipts, allow_start_if_complete=True),
            ChunkStep(
                "load",
                reader=FileReader(Receipt),
                writer=ModelWriter(Receipt, key="receipt_id", provenance="manifest_id"),
                partitions=lambda run: run.params["partitions"],
            ),
            TaskStep("reconcile", reconcile_receipts),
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
        description="Loads a published spending file.",
        identity={"manifest_id": MANIFEST_ID},
        options={"source": SourceField(label="File")},
        manifest=FileManifest(id="manifest_id", source="source"),
        steps=[
            ChunkStep(
                "load",
                reader=FileReader(Payment, headers=PAYMENT_HEADERS, record_number="record"),
                writer=ModelWriter(Payment, key=["manifest_id", "record"], provenance="manifest_id"),
            )
        ],
    )
)
