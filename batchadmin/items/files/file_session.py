"""One start of a step that writes a file: it adds each chunk to the draft, and publishes the whole."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchadmin.items.files.partial_file import PartialFile
from batchadmin.items.protocols import Outcomes, WholeFile, WriteSession
from batchadmin.text import storable

EXPORT_VERSION = 2


def version_of(state: Mapping[str, Any] | None) -> int:
    """An export keeps the rules that it began with. The first release stored no version."""
    return int(state.get("version", 1)) if state else EXPORT_VERSION


class FileSession(WriteSession):
    def __init__(
        self,
        write: Callable[[Sequence[Any]], None],
        file: PartialFile,
        state: Mapping[str, Any] | None,
        *,
        escapes_formulas: bool,
    ) -> None:
        self._write = write
        self._file = file
        self._version = version_of(state)
        self._escapes_formulas = escapes_formulas
        self._has_committed = False

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        self._write(items)

    def save(self, held: Sequence[bytes], *, is_last: bool) -> dict[str, Any]:
        return self._file.add(b"".join(held), whole=is_last) | {"version": self._version}

    def committed(self) -> None:
        if not self._has_committed:
            self._file.remove_earlier()
        self._has_committed = True

    def rolled_back(self) -> None:
        self._file.take_back()

    def whole_file(self) -> WholeFile:
        state = self.save([], is_last=True)  # a restart that had no chunk left has yet to flush its copy
        state["target"] = storable(str(self._file.target))
        return WholeFile(sha256=state["sha256"], escapes_formulas=self._escapes_formulas, state=state)

    def finish(self) -> None:
        self._file.publish()
        self._file.remove_earlier()

    def close(self) -> None:
        self._file.close()
