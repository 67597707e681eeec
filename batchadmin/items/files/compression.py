"""Reads a gzip file, or a zip archive of one file, as the file that is inside."""

import gzip
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.layout import OpenFile
from batchadmin.text import quoted

MAX_EXPANSION = 300  # times the packed size. Real records, even with long runs of padding, reach about 100.
ALWAYS_ALLOWED = 8 * 2**20  # bytes

ZIP_SIGNATURE = b"PK\x03\x04"
GZIP_SIGNATURE = b"\x1f\x8b"

_PART_OF_A_WORKBOOK = "[Content_Types].xml"
_BLOCK = 2**20


def compression_of(open_file: OpenFile) -> str:
    """Returns "gzip", "zip", or "" for a file that is not compressed. A workbook counts as not compressed."""
    with open_file() as packed:
        signature = packed.read(len(ZIP_SIGNATURE))
        if signature.startswith(GZIP_SIGNATURE):
            return "gzip"
        if signature != ZIP_SIGNATURE:
            return ""
        try:
            names = zipfile.ZipFile(packed).namelist()
        except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
            raise UnreadableInput(
                "The file is not a readable xlsx workbook or zip archive; check that all of it arrived."
            ) from None
    return "" if _PART_OF_A_WORKBOOK in names else "zip"


def unpacked_size(open_file: OpenFile, compression: str) -> int:
    """Unpacks all of it once, so that damage or a size past the limit is found before any record is read."""
    with open_file() as packed:
        limit = max(ALWAYS_ALLOWED, MAX_EXPANSION * packed.seek(0, io.SEEK_END))
    size = 0
    try:
        with _open_inner_file(open_file, compression) as inner:
            while block := inner.read(_BLOCK):
                size += len(block)
                if size > limit:
                    raise UnreadableInput(
                        f"The file unpacks to more than {MAX_EXPANSION} times its size, the limit; "
                        "if it is the right file, unpack it first."
                    )
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError, zlib.error) as error:
        raise UnreadableInput(
            f"The {compression} file is damaged or cut short ({quoted(error)}); check that all of it arrived."
        ) from None
    return size


def unpacking(open_file: OpenFile, compression: str) -> OpenFile:
    """A function that opens the file which is inside the compressed one."""
    if not compression:
        return open_file

    @contextmanager
    def open_unpacked() -> Iterator[BinaryIO]:
        with _open_inner_file(open_file, compression) as inner:
            if not inner.peek(len(ZIP_SIGNATURE)).startswith(ZIP_SIGNATURE):
                yield inner
                return
            # A workbook is read in jumps, and each jump back would unpack it again from the start.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(inner, copy)
                copy.seek(0)
                yield copy

    return open_unpacked


@contextmanager
def _open_inner_file(open_file: OpenFile, compression: str) -> Iterator[Any]:
    with ExitStack() as stack:
        packed = stack.enter_context(open_file())
        if compression == "gzip":
            yield stack.enter_context(gzip.GzipFile(fileobj=packed, mode="rb"))
        else:
            archive = stack.enter_context(zipfile.ZipFile(packed))
            yield stack.enter_context(archive.open(_only_file(archive)))


def _only_file(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    files = [each for each in archive.infolist() if not each.is_dir() and not _is_made_by_macos(each.filename)]
    if len(files) != 1:
        names = "".join(f", {quoted(each.filename)}" for each in files[:5])
        raise UnreadableInput(
            f"The zip archive holds {len(files):,} files{names}; unpack it, and give the one that has the records."
        )
    (only,) = files
    # Python unpacks the other methods a whole block at a time, whatever its size.
    if only.flag_bits & 1 or only.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableInput("The zip archive has a password, or is not packed with Deflate; unpack it first.")
    return only


def _is_made_by_macos(name: str) -> bool:
    return name.startswith("__MACOSX/") or name.endswith(".DS_Store")
