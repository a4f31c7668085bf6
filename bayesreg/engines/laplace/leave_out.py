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


@dataclass(frozen=True, eq=False)
class LeaveOut:
    """`logs` are draws of the log scales, (J, d)."""

    expansion: Expansion
    logs: np.ndarray

    @classmethod
    def within_budget(
        cls, expansion: Expansion, logs: np.ndarray, times: float = 1, rows: int = 0
    ) -> LeaveOut:
        """With as many of the draws as `times` the usual time allows, for all or so many rows."""
        (parts,), model = expansion.parts, expansion.model
        width = len(parts.rest) + len(parts.rotation)
        per_row = (200 if model.family.quadratic else 1200) + width * (5 + width / 15)
        count = times * _BUDGET / (parts.work + (rows or model.design.n) * per_row)
        count = int(np.clip(count, _FEWEST, times * _MOST)) if model.learned else 1
        return cls(expansion, logs[:count])

    @cached_property
    def _batches(self) -> list[Approximation]:
        return [self.expansion.at(self.logs[run]) for run in self.expansion.batches(len(self.logs))]

    def _quadratics(self, data: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(rows, J) each: η's mean, and there the slope and curvature of the row's quadratic."""
        model = self.expansion.model
        sites = Sites(model, data, self.expansion.anchor)
        mean = np.hstack([model.etas(data, at.mean)[0] for at in self._batches])
        precision = np.hstack([at.precision for at in self._batches])
        curvature = sites.curvatures.T * precision
        return mean, sites.scores.T * precision - curvature * (mean - sites.etas.T), curvature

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
        _ = self._batches  # once, before the threads need them
        parts = thread_map(lambda rows: self._terms(data[rows]), blocks, worthwhile=len(blocks) > 8)
        return np.hstack(list(parts))

    def _terms(self, data: Observations) -> np.ndarray:
        (mean, slope, curvature), variance = self._quadratics(data), self._variance(data)
        x = np.sqrt(variance)[:, None] * _NODES[:, None]
        density = self._log_density(data, mean[:, None] + x)
        peak = density.max(axis=(1, 2))
        density -= peak[:, None, None]
        lppd = np.log((_WEIGHTS @ np.exp(density)).mean(axis=1))
        p_waic = (_WEIGHTS @ density**2).mean(axis=1) - (_WEIGHTS @ density).mean(axis=1) ** 2
        density -= x * (slope[:, None] - curvature[:, None] / 2 * x)
        top, d = density.max(axis=1), _if_positive(1 - curvature * variance)
        given = np.log(_WEIGHTS @ np.exp(density - top[:, None])) + top
        loo, error = harmonic_mean(given + (np.log(d) - slope**2 * variance / d) / 2)
        return np.array([loo + peak, error, lppd + peak, p_waic])

    def together(self, data: Observations, rng: np.random.Generator) -> np.ndarray:
        """(J,) the log density of all these rows, given the others and each value of the scales."""
        (mean, slope, curvature), roots = self._quadratics(data), []
        for batch in self._batches:
            shared, own, levels = batch.posteriors[0].spread(data.matrices[0])
            own = own[:, :, None] * (levels[:, None] == np.unique(levels))[..., None]
            root = np.concatenate([shared, own.reshape(*own.shape[:2], -1)], axis=-1)
            roots.append(root if root.shape[2] <= len(data) else np.linalg.qr(root.mT, "r").mT)
        root = np.concatenate(roots)
        m = root.shape[2]
        d, axes = np.linalg.eigh(np.eye(m) - (root.mT * curvature.T[:, None]) @ root)
        d, pull = _if_positive(d), (slope.T[:, None] @ root @ axes)[:, 0]
        white = np.zeros((1, m, 1))
        if not self.expansion.model.family.quadratic:
            white = rng.standard_normal((len(root), m, _GROUP_DRAWS // 2))
        x = (root @ np.concatenate([white, -white], axis=-1)).transpose(1, 2, 0)
        density = self._log_density(data, mean[:, None] + x)
        density -= x * (slope[:, None] - curvature[:, None] / 2 * x)
        return log_mean_exp(density.sum(axis=0).T) + (np.log(d) - pull**2 / d).sum(axis=1) / 2

    def predictive(self, data: Observations) -> Iterator[tuple[Given, np.ndarray]]:
        """Each row's response as the others predict it, at the first value of the scales alone.

        It is a mixture over η: a distribution of shape (rows, K), and weights.
        """
        model, values = self.expansion.model, self.expansion.model.from_point(self.logs[0])
        (mean, slope, curvature), variance = self._quadratics(data), self._variance(data)
        variance /= _if_positive(1 - curvature * variance)
        mean -= slope * variance
        if model.family.quadratic:
            sd = np.sqrt(variance + model.given(data, [mean], values).variance())
            yield Gaussian().at(mean, {"sigma_eps": sd}), np.ones(1)
        else:
            yield model.given(data, [mean + np.sqrt(variance) * _NODES], values), _WEIGHTS


def _if_positive(d: np.ndarray) -> np.ndarray:
    """1 − leverage, or NaN for rows that alone determine an unpenalised coefficient."""
    return np.where(d < 1e-9, np.nan, d)


def harmonic_mean(log_densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its log along the last axis, and the Monte Carlo error of that."""
    least = log_densities.min(axis=-1, keepdims=True)
    ratios = np.exp(least - log_densities)
    mean = ratios.mean(axis=-1)
    return least[..., 0] - np.log(mean), ratios.std(axis=-1) / mean / ratios.shape[-1] ** 0.5
