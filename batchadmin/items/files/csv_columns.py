"""Splits regular CSV text into columns with a few passes over the whole text, and no work for each row."""

from batchadmin.items.files.layout import MAX_FIELD_LENGTH, MAX_RECORD_LENGTH

_QUOTED, _CELL_END, _ROW_END = "\0", "\x1f", "\x1e"


def split_columns(text: str, separator: str, width: int, longest_line: int) -> list[list[str]] | None:
    """Exactly what the csv module would give, or None if a row is in any way unusual: that module then decides."""
    if _QUOTED in text or _CELL_END in text or _ROW_END in text:
        return None
    parts = (text if text.endswith("\n") else text + "\n").split('"')
    outside = _QUOTED.join(parts[::2]).replace("\r\n", "\n")
    rows, quoted = outside.count("\n"), len(parts) // 2
    marked = _CELL_END + outside.replace(separator, _CELL_END).replace("\n", _CELL_END + _ROW_END + _CELL_END)
    if len(parts) % 2 == 0 or "\r" in marked or _CELL_END + " " in marked:
        return None
    if quoted:
        # A quoted stretch must begin and end its cell, or meet the next one at a doubled quote.
        ends = quoted - parts[2:-1:2].count("")
        if not ends == marked.count(_CELL_END + _QUOTED) == marked.count(_QUOTED + _CELL_END):
            return None
        doubled = _QUOTED + '"' + _QUOTED
        parts[::2] = marked.replace(_QUOTED * 2, doubled).replace(_QUOTED * 2, doubled).split(_QUOTED)
        marked = "".join(parts)
    cells, stride = marked.split(_CELL_END), width + 1
    if len(cells) != rows * stride + 2 or cells[stride::stride].count(_ROW_END) != rows:
        return None
    may_be_long = longest_line + len(text) - len(outside) > MAX_FIELD_LENGTH
    if may_be_long and max(map(len, cells)) > min(MAX_FIELD_LENGTH, MAX_RECORD_LENGTH // stride):
        return None
    columns = [cells[position:-1:stride] for position in range(1, stride)]
    return columns if all(map(str.strip, columns[0])) else None  # or a row may be empty
