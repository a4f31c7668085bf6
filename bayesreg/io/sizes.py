"""How much memory a table would take, judged from its first bytes or its Parquet footer."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesreg.io.folders import members
from bayesreg.io.parquet import footer_of
from bayesreg.io.sources import COMPRESSED, Source, open_source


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
    if path.suffix in COMPRESSED:
        with pa.OSFile(str(path)) as packed:
            text = pa.CompressedInputStream(packed, pa.Codec.detect(str(path)).name)
            size *= max(1, len(text.read(4 * len(source.head))) / max(packed.tell(), 1))
    cells, _, length = _counts(source)
    return 0.0 if source.is_workbook else size * max(1, 8 * cells / (length or 1))


def cells_in_a_row(source: Source) -> float:
    """Only roughly, for a text file."""
    cells, lines, _ = _counts(source)
    return footer_of(source).num_columns if source.is_parquet else cells / lines


def _counts(source: Source) -> tuple[int, int, int]:
    """The cells, lines and bytes at the start of a text file."""
    start = source.head[: 1 << 18]
    lines = max(start.count(b"\n"), start.count(b"\r"), 1)
    return lines + (max(map(start.count, b",;\t|")) or start.count(b" ")), lines, len(start)
