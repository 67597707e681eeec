from jobs.batch.exports import close_day, export_receipts, report_day
from jobs.batch.feeds import nightly_receipts
from jobs.batch.imports import import_payments, import_receipts

__all__ = ["close_day", "export_receipts", "import_payments", "import_receipts", "nightly_receipts", "report_day"]
