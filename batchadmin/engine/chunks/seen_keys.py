from collections.abc import Iterable
from itertools import compress
from typing import Protocol

from batchadmin.repository import ledger
from batchadmin.spill import DiskDict


class AcceptedKeys(Protocol):
    def was_accepted(self, key: str) -> bool: ...


class SeenKeys:
    """The keys of the records that have been accepted so far."""

    def __init__(self) -> None:
        self._keys = DiskDict[bool]()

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
        self._keys.add_new(compress(entry.keys or (), map(accepted.__contains__, entry.outcomes)), True)

    def was_accepted(self, key: str) -> bool:
        return self._keys.get(key) is not None

    def close(self) -> None:
        self._keys.close()
