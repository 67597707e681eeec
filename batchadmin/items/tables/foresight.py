"""Finds out which rows a table would refuse, without keeping any write.

A false alarm would block good work, and a miss only puts a failure off. So whatever is in doubt is let through.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

from django.db import models

from batchadmin.items.tables.fetch import Key, Row, stored_rows
from batchadmin.items.tables.planned_write import PlannedWrite
from batchadmin.items.tables.rehearsal import Rehearsal
from batchadmin.items.tables.searchable import can_be_searched, searchable_value
from batchadmin.items.tables.unique_claims import UniqueClaims
from batchadmin.items.values.custom_fields import converts_values, shown
from batchadmin.items.values.model_fields import is_expression, storable_fields


class Foresight:
    """Judges the rows of one operation, a page at a time, in the order in which they will be written.

    `giving_way` is given the primary keys of stored rows, and returns those that will have been removed or changed by
    then. With `rehearses`, the rows are also written and rolled back, which uses up automatic ids. With `is_archived`,
    they are archived rows as `restoring.decoded` gives them.
    """

    def __init__(
        self,
        model: type[models.Model],
        giving_way: Callable[[Sequence[Key]], Collection[Key]],
        *,
        rehearses: bool,
        is_archived: bool = False,
    ) -> None:
        self._giving_way = giving_way
        self._claims = UniqueClaims(model, rehearses=rehearses, is_archived=is_archived)
        self._rehearsal = Rehearsal(model, is_archived=is_archived) if rehearses else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._claims.close()

    def problems(self, rows: Sequence[tuple[Key | None, Row]]) -> dict[int, str]:
        """By position, why a row would be refused. A row with a key has new values for that stored row."""
        writes = [PlannedWrite(position, key, row) for position, (key, row) in enumerate(rows)]
        writes = self._claims.without_second_writes(writes)
        self._claims.add_to(writes)
        unopposed = [write for write in writes if not any(claim.holder for claim in write.claims)]
        problems = self._rehearsal.problems(unopposed) if self._rehearsal else {}

        claims = [claim for write in writes for claim in write.claims]
        holders = list(dict.fromkeys(claim.holder for claim in claims if claim.holder))
        staying = set(holders).difference(self._giving_way(holders)) if holders else set()
        taken = self._claims.taken_among(claims)
        accepted = []
        for write in writes:
            if write.position in problems:
                continue
            clash = self._clash(write, staying, taken)
            if clash:
                problems[write.position] = clash
            else:
                taken.update(claim.text for claim in write.claims)
                accepted.append(write)
        self._claims.remember(accepted)
        return dict(sorted(problems.items()))

    def _clash(self, write: PlannedWrite, staying: set[Key], taken: set[str]) -> str | None:
        for claim in write.claims:
            if claim.holder in staying:
                whose = "a stored row"
            elif claim.text in taken:
                whose = "an earlier row"
            else:
                continue
            if self._rehearsal is None or not self._rehearsal.avoids_clash(write, claim):
                pairs = zip(claim.fields, claim.values, strict=True)
                values = " and ".join(f"{each.name} {shown(each, value)}" for each, value in pairs)
                return f"{whose} already has {values}, which must be unique"
        return None


def missing_parents(model: type[models.Model], rows: Sequence[Row]) -> list[tuple[int, models.ForeignKey, Any]]:
    """The position, field and value of each reference that a constraint would refuse if the row were alone.

    The rows may be decoded ones. A parent that is itself among them counts as missing.
    """
    missing = []
    for foreign_key in storable_fields(model):
        if not isinstance(foreign_key, models.ForeignKey) or not foreign_key.db_constraint:  # type: ignore[attr-defined]
            continue
        target = foreign_key.target_field
        if not can_be_searched(target):
            continue
        given = {position: row.get(foreign_key.attname) for position, row in enumerate(rows)}
        given = {at: value for at, value in given.items() if value is not None and not is_expression(value)}
        absent = set(given.values()) - _stored_among(target, set(given.values()))
        missing += [(position, foreign_key, value) for position, value in given.items() if value in absent]
    return sorted(missing, key=lambda each: each[0])


def _stored_among(target: models.Field, values: set[Any]) -> set[Any]:
    meanings = [(value, value) for value in values]
    if converts_values(target):  # nothing says whether these are the model's values or the column's
        meanings += [(value, searchable_value(target, value)) for value in values]
    sought = [(meaning,) for _, meaning in meanings if meaning is not None]
    found = stored_rows(target.model, [target.attname], sought)
    return {value for value, meaning in meanings if (meaning,) in found}
