"""The posterior of λ for many responses at once, where σε integrates out.

Responses whose mass lies in about the same range of u = log λ share a grid, so that every sum
over nodes is one matrix product. Arrays have a row for each response.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.exact.marginal import Likelihood, ScaleModel, Terms
from bayesreg.exact.quadrature import DEPTH, LIMIT, Grid
from bayesreg.linear.selection import penalty_range

_MOST_NODES = 1 << 14
_STENCIL = np.arange(-3, 5)


@dataclass(frozen=True, eq=False)
class Batch:
    """k responses that differ from that of `model` only in Uᵀy (k, r + q), `rss0` and `level`."""

    model: ScaleModel
    coordinates: np.ndarray
    rss0: np.ndarray
    level: np.ndarray

    def __getitem__(self, which: np.ndarray) -> "Batch":
        return Batch(self.model, self.coordinates[which], self.rss0[which], self.level[which])

    @cached_property
    def squares(self) -> np.ndarray:
        return self.coordinates**2

    def at(self, u: np.ndarray) -> tuple[Grid, np.ndarray]:
        """Each response's density on the even nodes u (J,), and its Q there (k, J)."""
        model, penalties = self.model, np.exp(2 * u)
        shared = model.likelihood.terms(penalties)
        Q = self.squares @ (model.spectrum.lost(penalties) * (model.ridge is not None)).T
        Q += self.rss0[:, None]
        terms = Terms(shared.log_volume, Q, shared.level, shared.level_variance)
        likelihood = Likelihood(model.likelihood.m, model.likelihood.r, 0.0, lambda _: terms)
        log_density = replace(model, likelihood=likelihood).log_ratio_density(u)
        return Grid(np.broadcast_to(u, Q.shape), log_density), Q

    def grids(self) -> Iterator[tuple[np.ndarray, Grid, np.ndarray]]:
        """Groups of responses, each with `at` on nodes half of which give the same integrals."""
        if (fixed := self.model.fixed_ratio) is not None:
            yield np.arange(len(self.rss0)), *self.at(np.array([fixed]))
            return
        left, right = self._windows()
        size = np.ceil(np.log2(right - left))
        _, groups = np.unique(size + 1j * (left // 2 ** (size - 1)), return_inverse=True)
        for group in range(groups.max() + 1):
            which = np.flatnonzero(groups == group)
            low, high = left[which].min(), right[which].max()
            # Functions of the penalty have poles π/2 from the real line, whatever the density does.
            count = 32 * max(3, math.ceil((high - low) / 4))
            while len(which):
                grid, Q = self[which].at(np.linspace(low, high, count))
                # Where the mass is symmetric about a node's midpoint, every second node hides it.
                quarter = grid.weights.reshape(len(which), -1, 4).sum(axis=1)
                error = np.abs(quarter @ [1, -1, 1, -1])
                resolved = np.abs(quarter @ [1, 1j, -1, -1j]) < 1e-2
                done = ((error <= 100 * grid.noise) & resolved) | (count >= _MOST_NODES)
                if done.any():
                    yield which[done], Grid(grid.nodes[done], grid.log_density[done]), Q[done]
                which, count = which[~done], 2 * count

    def _windows(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of u that holds each response's mass, by a scan that no mode can slip through."""
        model = self.model
        cleanest = (self.rss0 / self.squares.sum(axis=1)).argmin()
        spectrum = replace(
            model.spectrum, coordinates=self.coordinates[cleanest], rss0=self.rss0[cleanest]
        )
        low, high = np.array(penalty_range(spectrum)) / 2
        curvature = 2.0 * model.likelihood.r + 8
        step = min(math.sqrt(2 * DEPTH / curvature), 0.5)
        high += 20
        while True:
            grid, _ = self.at(np.arange(low, high + step, step))
            ends = grid.log_density[:, [0, -1]] > (grid.top - DEPTH + 1)[:, None]
            open_left, open_right = ends.any(axis=0) & [low > -LIMIT, high < LIMIT]
            if not (open_left or open_right):
                return grid.window(curvature * step**2 / 8)
            low, high = low - 24 * open_left, high + 24 * open_right


def quantiles(grid: Grid, probabilities: np.ndarray) -> np.ndarray:
    """(k, P) quantiles of densities on shared nodes, as `Line.quantile` gives them for one.

    The CDF at the nodes comes from the density's Fourier series. Between them it is the
    polynomial with the CDF's values and slopes at the eight nearest.
    """
    (k, count), u = grid.log_density.shape, grid.nodes[0]
    if count == 1:
        return np.full((k, len(probabilities)), u[0])
    density = grid.weights
    transform = np.fft.rfft(density)
    transform[:, 1:] *= count / (2j * np.pi * np.arange(1, transform.shape[1]))
    transform[:, 0] = 0
    cdf = np.fft.irfft(transform, count)
    cdf += np.arange(count) / count - cdf[:, :1]
    cell = np.stack([(cdf >= p).argmax(axis=1) - 1 for p in probabilities], axis=1)
    near = np.arange(k)[:, None, None], (cell[..., None] + _STENCIL).clip(0, count - 1)
    excess = cdf[near] - probabilities[:, None]
    polynomial = np.moveaxis(np.concatenate([excess, density[near]], axis=-1) @ _HERMITE, -1, 0)
    slope = np.polynomial.polynomial.polyder(polynomial)
    x = np.zeros(cell.shape)
    for _ in range(6):
        value, rise = (np.polynomial.polynomial.polyval(x, c, False) for c in (polynomial, slope))
        x = (x - value / np.maximum(rise, 1e-300)).clip(-0.5, 0.5)
    return u[0] + (cell + 0.5 + x) * grid.step[0]


def _hermite() -> np.ndarray:
    """From values and slopes on the stencil to the powers of the distance from its middle."""
    x, basis = _STENCIL - 0.5, []
    for i, node in enumerate(x):
        others = np.delete(x, i)
        square = (np.polynomial.Polynomial.fromroots(others) / np.prod(node - others)) ** 2
        for_slope = square * [-node, 1]
        basis.append([square - for_slope * square.deriv()(node), for_slope])
    return np.array([pair[which].coef for which in (0, 1) for pair in basis])


_HERMITE = _hermite()
