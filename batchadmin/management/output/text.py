"""The pieces that the commands' text is made of."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchadmin.repository.results import ManifestResult
from batchadmin.text import counted, printable, quoted

Report = tuple[dict[str, Any], str]  # JSON data, and text

_MOST_ROWS = 3
_MOST_COLUMNS = 50

# Rich measures a cell as if these two ended a line, but prints them on one line, so it would cut the cell short.
_ESCAPED_SEPARATORS = str.maketrans({"\u2028": "\\u2028", "\u2029": "\\u2029"})


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Numbers are aligned right, and text left. However wide a cell is, it is neither wrapped nor cut."""
    body = list(rows)
    if not body:
        return ""
    # Imported here, so that a command that prints no table starts sooner.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Each cell is a Text, because rich would read markup and emoji codes in a plain string.
    grid = Table(box=None, pad_edge=False)
    for title, first_cell in zip(header, body[0], strict=True):
        grid.add_column(Text(title), justify="right" if isinstance(first_cell, int) else "left", no_wrap=True)
    for row in body:
        grid.add_row(*(Text(_cell_text(cell)) for cell in row))
    console = Console()
    rendered = console.render_lines(grid, console.options.update_width(sys.maxsize), pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in rendered)


def _cell_text(cell: int | str) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    return printable(cell).translate(_ESCAPED_SEPARATORS).expandtabs()


def lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def manifest_text(manifest: ManifestResult | None) -> str:
    if manifest is None:
        return ""
    count = "" if manifest.count is None else f"{counted(manifest.count, 'record')}, "
    corrects = f" (corrects {manifest.corrects})" if manifest.corrects else ""
    mends = f" (mended rejects of {manifest.mends})" if manifest.mends else ""
    parts = [f"Manifest {manifest.id}{corrects}{mends}: {count}SHA-256 {manifest.sha256}"]
    parts += [_left_out_line(each) for each in manifest.left_out]
    if manifest.unused_columns:
        parts.append(f"Unused columns: {', '.join(map(quoted, manifest.unused_columns[:_MOST_COLUMNS]))}")
    parts += [f"The {each['what']} is {each['value']}, as {each['source']} says." for each in manifest.controls]
    return lines(*parts)


def _left_out_line(left_out: Mapping[str, Any]) -> str:
    shown = left_out["rows"][:_MOST_ROWS]
    rows = [f"line {row['line']:,}, {quoted(row['text'])}" for row in shown]
    if left_out["count"] > len(shown):
        rows.append(f"and {left_out['count'] - len(shown):,} more")
    return f"Left out as {left_out['kind']}: {'; '.join(rows)}"
