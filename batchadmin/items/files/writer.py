"""Writers of files. They only turn items into bytes: `partial_file.py` makes those restartable."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchadmin import plain_json
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.files.partial_file import PartialFile
from batchadmin.items.protocols import Outcomes, RunView, Writer, WriterStart, WriteSession
from batchadmin.text import spreadsheet_text

Target = str | Callable[[Any], Any]


class FileWriter(Writer):
    """`target` names the parameter that holds the path, or is a function `fn(run)` that gives it."""

    runs_own_code = False
    writes_a_file = True

    def __init__(self, fields: Sequence[str], *, target: Target = "target") -> None:
        if isinstance(fields, str) or not fields or not all(isinstance(name, str) for name in fields):
            raise InvalidJobDefinition(f"Give {type(self).__name__} a list of the fields to write.")
        self.fields = list(fields)
        self.target = target
        self.kind = f"{type(self).__name__}({', '.join(self.fields)})"
        self.target_parameter = target if isinstance(target, str) else None

    @property
    def replay_safe(self) -> bool:
        return True

    @property
    def preamble(self) -> bytes:
        return b""

    def encode(self, items: Iterable[Any]) -> bytes:
        raise NotImplementedError

    def why_not_partitioned(self) -> str | None:
        return "a file has one writer"

    def files_written(self, run: RunView) -> list[Path]:
        target = self.target(run) if callable(self.target) else run.params[self.target]
        return [Path(os.path.abspath(target))]

    def open(self, run: RunView, start: WriterStart) -> WriteSession:
        (target,) = self.files_written(run)
        file = PartialFile(target, start.series, start.order)
        try:
            if start.state:
                file.resume(start.state)
            else:
                file.append(self.preamble)
        except BaseException:
            file.close()
            raise
        return _FileSession(self, run, file)

    def __call__(self, items: Sequence[Any], run: RunView) -> None:
        """A subclass may override this."""
        outcomes = run.outcomes_for(items)
        if not isinstance(outcomes.session, _FileSession):
            raise BatchError(f"A {type(self).__name__} writes a file only as a step's own writer; make it that.")
        outcomes.hold(self.encode(items))

    def _values(self, item: Any) -> list[Any]:
        try:
            return [item[name] if isinstance(item, Mapping) else getattr(item, name) for name in self.fields]
        except (KeyError, AttributeError) as error:
            raise BatchError(f"An item lacks one of {type(self).__name__}'s fields: {error}.") from None


class _FileSession(WriteSession):
    def __init__(self, writer: FileWriter, run: RunView, file: PartialFile) -> None:
        self._writer = writer
        self._run = run
        self._file = file
        self._has_committed = False

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        self._writer(list(items), self._run)

    def save(self, held: Sequence[bytes], *, is_last: bool) -> dict[str, Any]:
        return self._file.add(b"".join(held), whole=is_last)

    def committed(self) -> None:
        if not self._has_committed:
            self._file.remove_earlier()
        self._has_committed = True

    def rolled_back(self) -> None:
        self._file.take_back()

    def finish(self) -> None:
        self._file.publish()
        self._file.remove_earlier()

    def close(self) -> None:
        self._file.close()


class CsvWriter(FileWriter):
    """`bom` makes Excel read the file as UTF-8. With `escape_formulas` off, text is written exactly."""

    def __init__(
        self, fields: Sequence[str], *, target: Target = "target", bom: bool = False, escape_formulas: bool = True
    ) -> None:
        super().__init__(fields, target=target)
        self._bom = bom
        self.escape_formulas = escape_formulas

    @property
    def preamble(self) -> bytes:
        header = csv_text([self.fields], escape_formulas=self.escape_formulas)
        return header.encode("utf-8-sig" if self._bom else "utf-8")

    def definition(self, run: RunView) -> Mapping[str, str]:
        return {"escape_formulas": str(self.escape_formulas)}

    def encode(self, items: Iterable[Any]) -> bytes:
        return csv_text(map(self._values, items), escape_formulas=self.escape_formulas).encode()


class JsonLinesWriter(FileWriter):
    def encode(self, items: Iterable[Any]) -> bytes:
        objects = (dict(zip(self.fields, self._values(item), strict=True)) for item in items)
        return "".join(plain_json.dumps(each) + "\n" for each in objects).encode()


def csv_text(rows: Iterable[Sequence[Any]], *, escape_formulas: bool = True) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return spreadsheet_text(value) if escape_formulas else value
        if isinstance(value, bool | dict | list):
            return plain_json.dumps(value)
        if value is None or isinstance(value, int | float):
            return value
        return plain_json.exact_text(value)

    text = io.StringIO(newline="")
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()
