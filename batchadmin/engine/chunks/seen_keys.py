from collections.abc import Iterable
from itertools import compress
from typing import Protocol

from batchadmin.repository import ledger
from batchadmin.spill import DiskDict, DiskList, KeyRange


class AcceptedKeys(Protocol):
    def was_accepted(self, key: str) -> bool: ...


class SeenKeys:
    """The keys of the records that have been accepted so far.

    They are indexed only once a key is asked for that lies among them, which in a sorted input never happens.
    """

    def __init__(self) -> None:
        self._keys = DiskDict[bool]()
        self._waiting = DiskList[str]()
        self._range = KeyRange()

    @classmethod
    def of_steps(cls, step_ids: Iterable[int]) -> "SeenKeys":
        """The keys that these step executions have committed."""
        seen = cls()
        for step_id in step_ids:
            for entry in ledger.entries(step_id):
                seen.add(entry)
        return seen

    def add(self, entry: ledger.Entry, accepted: str = ledger.ACCEPTED) -> None:
        """`accepted` has the letters of the outcomes that count as accepted."""
        keys = list(compress(entry.keys or (), map(accepted.__contains__, entry.outcomes)))
        self._waiting.extend(keys)
        self._range.include(keys)

    def was_accepted(self, key: str) -> bool:
        if key not in self._range:
            return False
        if self._waiting:
            self._keys.add_new(self._waiting, True)
            self._waiting.clear()
        return self._keys.get(key) is not None

    def close(self) -> None:
        self._keys.close()
        self._waiting.close()
