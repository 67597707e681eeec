"""A workbook stores a character that XML cannot hold as _xHHHH_, where HHHH is its UTF-16 code."""

import re

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_NOT_XML = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
# An underscore needs it if it would be read as the start of an escape, which the next escape could complete.
_NEEDS_ESCAPE = re.compile(rf"{_NOT_XML}|_(?=x[0-9A-Fa-f]{{4}}(?:_|{_NOT_XML}))")


def unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    # A character beyond U+FFFF is stored as two escapes, which this joins.
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
