"""Where the bytes of a table come from: a path, standard input or an open file."""

import io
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
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")


class NoRowsError(InputError):
    """A file without rows, which a folder may hold beside others."""


@dataclass(frozen=True)
class Source:
    """Bytes that can be read more than once. `encoding` is known if they came as text."""

    name: str
    content: bytes | Path
    head: bytes
    encoding: str | None = None

    def open(self) -> pa.NativeFile:
        if isinstance(self.content, Path):
            return pa.input_stream(self.content)
        return pa.BufferReader(self.content)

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


def open_source(source: Any, *, streaming: bool) -> Source:
    """A long file stays on disk, unless it is compressed and is to be read whole."""
    if isinstance(source, str) and source == "-":
        return _in_memory("standard input", getattr(sys.stdin, "buffer", sys.stdin))
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        return _in_memory(name if isinstance(name, str) else "the table", source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f'Cannot read a table from a {type(source).__name__}. Give a path, "-" or an open file.'
        )
    name = os.fsdecode(source)
    try:
        path = Path(name).expanduser()
        compressed = path.suffix in COMPRESSED
        with pa.input_stream(path) if compressed else path.open("rb") as file:
            if not path.is_file() or (compressed and not streaming):
                return _in_memory(name, file)
            start = file.read(_HEAD_BYTES + 1)
            return Source(name, path if len(start) > _HEAD_BYTES else start, _head(start))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(_explain_unreadable(name, error)) from error


def _in_memory(name: str, file: Any) -> Source:
    """The rest of a stream, whose length nothing tells beforehand."""
    blocks, size = [], 0
    try:
        while block := file.read(_HEAD_BYTES):
            blocks.append(block)
            if (size := size + len(block)) > most_bytes():
                raise too_large(name)
    except (io.UnsupportedOperation, UnicodeDecodeError) as error:
        raise InputError(f'Cannot read {name}: {error}. Open it in mode "rb".') from error
    is_text = isinstance(block, str)
    content = "".join(blocks).encode(errors="replace") if is_text else b"".join(blocks)
    return Source(name, content, _head(content), "utf-8" if is_text else None)


def _head(content: bytes) -> bytes:
    """The first megabytes, up to a line break and an even offset, so that no character is cut."""
    if len(content) <= _HEAD_BYTES:
        return content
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
