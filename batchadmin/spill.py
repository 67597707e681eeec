"""Collections that spill into a temporary file, so that memory stays flat however long an input is."""

import io
import pickle
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Generic, Self, TypeVar

PAGE_SIZE = 5000

_KEYS_PER_QUERY = 900

Value = TypeVar("Value")


def in_pages(values: Iterable[Value], size: int = PAGE_SIZE) -> Iterator[list[Value]]:
    iterator = iter(values)
    while page := list(islice(iterator, size)):
        yield page


class KeyRange:
    """The lowest and the highest of the keys so far. A sorted input's next keys fall outside, and need no search."""

    def __init__(self) -> None:
        self._ends: tuple[str, str] | None = None

    def include(self, keys: Collection[str]) -> None:
        if keys:
            candidates = [min(keys), max(keys), *(self._ends or ())]
            self._ends = min(candidates), max(candidates)

    def __contains__(self, key: str) -> bool:
        return self._ends is not None and self._ends[0] <= key <= self._ends[1]

    def may_have_any(self, keys: Collection[str]) -> bool:
        return bool(self._ends and keys and min(keys) <= self._ends[1] and max(keys) >= self._ends[0])


class _Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class DiskList(_Closing, Generic[Value]):
    """A list that is filled and read a page at a time."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._starts: list[int] = []
        self._length = 0

    def extend(self, page: list[Value]) -> None:
        if page:
            self._starts.append(self._file.seek(0, io.SEEK_END))
            pickle.dump(page, self._file)
            self._length += len(page)

    def clear(self) -> None:
        self._file.truncate(0)
        self._starts = []
        self._length = 0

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
    """A dict whose keys are text. It keeps the order in which they were first added."""

    def __init__(self) -> None:
        self._range = KeyRange()
        self._store = sqlite3.connect("", isolation_level=None)
        self._store.execute("PRAGMA journal_mode = OFF")
        self._store.execute("CREATE TABLE entry (key TEXT UNIQUE, value BLOB)")
        self._store.execute("BEGIN")  # it is never committed, since nothing outlives the connection

    def update(self, entries: Mapping[str, Value]) -> None:
        self._range.include(entries)
        self._store.executemany(
            "INSERT INTO entry VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
            zip(_all_encoded(list(entries)), map(pickle.dumps, entries.values()), strict=True),
        )

    def add_new(self, keys: Iterable[str], value: Value) -> None:
        """Gives one value to those of these keys that have no entry yet."""
        pickled = pickle.dumps(value)
        for page in in_pages(keys, _KEYS_PER_QUERY):
            self._range.include(page)
            rows = ",".join(["(?)"] * len(page))
            statement = f"INSERT OR IGNORE INTO entry SELECT column1, ? FROM (VALUES {rows})"
            self._store.execute(statement, [pickled, *_all_encoded(page)])

    def missing_among(self, keys: Iterable[str]) -> set[str]:
        """Those of these keys that have no entry."""
        missing: set[str] = set()
        for page in in_pages(keys, _KEYS_PER_QUERY):
            rows = ",".join(["(?)"] * len(page))
            query = f"SELECT column1 FROM (VALUES {rows}) WHERE NOT EXISTS (SELECT 1 FROM entry WHERE key = column1)"
            missing.update(_decoded(key) for (key,) in self._store.execute(query, _all_encoded(page)))
        return missing

    def among(self, keys: Iterable[str]) -> dict[str, Value]:
        """The entries that have any of these keys."""
        found = {}
        for page in filter(self._range.may_have_any, in_pages(keys, _KEYS_PER_QUERY)):
            query = f"SELECT key, value FROM entry WHERE key IN ({','.join('?' * len(page))})"
            for key, value in self._store.execute(query, _all_encoded(page)):
                found[_decoded(key)] = pickle.loads(value)
        return found

    def get(self, key: str) -> Value | None:
        if key not in self._range:
            return None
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


def _encoded(key: str) -> str:
    """The key with a character for each of its UTF-8 bytes.

    SQLite takes no text with a lone surrogate, and passing it bytes would be half as fast.
    """
    return key.encode(errors="surrogatepass").decode("latin-1")


def _all_encoded(keys: list[str]) -> list[str]:
    return keys if "".join(keys).isascii() else list(map(_encoded, keys))


def _decoded(key: str) -> str:
    return key.encode("latin-1").decode(errors="surrogatepass")
