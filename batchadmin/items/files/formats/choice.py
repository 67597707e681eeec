"""Chooses a file's format by its content, since a kept file has no name."""

from collections.abc import Sequence

from batchadmin.errors import InvalidJobDefinition, UnreadableInput
from batchadmin.items.files.compression import GZIP_SIGNATURE
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.csv_format import CSV
from batchadmin.items.files.formats.jsonl_format import JSON_LINES
from batchadmin.items.files.formats.xlsx_format import XLSX
from batchadmin.items.files.layout import OpenFile

BUILT_IN_FORMATS: Sequence[Format] = (CSV, JSON_LINES, XLSX)
FORMATS_OF_MENDED_REJECTS: Sequence[Format] = (XLSX, CSV)  # whatever the job reads otherwise

_HEAD_SIZE = 4096
_OTHER_SIGNATURES = {
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    GZIP_SIGNATURE: "compressed twice",
    b"%PDF-": "a PDF",
}


def checked_formats(formats: Sequence[Format]) -> Sequence[Format]:
    is_a_list = isinstance(formats, list | tuple) and len(formats) > 0
    if not is_a_list or not all(isinstance(each, Format) for each in formats):
        raise InvalidJobDefinition("Give formats a list of Format instances, such as formats=[MyFormat()].")
    names = [each.name for each in formats]
    if not all(names) or len(set(names)) != len(names):
        raise InvalidJobDefinition(f"The reader's formats are named {names}; give each a name of its own.")
    return tuple(formats)


def choose_format(open_file: OpenFile, encoding: str, accepted: Sequence[Format]) -> Format:
    with open_file() as binary:
        head = binary.read(_HEAD_SIZE)
    for file_format in accepted:
        if file_format.recognises(head, encoding):
            return file_format
    description = _describe(head, encoding)
    if description is None:
        for file_format in (CSV, *accepted):
            if file_format.reads_any_text and file_format in accepted:
                return file_format
    raise UnreadableInput(f"The file is {description or 'text'}, and this job reads {format_names(accepted)}.")


def format_names(formats: Sequence[Format]) -> str:
    return " or ".join(each.name for each in formats)


def _describe(head: bytes, encoding: str) -> str | None:
    """What the file is, if it is known to be something other than plain text."""
    for signature, description in _OTHER_SIGNATURES.items():
        if head.startswith(signature):
            return description
    for file_format in BUILT_IN_FORMATS:
        if file_format.recognises(head, encoding):
            return file_format.name
    return None
