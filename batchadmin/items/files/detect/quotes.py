"""Asks about a quoted field that may have swallowed the records after a stray quote."""

import io
from collections.abc import Sequence
from operator import sub

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.row_check import RowCheck
from batchadmin.items.files.detect.sign_words import WORDS_BESIDE_AN_AMOUNT
from batchadmin.items.files.formats.csv_dialect import Dialect, quotes_are_text
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import Records
from batchadmin.items.files.signs import split_marker
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.numbers import number_readings
from batchadmin.ways_forward import ByHand


def refuse_swallowed_records(records: Records, layout: Layout, check: RowCheck) -> None:
    """A record is in doubt if two of its lines would each be a record by themselves."""
    lines = records.lines
    on_several_lines = [len(records) - 1]  # nothing shows where the last one ends
    if lines[-1] - lines[0] >= len(lines):
        on_several_lines += [index for index, length in enumerate(map(sub, lines[1:], lines)) if length > 1]
    for index in sorted(on_several_lines):
        # For a second line to pass for a record, the fields must hold as many separators as a row has.
        has_enough = "".join(records.rows[index]).count(layout.separator) >= max(check.named_width - 1, 1)
        if not has_enough and not layout.record_types:
            continue
        texts = io.StringIO(records.text(index), newline="").readlines()
        alike = [text for text in texts if len(texts) > 1 and _could_be_a_record(text.rstrip("\r\n"), layout, check)]
        if len(alike) > 1:
            raise UnreadableInput(
                f"A quote at line {lines[index]:,} makes one record of lines {lines[index]:,} to "
                f"{lines[index] + len(texts) - 1:,}, but {len(alike):,} of them look like records of their own.",
                [
                    ByHand("double the stray quotes"),
                    quotes_are_text(),
                    answer("multiline_fields", "true", "if those lines are one value"),
                ],
            )


def _could_be_a_record(text: str, layout: Layout, check: RowCheck) -> bool:
    """The stray quote may be in any field, and other fields of the line may be quoted as they should be."""
    readings = [text.split(layout.separator), *Dialect.of(layout).reader([text], strict=False)]
    if layout.record_types.get("columns"):
        position = layout.record_types["type_position"]
        return any(position < len(row) and row[position].strip() in layout.record_types["known"] for row in readings)
    if not check.typed:
        return any(map(check.has_the_shape, readings))
    # The text around the stray quote may have separators too.
    return any(len(row) >= check.named_width and _has_its_values(row, check) for row in readings)


def _has_its_values(row: Sequence[str], check: RowCheck) -> bool:
    cells = [row[position].strip("\"' ") for position in check.typed]
    return any(number_readings(split_marker(cell, WORDS_BESIDE_AN_AMOUNT)[0]) or date_readings(cell) for cell in cells)
