"""The results of the console's bulk actions."""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from batchadmin import db
from batchadmin.repository.models import BulkReport
from batchadmin.text import storable

KEPT_FOR = timedelta(days=30)


def create(operation: str, actor: str, answers: Sequence[tuple[int, bool, str]]) -> BulkReport:
    """It also removes the old ones."""
    stored = [(instance_id, is_done, storable(html)) for instance_id, is_done, html in answers]
    with db.writing():
        BulkReport.objects.filter(at__lt=timezone.now() - KEPT_FOR).delete()
        return BulkReport.objects.create(operation=operation, actor=storable(actor), answers=stored)


def find(report_id: int) -> BulkReport | None:
    return BulkReport.objects.filter(pk=report_id).first()
