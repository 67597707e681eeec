"""The files that close_day writes."""

import csv
import filecmp
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from django.db.models import QuerySet

from batchadmin import BatchError, Run
from batchadmin.models import Reject
from jobs.models import Receipt

_FORMULA = re.compile(r"(?!-\d+\Z)[=+\-@\t\r]")


def export_receipts(run: Run) -> None:
    receipts = Receipt.objects.filter(manifest_id=run.params["manifest_id"])
    columns = ["receipt_id", "store", "issued_on", "amount", "currency", "note"]
    _publish(Path(run.params["target"]), columns, _rows(receipts, columns))


def export_rejects(run: Run) -> None:
    rejects = Reject.objects.filter(step__job_execution__job_instance=run.child("import").instance)
    columns = ["record", "line", "error_type", "reason", "text"]
    _publish(Path(run.params["target"]).with_suffix(".rejects.csv"), columns, _rows(rejects, columns))


def _rows(queryset: QuerySet, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
    """In pages, by the first column, which is unique."""
    remaining = rows = queryset.order_by(columns[0]).values_list(*columns)
    while page := list(remaining[:5000]):
        yield from page
        remaining = rows.filter(**{f"{columns[0]}__gt": page[-1][0]})


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _publish(target: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """The target appears whole or not at all. One that has these bytes already is an earlier attempt's."""
    if not target.parent.is_dir():
        raise BatchError(f"There is no folder {target.parent}; create it, or restart with another target.")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            writer.writerows(map(_as_text, row) for row in rows)
            file.flush()
            os.fsync(file.fileno())
        os.link(draft, target)  # unlike a rename, this never replaces a file
    except FileExistsError:
        if not filecmp.cmp(draft, target, shallow=False):
            raise BatchError(f"{target} holds something else; move it, or restart with another target.") from None
    finally:
        draft.unlink(missing_ok=True)
