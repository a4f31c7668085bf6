"""A pass over a table: one function of each piece's chunks, wherever the work runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import Any

import pandas as pd

from bayesreg.design.summaries.plans import Plan
from bayesreg.design.summaries.summary import Summary
from bayesreg.streaming.pieces import Reader, Stream
from bayesreg.streaming.workers import Workers

type Chunks = Iterable[pd.DataFrame]


@dataclass(frozen=True)
class Passes:
    stream: Stream
    workers: Workers

    def map[S, T](
        self, function: Callable[[S, Chunks], T], shared: S, columns: Sequence[str]
    ) -> Iterator[T]:
        """function(shared, chunks) for each piece, in order."""
        reader = Reader(columns, self.stream.rows)
        return self.workers.map(_on_piece, (function, shared, reader), self.stream.pieces(reader))

    def map_from_start[S, T](
        self, function: Callable[[S, Chunks], T], shared: S, columns: Sequence[str]
    ) -> Iterator[T]:
        """As `map`, for a caller that may stop early: one piece, and then ever more at a time."""
        reader, count = Reader(columns, self.stream.rows), 1
        pieces = self.stream.pieces(reader)
        for first in pieces:
            some = chain([first], islice(pieces, count - 1))
            yield from self.workers.map(_on_piece, (function, shared, reader), some)
            count *= 32

    def summary(self, plan: Plan) -> Summary:
        """Pieces are merged in order, so the answer does not depend on which worker had which."""
        return reduce(Summary.merge, self.map(Summary.of, plan, plan.columns), Summary(plan))


def _on_piece[S, T](work: tuple[Callable[[S, Chunks], T], S, Reader], piece: Any) -> T:
    function, shared, reader = work
    with reader.chunks(piece) as chunks:
        return function(shared, chunks)
