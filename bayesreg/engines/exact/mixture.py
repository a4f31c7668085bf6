"""The posterior of linear functions of the coefficients: a mixture over the scales' nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.design.rows import row_blocks
from bayesreg.distributions import Normal
from bayesreg.engines.exact.quadrature import log_sum_exp
from bayesreg.engines.exact.scales import Nodes, ScalePosterior
from bayesreg.engines.exact.student import cdf, log_density, mixture_quantiles
from bayesreg.linear.decomposition import Functionals
from bayesreg.linear.spectrum import Spectrum

_MOST_GAUSS_NODES = 40


def intercept_prior_share(spectrum: Spectrum, prior: Normal, variance: np.ndarray) -> np.ndarray:
    """The weight of the prior mean in the intercept's posterior mean, at each σε²."""
    return 1 / (1 + prior.sigma**2 / (variance * spectrum.intercept_variance))


def intercept_given(
    spectrum: Spectrum, prior: Normal | None, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """At each σε², the intercept's mean less `spectrum.intercept`, and its variance over σε²."""
    if prior is None:
        return np.zeros_like(variance), np.full_like(variance, spectrum.intercept_variance)
    share = intercept_prior_share(spectrum, prior, variance)
    return share * (prior.mu - spectrum.intercept), (1 - share) * spectrum.intercept_variance


@dataclass(frozen=True, eq=False)
class Mixture:
    """Given a node, each function is normal, or Student-t where σε is integrated out.

    `noise` (k,) makes the functions new observations, whose noise variance is σε²·noise.
    """

    scales: ScalePosterior
    spectrum: Spectrum
    intercept_prior: Normal | None

    @cached_property
    def center(self) -> tuple[float, np.ndarray]:
        """Posterior means of the intercept less `spectrum.intercept`, and of each shrinkage."""
        nodes, prior = self.scales.nodes, self.intercept_prior
        shift = nodes.weights @ intercept_given(self.spectrum, prior, nodes.variance)[0]
        weights = nodes.weights.reshape(len(nodes.u), -1).sum(axis=1)
        return shift.item(), weights @ self.spectrum.shrinkage(nodes.penalties)

    def mean(self, f: Functionals) -> np.ndarray:
        (shift, shrinkage), spectrum = self.center, self.spectrum
        return f.mean(spectrum.intercept + shift, shrinkage * spectrum.coordinates)

    def _components(
        self, nodes: Nodes, f: Functionals, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each node's mean less `mean(f)`, and its squared scale: both (nodes, k)."""
        spectrum, (mean_shift, mean_shrinkage) = self.spectrum, self.center
        shrinkage = spectrum.shrinkage(nodes.penalties)
        loc = nodes.repeat(f.mean(None, (shrinkage - mean_shrinkage) * spectrum.coordinates))
        variance = nodes.repeat(f.variance(None, shrinkage, np.exp(-2 * nodes.u)))
        intercept_variance: np.ndarray | float = spectrum.intercept_variance
        if (prior := self.intercept_prior) is not None:
            shift, intercept_variance = intercept_given(spectrum, prior, nodes.variance)
            loc += (shift - mean_shift) * f.intercept
        variance += intercept_variance * f.intercept**2 + noise
        variance *= nodes.variance
        return loc, variance

    def describe(
        self, f: Functionals, noise: np.ndarray | None, probabilities: np.ndarray
    ) -> np.ndarray:
        """A row of SDs, NaN if the components have none, then rows of quantiles less the mean."""
        noise = np.zeros(len(f)) if noise is None else noise
        nodes = self._smallest_rule(f, noise, probabilities)
        blocks = row_blocks(len(f), len(nodes.weights), cells=1 << 15)
        return np.hstack([self._describe(nodes, f[it], noise[it], probabilities) for it in blocks])

    def _describe(
        self, nodes: Nodes, f: Functionals, noise: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        loc, variance = self._components(nodes, f, noise)
        typical = nodes.weights @ variance
        within = typical / (1 - 2 / nodes.dof) if nodes.dof > 2 else np.nan
        sd = np.sqrt(nodes.weights @ (loc * loc) + within)
        constant = typical == 0  # a constant column's coefficient is exactly 0
        variance[:, constant] = 1
        quantiles = mixture_quantiles(nodes.weights, loc, variance, nodes.dof, probabilities)
        return np.where(constant, 0, np.vstack([sd, quantiles]))

    def _smallest_rule(self, f: Functionals, noise: np.ndarray, probabilities: np.ndarray) -> Nodes:
        """For many functions, a Gauss rule that is as good as the full grid.

        It must agree with the grid, to 5e-8 of an interval's half-width, on the functions that
        depend most on the scales and on an even spread of the others.
        """
        full, gauss_nodes = self.scales.nodes, self.scales.gauss_nodes
        if len(full.weights) == 1 or len(full.weights) * len(f) < 30_000:
            return full
        loc, variance = self._components(gauss_nodes(2), f, noise)
        unit = variance[-1] + 1e-300
        sensitivity = ((loc[0] - loc[-1]) ** 2 + (variance[0] - variance[-1]) ** 2 / unit) / unit
        worst = np.argpartition(-sensitivity, min(15, len(f) - 1))[:16]
        probes = np.append(worst, np.linspace(0, len(f) - 1, 16, dtype=int))
        question = f[probes], noise[probes], probabilities
        truth, size = self._describe(full, *question), 2
        tolerance = 5e-8 * np.fmax.reduce(np.abs(truth)) + 1e-300
        while size <= _MOST_GAUSS_NODES:
            errors = np.abs(self._describe(gauss_nodes(size), *question) - truth) / tolerance
            if not (excess := np.fmax.reduce(errors, axis=None)) > 1:
                return gauss_nodes(size)
            # The error falls geometrically, so the digits reached so far predict the size needed.
            digits = max(7.3 - np.log10(excess), 1)
            size = max(size + 1, int(size * min(7.3 / digits, 3)))
        return full

    def _standardised(
        self, f: Functionals, noise: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        loc, variance = self._components(self.scales.nodes, f, noise)
        scale = np.sqrt(variance, out=variance)
        return (values - self.mean(f) - loc) / scale, scale

    def log_density(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        nodes, (x, scale) = self.scales.nodes, self._standardised(f, noise, values)
        return log_sum_exp(log_density(x * x, nodes.dof) - np.log(scale) + nodes.log_weights)

    def cdf(self, f: Functionals, noise: np.ndarray, values: np.ndarray) -> np.ndarray:
        nodes = self.scales.nodes
        return nodes.weights @ cdf(self._standardised(f, noise, values)[0], nodes.dof)
