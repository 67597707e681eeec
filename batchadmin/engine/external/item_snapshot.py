"""An item's values as a call saw them, which are what must be recorded, however much later that is."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Model

from batchadmin import typed_json
from batchadmin.db.routing import primary_of
from batchadmin.errors import BatchError

NO_VALUES = typed_json.dumps({})


def values_of(item: Any, hidden: Collection[str] = ()) -> str:
    """The item's values that can be stored, as JSON, without the `hidden` ones that the user's own table encrypts."""
    named = item if isinstance(item, Mapping) else getattr(item, "__dict__", None) or {"": item}
    storable = {}
    for name, value in named.items():
        if name in hidden:
            continue
        with suppress(BatchError, ValueError):
            storable[name] = typed_json.dumps(value)
    return typed_json.dumps(storable)


def as_sent(item: Any, sent: str) -> Any:
    then = typed_json.loads(sent)
    now = typed_json.loads(values_of(item))
    changed = {name: typed_json.loads(text) for name, text in then.items() if now.get(name) != text}
    if not changed or "" in changed:
        return changed.get("", item)
    if isinstance(item, Mapping):
        return {**item, **changed}
    earlier = copy(item)
    vars(earlier).update(changed)
    if isinstance(earlier, Model):
        earlier._state.fields_cache = {}  # a foreign key may be among the changes
    return earlier


def _is_stored_in_default_database(item: Model) -> bool:
    if item._state.adding:
        return False
    return primary_of(type(item), item._state.db or DEFAULT_DB_ALIAS) == DEFAULT_DB_ALIAS


@contextmanager
def keeping_edits(item: Any) -> Iterator[None]:
    """In a transaction. Saving an instance as it was sent must not take back what someone has edited since."""
    if not isinstance(item, Model) or not _is_stored_in_default_database(item):
        yield
        return
    sent = {each.attname: vars(item)[each.attname] for each in item._meta.concrete_fields if each.attname in vars(item)}
    row = type(item)._base_manager.using(DEFAULT_DB_ALIAS).filter(pk=item.pk)
    stored = row.select_for_update(no_key=True, of=["self"]).values(*sent).first() or {}
    edits = {name: value for name, value in stored.items() if value != sent[name]}
    yield
    if edits and (after := row.values(*edits).first()):
        row.update(**{name: value for name, value in edits.items() if after[name] == sent[name]})
