"""Posterior means and SDs for a block of responses on one decomposition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import poch

from bayesreg.engines import Exact
from bayesreg.errors import InputError
from bayesreg.exact.batches import Batch, quantiles
from bayesreg.exact.existence import check_posterior
from bayesreg.exact.marginal import ScaleModel
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.exact.quadrature import Grid
from bayesreg.families import Gaussian
from bayesreg.linear.decomposition import Decomposition, Functionals
from bayesreg.linear.spectrum import Spectrum
from bayesreg.priors import Prior

SCALARS = ("penalty", "penalty_lower", "penalty_upper", "sigma_eps", "df", "log_evidence")
CRITERIA = ("elpd_loo", "elpd_loo_se", "p_loo", "elpd_waic", "p_waic")
# No variance is short by more than this share; most are right to a hundredth of it.
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Answers:
    """For k responses: (k, F) moments of the functionals, and `SCALARS`, then any `CRITERIA`.

    `refusals` gives the reason for each response that has no posterior, by position.
    """

    mean: np.ndarray
    sd: np.ndarray
    scalars: np.ndarray
    refusals: dict[int, str]


@dataclass(frozen=True, eq=False)
class SharedModel:
    """All that the responses have in common, and so all that a worker needs besides a block.

    The SD of each of the `functionals` includes noise of variance σε²·`noise`.
    """

    decomposition: Decomposition
    prior: Prior
    family: Gaussian
    functionals: Functionals
    noise: np.ndarray
    prob: float
    loo: bool

    def answer(self, y: np.ndarray) -> Answers:
        """y is (n, k), with any offset still in it."""
        k, design = y.shape[1], self.decomposition.design
        mean, sd = np.empty((2, k, len(self.noise)))
        answers = Answers(mean, sd, np.empty((k, len(SCALARS) + self.loo * len(CRITERIA))), {})
        spectra: list[Spectrum] = []
        for start in range(0, k, width := max((1 << 20) // design.n, 16)):
            part = y[:, start : start + width]
            part = part if design.offset is None else part - design.offset[:, None]
            spectra += self.decomposition.project_many(part)
        together = self._together(spectra)
        if len(together):
            self._answer_together([spectra[i] for i in together], together, answers)
        alone = set(range(k)).difference(together.tolist())
        for i in range(k) if self.loo else sorted(alone):
            try:
                posterior = self._posterior(y[:, i], spectra[i])
                if i in alone:
                    self._answer_alone(posterior, i, answers)
                if self.loo:
                    answers.scalars[i, len(SCALARS) :] = _criteria(posterior)
            except InputError as error:
                mean[i] = sd[i] = answers.scalars[i] = np.nan
                answers.refusals[i] = str(error)
        return answers

    def _together(self, spectra: list[Spectrum]) -> np.ndarray:
        """The responses for which σε integrates out and every SD exists."""
        (usual,) = np.nonzero([s.rss0 > 0 or (s.r == s.m and s.z.any()) for s in spectra])
        if not len(usual):
            return usual
        model = ScaleModel.of(spectra[usual[0]], self.prior, self.family)
        # These responses agree in all that decides whether a posterior exists.
        check_posterior(self.decomposition, model)
        light_tails = model.finite(lambda dt, dw: 4 * max(dt, dw))
        return usual if model.conjugate and light_tails else usual[:0]

    def _answer_together(self, spectra: list[Spectrum], rows: np.ndarray, answers: Answers) -> None:
        model = ScaleModel.of(spectra[0], self.prior, self.family)
        own = zip(*((s.coordinates, s.rss0, s.level) for s in spectra), strict=True)
        batch = Batch(model, *map(np.array, own))
        for which, grid, Q in batch.grids():
            group = batch[which]
            answers.mean[rows[which]], answers.sd[rows[which]] = self._moments(group, grid, Q)
            answers.scalars[rows[which], : len(SCALARS)] = self._scalars(model, grid, Q)

    def _moments(self, batch: Batch, grid: Grid, Q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mixture over nodes, by the law of total variance."""
        f, spectrum, weights = self.functionals, batch.model.spectrum, grid.weights
        penalties = np.exp(2 * grid.nodes[0])
        kept = spectrum.kept(penalties)
        weighted_variance = weights * Q
        weighted_variance /= batch.model.likelihood.m - 2
        within = weighted_variance @ kept
        variance = within @ self._squared_scores.T
        unshrunk = f.level**2 * spectrum.level_variance + self.noise
        variance += np.outer(weighted_variance.sum(axis=1), unshrunk)
        if f.null.any():
            variance += np.outer(weighted_variance @ (1 / penalties), f.null)

        # A share near 1 has lost the digits of its variation, which its complement keeps.
        high = weights.mean(axis=0) @ kept > 0.5
        shares = np.where(high, -spectrum.lost(penalties), kept) if len(penalties) > 1 else kept - high
        middle = weights @ shares
        mean = ((middle + high) * batch.coordinates) @ f.scores.T
        mean += np.outer(batch.level, f.level)
        for rows, root in _covariance_roots(weights, shares, middle, batch.squares / within):
            root *= batch.coordinates[rows]
            moved = root @ f.scores.T
            variance[rows] += np.square(moved, out=moved)
        return mean, np.sqrt(variance, out=variance)

    def _scalars(self, model: ScaleModel, grid: Grid, Q: np.ndarray) -> np.ndarray:
        weights, u = grid.weights, grid.nodes[0]
        evidence = grid.log_integral if len(u) > 1 else grid.top
        if model.spectrum.r and model.ridge is None:
            evidence = evidence * np.nan
        penalty = np.exp(2 * quantiles(grid, 0.5 + self.prob * np.array([0, -0.5, 0.5])))
        return np.column_stack(
            [
                penalty if model.spectrum.r else penalty * np.nan,
                np.vecdot(weights, np.sqrt(Q))
                / (math.sqrt(2) * poch((model.likelihood.m - 1) / 2, 0.5)),
                weights @ model.spectrum.df(np.exp(2 * u)),
                evidence,
            ]
        )

    def _answer_alone(self, posterior: ExactPosterior, i: int, answers: Answers) -> None:
        f, mixture, summary = self.functionals, posterior.mixture, posterior.summary(self.prob)
        answers.mean[i] = mixture.mean(f)
        answers.sd[i] = mixture.describe(f, mixture, [], self.noise)[1]
        terms = len(posterior.design.coef_names)
        answers.mean[i, :terms], answers.sd[i, :terms] = summary[["mean", "sd"]][:terms].to_numpy().T
        if not posterior.model.finite(lambda dt, dw: 2 * dt):
            answers.sd[i, terms:] = np.inf
        scales = summary[terms:]
        answers.scalars[i, : len(SCALARS)] = [
            *scales.loc["penalty", ["median", "lower", "upper"]],
            *scales.loc[["sigma_eps", "df"], "mean"],
            posterior.log_evidence(),
        ]

    def _posterior(self, y: np.ndarray, spectrum: Spectrum) -> ExactPosterior:
        design = self.decomposition.design.with_response(y)
        design.cache.update(factors=self._factors, spectrum=spectrum)
        return ExactPosterior(design, self.prior, self.family, Exact(), 0)

    @cached_property
    def _factors(self) -> object:
        """With U written out, where every response is to pass over it and it is no larger than X."""
        shared = self.decomposition
        if self.loo and isinstance(shared.design.basis, np.ndarray):
            return replace(shared.factors, U=shared.U(slice(None)))
        return shared.factors

    @cached_property
    def _squared_scores(self) -> np.ndarray:
        return self.functionals.scores**2


