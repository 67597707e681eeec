"""Tables and columns as a checkpoint records them."""

from collections.abc import Sequence

from django.db import models

from batchadmin.db import table_exists
from batchadmin.items.protocols import Fact


def table_fact(model: type[models.Model], alias: str) -> Fact:
    return Fact(model._meta.db_table, lambda recorded: not table_exists(alias, recorded))


def columns_fact(model: type[models.Model], fields: Sequence[models.Field]) -> Fact:
    columns = [str(field.column) for field in fields]
    existing = {field.column for field in model._meta.concrete_fields}

    def could_be_renamed_from(recorded: str) -> bool:
        before = recorded.split(", ") if recorded else []
        if len(before) != len(columns):
            return False
        return all(old == new or old not in existing for old, new in zip(before, columns, strict=True))

    return Fact(", ".join(columns), could_be_renamed_from)
