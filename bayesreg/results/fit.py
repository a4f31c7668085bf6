"""`Fit`: a model and its posterior, the same type for every engine."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.display import Displayed, Part
from bayesreg.engines import Engine
from bayesreg.errors import InputError
from bayesreg.families import Family
from bayesreg.linear.scores import information_criteria
from bayesreg.posterior import PlugIn, Pointwise, Posterior
from bayesreg.priors import Prior
from bayesreg.results import curves, effects, prediction
from bayesreg.results.checks import run_checks
from bayesreg.results.criteria import KINDS, Totals, criteria_table, plug_in_terms
from bayesreg.results.held_out import held_out_rows
from bayesreg.results.shrinkage import group_effects_table, shrinkage_table
from bayesreg.results.unshrunk import Unshrunk, unshrunk_estimate

if TYPE_CHECKING:
    import xarray as xr

_NOT_PICKLED = ("idata", "model", "unshrunk", "held_out", "fitted")
_FRACTIONAL = (
    "A fraction of a row has no density. For criteria, give the estimator whole counts or "
    'weighting="precisions".'
)
_NO_AIC = "AIC and BIC need a penalised estimate, which your own model lacks. It has DIC instead."


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Displayed):
    """Made by `fit` or `load`. Draws and criteria are computed on first use.

    `prior` and `family` are None for a user's own PyMC model. A fit from `fit_stream` has the
    `totals` of its criteria, and does all that others do except row by row. A loaded fit has its
    `saved_checks`, which also saw the columns that the file leaves out.
    """

    design: Design
    prior: Prior | None
    family: Family | None
    engine: Engine
    seed: int
    posterior: Posterior
    totals: Totals | None = None
    saved_checks: pd.DataFrame | None = None

    # These are defined and documented in their own modules, with the fit as first argument.
    predict = prediction.predict
    predict_draws = prediction.predict_draws
    score = prediction.score
    score_rows = prediction.score_rows
    fitted = cached_property(prediction.fitted)
    r2 = prediction.r2
    held_out = cached_property(held_out_rows)
    effect = effects.effect
    curve = curves.curve
    group_effects = group_effects_table
    shrinkage = shrinkage_table

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}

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

    def criteria(self, leave_out: Any = None) -> pd.DataFrame:
        """AIC, AICc, WAIC and LOO as estimates of elpd, where higher is better.

        `deviance` is −2·elpd, the customary form of AIC. A NaN has its reason in `note`.
        A model of your own has DIC, and no AIC.

        leave_out: a column, or a label for each row. The question is then a new group: "loo"
            leaves out a group at a time, and "aic" is the marginal AIC, not the conditional one.
        """
        if leave_out is not None:
            from bayesreg.results.groups import group_labels, group_terms

            table = criteria_table(group_terms(self, group_labels(self.design, leave_out)))
            table.loc["aic", "se"] = np.nan
            return table
        if self.totals is not None:
            return self.totals.criteria(self.posterior)
        kinds = (*KINDS[:2], "dic", *KINDS[2:]) if self.prior is None else KINDS
        return criteria_table({kind: self.criterion(kind) for kind in kinds})

    def criterion(self, kind: str = "loo") -> Pointwise:
        """One criterion's terms by row, with their effective parameters."""
        if self.totals is not None:
            raise InputError(
                "A streamed fit keeps the totals of its criteria, in criteria(), and no terms by "
                "row. stream_pointwise(fit, data) computes those."
            )
        match kind:
            case _ if self.design.size and kind in KINDS:
                return self._undefined(_FRACTIONAL)
            case "loo" | "waic":
                return self.posterior.pointwise(kind)
            case "dic" if self.prior is None:
                return plug_in_terms(self.plug_in, "aic")
            case "aic" | "aicc" if self.prior is None:
                return self._undefined(_NO_AIC)
            case "aic" | "aicc":
                return plug_in_terms(self.plug_in, kind)
        raise InputError(f"There is no criterion {kind!r}. Give one of {', '.join(KINDS)}.")

    def _undefined(self, note: str) -> Pointwise:
        none = np.full(self.design.n, np.nan)
        return Pointwise(none, none, note=note)

    def pointwise(self, kind: str = "loo") -> pd.Series:
        """Each row's log predictive density by "loo", "waic", "aic" or "aicc"."""
        return pd.Series(self.criterion(kind).elpd, self.design.index, name=kind)

    @cached_property
    def plug_in(self) -> PlugIn:
        return self.posterior.plug_in()

    @property
    def bic(self) -> float:
        """2·NLL + K·log n, with AIC's estimate and K. It is not an estimate of elpd."""
        if self.totals is not None:
            return self.totals.bic(self.posterior)
        point = self.plug_in
        total = np.nan if self.prior is None or self.design.size else point.log_likelihood.sum()
        return float(information_criteria(total, point.n_parameters, self.design.n)["bic"])

    @property
    def log_evidence(self) -> float:
        """log p(y), or NaN. Ratios hold between models that share their improper priors."""
        return self.posterior.log_evidence()

    @property
    def residuals(self) -> pd.Series:
        """The response less `fitted`."""
        return (-self.fitted + self.design.y).rename("residual")

    def checks(self) -> pd.DataFrame:
        """Whether the model suits the data: `passed`, `p_value` and `message` for seven checks.

        A check fails if its departure is beyond chance and large enough to matter. One that does
        not apply has passed, with a p-value of NaN.
        """
        return self._checks.copy()

    @cached_property
    def _checks(self) -> pd.DataFrame:
        return run_checks(self) if self.saved_checks is None else self.saved_checks

    @property
    def failed_checks(self) -> tuple[str, ...]:
        """The message of each check that failed."""
        return tuple(self._checks["message"][~self._checks["passed"]])

    @cached_property
    def unshrunk(self) -> Unshrunk | str:
        """The estimate behind `effect`, or the reason why there is none."""
        return unshrunk_estimate(self.design, self.prior, self.posterior.family)

    @cached_property
    def idata(self) -> xr.DataTree:
        """Every group that ArviZ reads. All but the draws themselves are computed when read."""
        from bayesreg.results.inference_data import inference_data

        return inference_data(self)

    @cached_property
    def model(self) -> Any:
        """The `pm.Model` of this fit."""
        if self.prior is not None:
            from bayesreg.builders import build_model

            return build_model(self.design, self.prior, self.family)
        if (own := self.posterior.own_model) is None:
            raise InputError("Loading never runs a model file. To have it, load with model=.")
        return own

    def elpd_data(self, kind: str = "loo") -> Any:
        """A criterion as ArviZ's `ELPDData`, for `az.compare`.

        Under a response such as log(y) it has the Jacobian added, and so refers to y itself.
        """
        from bayesreg.results.inference_data import elpd_data

        terms, response = self.criterion(kind), self.design.response
        jacobian, observed = response.log_jacobian(response.original), self.design.y
        if jacobian is not None and not self.posterior.discrete:
            if not np.isfinite(jacobian).all():
                raise InputError(
                    f"The Jacobian of {response.name} is not finite in every row, so its score "
                    "does not compare with others. Shift the response, as in sqrt(y + 1)."
                )
            terms, observed = replace(terms, elpd=terms.elpd + jacobian), response.original
        return elpd_data(terms, kind, self.design.index, observed)

    def save(self, path: str | PathLike[str], *, groups: str = "posterior") -> None:
        """Write one netCDF file, training data included, that `load` and ArviZ can open.

        groups: "all" adds every group of `idata`, also those with a value for each draw and row.
        """
        from bayesreg.results.storage import save_fit

        if groups not in ("posterior", "all"):
            raise InputError(f'groups={groups!r}: give "all", or leave it out.')
        save_fit(self, path, everything=groups == "all")

    @property
    def model_in_words(self) -> str:
        """The prior and the family, with their numbers rounded."""
        text = "your own model" if self.prior is None else f"{self.prior!r}, {self.family!r}"
        return re.sub(r"(?<==)\d+\.\d{7,}", lambda it: f"{float(it[0]):.4g}", text)

    def _parts(self) -> list[Part]:
        from bayesreg.results.side_by_side import side_by_side

        design = self.design
        headline = (
            f"Fit of {design.formula or design.response.name} on {design.n:,} rows: "
            f"{self.model_in_words}, {self.engine!r}. Intervals are 95%."
        )
        failures = (f"Check failed. {message}" for message in self.failed_checks)
        return [headline, *failures, *side_by_side(self).parts(), *self.notes]
