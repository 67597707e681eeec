"""Puts what the reader and the launch say about a file into its layout."""

from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import date
from typing import Any

from batchadmin.errors import InvalidJobDefinition, InvalidJobParameters, UnreadableInput
from batchadmin.items.files.declarations import Feed
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.headings import column_named, ways_to_split
from batchadmin.items.files.layout import LAYOUT_VERSION, Layout, Line
from batchadmin.items.files.option_fields import BLANK, NONE, parse_lines, parse_places, parse_signs
from batchadmin.items.files.options import ESCAPES_FORMULAS, column_text, quoted_label
from batchadmin.items.files.questions import answer
from batchadmin.items.files.record_rows import Source
from batchadmin.items.files.record_types import ANY_TYPE, CutColumn, RecordTypes, span_of
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.rules import DateRule, DecimalRule, NumberRule, TextRule, ValueRule
from batchadmin.text import quoted

Options = Mapping[str, Any]
Expected = Mapping[str, ExpectedColumn]


def locate(source: Source, options: Options, expected: Expected, feed: Feed, *, has_no_header: bool) -> Layout:
    """Finds the header, and the column of each field."""
    has_constants = any(record.columns for record in feed.control_records.values())
    if not has_no_header and (feed.child_type or has_constants):
        raise InvalidJobDefinition(
            "This reader takes its fields from rows of several record types, so one header cannot name their columns; "
            "give each column by its number."
        )
    if feed.is_fixed_width or (has_no_header and feed.all_types):
        return _with_declared_columns(source, options, expected, feed)
    if feed.header_record and options.get("header_line") is None:
        if all(span_of(column.chosen) for column in expected.values() if column.required):
            raise UnreadableInput(
                "Every column is chosen by its number, so nothing shows whether column names follow the header record.",
                [answer("header_line", "0", "if no names follow"), answer("header_line", "2", "if names follow")],
            )
        options = {**options, "header_line": 2}
    layout = source.format.locate(source.open, options, expected)
    if not feed.all_types:
        return layout
    position = column_named(layout.header, column_text(feed.type_column))
    if position is None:
        raise UnreadableInput(
            f"The file has no column {quoted(feed.type_column)}, where the reader looks for the record types; "
            "check that this is the right file."
        )
    return replace(layout, record_types=asdict(_record_types(feed, position)))


def _record_types(feed: Feed, type_position: int) -> RecordTypes:
    return RecordTypes(
        read=feed.read_types or [ANY_TYPE],
        known=feed.all_types,
        type_position=type_position,
        is_fixed_width=feed.is_fixed_width,
        pads_short_lines=feed.pad_short_lines,
    )


