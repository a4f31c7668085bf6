"""Where the bytes of a table come from: a path, standard input or an open file."""

import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesreg.errors import InputError

_HEAD_BYTES = 8 << 20
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")


@dataclass(frozen=True)
class Source:
    """Bytes that can be read more than once.

    `data` is all of them, unless there is a `path` to stream from: then it is the first lines.
    `encoding` is known when the source gave text and not bytes.
    """

    name: str
    data: bytes
    path: Path | None = None
    encoding: str | None = None

    def open(self) -> pa.NativeFile:
        return pa.BufferReader(self.data) if self.path is None else pa.input_stream(self.path)

    @property
    def is_parquet(self) -> bool:
        return self.data.startswith(b"PAR1\x15")

    @property
    def is_workbook(self) -> bool:
        return self.data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def open_source(source: Any, *, streaming: bool) -> Source:
    """Take hold of a source. With `streaming`, a long file stays on disk."""
    if isinstance(source, str) and source == "-":
        return _from_file("standard input", getattr(sys.stdin, "buffer", sys.stdin))
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        try:
            return _from_path(name, Path(name).expanduser(), streaming)
        except (OSError, ValueError) as error:
            raise InputError(_explain_unreadable(name, error)) from error
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        return _from_file(name if isinstance(name, str) else "the table", source)
    raise InputError(
        f'Cannot read a table from a {type(source).__name__}. Give a path, "-" or an open file.'
    )


def _from_file(name: str, file: Any) -> Source:
    try:
        content = file.read()
    except (io.UnsupportedOperation, UnicodeDecodeError) as error:
        raise InputError(f'Cannot read {name}: {error}. Open it in mode "rb".') from error
    if isinstance(content, str):
        return Source(name, content.encode(errors="replace"), encoding="utf-8")
    return Source(name, content)


def _from_path(name: str, path: Path, streaming: bool) -> Source:
    with pa.input_stream(path) if path.suffix in _COMPRESSED else path.open("rb") as file:
        if not (streaming and path.is_file()):
            return Source(name, file.read())
        head = file.read(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES:
        return Source(name, head)
    # End at a line break and an even offset, so that no character is cut in two.
    end = max(head.rfind(b"\n"), head.rfind(b"\r"))
    return Source(name, head[: end + end % 2] if end > 0 else head, path)


def _explain_unreadable(name: str, error: Exception) -> str:
    if "\n" in name:
        return "A table is read from a path, not from its text. Wrap the text in io.StringIO."
    if "://" in name:
        return f"Cannot read {name}: only local files are read. Download it first."
    if isinstance(error, FileNotFoundError):
        return f"There is no file {name}. Check its name and folder."
    return f"Cannot read {name}: {getattr(error, 'strerror', None) or error}. Name a readable file."
