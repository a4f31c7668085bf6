"""Modes of a model with plain columns alone, by QR factors, which suit any shape and conditioning.

The coefficients' mode is at given scales. That of the scales has the coefficients integrated out,
under a `Quadratic`. This factorisation shares nothing with `linear.decomposition`, so that sampling
in its coordinates checks the exact engine.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from bayesreg.blocks import Values, noise_scale
from bayesreg.design.rows import row_blocks
from bayesreg.design.summaries.r_factors import cholesky_factor
from bayesreg.errors import InputError
from bayesreg.model.model import REACH, Model

_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Quadratic:
    """−2σε² log-likelihood = ‖target − flat θ_flat − cross w‖² + ‖z − root w‖² + rss0 + constant.

    It is exact for a Gaussian family. `flat` is (k, k) and upper triangular, with the intercept
    first. w holds the q shrunk weights, and `root` is (r, q) with r = min(q, m), where m = n − k.
    """

    flat: np.ndarray
    cross: np.ndarray
    target: np.ndarray
    root: np.ndarray
    z: np.ndarray
    rss0: float
    m: int

    @classmethod
    def at(
        cls, model: Model, theta: np.ndarray, values: Values, *, newton: bool = False
    ) -> Quadratic:
        """With the log-likelihood's slope at θ, and its expected curvature.

        For `newton`'s method it has the observed curvature, and any prior of the intercept.
        """
        data, k, noise = model.data, model.mean.n_flat, noise_scale(values)
        precision, response = data.weights, data.y - data.offset
        if not model.family.quadratic:
            at = model.likelihood(theta, values)
            curvature = np.maximum(at.curvature(data.y) if newton else at.information(), 1e-300)
            precision = curvature * noise**2
            response = at.eta - data.offset + at.score(data.y) / curvature
        extra = np.zeros((0, len(theta) + 1))
        if newton and (prior := model.prior.intercept) is not None:
            extra = np.r_[1, 0 * theta[1:], prior.mu][None] * noise / prior.sigma
        R, n = _r_factor(data.matrices[0].dense, response, precision, extra), len(data) + len(extra)
        pivots = np.append(np.diagonal(R), np.zeros(k))[:k]
        if (aliased := np.abs(pivots) <= 1e-13 * np.linalg.norm(R[:k, :k], axis=0)).any():
            raise InputError(model.mean.alias_message(int(aliased.argmax())))
        if n == k < len(theta):
            raise InputError(
                f"{n} rows leave nothing from which to learn the penalised weights. Add rows, or "
                "penalise more terms."
            )
        top, below, last = np.split(R, [k, min(n, len(theta))])
        rss0 = float(np.sum(last[:, -1] ** 2))
        return cls(top[:, :k], top[:, k:-1], top[:, -1], below[:, k:-1], below[:, -1], rss0, n - k)

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """U, s and V with root = U diag(s) Vᵀ."""
        U, s, Vt = np.linalg.svd(self.root, full_matrices=False)
        return U, s, Vt.T

    def complete(self, w: np.ndarray) -> np.ndarray:
        """θ with the shrunk weights `w` and the best unshrunk coefficients beside them."""
        return np.concatenate([linalg.solve_triangular(self.flat, self.target - self.cross @ w), w])

    def shrink(self, ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, float]:
        """Under prior SDs of σε·`ratio`, of shape (q,) or (1,), so that G = root·ratio.

        Returns the mean of w, each weight's share of the effective df, log det(I + GGᵀ), and the
        penalised RSS.
        """
        if ratio.size == 1:
            U, s, V = self.spectrum
            s = s * ratio
        else:
            U, s, V = replace(self, root=self.root * ratio).spectrum
        z, shrinkage = U.T @ self.z, 1 / (1 + s * s)
        w, leverage = ratio * (V @ (s * shrinkage * z)), V**2 @ (s * s * shrinkage)
        return w, leverage, np.log1p(s * s).sum(), self.rss0 + shrinkage @ z**2


def _r_factor(
    columns: np.ndarray, response: np.ndarray, precision: np.ndarray | None, extra: np.ndarray
) -> np.ndarray:
    """Of the columns and the response, with each row times √precision, above the `extra` rows."""

    def weighted(rows: slice) -> np.ndarray:
        block = np.column_stack([columns[rows], response[rows]])
        if precision is not None:
            block *= np.sqrt(precision[rows, None])
        return block

    n, width = len(response), extra.shape[1]
    if n > max(1000, width):
        blocks = map(weighted, row_blocks(n, width, cells=max(1 << 16, 4 * width**2)))
        R = cholesky_factor(sum((block.T @ block for block in blocks), extra.T @ extra))
        if R is not None and len(R) == width:
            return R
    return np.linalg.qr(np.vstack([weighted(slice(None)), extra]), mode="r")


def coefficient_mode(
    model: Model, values: Values, start: np.ndarray, tolerance: float = 1e-11, lasso: bool = False
) -> np.ndarray:
    """The θ of highest posterior density at fixed scales, by Newton's method with step halving.

    The shrunk weights are Normal, or Laplace with the same SD if `lasso`. `tolerance` bounds the
    last step of the linear predictor, in units of σε.
    """
    k, noise, sd = model.mean.n_flat, float(noise_scale(values)), model.mean.prior_sd(values)
    data = model.data

    def log_density(theta: np.ndarray, eta: np.ndarray) -> float:
        w = theta[k:] / sd
        prior = -math.sqrt(2) * np.abs(w).sum() if lasso else -(w @ w) / 2
        with np.errstate(over="ignore", invalid="ignore"):
            terms = model.given(data, [eta], values).log_density(data.y)
            return prior + model.intercept_log_prior(theta) + terms.sum()

    (eta,) = model.etas(data, start)
    theta, height, moved = start, log_density(start, eta), math.inf
    for _ in range(1000 if model.family.has_noise else 100):
        try:
            quadratic = Quadratic.at(model, theta, values, newton=True)
        except InputError:
            if theta is start:
                raise
            break  # the weights of separated rows have vanished
        if lasso:
            w = lasso_solution(quadratic.root, quadratic.z, math.sqrt(2) * noise**2 / sd.item())
        else:
            w = quadratic.shrink(sd / noise)[0]
        step = quadratic.complete(w) - theta
        moved = np.abs(change := data.matrices[0] @ step).max()
        if model.family.quadratic or moved <= tolerance * noise + 1e-14 * np.abs(eta).max():
            return theta + step
        for _ in range(60):
            reached = log_density(theta + step, eta + change)
            if reached >= height - 1e-12 * (1 + abs(height)):
                break
            step, change = step / 2, change / 2
        theta, eta, height = theta + step, eta + change, reached
    if model.family.has_noise or moved < 1e-4:
        return theta
    raise separation(model)


def separation(model: Model) -> InputError:
    what = "the two outcomes" if model.family.ratio == "odds ratio" else "some zero counts"
    message = (
        f"The unpenalised terms separate {what} perfectly, so their best weights are infinite. "
        "Shrink them with priors.Ridge(), and list none of them as unpenalized."
    )
    if model.design.smooths:
        message += " A smooth's straight line is never shrunk, so use its column as a plain one."
    return InputError(message)


def lasso_solution(root: np.ndarray, z: np.ndarray, threshold: float) -> np.ndarray:
    """The w that minimises ½‖z − root w‖² + threshold·‖w‖₁, exactly.

    The residual is the projection of z on {u: |rootᵀu| ≤ threshold}, and w holds the multipliers
    of that projection, which is a problem of non-negative least squares.
    """
    slopes = root.T @ z
    if np.abs(slopes).max(initial=0) <= threshold:
        return np.zeros(root.shape[1])
    size = np.linalg.norm(z)
    excess = (np.concatenate([slopes, -slopes]) - threshold) / size
    system = np.vstack([np.hstack([root, -root]), excess])
    unit = np.append(np.zeros(len(z)), 1.0)
    solution = optimize.nnls(system, unit, maxiter=100 * len(excess))[0]
    positive, negative = np.split(solution * size / (1 - excess @ solution), 2)
    return positive - negative


def marginal_mode(model: Model, tolerance: float = 1e-8) -> tuple[np.ndarray, Values, Quadratic]:
    """Alternate between the coefficients and the log scales until the scales stop moving.

    A lasso prior is replaced by the Normal of the same SD. An improper prior on a scale counts as
    none, so that scale maximises the marginal likelihood.
    """
    (theta, values), point = model.first_guess(), model.first_point
    for _ in range(200):
        theta = coefficient_mode(model, values, theta, tolerance)
        quadratic = Quadratic.at(model, theta, values)
        if not len(point):
            break
        previous, point = point, _best_scales(model, quadratic, theta, point, tolerance)
        values = model.from_point(point)
        if model.family.quadratic or np.abs(point - previous).max() < max(tolerance, 1e-6):
            break
    return coefficient_mode(model, values, theta, tolerance / 1000), values, quadratic


def _best_scales(
    model: Model, quadratic: Quadratic, theta: np.ndarray, start: np.ndarray, tolerance: float
) -> np.ndarray:
    """Maximise the marginal density of the log scales under `quadratic`."""
    k, data, etas = model.mean.n_flat, model.data, model.etas(model.data, theta)
    rss = quadratic.rss0 + np.sum((quadratic.z - quadratic.root @ theta[k:]) ** 2)

    def family_terms(point: np.ndarray) -> float:
        """The terms that involve the family's parameters and not the weights' prior."""
        noise = float(noise_scale(values := model.from_point(point)))
        total = -quadratic.m * math.log(noise)
        if not model.family.quadratic:
            total = model.given(data, etas, values).log_density(data.y).sum()
            total += rss / noise**2 / 2 + k * math.log(noise)
        if (prior := model.prior.intercept) is not None:
            mean = quadratic.target[0] / quadratic.flat[0, 0]
            variance = prior.sigma**2 + (noise / quadratic.flat[0, 0]) ** 2
            total -= (math.log(variance) + (mean - prior.mu) ** 2 / variance) / 2
        return total

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = model.from_point(point)
        noise, sd = noise_scale(values), model.mean.prior_sd(values)
        w, leverage, log_det, penalized_rss = quadratic.shrink(sd / noise)
        misfit, by_log_ratio = penalized_rss / noise**2, (w / sd) ** 2 - leverage

        def tangent(points: np.ndarray) -> np.ndarray:
            """The costly terms have slopes in closed form. This has those, and the other terms."""
            near = model.from_point(points)
            log_noise, total = np.log(noise_scale(near)), np.zeros(len(points))
            log_ratio = np.log(model.mean.prior_sd(near)) - log_noise[..., None]
            total += (log_ratio * by_log_ratio).sum(axis=-1) + misfit * log_noise
            for j in range(len(model.family_scales)):
                total[j] += family_terms(points[j])
            return total + model.log_hyperprior(near)

        shifts = _STEP * np.eye(len(point))
        height = family_terms(point) + model.log_hyperprior(values) - (log_det + misfit) / 2
        return -height, (tangent(point - shifts) - tangent(point + shifts)) / (2 * _STEP)

    bounds = model.trust_region(start, exact=model.family.quadratic).T
    options = {"ftol": tolerance**2, "gtol": tolerance}
    best = optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    # Under an improper prior the density may level off, and an optimiser stop short of the limit.
    point, distances = best.x, best.x - model.first_point
    for j in np.flatnonzero(np.abs(distances) > 6):
        limit = point.copy()
        limit[j] = model.first_point[j] + math.copysign(REACH, distances[j])
        if objective(limit)[0] <= best.fun + 1e-9:
            point = limit
    return point
