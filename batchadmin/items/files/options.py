"""The options that say how a file is read. A reader can declare them, a launch can give them, and both are pinned."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django import forms

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS
from batchadmin.items.files.option_fields import (
    NONE,
    EncodingField,
    OneOfField,
    check_date_format,
    parse_columns,
    parse_lines,
    parse_places,
    parse_signs,
    parse_sums,
    text_field,
)
from batchadmin.items.values.dates import DATE_ORDERS
from batchadmin.items.values.numbers import DECIMAL_MARKS

DEFAULT_ENCODING = "utf-8"
EXPECTED_SUM = "expected_sum"

# These are about one file, so they must not be carried over to another.
_ONLY_AT_LAUNCH = ("keep_lines", EXPECTED_SUM)
OPTIONS_OF_ONE_FILE = ("skip_lines", *_ONLY_AT_LAUNCH)
# Without one of these, a file may load with other values and raise no doubt. Each has the value that turns it off.
OPTIONS_THAT_CHANGE_VALUES = {
    "implied_decimals": NONE,
    "null_marker": NONE,
    "exact_text": "false",
    "own_export": "false",
}

# What is known about a file that one of our writers made, so that nothing in it need be asked about.
OWN_EXPORT: Mapping[str, Any] = {
    "separator": ",",
    "header_line": 1,
    "decimal_mark": ".",
    "exact_text": True,
    "multiline_fields": True,
    "null_marker": NONE,
    "signs": NONE,
    "totals_rows": NONE,
    "footer_lines": 0,
}
# Not an option. The record of an export says whether its writer had escape_formulas off.
ESCAPES_FORMULAS = "escapes_formulas"

# A header, a column's number, or the first and last character in a fixed-width line. None says that there is none.
Column = str | int | tuple[int, int] | None


def _extra_options(formats: Sequence[Format]) -> dict[str, forms.Field]:
    options: dict[str, forms.Field] = {}
    for file_format in formats:
        options.update(file_format.extra_file_options)
    return options


def encoding_option(default: str) -> forms.Field:
    return EncodingField(initial=default, help_text="Such as cp1252 or utf-16.")


FILE_OPTIONS: Mapping[str, forms.Field] = {
    "encoding": encoding_option(DEFAULT_ENCODING),
    "date_order": OneOfField(DATE_ORDERS, "Whether the day or the month comes first, if the file does not show it."),
    "decimal_mark": OneOfField(DECIMAL_MARKS, "The mark before the decimals, if the file does not show it."),
    "columns": text_field(parse_columns, "For other headers: amount=Line Value;supplier=Payee;paid_on=#4"),
    **_extra_options(BUILT_IN_FORMATS),
    "header_line": forms.IntegerField(
        required=False, min_value=0, max_value=100, help_text="The line that has the header, or 0 if there is none."
    ),
    "footer_lines": forms.IntegerField(
        required=False, min_value=0, max_value=100, help_text="How many rows at the end are not records."
    ),
    "totals_rows": OneOfField((NONE,), "With none, no row is taken for a total."),
    "skip_lines": text_field(parse_lines, "Lines that are not records: 4,7,20-22"),
    "keep_lines": text_field(parse_lines, "Lines that are records, although they look like totals or footers."),
    "null_marker": forms.CharField(required=False, help_text="What the file writes for no value, such as NULL."),
    "date_format": text_field(check_date_format, "For unusual dates, a Python format such as %d%m%Y."),
    "implied_decimals": text_field(parse_places, "With 2, the amount 001250 is 12.50."),
    "signs": text_field(parse_signs, "The sign that each marker gives an amount: Dr=-;Cr=+"),
    "sign_column": forms.CharField(required=False, help_text="The column that holds those markers."),
    "signed_fields": forms.CharField(required=False, help_text="The fields that get the sign, if there are several."),
    "exact_text": forms.BooleanField(required=False, help_text='Keeps padding and ="..." in text.'),
    "own_export": forms.BooleanField(required=False, help_text="Says that batchadmin's CsvWriter wrote the file."),
    EXPECTED_SUM: text_field(parse_sums, "Refuses any other sum of the amounts."),
}


def options_for(formats: Sequence[Format]) -> dict[str, forms.Field]:
    """The file options, without those that only other formats use."""
    unused = _extra_options(BUILT_IN_FORMATS).keys() - _extra_options(formats).keys()
    return {name: option for name, option in FILE_OPTIONS.items() if name not in unused}


def without_fields(options: Mapping[str, Any], names: Collection[str], *, reads_amounts: bool) -> dict[str, Any]:
    """A launch's options without what they say about fields that only the job's other steps read."""
    kept = dict(options)
    for option in ("columns", "implied_decimals"):
        if "=" in kept.get(option, ""):
            pairs = parse_columns(kept[option])
            kept[option] = ";".join(f"{name}={value}" for name, value in pairs.items() if name not in names)
    signed = kept.get("signed_fields", "").replace(",", " ").split()
    if signed:
        kept["signed_fields"] = ",".join(name for name in signed if name not in names)
    if (signed and not kept["signed_fields"]) or not reads_amounts:
        kept |= dict.fromkeys(["signs", "sign_column", "signed_fields"], "")
    return {name: value for name, value in kept.items() if value != ""}


def column_text(column: Column) -> str:
    """A column as the option `columns` writes it."""
    match column:
        case None:
            return ""
        case str():
            return column
        case int() if column > 0:
            return f"#{column}"
        case (int(first), int(last)) if 0 < first <= last:
            return f"#{first}-{last}"
    raise InvalidJobDefinition(
        f"{column!r} is not a column; give its header, its number, or in a fixed-width line its first and last "
        "character, such as (2, 11). Numbers begin at 1."
    )


def declared_options(arguments: Mapping[str, Any], options: Mapping[str, forms.Field]) -> dict[str, Any]:
    """A reader's arguments, checked and converted as they would be at a launch."""
    declared = {}
    for name, value in arguments.items():
        if name not in options or name in _ONLY_AT_LAUNCH:
            known = ", ".join(name for name in options if name not in _ONLY_AT_LAUNCH)
            raise InvalidJobDefinition(f"This reader has no argument {name!r}; its file options are {known}.")
        if value is None:
            continue
        try:
            declared[name] = options[name].clean(_as_option(name, value))
        except forms.ValidationError as error:
            raise InvalidJobDefinition(f"The reader's {name} is not valid: {' '.join(error.messages)}") from None
    return declared


def _as_option(name: str, value: Any) -> Any:
    if name == "sign_column":
        return column_text(value)
    if isinstance(value, Mapping):
        return ";".join(f"{key}={each}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return value
