"""`Summary`: all that a fit needs of a table's rows, in a size that does not grow with them."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from bayesreg.design.ranges import Ranges, column_ranges, joined
from bayesreg.design.samples import Losses
from bayesreg.design.summaries.frames import Frame, summarize_batch
from bayesreg.design.summaries.plans import CompleteRows, Plan, sift
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.display import Displayed, Part
from bayesreg.errors import InputError

SAMPLE_ROWS = 2_000


def random_keys(batch: CompleteRows, values: np.ndarray) -> np.ndarray:
    """A uniform number for each row: the same for the same rows, wherever they are computed."""
    seed = zlib.crc32(values.tobytes(), zlib.crc32(repr(batch.columns.index[0]).encode()))
    return np.random.default_rng(seed).random(len(batch))


@dataclass(frozen=True, eq=False)
class Sums:
    """Of one row or more.

    extremes: the least and the greatest value of the column from which the response is made.
    sample: the rows with the lowest `keys`, which are a random sample of all, for plots.
    """

    n: int
    log_weights: float
    frame: Frame
    qr: RFactor
    extremes: np.ndarray
    sample: pd.DataFrame
    keys: np.ndarray
    ranges: Ranges

    @classmethod
    def of(cls, plan: Plan, batch: CompleteRows) -> "Sums":
        frame, qr = summarize_batch(plan, batch)
        columns, original = batch.columns, plan.original(batch)
        keys = random_keys(batch, np.append(qr.center, frame.origin))
        chosen = _lowest(keys)
        log_weights = 0.0 if batch.weights is None else float(np.log(batch.weights).sum())
        extremes = np.array([original.min(), original.max()])
        return cls(
            len(batch),
            log_weights,
            frame,
            qr,
            extremes,
            columns.table.take(chosen),
            keys[chosen],
            column_ranges(columns),
        )

    def merged(self, other: "Sums") -> "Sums":
        frame = self.frame.joined(other.frame)
        qr = self.frame.carry(self.qr, frame).merged(other.frame.carry(other.qr, frame))
        ends, keys = np.append(self.extremes, other.extremes), np.append(self.keys, other.keys)
        chosen = _lowest(keys)
        return Sums(
            self.n + other.n,
            self.log_weights + other.log_weights,
            frame,
            qr,
            np.array([ends.min(), ends.max()]),
            pd.concat([self.sample, other.sample]).take(chosen),
            keys[chosen],
            joined(self.ranges, other.ranges),
        )


def _lowest(keys: np.ndarray) -> np.ndarray:
    return np.sort(np.argpartition(keys, min(SAMPLE_ROWS, len(keys) - 1))[:SAMPLE_ROWS])


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Displayed):
    """Made by `summarize`, and fitted by `fit_stream`. It holds a QR factor of the rows."""

    plan: Plan
    losses: Losses = Losses()  # noqa: RUF009
    sums: Sums | None = None

    @classmethod
    def of(cls, plan: Plan, chunks: Iterable[pd.DataFrame]) -> "Summary":
        return reduce(cls._with_chunk, chunks, cls(plan))

    @property
    def n(self) -> int:
        """The rows in use."""
        return 0 if self.sums is None else self.sums.n

    def merge(self, other: "Summary") -> "Summary":
        """The summary of the rows of both. Rows that are in both count twice."""
        if not isinstance(other, Summary):
            raise InputError(
                f"A summary merges with a summary, not a {type(other).__name__}. To add rows, "
                "use summarize(summary, rows)."
            )
        if differences := self.plan.differences(other.plan):
            raise InputError(
                f"The summaries differ in their {' and '.join(differences)}. To add rows on the "
                "terms of one of them, use summarize(summary, rows)."
            )
        return replace(self, losses=self.losses + other.losses)._with(other.sums)

    def _with_chunk(self, chunk: pd.DataFrame) -> "Summary":
        losses, batches = sift(chunk, self.plan.columns, self.plan.given)
        parts = (Sums.of(self.plan, batch) for batch in batches)
        return reduce(Summary._with, parts, replace(self, losses=self.losses + losses))

    def _with(self, sums: Sums | None) -> "Summary":
        both = self.sums and sums and self.sums.merged(sums)
        return replace(self, sums=both or self.sums or sums)

    def _parts(self) -> list[Part]:
        headline = f"Summary of {self.n:,} rows for {' '.join(self.plan.formula.split())}"
        return [headline, *self.plan.cautions, *self.losses.notes(), *self.plan.remarks]
