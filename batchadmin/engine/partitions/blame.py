"""Joins the records that stopped a step's partitions, so that one restart can get past them all."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from batchadmin.definition.chunk_step import REJECT_RECORDS, records_to_reject
from batchadmin.engine.steps.endings import SHOWN_RECORDS, RecordsAtFault
from batchadmin.errors import SkipLimitExceeded


def joined(by_partition: Mapping[str, RecordsAtFault], allowed: int, *, are_listed: bool) -> RecordsAtFault:
    """Each partition's remedy adds its own rejects to `allowed`, the step's limit as it stands."""
    all_of_them = list(by_partition.values())
    remedies = [each.remedy for each in all_of_them if each.remedy]
    remedy: dict[str, Any] = {"max_rejects": allowed + sum(each["max_rejects"] - allowed for each in remedies)}
    listed = [name for each in remedies for name in records_to_reject(each)]
    if listed:
        remedy[REJECT_RECORDS] = " ".join(dict.fromkeys(listed))
    records = []
    for name, at_fault in by_partition.items():
        where = f" of {name}" if are_listed else ""  # each of those numbers its own records
        records += [{**record, "place": record["place"] + where} for record in at_fault.records]
    count = sum(each.count for each in all_of_them)
    return replace(all_of_them[0], count=count, records=records[:SHOWN_RECORDS], remedy=remedy)


def limit_exceeded(at_fault: RecordsAtFault, partitions: int) -> SkipLimitExceeded:
    """In place of one partition's own error, whose advice would get only that partition further."""
    first = at_fault.records[0]
    options = " ".join(
        f"{name}={value!r}" if " " in str(value) else f"{name}={value}"
        for name, value in (at_fault.remedy or {}).items()
    )
    cause = (
        f"{at_fault.count:,} bad records stopped {partitions} partitions. The first is {first['place']}. "
        f"{first['reason'].rstrip('.')}."
    )
    return SkipLimitExceeded(f"{cause} To set them aside and carry on, restart with {options}.")
