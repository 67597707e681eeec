"""A workbook stores a character that XML cannot hold as _xHHHH_, where HHHH is its UTF-16 code."""

import re

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


def unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    # A character beyond U+FFFF is stored as two escapes, which this joins.
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
