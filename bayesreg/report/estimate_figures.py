"""The coefficients by each method, and the criteria."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesreg.report import arviz_panels
from bayesreg.report.findings import Findings
from bayesreg.report.style import BLUE, GREEN, GREY, INK, PALE, RED, SKY, figure, label

MOST_TERMS = 20
_EFFECT = "effect of one SD"
# For up to four methods: a colour, a marker, and dashes that let the line below show through.
_LOOKS = ((RED, "x", "-"), (INK, "+", ":"), (BLUE, "o", "-"), (GREEN, "d", "--"))


def shown_terms(findings: Findings) -> pd.Index:
    """All the weights, or those furthest from 0 for their spread, in the design's order."""
    names = findings.spreads.index
    return names[names.isin(findings.strength.index[:MOST_TERMS])]


def coefficients_figure(
    findings: Findings,
    methods: Mapping[str, pd.Series],
    z: pd.DataFrame | None = None,
    limit: float = np.nan,
) -> Figure:
    """A row for each term: the estimates of `methods`, the fit's forest plot, and any `z`."""
    terms = shown_terms(findings)
    spreads, rows = findings.spreads[terms], np.arange(len(terms))
    count = 1 + bool(methods) + (z is not None)
    made, (panels,) = figure(1, count, height=1.25 + 0.24 * len(terms), squeeze=False)
    forest = panels[int(bool(methods))]
    outer, inner = (
        summary.iloc[: len(findings.coefficients)].loc[terms].mul(spreads, axis=0)
        for summary in (findings.summary, findings.fit.summary(min(0.5, findings.prob)))
    )
    arviz_panels.forest(forest, outer, inner)
    forest.set(title="Posterior by NUTS" if methods else "Posterior", xlabel=_EFFECT)
    if methods:
        shifts = np.linspace(-0.24, 0.24, len(methods))
        for (name, values), (color, marker, _), shift in zip(
            methods.items(), _LOOKS, shifts, strict=False
        ):
            panels[0].plot(values[terms] * spreads, rows + shift, marker, c=color, label=name, ms=4)
        panels[0].set(title="Estimates by each method", xlabel=_EFFECT)
        panels[0].sharex(forest)
        made.legend(loc="outside lower left", ncols=len(methods), handletextpad=0.1)
    if z is not None:
        distances = z.reindex(terms)
        panels[-1].axvspan(-limit, limit, color=GREEN, alpha=0.1, lw=0)
        panels[-1].plot(distances.drop(columns="mean"), rows, "|", color=GREY)
        panels[-1].plot(distances["mean"], rows, "o", color=GREEN)
        panels[-1].set(title="How far NUTS is off", xlabel="Monte Carlo errors")
    for axes in panels:
        axes.axvline(0, color=GREY, lw=0.7, zorder=0)
        axes.hlines(rows, 0, 1, PALE, lw=0.5, zorder=0, transform=axes.get_yaxis_transform())
        axes.set(ylim=(len(terms) - 0.5, -0.5), yticks=[])
        axes.locator_params(axis="x", nbins=5)
    panels[0].set_yticks(rows, [label(term, 28) for term in terms])
    return made


def overview_figure(findings: Findings, methods: Mapping[str, pd.Series]) -> Figure:
    """Every weight along one axis, for more terms than can have a row each."""
    spreads = findings.spreads
    table = findings.coefficients.loc[spreads.index].mul(spreads, axis=0)
    made, axes = figure(height=2.9)
    columns, many = np.arange(len(table)), len(table) > 1000
    band = {"color": SKY, "alpha": 0.35, "lw": 0, "label": findings.interval, "rasterized": many}
    axes.fill_between(columns, table["lower"], table["upper"], step="mid", **band)
    lines = methods or {"posterior median": findings.coefficients["median"]}
    looks = _LOOKS if methods else _LOOKS[2:]
    for (name, values), (color, _, dashes) in zip(lines.items(), looks, strict=False):
        effects = values[spreads.index] * spreads
        axes.plot(columns, effects, c=color, ls=dashes, lw=1, label=name, drawstyle="steps-mid")
    ticks = np.unique(np.linspace(0, len(table) - 1, 7).round().astype(int))
    axes.set_xticks(ticks, [label(name, 14) for name in table.index[ticks]])
    axes.axhline(0, color=GREY, lw=0.7, zorder=0)
    axes.set(title=f"All {len(table):,} weights, in the order of the columns", ylabel=_EFFECT)
    axes.margins(x=0.01)
    made.legend(loc="outside lower center", ncols=5)
    return made


def criteria_figure(criteria: pd.DataFrame, df: float) -> Figure:
    """`criteria` has only rows that are defined."""
    made, (left, right) = figure(1, 2, height=1.0 + 0.25 * len(criteria))
    rows = np.arange(len(criteria))
    left.errorbar(criteria["elpd"], rows, xerr=criteria["se"], fmt="o", color=BLUE, lw=1.2)
    left.set(title="Predictive accuracy", xlabel="elpd ± standard error")
    left.ticklabel_format(axis="x", useOffset=False)
    left.locator_params(axis="x", nbins=4)
    _bars(right, criteria["p_eff"], df)
    for axes in (left, right):
        axes.set(ylim=(len(rows) - 0.4, -0.6), yticks=[])
    left.set_yticks(rows, criteria.index)
    return made


def _bars(axes: Axes, counts: pd.Series, df: float) -> None:
    bars = axes.barh(range(len(counts)), counts, height=0.6, color=SKY)
    axes.bar_label(bars, fmt="%.1f", label_type="center", fontsize=8)
    axes.set(title="Effective parameters", xlabel="K, p_waic or p_loo")
    if np.isfinite(df):
        axes.axvline(df, color=INK, ls="--", lw=1)
        axes.set_xlabel(f"K, p_waic or p_loo; the dashes mark df = {df:.1f}")
