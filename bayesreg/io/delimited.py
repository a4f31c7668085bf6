"""CSV and its relatives, cut into cells.

Three parsers are tried, each going on from the row where the one before failed: Arrow with the
columns of plain decimals as floats, Arrow with every cell as text, and Python's `csv`, which takes
rows of any length and knows their line numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched, islice

import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from bayesreg.errors import InputError
from bayesreg.io import layout
from bayesreg.io.columns import Cells, Converter
from bayesreg.io.layout import TAIL_ROWS, Row
from bayesreg.io.numerals import PADDING, is_number, is_word, trimmed, within_float
from bayesreg.io.sources import Source

_SEPARATORS = "\t;|,"  # in order of preference: a comma is the likeliest to be part of a cell
_NO_SEPARATOR = "\x1f"
_BLOCK_BYTES = 1 << 20
_PLAIN = re.compile(r"(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?)?").fullmatch
# No code, date or number with a mark between thousands is written so.
_MEASURED = re.compile(r"-?0\.[0-9]|.*\.[0-9]{5}").match


def read_delimited(source: Source, converter: Converter, rows: int | None) -> Iterator[Cells]:
    """Runs of about `rows` rows, or one run of all."""
    try:
        yield from _TextFile(source, converter).runs(rows)
    except UnicodeError as error:
        raise InputError(
            f"Cannot decode {source.name}: {error}. Name its encoding, as in "
            'encoding="cp1252" or encoding="utf-8".'
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {source.name} to its end: {error}.") from error


class _TextFile:
    """`start` is the line of the first row of data, and `lines` are the first from there on."""

    def __init__(self, source: Source, converter: Converter) -> None:
        self.source, self.options = source, (options := converter.options)
        self.encoding = source.encoding or options.encoding or _encoding_of(source)
        top = options.header or 1
        lines = _first_lines(self._lines_from(top))
        if any("\0" in line for line in lines):
            raise InputError(
                f"{source.name} has NUL characters, so it is binary or not in {self.encoding}. "
                'Remove them, or name its encoding, as in encoding="utf-16-le".'
            )
        if "".join(lines[:3]).lstrip().startswith(('{"', "[{", "{\n", "[\n", "<!", "<?x", "<html")):
            raise InputError(f"{source.name} is JSON, XML or HTML. Save it as CSV or Excel.")
        self.quote = '"' if options.quote is None else options.quote
        if options.separator == self.quote:
            raise InputError(f"separator={self.quote!r} is also the quotation mark. Give another.")
        self.separator = options.separator or _find_separator(lines, self.quote)
        sample = [row.trimmed() for row in _records(lines, self.separator, self.quote, top)]
        self.header, body = layout.split_header(sample, options, source.name)
        self.start, self.lines, opening = body[0].number, lines[body[0].number - top :], body[:20]
        # R's `write.table` gives its first column, of distinct row names, no name.
        if (
            all(len(row.cells) == len(self.header) + 1 for row in opening)
            and len({row.cells[0] for row in opening}) == len(opening)
            and any(row.cells[-1] for row in body)
            and (self.lines[0].startswith('"') or self.separator in " \t")
        ):
            self.header = ["", *self.header]
        self.names = layout.column_names(self.header)
        columns = zip(self.names, *(row.at(range(len(self.names))) for row in body), strict=True)
        self.floats = [
            name
            for name, *cells in columns
            if _MEASURED(cells[0]) and all(map(_PLAIN, cells))  # a later cell may be a footer's
            if converter.takes_floats(name) and not is_number(name)  # the header may be repeated
        ]

    def runs(self, rows: int | None) -> Iterator[Cells]:
        parsers = [self._python_batches()]
        padded_quotes = self.quote and f"{self.separator} {self.quote}" in "".join(self.lines)
        if self.separator != " " and len(self.names) > 1 and not padded_quotes:
            parsers.insert(0, self._arrow_batches(rows, []))
            if self.floats:
                parsers.insert(0, self._arrow_batches(rows, self.floats))
        done, tail = 0, TAIL_ROWS + 2 * (self.options.footer or 0)
        for batches in parsers:
            with suppress(pa.ArrowInvalid):
                for table, last in layout.in_runs(batches, rows, start=done, tail=tail):
                    if self.options.quote is None:
                        self._refuse_open_quotes(table)
                    yield Cells(table, last, self.separator)
                    done += len(table)
                return

    def _lines_from(self, number: int) -> Iterator[str]:
        codec = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with io.TextIOWrapper(self.source.open(), codec, newline="") as file:
            yield from islice(file, number - 1, None)

    def _arrow_batches(self, rows: int | None, floats: list[str]) -> Iterator[pa.RecordBatch]:
        types = dict.fromkeys(self.names, pa.string()) | dict.fromkeys(floats, pa.float64())
        settings = (
            arrow_csv.ReadOptions(
                column_names=self.names,
                skip_rows=self.start - 1,
                encoding=self.encoding,
                block_size=min(_BLOCK_BYTES * (1 + max(map(len, self.lines)) // 1000), 1 << 26),
                use_threads=len(self.source.head) > 1 << 18,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quote or False,
                newlines_in_values=len(floats) < len(types),
            ),
            arrow_csv.ConvertOptions(column_types=types, null_values=[""]),
        )
        with self.source.open() as file:
            read = arrow_csv.open_csv if rows else arrow_csv.read_csv
            found = read(file, *settings)
            for part in found if rows else [found]:
                if not all(within_float(part[name]) for name in floats):
                    raise pa.ArrowInvalid("A long whole number may have lost digits.")
                yield from pa.table(part).to_batches()

    def _python_batches(self) -> Iterator[pa.RecordBatch]:
        records = _records(self._lines_from(self.start), self.separator, self.quote, self.start)
        for rows in batched(self._even_rows(records), 5000, strict=False):
            columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
            yield pa.RecordBatch.from_arrays(columns, self.names)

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
            elif (row := row.trimmed()).filled and (footer is not None or row.cells[0][:2] != "# "):
                short = len(row.cells) < named and not self.options.short_rows
                if not (odd or short or any(row.cells[width:])):
                    yield row.at(range(width))
                elif len(odd := [*odd, row]) > (TAIL_ROWS if footer is None else footer):
                    raise self._ragged(odd[0])
        for row in odd:
            has_numbers = any(map(is_number, row.cells))
            prose = row.filled < width and not has_numbers and " " in "".join(row.cells)
            if footer is not None or (has_numbers and layout.is_summary(row.cells)):
                yield row.at(range(width))
            elif not (prose or layout.is_note(row.cells)):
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

    def _refuse_open_quotes(self, table: pa.Table) -> None:
        """A quotation mark that is never closed makes one cell of all the rows up to the next."""
        for name, column in zip(self.names, table.columns, strict=True):
            chunks = column.chunks if column.type == pa.string() else ()
            texts = (bytes(chunk.buffers()[2] or b"") for chunk in chunks)
            if not any(b"\n" in text or b"\r" in text for text in texts):  # faster than a regex
                continue
            text = trimmed(column)
            spanning = text.filter(pc.match_substring_regex(text, "[\r\n]"))
            for cell in spanning[:1000].to_pylist():
                opening, second, *rest = cell.splitlines()
                parts = (second if rest else opening + second).split(self.separator)
                if len(parts) == len(self.header) and any(map(is_number, parts)):
                    raise InputError(
                        f"In {self.source.name}, the cell of column {name!r} that starts with "
                        f"'\"{opening[:30]}' takes in the rows after it. Close its quotation mark, "
                        'or give quote="" if such marks are ordinary text, or quote=\'"\' if the '
                        "cell is right."
                    )


def _encoding_of(source: Source) -> str:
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
        if count == layout.SAMPLE_ROWS or characters > 1 << 16:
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
        fewest = 1 if count == len(rows) else 2  # spaces also split prose
        if separator == " " and (numbers < fewest or clean < len(cells)):
            continue
        merits[separator] = 2 * count >= len(rows), clean / len(cells), count
    # A lone column may have commas or spaces in its numbers.
    if lines and not any(is_word(line.strip('"' + PADDING)) for line in lines[1:]):
        merits = {separator: merit for separator, merit in merits.items() if separator in lines[0]}
    return max(merits, key=merits.__getitem__, default=_NO_SEPARATOR)
