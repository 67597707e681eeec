"""Collections that spill into a temporary file, so that memory stays flat however long an input is."""

import pickle
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import Generic, Self, TypeVar

PAGE_SIZE = 5000

_KEYS_PER_QUERY = 900

Value = TypeVar("Value")


def in_pages(values: Iterable[Value], size: int = PAGE_SIZE) -> Iterator[list[Value]]:
    iterator = iter(values)
    while page := list(islice(iterator, size)):
        yield page


class _Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class DiskList(_Closing, Generic[Value]):
    """It is filled and read a page at a time."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._starts: list[int] = []
        self._length = 0

    def extend(self, page: list[Value]) -> None:
        if page:
            self._starts.append(self._file.seek(0, 2))
            pickle.dump(page, self._file)
            self._length += len(page)

    def pages(self) -> Iterator[list[Value]]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)

    def __iter__(self) -> Iterator[Value]:
        return (value for page in self.pages() for value in page)

    def __len__(self) -> int:
        return self._length

    def close(self) -> None:
        self._file.close()


class DiskDict(_Closing, Generic[Value]):
    """Its keys are text. It keeps the order in which they were first added."""

    def __init__(self) -> None:
        self._store = sqlite3.connect("", isolation_level=None)
        self._store.execute("PRAGMA journal_mode = OFF")
        self._store.execute("CREATE TABLE entry (key BLOB UNIQUE, value BLOB)")
        self._store.execute("BEGIN")  # it is never committed, since nothing outlives the connection

    def update(self, entries: Mapping[str, Value]) -> None:
        self._store.executemany(
            "INSERT INTO entry VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
            ((_encoded(key), pickle.dumps(value)) for key, value in entries.items()),
        )

    def add_new(self, keys: Iterable[str], value: Value) -> None:
        """Gives one value to those of these keys that have no entry yet."""
        pickled = pickle.dumps(value)
        for page in _encoded_pages(keys):
            rows = ",".join(["(?)"] * len(page))
            self._store.execute(f"INSERT OR IGNORE INTO entry SELECT column1, ? FROM (VALUES {rows})", [pickled, *page])

    def missing_among(self, keys: Iterable[str]) -> set[str]:
        """Those of these keys that have no entry."""
        missing: set[str] = set()
        for page in _encoded_pages(keys):
            rows = ",".join(["(?)"] * len(page))
            query = f"SELECT column1 FROM (VALUES {rows}) WHERE NOT EXISTS (SELECT 1 FROM entry WHERE key = column1)"
            missing.update(_decoded(key) for (key,) in self._store.execute(query, page))
        return missing

    def among(self, keys: Iterable[str]) -> dict[str, Value]:
        """The entries that have any of these keys."""
        found = {}
        for page in _encoded_pages(keys):
            placeholders = ",".join("?" * len(page))
            for key, value in self._store.execute(f"SELECT key, value FROM entry WHERE key IN ({placeholders})", page):
                found[_decoded(key)] = pickle.loads(value)
        return found

    def get(self, key: str) -> Value | None:
        row = self._store.execute("SELECT value FROM entry WHERE key = ?", [_encoded(key)]).fetchone()
        value: Value | None = pickle.loads(row[0]) if row else None
        return value

    def discard(self, keys: Iterable[str]) -> None:
        self._store.executemany("DELETE FROM entry WHERE key = ?", ([_encoded(key)] for key in keys))

    def pages(self, size: int = PAGE_SIZE) -> Iterator[dict[str, Value]]:
        """Entries may be changed or discarded between two pages."""
        query = "SELECT rowid, key, value FROM entry WHERE rowid > ? ORDER BY rowid LIMIT ?"
        last = 0
        while rows := self._store.execute(query, [last, size]).fetchall():
            last = rows[-1][0]
            yield {_decoded(key): pickle.loads(value) for _, key, value in rows}

    def __len__(self) -> int:
        (length,) = self._store.execute("SELECT count(*) FROM entry").fetchone()
        return int(length)

    def __bool__(self) -> bool:
        return self._store.execute("SELECT 1 FROM entry LIMIT 1").fetchone() is not None

    def close(self) -> None:
        self._store.close()


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def _encoded_pages(keys: Iterable[str]) -> Iterator[list[bytes]]:
    """As `_encoded` gives them, without a Python call for each."""
    return in_pages(map(str.encode, keys, repeat("utf-8"), repeat("surrogatepass")), _KEYS_PER_QUERY)


def _decoded(key: bytes) -> str:
    return key.decode(errors="surrogatepass")
