"""All that the response contributes to a ridge fit, in O(rank) numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The response in the coordinates of `Factors`. Nothing here grows with the rows.

    n: rows, or the sum of fractional counts.
    m: that, less the unpenalised directions and the intercept.
    s: (r,) singular values of the penalised columns.
    coordinates: (r + q,) Uᵀy, penalised directions first.
    rss0: residual sum of squares of least squares; exactly 0 where y lies in the span.
    intercept: weighted mean of y, or 0 if the design has no intercept.
    intercept_variance: its variance over σε².
    log_volume: ½ Σ log(weight) − ½ log det of the unpenalised columns' cross-product.
    log_weights: Σ log(weight).

    For k responses, `coordinates`, `rss0` and `intercept` have a first axis of length k.
    """

    n: float
    m: float
    s: np.ndarray
    coordinates: np.ndarray
    rss0: Any
    intercept: Any
    intercept_variance: float
    log_volume: float
    log_weights: float

    @property
    def r(self) -> int:
        return len(self.s)

    @property
    def z(self) -> np.ndarray:
        """Coordinates of y along the penalised directions."""
        return self.coordinates[..., : self.r]

    @cached_property
    def squares(self) -> np.ndarray:
        """s², followed by infinity for each unpenalised direction, which no penalty shrinks."""
        return np.concatenate([self.s**2, np.full(self.coordinates.shape[-1] - self.r, np.inf)])

    @property
    def total_variance(self) -> float:
        """c = Σ s²/m: the variance of the signal, per unit of σw²."""
        return float(self.s @ self.s) / self.m if self.r else 0.0

    def take(self, which: int | np.ndarray) -> Spectrum:
        """One of k responses, or some."""
        rss0, intercept = self.rss0[which], self.intercept[which]
        if not np.ndim(which):
            rss0, intercept = float(rss0), float(intercept)
        return replace(self, coordinates=self.coordinates[which], rss0=rss0, intercept=intercept)

    def unpenalized(self) -> Spectrum:
        """As a flat prior sees it: every direction counts among the unpenalised ones."""
        return replace(self, m=self.m - self.r, s=self.s[:0])

    def complement(self, penalties: np.ndarray) -> np.ndarray:
        """g = a/(s² + a), which is 1 − `shrinkage`, by penalty a and direction: (K, r + q)."""
        a = self.finite_penalties(penalties)[:, None]
        return a / (self.squares + a)

    def shrinkage(self, penalties: np.ndarray) -> np.ndarray:
        """The shrinkage factor s²/(s² + a), by penalty a and direction: (K, r + q)."""
        shrinkage = np.ones((len(penalties), len(self.squares)))
        squares = self.squares[: self.r]
        np.divide(squares, squares + np.asarray(penalties)[:, None], out=shrinkage[:, : self.r])
        return shrinkage

    def df(self, penalties: np.ndarray) -> np.ndarray:
        """Trace of the hat matrix, unpenalised directions included."""
        return self.n - self.m + self.shrinkage(penalties)[:, : self.r].sum(axis=1)

    def residual_df(self, penalties: np.ndarray) -> np.ndarray:
        """n − df, without the subtraction."""
        return self.m - self.r + self.complement(penalties).sum(axis=1)

    def rss(self, penalties: np.ndarray) -> np.ndarray:
        shrunk = self.coordinates**2 @ self.complement(penalties).T ** 2
        return np.asarray(self.rss0)[..., None] + shrunk

    def evidence_terms(self, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """½ Σ log g, and Σ g z², which with `rss0` makes up Q = RSS + a‖ŵ‖²."""
        g = self.complement(penalties)[:, : self.r]
        return 0.5 * np.log(g).sum(axis=1), self.z**2 @ g.T

    def finite_penalties(self, penalties: np.ndarray) -> np.ndarray:
        """With 0 and infinity replaced by numbers so extreme that ratios of g take their limits."""
        a = np.asarray(penalties, dtype=float)
        return np.where(a == 0, self.s[-1] ** 2 * 1e-40 if self.r else 1.0, np.minimum(a, 1e280))
