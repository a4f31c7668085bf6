"""The trapezoid rule for densities on the real line, where its error falls geometrically."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# A grid runs out to where the density has fallen by this many nats, or to ±LIMIT.
DEPTH = 40.0
LIMIT = 160.0
TOLERANCE = 1e-11
_MOST_NODES = 8193


@dataclass(frozen=True)
class Grid:
    """B unnormalised densities, each on its own L even nodes. Both fields are (B, L)."""

    nodes: np.ndarray
    log_density: np.ndarray

    @property
    def step(self) -> np.ndarray:
        return (self.nodes[:, -1] - self.nodes[:, 0]) / (self.nodes.shape[1] - 1)

    @cached_property
    def top(self) -> np.ndarray:
        return self.log_density.max(axis=1)

    @cached_property
    def heights(self) -> np.ndarray:
        return np.exp(self.log_density - self.top[:, None])

    @cached_property
    def log_integral(self) -> np.ndarray:
        return self.top + np.log(self.heights.sum(axis=1) * self.step)

    @property
    def weights(self) -> np.ndarray:
        return self.heights / self.heights.sum(axis=1, keepdims=True)

    @property
    def matters(self) -> np.ndarray:
        """(B,) False for densities that are negligible beside the largest."""
        return self.log_integral >= self.log_integral.max() - 2 * DEPTH

    @property
    def noise(self) -> np.ndarray:
        """(B,) the relative error below which sums cannot be trusted or need not be."""
        return TOLERANCE + 4e-16 * np.abs(self.top)

    def window(self, slack: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The nodes on either side of all that are within DEPTH + slack of the top."""
        high = self.log_density >= (self.top - DEPTH - slack)[:, None]
        last, rows = high.shape[1] - 1, np.arange(len(high))
        left = np.maximum(high.argmax(axis=1) - 1, 0)
        right = np.minimum(last - high[:, ::-1].argmax(axis=1) + 1, last)
        return self.nodes[rows, left], self.nodes[rows, right]

    def fewest_nodes(self) -> np.ndarray:
        """(B, L′) the sparsest even nodes over the window that still integrate to TOLERANCE.

        The rule's error is the density's Fourier transform at one cycle per step.
        """
        size = 4 * self.nodes.shape[1]
        amplitude = np.abs(np.fft.rfft(self.weights, size))
        loud = amplitude > 10 * self.noise[:, None]
        loud[:, 0] = True
        cycles = (loud.shape[1] - loud[:, ::-1].argmax(axis=1)) / (size * self.step)
        low, high = self.window()
        return even(low, high, int(np.max(((high - low) * cycles)[self.matters])) + 3)


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Over the first axis, overwriting `terms`. SciPy's costs more than a small fit's own work."""
    top = terms.max(axis=0)
    terms -= top
    return top + np.log(np.exp(terms, out=terms).sum(axis=0))


def even(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    return low[:, None] + (high - low)[:, None] * (np.arange(count) / (count - 1))


def integrate(
    log_density: Callable[[np.ndarray], np.ndarray],
    low: np.ndarray,
    high: np.ndarray,
    curvature: float,
) -> Grid:
    """Close in on the mass of B densities, and refine until half the nodes give the same integral.

    `low` and `high` (B,) are first guesses, widened as needed. `curvature` bounds how sharp a
    second mode can be, so that none is dropped for having fallen between nodes.
    """
    count = 65
    for _ in range(40):
        nodes = even(low, high, count)
        grid = Grid(nodes, np.maximum(log_density(nodes), -1e300))
        slack = curvature * grid.step**2 / 8
        ends = grid.log_density[:, [0, -1]] > (grid.top - DEPTH + 1)[:, None]
        open_left, open_right = ends[:, 0] & (low > -LIMIT), ends[:, 1] & (high < LIMIT)
        error = np.abs(2 * grid.weights[:, ::2].sum(axis=1) - 1)
        unsettled = (error > grid.noise) | (slack > DEPTH / 4) | open_left | open_right
        if not np.any(unsettled & grid.matters):
            break
        width = high - low
        left, right = grid.window(slack)
        if np.any((right - left > 0.7 * width) & unsettled & grid.matters):
            if count == _MOST_NODES:
                break
            count = 2 * count - 1
        low = np.where(open_left, np.maximum(low - width, -LIMIT), left)
        high = np.where(open_right, np.minimum(high + width, LIMIT), right)
        # A density narrower than the spacing of floats is a point.
        high = np.maximum(high, low + 1e-13 * (1 + np.abs(low)))
    return grid


@dataclass(frozen=True)
class Line:
    """A distribution, as weights that sum to 1 on even nodes. With one node it is a point."""

    nodes: np.ndarray
    weights: np.ndarray

    def quantile(self, probabilities: np.ndarray) -> np.ndarray:
        if len(self.nodes) == 1:
            return np.full(len(probabilities), self.nodes[0])
        cdf, density = self._fine
        cell = np.searchsorted(cdf, probabilities).clip(1, len(cdf) - 1) - 1
        mass = np.maximum(cdf[cell + 1] - cdf[cell], 1e-300)
        target = ((probabilities - cdf[cell]) / mass).clip(0, 1)
        # Invert the cubic that has the CDF's values and slopes at both ends of the cell.
        left, right = (density[cell + np.array([[0], [1]])] / mass).clip(0.5, 2) - 1
        x = target
        for _ in range(5):
            x = target - x * (1 - x) * (left * (1 - x) - right * x)
        step = (self.nodes[-1] - self.nodes[0]) / (len(self.nodes) - 1)
        return self.nodes[0] + (cell + x) * step / 8

    @cached_property
    def _fine(self) -> tuple[np.ndarray, np.ndarray]:
        """CDF and density per cell, on nodes 8 times as close, by Fourier interpolation."""
        size = 1 << len(self.nodes).bit_length()
        transform = np.fft.rfft(self.weights, size)
        transform[-1] /= 2
        integral = transform / (2j * np.pi / (8 * size) * np.arange(len(transform)).clip(min=1))
        integral[0] = 0
        wave, density = np.fft.irfft([integral, transform], 8 * size)[:, : 8 * len(self.nodes)]
        cdf = wave - wave[0] + np.arange(len(wave)) / (8 * size)
        return np.maximum.accumulate(cdf), density


def gauss_rule(nodes: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`size` nodes and weights with the first 2·size − 1 moments of the given ones (Lanczos)."""
    mean = weights @ nodes
    basis = np.sqrt(weights)[None]
    for _ in range(size - 1):
        vector = (nodes - mean) * basis[-1]
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        if not (length := np.linalg.norm(vector)) > 1e-100:
            break
        basis = np.vstack([basis, vector / length])
    values, vectors = np.linalg.eigh((basis * (nodes - mean)) @ basis.T)
    return (mean + values).clip(nodes.min(), nodes.max()), vectors[0] ** 2
