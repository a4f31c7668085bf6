"""Posterior means and SDs for a block of responses on one decomposition.

Where σε integrates out, responses whose mass lies in about the same range of u = log λ share a
grid, so that every sum over nodes is one matrix product. Any other gets a posterior of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp, poch, softmax

from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines import Exact
from bayesreg.engines.exact.existence import check_posterior
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.engines.exact.posterior import ExactPosterior, median_and_ends
from bayesreg.engines.exact.quadrature import DEPTH, LIMIT, Grid, quantiles
from bayesreg.errors import InputError
from bayesreg.families import Gaussian
from bayesreg.linear.decomposition import Decomposition, Functionals
from bayesreg.linear.selection import penalty_range
from bayesreg.linear.spectrum import Spectrum
from bayesreg.posterior import sum_error
from bayesreg.priors import Prior

SCALARS = ("penalty", "penalty_lower", "penalty_upper", "sigma_eps", "df", "log_evidence")
CRITERIA = ("elpd_loo", "elpd_loo_se", "p_loo", "elpd_waic", "p_waic")
# A block of responses has about this many numbers in each of its working arrays.
_BLOCK_CELLS = 1 << 20
_MOST_NODES = 2048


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
        spectrum, width = self.decomposition.spectrum, self.blank(0).moments.shape[2]
        if self.request.loo or not self._model(spectrum).conjugate:
            return 32
        return max(_BLOCK_CELLS // max(spectrum.r, int(spectrum.n) // 8, width // 16, 512), 128)

    def blank(self, k: int) -> Answers:
        """Room for k responses."""
        request = self.request
        width = len(self.decomposition.design.coef_names) + sum(map(len, request.new))
        moments = np.empty((1 + request.sd, k, width))
        return Answers(moments, np.empty((k, len(SCALARS) + request.loo * len(CRITERIA))))

    def answer(self, y: np.ndarray) -> Answers:
        """y is (n, k), with any offset still in it."""
        request, design, answers = self.request, self.decomposition.design, self.blank(y.shape[1])
        target = y if design.offset is None else y - design.offset[:, None]
        spectra, alone = self.decomposition.project(target), np.ones(y.shape[1], dtype=bool)
        parts: list[tuple[np.ndarray | int, _Group | ExactPosterior]] = []
        for which, u, log_widths, u_quantiles in self._shared_grids(spectra):
            group = _Group(self._model(spectra.take(which)), u, log_widths, sd=request.sd)
            answers.scalars[which, : len(SCALARS)], alone[which] = group.scalars(u_quantiles), False
            parts.append((which, group))
        for i in np.flatnonzero(alone | request.loo).tolist():
            factors = self.decomposition.factors
            own = Decomposition(design.with_response(y[:, i]), factors, spectra.take(i))
            posterior = ExactPosterior(own, self.prior, self.family, Exact(), 0)
            try:
                if alone[i]:
                    if cautions := check_posterior(posterior.decomposition, posterior.model):
                        answers.cautions[i] = " ".join(cautions)
                    answers.scalars[i, : len(SCALARS)] = scalars_of(posterior, request.prob)
                    parts.append((i, posterior))
                if request.loo:
                    answers.scalars[i, len(SCALARS) :] = _criteria(posterior)
            except InputError as error:
                answers.refusals[i] = str(error)
                answers.moments[:, i] = answers.scalars[i] = np.nan
        start = 0
        for f, noise in self._functionals():
            columns = slice(start, start := start + len(f))
            for rows, part in parts:
                for whole, values in zip(answers.moments, part.moments(f, noise), strict=False):
                    whole[rows, columns] = values
        return answers

    def _model(self, spectrum: Spectrum) -> ScaleModel:
        return ScaleModel.of(spectrum, self.prior, self.family)

    def _functionals(self) -> Iterator[tuple[Functionals, np.ndarray | None]]:
        """Runs of coefficients, then runs of new rows with their noise variances over σε²."""
        for f in self.decomposition.coefficient_blocks():
            yield from ((f[run], None) for run in row_blocks(len(f), 1, cells=512))
        for rows in self.request.new:
            for run in row_blocks(len(rows), 1, cells=512):
                yield self.decomposition.at(rows.basis[run]), rows[run].variances

    def _shared_grids(self, spectra: Spectrum) -> Iterator[tuple[np.ndarray, ...]]:
        """Responses (k,), nodes u (J,) with their log widths, and the responses' quantiles of u.

        A response is left out unless σε integrates out and a grid of fair size resolves it.
        """
        signal = np.vecdot(spectra.z, spectra.z)
        (usual,) = np.nonzero((spectra.rss0 > 0) | ((signal > 0) & (spectra.r == spectra.m)))
        if not len(usual):
            return
        # These agree in all that decides whether a posterior exists. The least noisy reaches
        # the smallest penalties.
        noise = spectra.rss0[usual] / (spectra.rss0 + signal)[usual]
        model = self._model(spectra.take(usual[noise.argmin()]))
        check_posterior(self.decomposition, model)
        # A grid that covers the posterior covers its variances too, if fourth moments exist.
        null = self.decomposition.deficient
        if not (model.conjugate and model.finite(lambda dt, dw: 4 * max(dt, dw * null))):
            return
        if (fixed := model.fixed_ratio) is not None:
            yield usual, np.array([fixed]), np.zeros(1), np.full((len(usual), 3), fixed)
            return
        low, high = penalty_range(model.spectrum)[0] / 2 + 1, np.log(np.linalg.norm(spectra.s)) + 1

        def stretch(v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """u and log du/dv. Nodes are even in v, so that a long tail in u takes only a few."""
            above, below = np.exp(v - high), np.exp(low - v)
            return v + above - below, np.log1p(above + below)

        def grid_at(v: np.ndarray, which: np.ndarray) -> Grid:
            (u, log_slope), some = stretch(v), self._model(spectra.take(which))
            return Grid(v[None], some.log_ratio_density(some.terms(u)) + log_slope)

        # The scan is fine enough that no mode falls between its nodes.
        step, reach = min(math.sqrt(DEPTH / 2 / model.curvature), 0.4), math.log(LIMIT)
        scan = grid_at(np.arange(low - reach, high + reach, step), usual)
        left, right = scan.window(model.curvature * step**2 / 8)
        size = 2 ** np.ceil(np.log2(right - left))
        labels = size + 1j * (left // size)
        probabilities = median_and_ends(self.request.prob)
        for members in (labels == label for label in np.unique(labels)):
            which, start, stop = usual[members], left[members].min(), right[members].max()
            # However flat the density is, functions of the penalty have poles near the real line.
            count = 16 * max(math.ceil((stop - start) / 0.08 / 16), 5) + 1
            while len(which) and count <= _MOST_NODES:
                grid = grid_at(v := np.linspace(start, stop, count), which)
                # Half the nodes err by the density's Fourier transform at 0.5 cycles a step. It is
                # taken at 0.45, since at 0.5 it vanishes for a mass symmetric about a midpoint.
                phases = 0.9 * np.pi * np.arange(count)
                error = np.hypot(grid.weights @ np.cos(phases), grid.weights @ np.sin(phases))
                if (done := error <= 1000 * grid.noise).any():
                    # Quantiles need every node. Integrals need only every second one.
                    found = quantiles(grid.nodes, grid.weights[done], probabilities)
                    u, log_slope = stretch(v[::2])
                    yield which[done], u, log_slope + np.log(2 * grid.step), stretch(found)[0]
                which, count = which[~done], 2 * count - 1


class _Group:
    """The posteriors of k responses on the same J values of u. Arrays have a row for each.

    By the law of total variance, a covariance is the mean over penalties of a diagonal one, plus
    the covariance of the means between penalties, which has a few `roots`.
    """

    def __init__(self, model: ScaleModel, u: np.ndarray, log_widths: np.ndarray, sd: bool) -> None:
        self.model, self.terms, z = model, model.terms(u), model.spectrum.coordinates
        self.log_masses = model.log_ratio_density(self.terms) + log_widths
        self.weights = softmax(self.log_masses, axis=1)
        # Each node's weight, times the mean of σε² there.
        self.variances = self.weights * self.terms.Q / (model.likelihood.m - 2)
        self.shrinkage = model.spectrum.shrinkage(np.exp(2 * u))
        self.center = self.weights @ self.shrinkage * z
        self.roots = [root * z for root in self._covariance_roots()] if sd and len(u) > 1 else []

    def _covariance_roots(self) -> Iterator[np.ndarray]:
        """(k, r + q) vectors whose outer products add up to the shrinkage factors' covariance.

        They are steps of a pivoted Cholesky factorisation, which stops once the rest could add no
        more than 1e-7 to any variance. The factors are smooth in u, so a few steps do.
        """
        weights, spectrum = self.weights, self.model.spectrum
        # A factor near 1 has lost the digits of its variation, which its complement keeps.
        near_one = weights.mean(axis=0) @ self.shrinkage > 0.5
        values = np.where(near_one, -spectrum.complement(np.exp(2 * self.terms.u)), self.shrinkage)
        importance = spectrum.coordinates**2 / (self.variances @ self.shrinkage)
        squared_mean = (weights @ values) ** 2
        rest = (weights @ values**2 - squared_mean) * importance
        floor, basis = 1e-7 + 1e-13 * np.vecdot(squared_mean, importance), [np.ones_like(weights)]
        while len(basis) <= min(values.shape) and (going := rest.sum(axis=1) > floor).any():
            # A further step for a response that has converged would be rounding error, magnified.
            function = values.T[rest.argmax(axis=1)] * going[:, None]
            for earlier in basis + basis:
                function -= np.vecdot(function * weights, earlier)[:, None] * earlier
            function /= np.sqrt(np.vecdot(function * weights, function) + 1e-300)[:, None]
            basis.append(function)
            yield (root := (function * weights) @ values)
            rest -= root * root * importance

    def moments(self, f: Functionals, noise: np.ndarray | None) -> Iterator[np.ndarray]:
        """As `ExactPosterior.moments`. The SDs are computed only if they are taken."""
        spectrum = self.model.spectrum
        yield f.mean(spectrum.intercept if f.intercept.any() else None, self.center)
        within = f.variance(spectrum.intercept_variance, self.shrinkage, np.exp(-2 * self.terms.u))
        variance = self.variances @ (within if noise is None else within + noise)
        for root in self.roots:
            variance += f.mean(None, root) ** 2
        yield np.sqrt(variance, out=variance)

    def scalars(self, u_quantiles: np.ndarray) -> np.ndarray:
        spectrum, m = self.model.spectrum, self.model.likelihood.m
        penalties = np.exp(2 * u_quantiles) * (1 if spectrum.r else np.nan)
        sigma_eps = np.vecdot(self.weights, np.sqrt(self.terms.Q / 2)) / poch((m - 1) / 2, 0.5)
        df = self.weights @ spectrum.df(np.exp(2 * self.terms.u))
        evidence = logsumexp(self.log_masses, axis=1) * (1 if self.model.has_evidence else np.nan)
        return np.column_stack([penalties, sigma_eps, df, evidence])


def scalars_of(posterior: ExactPosterior, prob: float) -> list[float]:
    """`SCALARS` for one response."""
    sigma_eps, _, _, penalty, df = posterior.scale_rows(median_and_ends(prob))
    return [*penalty[2:], sigma_eps[0], df[0], posterior.log_evidence()]


def _criteria(posterior: ExactPosterior) -> list[float]:
    loo, waic = posterior.pointwise("loo"), posterior.pointwise("waic")
    se = float(sum_error(loo.elpd))
    return [loo.elpd.sum(), se, loo.p_eff.sum(), waic.elpd.sum(), waic.p_eff.sum()]
