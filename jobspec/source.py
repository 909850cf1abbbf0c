"""Input bytes: a file or standard input, gzip, Unicode encodings, and a bound on size."""

import codecs
import gzip
import io
import json
import os
import sys
import zlib
from pathlib import Path
from typing import IO

StrPath = str | os.PathLike[str]
MIB = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


class DocumentError(ValueError):
    """Input that cannot be used. The message says which file, where in it, and why."""


def source_name(path: StrPath) -> str:
    return "standard input" if path == "-" or path == Path("-") else os.fspath(path)


def read_bytes(path: StrPath, limit: int) -> bytes:
    """Read a file, or standard input for "-", of at most `limit` bytes."""
    complaint = _too_large(source_name(path), "file size", limit)
    if os.fspath(path) == "-":
        return _read_within(sys.stdin.buffer, limit, complaint)
    with Path(path).open("rb") as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise complaint
        return _read_within(file, limit, complaint)


def to_utf8(data: str | bytes, name: str, limit: int) -> bytes:
    """Undo gzip, UTF-16 or UTF-32, and drop a byte order mark. UTF-8 itself is left for the parser to check."""
    if len(data) > limit:
        raise _too_large(name, "file size", limit)
    try:
        if isinstance(data, str):
            return data.encode().removeprefix(codecs.BOM_UTF8)
        if data.startswith(_GZIP_MAGIC):
            data = _gunzip(data, name, limit)
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except UnicodeError as error:
        raise DocumentError(f"{name}: not Unicode text: {error}") from None


def _gunzip(data: bytes, name: str, limit: int) -> bytes:
    try:
        with gzip.open(io.BytesIO(data)) as file:
            return _read_within(file, limit, _too_large(name, "gunzipped size", limit))
    except (OSError, EOFError, zlib.error) as error:
        raise DocumentError(f"{name}: damaged gzip data: {error}") from None


def _read_within(file: IO[bytes] | gzip.GzipFile, limit: int, complaint: DocumentError) -> bytes:
    buffer = io.BytesIO()
    while chunk := file.read(MIB):
        buffer.write(chunk)
        if buffer.tell() > limit:
            raise complaint
    return buffer.getvalue()


def _too_large(name: str, what: str, limit: int) -> DocumentError:
    return DocumentError(f"{name}: over the {what} limit of {limit / MIB:g} MiB")
