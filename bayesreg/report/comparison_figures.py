"""A comparison in pictures: the differences with their errors, and the rows behind them."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg.report import style
from bayesreg.report.style import figure, label, require, styled
from bayesreg.results.comparison import CRITERIA, Comparison
from bayesreg.results.verdicts import LABELS

MOST_MODELS = 20
_NAMED_ROWS, _VECTOR_POINTS = 4, 2000


def numbered(ranked: pd.DataFrame) -> pd.DataFrame:
    """With each name behind its rank, which tells apart those that read alike when shortened."""
    return ranked.rename(index={name: f"{k}. {name}" for k, name in enumerate(ranked.index, 1)})


@styled()
def plot_comparison(comparison: Comparison) -> Figure:
    """Each criterion's differences from its best model, with paired errors, and the weights.

    It shows the best 20 models.
    """
    require(comparison, Comparison, "compare")
    table = comparison.table.head(MOST_MODELS)
    places, differences = np.arange(len(table)), comparison.differences
    drawn, (left, right) = figure(
        1, 2, height=1.3 + 0.6 * len(table), sharey=True, width_ratios=[3.2, 1]
    )
    for k, kind in enumerate(CRITERIA):
        ranked = differences.loc[kind].head(MOST_MODELS)
        x, error, y = ranked["elpd_diff"], ranked["dse"], places + 0.18 * (k - 1.5)
        if x.notna().any():
            left.hlines(y, x - 2 * error, x + 2 * error, style.COLORS[k], linewidth=0.7)
            left.hlines(y, x - error, x + error, style.COLORS[k], linewidth=2)
            left.plot(x, y, style.MARKERS[k], color=style.COLORS[k], label=LABELS[kind])
    left.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    left.set_yticks(places, [label(name, 38) for name in numbered(table).index])
    left.set_yticks(places[1:] - 0.5, minor=True)
    left.set(ylim=(len(table) - 0.5, -0.5), xlabel="elpd less the best model's (right is better)")
    left.set_title("Differences")

    for column, name, shift, color in (
        ("weight", "stacking", -0.15, style.INK),
        ("akaike_weight", "Akaike", 0.15, style.GREY),
    ):
        bars = right.barh(places + shift, table[column], 0.27, color=color, label=f"{name} weight")
        right.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    right.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], title="Weights")
    for axes in (left, right):
        axes.grid(axis="y", which="minor")
        axes.tick_params(axis="y", which="both", length=0)
    drawn.legend(loc="outside lower right", ncols=6, columnspacing=1.2, handletextpad=0.4)
    return drawn


@styled()
def plot_comparison_rows(comparison: Comparison) -> Figure:
    """Each row's part in the LOO difference between the two best models, and their running sum."""
    require(comparison, Comparison, "compare")
    rows = comparison.influential_rows(most=comparison.n)
    observed, difference = rows["observed"].to_numpy(), rows["difference"].to_numpy()
    drawn, (each, total) = figure(1, 2, height=3.3, width_ratios=[3, 2])
    first, *_ = comparison.fits.values()
    if first.posterior.discrete and set(observed) == {0, 1}:
        each.set_xticks([0, 1], [label(it) for it in first.design.response.levels or (0, 1)])
        observed = observed + np.random.default_rng(0).uniform(-0.3, 0.3, len(observed))
    many = len(rows) > _VECTOR_POINTS
    look = {"s": 5 if many else 14, "alpha": 0.6, "linewidths": 0, "rasterized": many}
    for side, color, rank in ((difference >= 0, style.BLUE, 1), (difference < 0, style.RED, 2)):
        name = f"favours model {rank}"
        each.scatter(observed[side], difference[side], color=color, label=name, **look)
    each.margins(0.1)
    style.name_points(each, rows.index[:_NAMED_ROWS], observed, difference)
    each.set(xlabel=f"observed {label(comparison.response)}", ylabel="difference in log density")
    each.set_title("Row by row")
    total.plot(np.arange(1, len(rows) + 1), difference.cumsum(), color=style.INK)
    total.set(xscale="log", xlabel="rows counted, largest first", ylabel="lead of model 1")
    total.set_title("Running total")
    for axes in (each, total):
        axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
    drawn.legend(loc="outside lower left", ncols=2)
    return drawn
