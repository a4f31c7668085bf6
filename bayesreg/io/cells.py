"""`Cells`: a run of rows between the file and the DataFrame."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.io.numerals import MISSING, PADDING, cast_numbers, without
from bayesreg.threads import thread_map

# Notes and totals are looked for in so many last rows.
TAIL_ROWS = 50


@dataclass(frozen=True)
class Cells:
    """`table` holds text as written, and the numbers of a workbook or Parquet file.

    last: whether the table ends here.
    separator: that of a text file, or else "workbook" or "parquet".
    """

    table: pa.Table
    last: bool
    separator: str

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        """Plain numbers where a text file has nothing else in a column, and other text trimmed."""

        def read(column: pa.ChunkedArray) -> pa.ChunkedArray:
            if column.type != pa.string():
                return column
            numbers = _plain_numbers(column) if len(self.separator) == 1 else None
            return trimmed(column) if numbers is None else numbers

        found = thread_map(read, self.table.columns, worthwhile=len(self.table) > 20_000)
        return dict(zip(self.table.column_names, found, strict=True))

    def row(self, position: int) -> list[str]:
        values = (column[position].as_py() for column in self.table.columns)
        return ["" if value is None else str(value).strip(PADDING) for value in values]

    def without_rows(self, positions: Iterable[int]) -> "Cells":
        keep = np.ones(len(self.table), dtype=bool)
        keep[list(positions)] = False
        return self if keep.all() else Cells(self.table.filter(keep), self.last, self.separator)


def trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Labels that look alike are one, whether spaces break and accents are joined or not."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return pc.ascii_trim(text, " \t\r\n\x1a")
    levels = text.unique().drop_null()
    tidy = (
        unicodedata.normalize("NFC", cell.strip(PADDING).replace("\u00a0", " "))
        for cell in levels.to_pylist()
    )
    return pa.chunked_array([pa.array(tidy, pa.string())]).take(pc.index_in(text, levels))


def within_float(numbers: pa.ChunkedArray) -> bool:
    """Whether the numbers are small enough for a float to hold each whole one."""
    return all(abs(end or 0) < 2**53 for end in pc.min_max(numbers).as_py().values())


def _plain_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The values, if Arrow reads every cell and none is a code such as 007, 0x1F or 20 digits."""
    shortest, longest = pc.min_max(pc.binary_length(text)).as_py().values()
    try:
        for trial in (text[:10], text):  # a cast that fails is slow
            numbers = cast_numbers(trial if shortest else without(trial, MISSING)[0])
    except pa.ArrowInvalid:
        return None
    exact = pa.types.is_integer(numbers.type) and not numbers.null_count
    if not exact and longest > 15 and not within_float(numbers):
        return None
    for chunk in filter(len, text.chunks):
        _, offsets, data = chunk.buffers()
        ends = np.frombuffer(offsets, np.int32)[chunk.offset : chunk.offset + len(chunk) + 1]
        codes = np.frombuffer(data or b" ", np.uint8)
        first, second = (it.take(ends[:-1], mode="clip") for it in (codes, codes[len(codes) > 1 :]))
        if ((first == ord("0")) & (second != ord(".")) & (np.diff(ends) > 1)).any():
            return None
    return numbers


def in_runs(
    batches: Iterable[pa.RecordBatch], rows: int | None, *, start: int = 0, tail: int = TAIL_ROWS
) -> Iterator[tuple[pa.Table, bool]]:
    """Tables of `rows` rows, or one of all, from row `start` on, and whether each is the last.

    The last takes in up to `tail` more, so that a footer is never cut off from its table.
    """
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        held.append(batch.slice(min(start, len(batch))))
        start = max(start - len(batch), 0)
        count += len(held[-1])
        while rows and count > rows + tail:
            table = pa.Table.from_batches(held)
            yield table.slice(0, rows), False
            held, count = table.slice(rows).to_batches(), count - rows
    if held:
        yield pa.Table.from_batches(held), True
