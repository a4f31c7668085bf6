"""How much a fit shrinks: λ's posterior over the CV curve, the ridge path, and sampled scales."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from scipy.special import expit

from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.scores import gcv, loo_mse
from bayesreg.report.findings import Findings, rounded
from bayesreg.report.style import (
    BLUE,
    COLORS,
    GREEN,
    GREY,
    INK,
    PALE,
    PINK,
    RED,
    figure,
    label,
)
from bayesreg.results.inputs import some_rows

RATIO = "λ = σε/σw"
SYMBOLS = {
    "sigma_eps": "σε",
    "sigma_w": "σw",
    "sigma_ratio": RATIO,
    "tau": "τ",
    "nu": "ν",
    "phi": "φ",
}
_RULES = {"LOO": (RED, "-"), "GCV": (GREEN, "--"), "REML": (PINK, ":")}
_NAMED_PATHS, _MOST_PATHS, _MOST_SCALES = 6, 400, 25


def shrinkage_figure(findings: Findings, exact: ExactPosterior, picks: pd.DataFrame) -> Figure:
    made, (left, right) = figure(1, 2, height=3.2)
    line, tail = exact.scales.log_ratio, (1 - findings.prob) / 2
    bulk = np.exp(line.quantile(np.array([0.002, tail, 0.5, 1 - tail, 0.998])))
    _posterior_over_curve(left, exact, picks["sigma_ratio"], bulk[[0, -1]])
    _path(right, findings, exact, bulk[1:-1])
    return made


def _posterior_over_curve(
    axes: Axes, exact: ExactPosterior, picks: pd.Series, bulk: np.ndarray
) -> None:
    marked = np.append(bulk, picks[(picks > bulk[0] / 1e3) & (picks < bulk[1] * 1e3)])
    ratios = np.geomspace(marked.min() / 2.5, marked.max() * 2.5, 40)
    if exact.design.streamed:
        name, errors = "GCV", gcv(exact.model.spectrum, ratios**2)
    else:
        name, errors = "LOO", loo_mse(exact.decomposition, ratios**2)
    axes.plot(ratios, errors, color=INK, label=f"{name} error")
    # The density fills the panel's lower part, whatever the units of the error.
    across, line = axes.get_xaxis_transform(), exact.scales.log_ratio
    if len(line.nodes) > 1:
        levels = expit(np.linspace(-9, 9, 241))
        u = line.quantile(levels)
        density = np.gradient(levels) / np.maximum(np.gradient(u), 1e-300)
        look = {"color": BLUE, "alpha": 0.3, "lw": 0, "transform": across, "label": "posterior"}
        axes.fill_between(np.exp(u), 0.62 * density / density.max(), **look)  # type: ignore[arg-type]
    else:
        axes.axvline(bulk[0], ymax=0.62, color=BLUE, lw=3, label=f"fixed: {rounded(bulk[0])}")
    for rule in picks.index.intersection(list(_RULES)):
        (color, dashes), at = _RULES[rule], np.clip(picks[rule], ratios[0], ratios[-1])
        text = f"{rule} picks {rounded(picks[rule])}"
        axes.axvline(at, ymax=0.66, color=color, ls=dashes, label=text, clip_on=False)
    if np.isfinite(errors).all() and (span := np.ptp(errors)) > 1e-12 * errors.max():
        axes.set_ylim(errors.min() - 0.25 * span, errors.max() + 0.55 * span)
    axes.set(xlim=ratios[[0, -1]], ylabel="mean squared error", xlabel=RATIO)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_title(f"The posterior of λ over the {name} curve")
    _log_axis(axes)
    axes.legend(loc="upper left", ncols=2, fontsize=8, columnspacing=1.2)


def _path(axes: Axes, findings: Findings, exact: ExactPosterior, interval: np.ndarray) -> None:
    s, first = exact.model.spectrum.s, int(exact.design.intercept)
    low = min(max(s[-1] / 5, interval[0] / 20), interval[0] / 3)
    ratios = np.geomspace(low, max(s[0] * 6, interval[2] * 3), 40)
    path = [RidgeFit(exact.decomposition, ratio**2).coef.to_numpy()[first:] for ratio in ratios]
    effects = np.array(path) * findings.spreads.to_numpy()
    at_median = np.abs(effects[np.searchsorted(ratios, interval[1])])
    named = np.argsort(-at_median)[:_NAMED_PATHS]
    others = np.setdiff1d(some_rows(effects.shape[1], _MOST_PATHS), named)
    lines = [np.column_stack([ratios, effects[:, j]]) for j in others]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, alpha=0.5))
    handles = [axes.plot(ratios, effects[:, j], color=COLORS[k])[0] for k, j in enumerate(named)]
    axes.axvspan(interval[0], interval[2], color=BLUE, alpha=0.12, lw=0)
    axes.axvline(interval[1], color=BLUE, lw=0.8)
    axes.axhline(0, color=PALE, lw=0.8, zorder=0)
    axes.set(xlim=ratios[[0, -1]], xlabel=RATIO, ylabel="effect of one SD", title="The ridge path")
    _log_axis(axes)
    names = [label(exact.design.features[j], 18) for j in named]
    axes.legend(handles, names, loc="upper right", fontsize=8, handlelength=1.2, labelspacing=0.3)


def scales_figure(findings: Findings, draws: dict[str, np.ndarray]) -> Figure | None:
    """A histogram of each learned scale, and the intervals of the groups' scales."""
    learned = findings.scales.query("upper > lower * (1 + 1e-9) and lower > 0")
    names = [name for name in SYMBOLS if name in learned.index and name in draws]
    groups = learned.filter(regex=r"^sigma_w\[", axis=0).nlargest(_MOST_SCALES, "median")
    if not (count := len(names) + (not groups.empty)):
        return None
    made, (panels,) = figure(1, count, height=max(2.1, 0.9 + 0.18 * len(groups)), squeeze=False)
    for axes, name in zip(panels, names, strict=False):
        values = draws[name].ravel()
        low, high = np.quantile(values[values > 0], [0.001, 0.999])
        edges = np.geomspace(low, high, 41)
        axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=BLUE, alpha=0.3)
        _intervals(axes, learned.loc[[name]])
        axes.set(yticks=[], title=f"The posterior of {SYMBOLS[name]}")
        axes.spines["left"].set_visible(False)
    if not groups.empty:
        _intervals(panels[-1], groups[::-1])
        panels[-1].set_yticks(range(len(groups)), [label(it[8:-1]) for it in groups.index[::-1]])
        panels[-1].set(ylim=(-0.6, len(groups) - 0.4), title="σw by group")
    for axes in panels:
        _log_axis(axes)
    return made


def _intervals(axes: Axes, rows: pd.DataFrame) -> None:
    axes.hlines(range(len(rows)), rows["lower"], rows["upper"], color=BLUE, lw=2, clip_on=False)
    axes.plot(rows["median"], range(len(rows)), "o", color=BLUE, clip_on=False, zorder=3)


def _log_axis(axes: Axes) -> None:
    """Few ticks, as plain numbers. Minor ones would take longer to lay out than all the rest."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 40 * low else (1.0, 2.0, 5.0)
    if high < 12 * low:
        axes.xaxis.set_major_locator(MaxNLocator(5))
    else:
        axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=7))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}")
