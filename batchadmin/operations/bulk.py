"""Does one operation to many instances. A refusal for one of them does not hold up the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db import OperationalError

from batchadmin.errors import Refusal
from batchadmin.operations.table import Operation, OperationRequest
from batchadmin.queries import InstanceRow, instance_rows
from batchadmin.repository import instances, relatives
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Status


@dataclass(frozen=True)
class BulkResult:
    row: InstanceRow
    message: str = ""
    error: Refusal | OperationalError | None = None


def perform_in_bulk(
    operation: Operation, seen_attempts: Mapping[int, int | None], actor: Actor, data: Mapping[str, Any]
) -> list[BulkResult]:
    """`seen_attempts` has the id of each instance, with the attempt that the operator saw, if that is known.

    Parents go first, because a parent cannot resume a child that is already running by itself.
    """
    bulk = operation.bulk
    assert bulk is not None
    rows = instance_rows(seen_attempts)
    results = []
    done: set[int] = set()
    for row in sorted(rows.values(), key=lambda row: _depth(row, rows)):
        if bulk.includes_children and done.intersection(row.parents):
            message = f"Instance {row.id} is left to its parent, which was {bulk.past_tense}."
        elif bulk.abandons_children and _was_abandoned_with(row, done):
            message = f"Instance {row.id} was abandoned with its parent."
        else:
            try:
                message = operation.perform(OperationRequest(row.id, actor, seen_attempts[row.id]), data)
            except (Refusal, OperationalError) as error:
                results.append(BulkResult(row, error=error))
                continue
        done.add(row.id)
        results.append(BulkResult(row, message))
    return results


def _was_abandoned_with(row: InstanceRow, done: set[int]) -> bool:
    if not row.parents or not row.unfinished or instances.get(row.id).status != Status.ABANDONED:
        return False
    return any(each.pk == row.id for each in relatives.descendants(done))


def _depth(row: InstanceRow, selected: Mapping[int, InstanceRow]) -> int:
    """How many levels of selected parents are above this instance."""
    return max((1 + _depth(selected[parent], selected) for parent in row.parents if parent in selected), default=0)
