"""Shrunk and unshrunk estimates in one table, and the sentence on which columns matter."""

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
from bayesreg.results.inputs import cluster_codes, clusters_named
from bayesreg.results.unshrunk import Unshrunk, population_coefficients

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

POSTERIOR = ["posterior_mean", "posterior_lower", "posterior_upper"]
UNSHRUNK = ["estimate", "se", "lower", "upper"]
UNDETERMINED = "the data alone do not determine it"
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
            distance = table["posterior_mean"].abs() / table[POSTERIOR[1:]].diff(axis=1).iloc[:, 1]
            order = np.lexsort([-distance.fillna(np.inf), table["p_value"].fillna(1)])
            table = table.iloc[np.sort(order[:most])]

        def text(mean: str, lower: str, upper: str) -> list[list[str]]:
            rows = table[[mean, lower, upper]].to_numpy()
            return [
                ["", ""] if np.isnan(low) else [number(it), f"[{number(low)}, {number(high)}]"]
                for it, low, high in rows
            ]

        p_values = [
            "" if np.isnan(it) else "<0.001" if it < 0.001 else f"{it:.3f}"
            for it in table["p_value"]
        ]
        cells = np.column_stack([text(*POSTERIOR), text("estimate", "lower", "upper"), p_values])
        names = [
            name if size == 1 else f"{name}, {size:,} columns"
            for name, size in table["columns"].items()
        ]
        heads = ["posterior", "interval", "unshrunk", "robust interval", "adjusted p"]
        shown = pd.DataFrame(cells, names, heads)
        return shown.loc[:, (shown != "").any()]

    def as_ratios(self) -> "SideBySide":
        """For a log or logit link: the single coefficients but the intercept, exponentiated."""
        table = self.table[self.table["columns"] == 1].drop("Intercept", errors="ignore")
        logs = [*POSTERIOR, "estimate", "lower", "upper"]
        return replace(self, table=table.assign(**np.exp(table[logs].clip(upper=700)), se=np.nan))

    def parts(self) -> list[Part]:
        shown = self.shown() if len(self.table) else self.table
        left_out = len(self.table) - len(shown)
        more = f"{left_out:,} more rows are in summary()." if left_out else ""
        return [
            part
            for part in (shown, more, self.sentence, self.scales)
            if np.size(part) and len(part)
        ]


def side_by_side(fit: "Fit", prob: float = 0.95, cluster: Any = None) -> SideBySide:
    design, summary, free = fit.design, fit.summary(prob), fit.unshrunk
    if design.streamed and cluster is not None:
        raise InputError(
            "Clusters need the rows, which a streamed fit does not keep. Fit in memory."
        )
    names, first = design.coef_names, int(design.intercept)
    count = len(names) * (tuple(summary.index[: len(names)]) == names)
    values = np.full((len(names), 9), np.nan)
    values[:count, :3], values[:, 7] = summary[["mean", "lower", "upper"]].iloc[:count], 1
    joined = {
        name: np.arange(first + own.start, first + own.stop)
        for name, own in design.terms.items()
        if own.stop - own.start > MOST_LINES
    }
    single = np.delete(np.arange(len(names)), np.concatenate([np.arange(0), *joined.values()]))
    sizes = {name: len(own) for name, own in joined.items()}
    sizes |= {term.name: len(term.kept) for term in design.smooths}
    lines = {names[j]: values[j] for j in single}
    lines |= {name: np.array([np.nan] * 7 + [size, np.nan]) for name, size in sizes.items()}
    table = pd.DataFrame(
        np.reshape([*lines.values()], (-1, 9)),
        pd.Index([*lines], name="term", dtype=str),
        [*POSTERIOR, *UNSHRUNK, "columns", "p_value"],
    ).astype({"columns": int})
    if isinstance(free, Unshrunk):
        reported, codes = _reported(design, free), cluster_codes(design, cluster)
        estimates, p_values = _coefficients(free, reported[single], codes, prob)
        table.iloc[: len(single), 3:7] = estimates
        p_values[:first] = np.nan
        together = [_whole_term(free, reported[own], codes) for own in joined.values()]
        together += _smooths(design, free, codes)
        table["p_value"] = _holm(np.concatenate([p_values, together]))
    p_values = table["p_value"].dropna().sort_values(kind="stable")
    clear = tuple(p_values.index[p_values < 1 - prob])
    unknown = table.index[first:][table["p_value"].isna().to_numpy()[first:]]
    sentences = [_clear_ones(clear, len(p_values), prob, cluster)] * bool(len(p_values))
    if len(unknown):
        which = quoted(unknown, 3) if len(p_values) else "any one column"
        sentences.append(_untested(fit, which, summary, cluster))
    sentence = " ".join(sentences)
    distance = (table["estimate"].abs() / (table["upper"] - table["estimate"]))[first:]
    excluding = distance[distance > 1].sort_values(ascending=False).index
    if alone := [name for name in excluding if name not in clear]:
        sentence += (
            f" Taken singly, the interval excludes 0 for {quoted(alone, 3)}, which counts only for "
            f"a column chosen beforehand: chance alone gives {len(p_values) * (1 - prob):.1f} such."
        )
    return SideBySide(table, clear, sentence, summary.iloc[count:].dropna(how="all"))


