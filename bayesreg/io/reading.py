"""`read_table` and `read_chunks`: from a file of any kind to DataFrames."""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.errors import InputError, require_columns
from bayesreg.io import sources
from bayesreg.io.columns import Cells, Converter, is_numeric
from bayesreg.io.delimited import read_delimited
from bayesreg.io.folders import Member, members
from bayesreg.io.formats import TableFormat
from bayesreg.io.layout import TotalRows, without_blanks_and_notes
from bayesreg.io.numerals import trimmed, within_float
from bayesreg.io.options import Options, as_texts
from bayesreg.io.parquet import read_parquet
from bayesreg.io.sizes import cells_in_a_row, exceeds
from bayesreg.io.workbooks import read_workbook

# However short the chunks, what a column of text holds is judged on this many rows, or cells.
_LEAST_RUN = 10_000
_MOST_CELLS = 10_000_000


def read_table(
    source: Any, columns: Sequence[str] | None = None, *, like: Any = None, **options: Any
) -> pd.DataFrame:
    """Read CSV, TSV, Excel or Parquet, as people and programs save them, into a DataFrame.

    `source` is a file, a folder of files with the same columns, "-" for standard input, or an open
    file. `columns` picks some columns. A table too large for memory is refused: see `fit_stream`.
    Titles, blank rows, notes and totals are left out. A column is numeric if every cell is a
    number or missing; otherwise it stays text, for `Design.from_formula` to judge if it is used.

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
    like: a fit, whose own table settles the decimal mark, the labels and the missing values.
    """
    converter, wanted = _converter(options, like), as_texts(columns)
    if exceeds(source, sources.most_bytes(), wanted):
        raise sources.too_large(str(source))
    files = members(source)
    parts = [(file, it) for file in files for it in file_chunks(file, converter, wanted, None)]
    if not parts:
        raise sources.NoRowsError(f"There are no rows of data in {source}.")
    (first, table), *others = parts
    for file, frame in others:
        if odd := set(frame.columns) ^ set(table.columns):
            raise InputError(
                f"Only one of {first.path} and {file.path} has the column {min(odd)!r}. "
                "Give all the files of a folder the same columns."
            )
    if others:
        table = pd.concat([frame for _, frame in parts], ignore_index=True).infer_objects()
        table = table.astype({name: "category" for name in first.constants if name in table})
        table.attrs = others[-1][1].attrs
    return table


def read_chunks(
    source: Any,
    columns: Sequence[str] | None = None,
    rows: int = 100_000,
    *,
    like: Any = None,
    **options: Any,
) -> Iterator[pd.DataFrame]:
    """Read a table of any length in DataFrames of at most `rows` rows, as `read_table` would.

    The index runs on from chunk to chunk, and the types are float64, "boolean" and "str". A
    column's first cells decide which, and a later cell that does not fit raises an `InputError`.
    """
    settings = _converter(options, like), as_texts(columns), checked_rows(rows)
    return (it for file in members(source) for it in file_chunks(file, *settings, uniform=True))


def checked_rows(rows: Any) -> int:
    if not isinstance(rows, numbers.Integral) or rows < 1:
        raise InputError(f"rows={rows!r} cannot be used. Give a whole number, 1 or more.")
    return int(rows)


def _converter(options: dict[str, Any], like: Any) -> Converter:
    trained = getattr(getattr(like, "design", like), "table_format", None)
    if like is not None and trained is None:
        raise InputError(f"like= takes a fit or a design, not a {type(like).__name__}.")
    return Converter(Options.from_keywords(options), trained or TableFormat())


def file_chunks(
    file: Member,
    converter: Converter,
    wanted: Sequence[str],
    rows: int | None,
    *,
    groups: Sequence[int] | None = None,
    uniform: bool = False,
) -> Iterator[pd.DataFrame]:
    """One file, or some row `groups` of it, whole or by `rows`. The index is `converter.row` on.

    With `uniform`, numbers become floats and categories text, so that all chunks agree in type.
    """
    source = sources.open_source(file.path, streaming=rows is not None)
    own = [name for name in wanted if name not in file.constants]
    # Programs that write a folder leave files without rows in it.
    with nullcontext() if file.alone else suppress(sources.NoRowsError):
        for table in _tables(source, converter, own, rows, groups):
            if uniform:
                table = pa.Table.from_arrays([*map(_uniform, table.columns)], table.column_names)
            nullable = rows or any(it.null_count for it in table.columns if it.type == pa.bool_())
            types = {pa.bool_(): pd.BooleanDtype()} if nullable else {}
            attrs = converter.format().to_attrs()
            for start in range(0, len(table), rows or len(table) or 1):
                part = table.slice(start, rows)
                frame = part.to_pandas(use_threads=len(part) > _LEAST_RUN, types_mapper=types.get)
                frame.index = pd.RangeIndex(converter.row, converter.row + len(frame))
                frame.attrs, converter.row = attrs, frame.index.stop
                yield file.completed(frame, wanted)


def _uniform(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    exact = pa.types.is_integer(column.type) and not within_float(column)
    return column.cast(pa.float64()) if is_numeric(column) and not exact else column


def _tables(
    source: sources.Source,
    converter: Converter,
    wanted: Sequence[str],
    rows: int | None,
    groups: Sequence[int] | None,
) -> Iterator[pa.Table]:
    """Cut the source into cells, leave out the rows that are not data, and convert the rest."""
    options, totals, names = converter.options, TotalRows(converter), list[str]()
    converter.source, named = source.name, [*wanted, *converter.given.named_columns]
    if source.is_parquet:
        runs = read_parquet(source, options, named if wanted else (), rows, groups)
    else:
        rows = rows and max(rows, min(_LEAST_RUN, int(_MOST_CELLS / cells_in_a_row(source))))
        runs = (read_workbook if source.is_workbook else read_delimited)(source, converter, rows)
        runs = (without_blanks_and_notes(it, options.footer) for it in runs)
    for cells in (it for it in runs if len(it.table)):
        if not names:
            names = [name for name in cells.table.column_names if not _is_blank(cells, name)]
            require_columns(named, names)
            names = list(dict.fromkeys(wanted)) or names
        as_it_is = source.is_parquet or options.footer is not None
        yield (converter if as_it_is else totals).convert(cells, names)
    if not names:
        raise sources.NoRowsError(f"There are no rows of data in {source.name}.")


def _is_blank(cells: Cells, name: str) -> bool:
    """Whether a column has neither a name nor a cell."""
    unnamed = name.startswith("Unnamed: ")
    return unnamed and not any(trimmed(cells.table[name].cast(pa.string())).unique().to_pylist())
