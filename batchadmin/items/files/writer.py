"""Writers of files. They only turn items into bytes: the engine keeps those, and publishes the file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from itertools import repeat
from operator import itemgetter
from pathlib import PurePath
from typing import Any, Self

from django.conf import settings
from django.utils import translation
from django.utils.functional import Promise

from batchadmin import plain_json
from batchadmin.db.columns import as_columns
from batchadmin.db.protocol import Column
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.files.column_texts import Escape, csv_lines, json_lines
from batchadmin.items.files.file_session import FileSession, version_of
from batchadmin.items.protocols import RunView, Writer, WriterStart, WriteSession
from batchadmin.items.tables.row_pages import ValueRows
from batchadmin.storages.writing.choice import location_of
from batchadmin.text import spreadsheet_text

Target = str | Callable[[Any], Any]

# People and programs take a file with one of these suffixes to be of that kind.
_WELL_KNOWN_SUFFIXES = {
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xml", ".html", ".pdf", ".parquet"),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    *(".zip", ".gz", ".bz2", ".xz", ".zst", ".7z", ".tar", ".tgz"),
}


class FileWriter(Writer):
    """`target` names the parameter that holds the path or the address, or is a function `fn(run)` that gives it.

    `headings` gives, by field, the name that its column has in the file.
    """

    runs_own_code = False
    writes_a_file = True
    format_name = ""
    suffixes: Sequence[str] = ()  # the well-known ones that suit its files, the usual one first
    session_class = FileSession

    def __init__(
        self, fields: Sequence[str], *, target: Target = "target", headings: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(fields, str) or not fields or not all(isinstance(name, str) for name in fields):
            raise InvalidJobDefinition(f"Give {type(self).__name__} a list of the fields to write.")
        self.fields = list(fields)
        self.headings = self.fields if headings is None else self._checked_headings(headings)
        self.target = target
        # The headings are part of the kind, so that they cannot change under a half-done export.
        columns = [
            name if heading == name else f"{name} as {plain_json.dumps(heading)}"
            for name, heading in zip(self.fields, self.headings, strict=True)
        ]
        self.kind = f"{type(self).__name__}({', '.join(columns)})"
        self.target_parameter = target if isinstance(target, str) else None
        self.may_write_for_rejects = self._is_overridden

    @property
    def _is_overridden(self) -> bool:
        """Whether a subclass's code gets the items. It may edit or reject them, which this module's code never does."""
        writer = type(self)
        encodes_columns = writer.encode in (CsvWriter.encode, JsonLinesWriter.encode)
        return writer.__call__ is not FileWriter.__call__ or not encodes_columns

    def _checked_headings(self, headings: Mapping[str, str]) -> list[str]:
        writer = type(self).__name__
        if not isinstance(headings, Mapping):
            raise InvalidJobDefinition(f'Give {writer} its headings as a dict, such as {{"paid_on": "Payment date"}}.')
        for name, heading in headings.items():
            if name not in self.fields:
                raise InvalidJobDefinition(
                    f"{writer} has a heading for {name!r}, which it does not write; "
                    f"use one of {', '.join(self.fields)}."
                )
            if not isinstance(heading, str | Promise) or not heading.strip():
                raise InvalidJobDefinition(f"{writer}'s heading for {name} is {heading!r}; give it some text.")
        with translation.override(settings.LANGUAGE_CODE):  # every attempt must write the same
            found = [str(headings.get(name, name)) for name in self.fields]
        for heading in [found[self.fields.index(name)] for name in headings]:
            if found.count(heading) > 1:
                raise InvalidJobDefinition(f"{writer} has two columns headed {heading!r}; give each its own heading.")
        return found

    @property
    def replay_safe(self) -> bool:
        return True

    @property
    def preamble(self) -> bytes:
        return b""

    @property
    def escapes_reversibly(self) -> bool:
        return False

    def for_version(self, version: int) -> Self:
        """The writer that carries on an export which began under that version of the rules."""
        return self

    def encode(self, items: Iterable[Any]) -> bytes:
        raise NotImplementedError

    def why_not_partitioned(self) -> str | None:
        return "a file has one writer"

    def why_not_target(self, target: str, state: Any) -> str | None:
        path = PurePath(target)
        suffix = path.suffix.lower()
        if suffix in self.suffixes or suffix not in _WELL_KNOWN_SUFFIXES:
            return None
        if version_of(state) == 1:  # the first release began it under any name, and it must be able to finish
            return None
        return (
            f"{type(self).__name__} writes {self.format_name}, but the name {path.name} promises another kind of "
            f"file; give a target that ends in {self.suffixes[0]}, or give the step another writer."
        )

    def files_written(self, run: RunView) -> list[str]:
        target = self.target(run) if callable(self.target) else run.params[self.target]
        return [location_of(target)]

    def open(self, run: RunView, start: WriterStart) -> WriteSession:
        writer = self.for_version(version_of(start.state))

        def write(items: Sequence[Any]) -> None:
            writer(list(items) if self._is_overridden else items, run)  # a queryset's rows stay in their columns

        return self.session_class(write, start, preamble=self.preamble, escapes_formulas=writer.escapes_reversibly)

    def __call__(self, items: Sequence[Any], run: RunView) -> None:
        """Encodes a chunk's items, to be added to the file when the chunk commits. A subclass may override this."""
        outcomes = run.outcomes_for(items)
        if not isinstance(outcomes.session, FileSession):
            raise BatchError(
                f"A {type(self).__name__} cannot be called from other code; give it to the step as its writer=."
            )
        outcomes.hold(self.encode(items))

    def _values(self, item: Any) -> list[Any]:
        try:
            return [item[name] if isinstance(item, Mapping) else getattr(item, name) for name in self.fields]
        except (KeyError, AttributeError) as error:
            raise self._lacking(error) from None

    def _columns(self, items: Iterable[Any]) -> list[Column]:
        try:
            if isinstance(items, ValueRows) and items and not items.may_be_edited:
                return [items.columns[name] for name in self.fields]
            items = list(items)
            if all(map(isinstance, items, repeat(dict))):
                return [list(map(itemgetter(name), items)) for name in self.fields]
            if not any(map(isinstance, items, repeat(Mapping))):
                return [list(map(getattr, items, repeat(name))) for name in self.fields]
        except (KeyError, AttributeError) as error:
            raise self._lacking(error) from None
        return as_columns(list(map(self._values, items)), len(self.fields))

    def _lacking(self, error: Exception) -> BatchError:
        return BatchError(
            f"An item lacks one of {type(self).__name__}'s fields: {error}. "
            "Have the reader or a processor give every item that field."
        )


