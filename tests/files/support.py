import io
import shlex
from decimal import Decimal

import pytest
from openpyxl import Workbook

from batchadmin import UnreadableInput, launch
from batchadmin.models import JobInstance, Reject
from batchadmin.ways_forward import GiveOption
from jobs.models import Payment, Receipt


class Files:
    """Loads text as a file, each time under a new manifest id."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def save(self, content):
        path = self.folder / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self, content, job="import_payments", **options):
        self.count += 1
        return launch(job, **{"manifest_id": f"M{self.count}", "source": self.save(content), **options})

    def loads(self, content, job="import_payments", **options):
        result = self.load(content, job, **options)
        assert (result.status, result.error) == ("COMPLETED", None)
        return result

    def asks(self, content, cause, job="import_payments", **options):
        """The answers that the refusal offers, each as the options to add."""
        before = JobInstance.objects.count()
        with pytest.raises(UnreadableInput, match=cause) as refused:
            self.load(content, job, **options)
        assert JobInstance.objects.count() == before
        answers = [way for way in refused.value.ways_forward if isinstance(way, GiveOption)]
        for answer in answers:  # what the message prints can be pasted into a shell
            assert shlex.split(str(answer).split(", add ")[-1]) == [f"{answer.name}={answer.value}"]
        return [{answer.name: answer.value} for answer in answers]


def payments(*fields):
    return list(Payment.objects.order_by("pk").values_list(*fields, flat=len(fields) == 1))


def receipts(*fields):
    return list(Receipt.objects.order_by("pk").values_list(*fields, flat=len(fields) == 1))


def paid():
    """The number of payments, and their sum as text."""
    amounts = payments("amount")
    return len(amounts), str(sum(amounts, Decimal("0.00")))


def rejects(*fields):
    return list(Reject.objects.order_by("record").values_list(*fields, flat=len(fields) == 1))


def left_out(result):
    return {each["kind"]: [row["line"] for row in each["rows"]] for each in result.manifest.left_out}


def workbook_of(rows):
    book, saved = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(saved)
    return saved.getvalue()
