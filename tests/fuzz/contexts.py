"""Spring Batch's execution contexts: any stored text is shown, or says why it is not."""

from base64 import b64decode, b64encode
from pathlib import Path

from batchadmin.spring import contexts

LONGEST_INPUT = 8192
WORDS = [
    *(b"java.math.BigDecimal", b"java.math.BigInteger", b"java.util.concurrent.ConcurrentHashMap", b"java.time.Ser"),
    *(b"java.util.TreeSet", b"java.util.LinkedList", b"java.sql.Timestamp", b"java.time.LocalDate", b"@class"),
    *(b"q\x00\x7e\x00\x01", b"sq\x00\x7e\x00\x00", b"uq\x00\x7e\x00\x00\x00\x00\x00\x02", b"\x7f\xff\xff\xff"),
    *(b"1e999999999", b"NaN", b"\\ud800", b"\\u0000"),
]

_JAVA_MAGIC = b"\xac\xed\x00\x05"
_MOST_SHOWN = 100 * contexts.MAX_LENGTH


def seeds():
    # Each line is a map that Java's ObjectOutputStream wrote, in base64 as Spring Batch stores it.
    for line in Path(__file__).with_name("java_contexts.txt").read_text().split():
        yield b64decode(line)
    yield b'{"@class":"java.util.HashMap","count":["java.lang.Long",5],"sum":["java.math.BigDecimal",12.50]}'
    yield b'{"day":["java.sql.Date",1769814000000],"on":["java.time.LocalDate",[2026,1,31]],"a":[{"b":null},true]}'


def check(data):
    # The fuzzer changes the serialized bytes, since nearly any change to their base64 would only spoil that.
    text = b64encode(data).decode() if data.startswith(_JAVA_MAGIC) else data.decode(errors="replace")
    contexts.has_partitions(text)
    context = contexts.decode(text, "Europe/Berlin")
    if context.problem:
        assert not context.entries
        return "refused"
    shown = "".join(key + value for key, value in context.entries.items())
    assert b"\0" not in shown.encode()
    assert len(shown) <= _MOST_SHOWN
    return "read"
