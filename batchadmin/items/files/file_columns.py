"""A file's columns beside the fields that a reader looks for, so that a person can say which is which."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from django.utils.text import capfirst

from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.headings import column_named, header_words, ways_to_split
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.record_rows import Source
from batchadmin.items.files.record_types import span_of
from batchadmin.items.values.dates import date_readings
from batchadmin.items.values.numbers import number_readings
from batchadmin.items.values.rules import DateRule, DecimalRule, NumberRule, ValueRule
from batchadmin.text import storable

MOST_COLUMNS = 200  # any further ones are not listed
_SAMPLES = 3
_ROWS_TO_SAMPLE = 50
_LONGEST_TEXT = 60


@dataclass(frozen=True)
class FileColumn:
    heading: str
    choice: str  # how the option `columns` names it
    samples: list[str]
    is_read: bool


@dataclass(frozen=True)
class FieldToFill:
    name: str  # as the option `columns` has it
    label: str
    is_required: bool
    choice: str  # the `choice` of its column, or a sum of two columns, or empty if it has none
    suggestion: str  # if it has no column, the `choice` of the likeliest one


@dataclass(frozen=True)
class FileColumns:
    """It holds only plain data, so that it can be stored as JSON."""

    headings: list[str]
    columns: list[FileColumn]
    fields: list[FieldToFill]

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "FileColumns":
        columns = [FileColumn(**each) for each in data["columns"]]
        return cls(data["headings"], columns, [FieldToFill(**each) for each in data["fields"]])


def columns_of(
    source: Source,
    layout: Layout,
    expected: Mapping[str, ExpectedColumn],
    sought: Collection[str],
    *,
    shows_samples: bool,
) -> FileColumns:
    """`layout` need not have a position for each field. Those that are not `sought` were said to have no column."""
    samples = _samples(source, layout) if shows_samples else [[] for _ in layout.header]
    columns = [
        FileColumn(
            storable(heading[:_LONGEST_TEXT]),
            _choice(layout.header, position),
            samples[position],
            is_read=position in layout.used_positions,
        )
        for position, heading in enumerate(layout.header[:MOST_COLUMNS])
    ]
    free = [column for column in columns if not column.is_read]
    fields = []
    for key, column in expected.items():
        choice = suggestion = ""
        if key in layout.second_columns:
            choice = column.chosen
        elif key in layout.positions:
            choice = _choice(layout.header, layout.positions[key])
        elif key in sought and (likeliest := _likeliest(column, free)):
            suggestion = likeliest.choice
            free.remove(likeliest)
        owner, dot, _ = key.rpartition(".")
        field = column.rule.field
        label = capfirst(f"{owner} {field.verbose_name}".strip())
        is_required = column.required and not column.is_optional_field
        fields.append(FieldToFill(owner + dot + field.name, label, is_required, choice, suggestion))
    return FileColumns(list(map(storable, layout.header)), columns, fields)


def _choice(header: Sequence[str], position: int) -> str:
    """How to name the column: by its heading if possible, since that still holds when a supplier moves it."""
    heading = header[position].strip()
    is_plain_text = heading.isprintable() and ";" not in heading and len(heading) <= _LONGEST_TEXT
    if heading and is_plain_text and not span_of(heading) and not any(ways_to_split(heading)):
        alike = [each for each in header if header_words(each) == header_words(heading)]
        if len(alike) == 1 and header_words(heading) and column_named(header, heading) == position:
            return heading
    return f"#{position + 1}"


def _samples(source: Source, layout: Layout) -> list[list[str]]:
    samples: list[list[str]] = [[] for _ in layout.header]
    with closing(source.rows_as_written(layout)) as batches:
        records = next(batches, None)
    if not records:
        return samples
    for position in range(min(len(samples), MOST_COLUMNS)):
        cells = [cell.strip() for cell in records.column(position)[:_ROWS_TO_SAMPLE]]
        distinct = [cell for cell in dict.fromkeys(cells) if cell]
        samples[position] = [storable(cell[:_LONGEST_TEXT]) for cell in distinct[:_SAMPLES]]
    return samples


def _likeliest(expected: ExpectedColumn, columns: Sequence[FileColumn]) -> FileColumn | None:
    """The column to suggest. None if two are equally likely, since people confirm a suggestion without looking."""
    fitting = [column for column in columns if _fits(expected.rule, column.samples)]
    words = {_stem(word) for group in expected.names for name in group for word in header_words(name)}
    shared = [len(words.intersection(map(_stem, header_words(column.heading)))) for column in fitting]
    if any(shared):
        best = [column for column, count in zip(fitting, shared, strict=True) if count == max(shared)]
    elif isinstance(expected.rule, DateRule):
        best = fitting
    elif isinstance(expected.rule, DecimalRule):  # a column of whole numbers is more likely one of codes
        best = [column for column in fitting if not all(map(str.isdigit, column.samples))]
    else:
        best = []
    return best[0] if len(best) == 1 else None


def _stem(word: str) -> str:
    return word.removesuffix("s")


def _fits(rule: ValueRule, samples: Sequence[str]) -> bool:
    """Whether most of the samples suit the rule. Not all need to, since a file may begin with a bad record."""
    if isinstance(rule, DateRule):
        return 2 * len(list(filter(date_readings, samples))) > len(samples)
    if isinstance(rule, NumberRule):
        return 2 * len(list(filter(number_readings, samples))) > len(samples)
    return True
