"""The shape of a file of rejects: two columns of ours, and then the supplier's own."""

import json
import re
from hashlib import sha256

from batchadmin.items.files.headings import named_width
from batchadmin.items.files.layout import OWN_COLUMNS, Layout
from batchadmin.items.files.record_types import span_of
from batchadmin.items.files.records import Records, is_empty
from batchadmin.text import quoted

LEFT_OUT = "(left out)"  # JSON can leave a field out, which an empty cell could not tell from an empty value

_REASON_HEADING = "Why it was rejected"
_NUMBER_HEADING = re.compile(r"record \(([0-9a-f]{8})-[0-9a-f]{4}\)", re.IGNORECASE)


def number_heading(file_digest: str, step: str, layout: Layout) -> str:
    """The heading over the records' numbers. It identifies the import, so the file cannot be used for another."""
    if layout.number_heading:
        return layout.number_heading
    numbering = sha256(json.dumps([step, layout.count, layout.left_out], sort_keys=True).encode())
    return f"Record ({file_digest[:8]}-{numbering.hexdigest()[:4]})"


def start_of_digest_in(heading: str) -> str | None:
    """If this is a `number_heading`, the first digits of the SHA-256 of the import's file."""
    found = _NUMBER_HEADING.fullmatch(heading)
    return found[1].lower() if found else None


def headings_for(layout: Layout, heading_of_numbers: str) -> list[str]:
    """The headings of the file of rejects that comes from a file with this layout."""
    names = layout.header[: named_width(layout.header)]
    if layout.number_heading:
        return names
    own = [name if name and not span_of(name) else f"Column {number}" for number, name in enumerate(names, 1)]
    return [heading_of_numbers, _REASON_HEADING, *own]


def tidied(records: Records, layout: Layout) -> Records:
    """Cuts the rows to the headings' width. A row that has anything beyond that has not been mended yet."""
    width = named_width(layout.header)
    rows = []
    faults = {}
    absent: dict[int, list[str]] = {}
    for index, given in enumerate(records.rows):
        row = given[:width]
        beyond = [cell.strip() for cell in given[width:] if cell.strip()]
        if beyond:
            faults[index] = f"it still has {quoted(beyond[-1])} beyond its last column"
        elif layout.separator and len(given) > len(layout.header):  # an unquoted 1,234.50 makes it so
            faults[index] = f"it has {len(given)} fields, and the line of the headings has {len(layout.header)}"
        elif is_empty(row[OWN_COLUMNS:]):
            faults[index] = "it has no values"
        for name in layout.optional:
            position = layout.positions[name]
            if position < len(row) and row[position].strip() == LEFT_OUT:
                row[position] = ""
                absent.setdefault(index, []).append(name)
        rows.append(row)
    result = records.with_rows(rows, faults)
    result.absent = absent
    return result
