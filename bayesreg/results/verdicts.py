"""A comparison in words: who wins, how surely, and why the criteria disagree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesreg.design.columns import quoted
from bayesreg.posterior import DOUBTFUL
from bayesreg.results.criteria import KINDS
from bayesreg.results.fit import Fit

if TYPE_CHECKING:
    from bayesreg.results.comparison import Comparison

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
    return "is within two standard errors" * bool(abs(difference) <= 2 * error)


def elpd_lead(best: str, other: str, by: str, difference: float, error: float) -> str:
    small = "is too small to matter" * (not is_decisive(difference, error))
    gap = f"{abs(difference):.1f} ± {error:.1f} in elpd".replace(" ± nan", "")
    return lead(best, other, by, gap, doubt_about(difference, error) or small)


def verdict(comparison: "Comparison") -> str:
    table, best = comparison.table, comparison.best
    if best is None:
        return "No model wins: LOO is undefined for all of them. Use proper priors, or more rows."
    difference, error = table[["elpd_diff", "dse"]].iloc[1]
    if np.isnan(difference):
        return f"{best!r} is the only model whose LOO is defined, so it has no rival."
    dissent = defaultdict(list)
    for kind, name in comparison.winners.items():
        judged = kind != "evidence" or np.isfinite(comparison.evidence["log_evidence"][best])
        if name != best and judged:
            dissent[name, kind in KINDS].append(kind)
    sentences = [
        f"{_joined(kinds)} {'prefer' if kinds[1:] else 'prefers'} {name!r}: "
        + ("; ".join(_reasons(comparison, best, name, kinds)) if predictive else _OTHER_AIM)
        + "."
        for (name, predictive), kinds in dissent.items()
    ]
    opening = elpd_lead(best, table.index[1], "LOO", difference, error)
    rest = [text[0].upper() + text[1:] for text in sentences] or [_AGREED]
    return " ".join([opening, *rest])


_SHAKY_WAIC = f"Some p_waic terms exceed {DOUBTFUL}, which makes WAIC unreliable. Prefer LOO."
_AGREED = "No other criterion prefers another model."
_OTHER_AIM = "that answers which model is most probable, not which predicts best"


def _joined(kinds: Sequence[str]) -> str:
    *rest, last = (LABELS[kind] for kind in kinds)
    return f"{', '.join(rest)} and {last}" if rest else last


def _reasons(comparison: "Comparison", best: str, rival: str, kinds: Sequence[str]) -> list[str]:
    """Why criteria that estimate the same thing as LOO might put `rival` first."""
    pair, n = comparison.table.loc[[best, rival]], comparison.n
    if np.isnan(pair["elpd_loo"].iloc[1]):
        return ["its LOO is undefined"]
    if lacking := [kind for kind in kinds if np.isnan(pair[f"elpd_{kind}"].iloc[0])]:
        return [f"{best!r} has no {_joined(lacking)}"]
    reasons = []
    if kinds != ["waic"] and n < ROWS_PER_PARAMETER * (count := pair["p_aic"].max()):
        reasons.append(f"{n:,} rows are few for {count:.1f} effective parameters")
    waic = comparison.terms("waic")
    flagged = np.count_nonzero(np.fmax(waic[best].p_eff, waic[rival].p_eff) > DOUBTFUL)
    if "waic" in kinds and flagged:
        reasons.append(
            f"p_waic exceeds {DOUBTFUL} in {flagged:,} of the rows, where WAIC is unreliable"
        )
    loo, other = (comparison.pointwise(kind) for kind in ("loo", kinds[0]))
    missed = ((loo[best] - loo[rival]) - (other[best] - other[rival])).to_numpy()
    rows = np.argsort(-missed)[:3]
    rows = rows[missed[rows] > max(0.5, missed.sum() / 5)]
    if len(rows):
        subject = "rows {} are" if len(rows) > 1 else "row {} is"
        reasons.append(
            f"{subject.format(quoted(loo.index[rows]))} influential, which only LOO sees in full"
        )
    difference, error = pair[["elpd_diff", "dse"]].iloc[1]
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


def cautions(comparison: "Comparison") -> list[str]:
    fits, kinds = comparison.fits, KINDS[::-1]
    notes = gathered({name: criterion_notes(fits[name], kinds) for name in comparison.table.index})
    few = f"With under {FEW_ROWS} rows, the standard errors tend to be too small."
    return notes + [few] * (comparison.n < FEW_ROWS)
