"""Where the bytes of a table come from: a path, standard input or an open file."""

import io
import mmap
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesreg.errors import InputError
from bayesreg.memory import memory_limit

_HEAD_BYTES = 4 << 20
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")


class NoRowsError(InputError):
    """A file without rows, which a folder may hold beside others."""


@dataclass(frozen=True)
class Source:
    """Bytes that can be read more than once.

    content: all of them, or a path if they are to be streamed.
    head: the first few megabytes.
    encoding: known when the source gave text and not bytes.
    """

    name: str
    content: bytes | mmap.mmap | Path
    head: bytes
    encoding: str | None = None

    def open(self) -> pa.NativeFile:
        if isinstance(self.content, Path):
            return pa.input_stream(self.content)
        return pa.BufferReader(pa.py_buffer(self.content))

    @property
    def is_compressed(self) -> bool:
        return self.name.endswith(_COMPRESSED)

    @property
    def is_parquet(self) -> bool:
        return self.head.startswith(b"PAR1\x15")

    @property
    def is_workbook(self) -> bool:
        return self.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


@cache
def most_bytes() -> int:
    """The largest table to hold whole. A fit needs about four times as much memory."""
    return memory_limit() // 6


def too_large(name: str) -> InputError:
    return InputError(
        f"Reading {name} whole would take over {most_bytes() / 1e9:.2g} GB, too much to fit in "
        "this machine's memory. From a file or folder, fit_stream(formula, path) and `bayesreg fit "
        "--stream` read it in chunks, for a Gaussian family with a Ridge or Flat prior. For "
        "anything else, use fewer rows."
    )


def _read_all(file: Any, name: str) -> Any:
    """The rest of a stream, whose length nothing tells beforehand."""
    blocks = [file.read(_HEAD_BYTES)]
    size = len(blocks[0])
    while block := file.read(_HEAD_BYTES):
        blocks.append(block)
        if (size := size + len(block)) > most_bytes():
            raise too_large(name)
    return block.join(blocks)


def open_source(source: Any, *, streaming: bool) -> Source:
    """Take hold of a source. With `streaming`, a long file stays on disk."""
    if isinstance(source, str) and source == "-":
        return _from_file("standard input", getattr(sys.stdin, "buffer", sys.stdin))
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        try:
            return _from_path(name, Path(name).expanduser(), streaming)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(_explain_unreadable(name, error)) from error
    if hasattr(source, "read"):
        label = getattr(source, "name", None)
        return _from_file(label if isinstance(label, str) else "the table", source)
    raise InputError(
        f'Cannot read a table from a {type(source).__name__}. Give a path, "-" or an open file.'
    )


def _from_file(name: str, file: Any) -> Source:
    try:
        content = _read_all(file, name)
    except (io.UnsupportedOperation, UnicodeDecodeError) as error:
        raise InputError(f'Cannot read {name}: {error}. Open it in mode "rb".') from error
    if isinstance(content, str):
        content = content.encode(errors="replace")
        return Source(name, content, _head(content), "utf-8")
    return Source(name, content, _head(content))


def _from_path(name: str, path: Path, streaming: bool) -> Source:
    compressed = path.suffix in _COMPRESSED
    content: bytes | mmap.mmap
    with pa.input_stream(path) if compressed else path.open("rb") as file:
        if streaming and path.is_file():
            content = file.read(_HEAD_BYTES + 1)
            return Source(name, path if len(content) > _HEAD_BYTES else content, _head(content))
        if not compressed and path.stat().st_size > _HEAD_BYTES:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            content = _read_all(file, name)
    return Source(name, content, _head(content))


def _head(content: bytes | mmap.mmap) -> bytes:
    """Ends at a line break and an even offset, so that no character is cut in two."""
    if len(content) <= _HEAD_BYTES:
        return content[:]
    end = max(content.rfind(b"\n", 0, _HEAD_BYTES), content.rfind(b"\r", 0, _HEAD_BYTES))
    return content[: end + end % 2 if end > 0 else _HEAD_BYTES]


def _explain_unreadable(name: str, error: Exception) -> str:
    if "\n" in name:
        return "A table is read from a path, not from its text. Wrap the text in io.StringIO."
    if "://" in name:
        return f"Cannot read {name}: only local files are read. Download it first."
    if isinstance(error, FileNotFoundError):
        return f"There is no file {name}. Check its name and folder."
    return f"Cannot read {name}: {getattr(error, 'strerror', None) or error}. Name a readable file."
