"""The mode of the coefficients given the scales, and of the scales with the coefficients
integrated out under a Gaussian approximation of the likelihood (exact for a Gaussian family).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesreg.errors import InputError
from bayesreg.families import Bernoulli, Gaussian, StudentT
from bayesreg.glm.likelihoods import likelihood
from bayesreg.glm.problem import Problem, Values, noise_scale
from bayesreg.glm.quadratic import Quadratic, least_squares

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


def approximate(problem: Problem, theta: np.ndarray, values: Values) -> Quadratic:
    """The sum of squares with the log-likelihood's slope at θ and its expected curvature."""
    if isinstance(problem.family, Gaussian):
        return least_squares(problem, problem.weights, problem.y - problem.offset)
    at = problem.likelihood(theta, values)
    information = np.maximum(at.information(), 1e-300)
    response = at.eta - problem.offset + at.score(problem.y) / information
    return least_squares(problem, information * noise_scale(values) ** 2, response)


def working_quadratic(problem: Problem) -> Quadratic:
    """An approximation that is close enough for choosing a sampler's coordinates."""
    if isinstance(problem.family, Gaussian):
        return approximate(problem, *first_guess(problem))
    return marginal_mode(problem, tolerance=ROUGH).quadratic


def coefficient_mode(
    problem: Problem,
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
    k, noise, sd = problem.n_flat, float(noise_scale(values)), problem.prior_sd(values)
    intercept = problem.prior.intercept
    row = None if intercept is None else ((noise / intercept.sigma) ** 2, intercept.mu)

    def log_density(theta: np.ndarray) -> float:
        w = theta[k:] / sd
        total = -math.sqrt(2) * np.abs(w).sum() if lasso else -(w @ w) / 2
        if intercept is not None:
            total -= ((theta[0] - intercept.mu) / intercept.sigma) ** 2 / 2
        with np.errstate(over="ignore", invalid="ignore"):
            return total + problem.likelihood(theta, values).log_density(problem.y).sum()

    theta, height, moved = start, log_density(start), math.inf
    for _ in range(1000 if isinstance(problem.family, StudentT) else 100):
        at = problem.likelihood(theta, values)
        curvature = np.maximum(at.curvature(problem.y), 1e-300)
        response = at.eta - problem.offset + at.score(problem.y) / curvature
        try:
            quadratic = least_squares(problem, curvature * noise**2, response, intercept_row=row)
        except InputError:
            if theta is start:
                raise
            break  # the weights of separated rows have vanished
        if lasso:
            w = lasso_solution(quadratic.root, quadratic.z, math.sqrt(2) * noise**2 / sd.item())
        else:
            w = quadratic.shrink(sd / noise).w
        step = quadratic.complete(w) - theta
        moved = np.abs(problem.columns @ step).max()
        rounding = 1e-14 * np.abs(at.eta).max()
        if isinstance(problem.family, Gaussian) or moved <= tolerance * noise + rounding:
            return theta + step
        for _ in range(60):
            if (reached := log_density(theta + step)) >= height - 1e-12 * (1 + abs(height)):
                break
            step /= 2
        theta, height = theta + step, reached
    if "sigma_eps" in values or moved < 1e-4:
        return theta
    raise _separation(problem)


def _separation(problem: Problem) -> InputError:
    what = "the two outcomes" if isinstance(problem.family, Bernoulli) else "some zero counts"
    return InputError(
        f"The unpenalised terms separate {what} perfectly, so their best weights are infinite. "
        "Shrink them with priors.Ridge(), and list none of them as unpenalized."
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


def marginal_mode(problem: Problem, *, tolerance: float = 1e-8) -> Mode:
    """Alternate between the coefficients and the log scales until the scales stop moving.

    A lasso prior is replaced by the Normal of the same SD. An improper prior on a scale counts as
    none, so that scale maximises the marginal likelihood.
    """
    theta, values = first_guess(problem)
    first = point = _pack(problem, values)
    exact = isinstance(problem.family, Gaussian)
    for _ in range(200):
        theta = coefficient_mode(problem, values, theta, tolerance=tolerance)
        quadratic = approximate(problem, theta, values)
        if not len(point):
            break
        # An approximation is trusted only near the place where it was made.
        reach = REACH if exact else 1.0
        bounds = np.clip(point + np.array([[-reach], [reach]]), first - REACH, first + REACH)
        previous, point = point, _best_scales(problem, quadratic, theta, point, bounds, tolerance)
        values = _unpack(problem, point)
        if exact or np.abs(point - previous).max() < max(tolerance, 1e-6):
            break
    theta = coefficient_mode(problem, values, theta, tolerance=tolerance / 1000)
    moved = _unpack(problem, point - first)
    far = (h.name for h in problem.learned if np.abs(np.log(moved[h.name])).max() > REACH - 1)
    return Mode(values, theta, quadratic, tuple(far))


def _best_scales(
    problem: Problem,
    quadratic: Quadratic,
    theta: np.ndarray,
    start: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Maximise the marginal density of the log scales under `quadratic`."""
    k, step = problem.n_flat, 1e-5
    exact = isinstance(problem.family, Gaussian)
    intercept = problem.prior.intercept
    eta = problem.offset + problem.columns @ theta
    fitted_rss = quadratic.rss0 + np.sum((quadratic.z - quadratic.root @ theta[k:]) ** 2)
    n_family = sum(h.name in problem.family.parameters for h in problem.learned)

    def family_terms(values: Values) -> float:
        """The terms that involve the family's parameters and not the weights' prior."""
        noise = float(noise_scale(values))
        if exact:
            total = -quadratic.m * math.log(noise)
        else:
            at = likelihood(problem.family, eta, values, problem.weights)
            total = (
                at.log_density(problem.y).sum() + fitted_rss / noise**2 / 2 + k * math.log(noise)
            )
        if intercept is not None:
            mean = quadratic.target[0] / quadratic.flat[0, 0]
            variance = intercept.sigma**2 + (noise / quadratic.flat[0, 0]) ** 2
            total -= (math.log(variance) + (mean - intercept.mu) ** 2 / variance) / 2
        return total

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = _unpack(problem, point)
        noise, sd = noise_scale(values), problem.prior_sd(values)
        shrunk = quadratic.shrink(sd / noise)
        misfit = shrunk.penalized_rss / noise**2
        height = family_terms(values) + problem.log_hyperprior(values)
        # The costly terms have slopes in closed form. Differences carry them to the scales.
        by_log_ratio = (shrunk.w / sd) ** 2 - shrunk.leverage
        shifts = step * np.eye(len(point))
        slope = np.zeros(len(point))
        for sign in (1, -1):
            near = _unpack(problem, point + sign * shifts)
            log_noise = np.log(noise_scale(near))
            log_ratio = np.log(problem.prior_sd(near)) - log_noise[..., None]
            linear = (log_ratio * by_log_ratio).sum(axis=-1) + misfit * log_noise
            slope += sign * (linear + problem.log_hyperprior(near))
            for j in range(n_family):
                slope[j] += sign * family_terms(_unpack(problem, point + sign * shifts[j]))
        return (shrunk.log_det + misfit) / 2 - height, -slope / (2 * step)

    options = {"ftol": tolerance**2, "gtol": tolerance}
    return optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds.T, options=options
    ).x


def _pack(problem: Problem, values: Values) -> np.ndarray:
    return np.log(np.concatenate([[], *(np.ravel(values[h.name]) for h in problem.learned)]))


def _unpack(problem: Problem, point: np.ndarray) -> dict[str, np.ndarray]:
    """All the scales, from the logs of the learned ones along the last axis."""
    values, start = problem.fixed, 0
    for h in problem.learned:
        size = math.prod(h.shape)
        values[h.name] = np.exp(point[..., start : start + size] if h.dim else point[..., start])
        start += size
    return values


def first_guess(problem: Problem) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """No effects, and scales at which the columns could explain half of the variation."""
    y, spread = problem.y, 1.0
    if "sigma_eps" in problem.family.parameters:
        y = y - problem.offset
        center = np.median(y) * problem.design.intercept
        deviations = np.abs(y - center) * (1 if problem.weights is None else problem.weights**0.5)
        robust = 1.5 * np.median(deviations) * isinstance(problem.family, StudentT)
        spread = robust or math.sqrt(np.mean(deviations**2)) or 1.0
    elif isinstance(problem.family, Bernoulli):
        center = math.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5)) - problem.offset.mean()
    else:
        center = math.log(y.sum() + 0.5) - np.logaddexp.reduce(problem.offset)
    theta = np.zeros(problem.columns.shape[1])
    theta[: int(problem.design.intercept)] = center
    sigma_w = spread / math.sqrt(problem.total_variance or 1)
    guesses = {"sigma_eps": spread, "nu": 4.0, "phi": 2.0, "sigma_w": sigma_w}
    guesses |= {"tau": sigma_w, "local": 1.0, "slab_variance": sigma_w**2 * len(problem.shrunk)}
    return theta, problem.fixed | {
        h.name: np.full(h.shape, guesses[h.name]) for h in problem.learned
    }
