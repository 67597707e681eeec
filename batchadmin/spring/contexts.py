"""Shows an execution context. Its bytes are only ever parsed: no class is loaded, and no code is run."""

import json
import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from batchadmin.text import storable

MAX_LENGTH = 200_000  # characters
MAX_DEPTH = 20
MAX_VALUES = 20_000

_MOST_WORK = 10 * MAX_LENGTH  # characters made, and parts of objects looked at
_MOST_CLASSES = 5 * MAX_VALUES  # each object counts its own class and every ancestor
_LONGEST_INTEGER = 1000  # bytes
_JAVA = "rO0AB"
_CLASS = re.compile(r"java(\.[a-z]+)+\.[A-Z][\w$]*")
_DATES = ("java.util.Date", "java.sql.Date", "java.sql.Time", "java.sql.Timestamp")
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
        if not text.startswith(_JAVA):
            return _GRID_SIZE.encode() in text.encode()
        whole_groups = text[: len(text) // 4 * 4]  # the text may have been cut short, and base64 comes in fours
        return _GRID_SIZE.encode() in b64decode(whole_groups)
    return False


@lru_cache(maxsize=64)  # a page asks again every two seconds
def decode(text: str, time_zone: str = "UTC") -> Context:
    if len(text) > MAX_LENGTH:
        return Context(problem=f"It is longer than {MAX_LENGTH:,} characters, so it is not decoded.")
    from javaobj.v2.main import loads

    try:
        if text.startswith(_JAVA):
            stored = loads(b64decode(text), _class_counter())
        else:
            stored = json.loads(text, parse_float=Decimal)
        values = _Walk(ZoneInfo(time_zone)).plain(stored, ())
        shown = {key: each if isinstance(each, str) else _as_json(each) for key, each in values.items()}
    except (_TooMuch, RecursionError):
        return Context(problem=f"It has more than {MAX_DEPTH} levels or {MAX_VALUES:,} values, so it is not decoded.")
    except Exception:  # a parser of damaged bytes can raise anything
        return Context(problem="It cannot be decoded as Java serialization or as JSON.")
    return Context({storable(key): storable(text) for key, text in sorted(shown.items())})


def _class_counter() -> Any:
    """Six bytes can make an object, for which the parser then stores something for each of its ancestors."""
    from javaobj.v2.transformers import DefaultObjectTransformer

    class ClassCounter(DefaultObjectTransformer):
        count = 0

        def create_instance(self, classdesc: Any) -> Any:
            classes: list[Any] = []
            classdesc.get_hierarchy(classes)
            self.count += len(classes)
            if self.count > _MOST_CLASSES:
                raise _TooMuch
            return super().create_instance(classdesc)

    return ClassCounter()  # type: ignore[no-untyped-call]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Walk:
    """References can make a few bytes stand for endless values, so it counts them, and the work that they make.

    A damaged context can have any object in any field. Only `plain` may turn one into text, since `str` counts nothing.
    """

    def __init__(self, zone: ZoneInfo) -> None:
        self._zone = zone
        self._values = 0
        self._work = 0

    def plain(self, given: Any, within: tuple[int, ...]) -> Any:
        self._values += 1
        if len(within) > MAX_DEPTH or self._values > MAX_VALUES:
            raise _TooMuch
        if id(given) in within:
            return "(what holds it)"
        within = (*within, id(given))
        try:
            value = self._of_json(given) if type(given) is list else self._of_java(given, within)
        except (OverflowError, ValueError):
            value = "(out of range)"
        if isinstance(value, dict):
            pairs = ((self.plain(key, within), self.plain(each, within)) for key, each in value.items())
            return {self._text(key): each for key, each in pairs if key != "@class"}
        if isinstance(value, list):
            return [self.plain(each, within) for each in value]
        text = self._text(value)
        return value if value is None or type(value) in (bool, int, float) else text

    def _text(self, value: Any) -> str:
        text = str(value)
        self._count_work(len(text))
        return text

    def _count_work(self, amount: int) -> None:
        self._work += amount
        if self._work > _MOST_WORK:
            raise _TooMuch

    def _of_json(self, pair: list[Any]) -> Any:
        """Jackson writes a value as [its class, itself]."""
        if len(pair) != 2 or not isinstance(pair[0], str) or not _CLASS.fullmatch(pair[0]):
            return pair
        name, value = pair
        if name in _DATES and type(value) is int:
            return self._of_date(name, value)
        if name == "java.time.LocalDate" and type(value) is list:
            return "{:04}-{:02}-{:02}".format(*value)
        return value

    def _of_date(self, name: str, milliseconds: int, nanoseconds: int = 0) -> str:
        moment = _moment(milliseconds=milliseconds, microseconds=nanoseconds // 1000)
        local = moment.astimezone(self._zone)  # these two are what the JVM's clock showed
        parts: dict[str, Any] = {"java.sql.Date": local.date(), "java.sql.Time": local.time()}
        return str(parts.get(name, moment).isoformat())

    def _of_java(self, value: Any, within: tuple[int, ...]) -> Any:
        if getattr(value, "classdesc", None) is None or isinstance(value, dict | list):
            return value
        name = value.classdesc.name
        if not hasattr(value, "field_data"):
            return getattr(value, "constant", name)
        fields = {field.name: each for held in value.field_data.values() for field, each in held.items()}
        written = [each for annotations in value.annotations.values() for each in annotations]
        self._count_work(len(value.field_data) + len(fields) + len(written))
        contents = [each for each in written if each is not None and type(each).__name__ != "BlockData"]
        match name:
            case "java.time.Ser":
                return _of_java_time(value)
            case "java.math.BigInteger":
                return self._of_big_integer(fields["signum"], fields["magnitude"])
            case "java.math.BigDecimal":
                return Decimal(f"{self._of_java(fields['intVal'], within):d}E{-fields['scale']}")
            case "java.util.UUID":
                return UUID(int=(fields["mostSigBits"] % 2**64) << 64 | fields["leastSigBits"] % 2**64)
            case "java.lang.Float":
                return float(f"{fields['value']:.7g}")
            case "java.util.concurrent.ConcurrentHashMap":
                keys = [self._text(self.plain(key, within)) for key in contents[::2]]
                return dict(zip(keys, contents[1::2], strict=True))
        if name in _DATES:
            return self._of_date(name, int.from_bytes(written[0].data[:8], signed=True), fields.get("nanos", 0))
        if (
            name.startswith("java.lang.")
            and set(fields) == {"value"}
            and isinstance(fields["value"], int | float | str)
        ):
            return fields["value"]
        if isinstance(value, set):
            return contents
        described = {"class": name, **fields}
        if contents:
            described["contents"] = contents
        return described

    def _of_big_integer(self, sign: Any, magnitude: Any) -> int:
        if len(magnitude) > _LONGEST_INTEGER:
            raise OverflowError
        self._count_work(len(magnitude))
        return int(sign) * int.from_bytes(bytes(each & 0xFF for each in magnitude))


def _moment(**since_1970: int) -> datetime:
    return _EPOCH + timedelta(**since_1970)


def _of_java_time(time: Any) -> Any:
    if time.type == time.INSTANT_TYPE:
        return _moment(seconds=time.second, microseconds=time.nano // 1000).isoformat()
    if time.type == time.LOCAL_DATE_TYPE:
        return f"{time.year:04}-{time.month:02}-{time.day:02}"
    if time.type in (time.LOCAL_DATE_TIME_TYPE, time.OFFSET_DATE_TIME_TYPE, time.ZONE_DATE_TIME_TYPE):
        zone = None if time.offset is None else timezone(timedelta(seconds=time.offset))
        clock = time.hour, time.minute, time.second, time.nano // 1000
        return datetime(time.year, time.month, time.day, *clock, zone).isoformat()
    parts = ("year", "month", "day", "hour", "minute", "second", "nano", "offset", "zone")
    return {part: getattr(time, part) for part in parts if getattr(time, part) is not None}
