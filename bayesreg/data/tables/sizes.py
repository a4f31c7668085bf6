"""How much memory a table would take, judged from its first bytes or its Parquet footer."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesreg.data.limits import MAX_STREAMED_COLUMNS
from bayesreg.data.tables.folders import members
from bayesreg.data.tables.sources import Source, most_bytes, open_source, too_large
from bayesreg.errors import InputError

# From this size on, streaming is about as fast as a fit in memory.
_WORTH_STREAMING = 500_000_000
_GLANCE = 1 << 18


def is_large(source: Any) -> bool:
    """Whether a file or folder is better streamed than read whole."""
    with suppress(InputError):
        if _exceeds(source, (), most_bytes()):
            return True
        if _exceeds(source, (), _WORTH_STREAMING):
            first = open_source(members(source)[0].path, streaming=True)
            return cells_in_a_row(first) <= MAX_STREAMED_COLUMNS
    return False


def require_room(source: Any, columns: tuple[str, ...]) -> None:
    """Refuse a file or folder that could not be read whole and then fitted."""
    if _exceeds(source, columns, most_bytes()):
        raise too_large(str(source))


def _exceeds(source: Any, columns: tuple[str, ...], limit: int) -> bool:
    total = 0.0
    for path, *_ in members(source):
        with suppress(TypeError, ValueError, OSError):
            # No format packs a table into less than this share of its size.
            if source != "-" and Path(path).expanduser().stat().st_size > limit / 10_000:
                total += _bytes_needed(path, columns)
        if total > limit:
            return True
    return False


def _bytes_needed(path: Any, columns: tuple[str, ...]) -> float:
    path = Path(path).expanduser()
    source = open_source(path, streaming=True)
    if source.is_parquet:
        footer = _footer(source)
        stored = sum(footer.row_group(k).total_byte_size for k in range(footer.num_row_groups))
        row_bytes = max(8 * footer.num_columns, stored / max(footer.num_rows, 1))
        return footer.num_rows * row_bytes * (len(columns) / footer.num_columns or 1)
    if source.is_workbook:
        return 0.0
    size = float(path.stat().st_size)
    if source.is_compressed:
        with pa.OSFile(str(path)) as packed:
            text = pa.CompressedInputStream(packed, pa.Codec.detect(str(path)).name)
            size *= max(1, len(text.read(4 * len(source.head))) / max(packed.tell(), 1))
    return size * max(
        1, 8 * sum(_separators_and_lines(source)) / min(len(source.head) or 1, _GLANCE)
    )


def cells_in_a_row(source: Source) -> float:
    """Only roughly, for a text file."""
    if source.is_parquet:
        return _footer(source).num_columns
    separators, lines = _separators_and_lines(source)
    return 1 + separators / lines


def _footer(source: Source) -> Any:
    from bayesreg.data.tables.parquet import footer_of

    return footer_of(source)


def _separators_and_lines(source: Source) -> tuple[int, int]:
    start = source.head[:_GLANCE]
    separators = max(start.count(mark) for mark in b",;\t|") or start.count(b" ")
    return separators, max(start.count(b"\n"), start.count(b"\r"), 1)
