"""Shows an execution context. Its bytes are only ever parsed: no class is loaded, and no code is run."""

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

from batchadmin.text import storable

MAX_LENGTH = 200_000  # characters
MAX_DEPTH = 20
MAX_VALUES = 20_000

_JAVA = "rO0AB"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_GRID_SIZE = "SimpleStepExecutionSplitter.GRID_SIZE"


@dataclass(frozen=True)
class Context:
    entries: dict[str, str] = field(default_factory=dict)
    problem: str = ""


class _TooMuch(Exception):
    pass


def has_partitions(text: str) -> bool:
    with suppress(ValueError):
        return _GRID_SIZE.encode() in (
            b64decode(text[: len(text) // 4 * 4]) if text.startswith(_JAVA) else text.encode()
        )
    return False


def decode(text: str) -> Context:
    if len(text) > MAX_LENGTH:
        return Context(problem=f"It is longer than {MAX_LENGTH:,} characters, so it is not decoded.")
    from javaobj.v2.main import loads

    try:
        stored = loads(b64decode(text)) if text.startswith(_JAVA) else json.loads(text, parse_float=Decimal)
        values = _Walk().plain(stored, 0)
        shown = {key: each if isinstance(each, str) else _as_json(each) for key, each in values.items()}
    except (_TooMuch, RecursionError):
        return Context(problem=f"It has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values, so it is not decoded.")
    except Exception:  # a parser of damaged bytes can raise anything
        return Context(problem="It cannot be decoded as Java serialization or as JSON.")
    return Context({storable(key): storable(text) for key, text in sorted(shown.items())})


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Walk:
    """References can make a few bytes stand for endless values, so it counts them, and their text."""

    def __init__(self) -> None:
        self._values = self._length = 0

    def plain(self, value: Any, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES or self._length > 10 * MAX_LENGTH:
            raise _TooMuch
        value = _unwrapped(value)
        if isinstance(value, dict):
            pairs = ((self.plain(key, depth + 1), self.plain(each, depth + 1)) for key, each in value.items())
            return {str(key): each for key, each in pairs if key != "@class"}
        if isinstance(value, list | set):
            return [self.plain(each, depth + 1) for each in value]
        if value is None or type(value) in (bool, int, float):
            return value
        self._length += len(text := str(value))
        return text


def _unwrapped(value: Any) -> Any:
    if type(value) is list and len(value) == 2 and isinstance(tag := value[0], str) and tag.startswith("java."):
        if tag == "java.util.Date" and type(value[1]) is int:
            return _moment(milliseconds=value[1])
        return (
            "{:04}-{:02}-{:02}".format(*value[1])
            if tag == "java.time.LocalDate" and type(value[1]) is list
            else value[1]
        )
    if not hasattr(value, "classdesc") or value.classdesc is None or isinstance(value, dict | list | set):
        return value
    if hasattr(value, "constant"):
        return value.constant
    return _of_java_object(value.classdesc.name, value) if hasattr(value, "field_data") else value.classdesc.name


def _of_java_object(name: str, value: Any) -> Any:
    fields = {field.name: each for held in value.field_data.values() for field, each in held.items()}
    written = [each for annotations in value.annotations.values() for each in annotations]
    if name == "java.time.Ser":
        return _of_java_time(value)
    if name in ("java.util.Date", "java.sql.Date", "java.sql.Timestamp"):
        return _moment(
            milliseconds=int.from_bytes(written[0].data[:8], signed=True), microseconds=fields.get("nanos", 0) // 1000
        )
    if name == "java.math.BigInteger":
        return fields["signum"] * int.from_bytes(bytes(each & 0xFF for each in fields["magnitude"]))
    if name == "java.math.BigDecimal":
        return Decimal(f"{_unwrapped(fields['intVal'])}E{-fields['scale']}")
    if name.startswith("java.lang.") and set(fields) == {"value"}:
        return fields["value"]
    contents = list(_objects_among(written))
    return {"class": name, **fields, **({"contents": contents} if contents else {})}


def _objects_among(written: list[Any]) -> Iterator[Any]:
    return (each for each in written if each is not None and type(each).__name__ != "BlockData")


def _moment(**since_1970: int) -> str:
    return (_EPOCH + timedelta(**since_1970)).isoformat()


def _of_java_time(time: Any) -> Any:
    if time.type == time.INSTANT_TYPE:
        return _moment(seconds=time.second, microseconds=time.nano // 1000)
    if time.type == time.LOCAL_DATE_TYPE:
        return f"{time.year:04}-{time.month:02}-{time.day:02}"
    if time.type in (time.LOCAL_DATE_TIME_TYPE, time.OFFSET_DATE_TIME_TYPE, time.ZONE_DATE_TIME_TYPE):
        zone = None if time.offset is None else timezone(timedelta(seconds=time.offset))
        clock = time.hour, time.minute, time.second, time.nano // 1000
        return datetime(time.year, time.month, time.day, *clock, zone).isoformat()
    parts = ("year", "month", "day", "hour", "minute", "second", "nano", "offset", "zone")
    return {part: getattr(time, part) for part in parts if getattr(time, part) is not None}
