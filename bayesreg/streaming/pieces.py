"""`Stream`: a user's files, frames or Dask collections, in pieces that are worked on apart."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import as_matrix, is_sparse, numbered
from bayesreg.design.columns import as_table, is_frame, pick
from bayesreg.design.limits import MAX_STREAMED_COLUMNS
from bayesreg.design.summaries.plans import CHUNK_CELLS
from bayesreg.design.summaries.summary import add_up
from bayesreg.errors import InputError
from bayesreg.io import sources
from bayesreg.io.columns import Converter
from bayesreg.io.folders import Member, members
from bayesreg.io.formats import TableFormat
from bayesreg.io.options import Options
from bayesreg.io.parquet import footer_of
from bayesreg.io.reading import file_chunks
from bayesreg.io.sizes import cells_in_a_row, exceeds
from bayesreg.io.sources import open_source
from bayesreg.streaming.workers import Workers, is_lazy

type Chunks = Iterable[pd.DataFrame]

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
class Stream:
    """`data` is anything that `fit_stream` takes. It can be gone through any number of times."""

    data: Any
    options: Options
    rows: int | None
    workers: Workers

    def __post_init__(self) -> None:
        if isinstance(self.data, Iterator) or (isinstance(self.data, str) and self.data == "-"):
            raise InputError(
                "A streamed table is read more than once, and an iterator, an open file or "
                "standard input cannot be. Give a path, or a function that returns the chunks."
            )

    def sum(self, function: Callable[[pd.DataFrame], Any], columns: Sequence[str]) -> Any:
        """Of function(chunk), added in order, so that it does not depend on who did which."""
        reader, work = _Reader(self.options, self.rows, columns), partial(_sum, function)
        return add_up(self.workers.map(reader.apply, work, reader.pieces(self.data), add_up))

    def map[T](self, function: Callable[[Chunks], T], columns: Sequence[str]) -> Iterator[T]:
        """Of each piece's chunks, for a caller that stops early: one piece, then ever more."""
        reader, count = _Reader(self.options, self.rows, columns), 1
        pieces = reader.pieces(self.data)
        for first in pieces:
            some = chain([first], islice(pieces, count - 1))
            yield from self.workers.map(reader.apply, function, some)
            count *= 32


def _sum(function: Callable[[pd.DataFrame], Any], chunks: Chunks) -> Any:
    return add_up(map(function, chunks))


@dataclass(frozen=True)
class _FilePart:
    """A piece whose chunks are `read` where they are worked on. Refusals give the file's name."""

    name: str
    read: Callable[[], Chunks]


@dataclass(frozen=True)
class _Reader:
    """Takes these `columns` (none means all), so many `rows` at a time."""

    options: Options
    rows: int | None
    columns: Sequence[str]

    def pieces(self, data: Any) -> Iterator[Any]:
        """Each is a `_FilePart`, a frame, or a `dask.delayed` frame."""
        if isinstance(data, str | os.PathLike):
            yield from self._files(data)
        elif is_lazy(data) and hasattr(type(data), "key"):  # a delayed frame
            yield data
        elif is_lazy(data) and hasattr(data, "columns"):
            wanted = [name for name in data.columns if str(name) in self.columns]
            yield from (data[wanted] if wanted else data).to_delayed()
        elif is_frame(data):
            yield from self._slices(data)
        elif isinstance(data, tuple) and len(data) == 2 and _is_matrix(data[0]):
            yield from _arrays(*data, self._size)
        elif callable(data):
            yield from self.pieces(data())
        elif isinstance(data, Iterable) and not _is_matrix(data):
            for part in data:
                yield from self.pieces(part)
        else:
            raise InputError(
                f"Cannot stream a {type(data).__name__}. Give a file, a folder, a DataFrame, a "
                "pair (X, y) of arrays, a list of those, or a function that returns them."
            )

    def apply[T](self, function: Callable[[Chunks], T], piece: Any) -> T:
        if not isinstance(piece, _FilePart):
            return function(self._slices(piece))
        try:
            return function(piece.read())
        except InputError as error:
            if piece.name in str(error):
                raise
            raise InputError(f"In {piece.name}: {error}") from None

    def _size(self, width: float) -> int:
        return self.rows or int(np.clip(CHUNK_CELLS / max(width, 1), 1_000, _MOST_ROWS))

    def _slices(self, frame: Any) -> Chunks:
        table = pick(as_table(frame), self.columns) if self.columns else as_table(frame)
        size = self._size(table.shape[1])
        return (table.iloc[start : start + size] for start in range(0, len(table), size))

    def _files(self, path: Any) -> Iterator[_FilePart]:
        converter = Converter(self.options, TableFormat())
        for file in members(path):
            source = open_source(file.path, streaming=True)
            width = cells_in_a_row(source)
            if not source.is_parquet:  # text can only be read in order, and so is read here
                for table in file_chunks(file, converter, self.columns, self._size(width)):
                    yield _FilePart("" if file.alone else source.name, partial(self._slices, table))
                continue
            # Workers have working folders of their own.
            file = file._replace(path=Path(file.path).expanduser().absolute())
            footer = footer_of(source)
            share = max(self._size(width) / max(footer.num_rows, 1), 1 / _MOST_PIECES_OF_A_FILE)
            every = range(footer.num_row_groups)
            for groups in batched(every, math.ceil(share * len(every)) or 1, strict=False):
                if count := sum(footer.row_group(k).num_rows for k in groups):
                    read = partial(self._row_groups, file, [*groups], converter.row, width)
                    yield _FilePart(str(file.path), read)
                    converter.row += count

    def _row_groups(self, file: Member, groups: list[int], start: int, width: float) -> Chunks:
        size = self._size(len(self.columns) or width)
        converter = Converter(self.options, TableFormat(), start)
        return file_chunks(file, converter, self.columns, size, groups=groups)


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
