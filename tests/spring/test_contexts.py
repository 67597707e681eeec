"""A few bytes of Java serialization can stand for endless work. None of these needs a JVM."""

from base64 import b64encode

import pytest

from batchadmin.spring import contexts

NULL = b"p"


def text(value):
    return len(value).to_bytes(2) + value.encode()


def string(value):
    return b"t" + text(value)


def reference(handle):
    return b"q" + (0x7E0000 + handle).to_bytes(4)


def java_class(name, fields=(), *, writes_more=False, parent=NULL):
    """Each field is its type's letter and its name."""
    flags = b"\x03" if writes_more else b"\x02"
    described = b""
    for field in fields:
        described += field[0].encode() + text(field[1:])
        if field[0] == "L":
            described += string("Ljava/lang/Object;")
    return b"r" + text(name) + bytes(8) + flags + len(fields).to_bytes(2) + described + b"x" + parent


def array(items):
    return b"u" + java_class("[Ljava.lang.Object;") + len(items).to_bytes(4) + b"".join(items)


def doubling_arrays(handle):
    """Each holds the next one twice, so the first stands for 2 ** 40 values. Their class gets `handle`."""
    inner = (b"u" + reference(handle) + (2).to_bytes(4)) * 40 + NULL * 2
    again = b"".join(reference(handle + 1 + level) for level in range(40, 0, -1))
    return b"u" + java_class("[Ljava.lang.Object;") + (2).to_bytes(4) + inner + again


def java_map(*keys_and_values):
    """It takes two handles."""
    described = java_class("java.util.concurrent.ConcurrentHashMap", writes_more=True)
    return b"s" + described + b"".join(keys_and_values) + b"x"


def big_integer(size):
    magnitude = b"u" + java_class("[B") + size.to_bytes(4) + b"\x01" * size
    return b"s" + java_class("java.math.BigInteger", ["Isignum", "Lmagnitude"]) + (1).to_bytes(4) + magnitude


def long_ancestry():
    described = NULL
    for _ in range(200):
        described = java_class("a", parent=described)
    return b"s" + described


def nested_keys(levels):
    """Each level escapes the backslashes of the one inside it again."""
    inner = string("\\" * 60_000)
    for _ in range(levels):
        inner = java_map(inner, string("x"))
    return inner


def as_value(content):
    return java_map(string("k"), content)


def decoded(content):
    return contexts.decode(b64encode(b"\xac\xed\x00\x05" + content).decode())


ENDLESS = {
    "key": java_map(doubling_arrays(2), string("x")),
    "boxed value": as_value(
        b"s"
        + java_class("java.lang.A", ["Lvalue"])
        + b"s"
        + java_class("java.lang.Long", ["Lvalue"])
        + doubling_arrays(9)
    ),
    "decimal": as_value(
        b"s" + java_class("java.math.BigDecimal", ["Iscale", "LintVal"]) + bytes(4) + doubling_arrays(6)
    ),
    "sign": as_value(
        b"s"
        + java_class("java.math.BigInteger", ["Lsignum", "Lmagnitude"])
        + array([NULL])
        + (b"u" + java_class("[B") + (3).to_bytes(4) + b"\x7f\xff\xff")
    ),
    "digits": as_value(array([big_integer(900), *[reference(7)] * 10_000])),
    "blocks": as_value(
        array([b"s" + java_class("a", writes_more=True) + b"w\x00" * 30_000 + b"x", *[reference(6)] * 10_000])
    ),
    "ancestors": as_value(array([long_ancestry(), *[b"s" + reference(5)] * 15_000])),
    "escapes": nested_keys(10),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_a_context_that_stands_for_too_much_is_not_decoded(name):
    context = decoded(ENDLESS[name])
    assert context.entries == {}
    assert context.problem.startswith("It cannot" if name in ("decimal", "sign") else "It has more than")


def test_a_number_that_is_too_long_to_show_spoils_no_other():
    content = java_map(string("long"), big_integer(5000), string("short"), big_integer(2))
    assert decoded(content).entries == {"long": "(out of range)", "short": "257"}


def test_a_key_need_not_be_text():
    assert decoded(java_map(array([string("a")]), string("b"))).entries == {"['a']": "b"}
