"""CSV and its relatives, cut into cells.

Three parsers give the same cells. Each is slower and takes more than the one before, and carries
on from the row that one reached: Arrow reading plain numbers itself, Arrow reading all as text,
and Python's `csv`, which takes rows of any length and knows their line numbers.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bayesreg.data.rows import row_blocks
from bayesreg.data.tables.cells import TAIL_ROWS, Cells, in_runs
from bayesreg.data.tables.dialects import Dialect, find_dialect, lines_of
from bayesreg.data.tables.gaps import GAPS
from bayesreg.data.tables.layout import Row, find_layout
from bayesreg.data.tables.names import column_names
from bayesreg.data.tables.numerals import is_number, marks_shown
from bayesreg.data.tables.options import Options
from bayesreg.data.tables.ragged import even_rows
from bayesreg.data.tables.sources import Source
from bayesreg.errors import InputError
from bayesreg.threads import in_threads

_BLOCK_BYTES = 1 << 20
_PLAIN = re.compile(r"-?[0-9]+(?P<fraction>[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?")


def read_delimited(source: Source, options: Options, rows: int | None) -> Iterator[Cells]:
    """Runs of about `rows` rows, or one run of all."""
    try:
        dialect = find_dialect(source, options)
        layout = find_layout(dialect.sample(), options, source.name)
        header = layout.header
        if _has_row_names(dialect, header, layout.body):
            header = ["", *header]
        if not isinstance(source.content, Path):
            rows = None
        yield from _Body(source, options, dialect, header, layout.body, rows).runs()
    except UnicodeError as error:
        raise InputError(
            f"Cannot decode {source.name}: {error}. Name its encoding, as in "
            'encoding="cp1252" or encoding="utf-8".'
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {source.name} to its end: {error}.") from error


def _has_row_names(dialect: Dialect, header: list[str], body: list[Row]) -> bool:
    """Whether the header leaves out a first column of row names, as R's `write.table` does."""
    if any(len(row.cells) != len(header) + 1 for row in body[:20]):
        return False
    quoted = dialect.lines[body[0].number - dialect.start].startswith('"')
    distinct = len({row.cells[0] for row in body[:20]}) == len(body[:20])
    filled = any(row.cells[-1] for row in body)
    return distinct and filled and (quoted or dialect.separator in " \t")


def _has_doubtful_blanks(cells: Cells) -> bool:
    """Arrow does not tell a blank row from a row of "NA", nor an empty line from an empty cell."""
    blurred = len(cells.levels) < len(cells.columns) or len(cells.columns) == 1
    return blurred and cells.rows_equal_to(lambda name: "") is not None