def _with_declared_columns(source: Source, options: Options, expected: Expected, feed: Feed) -> Layout:
    """The layout of a table that has one column for each field, cut from the rows of that field's record type."""
    if source.format.has_typed_cells:
        raise UnreadableInput(
            f"The file is {source.format.name}, but a feed that has record types and no header must be CSV or "
            "fixed-width text."
        )
    own_type = feed.record_type or ANY_TYPE
    header: list[str] = []
    columns: list[CutColumn] = []

    def add_column(name: str, record_type: str, text: str, *, is_text: bool) -> int:
        span = span_of(text)
        if not span or (span[0] != span[1] and not feed.is_fixed_width):
            example = "#2-11" if feed.is_fixed_width else "#2"
            problem = f"The file has no header, so say where {name} stands in a line"
            raise InvalidJobParameters(
                f"{problem}, as with {name}={example} in {quoted_label('columns')}.",
                command_line_cause=f"{problem}, as in columns='{name}={example}'.",
            )
        header.append(name)
        columns.append(CutColumn(record_type, span, is_text))
        return len(header) - 1

    constants = {name for record in feed.control_records.values() for name in record.columns}
    positions = {}
    second_columns = {}
    for name, column in expected.items():
        record_type = feed.child_type if feed.child_type and "." in name else own_type
        is_text = isinstance(column.rule, TextRule)
        first, operator, second = next(
            (parts for parts in ways_to_split(column.chosen) if span_of(parts[0]) and span_of(parts[2])),
            (column.chosen, "", ""),
        )
        positions[name] = add_column(name, record_type, first, is_text=is_text)
        if operator:
            second_columns[name] = [operator, add_column(f"{name} ({second})", record_type, second, is_text=False)]
        if column.rule.field.name in constants and "." not in name:
            columns[positions[name]] = columns[positions[name]]._replace(span=None)
    if options.get("sign_column", NONE) != NONE:
        if not span_of(options["sign_column"]):
            raise InvalidJobParameters(
                f"The file has no header, so give {quoted_label('sign_column')} as a number, such as #24.",
                command_line_cause="The file has no header, so give sign_column as a number, such as #24.",
            )
        signed = _signed_fields(options, {name: expected[name].rule for name in positions})
        add_column("sign", columns[positions[signed[0]]].record_type, options["sign_column"], is_text=True)
        header[-1] = options["sign_column"]

    in_own_rows = {
        name: expected[name]
        for name, at in positions.items()
        if columns[at].record_type == own_type and columns[at].span
    }
    layout = source.format.locate(source.open, options, in_own_rows)
    type_span = span_of(column_text(feed.type_column))
    if not type_span:
        raise InvalidJobDefinition("The file has no header, so give type_column as a number.")
    record_types = replace(_record_types(feed, type_span[0] - 1), columns=columns)
    return replace(
        layout,
        header=[*header, "record type"],
        positions=positions,
        second_columns=second_columns,
        record_types=asdict(record_types),
    )


def with_options(source: Source, layout: Layout, options: Options, expected: Expected) -> Layout:
    rules = {name: expected[name].rule for name in layout.positions}
    by_position = {layout.positions[name]: rule for name, rule in rules.items()}
    by_position |= {position: rules[name] for name, (_, position) in layout.second_columns.items()}
    null_marker = options.get("null_marker") or NONE
    layout = replace(
        layout,
        version=LAYOUT_VERSION,
        kinds=[_kind_of(by_position.get(position)) for position in range(len(layout.header))],
        hidden=[position for position, rule in by_position.items() if hides_values(rule.typed_by)],
        date_order=options.get("date_order"),
        decimal_mark=options.get("decimal_mark"),
        latest_year=date.today().year + 1,
        exact_text=bool(options.get("exact_text")),
        unescapes_formulas=bool(options.get("own_export") and options.get(ESCAPES_FORMULAS, layout.separator)),
        has_hex_bytes=bool(options.get("own_export") and not layout.sheet),  # XlsxWriter writes base64
        null_marker="" if null_marker == NONE else null_marker,
        implied_decimals=for_amounts("implied_decimals", parse_places(options.get("implied_decimals")), rules),
    )
    if options.get("date_format"):
        dates = [position for position, rule in by_position.items() if isinstance(rule, DateRule)]
        layout = replace(layout, date_format=options["date_format"], date_columns=dates)
    layout = _without_skipped_lines(source, layout, options)
    return _with_signs(source, layout, options, rules)


def _kind_of(rule: ValueRule | None) -> str:
    if isinstance(rule, DecimalRule):
        return "amount"
    if isinstance(rule, NumberRule):
        return "number"
    if isinstance(rule, TextRule):
        return "text"
    return "json" if rule and rule.is_nested else ""


def for_amounts(option: str, by_field: Mapping[str, Any], rules: Mapping[str, ValueRule]) -> dict[str, Any]:
    """A value that names no field is for every decimal field."""
    if "" in by_field:
        return {name: by_field[""] for name, rule in rules.items() if isinstance(rule, DecimalRule)}
    for name in by_field:
        if not isinstance(rules.get(name), NumberRule):
            problem = f"names {quoted(name)}, which is not a number that the file gives."
            raise InvalidJobParameters(f"{quoted_label(option)} {problem}", command_line_cause=f"{option} {problem}")
    return dict(by_field)


