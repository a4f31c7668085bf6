"""The mode of the scales and the coefficients at it, for any model, a pass over the rows a step."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesreg.blocks import Values, noise_scale
from bayesreg.engines.laplace.expansion import Anchor, Approximation, Expansion
from bayesreg.engines.laplace.modes import REACH, lasso_solution
from bayesreg.errors import Inaccurate, InputError
from bayesreg.model.model import Model
from bayesreg.threads import serial_blas

_STEP = 1e-5


@dataclass(frozen=True)
class Search:
    """tolerance: in posterior SDs. `hyperprior` False maximises the marginal likelihood (REML)."""

    model: Model
    tolerance: float = 1e-7
    hyperprior: bool = True

    def run(self, start: Anchor | None = None) -> Approximation:
        """Alternate between expanding the likelihood and maximising under the expansion."""
        model = self.model
        here = Expansion(model, start or Anchor(*model.first_guess()))
        for _ in range(500 if model.family.has_noise else 60):
            best, moved = self.improved(here)
            if (values := self._higher(best)) is not None:
                best, moved = self.improved(here, values)
            if noise_scale(best.values) < 1e-10 * noise_scale(model.first_guess()[1]):
                raise InputError(
                    "The fit is exact: the terms reproduce the response, so σε collapses to 0. "
                    "Check for a column derived from it, or give family=Gaussian(sigma_eps=...)."
                )
            step = best.mean[0] - here.anchor.theta
            # The expansion is exact, unless subtraction has taken the digits of its residuals.
            exact = model.is_gaussian and best.posteriors[0].fit[0] < 1e5 * model.design.n
            if exact or max(moved, length(best, step)) < self.tolerance:
                return best
            here = self._stepped(here, best, step)
        if model.family.has_noise:
            return best
        raise Inaccurate("The search for the mode has not converged.")

    def averaged(self, best: Approximation, rounds: int = 6) -> Approximation:
        """Expand again on average over the posterior, until that no longer moves it."""
        for _ in range(rounds):
            anchor = Anchor(best.mean[0], best.values, best.posteriors)
            try:
                best, moved = self.improved(Expansion(self.model, anchor))
            except Inaccurate:  # on average the likelihood is not concave
                break
            if max(moved, length(best, best.mean[0] - anchor.theta)) < self.tolerance:
                break
        return best

    def _stepped(self, here: Expansion, best: Approximation, step: np.ndarray) -> Expansion:
        """The expansion after the step, which is halved until it does not go downhill."""
        model, values, theta = self.model, best.values, here.anchor.theta
        before = float(np.squeeze(here.base(values, best.precision)))
        least = before + log_prior(model, theta, values) - abs(before - here.height) / 2
        for _ in range(30):
            trial = Expansion(model, Anchor(theta + step, values))
            if trial.height + log_prior(model, theta + step, values) >= least - 1e-10 * abs(least):
                return trial
            step = step / 2
        return Expansion(model, Anchor(theta, values))

    def improved(
        self, here: Expansion, values: Values | None = None
    ) -> tuple[Approximation, float]:
        """At the best scales under one expansion, and how far that is from its own."""
        model, values = self.model, values or here.anchor.values
        start, latest = model.to_point(values), here.given(values)
        if not np.isfinite(latest.log_evidence).all():
            raise Inaccurate("The likelihood is not concave enough for a Gaussian approximation.")
        if not len(start):
            return _with_lasso(latest), 0.0
        unit, shifts = (
            self.units(latest),
            _STEP * np.vstack([np.eye(len(start)), -np.eye(len(start))]),
        )
        tried = {(0 * start).tobytes(): latest}

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            point = start + x * unit
            at = tried.get(x.tobytes()) or here.given(model.from_point(point))
            tried.clear()
            tried[x.tobytes()], near = at, model.from_point(point + shifts)
            if not np.isfinite(height := self.height(at)):
                return 1e100, 0 * x
            up, down = np.split(at.tangent(near, len(shifts)) + self._log_hyperprior(near), 2)
            return origin - height, (down - up) / (2 * _STEP) * unit

        # An expansion is trusted only near the place where it was made.
        reach, first = REACH if model.is_gaussian else 1.0, model.to_point(model.first_guess()[1])
        bounds = (
            np.clip(np.add(start, [[-reach], [reach]]), first - REACH, first + REACH) - start
        ) / unit
        origin, options = self.height(latest), {"ftol": 0, "gtol": self.tolerance / 2, "maxcor": 20}
        options |= {"maxls": 6, "maxiter": 500 if model.is_gaussian else 5}
        x = optimize.minimize(objective, 0 * start, jac=True, bounds=bounds.T, options=options).x
        best = tried.get(x.tobytes()) or here.given(model.from_point(start + x * unit))
        return _with_lasso(best), math.sqrt(2 * max(self.height(best) - origin, 0))

    def _higher(self, best: Approximation) -> Values | None:
        """A better start, if this mode is only local: less noise, and terms hardly shrunk."""
        model = self.model
        if not (model.is_gaussian and model.learned) or best.expansion.parts[0].work > 1e7:
            return None
        noisy = np.hstack([np.full(h.shape, h.name == "sigma_eps") for h in model.learned])
        sds = np.hstack([np.full(h.shape, not h.name.startswith("cor_")) for h in model.learned])
        first, found = model.to_point(model.first_guess()[1]), model.to_point(best.values)
        points = [
            np.where(noisy, found - down, first + up * sds) for down in (0.2, 1) for up in (1, 3.5)
        ]
        values = model.from_point(np.array(points))
        heights = best.expansion.given(values, 4).log_evidence + self._log_hyperprior(values)
        j = np.nan_to_num(heights, nan=-np.inf).argmax()
        return model.from_point(points[j]) if heights[j] > self.height(best) else None

    def height(self, at: Approximation) -> float:
        return float(np.squeeze(at.log_evidence + self._log_hyperprior(at.values)))

    def _log_hyperprior(self, values: Values) -> np.ndarray | float:
        return self.model.log_hyperprior(values) if self.hyperprior else 0.0

    def units(self, at: Approximation) -> np.ndarray:
        """A rough posterior SD of each log scale, from the degrees of freedom that inform it."""
        counts = {name: float(self.model.design.n) for name in self.model.family.parameters}
        for posterior in at.posteriors:
            for block, (_, factors) in posterior.learning.items():
                size = sum(math.prod(h.shape) for h in block.hyperparameters)
                counts |= {h.name: np.sum(factors**2) / size + 1 for h in block.hyperparameters}
        units = [np.full(h.shape, (2 * counts[h.name]) ** -0.5) for h in self.model.learned]
        return np.hstack(units)

    def at_boundaries(self, best: Approximation) -> tuple[Approximation, list[str]]:
        """With each scale moved to 0 or infinity where that is no worse, and those blocks' names.

        On the log scale an optimiser only creeps toward such a limit.
        """
        model, found = self.model, list[str]()
        for block in model.blocks:
            for h in (h for h in block.hyperparameters if h in model.learned):
                for index in np.ndindex(h.shape):
                    x = np.array(best.values[h.name])
                    if abs(distance := math.log(x[index] / h.start)) < 3:
                        continue
                    x[index] = h.start * math.exp(math.copysign(REACH, distance))
                    trial = best.expansion.given({**best.values, h.name: x})
                    if self.height(trial) >= self.height(best) - 1e-9:
                        best, found = trial, [*found, block.name]
        return best, list(dict.fromkeys(found))


def length(at: Approximation, step: np.ndarray) -> float:
    """Of a step of the coefficients, in units that the likelihood's curvature sets."""
    grams, parts = at.expansion.sums.grams, at.expansion.model.split(step)
    return math.sqrt(abs(sum(part @ it.times(part) for it, part in zip(grams, parts, strict=True))))


def log_prior(model: Model, theta: np.ndarray, values: Values) -> float:
    """Of the coefficients, given the scales."""
    total = 0.0
    for predictor, part in zip(model.predictors, model.split(theta), strict=True):
        total += sum(it.log_prior(part[at], values).sum() for it, at in predictor.places.items())
    if (intercept := model.prior.intercept) is not None:
        total -= ((theta[0] - intercept.mu) / intercept.sigma) ** 2 / 2
    return total


def _with_lasso(at: Approximation) -> Approximation:
    """With the mode under a lasso prior as its mean. The search takes that prior to be Normal."""
    predictor, posterior = at.expansion.model.mean, at.posteriors[0]
    if (block := predictor.plain) is None or block.gaussian:
        return at
    own, sd = predictor.places[block], block.sd(at.values).item()
    covariance = posterior.covariance(np.arange(own.start, own.stop))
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
    with serial_blas():
        best = search.run(start)
        return best if model.is_gaussian else search.averaged(best)
