"""The pieces that the commands' text is made of."""

from collections.abc import Iterable, Sequence
from typing import Any

from batchadmin.repository.results import ManifestResult
from batchadmin.text import counted

Report = tuple[dict[str, Any], str]  # JSON data, and text


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Numbers are aligned right, and text left."""
    body = list(rows)
    if not body:
        return ""
    cells = [header, *([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if isinstance(cell, int) else str.ljust for cell in body[0]]
    return "\n".join(
        "  ".join(align(cell, width) for cell, width, align in zip(row, widths, aligners, strict=True)).rstrip()
        for row in cells
    )


def lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def manifest_line(manifest: ManifestResult | None) -> str:
    if manifest is None:
        return ""
    count = "" if manifest.count is None else f"{counted(manifest.count, 'record')}, "
    corrects = f" (corrects {manifest.corrects})" if manifest.corrects else ""
    return f"Manifest {manifest.id}{corrects}: {count}SHA-256 {manifest.sha256}"
