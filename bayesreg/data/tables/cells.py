"""A run of rows between the file and the DataFrame, and how a stream is cut into such runs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PADDING = " \t\r\n\u00a0\u2009\u200b\u202f\u3000\ufeff\x1a"
# Notes and totals are looked for in so many last rows.
TAIL_ROWS = 50


@dataclass(frozen=True)
class Cells:
    """Columns of trimmed text, and of numbers that the file's parser has already read.

    levels: for each text column, its distinct cells, or all of them if few repeat.
    last: whether the table ends here.
    marks: the decimal marks that the first rows of the file prove.
    usual_mark: what to assume for a cell such as 1.234 when nothing proves it, if anything.
    """

    columns: dict[str, pa.ChunkedArray]
    levels: dict[str, pa.Array]
    last: bool = True
    marks: frozenset[str] = field(default_factory=frozenset)
    usual_mark: str | None = None

    @classmethod
    def tidy(
        cls,
        table: pa.Table,
        last: bool = True,
        marks: Iterable[str] = (),
        usual_mark: str | None = None,
    ) -> "Cells":
        columns = dict(zip(table.column_names, table.columns, strict=True))

        def tidy_column(name: str) -> pa.Array:
            found = _distinct(columns[name])
            codes = np.frombuffer(found.buffers()[2] or b"", np.int8)
            if codes.min(initial=127) > ord(" "):  # no space, and nothing beyond ASCII
                return found
            if not (tidied := _tidy(found)).equals(found):
                columns[name] = _tidy(columns[name])
            return tidied

        texts = [field.name for field in table.schema if field.type == pa.string()]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            found = (pool.map if len(table) > 20_000 else map)(tidy_column, texts)
            levels = dict(zip(texts, found, strict=True))
        return cls(columns, levels, last, frozenset(marks), usual_mark)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def row(self, position: int) -> list[str]:
        values = (column[position].as_py() for column in self.columns.values())
        return ["" if value is None else str(value) for value in values]

    def mapped(self, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> "Cells":
        columns = {name: change(column) for name, column in self.columns.items()}
        levels = {name: _distinct(columns[name]) for name in self.levels}
        return replace(self, columns=columns, levels=levels)

    def rows_equal_to(self, wanted: Callable[[str], str]) -> pa.ChunkedArray | None:
        """Which rows hold `wanted(name)` in every column, "" matching null. None if none does."""
        for name, column in self.columns.items():
            if name not in self.levels and (wanted(name) or not column.null_count):
                return None
        if any(pc.index(found, wanted(name)).as_py() < 0 for name, found in self.levels.items()):
            return None
        rows = None
        for name, column in self.columns.items():
            equal = pc.equal(column, wanted(name)) if name in self.levels else column.is_null()
            rows = equal if rows is None else pc.and_(rows, equal)
        return rows if pc.any(rows).as_py() else None


def is_numeric(column: pa.ChunkedArray | pa.Field) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def in_runs(
    batches: Iterable[pa.RecordBatch], rows: int, *, start: int = 0, tail: int = TAIL_ROWS
) -> Iterator[tuple[pa.Table, bool]]:
    """Tables of `rows` rows from row `start` on, each with whether it is the last.

    The last takes in up to `tail` more, so that a footer is never cut off from its table.
    """
    held: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        held.append(batch.slice(min(start, len(batch))))
        start = max(start - len(batch), 0)
        count += len(held[-1])
        while count > rows + tail:
            table = pa.Table.from_batches(held)
            yield table.slice(0, rows), False
            held, count = table.slice(rows).to_batches(), count - rows
    if held:
        yield pa.Table.from_batches(held), True


def _distinct(column: pa.ChunkedArray) -> pa.Array:
    if len(column) > 4000 and len(column[:2000].unique()) > 1000:
        return column.combine_chunks()
    return column.unique()


def _tidy[Text: (pa.Array, pa.ChunkedArray)](text: Text) -> Text:
    if pc.all(pc.string_is_ascii(text)).as_py():
        return pc.ascii_trim(text, " \t\r\n\x1a")
    # Labels that look alike are one, whether spaces break and accents are joined or not.
    spaced = pc.replace_substring(pc.utf8_trim(text, PADDING), "\u00a0", " ")
    return pc.utf8_normalize(spaced, "NFC")
