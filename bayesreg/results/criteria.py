"""AIC, AICc, WAIC and LOO on one scale: the expected log predictive density (elpd)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.rows import Rows
from bayesreg.display import Part
from bayesreg.linear.scores import information_criteria
from bayesreg.posterior import PlugIn, Pointwise, sum_error

KINDS = ("aic", "aicc", "waic", "loo")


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
    trials: for successes among trials, the sums of `trial_sums`.
    """

    loo: Total
    waic: Total
    aic_se: float
    plug_in: Total | None = None
    trials: Sequence[float] = ()

    @classmethod
    def skipped(cls, *, exact: bool) -> Totals:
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


def trial_sums(rows: Rows) -> np.ndarray:
    """Of the successes, the trials, and the logs of the binomial coefficients."""
    y, trials = rows.response, 1 / rows.variances
    return np.sum([y, trials, -special.betaln(y + 1, trials - y + 1) - np.log1p(trials)], axis=1)


def parameter_charge(n_parameters: float, n: int, kind: str, note: str) -> tuple[float, str]:
    """What AIC or AICc takes from the log-likelihood, and `note` or the reason that it is NaN."""
    charge = float(information_criteria(0.0, n_parameters, n)[kind]) / 2
    if np.isnan(charge) and not np.isnan(n_parameters):
        note = f"AICc is undefined: it needs more than {n_parameters + 1:.1f} rows."
    return charge, note


def plug_in_terms(plug_in: PlugIn, kind: str) -> Pointwise:
    """−AIC/2 or −AICc/2 by row, each row taking an equal share of the charge for parameters."""
    n = len(plug_in.log_likelihood)
    charge, note = parameter_charge(plug_in.n_parameters, n, kind, plug_in.note)
    return Pointwise(plug_in.log_likelihood - charge / n, np.full(n, charge / n), note=note)


def criteria_parts(table: pd.DataFrame) -> list[Part]:
    """A `criteria_table` for reading, with each of its notes once."""
    return [
        "Expected log predictive density (higher is better), with effective parameters:",
        table.drop(columns="note").round(2),
        *dict.fromkeys(filter(None, table["note"])),
    ]


def criteria_table(terms: dict[str, Pointwise]) -> pd.DataFrame:
    elpd = np.array([each.elpd for each in terms.values()])
    columns = {
        "elpd": elpd.sum(axis=1),
        "se": sum_error(elpd),
        "p_eff": [each.p_eff.sum() for each in terms.values()],
        "deviance": -2 * elpd.sum(axis=1),
        "note": [each.note for each in terms.values()],
    }
    return pd.DataFrame(columns, pd.Index(terms, name="criterion"))