@dataclass(frozen=True)
class _Body:
    """The rows under the header. `sample` holds the first of them."""

    source: Source
    options: Options
    dialect: Dialect
    header: list[str]
    sample: list[Row]
    rows: int | None

    def runs(self) -> Iterator[Cells]:
        done = 0
        if self._suits_arrow():
            for types in [self._types(), dict.fromkeys(self.names, pa.string())]:
                with suppress(pa.ArrowInvalid):
                    for cells in self._tidied(self._arrow_batches(types), done):
                        if _has_doubtful_blanks(cells):
                            break
                        yield cells
                        done += len(cells)
                    else:
                        return
        yield from self._tidied(self._python_batches(), done)

    @cached_property
    def names(self) -> list[str]:
        return column_names(self.header)

    @cached_property
    def marks(self) -> set[str]:
        if self.options.decimal:
            return {self.options.decimal}
        return marks_shown(islice((cell for row in self.sample for cell in row.cells), 5000))

    @cached_property
    def may_have_quotes(self) -> bool:
        data, quote = self.source.content, self.dialect.quote
        if not quote or isinstance(data, Path):
            return bool(quote)
        # Characters are at least a byte long, so this offset is not past the start of the body.
        above = self.dialect.lines[: self.sample[0].number - self.dialect.start]
        return data.find(quote.encode(), sum(map(len, above))) >= 0

    def _tidied(self, batches: Iterator[pa.RecordBatch], start: int) -> Iterator[Cells]:
        usual_mark = None if self.dialect.separator == ";" else "."
        tail = TAIL_ROWS + 2 * (self.options.footer or 0)
        for table, last in in_runs(batches, self.rows or 1 << 62, start=start, tail=tail):
            cells = Cells.tidy(table, last, self.marks, usual_mark)
            if self.may_have_quotes and self.options.quote is None:
                self._refuse_swallowed_rows(cells)
            yield cells

    def _suits_arrow(self) -> bool:
        separator, quote = self.dialect.separator, self.dialect.quote
        padded_quote = f"{separator} {quote}"
        return (
            separator != " "
            and len(self.sample[0].cells) == len(self.header)
            and not (quote and any(padded_quote in line for line in self.dialect.lines))
        )

    def _types(self) -> dict[str, pa.DataType]:
        """Text, but for columns that start with plain numbers. Arrow infers those left out."""
        fractions: list[str] = []
        whole: list[str] = []
        for j, name in enumerate(self.names):
            if name in self.options.text or name in self.options.lowercase:
                continue
            column = (row.cells[j] for row in self.sample if j < len(row.cells))
            number = None
            for cell in islice((cell for cell in column if cell not in GAPS), 10):
                if not (number := _PLAIN.fullmatch(cell)) or number["fraction"]:
                    break
            if number:
                (fractions if number["fraction"] else whole).append(name)
        plain = set(fractions if not whole or self._may_have_codes() else fractions + whole)
        text = {name: pa.string() for name in self.names if name not in plain}
        # A stream cannot go back to make floats of what began as integers.
        return text | dict.fromkeys(plain if self.rows else (), pa.float64())

    def _may_have_codes(self) -> bool:
        """Whether any cell may start like 007 or 0x1F, which Arrow would read as an integer."""
        content = self.source.content
        if isinstance(content, Path) or self.dialect.encoding not in ("utf-8", "cp1252"):
            return True
        data, separator = np.frombuffer(content, np.uint8), ord(self.dialect.separator)
        starts = [separator, *b'\n\r\t "']

        def scan(thread: int, run: slice) -> bool:
            for part in row_blocks(run, 1, cells=1 << 19):
                block = data[part.start : part.stop + 2]
                before, after = block[:-2], block[2:]
                opens = before <= ord(",")
                if separator > ord(","):
                    opens |= before == separator
                    opens &= after != separator
                opens &= block[1:-1] == ord("0")
                opens &= after >= ord("0")
                if opens.any() and np.isin(before[opens], starts).any():
                    return True
            return False

        return any(in_threads(scan, len(data), least=1 << 22))

    def _arrow_batches(self, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
        longest = max(map(len, self.dialect.lines))
        settings = {
            "read_options": arrow_csv.ReadOptions(
                column_names=self.names,
                skip_rows=self.sample[0].number - 1,
                encoding=self.dialect.encoding,
                block_size=min(_BLOCK_BYTES * (1 + longest // 1000), 1 << 26),
                use_threads=len(self.source.head) > 1 << 18,
            ),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self.dialect.quote or False,
                newlines_in_values=self.may_have_quotes,
                ignore_empty_lines=len(self.names) > 1,
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types=types,
                null_values=[*GAPS, *self.options.missing],
                true_values=[],
                false_values=[],
                # With no mark proved, cells that have one stay text, to be judged by column.
                decimal_point=next(iter(self.marks)) if len(self.marks) == 1 else "\x1f",
            ),
        }
        with self.source.open() as file:
            if self.rows:
                yield from arrow_csv.open_csv(file, **settings)
                return
            table = arrow_csv.read_csv(file, **settings)
        if not set(table.schema.types) <= {pa.int64(), pa.float64(), pa.string()}:
            raise pa.ArrowInvalid("A column is neither numbers nor valid text")
        yield from table.to_batches()

    def _python_batches(self) -> Iterator[pa.RecordBatch]:
        start = self.sample[0].number
        with lines_of(self.source, self.dialect.encoding) as file:
            records = self.dialect.records(islice(file, start - 1, None), start)
            even = even_rows(records, self.header, self.options, self.source.name)
            for rows in batched(even, 5000):
                columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
                yield pa.RecordBatch.from_arrays(columns, self.names)

    def _refuse_swallowed_rows(self, cells: Cells) -> None:
        """A quotation mark that is never closed makes one cell of all the rows up to the next."""
        for name, levels in cells.levels.items():
            text = bytes(levels.buffers()[2] or b"")
            if b"\n" not in text and b"\r" not in text:
                continue
            broken = pc.or_(pc.match_substring(levels, "\n"), pc.match_substring(levels, "\r"))
            for cell in levels.filter(broken)[:1000].to_pylist():
                opening, *lines = cell.splitlines()
                parts = (lines[0] if len(lines) > 1 else f"{opening}{lines[0]}").split(
                    self.dialect.separator
                )
                if len(parts) == len(self.header) and any(map(is_number, parts)):
                    raise InputError(
                        f"In {self.source.name}, the cell of column {name!r} that starts with "
                        f"'\"{opening[:30]}' takes in the rows after it. Close its quotation mark, "
                        'or give quote="" if such marks are ordinary text, or quote=\'"\' if the '
                        "cell is right."
                    )
