"""LOO, WAIC and leave-one-group-out from an `Expansion`, with no draws of the coefficients.

Given the scales, taking some rows' quadratics out of the Gaussian posterior leaves the distribution
of their η that the other rows give (the cavity). Their likelihood is then integrated over it, and
1/p(y_i | y₋ᵢ) is the posterior mean, over the scales, of 1/p(y_i | y₋ᵢ, scales).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.expansion import Approximation, Expansion, Sites, hermite_rule
from bayesreg.engines.psis import log_mean_exp
from bayesreg.families import Gaussian
from bayesreg.families.base import Given
from bayesreg.model.model import Observations
from bayesreg.threads import thread_map

# Nanoseconds that a pass may take, unless that leaves it under `_FEWEST` values of the scales.
_BUDGET, _FEWEST, _MOST = 4e7, 4, 256
_NODES, _WEIGHTS = hermite_rule(8)
_GROUP_DRAWS = 64
# A row or group whose density has a larger Monte Carlo error than this, in nats, is refitted.
MOST_ERROR = 0.15


@dataclass(frozen=True)
class _Marginals:
    """By row and value of the scales: η's mean, and its quadratic's slope and curvature."""

    mean: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True, eq=False)
class LeaveOut:
    """`logs` are draws of the log scales, (J, d)."""

    expansion: Expansion
    logs: np.ndarray

    @classmethod
    def within_budget(
        cls, expansion: Expansion, logs: np.ndarray, times: float = 1, rows: int = 0
    ) -> "LeaveOut":
        """With as many of the draws as `times` the usual time allows, for all or so many rows."""
        (parts,), model = expansion.parts, expansion.model
        width = len(parts.rest) + len(parts.rotation)
        each = 200 + 1000 * (not model.family.quadratic) + width * (5 + width / 15)
        count = np.clip(
            times * _BUDGET / (parts.work + (rows or model.design.n) * each), _FEWEST, times * _MOST
        )
        return cls(expansion, logs[: int(count) if model.learned else 1])

    @cached_property
    def _batches(self) -> list[Approximation]:
        logs, model = self.logs, self.expansion.model
        runs = self.expansion.batches(len(logs))
        return [self.expansion.given(model.from_point(logs[run]), len(logs[run])) for run in runs]

    def _marginals(self, data: Observations) -> _Marginals:
        model = self.expansion.model
        sites = Sites.of(model, data, self.expansion.anchor)
        mean = np.hstack([model.etas(data, at.mean)[0] for at in self._batches])
        precision = np.hstack([at.precision for at in self._batches])
        curvature = np.outer(sites.curvatures[0], precision)
        slope = np.outer(sites.scores[0], precision) - curvature * (mean - sites.etas[0][:, None])
        return _Marginals(mean, slope, curvature)

    def _variance(self, data: Observations) -> np.ndarray:
        return np.vstack([at.posteriors[0].variance(data.matrices[0]) for at in self._batches]).T

    def _log_density(self, data: Observations, eta: np.ndarray) -> np.ndarray:
        """For η of shape (rows, K, J)."""
        model = self.expansion.model
        with np.errstate(over="ignore"):
            at = model.given(data, [eta], model.from_point(self.logs))
            return at.log_density(data.y[:, None, None])

    def terms(self, data: Observations) -> np.ndarray:
        """Rows: LOO, its Monte Carlo error, lppd, and p_waic."""
        blocks = list(row_blocks(len(data), len(_NODES) * len(self.logs), cells=1 << 16, least=32))
        _ = self._batches
        parts = thread_map(lambda rows: self._terms(data[rows]), blocks, worthwhile=len(blocks) > 8)
        return np.hstack(list(parts))

    def _terms(self, data: Observations) -> np.ndarray:
        at, variance = self._marginals(data), self._variance(data)
        x = np.sqrt(variance)[:, None] * _NODES[:, None]
        density = self._log_density(data, at.mean[:, None] + x)
        peak = density.max(axis=(1, 2))
        density -= peak[:, None, None]
        lppd = np.log((_WEIGHTS @ np.exp(density)).mean(axis=1))
        mean = (_WEIGHTS @ density).mean(axis=1)
        p_waic = (_WEIGHTS @ (density * density)).mean(axis=1) - mean * mean
        density -= x * (at.slope[:, None] - at.curvature[:, None] / 2 * x)
        top, d = density.max(axis=1), 1 - at.curvature * variance
        # A row that alone determines an unpenalised coefficient has no cavity.
        d[d < 1e-9] = np.nan
        given = np.log(_WEIGHTS @ np.exp(density - top[:, None])) + top
        loo, error = harmonic_mean(given + (np.log(d) - at.slope**2 * variance / d) / 2)
        return np.array([loo + peak, error, lppd + peak, p_waic])

    def together(self, data: Observations, rng: np.random.Generator) -> np.ndarray:
        """(J,) the log density of all these rows, given the others and each value of the scales."""
        at, roots = self._marginals(data), []
        for batch in self._batches:
            spread = batch.posteriors[0].spread(data.matrices[0])
            _, level = np.unique(spread.levels, return_inverse=True)
            own = spread.own[:, :, None] * np.eye(level.max() + 1)[level, :, None]
            root = np.concatenate([spread.shared, own.reshape(*own.shape[:2], -1)], axis=-1)
            roots.append(root if root.shape[2] <= len(data) else np.linalg.qr(root.mT, "r").mT)
        root = np.concatenate(roots)
        m = root.shape[2]
        left, axes = np.linalg.eigh(np.eye(m) - (root.mT * at.curvature.T[:, None]) @ root)
        left[left < 1e-9] = np.nan
        pull = (at.slope.T[:, None] @ root @ axes)[:, 0]
        white = np.zeros((1, m, 1))
        if not self.expansion.model.family.quadratic:
            white = rng.standard_normal((len(root), m, _GROUP_DRAWS // 2))
        x = (root @ np.concatenate([white, -white], axis=-1)).transpose(1, 2, 0)
        density = self._log_density(data, at.mean[:, None] + x)
        density -= x * (at.slope[:, None] - at.curvature[:, None] / 2 * x)
        return log_mean_exp(density.sum(axis=0).T) + (np.log(left) - pull**2 / left).sum(axis=1) / 2

    def predictive(self, data: Observations) -> Iterator[tuple[Given, np.ndarray]]:
        """Each row's response as the others predict it, at the first value of the scales alone.

        It is a mixture over η: a distribution of shape (rows, K), and weights.
        """
        model, values = self.expansion.model, self.expansion.model.from_point(self.logs[0])
        at, variance = self._marginals(data), self._variance(data)
        d = 1 - at.curvature * variance
        variance /= np.where(d < 1e-9, np.nan, d)
        mean = at.mean - at.slope * variance
        if model.family.quadratic:
            sd = np.sqrt(variance + model.given(data, [mean], values).variance())
            yield Gaussian().at(mean, {"sigma_eps": sd}), np.ones(1)
        else:
            yield model.given(data, [mean + np.sqrt(variance) * _NODES], values), _WEIGHTS


def harmonic_mean(log_densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its log along the last axis, and the Monte Carlo error of that."""
    least = log_densities.min(axis=-1, keepdims=True)
    ratios = np.exp(least - log_densities)
    mean = ratios.mean(axis=-1)
    return least[..., 0] - np.log(mean), ratios.std(axis=-1) / mean / ratios.shape[-1] ** 0.5
