"""Modes of a model with plain columns alone, by QR factors, which suit any shape and conditioning.

The coefficients' mode is at given scales. That of the scales has the coefficients integrated out,
under a Gaussian approximation of the likelihood.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesreg.blocks import Values, noise_scale
from bayesreg.engines.laplace.quadratic import Quadratic, least_squares
from bayesreg.errors import InputError
from bayesreg.model.model import Model

# How far, in log units, a scale may move from its first guess before it counts as 0 or infinite.
REACH = 30.0
ROUGH = 0.05


@dataclass(frozen=True, eq=False)
class Mode:
    """The scales, the coefficients at them, and the likelihood's approximation there.

    `unbounded` names the scales whose density keeps rising toward 0 or infinity.
    """

    values: dict[str, np.ndarray]
    theta: np.ndarray
    quadratic: Quadratic
    unbounded: tuple[str, ...] = ()


def approximate(model: Model, theta: np.ndarray, values: Values) -> Quadratic:
    """The sum of squares with the log-likelihood's slope at θ and its expected curvature."""
    if model.family.quadratic:
        return least_squares(model, model.data.weights, model.data.y - model.data.offset)
    at = model.likelihood(theta, values)
    information = np.maximum(at.information(), 1e-300)
    response = at.eta - model.data.offset + at.score(model.data.y) / information
    return least_squares(model, information * noise_scale(values) ** 2, response)


def coefficient_mode(
    model: Model,
    values: Values,
    start: np.ndarray,
    *,
    lasso: bool = False,
    tolerance: float = 1e-11,
) -> np.ndarray:
    """The θ of highest posterior density at fixed scales, by Newton's method with step halving.

    The shrunk weights are Normal, or Laplace with the same SD if `lasso`. `tolerance` bounds the
    last step of the linear predictor, in units of σε.
    """
    k, noise, sd = model.mean.n_flat, float(noise_scale(values)), model.mean.prior_sd(values)
    intercept = model.prior.intercept
    row = None if intercept is None else ((noise / intercept.sigma) ** 2, intercept.mu)

    def log_density(theta: np.ndarray) -> float:
        w = theta[k:] / sd
        total = -math.sqrt(2) * np.abs(w).sum() if lasso else -(w @ w) / 2
        if intercept is not None:
            total -= ((theta[0] - intercept.mu) / intercept.sigma) ** 2 / 2
        with np.errstate(over="ignore", invalid="ignore"):
            return total + model.likelihood(theta, values).log_density(model.data.y).sum()

    theta, height, moved = start, log_density(start), math.inf
    for _ in range(1000 if model.family.has_noise else 100):
        at = model.likelihood(theta, values)
        curvature = np.maximum(at.curvature(model.data.y), 1e-300)
        response = at.eta - model.data.offset + at.score(model.data.y) / curvature
        try:
            quadratic = least_squares(model, curvature * noise**2, response, intercept_row=row)
        except InputError:
            if theta is start:
                raise
            break  # the weights of separated rows have vanished
        if lasso:
            w = lasso_solution(quadratic.root, quadratic.z, math.sqrt(2) * noise**2 / sd.item())
        else:
            w = quadratic.shrink(sd / noise).w
        step = quadratic.complete(w) - theta
        moved = np.abs(model.data.matrices[0] @ step).max()
        rounding = 1e-14 * np.abs(at.eta).max()
        if model.family.quadratic or moved <= tolerance * noise + rounding:
            return theta + step
        for _ in range(60):
            if (reached := log_density(theta + step)) >= height - 1e-12 * (1 + abs(height)):
                break
            step /= 2
        theta, height = theta + step, reached
    if "sigma_eps" in values or moved < 1e-4:
        return theta
    raise separation(model)


