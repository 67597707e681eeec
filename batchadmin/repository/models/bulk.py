from django.db import models
from django.utils import timezone

from batchadmin.repository.models.base import RepositoryModel


class BulkReport(RepositoryModel):
    """What the console answered to a bulk action. It gives that page an address, and is kept for 30 days."""

    operation = models.CharField(max_length=20)
    actor = models.TextField()
    at = models.DateTimeField(default=timezone.now)
    answers = models.JSONField(help_text="For each instance: its id, whether it was done, and what was said, as HTML.")

    class Meta(RepositoryModel.Meta):
        db_table = "batchadmin_bulk_report"

    def __str__(self) -> str:
        return f"bulk {self.operation} by {self.actor}"