def _without_skipped_lines(source: Source, layout: Layout, options: Options) -> Layout:
    listed = parse_lines(options.get("skip_lines"))
    footer_lines = options.get("footer_lines") or 0
    if both := listed & parse_lines(options.get("keep_lines")):
        raise InvalidJobParameters(
            f"Line {min(both):,} is in both {quoted_label('skip_lines')} and {quoted_label('keep_lines')}; "
            "take it out of one.",
            command_line_cause=f"Line {min(both):,} is in both skip_lines and keep_lines; take it out of one.",
        )
    if not listed and not footer_lines:
        return layout
    skipped = []
    last: deque[Line] = deque(maxlen=footer_lines)
    for records in source.rows_as_written(layout):
        for index, number in enumerate(records.lines):
            if number in listed:
                skipped.append(records.line(index))
            elif footer_lines and index >= len(records) - footer_lines - len(listed):
                last.append(records.line(index))
    return layout.leaving_out("skipped", skipped).leaving_out("footer", last)


def _with_signs(source: Source, layout: Layout, options: Options, rules: Mapping[str, ValueRule]) -> Layout:
    signs = parse_signs(options.get("signs"))
    if not signs:
        if options.get("sign_column") and not options.get("signs"):
            raise InvalidJobParameters(
                f"{quoted_label('sign_column')} needs the sign of each marker; "
                f"fill in {quoted_label('signs')}, as with D=-;C=+.",
                command_line_cause="sign_column needs the sign of each marker; add signs, as in signs='D=-;C=+'.",
            )
        return layout
    column = None
    if options.get("sign_column", NONE) != NONE:
        column = column_named(layout.header, options["sign_column"])
        if column is None or column >= len(layout.header):
            problem = f"The file does not have exactly one column {quoted(options['sign_column'])}"
            raise UnreadableInput(
                f"{problem}; check {quoted_label('sign_column')}.", command_line_cause=f"{problem}; check sign_column."
            )
    elif "sign_column" not in options and not layout.record_types.get("columns"):
        column = _column_of_markers(source, layout, set(signs) - {""}, in_whole_file="" in signs)
    elif "sign_column" not in options and "" in signs:
        problem = (
            "Nothing says where the markers are. If they are in a column that is not read, "
            f"every amount would get the sign that is given for {quoted(BLANK)}"
        )
        raise InvalidJobParameters(
            f"{problem}; fill in {quoted_label('sign_column')}, with the word {NONE} if they stand beside the amounts.",
            command_line_cause=f"{problem}; give sign_column, or sign_column={NONE} if they stand beside the amounts.",
        )
    return replace(layout, signs=signs, sign_column=column, signed_fields=_signed_fields(options, rules))


def _signed_fields(options: Options, rules: Mapping[str, ValueRule]) -> list[str]:
    named = (options.get("signed_fields") or "").replace(",", " ").split()
    fields = list(for_amounts("signed_fields", dict.fromkeys(named or [""]), rules))
    if not fields:
        problem = "No decimal field is read; say which field gets the sign"
        raise InvalidJobParameters(
            f"{problem} in {quoted_label('signed_fields')}.", command_line_cause=f"{problem} with signed_fields=FIELD."
        )
    if len(fields) > 1 and not named:
        ways = [answer("signed_fields", name, f"if it is only {name}") for name in fields]
        ways.append(answer("signed_fields", ",".join(fields), "if it is all of them"))
        raise UnreadableInput("Several amounts are read, and nothing says which of them gets the sign.", ways)
    return fields


def _column_of_markers(source: Source, layout: Layout, markers: set[str], *, in_whole_file: bool) -> int | None:
    """The one column that holds them. None if they stand beside the amounts."""
    found: set[int] = set()
    for records in source.rows_as_written(layout):
        rows = [row[: len(layout.header)] for row in records.rows]
        found = {position for row in rows for position, cell in enumerate(row) if cell.strip().casefold() in markers}
        if found or not in_whole_file:
            break
    found = found.difference(layout.used_positions) or found
    if len(found) > 1:
        raise UnreadableInput(
            "More than one column has the debit and credit markers.",
            [answer("sign_column", f"#{at + 1}", f"if it is {quoted(layout.header[at])}") for at in sorted(found)],
        )
    return found.pop() if found else None
