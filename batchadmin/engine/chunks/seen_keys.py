import sqlite3
from collections.abc import Iterable

from batchadmin.repository.ledger import ACCEPTED, FILTERED, Entry


class SeenKeys:
    """The keys that a manifest has given so far. They spill into a temporary file, so memory stays flat."""

    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, accepted) WITHOUT ROWID")

    def add(self, entry: Entry, accepted: str = ACCEPTED) -> None:
        self._store.executemany(
            "INSERT INTO seen VALUES (?, ?) ON CONFLICT DO UPDATE SET accepted = max(accepted, excluded.accepted)",
            # A record that is filtered out no longer vouches for its row.
            (
                (key, fate in accepted)
                for key, fate in zip(entry.keys or (), entry.outcomes, strict=False)
                if fate != FILTERED
            ),
        )
        self._store.commit()

    def was_accepted(self, key: str) -> bool:
        return self._find(key) == (1,)

    def lacking(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if self._find(key) is None]

    def _find(self, key: str) -> object:
        return self._store.execute("SELECT accepted FROM seen WHERE key = ?", [key]).fetchone()

    def close(self) -> None:
        self._store.close()
