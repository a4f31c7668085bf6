"""Curves over the data, and the effects of groups."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg.families import Binomial
from bayesreg.report import style
from bayesreg.report.findings import Findings, Source
from bayesreg.report.style import GREY, figure, label, styled
from bayesreg.results import inputs
from bayesreg.results.curves import partial_residuals

_NAMED_LEVELS = 60


@styled()
def plot_curve(
    result: Source, column: str | int, *, by: str | None = None, prob: float = 0.95
) -> Figure:
    """`Fit.curve` with its band over the data, and a colour for each value of `by`."""
    findings = Findings.of(result, prob)
    fit, table = findings.fit, findings.fit.curve(column, by=by, prob=findings.prob)
    design, binomial = fit.design.sample, isinstance(fit.posterior.family, Binomial)
    column = inputs.checked_input(design, column)
    parts = [*partial_residuals(fit, table, column, by)]
    category, many = inputs.is_category(design, inputs.column_at(design, column)), len(parts) > 7
    dashes = not (by or category or binomial)
    made, axes = figure(height=3.0)
    for k, (name, curve, x, y) in enumerate(parts):
        color, grid = style.COLORS[k % 7], curve.iloc[:, 0]
        band = curve["mean_lower"], curve["mean_upper"]
        look: dict[str, Any] = {"color": color, "label": label(name, 20)}
        if category:
            axes.set_xticks(range(len(grid)), [label(it, 160 // len(grid) + 3) for it in grid])
            width = 0.7 / len(parts)
            grid = np.arange(len(grid)) + width * (k - (len(parts) - 1) / 2)
            x = grid[x] + np.random.default_rng(0).uniform(-width / 3, width / 3, len(x))
            axes.vlines(grid, *band, color, lw=2.5, zorder=3)
            look |= {"marker": "D", "ls": "", "mec": "white", "ms": 6}
        elif not many:
            axes.fill_between(grid, *band, color=color, alpha=0.3, lw=0, zorder=2.5)
        axes.plot(grid, curve["mean"], zorder=4, **look)
        if dashes:
            axes.plot(grid, curve[["lower", "upper"]], color=color, lw=0.8, ls="--")
        dots = {"ms": 2.2 if len(x) > 300 else 3.5, "mew": 0, "rasterized": len(x) > 300}
        axes.plot(x, y, "o", color=color if by else GREY, alpha=0.55, zorder=1, **dots)
    response = label(design.response.name, 28)
    axes.set(title=f"{response} against {label(column)}", xlabel=label(column))
    axes.set_ylabel("probability" if binomial else response)
    if by is not None and not many:
        made.legend(loc="outside right upper", title=label(by, 20))
    made.caption = f"The mean with its {findings.interval}" if category or not many else "The means"
    made.caption += ", and in dashes that of a new observation." if dashes else "."
    if binomial:
        made.caption += " Each dot is the share of successes among neighbouring rows."
    if table.attrs["held"] or design.groups:
        made.caption += " Other terms are at typical values, and the dots are moved there too."
    return made


@styled()
def plot_group_effects(result: Source, group: str, *, prob: float = 0.95) -> Figure:
    """Each level's departure from the population, with a panel for each effect of the group."""
    findings = Findings.of(result, prob)
    table: pd.DataFrame = findings.fit.group_effects(group, findings.prob)
    levels, names = table.index.unique(0), table.index.unique(-1)
    effects = table[["median", "lower", "upper"]].to_numpy().reshape(len(levels), -1, 3)
    order = np.argsort(-effects[:, 0, 0], kind="stable")[inputs.some_rows(len(effects), 200)]
    height = 0.9 + 0.17 * min(len(order), _NAMED_LEVELS)
    made, (panels,) = figure(1, len(names), height=max(height, 1.8), squeeze=False)
    for k, (axes, name) in enumerate(zip(panels, names, strict=True)):
        style.intervals(axes, effects[order, k], ms=4 if len(order) <= 80 else 2)
        axes.axvline(0, color=GREY, lw=0.7, zorder=0)
        axes.set(title=label(name, 70 // len(names)), ylim=(len(order), -1), yticks=[])
        axes.set_xlabel("departure from the population" if len(names) < 4 else "")
    if len(order) <= _NAMED_LEVELS:
        style.name_rows(panels, levels[order])
    panels[0].set_ylabel(label(group))
    some = f"{len(order):,} of the " if len(order) < len(effects) else ""
    made.caption = f"Medians and {findings.interval}s for {some}{len(effects):,} levels of {group}."
    if (family := findings.fit.posterior.family) and family.ratio:
        made.caption += f" Each is the log of its {family.ratio}."
    return made
