"""The criteria of a fit whose table was never in memory: totals in place of terms by row."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesreg.linear.scores import information_criteria
from bayesreg.results.criteria import parameter_charge


@dataclass(frozen=True)
class Total:
    """A criterion over all the rows."""

    elpd: float = math.nan
    se: float = math.nan
    p_eff: float = math.nan
    note: str = ""


@dataclass(frozen=True)
class Totals:
    """What the last pass adds. `aic_se` is the standard error of the plug-in log-likelihood.

    plug_in: that log-likelihood and its number of parameters, unless a closed form has them.
    """

    loo: Total
    waic: Total
    aic_se: float
    plug_in: Total | None = None

    @classmethod
    def skipped(cls, *, exact: bool) -> "Totals":
        names = "LOO and WAIC" if exact else "The criteria"
        remedy = "fit_stream(fit.design.summary, data)"
        none = Total(note=f"{names} need a second pass over the rows: {remedy}.")
        return cls(none, none, math.nan, None if exact else none)

    def _estimate(self, posterior: Any) -> Total:
        if self.plug_in is not None:
            return self.plug_in
        closed = posterior.closed_form
        return Total(
            closed.log_likelihood, self.aic_se, closed.n_parameters, posterior.plug_in_note
        )

    def criteria(self, posterior: Any) -> pd.DataFrame:
        point, rows = self._estimate(posterior), {}
        for kind in ("aic", "aicc"):
            charge, note = parameter_charge(point.p_eff, posterior.design.n, kind, point.note)
            elpd = point.elpd - charge
            rows[kind] = Total(elpd, math.nan if math.isnan(elpd) else point.se, charge, note)
        rows |= {"waic": self.waic, "loo": self.loo}
        table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="criterion"))
        table.insert(3, "deviance", -2 * table["elpd"])
        return table

    def bic(self, posterior: Any) -> float:
        point = self._estimate(posterior)
        return float(information_criteria(point.elpd, point.p_eff, posterior.design.n)["bic"])
