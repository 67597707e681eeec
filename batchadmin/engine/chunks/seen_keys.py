import sqlite3
from collections.abc import Iterable

from batchadmin.repository import ledger


class SeenKeys:
    """The keys that a manifest has given so far. They spill into a temporary file, so memory stays flat."""

    def __init__(self) -> None:
        self._store = sqlite3.connect("")
        self._store.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, accepted) WITHOUT ROWID")

    @classmethod
    def of_steps(cls, step_ids: Iterable[int]) -> "SeenKeys":
        """Those that these step executions have committed."""
        seen = cls()
        for step_id in step_ids:
            for entry in ledger.entries(step_id):
                seen.add(entry)
        return seen

    def add(self, entry: ledger.Entry, accepted: str = ledger.ACCEPTED) -> None:
        """`accepted` has the letters of the outcomes that count as accepted."""
        self._store.executemany(
            "INSERT INTO seen VALUES (?, ?) ON CONFLICT DO UPDATE SET accepted = max(accepted, excluded.accepted)",
            # A record that is filtered out no longer vouches for its row.
            (
                (key, outcome in accepted)
                for key, outcome in zip(entry.keys or (), entry.outcomes, strict=False)
                if outcome != ledger.FILTERED
            ),
        )
        self._store.commit()

    def was_given(self, key: str) -> bool:
        return self._find(key) is not None

    def was_accepted(self, key: str) -> bool:
        return self._find(key) == (1,)

    def _find(self, key: str) -> object:
        return self._store.execute("SELECT accepted FROM seen WHERE key = ?", [key]).fetchone()

    def close(self) -> None:
        self._store.close()
