"""A user's file as text, however it was saved, and the errors that point into it."""

import codecs
import gc
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO

from rackslice._errors import InputFileError, InvalidTypeError
from rackslice._formats.text import limits

StrPath = str | os.PathLike[str]

_CHUNK_BYTES = 2**22
_ZIP = b"PK\x03\x04"
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password: save it as plain .xlsx",
    b"PAR1\x15": "a Parquet file: export it as CSV",
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


@dataclass(frozen=True)
class Source:
    """Text whose lines end in a line feed, and the name of the file or command that gave it."""

    name: str
    text: str
    notes: tuple[str, ...] = ()
    """What was assumed in decoding it."""
    is_file: bool = False
    """Whether `name` is a path, beside which other files may be looked for."""

    def error(self, line: int | None, cause: str) -> InputFileError:
        """An error to raise. Lines count from 1; None stands for the whole file."""
        place = self.name if line is None else f"{self.name}, line {line}"
        return InputFileError(f"{place}: {cause}")

    def line_at(self, offset: int) -> int:
        """The line that holds this character."""
        return self.text.count("\n", 0, offset) + 1


def read_source(path: StrPath) -> Source:
    """Read a file or a pipe, decompressing and decoding it by its content."""
    if not isinstance(path, str | os.PathLike):
        raise InvalidTypeError(f"expected the path of a file, not {type(path).__name__}")
    name = os.fsdecode(path)
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.check_size(size, name)
            data = _read_bounded(file, name, size)
    except OSError as error:
        raise InputFileError(f"{name}: {error.strerror or error}") from error
    except ValueError as error:
        raise InputFileError(f"{name!r}: {error}") from error
    return replace(decode(data, name), is_file=True)


def decode(data: bytes, name: str) -> Source:
    """Turn a file's bytes into text."""
    data = _decompress(data, name)
    if data.startswith(_ZIP):
        from rackslice._formats.text.workbook import read_workbook  # Slow to import.

        return Source(name, *read_workbook(data, name))
    for magic, what in _UNREADABLE.items():
        if data.startswith(magic):
            raise InputFileError(f"{name}: this is {what}")
    encoding = _declared_encoding(data)
    notes: tuple[str, ...] = ()
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if encoding:
            cause = f"the {encoding.upper()} text is damaged or cut short"
            raise Source(name, "").error(line, cause) from None
        text = data.decode("cp1252", errors="replace")
        notes = (f"line {line} is not UTF-8, so the file was read as Windows-1252",)
    # Files that were joined with `cat` have a mark at each seam, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text, codes = re.subn(r"\x1b\[[0-9;]*+[mK]", "", text)
        notes += (f"removed {counted(codes, 'terminal colour code')}",) if codes else ()
    if text[:1000].lstrip().startswith("```"):
        text = re.sub(r"(?m)^```.*", "", text)  # Pasted from a chat or a wiki.
    source = Source(name, text, notes)
    if "\0" in text:
        raise source.error(source.line_at(text.index("\0")), "a NUL byte: this is not a text file")
    if not text or text.isspace():
        raise source.error(None, "the file is empty")
    return source


def quote(text: object) -> str:
    """A user's value for a message: escaped, and cut if it is long."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:76]}...{shown[-1]}"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def option(name: str) -> str:
    """An argument of `read_topology`, as both the command line and Python spell it."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


@contextmanager
def paused_collector() -> Iterator[None]:
    """Readers build millions of containers and no cycles; collecting would triple their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_bounded(file: BinaryIO, name: str, expected: int) -> bytes:
    """A file of known size is read in one piece, which is never copied."""
    chunks: list[bytes] = []
    size = 0
    while chunk := file.read(max(expected - size, _CHUNK_BYTES)):
        size += len(chunk)
        limits.check_size(size, name)
        if not chunk.lstrip(b"\0") and len(chunk) >= 4:
            raise InputFileError(f"{name}: NUL bytes: this is not a text file")
        chunks.append(chunk)
    return b"".join(chunks)


def _decompress(data: bytes, name: str) -> bytes:
    """xopen is given bytes and no path, since it would trust a file's name over its content."""
    from xopen import xopen  # Slow to import, and many commands read no file.

    try:
        return _read_bounded(xopen(io.BytesIO(data), "rb", threads=0), name, len(data))
    except InputFileError:
        raise
    except Exception as error:  # Each of its codecs has an exception of its own.
        cause = f"the compressed data is damaged or cut short ({error})"
        raise InputFileError(f"{name}: {cause}") from None


def _declared_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark: in mostly ASCII text, every other byte is zero.
    head = data[:512]
    for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(head) // 4:
            return encoding
    return None
