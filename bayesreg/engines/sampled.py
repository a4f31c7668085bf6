"""A posterior known by its draws. Nothing here imports PyMC."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.engines import Exact, Laplace
from bayesreg.engines.cavities import cavity_terms
from bayesreg.engines.diagnostics import Diagnostics, diagnose, mean_ess
from bayesreg.engines.exact.posterior import ExactPosterior, median_and_ends
from bayesreg.engines.laplace.estimates import estimate_at, penalized
from bayesreg.engines.laplace.expansion import Approximation
from bayesreg.engines.laplace.importance import Accuracy
from bayesreg.engines.laplace.leave_out import MOST_ERROR, LeaveOut, harmonic_mean
from bayesreg.engines.laplace.search import approximation
from bayesreg.engines.psis import log_mean_exp, psis_terms, reliable_k, waic_terms
from bayesreg.engines.repair import Refitter, integrated_loo, repaired_loo
from bayesreg.engines.responses import Blocks, Likelihood, describe, linear_blocks
from bayesreg.engines.sampled_state import Found, read_state, write_state
from bayesreg.errors import InputError
from bayesreg.families import Family
from bayesreg.model.model import Model, describe_model
from bayesreg.posterior import (
    DOUBTFUL,
    PREDICTION_COLUMNS,
    SUMMARY_COLUMNS,
    PlugIn,
    Pointwise,
    waic_caution,
)
from bayesreg.priors import Prior
from bayesreg.progress import reporter
from bayesreg.threads import thread_map

if TYPE_CHECKING:
    import xarray as xr

type Arrays = dict[str, np.ndarray]

_PER_COLUMN = {"feature", "term", "shrunk_feature", "free_feature"}
# The variables of smooth and group terms that a summary shows through others, or not at all.
_INNER = ("b(", "sd_std(", "cor_std(", "noise_w_std")


def join_chains(draws: Arrays) -> Arrays:
    return {name: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for name, x in draws.items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampledPosterior:
    """Draws from NUTS or from the Laplace engine. See `Posterior`.

    prior: None for a user's model.
    response: the family, or the likelihood of a user's model that follows none of them. None
        once such a fit is loaded without its model.
    own_discrete: `discrete`, for a likelihood that follows no family.
    variables, stats: arrays of shape (chain, draw, ...). `dims` and `coords` label the other axes.
    accuracy: of the Laplace engine's draws, which have no `stats`.
    """

    design: Design
    prior: Prior | None
    response: Family | Likelihood | None
    variables: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    dims: dict[str, list[str]] = field(default_factory=dict)
    coords: dict[str, list[str]] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()
    found: Found = field(default_factory=Found)
    refitter: Refitter | None = None
    own_discrete: bool = False
    own_model: Any = None
    accuracy: Accuracy | None = None

    @classmethod
    def of(cls, model: Model, flat: Arrays, chains: int, **others: Any) -> SampledPosterior:
        """From joined draws of a built-in model's variables."""
        variables = {k: it.reshape(chains, -1, *it.shape[1:]) for k, it in flat.items()}
        dims, coords = model.axes
        others |= {"variables": variables, "dims": dims, "coords": coords}
        return cls(design=model.design, prior=model.prior, response=model.family, **others)

    def __repr__(self) -> str:
        return f"SampledPosterior({self.diagnostics!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A user's model holds machine code, so its pickle holds what a saved file would."""
        if self.prior is None:
            return self.from_state, (self.design, *self.to_state())
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"found": replace(self.found, approximation=None)}

    @property
    def family(self) -> Family | None:
        return self.response if isinstance(self.response, Family) else None

    @property
    def discrete(self) -> bool:
        return self.family.discrete if self.family else self.own_discrete

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        return next(iter((self.variables or self.stats).values())).shape[:2]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def flat(self) -> dict[str, np.ndarray]:
        """The variables with the chains joined."""
        return join_chains(self.variables)

    @cached_property
    def model(self) -> Model | None:
        return None if self.prior is None else describe_model(self.design, self.prior, self.family)

    @cached_property
    def approximation(self) -> Approximation:
        """The Gaussian posterior of a built-in model's coefficients, at the mode of the scales."""
        assert self.model is not None
        if self.found.expansion and self.found.approximation is None:
            return Approximation.from_arrays(self.model, self.found.expansion)
        return self.found.approximation or approximation(self.model)

    def leave_out(self, times: float = 1, rows: int = 0) -> LeaveOut:
        """What the approximation says of rows left out, in `times` the usual time."""
        expansion = self.approximation.expansion
        logs = expansion.model.to_point(self.flat, (self.count,))
        return LeaveOut.within_budget(expansion, logs, times, rows)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """In the user's units: (coefficients, draws). Empty for a model without `w`."""
        if self.design.p and "w_std" not in self.flat:
            return np.zeros((0, self.count))
        return self.design.reported(self.flat, (self.count,))

    def _table(self, *, per_column: bool, inner: bool = False) -> tuple[list[str], np.ndarray]:
        """A label and a row of draws for each coefficient, and for each other number."""
        names = list(self.design.coef_names[: len(self._coefficients)])
        rows = [self._coefficients]
        if (noise := self.design.noise) is not None and "noise_w_std" in self.flat:
            names += [f"noise: {name}" for name in noise.features]
            rows.append(noise.reported(self.flat, rows[0].shape[1:])[int(noise.intercept) :])
        reported = ["w_std", "intercept_std"] if self.design.intercept and names else ["w_std"]
        hidden = {"obs"} if per_column else {"obs", *_PER_COLUMN}
        for name, values in self.flat.items():
            dims, shown = self.dims.get(name, []), inner or not name.startswith(_INNER)
            if shown and name not in reported and hidden.isdisjoint(dims):
                labels = itertools.product(*(self.coords[dim] for dim in dims))
                names += [f"{name}[{', '.join(label)}]" if dims else name for label in labels]
                rows.append(values.reshape(len(values), -1).T)
        return names, np.vstack(rows)

    @cached_property
    def diagnostics(self) -> Diagnostics | Accuracy:
        if self.accuracy is not None:
            return self.accuracy
        names, table = self._table(per_column=True, inner=True)
        diverging = self.stats["diverging"]
        return diagnose(names, table.reshape(-1, *diverging.shape), int(diverging.sum()))

    @property
    def notes(self) -> tuple[str, ...]:
        return self.cautions + self.diagnostics.problems

    def summary(self, prob: float) -> pd.DataFrame:
        names, table = self._table(per_column=self.prior is None)
        quantiles = np.quantile(table, median_and_ends(prob), axis=1)
        spread = (table - table[:, :1]).std(axis=1, ddof=1)
        values = np.vstack([table.mean(axis=1), spread, quantiles]).T
        for row in range(len(self._coefficients), len(names)):
            if self.prior and (power := {"sigma_ratio": 1, "penalty": 2}.get(names[row])):
                values[row, :2][power * np.array([1, 2]) >= self.prior.ratio_moments] = np.inf
        return pd.DataFrame(values, pd.Index(names, name="parameter"), list(SUMMARY_COLUMNS))

    def blocks(self, rows: Rows) -> Blocks:
        """The response's distribution at `rows` under each draw."""
        if self.response is None:
            raise InputError(
                "This fit's likelihood is written in its model file, and loading never runs one. "
                "To predict or simulate, name the file when loading, with model=."
            )
        if isinstance(self.response, Family):
            return linear_blocks(self.design, self.response, self.flat, rows)
        return self.response.blocks(rows)

    def _by_block(self, rows: Rows, function: Callable[[Any, slice], Any]) -> np.ndarray:
        """function(distribution, slice) for each of the `blocks`, joined along the last axis."""

        def work(block: tuple[slice, Any]) -> tuple[int, np.ndarray]:
            some, at = block
            return some.stop, function(at, some)

        report, parts = reporter("Row"), []
        # A user's likelihood is one compiled function, which threads cannot share.
        threaded = self.family is not None and len(rows) * self.count > 1 << 21
        for done, part in thread_map(work, self.blocks(rows), worthwhile=threaded):
            parts.append(part)
            report(done, len(rows))
        return np.concatenate(parts, axis=-1)

    def by_row(self, terms: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of the training rows' log-likelihoods, of shape (rows, draws)."""
        rows, y = self.design.rows, self.design.y
        return self._by_block(rows, lambda at, some: terms(at.log_density(y[some, None])))

    @property
    def has_cavities(self) -> bool:
        """Whether LOO and WAIC come from the approximation, with the coefficients integrated."""
        if self.model is None or self.design.noise is not None:
            return False
        gaussian = self.model.is_gaussian and not self.model.is_plain
        return self.accuracy is not None or (gaussian and Laplace().supports(self.model))

    @cached_property
    def _cavity_terms(self) -> np.ndarray:
        return cavity_terms(self)

    @cached_property
    def _waic(self) -> np.ndarray:
        if self.found.waic is not None:
            return self.found.waic
        return self._cavity_terms[2:] if self.has_cavities else self.by_row(waic_terms)

    @cached_property
    def _efficiency(self) -> float:
        """The share of the draws that is effective, on average over the summary's rows."""
        if self.accuracy is not None:
            return min(self.accuracy.effective_draws / self.count, 1)
        table = self._table(per_column=True)[1][:200]
        return float(mean_ess(table.reshape(-1, *self.shape)).mean() / table.shape[1])

    @cached_property
    def _psis(self) -> np.ndarray:
        return self.by_row(lambda terms: psis_terms(terms, self._efficiency))

    def psis_loo(self) -> Pointwise:
        """LOO by importance sampling over all the parameters, with no row repaired."""
        elpd, k = self._psis
        return Pointwise(elpd, self._waic.sum(axis=0) - elpd, k)

    def pointwise(self, kind: Literal["loo", "waic"]) -> Pointwise:
        if kind == "loo":
            return self.found.loo or self._loo
        elpd, p_eff = self._waic
        return Pointwise(elpd, p_eff, note=waic_caution(int(np.sum(p_eff > DOUBTFUL)), len(p_eff)))

    @cached_property
    def _loo(self) -> Pointwise:
        lppd, index = self._waic.sum(axis=0), self.design.index
        if self.has_cavities:
            found = repaired_loo(self._cavity_terms[:2], lppd, MOST_ERROR, index, self.refitter)
            return replace(found, pareto_k=None)
        terms = integrated_loo(self.model, self.flat, self._efficiency) if self.model else None
        if terms is None:
            terms = self.by_row(self._smoothed_if_uneven) if self.accuracy else self._psis.copy()
        failed = terms[1] > (limit := reliable_k(self.count))
        if failed.any() and self.exact is not None and self.refitter and self.refitter.budget:
            terms[0, failed], terms[1, failed] = self.exact.pointwise("loo").elpd[failed], 0
        found = repaired_loo(terms, lppd, limit, index, self.refitter)
        return replace(found, pareto_k=None) if self.accuracy else found

    def _smoothed_if_uneven(self, log_likelihood: np.ndarray) -> np.ndarray:
        """As `psis_terms`, but with a k of 0 for weights within a factor e of one another."""
        terms = np.stack([harmonic_mean(log_likelihood)[0], np.zeros(len(log_likelihood))])
        if (uneven := ~(np.ptp(log_likelihood, axis=1) < 1)).any():
            terms[:, uneven] = psis_terms(log_likelihood[uneven], self._efficiency)
        return terms

    @cached_property
    def exact(self) -> ExactPosterior | None:
        """The same model in closed form, if it has one."""
        if self.model is None or not Exact().supports(self.model):
            return None
        return Exact().fit(self.model, 0)

    def plug_in(self) -> PlugIn:
        return self.found.plug_in or self._plug_in

    @cached_property
    def _plug_in(self) -> PlugIn:
        if self.exact is not None:
            return self.exact.plug_in()
        assert self.model is not None
        if self.design.streamed:
            df = float(self.approximation.df[0])
            return PlugIn(np.full(1, np.nan), df, np.nan, "A streamed fit's AIC is in criteria().")
        if self.model.is_plain:
            return penalized(self.model).plug_in
        return estimate_at(self.approximation).plug_in

    def log_evidence(self) -> float:
        return math.nan if self.exact is None else self.exact.log_evidence()

    def predict(self, rows: Rows, prob: float) -> dict[str, np.ndarray]:
        columns = self._by_block(rows, lambda at, _: describe(at, prob))
        return dict(zip(PREDICTION_COLUMNS, columns, strict=True))

    def predictive_mean(self, rows: Rows) -> np.ndarray:
        return self._by_block(rows, lambda at, _: at.mean().mean(axis=1))

    def log_predictive(self, rows: Rows) -> np.ndarray:
        y = rows.response
        if self.family is not None:
            self.family.check(y, rows.weights, rows.index[rows.complete])
        return self._by_block(rows, lambda at, some: log_mean_exp(at.log_density(y[some, None])))

    def predictive_cdf(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        return self._by_block(rows, lambda at, some: at.cdf(values[some, None]).mean(axis=1))

    def draws(self) -> xr.DataTree:
        import xarray as xr

        design, shape = self.design, self.shape
        variables, dims = {}, self.dims | {"w": ["term"], "w_std": ["feature"]}
        coefficients = self._coefficients.T.reshape(*shape, len(self._coefficients))
        if "w_std" in self.variables:
            variables["w"] = coefficients[..., int(design.intercept) :]
        if design.intercept and len(self._coefficients):
            variables["intercept"] = coefficients[..., 0]
        labels = self.coords | dict.fromkeys(("term", "feature"), design.features)

        def dataset(arrays: Arrays, dims: dict[str, list[str]]) -> xr.Dataset:
            own = {k: (("chain", "draw", *dims.get(k, ())), it) for k, it in arrays.items()}
            found = xr.Dataset(own, {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])})
            used = [dim for dim in labels if dim in found.dims]
            return found.assign_coords({dim: np.array(labels[dim], dtype=object) for dim in used})

        groups = {"posterior": dataset(variables | self.variables, dims)}
        if self.stats:
            groups["sample_stats"] = dataset(self.stats, {})
        return xr.DataTree.from_dict(groups)

    def to_state(self) -> tuple[dict[str, Any], Arrays]:
        return write_state(self)

    @classmethod
    def from_state(cls, design: Design, state: dict[str, Any], arrays: Arrays) -> SampledPosterior:
        return cls(**read_state(design, state, arrays))
