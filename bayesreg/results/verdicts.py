"""Differences between models' scores with their paired errors, and what they show in words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted
from bayesreg.posterior import DOUBTFUL, sum_error
from bayesreg.results.fit import Fit

LABELS = {
    "loo": "LOO",
    "waic": "WAIC",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "evidence": "the evidence",
}
# Below this, the normal approximation to a difference in LOO is poor (Sivula and others, 2020).
SMALL_DIFFERENCE = 4.0


def paired_sums(
    terms: np.ndarray, units: np.ndarray | None = None, *, lowest_wins: bool = False
) -> dict[str, np.ndarray]:
    """Each model's sum of `terms` (models, rows) and its difference from the best, with errors.

    All are NaN for a model with a term that is not finite. Rows are independent, unless they
    share one of the `units`.
    """
    terms = np.where(np.isfinite(terms).all(axis=1, keepdims=True), terms, np.nan)
    sums = terms.sum(axis=1)
    best = np.where(np.isnan(sums), np.inf, sums if lowest_wins else -sums).argmin()
    se, dse = _sum_error(terms, units), _sum_error(terms - terms[best], units)
    return {"elpd": sums, "se": se, "elpd_diff": sums - sums[best], "dse": dse}


def _sum_error(terms: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    if units is not None and (count := len(np.unique(units))) == 1:
        return np.full(len(terms), np.nan)
    if units is None or count == len(units):
        return sum_error(terms)
    codes = pd.factorize(units)[0]
    totals = np.array([np.bincount(codes, row - row.mean()) for row in terms])
    return np.sqrt(count * totals.var(axis=1, ddof=1))


def highest(scores: Mapping[str, pd.Series]) -> dict[str, Any]:
    """For each score that is finite somewhere, the label of its highest value."""
    defined = {name: it[np.isfinite(it)] for name, it in scores.items()}
    return {name: it.index.tolist()[it.argmax()] for name, it in defined.items() if len(it)}


def is_decisive(difference: float, error: float) -> bool:
    return bool(abs(difference) >= SMALL_DIFFERENCE and abs(difference) > 2 * error)


def lead(
    best: str, other: str, by: str, size: str, difference: float, error: float, least: float = 0
) -> str:
    """The sentence on the best model and the runner-up. `size` is the difference in words."""
    # Names are given in full, because nested formulas differ only at their ends.
    opening, runner_up = f"{best!r} predicts best by {by}", f"the runner-up, {other!r}"
    size = size.replace(" ± nan", "")
    if np.isnan(error):
        doubt = "rests on one group or time, which gives no standard error"
    elif abs(difference) <= 2 * error:
        doubt = "is within two standard errors"
    elif abs(difference) < least:
        doubt = "is too small to matter"
    else:
        return f"{opening}, and the data can tell it from {runner_up}: it leads by {size}."
    return f"{opening}, but the data cannot tell it from {runner_up}: its lead of {size} {doubt}."


def elpd_lead(best: str, other: str, by: str, difference: float, error: float) -> str:
    size = f"{abs(difference):.1f} ± {error:.1f} in elpd"
    return lead(best, other, by, size, difference, error, SMALL_DIFFERENCE)


def merged_notes(notes: Mapping[str, Iterable[str]]) -> list[str]:
    """Each of the models' notes once, with the models that it concerns unless those are all."""
    concerns = defaultdict(list)
    for name, own in notes.items():
        for note in dict.fromkeys(filter(None, own)):
            concerns[note].append(name)
    return [
        note if len(names) == len(notes) else f"For {quoted(names)}: {note}"
        for note, names in concerns.items()
    ]


def criterion_notes(fit: Fit, kinds: Sequence[str]) -> list[str]:
    """A fit's notes and those on its criteria, worded so that `merged_notes` can merge them."""
    found = list(fit.notes)
    for kind in kinds:
        terms = fit.criterion(kind)
        if kind == "waic" and terms.note and np.isfinite(terms.elpd).all():
            found.append(
                f"Some p_waic terms exceed {DOUBTFUL}, which makes WAIC unreliable. Prefer LOO."
            )
        else:
            found.append(terms.note)
    return found