class CsvWriter(FileWriter):
    """`bom` makes Excel read the file as UTF-8. With `escape_formulas` off, text is written exactly."""

    format_name = "CSV"
    suffixes = (".csv", ".txt")

    def __init__(
        self,
        fields: Sequence[str],
        *,
        target: Target = "target",
        headings: Mapping[str, str] | None = None,
        bom: bool = False,
        escape_formulas: bool = True,
    ) -> None:
        super().__init__(fields, target=target, headings=headings)
        self._bom = bom
        self.escape_formulas = escape_formulas
        self._escape: Callable[[str], str] = spreadsheet_text

    @property
    def preamble(self) -> bytes:
        return csv_text([self.headings], escape=self._chosen_escape).encode("utf-8-sig" if self._bom else "utf-8")

    @property
    def escapes_reversibly(self) -> bool:
        return self.escape_formulas and self._escape is spreadsheet_text

    def for_version(self, version: int) -> Self:
        if version > 1:
            return self
        writer = copy(self)
        writer._escape = _first_escape
        return writer

    def definition(self, run: RunView) -> Mapping[str, str]:
        return {"escape_formulas": str(self.escape_formulas)}

    def encode(self, items: Iterable[Any]) -> bytes:
        return csv_lines(self._columns(items), self._chosen_escape).encode()

    @property
    def _chosen_escape(self) -> Escape:
        return self._escape if self.escape_formulas else None


def _first_escape(text: str) -> str:
    """The formula escape of the first release, under which =1 and '=1 were written alike."""
    return text if text.startswith("'") else spreadsheet_text(text)


class JsonLinesWriter(FileWriter):
    format_name = "JSON Lines"
    suffixes = (".jsonl", ".ndjson", ".json", ".txt")

    def encode(self, items: Iterable[Any]) -> bytes:
        return json_lines(dict(zip(self.headings, self._columns(items), strict=True))).encode()


def csv_text(rows: Iterable[Sequence[Any]], *, escape: Escape = spreadsheet_text) -> str:
    """The rows must be of one length."""
    return csv_lines([list(values) for values in zip(*rows, strict=True)], escape)
