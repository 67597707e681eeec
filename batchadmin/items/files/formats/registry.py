"""Tells the file formats apart by their content, since a kept file has no name."""

import re
from collections.abc import Sequence
from types import ModuleType

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.formats import csv_format, jsonl_format, xlsx_format
from batchadmin.items.files.layout import OpenFile

FORMATS: dict[str, ModuleType] = {module.NAME: module for module in (csv_format, jsonl_format, xlsx_format)}

_SIGNATURES = {
    b"PK\x03\x04": xlsx_format.NAME,
    b"\xd0\xcf\x11\xe0": "an xls or password-protected workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF-": "a PDF",
}
_OBJECT = re.compile(r'\ufeff?\s*(\[\s*)?\{\s*["}]')


def format_of(open_file: OpenFile, encoding: str, accepted: Sequence[str]) -> ModuleType:
    with open_file() as binary:
        start = binary.read(4096)
    found = next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None)
    if found is None and _OBJECT.match(start.decode(encoding, "replace")):
        found = jsonl_format.NAME
    if found not in (None, *accepted) or (found is None and accepted[0] == xlsx_format.NAME):
        raise UnreadableInput(f"The file is {found or 'text'}, and this job reads {' or '.join(accepted)}.")
    return FORMATS[found or accepted[0]]
