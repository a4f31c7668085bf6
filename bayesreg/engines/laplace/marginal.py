"""The estimates of lme4 and mgcv: REML, and the highest marginal likelihood."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from bayesreg.engines.laplace.basis_size import basis_notes
from bayesreg.engines.laplace.estimates import MapEstimate, estimate_at
from bayesreg.engines.laplace.expansion import Anchor, Approximation, Expansion
from bayesreg.engines.laplace.search import Search
from bayesreg.model.model import Model
from bayesreg.threads import serial_blas

_STEP, _SHAPE_STEP = 1e-4, 1e-3
# How many times its own curvature holds an unshrunk coefficient in place.
_PIN = 1e10


def reml_estimate(model: Model) -> MapEstimate:
    search = Search(model, hyperprior=False)
    best, bounded = search.at_boundaries(search.run())
    notes = tuple(
        f"REML puts a scale of {name} on its boundary, such as an SD of 0. "
        "fit() averages over the scales instead of picking them."
        for name in bounded
    )
    others = basis_notes(model, best.mean[0], best.values)
    return replace(estimate_at(best), kind="reml", on_boundary=bool(notes), notes=(*notes, *others))


@serial_blas()
def marginal_estimate(model: Model) -> MapEstimate:
    """Maximise over the unshrunk coefficients and the scales, as `glmer` and `lmer(REML=FALSE)`."""
    k, search = model.mean.n_flat, Search(model, tolerance=0.01, hyperprior=False)
    latest = first = search.run()
    root = np.linalg.cholesky(first.posteriors[0].covariance(np.arange(k))[:, :k])
    unit, logs = search.units(first), model.to_point(first.values).clip(model.first_point - 5)
    pin = _PIN * np.diagonal(first.expansion.grams[0].dense)[:k]

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal latest
        theta, point = latest.mean[0].copy(), logs + unit * x[k:]
        theta[:k] = first.mean[0, :k] + root @ x[:k]
        latest = _pinned_mode(model, theta, point, pin)
        by_coefficient, by_scale = _slopes(latest, point)
        # A family's parameters also move the rows' curvatures, which the expansion holds fixed.
        for j in range(0 if model.is_gaussian else len(model.family_scales)):
            points = point + np.outer([_SHAPE_STEP, -_SHAPE_STEP], np.eye(len(point))[j])
            up, down = (_pinned_mode(model, latest.mean[0], it, pin) for it in points)
            by_scale[j] = (up.log_evidence[0] - down.log_evidence[0]) / (2 * _SHAPE_STEP)
        height = latest.log_evidence[0] + np.log(pin).sum() / 2
        return -height, -np.append(by_coefficient @ root, by_scale * unit)

    bounds = [(None, None)] * k + [(-12 / it, 12 / it) for it in unit]
    start, options = np.zeros(len(bounds)), {"ftol": 1e-13, "gtol": 1e-5}
    best = optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    height = -objective(best.x)[0]
    return replace(estimate_at(latest), kind="ml", marginal_likelihood=height)


def _pinned_mode(model: Model, theta: np.ndarray, x: np.ndarray, pin: np.ndarray) -> Approximation:
    """At the log scales x, the shrunk coefficients' mode, with the others held as in θ."""
    for _ in range(100):
        expansion = Expansion(model, Anchor(theta, model.from_point(x)))
        expansion.grams[0].dense[np.diag_indices(len(pin))] += pin
        best = expansion.at(x)
        step = best.mean[0] - theta
        step[: len(pin)] = 0
        if model.is_gaussian or expansion.length(step) < 1e-7:
            break
        theta = theta + step / max(np.abs(step).max(), 1)
    return best


def _slopes(at: Approximation, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the Laplace approximation, by the pinned coefficients and by the log scales."""
    model, (posterior,), (gram,) = at.expansion.model, at.posteriors, at.expansion.grams
    data, k = model.data, model.mean.n_flat
    (eta,), C = model.etas(data, at.mean[0]), data.matrices[0]
    up, down = (model.given(data, [eta + h], at.values).curvature(data.y) for h in (_STEP, -_STEP))
    # The log determinant moves with the mode, by this much for each coefficient.
    pull = C.transposed((down - up) / (4 * _STEP) * posterior.variance(C)[0])
    shift = posterior.solve(pull[None, :, None])[0].ravel()
    shift[:k] = 0
    score = C.transposed(model.given(data, [eta], at.values).score(data.y))
    near = at.expansion.at(point + _STEP * np.vstack([np.eye(len(point)), -np.eye(len(point))]))
    heights = near.log_evidence + k / 2 * np.log(near.precision) + near.mean @ pull
    return (score + pull - gram.times(shift))[:k], np.subtract(*np.split(heights, 2)) / (2 * _STEP)
