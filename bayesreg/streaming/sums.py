"""Sums over the rows of a streamed design, each in one pass."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.rows import Rows
from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.r_factors import RFactor, merge_factors
from bayesreg.errors import InputError
from bayesreg.posterior import DOUBTFUL
from bayesreg.streaming.passes import Chunks, Passes

# The first rows of an array of the criteria's terms.
LOO, WAIC, P_LOO, P_WAIC, PLUG_IN = range(5)


def sum_over(design: StreamedDesign, passes: Passes, function: Callable, shared: Any) -> Any:
    """Of function(shared, rows). It refuses other rows than those that were summarised."""
    sums, qr = None, design.qr
    for part in passes.map(_sum_of_piece, (design, function, shared), design.summary.plan.columns):
        sums = _added(sums, part)
    n, responses, total = sums or (0, 0, None)
    if n != design.n:
        raise other_rows(f"The data have {n:,} usable rows and the summary {design.n:,}")
    size = qr.weight * abs(qr.center[-1]) + qr.weight**0.5 * qr.lengths[-1]
    if abs(responses - qr.weight * qr.center[-1]) > 1e-10 * size:
        raise other_rows()
    return total


def _sum_of_piece(work: tuple[StreamedDesign, Callable, Any], chunks: Chunks) -> tuple | None:
    """The number of rows, the weighted sum of their targets, and the function's sum."""
    (design, function, shared), sums = work, None
    for rows in design.encode_chunks(chunks):
        own = len(rows), np.sum(rows.target / rows.variances), function(shared, rows)
        sums = _added(sums, own)
    return sums


def _added(ours: tuple | None, theirs: tuple | None) -> tuple | None:
    return tuple(map(operator.add, ours, theirs)) if ours and theirs else ours or theirs


def other_rows(how: str = "The data have other values than those summarised") -> InputError:
    return InputError(f"{how}. Every pass needs the very same rows: give all of them, unchanged.")


@dataclass(frozen=True)
class Scores:
    """The criteria's terms of some rows. `qr` and `doubtful` leave out those whose LOO is NaN.

    others: any further sums.
    tables: each row's LOO and WAIC, if they were asked for.
    """

    qr: RFactor | None
    doubtful: int
    missing: int
    others: Any = 0
    tables: list[pd.DataFrame] = field(default_factory=list)

    @classmethod
    def of(cls, terms: np.ndarray, rows: Rows, keep: bool, others: Any = 0) -> "Scores":
        missing = np.isnan(terms[LOO])
        known = terms[:, ~missing] if missing.any() else terms
        doubtful = int(np.count_nonzero(known[P_WAIC] > DOUBTFUL))
        tables = [pd.DataFrame(terms[:P_LOO].T, rows.index, ["loo", "waic"])] if keep else []
        qr = RFactor.of(known.T) if known.size else None
        return cls(qr, doubtful, int(missing.sum()), others, tables)

    def __add__(self, other: "Scores") -> "Scores":
        _, *sums = zip(vars(self).values(), vars(other).values(), strict=True)
        return Scores(merge_factors([self.qr, other.qr]), *(a + b for a, b in sums))
