"""A user's files, frames or Dask collections, cut into pieces that can be worked on apart."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import as_matrix, is_sparse, numbered
from bayesreg.design.columns import as_table, is_frame, pick
from bayesreg.design.limits import MAX_STREAMED_COLUMNS
from bayesreg.design.summaries.plans import CHUNK_CELLS
from bayesreg.errors import InputError
from bayesreg.io import sources
from bayesreg.io.columns import Converter
from bayesreg.io.folders import Member, members
from bayesreg.io.formats import TableFormat
from bayesreg.io.options import Options
from bayesreg.io.parquet import footer_of
from bayesreg.io.reading import file_chunks
from bayesreg.io.sizes import cells_in_a_row, exceeds
from bayesreg.io.sources import Source, open_source
from bayesreg.streaming.workers import is_lazy

_MOST_ROWS = 200_000
# Each piece of a Parquet file reads the footer again, which grows with the file.
_MOST_PIECES_OF_A_FILE = 128
# From this size on, streaming is about as fast as a fit in memory.
_WORTH_STREAMING = 500_000_000


def is_large(source: Any) -> bool:
    """Whether a file or folder is better streamed than read whole."""
    with suppress(InputError):
        if exceeds(source, sources.most_bytes()):
            return True
        if exceeds(source, _WORTH_STREAMING):
            first = open_source(members(source)[0].path, streaming=True)
            return cells_in_a_row(first) <= MAX_STREAMED_COLUMNS
    return False


@dataclass(frozen=True)
class _RowGroups:
    """Part of a Parquet file, which is read where it is worked on."""

    file: Member
    options: Options
    groups: list[int]
    start: int
    width: int


@dataclass(frozen=True)
class _Text:
    """Rows of a text file, which can only be read in order."""

    table: pd.DataFrame
    name: str


@dataclass(frozen=True)
class Reader:
    """Which `columns` to take from a piece (none means all), and how many `rows` at a time."""

    columns: Sequence[str]
    rows: int | None

    def size(self, width: float) -> int:
        return self.rows or int(np.clip(CHUNK_CELLS / max(width, 1), 1_000, _MOST_ROWS))

    @contextmanager
    def chunks(self, piece: Any) -> Iterator[Iterator[pd.DataFrame]]:
        """The piece's rows. A refusal of them gains the name of their file."""
        name = str(piece.file.path) if isinstance(piece, _RowGroups) else ""
        name = piece.name if isinstance(piece, _Text) else name
        try:
            yield self._chunks(piece)
        except InputError as error:
            if name in str(error):
                raise
            raise InputError(f"In {name}: {error}") from None

    def _chunks(self, piece: Any) -> Iterator[pd.DataFrame]:
        if isinstance(piece, _RowGroups):
            size = self.size(len(self.columns) or piece.width)
            converter = Converter(piece.options, TableFormat(), piece.start)
            yield from file_chunks(piece.file, converter, self.columns, size, groups=piece.groups)
        else:
            yield from self.slices(piece.table if isinstance(piece, _Text) else piece)

    def slices(self, frame: Any) -> Iterator[pd.DataFrame]:
        table = pick(as_table(frame), self.columns) if self.columns else as_table(frame)
        size = self.size(table.shape[1])
        return (table.iloc[start : start + size] for start in range(0, len(table), size))


