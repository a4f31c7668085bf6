"""Cubic regression splines, given by their values at the knots, as mgcv's "cr" and "cc" are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Spline:
    """A natural spline, straight beyond its knots, or a cyclic one that ends where it began."""

    knots: np.ndarray
    cyclic: bool

    @property
    def size(self) -> int:
        return len(self.knots) - self.cyclic

    @cached_property
    def _curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from values to second derivatives, on a unit range, and ∫f″² as a matrix."""
        k, h = self.size, np.diff(self.knots) / np.ptp(self.knots)
        mass, bend = np.zeros((2, k, k))
        for j, width in enumerate(h):
            ends = np.ix_([j, (j + 1) % k], [j, (j + 1) % k])
            mass[ends] += width / 6 * np.array([[2, 1], [1, 2]])
            bend[ends] += np.array([[-1, 1], [1, -1]]) / width
        inner, second = slice(None) if self.cyclic else slice(1, -1), np.zeros((k, k))
        second[inner] = np.linalg.solve(mass[inner, inner], bend[inner])
        return second, np.linalg.cholesky(mass[inner, inner]).T @ second[inner]

    def eigenbasis(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal values at the knots, and each one's ∫f″² over the least that is not 0.

        The constant comes first, and then any straight line.
        """
        null = 2 - self.cyclic
        lines = np.linalg.qr(np.vander(self.knots[: self.size] - self.knots[0], null, True)).Q
        _, s, Vt = np.linalg.svd(self._curvatures[1])
        s, Vt = s[: self.size - null][::-1], Vt[: self.size - null][::-1]
        return np.hstack([lines, Vt.T]), np.append(np.zeros(null), (s / s[0]) ** 2)

    def __call__(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(len(x), m) the splines that take `values`, of shape (size, m), at the knots."""
        from scipy import sparse

        knots, k, span = self.knots, self.size, np.ptp(self.knots)
        x = knots[0] + np.mod(x - knots[0], span) if self.cyclic else x
        j = np.searchsorted(knots[1:-1], x).astype(np.int32)
        width = np.diff(knots)[j]
        t = (x - knots[j]) / width
        inside, third = t.clip(0, 1), (width / span) ** 2 / 6
        beyond, rest, following = t - inside, 1 - inside, (j + 1) % k
        left = (rest * rest - 1) * rest + (1 - 3 * rest * rest) * beyond
        right = (inside * inside - 1) * inside + (3 * inside * inside - 1) * beyond
        entries = np.column_stack([1 - t, t, left * third, right * third]).ravel()
        places = np.column_stack([j, following, j + k, following + k]).ravel()
        starts = np.arange(0, len(places) + 1, 4, dtype=np.int32)
        weights = sparse.csr_array((entries, places, starts), (len(x), 2 * k))
        return weights @ np.vstack([values, self._curvatures[0] @ values])
