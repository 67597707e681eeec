"""Shows a field as the console would: a reference as a link, a status as a word, and a time in one format."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.contrib import admin
from django.db.models import Field, ForeignKey, JSONField
from django.utils.html import format_html
from django.utils.text import Truncator

from batchadmin.admin.links import row_link
from batchadmin.queries import InstanceRow
from batchadmin.repository.models import Status
from batchadmin.templatetags.batchadmin_console import moment, state_name, tone

Column = Callable[[Any], str]

_LONGEST_IN_A_LIST = 120


def field_column(field: Field, *, is_whole: bool) -> Column:
    """A list has room for only the start of a text."""

    @admin.display(description=field.verbose_name)
    def column(row: Any) -> str:
        return _shown(field, getattr(row, field.attname), is_whole=is_whole)

    column.__name__ = field.name  # by which Django finds the field's help
    return column


def _shown(field: Field, value: Any, *, is_whole: bool) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(field, ForeignKey):
        return row_link(field.related_model, value)
    if field.name == "status" and value in Status.values:
        return badge(value)
    if isinstance(value, datetime):
        return moment(value)
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, int) and (field.name.endswith("_count") or field.name in ("records", "rejected", "size")):
        return f"{value:,}"
    if isinstance(field, JSONField):
        value = json.dumps(value, ensure_ascii=False, indent=2 if is_whole else None)
    text = str(value)
    if not is_whole:
        return first_words(text)
    return format_html("<pre>{}</pre>", text) if "\n" in text else text


def first_words(text: str) -> str:
    return Truncator(text.partition("\n")[0]).chars(_LONGEST_IN_A_LIST)


def badge(state: InstanceRow | str) -> str:
    return format_html('<span class="batch-state {}">{}</span>', tone(state), state_name(state))
