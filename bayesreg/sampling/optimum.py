"""PyMC's MAP of the coefficients at fixed scales, optimised to the limits of its gradient."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import clone_replace, rewrite_graph
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, cg

from bayesreg.builders.models import assemble
from bayesreg.data.design import Design
from bayesreg.families import Family, StudentT
from bayesreg.glm.estimates import mode_estimate
from bayesreg.glm.laplace import first_guess
from bayesreg.glm.problem import Problem, Values, noise_scale, pose
from bayesreg.priors import Lasso, Prior
from bayesreg.sampling.chains import interpreted

type Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
type Curvature = Callable[[np.ndarray, np.ndarray], np.ndarray]


def pymc_map(design: Design, prior: Prior | None = None, family: Family | None = None) -> pd.Series:
    """The MAP in the user's units. Scales that are not fixed are held at their marginal mode."""
    problem = pose(design, prior, family)
    theta = pymc_mode(problem, mode_estimate(problem).values if problem.learned else {})
    coefficients = design.coefficients(*problem.unpack(theta))
    return pd.Series(coefficients, pd.Index(design.coef_names, name="term"), name="pymc_map")


def pymc_mode(problem: Problem, values: Values) -> np.ndarray:
    """The θ that maximises the plain PyMC model's density, with the learned scales at `values`.

    The search starts from zero weights, and uses only PyMC's density and its derivatives.
    """
    values = problem.fixed | {
        scale.name: np.asarray(values[scale.name]) for scale in problem.learned
    }
    # Steps are measured in units in which the Hessian is near 1, whatever the units of the data.
    squares = (problem.columns**2).sum(axis=0)
    unit = float(noise_scale(values)) / np.sqrt(squares)
    k, sd = problem.n_flat, problem.prior_sd(values)
    unit[k:] = np.minimum(unit[k:], sd)
    loss, curvature = _derivatives(problem, values, unit)
    start = first_guess(problem)[0]
    if isinstance(problem.family, StudentT):
        # This density can have several modes. Begin well off the estimate, but in its valley.
        start += 0.9 * (mode_estimate(problem).theta - start)
    kinks = np.zeros(len(start))
    if isinstance(problem.prior, Lasso):
        kinks[k:] = math.sqrt(2) / sd * unit[k:]
    point = start / unit
    for _ in range(10):
        point = _polish(loss, curvature, _descend(loss, point, kinks), kinks)
        at_zero = (point == 0) & (kinks > 0)
        if (np.abs(loss(point)[1]) <= kinks * (1 + 1e-9))[at_zero].all():
            break
    return point * unit


def _derivatives(problem: Problem, values: Values, unit: np.ndarray) -> tuple[Loss, Curvature]:
    """Minus the log density of θ/unit with its gradient, and its Hessian times a vector."""
    model = assemble(problem, None)
    point, direction = pt.dvector(), pt.dvector()
    theta, first, k = point * unit, int(problem.design.intercept), problem.n_flat
    parts = {"w_free": theta[first:k], "w_shrunk": theta[k:], "w_std": theta[first:]}
    parts |= {"intercept_std": theta[0]} | {name: pt.log(value) for name, value in values.items()}
    swaps = {
        model.rvs_to_values[rv]: pt.specify_shape(parts[rv.name], rv.type.shape)
        for rv in model.free_RVs
    }
    density = clone_replace(model.logp(jacobian=False), swaps, rebuild_strict=False)
    loss = -rewrite_graph(density, include=["canonicalize", "stabilize"])
    gradient = pt.grad(loss, point)
    with interpreted():
        return (
            pm.compile([point], [loss, gradient]),
            pm.compile(
                [point, direction], pt.grad(gradient @ direction, point), on_unused_input="ignore"
            ),
        )


def _descend(loss: Loss, start: np.ndarray, kinks: np.ndarray) -> np.ndarray:
    """L-BFGS. A term kink·|x| is made smooth by writing x as the difference of two positives."""
    split, size = kinks > 0, len(start)

    def join(parts: np.ndarray) -> np.ndarray:
        point = parts[:size].copy()
        point[split] -= parts[size:]
        return point

    def smooth(parts: np.ndarray) -> tuple[float, np.ndarray]:
        point = join(parts)
        with np.errstate(all="ignore"):
            value, gradient = loss(point)
        gradient = gradient - kinks * np.sign(point)
        excess = kinks @ (parts[:size] - np.abs(point)) + kinks[split] @ parts[size:]
        return value + excess, np.concatenate([gradient + kinks, (kinks - gradient)[split]])

    parts = np.concatenate([np.where(split, start.clip(0), start), (-start[split]).clip(0)])
    lower = np.concatenate([np.where(split, 0, -np.inf), np.zeros(split.sum())])
    options = {"ftol": 0, "gtol": 1e-9, "maxiter": 5000 if split.any() else 200, "maxcor": 30}
    bounds = optimize.Bounds(lower, np.inf)
    return join(optimize.minimize(smooth, parts, jac=True, bounds=bounds, options=options).x)


def _polish(loss: Loss, curvature: Curvature, point: np.ndarray, kinks: np.ndarray) -> np.ndarray:
    """Newton steps, which go on gaining digits after the density has stopped changing."""
    previous = np.inf
    for _ in range(30):
        moving = (point != 0) | (kinks == 0)

        def product(v: np.ndarray, at: np.ndarray = point, mask: np.ndarray = moving) -> np.ndarray:
            return mask * curvature(at, mask * v)

        slope, size = loss(point)[1] * moving, len(point)
        if not slope.any():
            break
        step = cg(
            LinearOperator((size, size), product, dtype=float), -slope, rtol=1e-8, maxiter=20 * size
        )[0]
        length = np.abs(step).max()
        if not length < previous:
            break
        # A weight that would pass through its kink stops there.
        point = np.where((kinks > 0) & (point * (point + step) < 0), 0, point + step)
        previous = length
        if length <= 1e-13 * np.abs(point).max():
            break
    return point
