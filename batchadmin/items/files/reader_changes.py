"""Compares a reader, as it is declared now, with the layout that its file was pinned with."""

from collections.abc import Sequence

from batchadmin.errors import InvalidJobParameters, JobNotRestartable
from batchadmin.items.files.detect.header import columns_in
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import FORMATS_OF_MENDED_REJECTS, format_names
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import parse_columns
from batchadmin.items.files.options import FILE_OPTIONS
from batchadmin.items.files.reader_declaration import ReaderDeclaration


def pinned_format(formats: Sequence[Format], layout: Layout) -> Format:
    """Only the format that a file was pinned with knows what its cursors mean."""
    candidates = FORMATS_OF_MENDED_REJECTS if layout.number_heading else formats
    for file_format in candidates:
        if file_format.name == layout.format:
            return file_format
    raise JobNotRestartable(
        f"The file was pinned as {layout.format}, but its reader now reads only {format_names(formats)}; "
        f"put {layout.format} back among the reader's formats, or load the file again as a correction."
    )


def refuse_other_children(declaration: ReaderDeclaration, layout: Layout) -> None:
    pinned = layout.children
    if pinned != declaration.name_of_children:
        children = f"the children {pinned}" if pinned else "no children"
        raise JobNotRestartable(
            f"The file was pinned with {children}, but its reader's children= has changed since; "
            "change it back, or load the file again as a correction."
        )


def declared_differently(declaration: ReaderDeclaration, layout: Layout) -> list[str]:
    """The names of what the reader now declares otherwise than the file was pinned with."""
    now = declaration.as_text()
    changed = []
    for name in {*now, *layout.declared}:
        was_overridden = name in layout.given and name != "encoding"
        is_as_inferred = name in FILE_OPTIONS and now.get(name) == getattr(layout, name, object())
        if now.get(name) != layout.declared.get(name) and not was_overridden and not is_as_inferred:
            changed.append(name)
    return sorted(changed)


def fields_read_differently(declaration: ReaderDeclaration, layout: Layout, columns: str | None) -> list[str]:
    """The fields that the reader would not take from the columns that `layout` has for them."""
    if layout.number_heading:  # its columns are those of its import, whatever the reader would look for
        return []
    columns = declaration.own_options({"columns": columns or ""}).get("columns")
    try:
        expected = declaration.expected_columns(columns, has_no_header=not layout.has_header)
    except InvalidJobParameters:  # `columns` names a field that it no longer reads
        return sorted(parse_columns(columns))
    if layout.record_types.get("columns"):  # where each stands is declared, and is compared as that
        return sorted(expected.keys() ^ layout.positions.keys())
    now = columns_in(layout.header, expected)
    return sorted(name for name in {*now, *layout.positions} if now.get(name) != layout.positions.get(name))
