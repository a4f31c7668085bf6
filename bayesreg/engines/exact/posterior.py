"""The exact engine's answers, in the form that `Fit` takes from every engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import Engine
from bayesreg.engines.exact.existence import check_posterior
from bayesreg.engines.exact.marginal import LOG_2PI, ScaleModel
from bayesreg.engines.exact.mixture import Mixture, intercept_given
from bayesreg.engines.exact.pointwise import loo_and_waic
from bayesreg.engines.exact.scales import Marginal, ScalePosterior
from bayesreg.errors import InputError
from bayesreg.families import Gaussian
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.decomposition import Decomposition, Functionals
from bayesreg.model.model import Model
from bayesreg.posterior import PREDICTION_COLUMNS, SUMMARY_COLUMNS, PlugIn, Pointwise
from bayesreg.priors import Prior
from bayesreg.threads import serial_if_narrow, thread_map

if TYPE_CHECKING:
    import xarray as xr

SCALE_ROWS = ("sigma_eps", "sigma_w", "sigma_ratio", "penalty", "df")
MOST_DRAWN = 200_000_000


@dataclass(frozen=True, eq=False)
class ExactPosterior:
    """The posterior of a Gaussian likelihood under `Ridge` or `Flat`. See `Posterior`."""

    decomposition: Decomposition
    prior: Prior
    family: Gaussian
    engine: Engine
    seed: int
    saved_draws: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    discrete, own_model = False, None

    @property
    def exact(self) -> ExactPosterior:
        return self

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.engine.fit, (Model(self.design, self.prior, self.family), self.seed)

    @property
    def design(self) -> Design:
        return self.decomposition.design

    @cached_property
    def model(self) -> ScaleModel:
        return ScaleModel.of(self.decomposition.spectrum, self.prior, self.family)

    @cached_property
    def scales(self) -> ScalePosterior:
        """Raises `InputError` if the posterior is improper."""
        check_posterior(self.decomposition, self.model)
        return ScalePosterior(self.model)

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(self.scales, self.model.spectrum, self.prior.intercept)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        notes = check_posterior(self.decomposition, self.model)
        if len(modes := self.scales.separate_modes()) > 1:
            notes.append(
                f"The posterior of λ = σε/σw has {len(modes)} modes, near "
                f"{' and '.join(f'{mode:.3g}' for mode in modes)}. All are integrated, but no one "
                "penalty stands for them: read intervals, not means. Nearly equal columns cause "
                "this."
            )
        return tuple(notes)

    def summary(self, prob: float) -> pd.DataFrame:
        probabilities, blocks = median_and_ends(prob), self.decomposition.coefficient_blocks()
        with serial_if_narrow(self.design.p):
            parts = [self._describe(f, None, probabilities).T for f in blocks]
        table = np.concatenate([*parts, self.scale_rows(probabilities)])
        index = pd.Index((*self.design.coef_names, *SCALE_ROWS), name="parameter")
        return pd.DataFrame(table, index, list(SUMMARY_COLUMNS), copy=False)

    def moments(self, f: Functionals, noise: np.ndarray | None = None) -> np.ndarray:
        """Means and SDs, without the cost of quantiles. `noise` adds σε²·noise to each variance."""
        return self._describe(f, noise, np.zeros(0))

    def _describe(
        self, f: Functionals, noise: np.ndarray | None, probabilities: np.ndarray
    ) -> np.ndarray:
        """Rows: means (NaN where there is none), SDs (infinite there) and quantiles."""
        mean, table = self.mixture.mean(f), self.mixture.describe(f, noise, probabilities)
        first, second = (self._has_moment(f, power, noise is not None) for power in (1, 2))
        sd = np.where(second, table[0], np.inf)
        return np.vstack([np.where(first, mean, np.nan), sd, mean + table[1:]])

    def _has_moment(self, f: Functionals, power: int, noisy: bool) -> np.ndarray | bool:
        """Whether the moment exists. A function's SD grows like σε, σw or the smaller of them."""
        finite, spectrum = self.model.finite, self.model.spectrum
        of_eps, of_w = finite(lambda dt, dw: power * dt), finite(lambda dt, dw: power * dw)
        if of_eps and of_w:
            return True
        unshrunk = noisy | (f.intercept != 0) | f.scores[:, spectrum.r :].any(axis=1)
        shrunk = finite(lambda dt, dw: power * min(dt, dw)) | ~f.scores.any(axis=1)
        return shrunk & (of_eps | ~unshrunk) & (of_w | (f.null == 0))

    def scale_rows(self, probabilities: np.ndarray) -> np.ndarray:
        """The summary's `SCALE_ROWS`, at the probabilities of the median and the two ends."""
        scales, spectrum, ratio = self.scales, self.model.spectrum, self.scales.log_ratio

        def row(marginal: Marginal, quantiles: np.ndarray, power: int, *of: int) -> list[float]:
            mean, square = (scales.moment(marginal, k * power, *of) for k in (1, 2))
            sd = math.sqrt(max(square - mean * mean, 0)) if square < math.inf else math.inf
            return [mean, sd if len(marginal.nodes) > 1 else 0.0, *np.exp(power * quantiles)]

        (eps, w), u = scales.log_scales, ratio.quantile(probabilities)
        rows = np.full((len(SCALE_ROWS), len(SUMMARY_COLUMNS)), np.nan)
        rows[0] = row(eps, eps.quantile(probabilities), 1, 1, 0)
        if self.model.ridge:
            rows[1] = row(w, w.quantile(probabilities), 1, 1, -1)
            rows[2:4] = row(ratio, u, 1, 0, 1), row(ratio, u, 2, 0, 1)
        elif spectrum.r:
            rows[2:4] = 0
        df = spectrum.df(np.exp(2 * np.concatenate([u[[0, 2, 1]], ratio.nodes])))
        mean = ratio.weights @ df[3:]
        rows[4] = [mean, math.sqrt(ratio.weights @ (df[3:] - mean) ** 2), *df[:3]]
        return rows

    def pointwise(self, kind: Literal["loo", "waic"]) -> Pointwise:
        return self._pointwise[kind]

    @cached_property
    def _pointwise(self) -> dict[str, Pointwise]:
        return loo_and_waic(self.decomposition, self.scales)

    @cached_property
    def closed_form(self) -> RidgeFit:
        """Ridge at the mode of the scales. Only its residuals ignore a prior on the intercept."""
        sigma, spectrum = self.family.sigma_eps, self.model.spectrum
        known = None if isinstance(sigma, ScaleDistribution) else sigma
        decomposition = self.decomposition
        if shift := self.intercept_shift:
            rss0 = spectrum.rss0 + shift**2 / spectrum.intercept_variance
            moved = replace(spectrum, intercept=spectrum.intercept + shift, rss0=rss0)
            decomposition = replace(decomposition, projected=moved)
        return RidgeFit(decomposition, self.scales.mode[0], None, known)

    @property
    def intercept_shift(self) -> float:
        """How far its prior pulls the intercept, at the mode of the scales."""
        variance = np.square([self.scales.mode[1]])
        return intercept_given(self.model.spectrum, self.prior.intercept, variance)[0].item()

    @property
    def plug_in_note(self) -> str:
        closed, spectrum = self.closed_form, self.model.spectrum
        if math.isnan(closed.log_likelihood):
            return "AIC is undefined: the fit is exact, so the likelihood has no maximum."
        if spectrum.r == spectrum.m and closed.known_sigma_eps is None:
            return "The columns can fit y exactly, so AIC rewards too small a penalty; prefer LOO."
        return ""

    def plug_in(self) -> PlugIn:
        closed = self.closed_form
        precision = self.decomposition.root_weights**2 / (closed.likelihood_variance or np.nan)
        residuals = closed.residuals.to_numpy() - self.intercept_shift
        terms = (np.log(precision) - LOG_2PI - residuals**2 * precision) / 2
        return PlugIn(terms, closed.df, closed.n_parameters, self.plug_in_note)

    def log_evidence(self) -> float:
        model = self.model
        return self.scales.log_integral + model.constant if model.has_evidence else math.nan

    def _by_rows(
        self, rows: Rows, width: int, function: Callable[..., np.ndarray], *columns: np.ndarray
    ) -> np.ndarray:
        """`function(f, noise, *columns)` a block at a time, with room for `width` numbers a row."""
        dense, noise = isinstance(rows.basis, np.ndarray), rows.variances
        width += self.design.p if dense else len(self.model.spectrum.coordinates)

        def work(block: slice) -> np.ndarray:
            f = self.decomposition.at(rows.basis[block])
            return function(f, noise[block], *(column[block] for column in columns))

        blocks = list(row_blocks(len(rows), width, cells=1 << 20))
        return np.hstack(list(thread_map(work, blocks, worthwhile=len(blocks) > 1)))

    def predict(self, rows: Rows, prob: float) -> dict[str, np.ndarray]:
        ends = np.array([1 - prob, 1 + prob]) / 2

        def describe(f: Functionals, noise: np.ndarray, offset: np.ndarray) -> np.ndarray:
            center = self.mixture.mean(f) + offset
            of_mean, of_y = (self.mixture.describe(f, each, ends) for each in (None, noise))
            mean = np.where(self._has_moment(f, 1, noisy=True), center, np.nan)
            sd = np.where(self._has_moment(f, 2, noisy=True), of_y[0], np.inf)
            return np.vstack([mean, center + of_mean[1:], sd, center + of_y[1:]])

        table = self._by_rows(rows, len(PREDICTION_COLUMNS), describe, _offset(rows))
        return dict(zip(PREDICTION_COLUMNS, table, strict=True))

    def predictive_mean(self, rows: Rows) -> np.ndarray:
        def mean(f: Functionals, noise: np.ndarray) -> np.ndarray:
            return np.where(self._has_moment(f, 1, noisy=True), self.mixture.mean(f), np.nan)

        return self._by_rows(rows, 1, mean) + _offset(rows)

    def log_predictive(self, rows: Rows) -> np.ndarray:
        width = 4 * len(self.scales.nodes.weights)
        return self._by_rows(rows, width, self.mixture.log_density, rows.target)

    def predictive_cdf(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        width = 4 * len(self.scales.nodes.weights)
        return self._by_rows(rows, width, self.mixture.cdf, values - _offset(rows))

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        """Independent draws of the scales and then the coefficients, each (chain, draw, ...)."""
        design, spectrum = self.design, self.model.spectrum
        shape, rng = (self.engine.chains, self.engine.draws), np.random.default_rng(self.seed)
        if (count := math.prod(shape)) * design.p > MOST_DRAWN:
            raise InputError(
                f"{count:,} draws of {design.p:,} weights are more than the limit of {MOST_DRAWN:,}"
                f" numbers. Fit with engine=Exact(draws={max(MOST_DRAWN // design.p // 4, 1)}). "
                "Summaries, criteria and predictions need no draws."
            )
        u, t = self.scales.draw(count, rng)
        penalty, sigma_eps, sigma_w = np.exp(2 * u), np.exp(t), np.exp(t - u)
        shrinkage = spectrum.shrinkage(penalty)
        coordinates = rng.standard_normal(shrinkage.shape)
        coordinates *= np.sqrt(shrinkage) * sigma_eps[:, None]
        coordinates += shrinkage * spectrum.coordinates
        if self.decomposition.deficient:
            from_prior = rng.standard_normal((design.p, count)) * sigma_w
            w = self.decomposition.slopes_with_null_part(coordinates.T, from_prior)
        else:
            w = self.decomposition.slopes(coordinates.T)
        shift, variance = intercept_given(spectrum, self.prior.intercept, sigma_eps**2)
        intercept = spectrum.intercept + shift
        intercept += sigma_eps * np.sqrt(variance) * rng.standard_normal(count)

        coefficients = design.coefficients(intercept, w)
        draws = {"w": coefficients[int(design.intercept) :].T, "w_std": w.T} if design.p else {}
        if design.intercept:
            draws |= {"intercept": coefficients[0], "intercept_std": intercept}
        scales = sigma_eps, sigma_w, np.exp(u), penalty, spectrum.df(penalty)
        draws.update(zip(SCALE_ROWS, scales if self.model.ridge else scales[:1], strict=False))
        return {name: value.reshape(shape + value.shape[1:]) for name, value in draws.items()}

    def draws(self) -> xr.DataTree:
        import xarray as xr

        dims = {"w": ("term",), "w_std": ("feature",)}
        variables = {
            name: (("chain", "draw", *dims.get(name, ())), value)
            for name, value in (self.saved_draws or self._draws).items()
        }
        coords = {"chain": np.arange(self.engine.chains), "draw": np.arange(self.engine.draws)}
        if self.design.p:
            names = np.array(self.design.features, dtype=object)
            coords |= {"term": names, "feature": names}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def median_and_ends(prob: float) -> np.ndarray:
    return np.array([0.5, (1 - prob) / 2, (1 + prob) / 2])


def _offset(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows)) if rows.offset is None else rows.offset
