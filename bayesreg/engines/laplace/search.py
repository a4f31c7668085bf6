"""The mode of the scales and the coefficients at it, for any model, a pass over the rows a step."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesreg.blocks import Values, noise_scale
from bayesreg.engines.laplace.expansion import Anchor, Approximation, Expansion
from bayesreg.engines.laplace.quadratic import lasso_solution
from bayesreg.errors import Inaccurate, InputError
from bayesreg.model.model import REACH, Model
from bayesreg.threads import serial_blas

_STEP = 1e-5


@dataclass(frozen=True)
class Search:
    """tolerance: in posterior SDs. `hyperprior` False maximises the marginal likelihood (REML)."""

    model: Model
    tolerance: float = 1e-7
    hyperprior: bool = True

    @serial_blas()
    def run(self, start: Anchor | None = None) -> Approximation:
        """Alternate between expanding the likelihood and maximising under the expansion."""
        model, first = self.model, Anchor(*self.model.first_guess())
        here = Expansion(model, start or first)
        for count in range(500 if model.family.has_noise else 60):
            best, moved = self._improved(here, here.anchor.values)
            if (values := self._higher(best)) is not None:
                best, moved = self._improved(here, values)
            if noise_scale(best.values) < 1e-10 * noise_scale(first.values):
                raise InputError(
                    "The fit is exact: the terms reproduce the response, so σε collapses to 0. "
                    "Check for a column derived from it, or give family=Gaussian(sigma_eps=...)."
                )
            step = best.mean[0] - here.anchor.theta
            # The expansion is exact, unless subtraction has taken the digits of its residuals.
            exact = model.is_gaussian and best.posteriors[0].fit[0] < 1e5 * model.design.n
            if exact or max(moved, here.length(step)) < self.tolerance:
                return best
            # A search this long may be creeping toward a boundary, or else swinging to and fro.
            if count == 20:
                best = self.at_boundaries(best)[0]
            elif count > 20 and not model.family.has_noise:
                ends = model.to_point(best.values), model.to_point(here.anchor.values)
                best = _with_lasso(here.at(np.mean(ends, axis=0)))
                step = best.mean[0] - here.anchor.theta
            here = self._stepped(best, step)
        if model.family.has_noise:
            return best
        raise Inaccurate("The search for the mode has not converged.")

    @serial_blas()
    def averaged(self, best: Approximation) -> Approximation:
        """Expand again on average over the posterior, until that no longer moves it."""
        for _ in range(6):
            here = best.expanded()
            try:
                best, moved = self._improved(here, best.values)
            except Inaccurate:  # on average the likelihood is not concave
                break
            if max(moved, here.length(best.mean[0] - here.anchor.theta)) < self.tolerance:
                break
        return best

    def _stepped(self, best: Approximation, step: np.ndarray) -> Expansion:
        """The expansion after the step, which is halved until it does not go downhill."""
        model, here, values = self.model, best.expansion, best.values
        theta, before = here.anchor.theta, here.base(values, best.precision).item()
        least = before + log_prior(model, theta, values) - abs(before - here.height) / 2
        for _ in range(30):
            trial = Expansion(model, Anchor(theta + step, values))
            if trial.height + log_prior(model, theta + step, values) >= least - 1e-10 * abs(least):
                return trial
            step = step / 2
        return Expansion(model, Anchor(theta, values))

    def _improved(self, here: Expansion, values: Values) -> tuple[Approximation, float]:
        """At the best scales under one expansion, and how far that is from `values`."""
        model, start, latest = self.model, self.model.to_point(values), here.given(values)
        if not np.isfinite(latest.log_evidence).all():
            raise Inaccurate("The likelihood is not concave enough for a Gaussian approximation.")
        if not len(start):
            return _with_lasso(latest), 0.0
        unit, origin, latest_x = self.units(latest), self._heights(latest).item(), 0 * start
        shifts = _STEP * np.vstack([np.eye(len(start)), -np.eye(len(start))])

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal latest, latest_x
            if (x != latest_x).any():
                latest, latest_x = here.at(start + x * unit), x.copy()
            if not np.isfinite(height := self._heights(latest).item()):
                return 1e100, 0 * x
            near = model.from_point(start + x * unit + shifts)
            up, down = np.split(latest.tangent(near, len(shifts)) + self._log_hyperprior(near), 2)
            return origin - height, (down - up) / (2 * _STEP) * unit

        bounds = (model.trust_region(start, exact=model.is_gaussian) - start) / unit
        options = {"ftol": 0, "gtol": self.tolerance / 2, "maxcor": 20, "maxls": 6}
        options["maxiter"] = 500 if model.is_gaussian else 5
        x = optimize.minimize(objective, 0 * start, jac=True, bounds=bounds.T, options=options).x
        best = here.at(start + x * unit) if (x != latest_x).any() else latest
        return _with_lasso(best), math.sqrt(2 * max(self._heights(best).item() - origin, 0))

    def _higher(self, best: Approximation) -> Values | None:
        """A better start, if this mode is only local: less noise, and terms hardly shrunk."""
        model = self.model
        if not (model.is_gaussian and model.learned) or best.expansion.parts[0].work > 1e7:
            return None
        noisy = model.by_scale(lambda h: h.name == "sigma_eps")
        sds = model.by_scale(lambda h: not h.name.startswith("cor_"))
        first, found = model.first_point, model.to_point(best.values)
        points = [
            np.where(noisy, found - down, first + up * sds) for down in (0.2, 1) for up in (1, 3.5)
        ]
        heights = self._heights(best.expansion.at(np.array(points)))
        j = np.nan_to_num(heights, nan=-np.inf).argmax()
        return model.from_point(points[j]) if heights[j] > self._heights(best) else None

    def _heights(self, at: Approximation) -> np.ndarray:
        return at.log_evidence + self._log_hyperprior(at.values)

    def _log_hyperprior(self, values: Values) -> np.ndarray | float:
        return self.model.log_hyperprior(values) if self.hyperprior else 0.0

    def units(self, at: Approximation) -> np.ndarray:
        """A rough posterior SD of each log scale, from the degrees of freedom that inform it."""
        counts = {name: float(self.model.design.n) for name in self.model.family.parameters}
        for posterior in at.posteriors:
            for block, (_, factors) in posterior.learning.items():
                size = sum(math.prod(h.shape) for h in block.hyperparameters)
                counts |= {h.name: np.sum(factors**2) / size + 1 for h in block.hyperparameters}
        return self.model.by_scale(lambda h: (2 * counts[h.name]) ** -0.5)

    @serial_blas()
    def at_boundaries(self, best: Approximation) -> tuple[Approximation, list[str]]:
        """With each scale moved to 0 or infinity where that is no worse, and those blocks' names.

        On the log scale an optimiser only creeps toward such a limit.
        """
        model, found = self.model, list[str]()
        owners = {h.name: block.name for block in model.blocks for h in block.hyperparameters}
        for j, name in enumerate(model.by_scale(lambda h: h.name)):
            point = model.to_point(best.values)
            if name in owners and abs(distance := point[j] - model.first_point[j]) >= 3:
                point[j] = model.first_point[j] + math.copysign(REACH, distance)
                if self._heights(trial := best.expansion.at(point)) >= self._heights(best) - 1e-9:
                    best, found = _with_lasso(trial), [*found, owners[name]]
        return best, list(dict.fromkeys(found))


def log_prior(model: Model, theta: np.ndarray, values: Values) -> float:
    """Of the coefficients, given the scales."""
    total = model.intercept_log_prior(theta)
    for predictor, part in zip(model.predictors, model.split(theta), strict=True):
        total += sum(it.log_prior(part[at], values).sum() for it, at in predictor.places.items())
    return total


def _with_lasso(at: Approximation) -> Approximation:
    """With the mode under a lasso prior as its mean. The search takes that prior to be Normal."""
    predictor, posterior = at.expansion.model.mean, at.posteriors[0]
    if (block := predictor.plain) is None or block.gaussian:
        return at
    own, sd = predictor.places[block], block.sd(at.values).item()
    covariance = posterior.covariance(np.r_[own])
    # What the data alone say of these weights, once the other coefficients are at their best.
    precision, mean = np.linalg.inv(covariance[:, own]), posterior.mean[0, own]
    squares, vectors = np.linalg.eigh(precision - np.eye(block.size) / sd**2)
    seen = squares > 1e-12 * squares.max()
    root = (vectors[:, seen] * np.sqrt(squares[seen])).T
    w = lasso_solution(root, root @ precision @ mean / squares[seen], math.sqrt(2) / sd)
    posterior.mean[0] += (w - mean) @ precision @ covariance
    posterior.mean[0, own] = w
    return at


def approximation(model: Model, start: Anchor | None = None) -> Approximation:
    """The Gaussian that suits the posterior's mass, at about the mode of the scales."""
    search = Search(model, tolerance=0.05)
    best = search.run(start)
    return best if model.is_gaussian else search.averaged(best)
