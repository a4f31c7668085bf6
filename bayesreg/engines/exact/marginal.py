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
    """The likelihood at K values of u: log p(y | σε, u) = log_volume − (m/2) log 2πσε² − Q/(2σε²).

    `excess` is Q − rss0. The intercept's prior is taken as flat, and the data put it at
    `intercept`, with variance σε²·`intercept_variance`.
    """

    u: np.ndarray
    log_volume: np.ndarray
    Q: np.ndarray
    excess: np.ndarray
    intercept: np.ndarray | float
    intercept_variance: np.ndarray | float


@dataclass(frozen=True, eq=False)
class ScaleModel:
    """`likelihood` is `spectrum`, with every direction unpenalised if the prior is flat.

    If the model is `conjugate`, `log_ratio_density` also takes a spectrum of k responses.
    """

    spectrum: Spectrum
    likelihood: Spectrum
    prior: Prior
    family: Gaussian

    @staticmethod
    def of(spectrum: Spectrum, prior: Prior, family: Gaussian) -> ScaleModel:
        likelihood = spectrum if isinstance(prior, Ridge) else spectrum.unpenalized()
        return ScaleModel(spectrum, likelihood, prior, family)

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
        return tied and isinstance(self.family.sigma_eps, Jeffreys) and self.prior.intercept is None

    @property
    def has_evidence(self) -> bool:
        """False under an improper prior on w or σw, since no other model shares its constant."""
        return getattr(self.ridge.sigma_w, "proper", True) if self.ridge else not self.spectrum.r

    @property
    def constant(self) -> float:
        """A term of the log density that `log_joint` omits, since its size would cost digits."""
        fixed = self.fixed_eps
        return 0.0 if fixed is None else -self.likelihood.rss0 * math.exp(-2 * fixed) / 2

    def terms(self, u: np.ndarray) -> Terms:
        own = self.likelihood
        half_log_det, excess = own.evidence_terms(np.exp(2 * u))
        log_volume, Q = own.log_volume + half_log_det, np.asarray(own.rss0)[..., None] + excess
        return Terms(u, log_volume, Q, excess, own.intercept, own.intercept_variance)

    def log_joint(self, terms: Terms, t: np.ndarray) -> np.ndarray:
        """Log density of y and whichever of u and t are free, less `constant`. t is (K, ...)."""
        Q, t = terms.Q if self.fixed_eps is None else terms.excess, t.T
        with np.errstate(over="ignore"):
            precision = np.exp(-2 * t)
            value = self._free_of_noise(terms) - self.likelihood.m * t - Q / 2 * precision
            if isinstance(noise := self.family.sigma_eps, ScaleDistribution):
                value += noise.log_density(t)
            if self.ridge and isinstance(self.ridge.sigma_w, ScaleDistribution):
                value += self.ridge.sigma_w.log_density(t - terms.u)
        if (prior := self.prior.intercept) is not None:
            variance = prior.sigma**2 + terms.intercept_variance / precision
            value -= (LOG_2PI + np.log(variance) + (terms.intercept - prior.mu) ** 2 / variance) / 2
        return value.T

    def _free_of_noise(self, terms: Terms) -> np.ndarray:
        """The part of `log_joint` that depends on u alone."""
        value = terms.log_volume - self.likelihood.m * LOG_2PI / 2
        if r2 := self.ridge and self.ridge.r2_prior:
            value += r2.log_density(terms.u - math.log(self.spectrum.total_variance) / 2)
        return value

    def noise_at(self, u: np.ndarray) -> np.ndarray:
        """t, where u determines it."""
        return u + self.fixed_w if self.fixed_eps is None else np.full(len(u), self.fixed_eps)

    def noise_grid(self, terms: Terms, tilt: float = 0.0) -> Grid:
        """For each u, the joint density over t, times σε^tilt."""
        m = self.likelihood.m
        middle = (np.log(np.where(terms.Q > 0, terms.Q, 1) / max(m, 1)) / 2).clip(-100, 100)
        # Only a Normal intercept that conflicts with the data can give t a second mode.
        curvature = 0.0 if self.prior.intercept is None else 2.0 * m
        return integrate(
            lambda t: self.log_joint(terms, t) + tilt * t, middle - 10, middle + 22, curvature
        )

    def log_ratio_density(self, terms: Terms, tilt: float = 0.0) -> np.ndarray:
        """Log density of y and u, less `constant`: t is integrated out, against σε^tilt."""
        if self.determined:
            t = self.noise_at(terms.u)
            return self.log_joint(terms, t) + tilt * t
        if not self.conjugate:
            return self.noise_grid(terms, tilt).log_integral
        k = (self.likelihood.m - tilt) / 2
        return self._free_of_noise(terms) + gammaln(k) - math.log(2) - k * np.log(terms.Q / 2)

    @property
    def curvature(self) -> float:
        """A bound on the second derivative of the log density of u."""
        return 2.0 * self.likelihood.r + 8

    def ratio_grid(self, tilt_eps: float = 0.0, tilt_ratio: float = 0.0) -> Grid:
        """The density over a free u, times σε^tilt_eps · λ^tilt_ratio."""
        low, high = np.array(penalty_range(self.spectrum))[:, None] / 2

        def log_density(u: np.ndarray) -> np.ndarray:
            return self.log_ratio_density(self.terms(u[0]), tilt_eps) + tilt_ratio * u

        return integrate(log_density, low - 20, high + 20, self.curvature)

    def log_integral(self, tilt_eps: float = 0.0, tilt_ratio: float = 0.0) -> float:
        """log ∫ p(y, scales) · σε^tilt_eps · λ^tilt_ratio, less `constant`."""
        if (u := self.fixed_ratio) is None:
            return self.ratio_grid(tilt_eps, tilt_ratio).log_integral.item()
        tilt = tilt_ratio * u if tilt_ratio else 0.0
        return self.log_ratio_density(self.terms(np.array([u])), tilt_eps).item() + tilt

    def finite(self, growth: Callable[[int, int], float] = lambda dt, dw: 0) -> bool:
        """Whether a function has a finite posterior mean; by default, whether the posterior exists.

        `growth(dt, dw)` is the slope of the function's log as log σε and log σw run off in that
        direction. Far out the log density is piecewise linear, so six directions decide.
        """
        return all(slope + growth(*ray) < 0 for ray, slope in self._slopes.items())

    @cached_property
    def _slopes(self) -> dict[tuple[int, int], float]:
        def fall(distribution: object, direction: int) -> float:
            return getattr(distribution, "decay", (0.0, 0.0))[direction > 0] if direction else 0.0

        m, r, slopes = self.likelihood.m, self.likelihood.r, {}
        residual = self.likelihood.rss0 > 0
        signal = residual or self.terms(np.zeros(1)).excess[0] > 0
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
