"""The posterior of linear functions of the coefficients: a mixture over the scales' nodes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.design.rows import row_blocks
from bayesreg.distributions import Normal
from bayesreg.engines.exact.quadrature import log_sum_exp
from bayesreg.engines.exact.quantiles import mixture_quantiles
from bayesreg.engines.exact.scales import Nodes, ScalePosterior
from bayesreg.engines.exact.student import cdf, log_density
from bayesreg.linear.directions import Functionals
from bayesreg.linear.spectrum import Spectrum


def intercept_prior_share(
    spectrum: Spectrum, prior: Normal | None, variance: np.ndarray
) -> np.ndarray:
    """The share of the intercept's estimate that goes to its prior mean, at each σε²."""
    if prior is None:
        return np.zeros_like(variance)
    return 1 / (1 + prior.sigma**2 / (variance * spectrum.intercept_variance))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Given a node, each function is normal, or Student-t where σε is integrated out."""

    nodes: Nodes
    spectrum: Spectrum
    intercept: Normal | None

    @cached_property
    def _kept(self) -> np.ndarray:
        return self.spectrum.shrinkage(self.nodes.penalties)

    @cached_property
    def _level_lost(self) -> np.ndarray:
        return intercept_prior_share(self.spectrum, self.intercept, self.nodes.variance)

    @cached_property
    def _levels(self) -> np.ndarray:
        """(J, L) the intercept's mean, less `spectrum.intercept`."""
        pull = self.intercept.mu - self.spectrum.intercept if self.intercept else 0.0
        return self._level_lost * pull

    @cached_property
    def center(self) -> tuple[float, np.ndarray]:
        """Posterior means of `_levels` and of the share kept in each direction."""
        by_penalty = self.nodes.weights.reshape(self._levels.shape).sum(axis=1)
        return float(self.nodes.weights @ self._levels.ravel()), by_penalty @ self._kept

    def mean(self, f: Functionals) -> np.ndarray:
        level, kept = self.center
        return f.intercept * (self.spectrum.intercept + level) + f.scores @ (
            kept * self.spectrum.coordinates
        )

    def sd(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        """With `noise`, that of a new observation. NaN where the components have no variance."""
        nodes, spectrum = self.nodes, self.spectrum
        weighted = nodes.weights.reshape(self._levels.shape) * nodes.variance * self._inflation
        by_penalty = weighted.sum(axis=1)
        variance = f.squares @ (by_penalty @ self._kept)
        variance += f.intercept**2 * (
            spectrum.intercept_variance * np.sum(weighted * (1 - self._level_lost))
        )
        if f.null.any():
            variance += f.null * np.sum(by_penalty / nodes.penalties)
        if noise is not None:
            variance += noise * by_penalty.sum()
        moves = f.scores @ self._moves[:, 1:].T + np.outer(f.intercept, self._moves[:, 0])
        return np.sqrt(variance + np.einsum("ij,ij->i", moves, moves))

    @cached_property
    def _moves(self) -> np.ndarray:
        """(few, 1 + r + q) a root of the covariance, over the nodes, of the conditional means."""
        level, kept = self.center
        directions = (self._kept - kept) * self.spectrum.coordinates
        repeats = self._levels.shape[1]
        root = np.column_stack([self._levels.ravel() - level, directions.repeat(repeats, axis=0)])
        root *= np.sqrt(self.nodes.weights)[:, None]
        _, sizes, vectors = np.linalg.svd(root, full_matrices=False)
        return (sizes[:, None] * vectors)[sizes > 1e-9 * sizes[0]]

    @property
    def _inflation(self) -> float:
        """A component's variance over its squared scale."""
        return 1 / (1 - 2 / self.nodes.dof) if self.nodes.dof > 2 else np.nan

    def components(
        self, f: Functionals, noise: np.ndarray | None, about: "Mixture"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each node's mean less `about.mean(f)`, and its squared scale: both (J·L, k).

        With `noise` they are those of a new observation, whose noise variance is σε²·noise.
        """
        (level, kept), spectrum = about.center, self.spectrum
        loc = (((self._kept - kept) * spectrum.coordinates) @ f.scores.T)[:, None]
        spread = self._kept @ f.squares.T
        if f.null.any():
            spread += f.null / self.nodes.penalties[:, None]
        level_share, own = (
            f.intercept**2 * spectrum.intercept_variance,
            0.0 if noise is None else noise,
        )
        if self.intercept is None:
            spread += level_share + own
            variance = spread[:, None] * self.nodes.variance[..., None]
            loc = np.broadcast_to(loc, variance.shape)
        else:
            loc = loc + (self._levels - level)[..., None] * f.intercept
            variance = (spread + own)[:, None] + (1 - self._level_lost)[..., None] * level_share
            variance *= self.nodes.variance[..., None]
        shape = len(self.nodes.weights), len(f.intercept)
        return loc.reshape(shape), variance.reshape(shape)

    def describe(
        self, loc: np.ndarray, variance: np.ndarray, probabilities: tuple[float, ...]
    ) -> np.ndarray:
        """From `components`: a row of SDs, then rows of quantiles less the mean."""
        weights, typical = self.nodes.weights, self.nodes.weights @ variance
        sd = np.sqrt(weights @ (loc * loc) + self._inflation * typical)
        if not typical.all():  # a constant column's weight is exactly 0
            described, varies = np.zeros((1 + len(probabilities), len(sd))), typical > 0
            described[:, varies] = self.describe(loc[:, varies], variance[:, varies], probabilities)
            return described
        quantiles = mixture_quantiles(weights, loc, variance, self.nodes.dof, probabilities)
        return np.concatenate([sd[None], quantiles])

    def _standardised(
        self, f: Functionals, noise: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        loc, variance = self.components(f, noise, self)
        scale = np.sqrt(variance, out=variance)
        return (values - self.mean(f) - loc) / scale, scale

    def log_density(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        x, scale = self._standardised(f, noise, values)
        terms = log_density(x * x, self.nodes.dof) - np.log(scale)
        return log_sum_exp(terms + self.nodes.log_shares)

    def cdf(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.nodes.weights @ cdf(self._standardised(f, noise, values)[0], self.nodes.dof)


def _roughness(loc: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """How far each function's first and last components lie apart."""
    typical = variance[len(variance) // 2] + 1e-300
    return ((loc[0] - loc[-1]) ** 2 + (variance[0] - variance[-1]) ** 2 / typical) / typical


class _Rule(NamedTuple):
    """A Gauss rule with `size` nodes for each free scale, good up to a roughness `checked_to`."""

    size: int
    mixture: Mixture
    checked_to: float = -1.0


class Describer:
    """Describes many functions at once with the smallest Gauss rule that is as good as the grid.

    A rule is accepted if it agrees with the full grid, to 5e-8 of an interval's half-width, on the
    functions that depend most on the scales and on a spread of the others. It is replaced whole,
    so threads may share a describer.
    """

    MOST_NODES = 40

    def __init__(self, scales: ScalePosterior, full: Mixture, probabilities: tuple[float, ...]):
        self._scales, self._full, self._probabilities = scales, full, probabilities
        self._rule: _Rule | None = None

    def __call__(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        nodes = len(self._full.nodes.weights)
        if nodes == 1 or nodes * len(f.intercept) < 30_000:
            return self._describe(self._full, f, noise)
        # A first look settles the rule, and so the size of block that suits it.
        rule = self._rule or self._checked(self._sized(2), *_part(f, noise, slice(256)))[0]
        width = max(f.scores.shape[1] // 8, len(rule.mixture.nodes.weights))
        blocks, parts = list(row_blocks(len(f.intercept), width, cells=1 << 18)), []
        for block in blocks:
            # Left whole, `f` keeps the squares of its scores for the next describer.
            some = _part(f, noise, block) if len(blocks) > 1 else (f, noise)
            rule, loc, variance = self._checked(rule, *some)
            parts.append(rule.mixture.describe(loc, variance, self._probabilities))
        self._rule = rule
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _checked(
        self, rule: _Rule, f: Functionals, noise: np.ndarray | None
    ) -> tuple[_Rule, np.ndarray, np.ndarray]:
        """`rule` or a larger one that has been shown to suit `f`, and the components under it."""
        loc, variance = rule.mixture.components(f, noise, self._full)
        rough = _roughness(loc, variance)
        if rule.mixture is self._full or rough.max() <= rule.checked_to:
            return rule, loc, variance
        roughest = np.argpartition(-rough, min(15, len(rough) - 1))[:16]
        probed = _part(f, noise, np.append(roughest, np.linspace(0, len(rough) - 1, 16, dtype=int)))
        truth, size = self._describe(self._full, *probed), rule.size
        tolerance = 5e-8 * np.nanmax(np.abs(truth), axis=0) + 1e-300
        while rule.mixture is not self._full:
            excess = np.nanmax(np.abs(self._describe(rule.mixture, *probed) - truth) / tolerance)
            if not excess > 1:
                break
            # The error falls geometrically, so the digits reached so far foretell the size needed.
            reached = max(7.3 - np.log10(excess), 1)
            rule = self._sized(max(rule.size + 1, int(rule.size * min(7.3 / reached, 3))))
        if size != rule.size:
            loc, variance = rule.mixture.components(f, noise, self._full)
        return rule._replace(checked_to=1.2 * float(_roughness(loc, variance).max())), loc, variance

    def _describe(self, mixture: Mixture, f: Functionals, noise: np.ndarray | None) -> np.ndarray:
        return mixture.describe(*mixture.components(f, noise, self._full), self._probabilities)

    def _sized(self, size: int) -> _Rule:
        if size > self.MOST_NODES:
            return _Rule(size, self._full)
        return _Rule(size, replace(self._full, nodes=self._scales.gauss_nodes(size)))


def _part(
    f: Functionals, noise: np.ndarray | None, which: slice | np.ndarray
) -> tuple[Functionals, np.ndarray | None]:
    return f[which], None if noise is None else noise[which]
