"""The options that say how a file is read. They are pinned with its manifest."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any

from django import forms

from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS
from batchadmin.items.values.dates import DATE_ORDERS
from batchadmin.items.values.numbers import DECIMAL_MARKS

# Offsets need codecs that add no byte-order mark of their own. Windows writes little-endian.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}


class EncodingField(forms.CharField):
    def to_python(self, value: Any) -> str:
        try:
            "a".encode(value)
        except (LookupError, UnicodeError):
            raise forms.ValidationError("Enter a text encoding, such as utf-8, cp1252 or utf-16.") from None
        name = codecs.lookup(value).name
        return _WITHOUT_BOM.get(name, name)


class OneOfField(forms.ChoiceField):
    def __init__(self, choices: tuple[str, ...], help_text: str) -> None:
        super().__init__(
            choices=[(choice, choice) for choice in choices],
            required=False,
            help_text=help_text,
            error_messages={"invalid_choice": f"Enter {' or '.join(map(repr, choices))}."},
        )

    def to_python(self, value: Any) -> str:
        return str(value).strip().lower()


def parse_columns(text: str | None) -> dict[str, str]:
    """`amount=Line Value;paid_on=` names the header of amount, and says that paid_on has none."""
    columns: dict[str, str] = {}
    for part in (text or "").split(";"):
        if not part.strip():
            continue
        name, equals, header = part.partition("=")
        if not equals or name.strip() in columns:
            raise forms.ValidationError("Enter FIELD=HEADER once for each field, with ';' between them.")
        columns[name.strip()] = header.strip()
    return columns


def _extra_options(formats: Sequence[Format]) -> dict[str, forms.Field]:
    options: dict[str, forms.Field] = {}
    for file_format in formats:
        options.update(file_format.extra_file_options)
    return options


FILE_OPTIONS: Mapping[str, forms.Field] = {
    "encoding": EncodingField(initial="utf-8", help_text="Such as cp1252 or utf-16."),
    "date_order": OneOfField(DATE_ORDERS, "Whether the day or the month comes first, if the file does not show it."),
    "decimal_mark": OneOfField(DECIMAL_MARKS, "The mark before the decimals, if the file does not show it."),
    **_extra_options(BUILT_IN_FORMATS),
    "columns": forms.CharField(
        required=False,
        validators=[parse_columns],  # type: ignore[list-item]
        help_text="For other headers: amount=Line Value;supplier=Payee",
    ),
}


def options_for(formats: Sequence[Format]) -> Mapping[str, forms.Field]:
    """The file options, without those that only other formats use."""
    unused = _extra_options(BUILT_IN_FORMATS).keys() - _extra_options(formats).keys()
    return {name: option for name, option in FILE_OPTIONS.items() if name not in unused}
