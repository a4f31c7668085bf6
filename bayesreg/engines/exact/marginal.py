"""The joint density of y and the two scales, with the coefficients integrated out.

Throughout, u = log λ and t = log σε, so that log σw = t − u.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesreg.distributions import Jeffreys, ScaleDistribution
from bayesreg.engines.exact.quadrature import Grid, integrate
from bayesreg.families import Gaussian
from bayesreg.linear.selection import penalty_range
from bayesreg.linear.spectrum import Spectrum
from bayesreg.priors import Prior, Ridge

LOG_2PI = math.log(2 * math.pi)


class Terms(NamedTuple):
    """What the likelihood needs of each of K penalties.

    log p(y | σε, a) = log_volume − (m/2) log 2πσε² − (rss0 + shrinkage)/(2σε²), under a flat
    intercept. The data put that intercept at `intercept`, with variance σε²·`intercept_variance`.
    """

    log_volume: np.ndarray
    shrinkage: np.ndarray
    intercept: np.ndarray
    intercept_variance: np.ndarray


@dataclass(frozen=True)
class MarginalLikelihood:
    """The marginal likelihood of some rows: m degrees of freedom, r of them penalised."""

    m: float
    r: int
    rss0: float
    terms: Callable[[np.ndarray], Terms]

    @classmethod
    def of(cls, spectrum: Spectrum, *, shrinks: bool) -> "MarginalLikelihood":
        def terms(penalties: np.ndarray) -> Terms:
            ones = np.ones(len(penalties))
            half_log_det, shrinkage = (
                spectrum.evidence_terms(penalties) if shrinks else (0 * ones, 0 * ones)
            )
            return Terms(
                spectrum.log_volume + half_log_det,
                shrinkage,
                spectrum.intercept * ones,
                spectrum.intercept_variance * ones,
            )

        r = spectrum.r * shrinks
        return cls(spectrum.m - spectrum.r + r, r, spectrum.rss0, terms)


@dataclass(frozen=True, eq=False)
class ScaleModel:
    """A likelihood with priors on the scales. `spectrum`, that of all rows, sets R²'s scale."""

    likelihood: MarginalLikelihood
    spectrum: Spectrum
    prior: Prior
    family: Gaussian

    @classmethod
    def of(cls, spectrum: Spectrum, prior: Prior, family: Gaussian) -> "ScaleModel":
        shrinks = isinstance(prior, Ridge) and spectrum.r > 0
        return cls(MarginalLikelihood.of(spectrum, shrinks=shrinks), spectrum, prior, family)

    @cached_property
    def ridge(self) -> Ridge | None:
        """The prior, if it shrinks anything."""
        return self.prior if isinstance(self.prior, Ridge) and self.spectrum.r else None

    @cached_property
    def fixed_eps(self) -> float | None:
        sigma = self.family.sigma_eps
        return None if isinstance(sigma, ScaleDistribution) else math.log(sigma)

    @cached_property
    def fixed_w(self) -> float | None:
        sigma = self.ridge and self.ridge.sigma_w
        return math.log(sigma) if isinstance(sigma, float) else None

    @cached_property
    def fixed_ratio(self) -> float | None:
        if self.ridge is None:
            return -math.inf
        if self.ridge.penalty is not None:
            return math.log(self.ridge.penalty) / 2
        if self.fixed_eps is None or self.fixed_w is None:
            return None
        return self.fixed_eps - self.fixed_w

    @property
    def determined(self) -> bool:
        """Whether u determines t, because σε or σw is fixed."""
        return self.fixed_eps is not None or self.fixed_w is not None

    @property
    def conjugate(self) -> bool:
        """Whether 1/σε² given u has a Gamma distribution."""
        tied = self.ridge is None or self.ridge.sigma_w is None
        return tied and self.family.sigma_eps == Jeffreys() and self.prior.intercept is None

    @property
    def constant(self) -> float:
        """A term of the log density that `log_joint` omits, since its size would cost digits."""
        fixed = self.fixed_eps
        return 0.0 if fixed is None else -self.likelihood.rss0 * math.exp(-2 * fixed) / 2

    def terms(self, u: np.ndarray) -> Terms:
        return self.likelihood.terms(np.exp(2 * u))

    def log_joint(self, u: np.ndarray, terms: Terms, t: np.ndarray) -> np.ndarray:
        """Log density of y and whichever of u (K,) and t (K, L) are free, less `constant`."""
        Q = terms.shrinkage + (self.likelihood.rss0 if self.fixed_eps is None else 0.0)
        m = self.likelihood.m
        with np.errstate(over="ignore"):
            precision = np.exp(-2 * t)
            value = (terms.log_volume + self._log_prior_ratio(u) - m * LOG_2PI / 2)[:, None]
            value = value - m * t - Q[:, None] / 2 * precision
            if isinstance(noise := self.family.sigma_eps, ScaleDistribution):
                value += noise.log_density(t)
            if self.ridge and isinstance(self.ridge.sigma_w, ScaleDistribution):
                value += self.ridge.sigma_w.log_density(t - u[:, None])
        if (intercept := self.prior.intercept) is not None:
            spread = intercept.sigma**2 + terms.intercept_variance[:, None] / precision
            gap = (terms.intercept - intercept.mu)[:, None]
            value -= (LOG_2PI + np.log(spread) + gap**2 / spread) / 2
        return value

    def _log_prior_ratio(self, u: np.ndarray) -> np.ndarray | float:
        r2 = self.ridge and self.ridge.r2_prior
        return r2.log_density(u - math.log(self.spectrum.total_variance) / 2) if r2 else 0.0

    def noise_at(self, u: np.ndarray) -> np.ndarray:
        """t, where u determines it."""
        return u + self.fixed_w if self.fixed_eps is None else np.full(len(u), self.fixed_eps)

    def noise_grid(self, u: np.ndarray, terms: Terms, tilt: float = 0.0) -> Grid:
        """For each u, the joint density over t, times σε^tilt."""
        Q = self.likelihood.rss0 + terms.shrinkage
        middle = (np.log(np.where(Q > 0, Q, 1) / max(self.likelihood.m, 1)) / 2).clip(-100, 100)
        # Only a Normal intercept that conflicts with the data can give t a second mode.
        curvature = 2.0 * self.likelihood.m * (self.prior.intercept is not None)
        return integrate(
            lambda t: self.log_joint(u, terms, t) + tilt * t, middle - 10, middle + 22, curvature
        )

    def log_ratio_density(self, u: np.ndarray, tilt: float = 0.0) -> np.ndarray:
        """Log density of y and u, less `constant`: t is integrated out, against σε^tilt."""
        terms = self.terms(u)
        if self.determined:
            t = self.noise_at(u)
            return self.log_joint(u, terms, t[:, None])[:, 0] + tilt * t
        if not self.conjugate:
            return self.noise_grid(u, terms, tilt).log_integral
        m, Q = self.likelihood.m, self.likelihood.rss0 + terms.shrinkage
        k = (m - tilt) / 2
        scale_free = gammaln(k) - math.log(2) - m * LOG_2PI / 2
        return terms.log_volume + self._log_prior_ratio(u) + scale_free - k * np.log(Q / 2)

    def ratio_grid(self, tilt_eps: float = 0.0, tilt_ratio: float = 0.0) -> Grid:
        """The density over a free u, times σε^tilt_eps · λ^tilt_ratio."""
        low, high = np.array(penalty_range(self.spectrum))[:, None] / 2

        def log_density(u: np.ndarray) -> np.ndarray:
            return self.log_ratio_density(u[0], tilt_eps) + tilt_ratio * u

        return integrate(log_density, low - 20, high + 20, 2.0 * self.likelihood.r + 8)

    def log_integral(self, tilt_eps: float = 0.0, tilt_ratio: float = 0.0) -> float:
        """log ∫ p(y, scales) · σε^tilt_eps · λ^tilt_ratio, less `constant`."""
        if self.fixed_ratio is None:
            return float(self.ratio_grid(tilt_eps, tilt_ratio).log_integral[0])
        tilt = tilt_ratio * self.fixed_ratio if tilt_ratio else 0.0
        return float(self.log_ratio_density(np.array([self.fixed_ratio]), tilt_eps)[0]) + tilt

    def finite(self, growth: Callable[[int, int], float] = lambda dt, dw: 0) -> bool:
        """Whether a function has a finite posterior mean; by default, whether the posterior exists.

        `growth(dt, dw)` is the slope of the function's log as log σε and log σw run off in that
        direction. Far out the log density is piecewise linear, so six directions decide.
        """
        return all(slope + growth(*ray) < 0 for ray, slope in self._slopes.items())

    @cached_property
    def _slopes(self) -> dict[tuple[int, int], float]:
        def fall(distribution: object, direction: int) -> float:
            decay = getattr(distribution, "decay", (0.0, 0.0))
            return decay[direction > 0] if direction else 0.0

        m, r, slopes = self.likelihood.m, self.likelihood.r, {}
        residual = self.likelihood.rss0 > 0
        signal = residual or self.terms(np.zeros(1)).shrinkage[0] > 0
        for dt, dw in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)):
            moves = (self.fixed_eps, dt), (self.fixed_w, dw), (self.fixed_ratio, dt - dw)
            blocked = any(step and held is not None for held, step in moves)
            if blocked or (residual and dt < 0) or (signal and max(dt, dw) < 0):
                continue
            slope = -(m - r) * dt - r * max(dt, dw) - fall(self.family.sigma_eps, dt)
            if self.ridge:
                slope -= fall(self.ridge.sigma_w, dw) + fall(self.ridge.r2_prior, dt - dw)
            slopes[dt, dw] = slope - max(dt, 0) * (self.prior.intercept is not None)
        return slopes
