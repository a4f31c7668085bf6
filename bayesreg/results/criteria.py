"""AIC, AICc, WAIC and LOO on one scale: the expected log predictive density (elpd)."""

import numpy as np
import pandas as pd

from bayesreg.display import Part
from bayesreg.linear.scores import information_criteria
from bayesreg.posterior import PlugIn, Pointwise, sum_error

KINDS = ("aic", "aicc", "waic", "loo")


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
