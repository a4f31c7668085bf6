"""`Fit`: a model and its posterior, the same type for both engines."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.answers import PlugIn, Pointwise, Posterior
from bayesreg.data.design import Design
from bayesreg.display import Displayed, Part
from bayesreg.engines import Engine
from bayesreg.errors import InputError
from bayesreg.families import Family
from bayesreg.linear.scores import information_criteria
from bayesreg.priors import Prior
from bayesreg.results import prediction
from bayesreg.results.criteria import KINDS, criteria_table, plug_in_terms

if TYPE_CHECKING:
    import xarray as xr

_NO_AIC = "AIC and BIC need a penalised estimate, which your own model lacks. It has DIC instead."


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """Made by `fit` or `load`. Draws and criteria are computed on first use.

    `prior` and `family` are None for a user's own PyMC model.
    """

    design: Design
    prior: Prior | None
    family: Family | None
    engine: Engine
    seed: int
    posterior: Posterior

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "idata"}

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know about the data and the posterior."""
        return (*self.design.notes, *self.posterior.notes)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Mean, sd, median and equal-tailed interval of each coefficient and scale.

        Coefficients are in the user's units, and σw is on the scale of `design.X`. A moment
        that is infinite shows as inf: under the default prior, read the penalty's median. If a
        column is named like a parameter, the parameter's row is "penalty (parameter)" or the like.
        """
        table = self.posterior.summary(prediction.checked_prob(prob))
        if table.index.is_unique:
            return table
        labels = table.index.where(~table.index.duplicated(), table.index + " (parameter)")
        return table.set_axis(labels)

    @property
    def coef(self) -> pd.Series:
        """Posterior means of the coefficients."""
        means = self.summary()["mean"]
        return means[means.index.isin(self.design.coef_names)].rename("coef")

    def criteria(self) -> pd.DataFrame:
        """AIC, AICc, WAIC and LOO as estimates of elpd, where higher is better.

        `deviance` is −2·elpd, the customary form of AIC. A NaN has its reason in `note`.
        A model of your own has DIC, and no AIC.
        """
        kinds = (*KINDS[:2], "dic", *KINDS[2:]) if self.prior is None else KINDS
        return criteria_table({kind: self.criterion(kind) for kind in kinds})

    def criterion(self, kind: str = "loo") -> Pointwise:
        """One criterion's terms by row, with their effective parameters."""
        match kind:
            case "loo" | "waic":
                return self.posterior.pointwise(kind)
            case "dic" if self.prior is None:
                return plug_in_terms(self.plug_in, "aic")
            case "aic" | "aicc" if self.prior is None:
                none = np.full(self.design.n, np.nan)
                return Pointwise(none, none, note=_NO_AIC)
            case "aic" | "aicc":
                return plug_in_terms(self.plug_in, kind)
        raise InputError(f"There is no criterion {kind!r}. Give one of {', '.join(KINDS)}.")

    def pointwise(self, kind: str = "loo") -> pd.Series:
        """Each row's log predictive density by "loo", "waic", "aic" or "aicc"."""
        return pd.Series(self.criterion(kind).elpd, self.design.index, name=kind)

    @cached_property
    def plug_in(self) -> PlugIn:
        return self.posterior.plug_in()

    @property
    def bic(self) -> float:
        """2·NLL + K·log n, with AIC's estimate and K. It is not an estimate of elpd."""
        point = self.plug_in
        total = np.nan if self.prior is None else point.log_likelihood.sum()
        return float(information_criteria(total, point.n_parameters, self.design.n)["bic"])

    @property
    def log_evidence(self) -> float:
        """log p(y), or NaN. Ratios hold between models that share their improper priors."""
        return self.posterior.log_evidence()

    def predict(
        self,
        new: Any,
        *,
        prob: float = 0.95,
        original_scale: bool = False,
        weights: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """On `new`'s index: the mean with its interval, and a new observation's sd and interval.

        With `original_scale`, a response such as log(y) is turned back into y. The columns are
        then `median`, `median_lower`, `median_upper`, `lower` and `upper`.
        """
        prob = prediction.checked_prob(prob)
        chunks = self.design.new_rows(new, weights=weights, offset=offset)
        if original_scale:
            return prediction.original_predictions(
                self.posterior, self.design.response, chunks, prob
            )
        return prediction.predictions(self.posterior, chunks, prob)

    def score_rows(
        self,
        test: Any,
        *,
        prob: float = 0.95,
        original_scale: bool = False,
        weights: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """`log_density`, `error` and `covered` for each row of a labelled table, or of (X, y)."""
        chunks = self.design.new_rows(test, labelled=True, weights=weights, offset=offset)
        response = self.design.response if original_scale else None
        return prediction.row_scores(
            self.posterior, response, chunks, prediction.checked_prob(prob)
        )

    def score(self, test: Any, **options: Any) -> pd.Series:
        """The totals of `score_rows`: n, elpd, se, mean_log_density, mse, rmse, mae, coverage."""
        return prediction.total_scores(self.score_rows(test, **options))

    @cached_property
    def idata(self) -> "xr.DataTree":
        """Draws for ArviZ. `log_likelihood` and `posterior_predictive` are computed when read."""
        from bayesreg.results.inference_data import inference_data

        return inference_data(self.design, self.posterior, self.seed)

    def elpd_data(self, kind: str = "loo") -> Any:
        """A criterion as ArviZ's `ELPDData`, for `az.compare`.

        Under a response such as log(y) it has the Jacobian added, and so refers to y itself.
        """
        from bayesreg.results.inference_data import elpd_data

        terms, response = self.criterion(kind), self.design.response
        jacobian = response.log_jacobian(response.original)
        if jacobian is not None and not getattr(self.posterior, "discrete", False):
            if not np.isfinite(jacobian).all():
                raise InputError(
                    f"The Jacobian of {response.name} is not finite in every row, so its score "
                    "does not compare with others. Shift the response, as in sqrt(y + 1)."
                )
            terms = replace(terms, elpd=terms.elpd + jacobian)
        return elpd_data(terms, kind, self.design.index)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, training data included, that `load` and ArviZ can open."""
        from bayesreg.results.storage import save_fit

        save_fit(self, path)

    def _parts(self) -> list[Part]:
        design = self.design
        model = "your own model" if self.prior is None else f"{self.prior!r}, {self.family!r}"
        headline = (
            f"Fit of {design.formula or design.response.name} on {design.n:,} rows: "
            f"{model}, {self.engine!r}. Intervals are 95%."
        )
        return [headline, self.summary(), *self.notes]
