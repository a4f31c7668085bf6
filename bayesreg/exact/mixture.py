"""The posterior of linear functions of the coefficients: a mixture over the scales' nodes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.data.rows import row_blocks
from bayesreg.distributions import Normal
from bayesreg.exact.quadrature import log_sum_exp
from bayesreg.exact.quantiles import mixture_quantiles
from bayesreg.exact.scales import Nodes, ScalePosterior
from bayesreg.exact.student import cdf, log_density
from bayesreg.linear.directions import Functionals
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

    def sd(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        """With `noise`, that of a new observation. NaN where the components have no variance."""
        nodes, spectrum = self.nodes, self.spectrum
        weighted = nodes.weights.reshape(self._levels.shape) * nodes.variance * self._inflation
        by_penalty = weighted.sum(axis=1)
        variance = f.squares @ (by_penalty @ self._kept)
        variance += f.level**2 * (
            spectrum.level_variance * np.sum(weighted * (1 - self._level_lost))
        )
        if f.null.any():
            variance += f.null * np.sum(by_penalty / nodes.penalties)
        if noise is not None:
            variance += noise * by_penalty.sum()
        moves = f.scores @ self._moves[:, 1:].T + np.outer(f.level, self._moves[:, 0])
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

    def components(self, f: Functionals, about: "Mixture") -> tuple[np.ndarray, np.ndarray]:
        """Each node's mean less `about.mean(f)`, and its squared scale: both (J·L, k)."""
        (level, kept), spectrum = about.center, self.spectrum
        loc = (((self._kept - kept) * spectrum.coordinates) @ f.scores.T)[:, None]
        spread = self._kept @ f.squares.T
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
        loc: np.ndarray,
        variance: np.ndarray,
        probabilities: tuple[float, ...],
        noise: np.ndarray | None,
    ) -> np.ndarray:
        """From `components`: a row of SDs, then rows of quantiles less the mean.

        With `noise` they are those of a new observation, whose noise variance is σε²·noise.
        `variance` is overwritten.
        """
        weights = self.nodes.weights
        variance += 1e-300 if noise is None else self.nodes.variance.reshape(-1, 1) * noise
        sd = np.sqrt(weights @ (loc * loc) + self._inflation * (weights @ variance))
        quantiles = mixture_quantiles(weights, loc, variance, self.nodes.dof, probabilities)
        return np.concatenate([sd[None], quantiles])

    def _standardised(
        self, f: Functionals, noise: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        loc, variance = self.components(f, self)
        scale = np.sqrt(variance + self.nodes.variance.reshape(-1, 1) * noise)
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


class Describer:
    """Describes many functions at once with the smallest Gauss rule that is as good as the grid.

    A rule is accepted if it agrees with the full grid, to 5e-8 of an interval's half-width, on the
    functions that depend most on the scales.
    """

    MOST_NODES = 40

    def __init__(self, scales: ScalePosterior, full: Mixture, probabilities: tuple[float, ...]):
        self._scales, self._full, self._probabilities = scales, full, probabilities
        self._size, self._checked_to = 0, -1.0
        self._rule = full

    def __call__(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        nodes = len(self._full.nodes.weights)
        if nodes == 1 or nodes * len(f.level) < 30_000:
            return self._describe(self._full, f, noise)
        if not self._size:
            self._resize(2)
            # A first look settles the rule, and so the size of block that suits it.
            self._checked(f[:256], None if noise is None else noise[:256])
        width = max(f.scores.shape[1] // 8, len(self._rule.nodes.weights))
        blocks = list(row_blocks(len(f.level), width, cells=1 << 18))
        if len(blocks) == 1:  # `f` keeps the squares of its scores
            return self._describe_block(f, noise)
        parts = [self._describe_block(f[k], None if noise is None else noise[k]) for k in blocks]
        return np.concatenate(parts, axis=1)

    def _describe_block(self, f: Functionals, noise: np.ndarray | None) -> np.ndarray:
        loc, variance = self._checked(f, noise)
        return self._rule.describe(loc, variance, self._probabilities, noise)

    def _checked(self, f: Functionals, noise: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The components of `f` under a rule that has been shown to be good enough for them."""
        loc, variance = self._rule.components(f, self._full)
        rough = _roughness(loc, variance)
        if self._rule is self._full or rough.max() <= self._checked_to:
            return loc, variance
        probes = np.argpartition(-rough, min(15, len(rough) - 1))[:16]
        probed = f[probes], None if noise is None else noise[probes]
        truth, size = self._describe(self._full, *probed), self._size
        tolerance = 5e-8 * np.nanmax(np.abs(truth), axis=0)
        while self._rule is not self._full:
            excess = np.nanmax(np.abs(self._describe(self._rule, *probed) - truth) / tolerance)
            if not excess > 1:
                break
            # The error falls geometrically, so the digits reached so far foretell the size needed.
            reached = max(7.3 - np.log10(excess), 1)
            self._resize(max(self._size + 1, int(self._size * min(7.3 / reached, 3))))
        if size != self._size:
            loc, variance = self._rule.components(f, self._full)
        self._checked_to = 1.2 * float(_roughness(loc, variance).max())
        return loc, variance

    def _describe(self, rule: Mixture, f: Functionals, noise: np.ndarray | None) -> np.ndarray:
        return rule.describe(*rule.components(f, self._full), self._probabilities, noise)

    def _resize(self, size: int) -> None:
        self._size, self._rule = size, self._full
        if size <= self.MOST_NODES:
            self._rule = replace(self._full, nodes=self._scales.gauss_nodes(size))
