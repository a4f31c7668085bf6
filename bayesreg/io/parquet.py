"""Parquet files, which bring their own types."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from bayesreg.errors import InputError, require_columns
from bayesreg.io.columns import Cells
from bayesreg.io.layout import in_runs
from bayesreg.io.options import Options
from bayesreg.io.sources import Source

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@contextmanager
def _opened(source: Source, *, buffer: int = 0) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(source.open(), pre_buffer=False, buffer_size=buffer) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {source.name} as Parquet: {error} Export it again."
        ) from error


def footer_of(source: Source) -> Any:
    with _opened(source) as file:
        return file.metadata


def read_parquet(
    source: Source,
    options: Options,
    columns: Sequence[str],
    rows: int | None,
    groups: Sequence[int] | None,
) -> Iterator[Cells]:
    """Runs of about `rows` rows of the row `groups`, or one run of all; of `columns` if given."""
    # Without a buffer Arrow would load a whole row group, which may be the whole file.
    with _opened(source, buffer=1 << 16 if rows else 0) as file:
        names = [it for it in file.schema_arrow.names if not _PANDAS_INDEX.fullmatch(it)]
        require_columns(columns, names)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{source.name} has two columns called {twice!r}. Rename one.")
        names = list(dict.fromkeys(columns)) or names
        batches = file.iter_batches(rows, groups, names) if rows else ()
        for table, last in in_runs(batches, rows) if rows else [(file.read(names), True)]:
            plain = [_plain(name, table[name], options) for name in names]
            yield Cells(pa.Table.from_arrays(plain, names), last, "parquet")


def _plain(name: str, column: pa.ChunkedArray, options: Options) -> pa.ChunkedArray:
    """Text as one type, and decimals as floats. Categories keep their order."""
    kind = column.type
    is_text = pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    if is_text or name in options.text or name in options.lowercase:
        return column.cast(pa.string())
    if pa.types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if pa.types.is_dictionary(kind) and (options.missing or name in options.numeric):
        return _plain(name, column.cast(kind.value_type), options)
    return column
