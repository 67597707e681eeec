"""One start of a step that writes a file: it adds each chunk to the draft, and says what file to make of that."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchadmin.items.protocols import Outcomes, WholeFile, WriterStart, WriteSession
from batchadmin.storages.writing.destination import Write

EXPORT_VERSION = 2


def version_of(state: Mapping[str, Any] | None) -> int:
    """An export keeps the rules that it began with. The first release stored no version."""
    return int(state.get("version", 1)) if state else EXPORT_VERSION


class FileSession(WriteSession):
    has_work_at_end = True

    def __init__(
        self, write: Callable[[Sequence[Any]], None], start: WriterStart, *, preamble: bytes, escapes_formulas: bool
    ) -> None:
        assert start.draft, "the engine gives one to each writer of a file"
        self._write = write
        self._draft = start.draft
        self._preamble = preamble
        self._escapes_formulas = escapes_formulas
        self._committed: dict[str, Any] = start.state or {"draft_size": 0, "version": EXPORT_VERSION}
        self._saved = self._committed

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        self._write(items)

    def save(self, held: Sequence[bytes], *, is_last: bool) -> dict[str, Any]:
        size = self._committed["draft_size"]
        data = b"".join(held if size else [self._preamble, *held])
        self._saved = self._committed | {"draft_size": size + len(data)} | self._more_state(held)
        self._draft.append(size, data)
        return self._saved

    def _more_state(self, held: Sequence[bytes]) -> dict[str, Any]:
        return {}

    def committed(self) -> None:
        self._committed = self._saved

    def whole_file(self) -> WholeFile:
        return WholeFile(write_to=self._write_file, escapes_formulas=self._escapes_formulas, state=self._committed)

    def _write_file(self, write: Write) -> None:
        for block in self._draft.read(self._committed["draft_size"]):
            write(block)
