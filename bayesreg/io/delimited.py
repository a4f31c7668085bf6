"""CSV and its relatives, cut into cells.

Arrow parses the rows until one has another length than the header. Python's `csv` carries on from
there, since it takes rows of any length and knows their line numbers.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched, islice

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from bayesreg.errors import InputError
from bayesreg.io.cells import TAIL_ROWS, Cells, in_runs
from bayesreg.io.footers import is_note, is_summary
from bayesreg.io.headers import SAMPLE_ROWS, Row, column_names, split_header
from bayesreg.io.numerals import PADDING, is_number, is_word
from bayesreg.io.options import Options
from bayesreg.io.sources import Source

_SEPARATORS = "\t;|,"  # in order of preference: a comma is the likeliest to be part of a cell
_NO_SEPARATOR = "\x1f"
_BLOCK_BYTES = 1 << 20


def read_delimited(source: Source, options: Options, rows: int | None) -> Iterator[Cells]:
    """Runs of about `rows` rows, or one run of all."""
    try:
        yield from _File.of(source, options).runs(rows)
    except UnicodeError as error:
        raise InputError(
            f"Cannot decode {source.name}: {error}. Name its encoding, as in "
            'encoding="cp1252" or encoding="utf-8".'
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {source.name} to its end: {error}.") from error


@dataclass(frozen=True)
class _File:
    """`start` is the line of the first row of data, and `lines` are the first from there on."""

    source: Source
    options: Options
    encoding: str
    separator: str
    quote: str
    header: list[str]
    start: int
    lines: list[str]

    @classmethod
    def of(cls, source: Source, options: Options) -> "_File":
        encoding = source.encoding or options.encoding or _detect_encoding(source)
        top = options.header or 1
        with _lines_of(source, encoding) as file:
            lines = _first_lines(islice(file, top - 1, None))
        if any("\0" in line for line in lines):
            raise InputError(
                f"{source.name} has NUL characters, so it is binary or not in {encoding}. "
                'Remove them, or name its encoding, as in encoding="utf-16-le".'
            )
        if "".join(lines[:3]).lstrip().startswith(('{"', "[{", "{\n", "[\n", "<!", "<?x", "<html")):
            raise InputError(f"{source.name} is JSON, XML or HTML. Save it as CSV or Excel.")
        quote = '"' if options.quote is None else options.quote
        if options.separator == quote:
            raise InputError(f"separator={quote!r} is also the quotation mark. Give another.")
        separator = options.separator or _find_separator(lines, quote)
        sample = [_trimmed(row) for row in _records(lines, separator, quote, top)]
        header, body = split_header(sample, options, source.name)
        lines, opening = lines[body[0].number - top :], body[:20]
        # R's `write.table` gives its first column, of distinct row names, no name.
        if (
            all(len(row.cells) == len(header) + 1 for row in opening)
            and len({row.cells[0] for row in opening}) == len(opening)
            and any(row.cells[-1] for row in body)
            and (lines[0].startswith('"') or separator in " \t")
        ):
            header = ["", *header]
        return cls(source, options, encoding, separator, quote, header, body[0].number, lines)

    def runs(self, rows: int | None) -> Iterator[Cells]:
        names, done = column_names(self.header), 0
        tail = TAIL_ROWS + 2 * (self.options.footer or 0)
        padded_quotes = self.quote and any(
            f"{self.separator} {self.quote}" in it for it in self.lines
        )
        if self.separator != " " and len(names) > 1 and not padded_quotes:
            with suppress(pa.ArrowInvalid):
                for table, last in in_runs(self._arrow_batches(names, rows), rows, tail=tail):
                    yield self._cells(table, last)
                    done += len(table)
                return
        for table, last in in_runs(self._python_batches(names), rows, start=done, tail=tail):
            yield self._cells(table, last)

    def _arrow_batches(self, names: list[str], rows: int | None) -> Iterator[pa.RecordBatch]:
        block = min(_BLOCK_BYTES * (1 + max(map(len, self.lines)) // 1000), 1 << 26)
        settings = (
            arrow_csv.ReadOptions(
                column_names=names,
                skip_rows=self.start - 1,
                encoding=self.encoding,
                block_size=block,
                use_threads=len(self.source.head) > 1 << 18,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator, quote_char=self.quote or False, newlines_in_values=True
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        with self.source.open() as file:
            if rows:
                yield from arrow_csv.open_csv(file, *settings)
            else:
                yield from arrow_csv.read_csv(file, *settings).to_batches()

    def _python_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with _lines_of(self.source, self.encoding) as file:
            lines = islice(file, self.start - 1, None)
            records = _records(lines, self.separator, self.quote, self.start)
            for rows in batched(self._even_rows(records), 5000):
                columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
                yield pa.RecordBatch.from_arrays(columns, names)

    def _even_rows(self, rows: Iterator[Row]) -> Iterator[list[str]]:
        """Rows as wide as the header. One that may have lost or gained a cell must be a footer."""
        width, footer = len(self.header), self.options.footer
        named = max(j for j, cell in enumerate(self.header, 1) if cell)
        odd: list[Row] = []  # the first row that does not fit, and all after it
        empty_lines = 0
        for row in rows:
            if not row.cells:
                empty_lines += 1
                continue
            if width == 1:  # how a spreadsheet saves the missing values of a lone column
                yield from [[""]] * empty_lines
            empty_lines = 0
            if len(row.cells) == width and not odd:
                yield row.cells
            elif (row := _trimmed(row)).filled and (footer is not None or row.cells[0][:2] != "# "):
                short = len(row.cells) < named and not self.options.short_rows
                if not (odd or short or any(row.cells[width:])):
                    yield row.at(range(width))
                elif len(odd := [*odd, row]) > (TAIL_ROWS if footer is None else footer):
                    raise self._ragged(odd[0])
        for row in odd:
            prose = row.filled < width and any(" " in cell for cell in row.cells)
            if footer is not None or (is_summary(row.cells) and any(map(is_number, row.cells))):
                yield row.at(range(width))
            elif not is_note(row.cells) and (any(map(is_number, row.cells)) or not prose):
                raise self._ragged(odd[0])

    def _ragged(self, row: Row) -> InputError:
        count, width = len(row.cells), len(self.header)
        remedy = "Put quotation marks around any cell that holds the separator"
        if count < width:
            remedy = "Give short_rows=True if it is the last cells that are missing"
        return InputError(
            f"In {self.source.name}, {row} has {count} {'cell' if count == 1 else 'cells'}, but "
            f"the header has {width}. {remedy}; or give footer= for rows to leave out at the end, "
            "or separator= or header= if either was mistaken."
        )

    def _cells(self, table: pa.Table, last: bool) -> Cells:
        """A quotation mark that is never closed makes one cell of all the rows up to the next."""
        cells = Cells(table, last, self.separator)
        for name, column in cells.columns.items() if self.options.quote is None else ():
            if column.type != pa.string() or not _has_line_ends(column):
                continue
            for cell in column.filter(pc.match_substring_regex(column, "[\r\n]"))[
                :1000
            ].to_pylist():
                opening, second, *rest = cell.splitlines()
                parts = (second if rest else opening + second).split(self.separator)
                if len(parts) == len(self.header) and any(map(is_number, parts)):
                    raise InputError(
                        f"In {self.source.name}, the cell of column {name!r} that starts with "
                        f"'\"{opening[:30]}' takes in the rows after it. Close its quotation mark, "
                        'or give quote="" if such marks are ordinary text, or quote=\'"\' if the '
                        "cell is right."
                    )
        return cells


def _has_line_ends(column: pa.ChunkedArray) -> bool:
    texts = (bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _lines_of(source: Source, encoding: str) -> io.TextIOWrapper:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(source.open(), codec, newline="")


def _detect_encoding(source: Source) -> str:
    # Tables are not prose. Rating one character only, the call picks the first that decodes all.
    rating = {"threshold": 100.0, "steps": 1, "chunk_size": 1, "preemptive_behaviour": False}
    match = from_bytes(source.head, cp_isolation=["utf_8", "utf_16", "cp1252"], **rating).best()  # type: ignore[arg-type]
    if match is None:
        raise InputError(
            f"{source.name} is not Excel, Parquet, or text in UTF-8, UTF-16 or Windows-1252. "
            'If it is text, name its encoding, as in encoding="shift_jis".'
        )
    return match.encoding.replace("_", "-")


def _first_lines(file: Iterator[str]) -> list[str]:
    """Enough lines to reach well into the data, however long the lines or the comments above."""
    lines: list[str] = []
    count = characters = 0
    for line in file:
        lines.append(line)
        if count or not line.startswith("#") or len(lines) > 10_000:
            count, characters = count + 1, characters + len(line)
        if count == SAMPLE_ROWS or characters > 1 << 16:
            return lines + list(islice(file, 5))
    return lines


def _records(lines: Iterable[str], separator: str, quote: str, start: int = 1) -> Iterator[Row]:
    """Split lines, the first of which has number `start`, into rows of untrimmed cells."""
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, quotechar=quote or None, skipinitialspace=True)
    number = start
    try:
        for cells in reader:
            yield Row(number, cells)
            number = start + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"Line {number} starts a cell that does not end ({error}). Close its quotation "
            'mark, or give quote="" if such marks are ordinary text.'
        ) from error


def _trimmed(row: Row) -> Row:
    return Row(row.number, [cell.strip(PADDING) for cell in row.cells])


def _find_separator(lines: list[str], quote: str) -> str:
    """The separator that splits most lines alike, the header too, and into the cleanest cells."""
    lines = [line for line in lines if line.strip()]
    merits, text = {}, "".join(lines)
    for separator in (it for it in f"{_SEPARATORS} " if it in text):
        rows = [row.cells for row in _records(lines, separator, quote)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if widths.total() < (min(len(rows) / 2, 2) if len(rows[0]) > 1 else max(len(rows) / 4, 2)):
            continue
        width, count = widths.most_common(1)[0]
        alike = [row for row in rows if len(row) == width][-20:]
        cells = [cell.strip(" ") for row in alike for cell in row[:60]]
        clean = sum(set(_SEPARATORS).isdisjoint(cell) or is_number(cell) for cell in cells)
        numbers = min(sum(map(is_number, row[:60])) for row in alike[len(alike) // 2 :])
        if separator == " " and (numbers < 2 - (count == len(rows)) or clean < len(cells)):
            continue
        merits[separator] = 2 * count >= len(rows), clean / len(cells), count
    # A lone column may have commas or spaces in its numbers.
    if lines and not any(is_word(line.strip('"' + PADDING)) for line in lines[1:]):
        merits = {separator: merit for separator, merit in merits.items() if separator in lines[0]}
    return max(merits, key=merits.__getitem__, default=_NO_SEPARATOR)
