"""`read_table` and `read_chunks`: from a file of any kind to DataFrames."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.data.tables.cells import Cells, is_numeric
from bayesreg.data.tables.columns import Columns
from bayesreg.data.tables.delimited import read_delimited
from bayesreg.data.tables.folders import Member, members
from bayesreg.data.tables.margins import without_margins
from bayesreg.data.tables.names import require_columns
from bayesreg.data.tables.options import Options, as_texts
from bayesreg.data.tables.sizes import cells_in_a_row, require_room
from bayesreg.data.tables.sources import NoRowsError, Source, open_source
from bayesreg.data.tables.totals import Totals
from bayesreg.errors import InputError

# However short the chunks, what a column of text holds is judged on this many rows, or cells.
_LEAST_RUN = 10_000
_MOST_CELLS = 10_000_000


def read_table(source: Any, columns: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
    """Read CSV, TSV, Excel or Parquet, as people and programs save them, into a DataFrame.

    `source` is a file, a folder of files with the same columns, "-" for standard input, or an open
    file. `columns` picks some columns. A table too large for memory is refused: see `fit_stream`.
    Titles, blank rows, notes and totals are left out. A column is numeric if every cell is a
    number or a gap; otherwise it stays text, for `Design.from_formula` to judge if it is used.

    The rest is worked out from the file, and an `InputError` asks for what it leaves open:

    separator: one character, "tab" or "space".
    decimal, thousands: "." or ","; either settles the other.
    quote: the quotation mark, or "" for none.
    encoding: for text that is not UTF-8, UTF-16 or Windows-1252.
    sheet: a name, or a number from 1.
    header: the line of the column names, from 1. With 0 there is none, and they are x1, x2, ...
    skip, footer: how many rows to leave out under the header, and at the end.
    short_rows: True if rows may leave out their last cells.
    missing: more spellings of a missing value.
    text, numeric, lowercase: columns to keep as written, read as numbers, or put in lower case.
    """
    settings, wanted = Options.from_keywords(options), as_texts(columns)
    require_room(source, wanted)
    files, frames = [], []
    for file in members(source):
        with file.may_be_empty():
            frames.append(_read_whole(file, settings, wanted))
            files.append(file)
    if not frames:
        raise NoRowsError(f"There are no rows of data in {source}.")
    for file, frame in zip(files, frames, strict=True):
        if odd := set(frame.columns) ^ set(frames[0].columns):
            raise InputError(
                f"Only one of {files[0].path} and {file.path} has the column {min(odd)!r}. "
                "Give all the files of a folder the same columns."
            )
    if len(frames) == 1:
        return frames[0]
    table = pd.concat(frames, ignore_index=True)
    return table.astype({name: "category" for name in files[0].constants if name in table})


def _read_whole(file: Member, options: Options, wanted: Sequence[str]) -> pd.DataFrame:
    stored = [name for name in wanted if name not in file.constants]
    (table,) = _tables(open_source(file.path, streaming=False), options, stored, None)
    frame = table.to_pandas(use_threads=len(table) > _LEAST_RUN)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and column.type == pa.bool_():
            frame[name] = frame[name].astype("boolean")
    return file.completed(frame, wanted)


def read_chunks(
    source: Any, columns: Sequence[str] | None = None, rows: int = 100_000, **options: Any
) -> Iterator[pd.DataFrame]:
    """Read a table of any length in DataFrames of at most `rows` rows, as `read_table` would.

    The index runs on from chunk to chunk, and the types agree: float64, "boolean" and "str".
    The first rows decide them, and a later cell that does not fit raises an `InputError`.
    """
    rows = checked_rows(rows)
    return _chunks(members(source), Options.from_keywords(options), as_texts(columns), rows)


def checked_rows(rows: Any) -> int:
    if not isinstance(rows, numbers.Integral) or rows < 1:
        raise InputError(f"rows={rows!r} cannot be used. Give a whole number, 1 or more.")
    return int(rows)


def _chunks(
    files: Sequence[Member], options: Options, wanted: Sequence[str], rows: int
) -> Iterator[pd.DataFrame]:
    done = 0
    for file in files:
        for frame in file_chunks(file, options, wanted, rows, done, uniform=True):
            done += len(frame)
            yield frame


def file_chunks(
    file: Member,
    options: Options,
    wanted: Sequence[str],
    rows: int,
    start: int,
    *,
    groups: Sequence[int] | None = None,
    uniform: bool = False,
) -> Iterator[pd.DataFrame]:
    """One file, or some row groups of it, with an index from `start` on.

    With `uniform`, numbers become floats and categories text, so that all chunks agree in type.
    """
    source = open_source(file.path, streaming=True)
    stored = [name for name in wanted if name not in file.constants]
    least = 0 if source.is_parquet else min(_LEAST_RUN, int(_MOST_CELLS / cells_in_a_row(source)))
    with file.may_be_empty():
        for table in _tables(source, options, stored, max(rows, least), groups):
            if uniform:
                table = table.cast(pa.schema(map(_uniform, table.schema)), safe=False)
            for first in range(0, len(table), rows):
                frame = table.slice(first, rows).to_pandas(
                    types_mapper={pa.bool_(): pd.BooleanDtype()}.get
                )
                frame.index = pd.RangeIndex(start, start := start + len(frame))
                yield file.completed(frame, wanted)


def _uniform(field: pa.Field) -> pa.Field:
    if pa.types.is_dictionary(field.type):
        field = field.with_type(field.type.value_type)
    return field.with_type(pa.float64()) if is_numeric(field) else field


def _tables(
    source: Source,
    options: Options,
    wanted: Sequence[str],
    rows: int | None,
    groups: Sequence[int] | None = None,
) -> Iterator[pa.Table]:
    """Cut the source into cells, leave out the rows that are not data, and convert the rest."""
    typed = source.is_parquet
    converter = Columns(options, source.name, typed=typed)
    totals = Totals(source.name)
    names: list[str] = []
    for cells in _cells(source, options, wanted, rows, groups):
        if not typed:
            cells = without_margins(cells, options.footer, source.name)
        if not len(cells):
            continue
        if not names:
            names = [name for name in cells.columns if not _is_blank(cells, name)]
            require_columns([*wanted, *options.named_columns], names)
            names = list(dict.fromkeys(wanted)) or names
        table = converter.convert(cells, names)
        yield table if typed or options.footer is not None else totals.leave_out(table, cells)
    if not names:
        raise NoRowsError(f"There are no rows of data in {source.name}.")


def _cells(
    source: Source,
    options: Options,
    wanted: Sequence[str],
    rows: int | None,
    groups: Sequence[int] | None,
) -> Iterator[Cells]:
    if source.is_parquet:
        from bayesreg.data.tables.parquet import read_parquet

        return read_parquet(source, options, wanted, rows, groups)
    if source.is_workbook:
        from bayesreg.data.tables.workbooks import read_workbook

        return iter([read_workbook(source, options)])
    return read_delimited(source, options, rows)


def _is_blank(cells: Cells, name: str) -> bool:
    """Whether a column has neither a name nor a cell."""
    if not name.startswith("Unnamed: "):
        return False
    if name in cells.levels:
        return pc.all(pc.equal(cells.levels[name], "")).as_py()
    return cells.columns[name].null_count == len(cells)
