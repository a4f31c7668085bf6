"""How much memory a table would take, judged from its first bytes or its Parquet footer."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesreg.io.folders import members
from bayesreg.io.parquet import footer_of
from bayesreg.io.sources import Source, open_source

_GLANCE = 1 << 18


def exceeds(source: Any, limit: float, columns: Sequence[str] = ()) -> bool:
    """Whether these columns of a file or folder would take more than `limit` bytes."""
    total = 0.0
    for path, *_ in members(source):
        with suppress(TypeError, ValueError, OSError):
            # No format packs a table into less than this share of its size.
            if source != "-" and (path := Path(path).expanduser()).stat().st_size > limit / 10_000:
                total += _bytes_needed(path, len(columns))
        if total > limit:
            return True
    return False


def _bytes_needed(path: Path, columns: int) -> float:
    source, size = open_source(path, streaming=True), float(path.stat().st_size)
    if source.is_parquet:
        footer = footer_of(source)
        stored = sum(footer.row_group(k).total_byte_size for k in range(footer.num_row_groups))
        size = max(8 * footer.num_columns * footer.num_rows, stored)
        return size * (columns / footer.num_columns or 1)
    if source.is_compressed:
        with pa.OSFile(str(path)) as packed:
            text = pa.CompressedInputStream(packed, pa.Codec.detect(str(path)).name)
            size *= max(1, len(text.read(4 * len(source.head))) / max(packed.tell(), 1))
    cells_a_byte = sum(_separators_and_lines(source)) / min(len(source.head) or 1, _GLANCE)
    return 0.0 if source.is_workbook else size * max(1, 8 * cells_a_byte)


def cells_in_a_row(source: Source) -> float:
    """Only roughly, for a text file."""
    if source.is_parquet:
        return footer_of(source).num_columns
    separators, lines = _separators_and_lines(source)
    return 1 + separators / lines


def _separators_and_lines(source: Source) -> tuple[int, int]:
    start = source.head[:_GLANCE]
    separators = max(start.count(mark) for mark in b",;\t|") or start.count(b" ")
    return separators, max(start.count(b"\n"), start.count(b"\r"), 1)
