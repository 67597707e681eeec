"""Works out how to read a file of mended rejects: in the way that the import's own file was read."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from django.db import models

from batchadmin.errors import InvalidJobParameters, UnreadableInput
from batchadmin.items.files.declarations import Feed
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.detect.survey import survey
from batchadmin.items.files.formats.choice import FORMATS_OF_MENDED_REJECTS
from batchadmin.items.files.headings import named_width, plain_header
from batchadmin.items.files.layout import LAYOUT_VERSION, OWN_COLUMNS, Layout, OpenFile
from batchadmin.items.files.mended_rows import headings_for
from batchadmin.items.files.option_fields import NONE
from batchadmin.items.files.options import DEFAULT_ENCODING, FILE_OPTIONS, OPTIONS_OF_MENDED_REJECTS, quoted_label
from batchadmin.items.files.reader_declaration import ReaderDeclaration
from batchadmin.items.files.record_rows import Source
from batchadmin.items.values.field_rules import rule_for
from batchadmin.text import quoted
from batchadmin.ways_forward import ChooseColumns

_LONGEST_NUMBER = 18


class MendedFile:
    """An uploaded file of mended rejects.

    `number_headings` has a heading for each step of the import. The one that the file has says which step it is for.
    """

    def __init__(self, open_file: OpenFile, params: Mapping[str, Any], number_headings: Collection[str]) -> None:
        self._given = _options_given(params)
        self.source = Source.of(open_file, self._given["encoding"], FORMATS_OF_MENDED_REJECTS)
        located = self._locate(number_headings)
        self._located = replace(located, compression=self.source.compression, unpacked_size=self.source.unpacked_size)
        found = plain_header(self._located.header[self._located.positions["number"]])
        self.number_heading = next(each for each in number_headings if plain_header(each) == found)

    def _locate(self, number_headings: Collection[str]) -> Layout:
        numbers = ExpectedColumn(rule_for(models.BigIntegerField()), required=True, names=[list(number_headings)])
        try:
            return self.source.format.locate(self.source.open, self._given, {"number": numbers})
        except UnreadableInput as refusal:
            if not any(isinstance(way, ChooseColumns) for way in refusal.ways_forward):
                raise
        raise UnreadableInput(
            f"The file has no column headed {quoted(next(iter(number_headings)))}, so it does not hold the rejects of "
            "this import. Download those, mend them in that file, and leave its headings as they are."
        )

    def survey(self, original: Layout, declaration: ReaderDeclaration) -> tuple[Layout, list[int]]:
        """Returns the file's layout, and the number that each of its records had in the import."""
        layout = self._like(original)
        numbers = self._numbers(layout)
        options = _options_like(original)
        for name, value in self._given.items():
            if options.get(name) not in (None, value):
                raise _read_as_the_import(name)
            options[name] = value
        layout = survey(self.source, layout, options, _expected_columns(declaration, layout), Feed())
        if layout.count != len(numbers):
            raise UnreadableInput("Some rows of the file are not records; leave only the headings and the rejects.")
        layout = replace(
            layout,
            has_hex_bytes=original.has_hex_bytes,
            declared=declaration.as_text(),
            given={name: str(value) for name, value in self._given.items()},
        )
        return layout, numbers

    def without_records(self, declaration: ReaderDeclaration) -> Layout:
        """The layout for the import's other steps, which read no records from this file."""
        return replace(
            self._located,
            positions={},
            version=LAYOUT_VERSION,
            number_heading=self.number_heading,
            children=declaration.name_of_children,
            declared=declaration.as_text(),
        )

    def _like(self, original: Layout) -> Layout:
        headings = headings_for(original, self.number_heading)
        _refuse_other_headings(self._located.header, headings)
        second_columns = {name: [sign, at + OWN_COLUMNS] for name, (sign, at) in original.second_columns.items()}
        return replace(
            self._located,
            version=LAYOUT_VERSION,
            number_heading=self.number_heading,
            header=[*headings, *self._located.header[len(headings) :]],
            kinds=[""] * len(self._located.header),
            unwraps_text=False,  # that was done before the download
            mends_a_workbook=bool(original.sheet),
            currencies=original.currencies,
            positions={name: position + OWN_COLUMNS for name, position in original.positions.items()},
            second_columns=second_columns,
            signs=original.signs,
            sign_column=None if original.sign_column is None else original.sign_column + OWN_COLUMNS,
            signed_fields=original.signed_fields,
            optional=original.optional,
            children=original.children,
            group_by=original.group_by,
        )

    def _numbers(self, layout: Layout) -> list[int]:
        lines: dict[int, int] = {}  # by number
        previous = None
        for records in self.source.rows_as_written(layout):
            for line, cell in zip(records.lines, map(str.strip, records.column(0)), strict=True):
                is_a_number = cell.isascii() and cell.isdigit() and len(cell) <= _LONGEST_NUMBER
                number = int(cell) if is_a_number else None
                if layout.children and previous is not None and (number == previous or not cell):
                    continue
                if number is None:
                    raise UnreadableInput(
                        f"Line {line:,} has {quoted(cell) if cell else 'nothing'} in place of a reject's number. "
                        "Mended rejects cannot add other records, so delete that row or put its number back."
                    )
                if number in lines:
                    raise UnreadableInput(
                        f"Lines {lines[number]:,} and {line:,} are both record {number:,}, which can be mended only "
                        "once; delete one of them."
                    )
                lines[number] = line
                previous = number
        if not lines:
            raise UnreadableInput("The file has no rejects below its headings; check that it is the mended one.")
        return list(lines)


