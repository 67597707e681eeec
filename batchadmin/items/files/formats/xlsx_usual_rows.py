"""The very regular way in which spreadsheets write rows, which is matched several times as fast as XML is parsed."""

import re
from xml.sax.saxutils import unescape

# A plain tuple, because that is what `findall` makes, and a named one would cost a Python call for each cell.
# A part that the cell leaves out is "".
StoredCell = tuple[
    str,  # letters: those of its column, such as "AB"
    str,  # style: its number
    str,  # data_type: such as "s" for a shared text
    str,  # formula_tag: "f" if it has a formula
    str,  # value_tag: "v", or "is" for inline text
    str,  # value
]
StoredRow = tuple[str | None, list[StoredCell]]  # its number if it gives one, and its cells

END_OF_ROW = b"</row>"

# A quantifier that ends in + never gives back what it has matched, so a row that does not match fails quickly.
_ATTRIBUTES = r'(?: (?!xmlns|r=)[A-Za-z0-9:]++="[^"<]*+")*+'
_TEXT = r"[^<&\r]*+(?:&(?:amp|lt|gt|quot|apos);[^<&\r]*+)*+"  # an XML parser would change a carriage return
_STYLE = r'(?: s="[0-9]++")?+'  # programs differ on whether it comes before or after the type
_CELL = (
    rf'<c(?: r="[A-Z]++[0-9]++")?+{_STYLE}(?: t="[A-Za-z]++")?+{_STYLE}(?: ?/>|>'
    rf"(?:<f{_ATTRIBUTES}(?: ?/>|>[^<]*+</f>))?+"
    rf'(?:<v>{_TEXT}</v>|<v ?/>|<is><t(?: xml:space="preserve")?+>{_TEXT}</t></is>)?+'
    r"</c>)"
)
_ROW = rf'[ \r\n]{{0,16}}+<row(?: r="([0-9]++)")?+{_ATTRIBUTES}(?: ?/>|>(?:{_CELL})*+</row>)'

_ONE_ROW = re.compile(_ROW)
_ONE_ROW_IN_BYTES = re.compile(_ROW.encode())
# This one can be lax, because it is given only a row that has matched.
_PARTS_OF_CELL = re.compile(
    r'<c(?: r="([A-Z]++)[0-9]++")?+'
    r'(?=(?:(?: t="[A-Za-z]++")?+ s="([0-9]++)")?+)'
    rf'{_STYLE}(?: t="([A-Za-z]++)")?+[^<]*+'
    r"(?:<(f)[^<]*+(?:</f>)?+)?+"
    r"(?:<(v|is)[^>]*+>(?:<t[^>]*+>)?+([^<]*+))?+"
)
_QUOTES = {"&quot;": '"', "&apos;": "'"}


def count_usual_rows(xml: bytes) -> tuple[int, int]:
    """The number of usual rows with which `xml` begins, and their size."""
    count = 0
    end = 0
    while row := _ONE_ROW_IN_BYTES.match(xml, end):
        count += 1
        end = row.end()
    return count, end


def take_usual_rows(xml: str) -> tuple[list[StoredRow], str]:
    """The usual rows with which `xml` begins, and the rest of it."""
    rows: list[StoredRow] = []
    end = 0
    while row := _ONE_ROW.match(xml, end):
        cells = _PARTS_OF_CELL.findall(row[0])
        if "&" in row[0]:
            cells = [(*cell[:-1], unescape(cell[-1], _QUOTES)) for cell in cells]
        rows.append((row[1], cells))
        end = row.end()
    return rows, xml[end:]
