"""The posterior of linear functions of the coefficients: a mixture over the scales' nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, stdtr

from bayesreg.data.rows import row_blocks
from bayesreg.distributions import Normal
from bayesreg.exact.scales import Nodes, ScalePosterior
from bayesreg.exact.student import log_density, mixture_quantile
from bayesreg.linear.decomposition import Functionals
from bayesreg.linear.spectrum import Spectrum


def intercept_lost(spectrum: Spectrum, prior: Normal | None, variance: np.ndarray) -> np.ndarray:
    """The share of the intercept's estimate that goes to its prior mean, at each σε²."""
    if prior is None:
        return np.zeros_like(variance)
    return 1 / (1 + prior.sigma**2 / (variance * spectrum.level_variance))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Given a node, each function is normal, or Student-t where σε is integrated out."""

    nodes: Nodes
    spectrum: Spectrum
    intercept: Normal | None

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.spectrum.kept(self.nodes.penalties)

    @cached_property
    def _level_lost(self) -> np.ndarray:
        return intercept_lost(self.spectrum, self.intercept, self.nodes.variance)

    @cached_property
    def _levels(self) -> np.ndarray:
        """(J, L) the intercept's mean, less `spectrum.level`."""
        pull = self.intercept.mu - self.spectrum.level if self.intercept else 0.0
        return self._level_lost * pull

    @cached_property
    def center(self) -> tuple[float, np.ndarray]:
        """Posterior means of `_levels` and of the share kept in each direction."""
        by_penalty = self.nodes.weights.reshape(self._levels.shape).sum(axis=1)
        return float(self.nodes.weights @ self._levels.ravel()), by_penalty @ self._kept

    def mean(self, f: Functionals) -> np.ndarray:
        level, kept = self.center
        return f.level * (self.spectrum.level + level) + f.scores @ (
            kept * self.spectrum.coordinates
        )

    def components(self, f: Functionals, about: "Mixture") -> tuple[np.ndarray, np.ndarray]:
        """Each node's mean less `about.mean(f)`, and its squared scale: both (J·L, k)."""
        (level, kept), spectrum = about.center, self.spectrum
        loc = (((self._kept - kept) * spectrum.coordinates) @ f.scores.T)[:, None]
        spread = self._kept @ (f.scores * f.scores).T
        if f.null.any():
            spread += f.null / self.nodes.penalties[:, None]
        level_share = f.level**2 * spectrum.level_variance
        if self.intercept is None:
            spread += level_share
            variance = spread[:, None] * self.nodes.variance[..., None]
            loc = np.broadcast_to(loc, variance.shape)
        else:
            loc = loc + (self._levels - level)[..., None] * f.level
            variance = spread[:, None] + (1 - self._level_lost)[..., None] * level_share
            variance *= self.nodes.variance[..., None]
        shape = len(self.nodes.weights), len(f.level)
        return loc.reshape(shape), variance.reshape(shape)

    def describe(
        self,
        f: Functionals,
        about: "Mixture",
        probabilities: Sequence[float],
        noise: np.ndarray | None,
    ) -> np.ndarray:
        """Rows: the SD, then quantiles less the mean. With `noise`, the same rows follow for a
        new observation, whose noise has variance σε²·noise."""
        weights, dof, parts = self.nodes.weights, self.nodes.dof, []
        inflation = 1 / (1 - 2 / dof) if dof > 2 else np.nan
        for block in row_blocks(len(f.level), len(weights), cells=1 << 15):
            loc, variance = self.components(f[block], about)
            variances = [variance]
            if noise is not None:
                variances.append(variance + self.nodes.variance.reshape(-1, 1) * noise[block])
            between, rows = weights @ (loc * loc), []
            for variance in variances:
                scale = np.sqrt(variance + 1e-300)
                rows.append(np.sqrt(between + inflation * (weights @ variance)))
                rows += [mixture_quantile(weights, loc, scale, dof, p) for p in probabilities]
            parts.append(rows)
        return np.concatenate(parts, axis=1)

    def _standardised(
        self, f: Functionals, noise: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        loc, variance = self.components(f, self)
        scale = np.sqrt(variance + self.nodes.variance.reshape(-1, 1) * noise)
        return (values - self.mean(f) - loc) / scale, scale

    def log_density(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        x, scale = self._standardised(f, noise, values)
        log_weights = self.nodes.log_weights.reshape(-1, 1)
        terms = log_density(x * x, self.nodes.dof) - np.log(scale)
        return logsumexp(terms + (log_weights - logsumexp(log_weights)), axis=0)

    def cdf(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.nodes.weights @ stdtr(self.nodes.dof, self._standardised(f, noise, values)[0])


class Describer:
    """Describes many functions at once with the smallest Gauss rule that is as good as the grid.

    A rule is accepted if it agrees with the full grid, to 1e-8 of an interval's width, on the
    functions that depend most on the scales.
    """

    SIZES = (2, 3, 4, 5, 6, 8, 11, 15, 20)

    def __init__(self, scales: ScalePosterior, full: Mixture, probabilities: Sequence[float]):
        self._scales, self._full, self._probabilities = scales, full, probabilities
        self._sizes = iter(self.SIZES)
        self._checked_to = -1.0

    def __call__(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        nodes = len(self._full.nodes.weights)
        if nodes == 1 or nodes * len(f.level) < 30_000:
            return self._describe(self._full, f, noise)
        if self._checked_to < 0:
            self._pair = self._rule = self._next_rule()
        loc, variance = self._pair.components(f, self._full)
        least = variance.min(axis=0) + 1e-300
        rough = np.ptp(loc, axis=0) / np.sqrt(least) + np.ptp(variance, axis=0) / least
        if rough.max() > self._checked_to:
            probes = np.argpartition(-rough, min(24, len(rough) - 1))[:24]
            self._settle(f[probes], None if noise is None else noise[probes])
            self._checked_to = 1.05 * float(rough.max())
        return self._describe(self._rule, f, noise)

    def _settle(self, f: Functionals, noise: np.ndarray | None) -> None:
        truth = self._describe(self._full, f, noise)
        tolerance = 1e-8 * np.nanmax(np.abs(truth), axis=0)
        while np.any(np.abs(self._describe(self._rule, f, noise) - truth) > tolerance):
            self._rule = self._next_rule()

    def _describe(self, rule: Mixture, f: Functionals, noise: np.ndarray | None) -> np.ndarray:
        return rule.describe(f, self._full, self._probabilities, noise)

    def _next_rule(self) -> Mixture:
        full = self._full
        if (size := next(self._sizes, None)) is None:
            return full
        return Mixture(self._scales.gauss_nodes(size), full.spectrum, full.intercept)
