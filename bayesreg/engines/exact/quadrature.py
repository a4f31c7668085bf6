"""The trapezoid rule for densities on the real line, where its error falls geometrically."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

# A grid runs out to where the density has fallen by this many nats, or to ±LIMIT.
DEPTH = 40.0
LIMIT = 160.0
TOLERANCE = 1e-11
_MOST_NODES = 8193
_STENCIL = np.arange(-3, 5)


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

    def window(self, margin: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The nodes on either side of all that are within DEPTH + margin of the top."""
        high = self.log_density >= (self.top - DEPTH - margin)[:, None]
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
        significant = amplitude > 10 * self.noise[:, None]
        significant[:, 0] = True
        cycles = (significant.shape[1] - significant[:, ::-1].argmax(axis=1)) / (size * self.step)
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
    """Grids over the mass of B densities, refined until half the nodes give the same integral.

    `low` and `high` (B,) are first guesses, widened as needed. `curvature` bounds how sharp a
    second mode can be, so that none is dropped for having fallen between nodes.
    """
    count = 65
    for _ in range(40):
        nodes = even(low, high, count)
        grid = Grid(nodes, np.maximum(log_density(nodes), -1e300))
        margin = curvature * grid.step**2 / 8
        ends = grid.log_density[:, [0, -1]] > (grid.top - DEPTH + 1)[:, None]
        open_left, open_right = ends[:, 0] & (low > -LIMIT), ends[:, 1] & (high < LIMIT)
        error = np.abs(2 * grid.weights[:, ::2].sum(axis=1) - 1)
        unsettled = (error > grid.noise) | (margin > DEPTH / 4) | open_left | open_right
        if not np.any(unsettled & grid.matters):
            break
        width = high - low
        left, right = grid.window(margin)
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
class Marginal:
    """A distribution, as weights that sum to 1 on even nodes. With one node it is a point."""

    nodes: np.ndarray
    weights: np.ndarray

    def quantile(self, probabilities: np.ndarray) -> np.ndarray:
        if len(self.nodes) == 1:
            return np.full(len(probabilities), self.nodes[0])
        return grid_quantiles(self.nodes, self.weights[None], probabilities)[0]


def grid_quantiles(nodes: np.ndarray, density: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(k, P) quantiles of k densities on the same even nodes, each summing to 1.

    The CDF at the nodes comes from the density's Fourier series. Between them it is the
    polynomial with the CDF's values and slopes at the eight nearest.
    """
    k, count = density.shape
    transform = np.fft.rfft(density)
    transform[:, 1:] *= count / (2j * np.pi * np.arange(1, transform.shape[1]))
    transform[:, 0] = 0
    cdf = np.fft.irfft(transform, count)
    cdf += np.arange(count) / count - cdf[:, :1]
    rising = np.maximum.accumulate(cdf, axis=1)
    cell = np.array([row.searchsorted(probabilities) for row in rising]).clip(1, count - 1) - 1
    near = np.arange(k)[:, None, None], (cell[..., None] + _STENCIL).clip(0, count - 1)
    excess = cdf[near] - probabilities[:, None]
    polynomial = (
        np.concatenate([excess, density[near]], axis=-1).reshape(cell.size, -1) @ _hermite()
    )
    derivative = polynomial[:, 1:] * np.arange(1, len(_hermite()))
    x = np.zeros(cell.size)
    for _ in range(5):
        powers = np.vander(x, len(_hermite()), increasing=True)
        rise = np.maximum(np.vecdot(derivative, powers[:, :-1]), 1e-300)
        x = (x - np.vecdot(polynomial, powers) / rise).clip(-0.5, 0.5)
    return nodes[0] + (cell + 0.5 + x.reshape(cell.shape)) * (nodes[-1] - nodes[0]) / (count - 1)


@cache
def _hermite() -> np.ndarray:
    """From values and slopes on the stencil to the powers of the distance from its middle."""
    x, basis = _STENCIL - 0.5, []
    for i, node in enumerate(x):
        others = np.delete(x, i)
        square = (np.polynomial.Polynomial.fromroots(others) / np.prod(node - others)) ** 2
        for_slope = square * [-node, 1]
        basis.append([square - for_slope * square.deriv()(node), for_slope])
    return np.array([pair[which].coef for which in (0, 1) for pair in basis])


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
