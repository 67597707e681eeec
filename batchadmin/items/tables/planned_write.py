"""A row that is about to be written, as `foresight.py` judges it."""

from dataclasses import dataclass, field

from django.db import models

from batchadmin.items.tables.fetch import Key, Row

UniqueSet = tuple[models.Field, ...]


@dataclass
class Claim:
    """The values that a row will have in one set of unique fields."""

    fields: UniqueSet
    values: Key  # as the model has them
    text: str  # the same for any two rows that clash
    holder: Key | None = None  # another stored row that has these values now


@dataclass
class PlannedWrite:
    position: int
    key: Key | None
    row: Row
    claims: list[Claim] = field(default_factory=list)
