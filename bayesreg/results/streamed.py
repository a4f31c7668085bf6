"""The criteria of a fit whose table was never in memory: totals in place of terms by row."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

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
    """What the second pass adds. `aic_se` is the standard error of the plug-in log-likelihood."""

    loo: Total
    waic: Total
    aic_se: float

    @classmethod
    def skipped(cls) -> "Totals":
        note = (
            "LOO and WAIC need a second pass over the rows: fit_stream(fit.design.summary, data)."
        )
        return cls(Total(note=note), Total(note=note), math.nan)

    def criteria(self, posterior: Any) -> pd.DataFrame:
        closed, rows = posterior.closed_form, {}
        count = closed.n_parameters
        for kind in ("aic", "aicc"):
            charge, note = parameter_charge(count, posterior.design.n, kind, posterior.plug_in_note)
            elpd = closed.log_likelihood - charge
            se = math.nan if math.isnan(elpd) else self.aic_se
            rows[kind] = Total(elpd, se, charge, note)
        rows |= {"waic": self.waic, "loo": self.loo}
        table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="criterion"))
        table.insert(3, "deviance", -2 * table["elpd"])
        return table

    def bic(self, posterior: Any) -> float:
        return posterior.closed_form.bic