def _reported(design: Design, free: Unshrunk) -> np.ndarray:
    """The reported coefficients, as functionals."""
    functionals = np.eye(1 + design.p, len(free.aliases))
    functionals[0, 1 : 1 + design.p] = -design.scaling.center
    if design.to_coef is not None:
        functionals = design.to_coef @ functionals
    return functionals[1 - design.intercept :]


def _estimates(free: Unshrunk, functionals: np.ndarray) -> np.ndarray:
    return functionals @ population_coefficients(free.model.design, free.variables, 1)[0]


def _coefficients(
    free: Unshrunk, functionals: np.ndarray, codes: np.ndarray | None, prob: float
) -> tuple[np.ndarray, np.ndarray]:
    """`UNSHRUNK` for each, and its p-value."""
    spread = free.spread(functionals, codes)
    table = spread.table(_estimates(free, functionals), prob)
    table[~free.estimable(functionals)] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return table, 2 * special.stdtr(spread.df, -np.abs(table[:, 0]) / table[:, 1])


def _whole_term(free: Unshrunk, functionals: np.ndarray, codes: np.ndarray | None) -> float:
    return _all_zero(free, free.whitened(functionals[free.estimable(functionals)]), codes)


def _smooths(design: Design, free: Unshrunk, codes: np.ndarray | None) -> list[float]:
    """Each smooth is measured by its sum of squares over the rows."""
    start, p_values = 1 + design.p, []
    for term in design.smooths:
        columns = design.term_rows[term.name].values
        sizes, axes = np.linalg.eigh(columns.T @ columns)
        own = np.eye(len(sizes), len(free.aliases), start)
        p_values.append(_all_zero(free, (axes * np.sqrt(sizes.clip(0))).T @ own, codes))
        start += len(sizes)
    return p_values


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
    allowed = [f"the {tested:,} that were looked at"] * (tested > 1)
    allowed += [clusters_named(cluster)] * (cluster is not None)
    allowing = f", allowing for {' and for '.join(allowed)}" * bool(allowed)
    found = (
        f"there is a clear effect of {quoted(clear)}" if clear else "no column has a clear effect"
    )
    return f"With no shrinkage, {found} (at the {100 - 100 * prob:g}% level{allowing})."


def _untested(fit: "Fit", which: str, summary: pd.DataFrame, cluster: Any) -> str:
    """Why some lines have no p-value."""
    free = fit.unshrunk
    if isinstance(free, Unshrunk) and cluster is not None:
        return f"There is no test of {which}: {UNDETERMINED}, or too few clusters differ in it."
    # The df that are lost bound the share by which any direction is shrunk.
    lost = len(fit.design.coef_names) - summary["lower"].get("df", 0)
    if fit.design.streamed and (lost < 0.05 or isinstance(fit.prior, Flat)):
        return (
            "The prior hardly moves these estimates. A streamed fit has no robust intervals: its "
            "own take the rows to be independent, and their variance to be as modelled."
        )
    reason = free if isinstance(free, str) else UNDETERMINED
    return f"What is said of {which} rests on the prior: {reason}."