@dataclass(frozen=True)
class Stream:
    """`data` is anything that `fit_stream` takes. It can be gone through any number of times."""

    data: Any
    options: Options
    rows: int | None

    @property
    def is_lazy(self) -> bool:
        """Whether it holds a Dask collection."""
        return any(map(is_lazy, self.data if isinstance(self.data, list | tuple) else [self.data]))

    def pieces(self, reader: Reader) -> Iterator[Any]:
        if isinstance(self.data, Iterator) or (isinstance(self.data, str) and self.data == "-"):
            raise InputError(
                "A streamed table is read more than once, and an iterator, an open file or "
                "standard input cannot be. Give a path, or a function that returns the chunks."
            )
        return self._pieces(self.data, reader)

    def _pieces(self, data: Any, reader: Reader) -> Iterator[Any]:
        if isinstance(data, str | os.PathLike):
            yield from self._files(data, reader)
        elif is_lazy(data) and hasattr(type(data), "key"):  # a delayed frame
            yield data
        elif is_lazy(data) and hasattr(data, "columns"):
            wanted = [name for name in data.columns if str(name) in reader.columns]
            yield from (data[wanted] if wanted else data).to_delayed()
        elif is_frame(data):
            yield from reader.slices(data)
        elif isinstance(data, tuple) and len(data) == 2 and _is_matrix(data[0]):
            yield from _arrays(*data, reader.size)
        elif callable(data):
            yield from self._pieces(data(), reader)
        elif isinstance(data, Iterable) and not _is_matrix(data):
            for part in data:
                yield from self._pieces(part, reader)
        else:
            raise InputError(
                f"Cannot stream a {type(data).__name__}. Give a file, a folder, a DataFrame, a "
                "pair (X, y) of arrays, a list of those, or a function that returns them."
            )

    def _files(self, path: Any, reader: Reader) -> Iterator[Any]:
        converter = Converter(self.options, TableFormat())
        for file in members(path):
            source = open_source(file.path, streaming=True)
            if source.is_parquet:
                for piece, count in self._row_groups(file, source, converter.row, reader):
                    yield piece
                    converter.row += count
                continue
            size = reader.size(cells_in_a_row(source))
            for table in file_chunks(file, converter, reader.columns, size):
                yield _Text(table, "" if file.alone else source.name)

    def _row_groups(
        self, file: Member, source: Source, start: int, reader: Reader
    ) -> Iterator[tuple[_RowGroups, int]]:
        footer = footer_of(source)
        least = max(reader.size(footer.num_columns), footer.num_rows / _MOST_PIECES_OF_A_FILE)
        # Workers have working folders of their own.
        file = file._replace(path=Path(file.path).expanduser().absolute())
        groups, count = [], 0
        for group in range(footer.num_row_groups):
            groups.append(group)
            count += footer.row_group(group).num_rows
            if count >= least or (count and group == footer.num_row_groups - 1):
                yield _RowGroups(file, self.options, groups, start, footer.num_columns), count
                groups, start, count = [], start + count, 0


def _is_matrix(data: Any) -> bool:
    return hasattr(data, "ndim") and not hasattr(data, "columns")


def _arrays(X: Any, y: Any, size: Callable[[float], int]) -> Iterator[Any]:
    y = y if is_lazy(y) else np.asarray(y)
    if X.ndim != 2 or y.ndim != 1 or abs(X.shape[0] - y.shape[0]) > 0:
        raise InputError(
            f"X has shape {X.shape} and y {y.shape}. Give a matrix, and one response for each row."
        )
    if not (is_lazy(X) or is_lazy(y)):
        step, X = size(X.shape[1]), X.tocsr() if is_sparse(X) else X
        for start in range(0, len(y), step):
            yield _as_frame(X[start : start + step], y[start : start + step], start)
        return
    import dask.array

    if np.isnan(X.shape[0] + y.shape[0]):
        raise InputError(
            "The lengths of the arrays' chunks are unknown, so their rows cannot be paired. "
            "Call compute_chunk_sizes() on both, or give the Dask DataFrame itself."
        )
    X = dask.array.asarray(X).rechunk({1: -1})
    y = dask.array.asarray(y).rechunk((X.chunks[0],))
    starts = np.cumsum([0, *X.chunks[0][:-1]]).tolist()
    for block in zip(X.to_delayed()[:, 0], y.to_delayed(), starts, strict=True):
        yield dask.delayed(_as_frame)(*block)


def _as_frame(X: Any, y: np.ndarray, start: int) -> pd.DataFrame:
    matrix = as_matrix(X.toarray() if is_sparse(X) else X, "X")
    index = pd.RangeIndex(start, start + len(y))
    return pd.DataFrame(matrix, index, numbered("x", matrix.shape[1]), copy=False).assign(y=y)