def _criteria(posterior: ExactPosterior) -> list[float]:
    loo, waic = posterior.pointwise("loo"), posterior.pointwise("waic")
    se = math.sqrt(len(loo.elpd) * loo.elpd.var())
    return [loo.elpd.sum(), se, loo.p_eff.sum(), waic.elpd.sum(), waic.p_eff.sum()]


def _covariance_roots(
    weights: np.ndarray, values: np.ndarray, mean: np.ndarray, importance: np.ndarray
) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
    """The covariance of `values` (J, r) under each row of `weights`, by pivoted Cholesky steps.

    Each step yields the rows still in play and a vector for each, whose outer products add up to
    the covariance. The values are smooth in u, so a few steps leave `importance` times the
    remaining variances negligible.
    """
    if values.shape[0] == 1:
        return
    left = weights @ values**2
    left -= mean**2
    left *= importance
    floor = 1e-13 * np.vecdot(mean**2, importance) + _TOLERANCE
    rows, done, columns = np.arange(len(weights)), [np.ones_like(weights)], values.T.copy()
    for _ in range(min(values.shape)):
        going = left.sum(axis=1) > floor
        if not going.any():
            return
        if not going.all():
            rows, weights, left, importance, floor, *done = (
                each[going] for each in (rows, weights, left, importance, floor, *done)
            )
        function = columns[left.argmax(axis=1)]
        for earlier in done + done:
            function -= np.vecdot(function * weights, earlier)[:, None] * earlier
        function /= np.sqrt(np.vecdot(function * weights, function) + 1e-300)[:, None]
        done.append(function)
        root = (function * weights) @ values
        left -= root * root * importance
        yield slice(None) if len(rows) == len(mean) else rows, root
