"""Compares a stored list with one in the archive, whose rows are whole and have their primary keys."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import models

from batchadmin import plain_json
from batchadmin.items.tables import restoring
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.values.model_fields import is_stamped, storable_fields


def decoded_list(related: RelatedList, archived: Sequence[Mapping[str, Any]]) -> list[Row]:
    return [restoring.whole_row(related.model, row) for row in archived]


def differences(related: RelatedList, stored: Sequence[Row], decoded: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows to delete from the stored list, and those to insert, to make it the archived one again."""
    fields = [field for field in storable_fields(related.model) if not is_stamped(field)]
    lacking = {_name_of(related, row): row for row in decoded}
    surplus = []
    for row in stored:
        name = _name_of(related, row)
        if name in lacking and _are_equal(fields, row, lacking[name]):
            del lacking[name]
        else:
            surplus.append(row)
    return surplus, list(lacking.values())


def has_same_contents(related: RelatedList, stored: Sequence[Row], decoded: Sequence[Row]) -> bool:
    """A row that someone has deleted and added again has a new automatic id, which does not count."""
    surplus, lacking = differences(related, stored, decoded)
    if len(surplus) != len(lacking):
        return False
    id_field = related.model._meta.auto_field
    fields = [field for field in related.other_fields if not is_stamped(field) and field != id_field]
    for row in surplus:
        equal = next((at for at, other in enumerate(lacking) if _are_equal(fields, row, other)), None)
        if equal is None:
            return False
        del lacking[equal]
    return True


def _name_of(related: RelatedList, row: Row) -> str:
    return plain_json.dumps(related.primary_key_of(row))


def _are_equal(fields: Sequence[models.Field], stored: Row, decoded: Row) -> bool:
    """A field that has been added since is not compared."""
    known = [field for field in fields if field.attname in decoded]
    return all(restoring.same_value(field, stored[field.attname], decoded[field.attname]) for field in known)