def _options_given(params: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: params[name] for name in FILE_OPTIONS if params.get(name) not in (None, "")}
    for name in given:
        if name not in OPTIONS_OF_MENDED_REJECTS:
            raise _read_as_the_import(name)
    return {"encoding": DEFAULT_ENCODING, **given}


def _read_as_the_import(option: str) -> InvalidJobParameters:
    cause = f"Mended rejects are read as their import was, so leave out {quoted_label(option)}"
    return InvalidJobParameters(f"{cause}.", command_line_cause=f"{cause} ({option}).")


def _options_like(original: Layout) -> dict[str, Any]:
    return {
        "date_order": original.date_order,
        "decimal_mark": original.decimal_mark,
        "date_format": original.date_format,
        "exact_text": original.exact_text,
        "null_marker": original.null_marker or NONE,
        "implied_decimals": ";".join(f"{name}={places}" for name, places in original.implied_decimals.items()),
        # The layout has the original's signs already, so these only keep the survey from looking for others.
        "signs": NONE,
        "sign_column": NONE,
        "totals_rows": NONE,
        "footer_lines": 0,
    }


def _refuse_other_headings(found: list[str], expected: list[str]) -> None:
    """Columns are read by their places, since a supplier's headings may be missing or alike."""
    found = found[: named_width(found)]
    for position, (has, should_have) in enumerate(zip_longest(found, expected, fillvalue="")):
        if plain_header(has) != plain_header(should_have):
            raise UnreadableInput(
                f"Column {position + 1} has {_heading(has)}, but had {_heading(should_have)} when the rejects were "
                "downloaded. Put the columns back as they were."
            )


def _heading(text: str) -> str:
    return f"the heading {quoted(text)}" if text else "no heading"


def _expected_columns(declaration: ReaderDeclaration, layout: Layout) -> dict[str, ExpectedColumn]:
    chosen = {name: f"#{position + 1}" for name, position in layout.positions.items()}
    expected: dict[str, ExpectedColumn] = {}
    for fields in declaration.all_fields:
        expected |= fields.expected_columns(chosen, in_order=True)
    changed = [*chosen, *(name for name in expected if name not in layout.positions)]
    if changed or declaration.name_of_children != layout.children:
        raise UnreadableInput(
            f"The job no longer reads {', '.join(changed) or 'child rows'} as it did in that import, so its rejects "
            "cannot be read in the same way. Correct the import with a whole file instead."
        )
    return expected
