"""The posterior of linear functions of the coefficients: a mixture over the scales' nodes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesreg.design.rows import row_blocks
from bayesreg.distributions import Normal
from bayesreg.engines.exact.quadrature import log_sum_exp
from bayesreg.engines.exact.scales import Nodes, ScalePosterior
from bayesreg.engines.exact.student import cdf, log_density, mixture_quantiles
from bayesreg.linear.directions import Functionals
from bayesreg.linear.spectrum import Spectrum

_MOST_GAUSS_NODES = 40


def intercept_prior_share(
    spectrum: Spectrum, prior: Normal | None, variance: np.ndarray
) -> np.ndarray:
    """The weight of the prior mean in the intercept's posterior mean, at each σε²."""
    if prior is None:
        return np.zeros_like(variance)
    return 1 / (1 + prior.sigma**2 / (variance * spectrum.intercept_variance))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Given a node, each function is normal, or Student-t where σε is integrated out.

    `noise` (k,) makes the functions new observations, whose noise variance is σε²·noise.
    """

    scales: ScalePosterior
    nodes: Nodes
    _gauss: dict[int, "Mixture"] = field(default_factory=dict, init=False)

    @property
    def spectrum(self) -> Spectrum:
        return self.scales.model.spectrum

    @cached_property
    def _shrinkage(self) -> np.ndarray:
        return self.spectrum.shrinkage(self.nodes.penalties)

    @cached_property
    def _intercept(self) -> tuple[np.ndarray, np.ndarray]:
        """(J, L) the intercept's mean less `spectrum.intercept`, and its variance over σε²."""
        prior, spectrum = self.scales.model.prior.intercept, self.spectrum
        share = intercept_prior_share(spectrum, prior, self.nodes.variance)
        pull = prior.mu - spectrum.intercept if prior else 0.0
        return share * pull, (1 - share) * spectrum.intercept_variance

    @cached_property
    def center(self) -> tuple[float, np.ndarray]:
        """Posterior means of the intercept less `spectrum.intercept`, and of each shrinkage."""
        weights = self.nodes.weights.reshape(self.nodes.variance.shape)
        return float(np.sum(weights * self._intercept[0])), weights.sum(axis=1) @ self._shrinkage

    def mean(self, f: Functionals) -> np.ndarray:
        (shift, shrinkage), spectrum = self.center, self.spectrum
        return f.mean(spectrum.intercept + shift, shrinkage * spectrum.coordinates)

    def sd(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        """By the law of total variance. NaN where the components have no variance."""
        nodes = self.nodes
        weighted = nodes.weights.reshape(nodes.variance.shape) * nodes.variance * self._inflation
        by_penalty = weighted.sum(axis=1)
        within = f.variance(
            np.sum(weighted * self._intercept[1]),
            by_penalty @ self._shrinkage,
            np.sum(by_penalty / nodes.penalties) if f.null.any() else 0.0,
        )
        if noise is not None:
            within += noise * by_penalty.sum()
        between = f.mean(self._between[:, 0], self._between[:, 1:])
        return np.sqrt(within + np.einsum("ji,ji->i", between, between))

    @cached_property
    def _between(self) -> np.ndarray:
        """(few, 1 + r + q) a root of the covariance, over the nodes, of the conditional means."""
        (shift, shrinkage), shifts = self.center, self._intercept[0]
        coordinates = (self._shrinkage - shrinkage) * self.spectrum.coordinates
        root = np.column_stack([shifts.ravel() - shift, coordinates.repeat(shifts.shape[1], 0)])
        root *= np.sqrt(self.nodes.weights)[:, None]
        _, sizes, vectors = np.linalg.svd(root, full_matrices=False)
        return (sizes[:, None] * vectors)[sizes > 1e-9 * sizes[0]]

    @property
    def _inflation(self) -> float:
        """A component's variance over its squared scale."""
        return 1 / (1 - 2 / self.nodes.dof) if self.nodes.dof > 2 else np.nan

    def _components(
        self, f: Functionals, noise: np.ndarray | None, about: "Mixture"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each node's mean less `about.mean(f)`, and its squared scale: both (J·L, k)."""
        (shift, shrinkage), (shifts, variances) = about.center, self._intercept
        loc = f.mean(None, (self._shrinkage - shrinkage) * self.spectrum.coordinates)[:, None]
        with np.errstate(divide="ignore"):
            null = 1 / self.nodes.penalties
        if self.scales.model.prior.intercept is None:
            variance = f.variance(variances[0, 0], self._shrinkage, null)[:, None]
        else:
            loc = loc + (shifts - shift)[..., None] * f.intercept
            variance = f.variance(0.0, self._shrinkage, null)[:, None]
            variance = variance + variances[..., None] * f.intercept**2
        if noise is not None:
            variance += noise
        variance = variance * self.nodes.variance[..., None]
        shape = len(self.nodes.weights), len(f)
        return np.broadcast_to(loc, variance.shape).reshape(shape), variance.reshape(shape)

    def describe(
        self, f: Functionals, noise: np.ndarray | None, probabilities: np.ndarray
    ) -> np.ndarray:
        """A row of SDs, then rows of quantiles less the mean."""
        rule = self._smallest_rule(f, noise, probabilities)
        blocks = row_blocks(len(f), len(rule.nodes.weights), cells=1 << 15)
        parts = (_some(f, noise, block) for block in blocks)
        return np.hstack([rule._describe(*part, probabilities, self) for part in parts])

    def _describe(
        self, f: Functionals, noise: np.ndarray | None, probabilities: np.ndarray, about: "Mixture"
    ) -> np.ndarray:
        loc, variance = self._components(f, noise, about)
        weights, typical = self.nodes.weights, self.nodes.weights @ variance
        sd = np.sqrt(weights @ (loc * loc) + self._inflation * typical)
        constant = typical == 0  # a constant column's coefficient is exactly 0
        variance[:, constant] = 1
        quantiles = mixture_quantiles(weights, loc, variance, self.nodes.dof, probabilities)
        return np.where(constant, 0, np.vstack([sd, quantiles]))

    def _smallest_rule(
        self, f: Functionals, noise: np.ndarray | None, probabilities: np.ndarray
    ) -> "Mixture":
        """For many functions, the mixture under a Gauss rule that is as good as the full grid.

        It must agree with the grid, to 5e-8 of an interval's half-width, on the functions that
        depend most on the scales and on an even spread of the others.
        """
        nodes = len(self.nodes.weights)
        if nodes == 1 or nodes * len(f) < 30_000:
            return self
        loc, variance = self._gauss_rule(2)._components(f, noise, self)
        unit = variance[-1] + 1e-300
        sensitivity = ((loc[0] - loc[-1]) ** 2 + (variance[0] - variance[-1]) ** 2 / unit) / unit
        worst = np.argpartition(-sensitivity, min(15, len(f) - 1))[:16]
        probes = _some(f, noise, np.append(worst, np.linspace(0, len(f) - 1, 16, dtype=int)))
        truth, size = self._describe(*probes, probabilities, self), 2
        tolerance = 5e-8 * np.nanmax(np.abs(truth), axis=0) + 1e-300
        while size <= _MOST_GAUSS_NODES:
            found = self._gauss_rule(size)._describe(*probes, probabilities, self)
            if not (excess := np.nanmax(np.abs(found - truth) / tolerance)) > 1:
                return self._gauss_rule(size)
            # The error falls geometrically, so the digits reached so far predict the size needed.
            digits = max(7.3 - np.log10(excess), 1)
            size = max(size + 1, int(size * min(7.3 / digits, 3)))
        return self

    def _gauss_rule(self, size: int) -> "Mixture":
        if size not in self._gauss:
            self._gauss[size] = Mixture(self.scales, self.scales.gauss_nodes(size))
        return self._gauss[size]

    def _standardised(
        self, f: Functionals, noise: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        loc, variance = self._components(f, noise, self)
        scale = np.sqrt(variance, out=variance)
        return (values - self.mean(f) - loc) / scale, scale

    def log_density(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        x, scale = self._standardised(f, noise, values)
        terms = log_density(x * x, self.nodes.dof) - np.log(scale)
        return log_sum_exp(terms + self.nodes.log_shares)

    def cdf(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.nodes.weights @ cdf(self._standardised(f, noise, values)[0], self.nodes.dof)


def _some(
    f: Functionals, noise: np.ndarray | None, which: slice | np.ndarray
) -> tuple[Functionals, np.ndarray | None]:
    return f[which], None if noise is None else noise[which]
