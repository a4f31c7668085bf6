"""The posterior of λ for many responses at once, where σε integrates out.

Responses whose mass lies in about the same range of u = log λ share a grid, so that every sum
over nodes is one matrix product. Arrays have a row for each response.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.engines.exact.marginal import MarginalLikelihood, ScaleModel
from bayesreg.engines.exact.quadrature import DEPTH, LIMIT, Grid, grid_quantiles
from bayesreg.linear.selection import penalty_range

_MOST_NODES = 2048


@dataclass(frozen=True)
class Stretch:
    """u as a function of the variable v in which nodes are even.

    Between `low` and `high` u is about v. Outside, where the density only decays, u runs off
    exponentially, so that a tail which is tens of units long takes a few nodes.
    """

    low: float
    high: float

    def __call__(self, v: np.ndarray) -> np.ndarray:
        return v + np.exp(v - self.high) - np.exp(self.low - v)

    def slope(self, v: np.ndarray) -> np.ndarray:
        return 1 + np.exp(v - self.high) + np.exp(self.low - v)


@dataclass(frozen=True)
class Group:
    """Responses `which` (k,) on J nodes: their `weights` and Q, both (k, J), at `penalties` (J,).

    `log_ratios` (k, P) are the quantiles of u that were asked for.
    """

    which: np.ndarray
    penalties: np.ndarray
    weights: np.ndarray
    Q: np.ndarray
    log_evidence: np.ndarray
    log_ratios: np.ndarray


@dataclass(frozen=True, eq=False)
class ResponseBatch:
    """k responses that differ from that of `model` only in Uᵀy (k, r + q) and `rss0` (k,)."""

    model: ScaleModel
    coordinates: np.ndarray
    rss0: np.ndarray

    def groups(self, probabilities: np.ndarray) -> Iterator[Group]:
        """Each response in at most one group. It is in none if no grid of fair size resolves it."""
        if (fixed := self.model.fixed_ratio) is not None:
            u, k = np.array([fixed]), len(self.rss0)
            log_density, Q = self._at(u, slice(None))
            ratios = np.full((k, len(probabilities)), fixed)
            yield Group(np.arange(k), np.exp(2 * u), np.ones((k, 1)), Q, log_density[:, 0], ratios)
            return
        left, right, step = self._scan()
        size = np.ceil(np.log2(right - left))
        _, labels = np.unique(size + 1j * (left // 2**size), return_inverse=True)
        for label in range(labels.max() + 1):
            which = np.flatnonzero(labels == label)
            low, high = left[which].min(), right[which].max()
            # The first grid suits most of the group. The rest go on to finer ones.
            count = 16 * math.ceil((high - low) / np.quantile(step[which], 0.3) / 16)
            while len(which) and count <= _MOST_NODES:
                grid, Q = self._grid(np.linspace(low, high, count), which)
                if (done := _resolved(grid)).any():
                    yield self._group(which[done], grid, Q, done, probabilities)
                which, count = which[~done], 2 * count

    def _group(
        self, which: np.ndarray, grid: Grid, Q: np.ndarray, done: np.ndarray, levels: np.ndarray
    ) -> Group:
        """Quantiles need every node. Integrals need only every second one."""
        v, weights = grid.nodes[0], grid.weights[done]
        half = weights[:, ::2] / weights[:, ::2].sum(axis=1, keepdims=True)
        penalties = np.exp(2 * self._stretch(v[::2]))
        ratios = self._stretch(grid_quantiles(v, weights, levels))
        return Group(which, penalties, half, Q[done, ::2], grid.log_integral[done], ratios)

    @cached_property
    def squares(self) -> np.ndarray:
        return self.coordinates**2

    def _at(self, u: np.ndarray, which: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The log density of y and u, and Q, both (k, J)."""
        model = self.model
        Q = self.squares[which] @ (model.spectrum.complement(np.exp(2 * u)) * bool(model.ridge)).T
        Q += self.rss0[which, None]
        terms = model.terms(u)._replace(shrinkage=Q)
        likelihood = MarginalLikelihood(
            model.likelihood.m, model.likelihood.r, 0.0, lambda _: terms
        )
        return replace(model, likelihood=likelihood).log_ratio_density(u), Q

    def _grid(self, v: np.ndarray, which: np.ndarray | slice) -> tuple[Grid, np.ndarray]:
        log_density, Q = self._at(self._stretch(v), which)
        log_density += np.log(self._stretch.slope(v))
        return Grid(np.broadcast_to(v, Q.shape), log_density), Q

    @cached_property
    def _stretch(self) -> Stretch:
        signal = self.squares[:, : self.model.spectrum.r].sum(axis=1)
        least_noisy = (self.rss0 / (self.rss0 + signal)).argmin()
        own = self.coordinates[least_noisy]
        spectrum = replace(self.model.spectrum, coordinates=own, rss0=self.rss0[least_noisy])
        return Stretch(penalty_range(spectrum)[0] / 2 + 1, math.log(np.linalg.norm(spectrum.s)) + 1)

    def _scan(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The range of v that holds each response's mass, and the step that its peak suggests.

        The scan is fine enough that no mode falls between its nodes.
        """
        curvature, reach = 2.0 * self.model.likelihood.r + 8, math.log(LIMIT)
        step = min(math.sqrt(DEPTH / 2 / curvature), 0.4)
        v = np.arange(self._stretch.low - reach, self._stretch.high + reach, step)
        grid, _ = self._grid(v, slice(None))
        around = grid.log_density.argmax(axis=1).clip(1, len(v) - 2)[:, None] + [-1, 0, 1]
        bend = np.take_along_axis(grid.log_density, around, axis=1) @ [-1, 2, -1]
        # However flat the density is, functions of the penalty have poles near the real line.
        needed = 0.4 * step / np.sqrt(np.maximum(bend, (0.4 * step / 0.08) ** 2))
        return *grid.window(curvature * step**2 / 8), needed


def _resolved(grid: Grid) -> np.ndarray:
    """(k,) whether half of the nodes give the same integral as all."""
    quarters = grid.weights.reshape(len(grid.top), -1, 4).sum(axis=1)
    # Where the mass is symmetric about a midpoint, even and odd nodes agree at any step.
    coarse = np.abs(quarters @ [1, 1j, -1, -1j]) > 1e-2
    return (np.abs(quarters @ [1, -1, 1, -1]) <= 100 * grid.noise) & ~coarse
