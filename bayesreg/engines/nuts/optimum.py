"""PyMC's MAP of the coefficients at fixed scales, optimised to the limits of its gradient."""

import math
from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import clone_replace, rewrite_graph
from scipy import optimize
from scipy.sparse.linalg import LinearOperator, cg

from bayesreg.blocks import Values, noise_scale
from bayesreg.builders.data import constant, shared
from bayesreg.builders.models import row_model
from bayesreg.engines.laplace.estimates import mode_estimate
from bayesreg.engines.nuts.chains import interpreted
from bayesreg.model.model import Model

type Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
type Curvature = Callable[[np.ndarray, np.ndarray], np.ndarray]


def pymc_mode(model: Model, values: Values) -> np.ndarray:
    """The θ that maximises the plain PyMC model's density, with the learned scales at `values`.

    `pm.find_MAP` gives the first digits, and steps on PyMC's derivatives add the rest.
    """
    values = model.fixed | {h.name: np.asarray(values[h.name]) for h in model.learned}
    built = row_model(model, None, constant, **{k: shared(it) for k, it in values.items()})
    places, start = _places(model, built), model.first_guess()[0]
    if model.family.has_noise and not (model.family.quadratic and model.design.noise is None):
        # This density can have several modes. Begin well off the estimate, but in its valley.
        start += 0.9 * (mode_estimate(model).theta - start)
    options = {"jitter": False, "return_inferencedata": True, "progressbar": False}
    with interpreted(), np.errstate(all="ignore"):
        initial = {name: start[at] for name, at in places.items()}
        found = pm.find_MAP(initvals=initial, model=built, **options)["posterior"]
    for name, at in places.items():
        start[at] = found[name].values[0, 0]
    # Steps are measured in units in which the Hessian is near 1, whatever the units of the data.
    squares = np.concatenate([matrix.squares for matrix in model.data.matrices])
    unit, kinks = np.maximum(squares, 1e-300) ** -0.5, np.zeros(len(start))
    unit[: model.mean.size] *= float(noise_scale(values))
    for block in model.mean.blocks:
        own, sd = model.mean.places[block], block.sd(values)
        unit[own] = np.minimum(unit[own], sd)
        kinks[own] = 0 if block.gaussian else math.sqrt(2) / sd * unit[own]
    unit[squares == 0] = 1
    loss, curvature = _derivatives(built, places, unit)
    point = start / unit
    for _ in range(10):
        point = _polish(loss, curvature, _descend(loss, point, kinks), kinks)
        at_zero = (point == 0) & (kinks > 0)
        if (np.abs(loss(point)[1]) <= kinks * (1 + 1e-9))[at_zero].all():
            break
    return point * unit


def _places(model: Model, built: pm.Model) -> dict[str, np.ndarray]:
    """Where each free variable of the PyMC model is in θ."""
    places = model.unpack(np.arange(sum(each.size for each in model.predictors)))
    for each in model.predictors:
        prefix = each.design.prefix
        if (w := places.get(f"{prefix}w_std")) is not None:
            places |= {f"{prefix}w_free": w[each.free], f"{prefix}w_shrunk": w[each.shrunk]}
        for term in each.design.smooths:
            parts = np.split(places[term.variable], [term.n_flat])
            places[f"{term.variable}_lines"], places[f"{term.variable}_curves"] = parts
    return {rv.name: places[rv.name] for rv in built.free_RVs}


def _derivatives(
    built: pm.Model, places: dict[str, np.ndarray], unit: np.ndarray
) -> tuple[Loss, Curvature]:
    """Minus the log density of θ/unit with its gradient, and its Hessian times a vector."""
    point, direction = pt.dvector(), pt.dvector()
    swaps = {
        built.rvs_to_values[rv]: pt.specify_shape((point * unit)[places[rv.name]], rv.type.shape)
        for rv in built.free_RVs
    }
    density = clone_replace(built.logp(jacobian=False), swaps, rebuild_strict=False)
    loss = -rewrite_graph(density, include=["canonicalize", "stabilize"])
    gradient = pt.grad(loss, point)
    product = pt.grad(gradient @ direction, point)
    with interpreted():
        curvature = pm.compile([point, direction], product, on_unused_input="ignore")
        return pm.compile([point], [loss, gradient]), curvature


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
        hessian = LinearOperator((size, size), product, dtype=float)
        step = cg(hessian, -slope, rtol=1e-8, maxiter=20 * size)[0]
        length = np.abs(step).max()
        if not length < previous:
            break
        # A weight that would pass through its kink stops there.
        point = np.where((kinks > 0) & (point * (point + step) < 0), 0, point + step)
        previous = length
        if length <= 1e-13 * np.abs(point).max():
            break
    return point
