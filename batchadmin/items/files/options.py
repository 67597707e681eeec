"""The options that say how a file is read. A reader can declare them, a launch can give them, and both are pinned."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django import forms

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS
from batchadmin.items.files.option_fields import (
    NONE,
    ColumnsField,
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
from batchadmin.text import quoted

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

# A spreadsheet may have saved mended rejects in its own way. The other options are those of their import.
OPTIONS_OF_MENDED_REJECTS = (
    *("encoding", "separator", "quote_char", "escape_char", "multiline_fields", "sheet", "header_line"),
    *("date_order", "decimal_mark", EXPECTED_SUM),
)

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
    return EncodingField(
        initial=default, label="Text encoding", help_text="Older Windows programs write cp1252, and some write utf-16."
    )


def _number(label: str, help_text: str) -> forms.Field:
    return forms.IntegerField(required=False, min_value=0, max_value=100, label=label, help_text=help_text)


def _text(label: str, help_text: str) -> forms.Field:
    return forms.CharField(required=False, label=label, help_text=help_text)


def _switch(label: str, help_text: str) -> forms.Field:
    return forms.BooleanField(required=False, label=label, help_text=help_text)


FILE_OPTIONS: Mapping[str, forms.Field] = {
    "encoding": encoding_option(DEFAULT_ENCODING),
    "date_order": OneOfField(
        {"dmy": "Day first, as in 31/01/2026", "mdy": "Month first, as in 01/31/2026"},
        "Order of dates",
        "It is needed only if the file's own dates do not show it.",
    ),
    "decimal_mark": OneOfField(
        {".": "A point, as in 1,234.50", ",": "A comma, as in 1.234,50"},
        "Decimal mark",
        "It is needed only if the file's own numbers do not show it.",
    ),
    "columns": ColumnsField(
        required=False,
        label="Chosen columns",
        help_text="The preview lets you choose them from lists. You can also type amount=Line Value;paid_on=#4, or "
        "add two columns up with amount=Credit - Debit.",
    ),
    **_extra_options(BUILT_IN_FORMATS),
    "header_line": _number("Line of the headings", "Give 0 if the file has no headings."),
    "footer_lines": _number("Footer lines", "This many rows at the end are not records."),
    "totals_rows": OneOfField(
        {NONE: "The file has none"},
        "Rows of totals",
        "Unless you choose this, rows of totals are looked for and left out.",
    ),
    "skip_lines": text_field(parse_lines, "Lines to leave out", "These are not records. Write them like 4,7,20-22."),
    "keep_lines": text_field(
        parse_lines, "Lines to keep", "These are records, although they look like totals or footers."
    ),
    "null_marker": _text("Word for no value", "The file writes this where a value is absent, as some write NULL."),
    "date_format": text_field(
        check_date_format, "Format of dates", "Unusual dates need a Python format, such as %d%m%Y for 31012026."
    ),
    "implied_decimals": text_field(parse_places, "Implied decimals", "With 2, the amount 001250 is read as 12.50."),
    "signs": text_field(
        parse_signs, "Debit and credit markers", "Give the sign that each marker stands for, as in Dr=-;Cr=+."
    ),
    "sign_column": _text(
        "Column of the markers", "It is needed only if several columns could hold the debit and credit markers."
    ),
    "signed_fields": _text(
        "Amounts that get the sign",
        "Name the fields that the markers apply to. It is needed only if the job reads several amounts.",
    ),
    "exact_text": _switch("Keep text exactly", 'Spaces around a value are then kept, and so is ="...".'),
    "own_export": _switch(
        "Exported by batchadmin",
        "Say so if batchadmin exported the file on another site. This site knows its own exports.",
    ),
    EXPECTED_SUM: text_field(parse_sums, "Expected total", "The file is refused unless its amounts add up to this."),
}


def quoted_label(option: str) -> str:
    """What a message on a page calls a file option."""
    return quoted(FILE_OPTIONS[option].label)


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
