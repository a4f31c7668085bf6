"""The last digits of least squares, by iterative refinement in twice the working precision."""

import numpy as np

from bayesreg.design.rows import row_blocks
from bayesreg.linear.decomposition import Decomposition
from bayesreg.linear.factors import EPS, SMALL


def least_squares(decomposition: Decomposition) -> np.ndarray:
    """Intercept and slopes of `Design.basis`, shape (1 + p,), that minimise the RSS.

    Residuals and gradients come from the user's own numbers, so the rounding of centring and
    scaling only slows the iteration and does not reach the answer.
    """
    design, spectrum = decomposition.design, decomposition.spectrum
    scaling = design.scaling

    def on_basis(intercept: float, coordinates: np.ndarray) -> np.ndarray:
        slopes = decomposition.slopes(coordinates[:, None])[:, 0] * scaling.factor
        return np.concatenate([[intercept - scaling.center @ slopes], slopes])

    solution = on_basis(spectrum.intercept, spectrum.coordinates)
    if (
        not len(spectrum.coordinates)
        or decomposition.deficient
        or design.streamed
        or not isinstance(design.basis, np.ndarray)
    ):
        return solution
    # On a large design it is skipped where conditioning is mild and noise dwarfs the rounding.
    mild = decomposition.factors.accuracy < 2e-13 and spectrum.rss0 > 1e-6 * spectrum.z @ spectrum.z
    if mild and design.n * design.p > SMALL:
        return solution
    for _ in range(6):
        total, *_ = gradient = _gradient(decomposition, solution)
        centred = (gradient[1:] - (scaling.center + scaling.center_error) * total) * scaling.factor
        step = on_basis(total * spectrum.intercept_variance, centred @ decomposition.W)
        solution += step
        if np.all(np.abs(step) * decomposition.factors.accuracy <= 1e-3 * EPS * np.abs(solution)):
            break
    return solution


def _gradient(decomposition: Decomposition, solution: np.ndarray) -> np.ndarray:
    """[1, basis]ᵀ·weights·(y − [1, basis]·solution), rounded only at the end."""
    design, y = decomposition.design, decomposition.response
    parts = []
    for rows in row_blocks(design.n, design.p, cells=1 << 15):
        basis = design.basis[rows]
        columns = np.column_stack([np.ones(len(basis)), basis, y[rows]])
        high, low = _dot(columns.T, np.append(-solution, 1.0)[:, None])
        if design.weights is not None:
            high, error = _two_product(high, design.weights[rows])
            low = low * design.weights[rows] + error
        total, error = _dot(columns[:, :-1], high[:, None])
        parts += [total, error + low @ columns[:, :-1]]
    return _sum(np.array(parts), 0.0)[0]


def _dot(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    products, errors = _two_product(a, b)
    return _sum(products, errors.sum(axis=0))


def _two_product(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """a·b and its rounding error (Dekker): halves of 26 bits multiply exactly."""
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = a * b
    return product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _sum(terms: np.ndarray, small: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Column sums plus `small`, as a rounded value and the rest.

    Adding and removing a large power of two leaves parts that share one exponent, and so add
    up without rounding.
    """
    pivot = np.ldexp(1.0, np.frexp(np.abs(terms).max(axis=0) * (len(terms) + 2))[1])
    high = (terms + pivot) - pivot
    exact, rest = high.sum(axis=0), (terms - high).sum(axis=0) + small
    total = exact + rest
    return total, rest - (total - exact)
