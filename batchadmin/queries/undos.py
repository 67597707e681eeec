"""What an undo covers, and how far it has got."""

from dataclasses import dataclass
from typing import Any

from batchadmin.queries.instance_list import InstanceRow, rows_of_relatives
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository.models import Action, InstanceSummary
from batchadmin.text import counted


@dataclass(frozen=True)
class UndoDetail:
    row: InstanceRow  # the undo's own
    covers: list[InstanceRow]  # the instance that it was asked to take back, and then its children
    launch: Action | None  # who asked for it, and why
    removed: int
    restored: int

    @property
    def has_changed_rows(self) -> bool:
        return bool(self.removed or self.restored)

    @property
    def outcome(self) -> str:
        """A sentence about its rows."""
        if self.row.is_purged:
            return "Its archive has been purged."
        if not self.has_changed_rows:
            return "No row has changed yet." if self.row.unfinished else "No row was changed."
        so_far = " so far" if self.row.unfinished else ""
        return f"Removed{so_far}: {counted(self.removed, 'row')}. Restored: {counted(self.restored, 'row')}."

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = {"instances": [each.id for each in self.covers], "removed": None, "restored": None}
        if not self.row.is_purged:
            data.update(removed=self.removed, restored=self.restored)
        return data


def undo_detail(undo_id: int) -> UndoDetail:
    row = rows_of_relatives([undo_id])[undo_id]
    assert row.undoes
    covered = rows_of_relatives(
        [row.undoes, *InstanceSummary.objects.filter(undo=undo_id).values_list("pk", flat=True)]
    )
    balances = balance_of(undo_id).steps
    return UndoDetail(
        row=row,
        covers=[covered.pop(row.undoes), *covered.values()],
        launch=Action.objects.filter(instance_id=undo_id, name="launch", refused=False).first(),
        removed=sum(each.removed for each in balances),
        restored=sum(each.restored for each in balances),
    )
