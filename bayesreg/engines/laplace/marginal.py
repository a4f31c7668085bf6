"""The estimates of lme4 and mgcv: REML, and the highest marginal likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize

from bayesreg.engines.laplace.basis_size import basis_notes
from bayesreg.engines.laplace.elimination import Elimination
from bayesreg.engines.laplace.estimates import MapEstimate, estimate_at
from bayesreg.engines.laplace.expansion import Anchor, Approximation, Expansion
from bayesreg.engines.laplace.search import Search, length
from bayesreg.model.model import Model
from bayesreg.posterior import PlugIn
from bayesreg.threads import serial_blas

_STEP, _SHAPE_STEP = 1e-4, 1e-3
# How many times its own curvature holds an unshrunk coefficient in place.
_PIN = 1e10


def reml_estimate(model: Model) -> MapEstimate:
    search = Search(model, hyperprior=False)
    with serial_blas():
        best, bounded = search.at_boundaries(search.run())
    notes = tuple(
        f"REML puts a scale of {name} on its boundary, such as an SD of 0. "
        "fit() averages over the scales instead of picking them."
        for name in bounded
    )
    others = basis_notes(model, best.mean[0], best.values)
    return replace(estimate_at(best), kind="reml", on_boundary=bool(notes), notes=(*notes, *others))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalEstimate(MapEstimate):
    """Its likelihood has the shrunk terms integrated out, so its AIC is lme4's marginal one."""

    height: float

    @cached_property
    def plug_in(self) -> PlugIn:
        n, k = self.model.design.n, self.model.mean.n_flat
        return PlugIn(np.full(n, self.height / n), k, k + self.model.n_scales)


def marginal_estimate(model: Model) -> MarginalEstimate:
    """Maximise over the unshrunk coefficients and the scales, as `glmer` and `lmer(REML=FALSE)`."""
    k, d = model.mean.n_flat, model.n_scales
    names = [h.name for h in model.learned for _ in np.ndindex(h.shape)]
    shapes = np.flatnonzero(np.isin(names, [] if model.is_gaussian else [*model.family.parameters]))
    with serial_blas():
        search = Search(model, tolerance=0.01, hyperprior=False)
        latest = first = search.run()
        root = np.linalg.cholesky(first.posteriors[0].covariance(np.arange(k))[:, :k])
        unit, logs = search.units(first), model.to_point(first.values)
        logs = np.maximum(logs, model.to_point(model.first_guess()[1]) - 5)
        pin = _PIN * np.diagonal(first.expansion.sums.grams[0].dense)[:k]

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest
            theta, point = latest.mean[0].copy(), logs + unit * x[k:]
            theta[:k] = first.mean[0, :k] + root @ x[:k]
            latest = _pinned_mode(model, Anchor(theta, model.from_point(point)), pin)
            by_coefficient, by_scale = _slopes(latest, point)
            # A family's parameters also move the rows' curvatures, which the expansion holds fixed.
            for j in shapes:
                up, down = (
                    _pinned_mode(model, Anchor(latest.mean[0], model.from_point(point + h)), pin)
                    for h in np.outer([_SHAPE_STEP, -_SHAPE_STEP], np.eye(d)[j])
                )
                by_scale[j] = (up.log_evidence[0] - down.log_evidence[0]) / (2 * _SHAPE_STEP)
            height = latest.log_evidence[0] + np.log(pin).sum() / 2
            return -height, -np.append(by_coefficient @ root, by_scale * unit)

        bounds = [(None, None)] * k + [(-12 / it, 12 / it) for it in unit]
        options = {"ftol": 1e-13, "gtol": 1e-5}
        x = optimize.minimize(
            objective, np.zeros(k + d), jac=True, bounds=bounds, options=options
        ).x
        height = -objective(x)[0]
    own: Any = vars(estimate_at(latest)) | {"kind": "ml"}
    return MarginalEstimate(**own, height=height)


def _pinned_mode(model: Model, anchor: Anchor, pin: np.ndarray) -> Approximation:
    """At the mode of the shrunk coefficients, with the others held where the anchor has them."""
    for _ in range(100):
        expansion = Expansion(model, anchor)
        expansion.sums.grams[0].dense[np.diag_indices(len(pin))] += pin
        best = expansion.given(anchor.values)
        step = best.mean[0] - anchor.theta
        step[: len(pin)] = 0
        if model.is_gaussian or length(best, step) < 1e-7:
            break
        anchor = replace(anchor, theta=anchor.theta + step / max(np.abs(step).max(), 1))
    return best


def _slopes(at: Approximation, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the Laplace approximation, by the pinned coefficients and by the log scales."""
    expansion, model = at.expansion, at.expansion.model
    data, k, gram = model.data, model.mean.n_flat, at.expansion.sums.grams[0]
    (eta,), C = model.etas(data, at.mean[0]), data.matrices[0]
    up, down = (model.given(data, [eta + h], at.values).curvature(data.y) for h in (_STEP, -_STEP))
    # The log determinant moves with the mode, by this much for each coefficient.
    pull = C.transposed((down - up) / (4 * _STEP) * at.posteriors[0].variance(C)[0])
    pulled = Elimination(
        model.mean, replace(gram, slopes=gram.slopes + pull), expansion.anchor.theta
    )
    shift = pulled.given(at.values, at.precision).mean[0] - at.mean[0]
    shift[:k] = 0
    score = C.transposed(model.given(data, [eta], at.values).score(data.y))
    shifts = _STEP * np.vstack([np.eye(len(point)), -np.eye(len(point))])
    near = expansion.given(model.from_point(point + shifts), len(shifts))
    heights = near.log_evidence + k / 2 * np.log(near.precision) + near.mean @ pull
    return (score + pull - gram.times(shift))[:k], np.subtract(*np.split(heights, 2)) / (2 * _STEP)
