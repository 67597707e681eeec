"""The rows that a writer has stored already, as corrections see them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StoredRow:
    key: str  # the natural key. Without one, any text that tells the row from all others.
    values: Mapping[str, Any]
    primary_key: tuple[Any, ...] = ()
    label: str = ""  # what reports list it by, if that is not its key


class ManifestRows:
    """Finds the rows that manifests have written. A writer that has one takes corrections."""

    has_natural_key = True  # without one, a correction replaces the earlier rows

    # Where the rows are, and which column has their manifest's id. None means that it could be anywhere.
    table: str | None = None
    column: str | None = None

    def may_share_rows_with(self, other: "ManifestRows") -> bool:
        """Whether their rows could not be told apart, if their manifests had the same id."""
        pairs = [(self.table, other.table), (self.column, other.column)]
        return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)

    def pages(self, manifest_ids: Sequence[str]) -> Iterator[list[StoredRow]]:
        """All their rows, a few thousand at a time."""
        raise NotImplementedError

    def remove(self, keys: Sequence[str]) -> list[StoredRow]:
        """Deletes the rows that have these keys, and returns them."""
        raise NotImplementedError

    def count(self, manifest_ids: Sequence[str]) -> int:
        return sum(map(len, self.pages(manifest_ids)))

    def has_rows_without_provenance(self) -> bool:
        return False

    def canonical(self, keys: Sequence[str]) -> Sequence[str]:
        """Records' keys, each written as its row's key would be."""
        return keys

    @property
    def definition(self) -> Mapping[str, str]:
        """The writer's facts that say where the rows are, if reports can count them. One is named `table`."""
        return {}

    def why_not_countable(self) -> str | None:
        return "its writer does not say how"

    def stamps_in_history(self, manifest_id: str) -> list[str]:
        """Texts to search the archive for. The JSON of any amended or removed row of that manifest has one of them."""
        return []
