"""Shrunk and unshrunk estimates in one table, and the sentence on which columns matter."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.columns import quoted
from bayesreg.design.design import Design
from bayesreg.display import Part, number
from bayesreg.errors import InputError
from bayesreg.priors import Flat
from bayesreg.results import unshrunk
from bayesreg.results.inputs import cluster_codes, clusters_named
from bayesreg.results.unshrunk import POSTERIOR, UNSHRUNK, Unshrunk

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

_INTERVAL = ["estimate", "lower", "upper"]
# A term with more columns than this gets one line.
MOST_LINES = 6


@dataclass(frozen=True, eq=False)
class SideBySide:
    """What the printed fit, the command line and the report all say about the columns.

    table: a row for each coefficient, and one for each smooth or many-columned term. It has
        `POSTERIOR` and `UNSHRUNK` as `Fit.effect` does; `columns`, the number that the row stands
        for; and `p_value`, of no effect, adjusted for all the rows by Holm's method.
    clear: the rows whose p-value is below 1 − prob, the clearest first.
    scales: the other rows of the summary.
    """

    table: pd.DataFrame
    clear: tuple[str, ...]
    sentence: str
    scales: pd.DataFrame

    def shown(self, most: int = 40) -> pd.DataFrame:
        """The table as text, with blanks for what is missing. Of many rows, the clearest."""
        table = self.table
        if len(table) > most:
            width = table["posterior_upper"] - table["posterior_lower"]
            distance = (table["posterior_mean"].abs() / width).fillna(np.inf)
            table = table.iloc[np.sort(np.lexsort([-distance, table["p_value"].fillna(1)])[:most])]
        cells = [
            [*_in_words(*row[:3]), *_in_words(*row[3:]), _p_in_words(p_value)]
            for *row, p_value in table[[*POSTERIOR, *_INTERVAL, "p_value"]].to_numpy()
        ]
        names = [k if n == 1 else f"{k}, {n:,} columns" for k, n in table["columns"].items()]
        heads = ["posterior", "interval", "unshrunk", "robust interval", "adjusted p"]
        shown = pd.DataFrame(cells, names, heads)
        return shown.loc[:, (shown != "").any()]

    def as_ratios(self) -> SideBySide:
        """For a log or logit link: the single coefficients but the intercept, exponentiated."""
        table = self.table[self.table["columns"] == 1].drop("Intercept", errors="ignore")
        ratios = np.exp(table[POSTERIOR + _INTERVAL].clip(upper=700))
        return replace(self, table=table.assign(**ratios, se=np.nan))

    def parts(self) -> list[Part]:
        shown = self.shown()
        left_out = len(self.table) - len(shown)
        more = f"{left_out:,} more rows are in summary()." if left_out else ""
        return [it for it in (shown, more, self.sentence, self.scales) if np.size(it) and len(it)]


def _in_words(point: float, lower: float, upper: float) -> list[str]:
    return ["", ""] if np.isnan(lower) else [number(point), f"[{number(lower)}, {number(upper)}]"]


def _p_in_words(p_value: float) -> str:
    return "" if np.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def side_by_side(fit: Fit, prob: float = 0.95, cluster: Any = None) -> SideBySide:
    design, summary, free = fit.design, fit.summary(prob), fit.unshrunk
    if design.streamed and cluster is not None:
        raise InputError(
            "Clusters need the rows, which a streamed fit does not keep. Fit in memory."
        )
    names, first = design.coef_names, int(design.intercept)
    spans = {name: first + np.arange(at.start, at.stop) for name, at in design.terms.items()}
    joined = {name: at for name, at in spans.items() if len(at) > MOST_LINES}
    single = np.delete(np.arange(len(names)), np.concatenate([np.arange(0), *joined.values()]))
    sizes = {names[j]: 1 for j in single} | {name: len(at) for name, at in joined.items()}
    sizes |= {term.name: len(term.kept) for term in design.smooths}
    table = pd.DataFrame(np.nan, pd.Index(sizes, name="term", dtype=str), POSTERIOR + UNSHRUNK)
    table = table.assign(columns=np.array([*sizes.values()], dtype=int), p_value=np.nan)
    rows = table.index[: len(single)]
    count = len(names) if tuple(summary.index[: len(names)]) == names else 0
    if count:  # a user's model may have no coefficients
        table.loc[rows, POSTERIOR] = summary[["mean", "lower", "upper"]].to_numpy()[single]
    if isinstance(free, Unshrunk) and len(table):
        reported, codes = _reported(design, free), cluster_codes(design, cluster)
        table.loc[rows, UNSHRUNK], p_values = _one_by_one(free, reported[single], codes, prob)
        p_values[:first] = np.nan
        terms = (reported[at] for at in joined.values())
        white = [free.whitened(term[free.estimable(term)]) for term in terms]
        together = [_all_zero(free, it, codes) for it in (*white, *_smooths(design, free))]
        table["p_value"] = _holm(np.append(p_values, together))
    p_values = table["p_value"].dropna().sort_values(kind="stable")
    clear = tuple(p_values.index[p_values < 1 - prob])
    sentences = [_clear_ones(clear, len(p_values), prob, cluster)] if len(p_values) else []
    if untested := [name for name in table.index[first:] if name not in p_values]:
        which = quoted(untested, 3) if len(p_values) else "any one column"
        sentences.append(_untested(fit, which, summary, cluster))
    distance = (table["estimate"].abs() / (table["upper"] - table["estimate"]))[first:]
    excluding = distance[distance > 1].sort_values(ascending=False).index
    if alone := [name for name in excluding if name not in clear]:
        sentences.append(
            f"Taken singly, the interval excludes 0 for {quoted(alone, 3)}, which counts only for "
            f"a column chosen beforehand: chance alone gives {len(p_values) * (1 - prob):.1f} such."
        )
    return SideBySide(table, clear, " ".join(sentences), summary.iloc[count:].dropna(how="all"))


def _reported(design: Design, free: Unshrunk) -> np.ndarray:
    """The reported coefficients, as functionals."""
    functionals = np.eye(1 + design.p, len(free.aliases))
    functionals[0, 1 : 1 + design.p] = -design.scaling.center
    if design.to_coef is not None:
        functionals = design.to_coef @ functionals
    return functionals[1 - design.intercept :]


def _smooths(design: Design, free: Unshrunk) -> Iterator[np.ndarray]:
    """For each smooth, functionals whose sum of squares is the smooth's over the rows."""
    start = 1 + design.p
    for term in design.smooths:
        columns = design.term_rows[term.name].values
        sizes, axes = np.linalg.eigh(columns.T @ columns)
        yield (axes * np.sqrt(sizes.clip(0))).T @ np.eye(len(sizes), len(free.aliases), start)
        start += len(sizes)


