"""Parses parameters by their form fields: strictly, and the same in every locale."""

import os
import re
from collections.abc import Mapping
from typing import Any

from django import forms
from django.forms.utils import pretty_name

from batchadmin.definition.parameter_types import to_text, type_of_field
from batchadmin.errors import InvalidJobParameters
from batchadmin.items.files.option_fields import ColumnsField, OneOfField, columns_in_words
from batchadmin.storages.addresses import file_address, is_url, without_secrets
from batchadmin.text import quoted

MAX_VALUE_LENGTH = 2500
KEPT = "kept:"  # begins a source that is in the storage

_LONGEST_FILE_NAME = 200
# The copy in the storage, and then the name under which it was uploaded, if that is known.
_KEPT_SOURCE = re.compile(rf"(?P<copy>{KEPT}[0-9a-f]{{64}}(_[0-9A-Za-z_]+)?)(/(?P<name>[^/\0-\x1f]+))?")


def is_kept(source: str) -> bool:
    return bool(_KEPT_SOURCE.fullmatch(source))


def kept_copy_of(source: str) -> str:
    """The source without a file's name, so that it is the same for all who share the copy. Empty for a path."""
    found = _KEPT_SOURCE.fullmatch(source)
    return found["copy"] if found else ""


def named_source(kept_copy: str, file_name: str) -> str:
    name = "".join(character for character in file_name if character.isprintable() and character != "/")
    name = name[-_LONGEST_FILE_NAME:].strip()
    return f"{kept_copy}/{name}" if name else kept_copy


def shown_source(source: str) -> str:
    """For messages: a path, or the name of an upload. One whose name is not known gets the start of its digest."""
    found = _KEPT_SOURCE.fullmatch(source)
    if found is None:
        return source
    return found["name"] or f"upload-{source.removeprefix(KEPT)[:12]}"


def needs_value(field: forms.Field) -> bool:
    """Whether a launch must give the parameter, because it is required and has no default."""
    return field.required and _is_empty(field.initial)


def label_of(name: str, field: forms.Field | None) -> str:
    """What pages call a parameter. It has no `field` if its job has since dropped it."""
    return str(field.label) if field and field.label else pretty_name(name)


def shown_value(field: forms.Field | None, text: str) -> str:
    """A parameter's value as pages word it."""
    if isinstance(field, ColumnsField):
        return columns_in_words(text)
    if isinstance(field, OneOfField):
        return field.labels.get(text, text)
    if isinstance(field, forms.BooleanField):
        return {"true": "Yes", "false": "No"}.get(text.lower(), text)
    return shown_source(text)


def options_in_words(fields: Mapping[str, forms.Field], values: Mapping[str, Any]) -> str:
    """For a line of the audit log. None stands for an option that was cleared."""
    parts = []
    for name, value in values.items():
        field = fields.get(name)
        shown = "left empty" if value is None else shown_value(field, to_text(value))
        parts.append(f"{label_of(name, field)}: {shown}")
    return " · ".join(parts)


class PathField(forms.CharField):
    """`storage://ALIAS/NAME`, or a path, which is made absolute so that a restart finds it from any directory."""

    def to_python(self, value: Any) -> str:
        path = super().to_python(value) or ""
        if is_url(path):
            return str(file_address(path))
        return os.path.abspath(os.path.expanduser(path)) if path else ""


class SourceField(PathField):
    """A file to read: its path, or `kept:` and the digest of a copy in the storage, which `/NAME` may follow."""

    def to_python(self, value: Any) -> str:
        return str(value) if is_kept(str(value)) else super().to_python(value)


class TargetField(PathField):
    """A file to write."""


def parse_parameters(
    fields: Mapping[str, forms.Field], given: Mapping[str, Any], kept: Mapping[str, Any]
) -> dict[str, Any]:
    """Each field's given value, else its kept one, else its default. Empty ones are left out."""
    values = {}
    for name, field in fields.items():
        raw = given[name] if name in given else kept.get(name)
        if _is_empty(raw):
            raw = field.initial() if callable(field.initial) else field.initial
        if _is_empty(raw):
            if field.required:
                raise InvalidJobParameters(
                    f"{quoted(label_of(name, field))} is required.",
                    command_line_cause=f"The parameter {name} is required; add {name}=VALUE.",
                )
            continue
        try:
            values[name] = _parse(field, raw)
        except forms.ValidationError as error:
            shown = without_secrets(str(raw).strip()) if isinstance(field, PathField) else raw
            problem = f"{quoted(shown)} is not valid: {' '.join(error.messages)}"
            raise InvalidJobParameters(
                f"{label_of(name, field)} {problem}", command_line_cause=f"{name}={problem}"
            ) from None
    return values


def _is_empty(raw: Any) -> bool:
    return raw is None or (isinstance(raw, str) and not raw.strip())


def _parse(field: forms.Field, raw: Any) -> Any:
    kind = type_of_field(field)
    assert kind, "Job accepts only fields that have a type"
    text = os.fspath(raw) if isinstance(raw, os.PathLike) else to_text(raw)
    value = kind.parse(text if kind.python is str else text.strip())
    if kind.python is bool:
        # To Django, a required checkbox is one that must be ticked.
        field.run_validators(value)
    else:
        value = field.clean(value)
    if len(to_text(value)) > MAX_VALUE_LENGTH:
        raise forms.ValidationError(f"Enter at most {MAX_VALUE_LENGTH} characters.")
    return value
