"""Posterior means and SDs for a block of responses on one decomposition."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import poch

from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines import Exact
from bayesreg.engines.exact.batches import Group, ResponseBatch
from bayesreg.engines.exact.existence import check_posterior
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError
from bayesreg.families import Gaussian
from bayesreg.linear.decomposition import Decomposition
from bayesreg.linear.directions import Functionals
from bayesreg.linear.spectrum import Spectrum
from bayesreg.posterior import sum_error
from bayesreg.priors import Prior

SCALARS = ("penalty", "penalty_lower", "penalty_upper", "sigma_eps", "df", "log_evidence")
CRITERIA = ("elpd_loo", "elpd_loo_se", "p_loo", "elpd_waic", "p_waic")
# A covariance's roots stop once the rest could add no more than this share to any variance.
_TOLERANCE = 1e-7
# A block of responses has about this many numbers in each of its working arrays.
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Request:
    """What is wanted of each response besides its means: see `fit_many`."""

    new: tuple[Rows, ...] = ()
    prob: float = 0.95
    sd: bool = True
    loo: bool = False


@dataclass(frozen=True)
class Answers:
    """For k responses: moments of the coefficients and then of the new rows, and scalars.

    `moments` is (2, k, F) for means and SDs, or (1, k, F). `scalars` has the columns `SCALARS`,
    then any `CRITERIA`. `refusals` gives, by position, the reason for each response that has no
    posterior; its numbers are NaN. `cautions` does the same for what a reader must know.
    """

    moments: np.ndarray
    scalars: np.ndarray
    refusals: dict[int, str] = field(default_factory=dict)
    cautions: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SharedModel:
    """All that the responses have in common, and so all that a worker needs besides a block."""

    decomposition: Decomposition
    prior: Prior
    family: Gaussian
    request: Request

    @property
    def block_size(self) -> int:
        """How many responses to `answer` at a time."""
        spectrum = self.decomposition.spectrum
        if self.request.loo or not ScaleModel.of(spectrum, self.prior, self.family).conjugate:
            return 32
        return max(_BLOCK_CELLS // max(spectrum.r, self._width // 16, 512), 128)

    def blank(self, k: int) -> Answers:
        """Room for k responses."""
        moments = np.empty((1 + self.request.sd, k, self._width))
        return Answers(moments, np.empty((k, len(SCALARS) + self.request.loo * len(CRITERIA))))

    def answer(self, y: np.ndarray) -> Answers:
        """y is (n, k), with any offset still in it."""
        k, answers, spectra = y.shape[1], self.blank(y.shape[1]), self._spectra(y)
        parts: list[tuple[np.ndarray | int, _GroupMoments | ExactPosterior]] = []
        alone = np.ones(k, dtype=bool)
        for rows, moments, scalars in self._together(spectra):
            parts.append((rows, moments))
            answers.scalars[rows, : len(SCALARS)], alone[rows] = scalars, False
        for i in np.flatnonzero(alone | self.request.loo).tolist():
            try:
                posterior = self._posterior(y[:, i], spectra[i])
                if alone[i]:
                    answers.scalars[i, : len(SCALARS)] = scalars_of(posterior, self.request.prob)
                    parts.append((i, posterior))
                    if cautions := check_posterior(posterior.decomposition, posterior.model):
                        answers.cautions[i] = " ".join(cautions)
                if self.request.loo:
                    answers.scalars[i, len(SCALARS) :] = _criteria(posterior)
            except InputError as error:
                answers.refusals[i] = str(error)
        start = 0
        for f, noise in self._functionals():
            columns = slice(start, start := start + len(f))
            for which, part in parts:
                for whole, values in zip(answers.moments, part.moments(f, noise), strict=False):
                    whole[which, columns] = values
        refused = list(answers.refusals)
        answers.moments[:, refused] = answers.scalars[refused] = np.nan
        return answers

    @property
    def _width(self) -> int:
        new = sum(rows.basis.shape[0] for rows in self.request.new)
        return len(self.decomposition.design.coef_names) + new

    def _functionals(self) -> Iterator[tuple[Functionals, np.ndarray | None]]:
        """Runs of coefficients, then runs of new rows with their noise variances over σε²."""
        for f in self.decomposition.coefficient_blocks():
            for run in row_blocks(len(f), 1, cells=512):
                yield f[run], None
        for rows in self.request.new:
            noise = rows.variances
            for run in row_blocks(len(noise), 1, cells=512):
                yield self.decomposition.at(rows.basis[run]), noise[run]

    def _spectra(self, y: np.ndarray) -> list[Spectrum]:
        offset, spectra = self.decomposition.design.offset, []
        for start in range(0, y.shape[1], width := max(8 * _BLOCK_CELLS // len(y), 64)):
            part = y[:, start : start + width]
            spectra += self.decomposition.project_many(
                part if offset is None else part - offset[:, None]
            )
        return spectra

    def _together(
        self, spectra: list[Spectrum]
    ) -> Iterator[tuple[np.ndarray, "_GroupMoments", np.ndarray]]:
        """Positions, posteriors and `SCALARS`, where σε integrates out and every SD exists."""
        (usual,) = np.nonzero([s.rss0 > 0 or (s.r == s.m and s.z.any()) for s in spectra])
        if not len(usual):
            return
        model = ScaleModel.of(spectra[usual[0]], self.prior, self.family)
        # These responses agree in all that decides whether a posterior exists.
        check_posterior(self.decomposition, model)
        # A grid that covers the posterior covers its variances too, if fourth moments exist.
        null = self.decomposition.deficient
        if not (model.conjugate and model.finite(lambda dt, dw: 4 * max(dt, dw * null))):
            return
        own = ((spectra[i].coordinates, spectra[i].rss0, spectra[i].intercept) for i in usual)
        coordinates, rss0, intercepts = map(np.array, zip(*own, strict=True))
        probabilities = 0.5 + self.request.prob * np.array([0, -0.5, 0.5])
        for group in ResponseBatch(model, coordinates, rss0).groups(probabilities):
            which = group.which
            moments = _GroupMoments(
                model, group, coordinates[which], intercepts[which], sd=self.request.sd
            )
            yield usual[which], moments, _shared_scalars(model, group)

    def _posterior(self, y: np.ndarray, spectrum: Spectrum) -> ExactPosterior:
        design = self.decomposition.design.with_response(y)
        design.cache.update(factors=self.decomposition.factors, spectrum=spectrum)
        return ExactPosterior(design, self.prior, self.family, Exact(), 0)


class _GroupMoments:
    """The posterior means and covariances of a group of responses, along the design's directions.

    By the law of total variance, a covariance is the mean over penalties of a diagonal one, plus
    the covariance of the means between penalties, which has a few `roots`.
    """

    def __init__(
        self, model: ScaleModel, group: Group, z: np.ndarray, intercept: np.ndarray, *, sd: bool
    ) -> None:
        spectrum, weights, penalties = model.spectrum, group.weights, group.penalties
        self.spectrum, self.intercept = spectrum, intercept
        self.shrinkage = spectrum.shrinkage(penalties)
        self.null = 1 / penalties if model.ridge else 0.0
        # (k, J) each node's weight, times the mean of σε² there.
        self.variances = weights * group.Q / (model.likelihood.m - 2)
        self.roots: list[tuple[np.ndarray | slice, np.ndarray]] = []
        if len(penalties) == 1 or not sd:
            self.center = weights @ self.shrinkage * z
            return
        # A factor near 1 has lost the digits of its variation, which its complement keeps.
        high = weights.mean(axis=0) @ self.shrinkage > 0.5
        values = np.where(high, -spectrum.complement(penalties), self.shrinkage)
        mean, importance = weights @ values, z * z / (self.variances @ self.shrinkage)
        for rows, root in _covariance_roots(weights, values, mean, importance):
            self.roots.append((rows, np.multiply(root, z[rows], out=root)))
        self.center = (mean + high) * z

    def moments(self, f: Functionals, noise: np.ndarray | None) -> Iterator[np.ndarray]:
        """As `ExactPosterior.moments`, with a row for each response. SDs cost only if taken."""
        yield f.mean(self.intercept if f.intercept.any() else None, self.center)
        within = f.variance(self.spectrum.intercept_variance, self.shrinkage, self.null)
        variance = self.variances @ (within if noise is None else within + noise)
        for rows, root in self.roots:
            between = f.mean(None, root)
            variance[rows] += np.square(between, out=between)
        yield np.sqrt(variance, out=variance)


def _shared_scalars(model: ScaleModel, group: Group) -> np.ndarray:
    spectrum, m = model.spectrum, model.likelihood.m
    return np.column_stack(
        [
            np.exp(2 * group.log_ratios) * (1 if spectrum.r else np.nan),
            np.vecdot(group.weights, np.sqrt(group.Q / 2)) / poch((m - 1) / 2, 0.5),
            group.weights @ spectrum.df(group.penalties),
            group.log_evidence * (np.nan if spectrum.r and not model.ridge else 1),
        ]
    )


def scalars_of(posterior: ExactPosterior, prob: float) -> list[float]:
    """`SCALARS` for one response."""
    rows = posterior.scale_rows(0.5 + prob * np.array([0, -0.5, 0.5]))
    sigma_eps, _, _, penalty, df = rows
    return [*penalty[2:], sigma_eps[0], df[0], posterior.log_evidence()]


def _criteria(posterior: ExactPosterior) -> list[float]:
    loo, waic = posterior.pointwise("loo"), posterior.pointwise("waic")
    se = float(sum_error(loo.elpd))
    return [loo.elpd.sum(), se, loo.p_eff.sum(), waic.elpd.sum(), waic.p_eff.sum()]


def _covariance_roots(
    weights: np.ndarray, values: np.ndarray, mean: np.ndarray, importance: np.ndarray
) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
    """The covariance of `values` (J, r) under each row of `weights`, by pivoted Cholesky steps.

    Each step yields the rows that have not converged and a vector for each, whose outer products
    add up to the covariance. The values are smooth in u, so a few steps leave `importance` times
    the remaining variances negligible.
    """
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
        explained = root * root
        left -= np.multiply(explained, importance, out=explained)
        yield slice(None) if len(rows) == len(mean) else rows, root