def _estimates(free: Unshrunk, functionals: np.ndarray) -> np.ndarray:
    return functionals @ unshrunk.population_coefficients(free.model.design, free.variables, 1)[0]


def _one_by_one(
    free: Unshrunk, functionals: np.ndarray, codes: np.ndarray | None, prob: float
) -> tuple[np.ndarray, np.ndarray]:
    """`UNSHRUNK` for each, and its p-value."""
    spread = free.spread(functionals, codes)
    table = spread.table(_estimates(free, functionals), prob)
    table[~free.estimable(functionals)] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return table, 2 * special.stdtr(spread.df, -np.abs(table[:, 0]) / table[:, 1])


def _all_zero(free: Unshrunk, functionals: np.ndarray, codes: np.ndarray | None) -> float:
    """Their sum of squares over its expectation is about F-distributed (Box's approximation)."""
    if not len(functionals):
        return np.nan
    estimates = _estimates(free, functionals)
    covariance, df = free.spread(functionals, codes, pooled=True)
    total = np.trace(covariance)
    with np.errstate(divide="ignore", invalid="ignore"):
        return special.fdtrc(total**2 / np.sum(covariance**2), df[0], estimates @ estimates / total)


def _holm(p_values: np.ndarray) -> np.ndarray:
    count = np.count_nonzero(~np.isnan(p_values))
    order, adjusted = np.argsort(p_values)[:count], p_values.copy()
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)).clip(max=1)
    return adjusted


def _clear_ones(clear: tuple[str, ...], tested: int, prob: float, cluster: Any) -> str:
    allowed = [f"the {tested:,} that were looked at"] if tested > 1 else []
    if cluster is not None:
        allowed.append(clusters_named(cluster))
    allowing = f", allowing for {' and for '.join(allowed)}" if allowed else ""
    found = (
        f"there is a clear effect of {quoted(clear)}" if clear else "no column has a clear effect"
    )
    return f"With no shrinkage, {found} (at the {100 - 100 * prob:g}% level{allowing})."


def _untested(fit: Fit, which: str, summary: pd.DataFrame, cluster: Any) -> str:
    """Why some lines have no p-value."""
    free = fit.unshrunk
    reason = free if isinstance(free, str) else unshrunk.UNDETERMINED
    if isinstance(free, Unshrunk) and cluster is not None:
        return f"There is no test of {which}: {reason}, or too few clusters differ in it."
    # The df that the prior removes bound the share by which any direction is shrunk.
    removed = len(fit.design.coef_names) - summary["lower"].get("df", 0)
    if fit.design.streamed and (removed < 0.05 or isinstance(fit.prior, Flat)):
        return (
            "The prior hardly moves these estimates. A streamed fit has no robust intervals: its "
            "own take the rows to be independent, and their variance to be as modelled."
        )
    return f"What is said of {which} rests on the prior: {reason}."
