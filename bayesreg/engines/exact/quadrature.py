"""The trapezoid rule for densities on the real line, where its error falls geometrically."""

from collections.abc import Callable

import numpy as np

from bayesreg.linear.interpolation import crossing

# A grid runs out to where the density has fallen by this many nats, or to ±LIMIT.
DEPTH = 40.0
LIMIT = 160.0
TOLERANCE = 1e-11
_MOST_NODES = 8193


class Grid:
    """B unnormalised densities (B, L), each on its own L even `nodes` (B, L), or all on (1, L).

    noise: (B,) the relative error below which sums cannot be trusted or need not be.
    matters: (B,) False for densities that are negligible beside the largest.
    """

    def __init__(self, nodes: np.ndarray, log_density: np.ndarray) -> None:
        self.nodes, self.log_density, self.top = nodes, log_density, log_density.max(axis=1)
        self.step = (nodes[:, -1] - nodes[:, 0]) / (nodes.shape[1] - 1)
        heights = np.exp(log_density - self.top[:, None])
        total = heights.sum(axis=1)
        self.weights = heights / total[:, None]
        self.log_integral = self.top + np.log(total * self.step)
        self.noise = TOLERANCE + 4e-16 * np.abs(self.top)
        self.matters = self.log_integral >= self.log_integral.max() - 2 * DEPTH

    def window(self, margin: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The nodes on either side of all that are within DEPTH + margin of the top."""
        high = self.log_density >= (self.top - DEPTH - margin)[:, None]
        last, rows = high.shape[1] - 1, np.arange(len(self.nodes))
        left = np.maximum(high.argmax(axis=1) - 1, 0)
        right = np.minimum(last - high[:, ::-1].argmax(axis=1) + 1, last)
        return self.nodes[rows, left], self.nodes[rows, right]

    def fewest_nodes(self) -> np.ndarray:
        """(B, L′) the sparsest even nodes over the window that still integrate to TOLERANCE.

        The rule's error is the density's Fourier transform at one cycle per step.
        """
        size = 4 * self.nodes.shape[1]
        significant = np.abs(np.fft.rfft(self.weights, size)) > 10 * self.noise[:, None]
        significant[:, 0] = True
        cycles = (significant.shape[1] - significant[:, ::-1].argmax(axis=1)) / (size * self.step)
        low, high = self.window()
        return _even(low, high, int(np.max(((high - low) * cycles)[self.matters])) + 3)


def _even(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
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
        nodes = _even(low, high, count)
        grid = Grid(nodes, np.maximum(log_density(nodes), -1e300))
        margin = curvature * grid.step**2 / 8
        ends = grid.log_density[:, [0, -1]] > (grid.top - DEPTH + 1)[:, None]
        open_left, open_right = ends[:, 0] & (low > -LIMIT), ends[:, 1] & (high < LIMIT)
        error = np.abs(2 * grid.weights[:, ::2].sum(axis=1) - 1)
        unsettled = (error > grid.noise) | (margin > DEPTH / 4) | open_left | open_right
        if not (unsettled := unsettled & grid.matters).any():
            break
        width, (left, right) = high - low, grid.window(margin)
        if np.any((right - left > 0.7 * width) & unsettled):
            if count == _MOST_NODES:
                break
            count = 2 * count - 1
        low = np.where(open_left, np.maximum(low - width, -LIMIT), left)
        high = np.where(open_right, np.minimum(high + width, LIMIT), right)
        # A density narrower than the spacing of floats is a point.
        high = np.maximum(high, low + 1e-13 * (1 + np.abs(low)))
    return grid


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Over the first axis, and faster than SciPy's. `terms` become exp(terms − their maximum)."""
    top = terms.max(axis=0)
    terms -= top
    return top + np.log(np.exp(terms, out=terms).sum(axis=0))


def quantiles(nodes: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(B, P) quantiles of B distributions, given as `Grid.nodes` and `Grid.weights` are.

    `probabilities` is (P,) or (B, P). The CDF at the nodes comes from the density's Fourier series.
    """
    count = weights.shape[1]
    transform = np.fft.rfft(weights)
    transform[:, 1:] *= count / (2j * np.pi * np.arange(1, transform.shape[1]))
    transform[:, 0] = 0
    cdf = np.fft.irfft(transform, count)
    cdf += np.arange(count) / count - cdf[:, :1]
    first, last = nodes[:, :1], nodes[:, -1:]
    return first + crossing(cdf, weights, probabilities) * (last - first) / max(count - 1, 1)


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
