"""How much a fit shrinks: λ's posterior, the ridge path, and the prior."""

from dataclasses import replace

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import expit

from bayesreg.engines import Exact
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.scores import gcv, loo_mse
from bayesreg.report import style
from bayesreg.report.findings import RATIO, SYMBOLS, Findings, Source, rounded
from bayesreg.report.style import BLUE, GREY, NothingToDraw, figure, label, log_axis, styled
from bayesreg.results.inputs import some_rows
from bayesreg.results.prior_draws import prior_draws
from bayesreg.workflow.monte_carlo import draws_by_name

_RULES = {"LOO": (style.RED, "-"), "GCV": (style.GREEN, "--"), "REML": (style.PINK, ":")}
_NAMED_PATHS, _MOST_PATHS, _MOST_CELLS = 6, 400, 5_000_000


@styled()
def plot_shrinkage(result: Source, *, prob: float = 0.95) -> Figure:
    """λ's posterior over the LOO curve, and the ridge path."""
    findings = Findings.of(result, prob)
    if (exact := findings.ridge) is None:
        raise NothingToDraw("This plot needs Gaussian ridge on plain columns. Try fit.shrinkage().")
    made, (left, right) = figure(1, 2, height=3.2)
    line, tail = exact.scales.log_ratio, (1 - findings.prob) / 2
    bulk = np.exp(line.quantile(np.array([0.002, tail, 0.5, 1 - tail, 0.998])))
    _posterior_over_curve(left, exact, findings.picks["sigma_ratio"], bulk[[0, -1]])
    _path(right, findings, exact, bulk[1:-1])
    made.caption = (
        "Left: the values of λ that the data support, and the one that each rule picks. Right: "
        f"the weights as λ grows, with its median and {findings.interval} in blue."
    )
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
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = 100 * (errors / errors.min() - 1)
    axes.plot(ratios, errors, color=style.INK, label=f"{name} error")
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
    if np.isfinite(errors).all() and (span := np.ptp(errors)) > 1e-10:
        axes.set_ylim(-0.25 * span, 1.55 * span)
    axes.set(xlim=ratios[[0, -1]], ylabel="squared error, % above its least", xlabel=RATIO)
    axes.set_title(f"The posterior of λ over the {name} curve")
    log_axis(axes)
    axes.legend(loc="upper left", ncols=2, fontsize=8, columnspacing=1.2)


def _path(axes: Axes, findings: Findings, exact: ExactPosterior, interval: np.ndarray) -> None:
    s, first = exact.model.spectrum.s, int(exact.design.intercept)
    low = min(max(s[-1] / 5, interval[0] / 20), interval[0] / 3)
    ratios = np.geomspace(low, max(s[0] * 6, interval[2] * 3), 40)
    path = [RidgeFit(exact.decomposition, ratio**2).coef.to_numpy()[first:] for ratio in ratios]
    effects = np.array(path) * findings.steps.to_numpy()
    at_median = np.abs(effects[np.searchsorted(ratios, interval[1])])
    named = np.argsort(-at_median)[:_NAMED_PATHS]
    others = np.setdiff1d(some_rows(effects.shape[1], _MOST_PATHS), named)
    lines = [np.column_stack([ratios, effects[:, j]]) for j in others]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, alpha=0.5))
    handles = axes.plot(ratios, effects[:, named])
    axes.axvspan(interval[0], interval[2], color=BLUE, alpha=0.12, lw=0)
    axes.axvline(interval[1], color=BLUE, lw=0.8)
    axes.axhline(0, color=style.PALE, lw=0.8, zorder=0)
    axes.set(xlim=ratios[[0, -1]], xlabel=RATIO, ylabel="effect of a typical step")
    axes.set_title("The ridge path")
    log_axis(axes)
    names = [label(exact.design.features[j], 18) for j in named]
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, handlelength=1)


@styled()
def plot_prior_posterior(result: Source) -> Figure:
    """The prior and the posterior of the learned scales and the clearest coefficient."""
    findings = Findings.of(result)
    fit, names = findings.fit, [*findings.learned[:5], *findings.strength.index[:1]]
    count = int(np.clip(_MOST_CELLS // (fit.design.p + 1), 100, 4000))
    if (prior := prior_draws(fit, count)) is None:
        raise NothingToDraw("The prior is improper, or in a model file that was not loaded.")
    if isinstance(fit.posterior, ExactPosterior):
        fit = replace(fit, posterior=replace(fit.posterior, engine=Exact(count, 1)))
    before, after = draws_by_name(replace(fit, posterior=prior)), draws_by_name(fit)
    names = [it for it in dict.fromkeys(names) if it in before and it in after]
    if not (names := [it for it in names if 0 < np.ptp(after[it]) < np.inf]):
        raise NothingToDraw("This fit has no learned scale and no coefficient.")
    columns = len(names) if len(names) < 5 else 3
    rows = -(-len(names) // columns)
    made, panels = figure(rows, columns, height=0.4 + 1.6 * rows, squeeze=False)
    for axes, name in zip(panels.flat, names, strict=False):
        logs = name in findings.learned and before[name].min() > 0
        for draws, color, title in (before, GREY, "prior"), (after, BLUE, "posterior"):
            values = np.log(draws[name].ravel()) if logs else draws[name].ravel()
            low, high = np.quantile(values, [0.01, 0.99] if draws is before else [0.001, 0.999])
            inside = values[(low <= values) & (values <= high)]
            x, density, _ = array_stats.kde(inside, grid_len=128)
            look = {"color": color, "alpha": 0.4, "lw": 0.8, "label": title}
            axes.fill_between(np.exp(x) if logs else x, density / density.max(), **look)
        axes.set(title=label(SYMBOLS.get(name, name), 30), yticks=[], ylim=(0, 1.05))
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=4)
        if logs:
            log_axis(axes)
    for axes in panels.flat[len(names) :]:
        axes.remove()
    made.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    made.caption = (
        "Prior against posterior, each scaled to the same height. Where they look alike, the data "
        "say little. Any improper prior has a stand-in on the scale of the response."
    )
    return made
