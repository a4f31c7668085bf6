"""A comparison in words: who wins, how surely, and why the criteria disagree."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted
from bayesreg.posterior import DOUBTFUL, Pointwise
from bayesreg.results.criteria import KINDS
from bayesreg.results.fit import Fit

# From a criterion's name to each model's terms of it.
type Terms = Callable[[str], Mapping[str, Pointwise]]

LABELS = {
    "loo": "LOO",
    "waic": "WAIC",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "evidence": "the evidence",
}
# Below these, the normal approximation to a difference in LOO is poor (Sivula and others, 2020).
SMALL_DIFFERENCE, FEW_ROWS = 4.0, 100
# Burnham and Anderson's bound on rows per parameter, below which AIC undercharges.
ROWS_PER_PARAMETER = 40


def is_decisive(difference: float, error: float) -> bool:
    return bool(abs(difference) >= SMALL_DIFFERENCE and abs(difference) > 2 * error)


def lead(best: str, other: str, by: str, gap: str, doubt: str) -> str:
    """The sentence on the best model and the runner-up. `doubt` is why the gap settles nothing."""
    # Names are given in full, because nested formulas differ only at their ends.
    if doubt:
        return (
            f"{best!r} predicts best by {by}, but the data cannot tell it from the runner-up, "
            f"{other!r}: its lead of {gap} {doubt}."
        )
    return (
        f"{best!r} predicts best by {by}, and the data can tell it from the runner-up, "
        f"{other!r}: it leads by {gap}."
    )


def doubt_about(difference: float, error: float) -> str:
    if np.isnan(error):
        return "rests on one group or time, which gives no standard error"
    return "is within two standard errors" if abs(difference) <= 2 * error else ""


def elpd_lead(best: str, other: str, by: str, difference: float, error: float) -> str:
    small = "" if is_decisive(difference, error) else "is too small to matter"
    gap = f"{abs(difference):.1f} ± {error:.1f} in elpd".replace(" ± nan", "")
    return lead(best, other, by, gap, doubt_about(difference, error) or small)


def verdict(table: pd.DataFrame, winners: Mapping[str, str], terms: Terms, index: pd.Index) -> str:
    """From a comparison's table, each criterion's choice, and the terms of the rows `index`."""
    if (best := winners.get("loo")) is None:
        return "No model wins: LOO is undefined for all of them. Use proper priors, or more rows."
    runner_up = table.index[1]
    difference, error = table.loc[runner_up, ["elpd_diff", "dse"]]
    if np.isnan(difference):
        return f"{best!r} is the only model whose LOO is defined, so it has no rival."
    dissent = defaultdict(list)
    for kind, name in winners.items():
        if name != best:
            dissent[name, kind in KINDS].append(kind)
    sentences = []
    for (name, predictive), kinds in dissent.items():
        why = _reasons(table.loc[[best, name]], kinds, terms, index) if predictive else [_OTHER_AIM]
        text = f"{_joined(kinds)} {'prefer' if kinds[1:] else 'prefers'} {name!r}: {'; '.join(why)}"
        sentences.append(f"{text[0].upper()}{text[1:]}.")
    return " ".join(
        [elpd_lead(best, runner_up, "LOO", difference, error), *(sentences or [_AGREED])]
    )


_SHAKY_WAIC = f"Some p_waic terms exceed {DOUBTFUL}, which makes WAIC unreliable. Prefer LOO."
_AGREED = "No other criterion prefers another model."
_OTHER_AIM = "that answers which model is most probable, not which predicts best"


def _joined(kinds: Sequence[str]) -> str:
    *rest, last = (LABELS[kind] for kind in kinds)
    return f"{', '.join(rest)} and {last}" if rest else last


def _reasons(pair: pd.DataFrame, kinds: Sequence[str], terms: Terms, index: pd.Index) -> list[str]:
    """Why criteria that estimate the same thing as LOO might prefer the second of `pair`."""
    (best, rival), n = pair.index, len(index)
    if np.isnan(pair.loc[rival, "elpd_loo"]):
        return ["its LOO is undefined"]
    if lacking := [kind for kind in kinds if np.isnan(pair.loc[best, f"elpd_{kind}"])]:
        return [f"{best!r} has no {_joined(lacking)}"]
    reasons = []
    if kinds != ["waic"] and n < ROWS_PER_PARAMETER * (count := pair["p_aic"].max()):
        reasons.append(f"{n:,} rows are few for {count:.1f} effective parameters")
    waic = terms("waic")
    flagged = np.count_nonzero(np.fmax(waic[best].p_eff, waic[rival].p_eff) > DOUBTFUL)
    if "waic" in kinds and flagged:
        reasons.append(
            f"p_waic exceeds {DOUBTFUL} in {flagged:,} of the rows, where WAIC is unreliable"
        )
    loo, other = terms("loo"), terms(kinds[0])
    missed = (loo[best].elpd - loo[rival].elpd) - (other[best].elpd - other[rival].elpd)
    rows = np.argsort(-missed)[:3]
    rows = rows[missed[rows] > max(0.5, missed.sum() / 5)]
    if len(rows):
        subject = "rows {} are" if len(rows) > 1 else "row {} is"
        reasons.append(
            f"{subject.format(quoted(index[rows]))} influential, which only LOO sees in full"
        )
    difference, error = pair.loc[rival, ["elpd_diff", "dse"]]
    if not is_decisive(difference, error):
        reasons.append("the two are so close that either order can come up")
    return reasons or ["it rests on an approximation that LOO does not need"]


def gathered(notes: Mapping[str, Iterable[str]]) -> list[str]:
    """Each of the models' notes once, with the models that it concerns unless those are all."""
    concerns: dict[str, dict[str, None]] = defaultdict(dict)
    for name, own in notes.items():
        for note in filter(None, own):
            concerns[note][name] = None
    return [
        note if len(names) == len(notes) else f"For {quoted(names)}: {note}"
        for note, names in concerns.items()
    ]


def criterion_notes(fit: Fit, kinds: Sequence[str]) -> list[str]:
    """A fit's notes and those on its criteria, worded so that `gathered` can merge them."""
    found = list(fit.notes)
    for kind in kinds:
        terms = fit.criterion(kind)
        unreliable = kind == "waic" and terms.note and np.isfinite(terms.elpd).all()
        found.append(_SHAKY_WAIC if unreliable else terms.note)
    return found


def cautions(fits: Mapping[str, Fit], n: int) -> list[str]:
    notes = gathered({name: criterion_notes(fit, KINDS[::-1]) for name, fit in fits.items()})
    few = f"With under {FEW_ROWS} rows, the standard errors tend to be too small."
    return [*notes, few] if n < FEW_ROWS else notes