def separation(model: Model) -> InputError:
    what = "the two outcomes" if model.family.ratio == "odds ratio" else "some zero counts"
    return InputError(
        f"The unpenalised terms separate {what} perfectly, so their best weights are infinite. "
        "Shrink them with priors.Ridge(), and list none of them as unpenalized."
        + " A smooth's straight line is never shrunk, so use its column as a plain one."
        * bool(model.design.smooths)
    )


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


def marginal_mode(model: Model, *, tolerance: float = 1e-8) -> Mode:
    """Alternate between the coefficients and the log scales until the scales stop moving.

    A lasso prior is replaced by the Normal of the same SD. An improper prior on a scale counts as
    none, so that scale maximises the marginal likelihood.
    """
    theta, values = model.first_guess()
    first = point = model.to_point(values)
    exact = model.family.quadratic
    for _ in range(200):
        theta = coefficient_mode(model, values, theta, tolerance=tolerance)
        quadratic = approximate(model, theta, values)
        if not len(point):
            break
        # An approximation is trusted only near the place where it was made.
        reach = REACH if exact else 1.0
        bounds = np.clip(point + np.array([[-reach], [reach]]), first - REACH, first + REACH)
        previous, point = point, _best_scales(model, quadratic, theta, point, bounds, tolerance)
        values = model.from_point(point)
        if exact or np.abs(point - previous).max() < max(tolerance, 1e-6):
            break
    theta = coefficient_mode(model, values, theta, tolerance=tolerance / 1000)
    moved = model.from_point(point - first)
    far = (h.name for h in model.learned if np.abs(np.log(moved[h.name])).max() > REACH - 1)
    return Mode(values, theta, quadratic, tuple(far))


def _best_scales(
    model: Model,
    quadratic: Quadratic,
    theta: np.ndarray,
    start: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Maximise the marginal density of the log scales under `quadratic`."""
    k, step = model.mean.n_flat, 1e-5
    exact = model.family.quadratic
    intercept = model.prior.intercept
    eta = model.data.offset + model.data.matrices[0] @ theta
    fitted_rss = quadratic.rss0 + np.sum((quadratic.z - quadratic.root @ theta[k:]) ** 2)
    n_family = sum(h.name in model.family.parameters for h in model.learned)

    def family_terms(values: Values) -> float:
        """The terms that involve the family's parameters and not the weights' prior."""
        noise = float(noise_scale(values))
        if exact:
            total = -quadratic.m * math.log(noise)
        else:
            at = model.given(model.data, [eta], values)
            total = (
                at.log_density(model.data.y).sum() + fitted_rss / noise**2 / 2 + k * math.log(noise)
            )
        if intercept is not None:
            mean = quadratic.target[0] / quadratic.flat[0, 0]
            variance = intercept.sigma**2 + (noise / quadratic.flat[0, 0]) ** 2
            total -= (math.log(variance) + (mean - intercept.mu) ** 2 / variance) / 2
        return total

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = model.from_point(point)
        noise, sd = noise_scale(values), model.mean.prior_sd(values)
        shrunk = quadratic.shrink(sd / noise)
        misfit = shrunk.penalized_rss / noise**2
        height = family_terms(values) + model.log_hyperprior(values)
        # The costly terms have slopes in closed form. Differences carry them to the scales.
        by_log_ratio = (shrunk.w / sd) ** 2 - shrunk.leverage
        shifts = step * np.eye(len(point))
        slope = np.zeros(len(point))
        for sign in (1, -1):
            near = model.from_point(point + sign * shifts)
            log_noise = np.log(noise_scale(near))
            log_ratio = np.log(model.mean.prior_sd(near)) - log_noise[..., None]
            linear = (log_ratio * by_log_ratio).sum(axis=-1) + misfit * log_noise
            slope += sign * (linear + model.log_hyperprior(near))
            for j in range(n_family):
                slope[j] += sign * family_terms(model.from_point(point + sign * shifts[j]))
        return (shrunk.log_det + misfit) / 2 - height, -slope / (2 * step)

    options = {"ftol": tolerance**2, "gtol": tolerance}
    return optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds.T, options=options
    ).x
