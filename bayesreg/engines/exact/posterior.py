"""The exact engine's answers, in the form that `Fit` takes from every engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import Engine
from bayesreg.engines.exact.draws import draw
from bayesreg.engines.exact.existence import check_posterior
from bayesreg.engines.exact.marginal import LOG_2PI, ScaleModel
from bayesreg.engines.exact.mixture import Mixture
from bayesreg.engines.exact.pointwise import loo_and_waic
from bayesreg.engines.exact.quadrature import Marginal
from bayesreg.engines.exact.scales import ScalePosterior
from bayesreg.families import Gaussian
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.decomposition import Decomposition, decompose
from bayesreg.linear.directions import Functionals
from bayesreg.posterior import PREDICTION_COLUMNS, SUMMARY_COLUMNS, PlugIn, Pointwise
from bayesreg.priors import Prior
from bayesreg.threads import thread_map

if TYPE_CHECKING:
    import xarray as xr

SCALE_ROWS = ("sigma_eps", "sigma_w", "sigma_ratio", "penalty", "df")


@dataclass(frozen=True, eq=False)
class ExactPosterior:
    """The posterior of a Gaussian likelihood under `Ridge` or `Flat`. See `Posterior`."""

    design: Design
    prior: Prior
    family: Gaussian
    engine: Engine
    seed: int
    saved_draws: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    discrete = False

    @property
    def exact(self) -> "ExactPosterior":
        return self

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return ExactPosterior, (self.design, self.prior, self.family, self.engine, self.seed)

    @cached_property
    def decomposition(self) -> Decomposition:
        return decompose(self.design)

    @cached_property
    def model(self) -> ScaleModel:
        return ScaleModel.of(self.decomposition.spectrum, self.prior, self.family)

    @cached_property
    def scales(self) -> ScalePosterior:
        """Raises `InputError` if the posterior is improper."""
        _ = self._cautions
        return ScalePosterior(self.model)

    @cached_property
    def _cautions(self) -> list[str]:
        return check_posterior(self.decomposition, self.model)

    @cached_property
    def mixture(self) -> Mixture:
        return Mixture(self.scales, self.scales.nodes)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        if len(modes := self.scales.separate_modes()) < 2:
            return tuple(self._cautions)
        return (
            *self._cautions,
            f"The posterior of λ = σε/σw has {len(modes)} modes, near "
            f"{' and '.join(f'{mode:.3g}' for mode in modes)}. All are integrated, but no one "
            "penalty stands for them: read intervals, not means. Nearly equal columns cause this.",
        )

    def summary(self, prob: float) -> pd.DataFrame:
        levels = np.array([0.5, (1 - prob) / 2, (1 + prob) / 2])
        parts = []
        for terms in self.decomposition.coefficient_blocks():
            mean = self.mixture.mean(terms)
            sd, *quantiles = self.mixture.describe(terms, None, levels)
            parts.append(np.column_stack([*self._existing(terms, mean, sd), *(mean + quantiles)]))
        table = np.concatenate([*parts, self.scale_rows(levels)])
        index = pd.Index((*self.design.coef_names, *SCALE_ROWS), name="parameter")
        return pd.DataFrame(table, index, list(SUMMARY_COLUMNS), copy=False)

    def moments(
        self, f: Functionals, noise: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Means and SDs, without the cost of quantiles. `noise` adds σε²·noise to each variance."""
        return self._existing(f, self.mixture.mean(f), self.mixture.sd(f, noise), noise is not None)

    def _existing(
        self, f: Functionals, mean: np.ndarray, sd: np.ndarray, noisy: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """NaN for a mean that does not exist, and infinity for an SD."""
        first, second = (self._has_moment(f, power, noisy) for power in (1, 2))
        return np.where(first, mean, np.nan), np.where(second, sd, np.inf)

    def _has_moment(self, f: Functionals, power: int, noisy: bool) -> np.ndarray | bool:
        """Whether the moment exists. A function's SD grows like σε, σw or the smaller of them."""
        finite, spectrum = self.model.finite, self.model.spectrum
        of_eps, of_w = finite(lambda dt, dw: power * dt), finite(lambda dt, dw: power * dw)
        if of_eps and of_w:
            return True
        unshrunk = noisy | (f.intercept != 0) | f.scores[:, spectrum.r :].any(axis=1)
        shrunk = finite(lambda dt, dw: power * min(dt, dw)) | ~f.scores.any(axis=1)
        return shrunk & (of_eps | ~unshrunk) & (of_w | (f.null == 0))

    def scale_rows(self, levels: np.ndarray) -> np.ndarray:
        """The summary's `SCALE_ROWS`. `levels` are those of the median and the interval's ends."""
        scales, spectrum, ratio = self.scales, self.model.spectrum, self.scales.log_ratio

        def row(marginal: Marginal, quantiles: np.ndarray, power: int, *of: int) -> list[float]:
            mean, square = (scales.moment(marginal, k * power, *of) for k in (1, 2))
            sd = math.sqrt(max(square - mean * mean, 0)) if square < math.inf else math.inf
            return [mean, sd * (len(marginal.nodes) > 1), *np.exp(power * quantiles)]

        eps, w = scales.log_scales
        rows = np.full((len(SCALE_ROWS), len(SUMMARY_COLUMNS)), np.nan)
        rows[0] = row(eps, eps.quantile(levels), 1, 1, 0)
        u = ratio.quantile(levels)
        if self.model.ridge:
            rows[1] = row(w, w.quantile(levels), 1, 1, -1)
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
        """Ridge at the mode of the scales."""
        sigma = self.family.sigma_eps
        known = None if isinstance(sigma, ScaleDistribution) else sigma
        return RidgeFit(self.decomposition, self.scales.mode[0], None, known)

    @property
    def plug_in_note(self) -> str:
        closed, spectrum = self.closed_form, self.model.spectrum
        if math.isnan(closed.log_likelihood):
            return "AIC is undefined: the fit is exact, so the likelihood has no maximum."
        if spectrum.r == spectrum.m and closed.known_sigma_eps is None:
            return "The columns can fit y exactly, so AIC rewards too small a penalty; prefer LOO."
        return ""

    def plug_in(self) -> PlugIn:
        closed, spectrum, note = self.closed_form, self.model.spectrum, self.plug_in_note
        n_parameters = closed.n_parameters
        if math.isnan(closed.log_likelihood):
            return PlugIn(np.full(spectrum.n, np.nan), closed.df, n_parameters, note)
        precision = self.decomposition.root_weights**2 / closed.likelihood_variance
        squares = closed.residuals.to_numpy() ** 2 * precision
        return PlugIn((np.log(precision) - LOG_2PI - squares) / 2, closed.df, n_parameters, note)

    def log_evidence(self) -> float:
        """NaN under an improper prior on w or σw, since no other model shares its constant."""
        ridge = self.model.ridge
        if self.model.spectrum.r and (ridge is None or not getattr(ridge.sigma_w, "proper", True)):
            return math.nan
        return self.scales.log_integral + self.model.constant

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
        levels = np.array([1 - prob, 1 + prob]) / 2

        def describe(f: Functionals, noise: np.ndarray, offset: np.ndarray) -> np.ndarray:
            mean = self.mixture.mean(f) + offset
            of_mean, of_y = (self.mixture.describe(f, each, levels) for each in (None, noise))
            return np.vstack([mean, mean + of_mean[1:], of_y[0], mean + of_y[1:]])

        table = self._by_rows(rows, len(PREDICTION_COLUMNS), describe, _offset(rows))
        columns = dict(zip(PREDICTION_COLUMNS, table, strict=True))
        if not self.model.finite(lambda dt, dw: dt):
            columns["mean"][:] = np.nan
        if not self.model.finite(lambda dt, dw: 2 * dt):
            columns["sd"][:] = np.inf
        return columns

    def predictive_mean(self, rows: Rows) -> np.ndarray:
        mean = self._by_rows(rows, 1, lambda f, noise: self.mixture.mean(f)) + _offset(rows)
        return np.where(self.model.finite(lambda dt, dw: dt), mean, np.nan)

    def log_predictive(self, rows: Rows) -> np.ndarray:
        width = 4 * len(self.mixture.nodes.weights)
        return self._by_rows(rows, width, self.mixture.log_density, rows.response - _offset(rows))

    def predictive_cdf(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        width = 4 * len(self.mixture.nodes.weights)
        return self._by_rows(rows, width, self.mixture.cdf, values - _offset(rows))

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        if self.saved_draws:
            return self.saved_draws
        shape = self.engine.chains, self.engine.draws
        rng = np.random.default_rng(self.seed)
        draws = draw(self.decomposition, self.scales, math.prod(shape), rng)
        return {name: value.reshape(shape + value.shape[1:]) for name, value in draws.items()}

    def draws(self) -> "xr.DataTree":
        import xarray as xr

        dims = {"w": ("term",), "w_std": ("feature",)}
        variables = {
            name: (("chain", "draw", *dims.get(name, ())), value)
            for name, value in self._draws.items()
        }
        coords = {"chain": np.arange(self.engine.chains), "draw": np.arange(self.engine.draws)}
        if self.design.p:
            names = np.array(self.design.features, dtype=object)
            coords |= {"term": names, "feature": names}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def _offset(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows)) if rows.offset is None else rows.offset
