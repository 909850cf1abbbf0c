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
MAX_GZIP_RATIO = 250  # graphs shrink some 30 times, bombs 1,000
_GZIP_MAGIC = b"\x1f\x8b"


class DocumentError(ValueError):
    """Input that cannot be used. The message says which file, where in it, and why."""


def source_name(path: StrPath) -> str:
    return "standard input" if os.fspath(path) == "-" else os.fspath(path)


def read_bytes(path: StrPath, limit: int) -> bytes:
    """Read a file, or standard input for "-", of at most `limit` bytes."""
    if os.fspath(path) == "-":
        return _read_stream(sys.stdin.buffer, source_name(path), limit)
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise _too_large(source_name(path), "file size", limit)
        return file.read() if size else _read_stream(file, source_name(path), limit)


def to_utf8(data: str | bytes, name: str, limit: int) -> bytes:
    """Undo gzip, UTF-16 or UTF-32, and drop a byte order mark. The parser checks the UTF-8."""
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


def _read_stream(stream: IO[bytes], name: str, limit: int) -> bytes:
    buffer = io.BytesIO()
    while buffer.write(stream.read(MIB)):
        if buffer.tell() > limit:
            raise _too_large(name, "file size", limit)
    return buffer.getvalue()


def _gunzip(data: bytes, name: str, limit: int) -> bytes:
    packed, buffer = io.BytesIO(data), io.BytesIO()
    try:
        with gzip.open(packed) as file:
            while buffer.write(file.read(MIB)):
                if buffer.tell() > limit:
                    raise _too_large(name, "gunzipped size", limit)
                if buffer.tell() > max(32 * MIB, MAX_GZIP_RATIO * packed.tell()):
                    raise DocumentError(
                        f"{name}: over the gunzipped size limit of {MAX_GZIP_RATIO} times the compressed size"
                    )
    except (OSError, EOFError, zlib.error) as error:
        raise DocumentError(f"{name}: damaged gzip data: {error}") from None
    return buffer.getvalue()


def _too_large(name: str, what: str, limit: int) -> DocumentError:
    return DocumentError(f"{name}: over the {what} limit of {limit / MIB:g} MiB")
