"""Figures of a fit's estimates: coefficients, criteria, shrinkage, curves and group effects."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.special import expit

from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.families import Binomial
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.scores import gcv, loo_mse
from bayesreg.report import style
from bayesreg.report.findings import RATIO, Findings, Source, rounded
from bayesreg.report.style import BLUE, GREEN, GREY, RED, NothingToDraw, figure, label, styled
from bayesreg.results import inputs
from bayesreg.results.curves import partial_residuals
from bayesreg.results.verdicts import LABELS

MOST_TERMS = 20
_EFFECT = "effect of a typical step"
_STEPS = "A step is one SD of a number, or from one level to another, so that sizes compare."
# For up to four methods: a colour, a marker, and dashes that let the line below show through.
_LOOKS = ((RED, "x", "-"), (style.INK, "+", ":"), (style.PINK, "s", "-"), (GREEN, "d", "--"))
_RULES = {"LOO": (RED, "-"), "GCV": (GREEN, "--"), "REML": (style.PINK, ":")}
_NAMED_PATHS, _MOST_PATHS, _NAMED_LEVELS = 6, 400, 60


def _methods(findings: Findings) -> pd.DataFrame:
    """In a crosscheck, each method's coefficients."""
    if findings.strength.empty:
        raise NothingToDraw("This fit has no plain columns. For a smooth, use plot_curve.")
    if (result := findings.crosscheck) is None:
        return pd.DataFrame()
    return result.headed(result.coefficients.filter(regex="^(closed_form|pymc_map|.*_mean)$"))


@styled()
def plot_coefficients(result: Source, *, prob: float = 0.95) -> Figure:
    """A forest plot of up to 20 coefficients, shrunk and unshrunk, as ratios where that suits.

    For a crosscheck it adds each method's estimate, and how far NUTS is off.
    """
    findings = Findings.of(result, prob)
    methods, check, family = _methods(findings), findings.crosscheck, findings.fit.posterior.family
    steps = findings.steps[findings.steps.index.isin(findings.strength.index[:MOST_TERMS])]
    terms, rows, ratio = steps.index, np.arange(len(steps)), family and family.ratio
    count = 1 if check is None else 2 if check.z is None else 3
    made, panels = figure(1, count, height=1.45 + 0.26 * len(terms), squeeze=False)
    forest, *others = panels[0]

    def shown(coefficients: pd.DataFrame) -> pd.DataFrame:
        effects = coefficients.loc[terms].mul(steps, axis=0)
        return np.exp(effects.clip(-30, 30)) if ratio else effects

    posterior = findings.coefficients[["median", "lower", "upper"]]
    free = findings.estimates.table[["estimate", "lower", "upper"]].reindex(terms)
    shift = 0.16 if free.notna().any(axis=None) else 0.0
    style.intervals(forest, shown(posterior), -shift, label="posterior")
    made.caption = f"The posterior's median and {findings.interval}. {_STEPS}"
    if shift:
        style.intervals(forest, shown(free), shift, GREY, mfc="white", label="unshrunk")
        made.caption += " To judge one column, read the unshrunk interval."
    if len(findings.steps) > MOST_TERMS:
        made.caption += f" These are the {MOST_TERMS} clearest of {len(findings.steps):,}."
    forest.set(title="Coefficients", xlabel=f"{ratio} for a typical step" if ratio else _EFFECT)
    forest.axvline(1 if ratio else 0, color=GREY, lw=0.7, zorder=0)
    if not methods.empty:
        axes, effects = others[0], shown(methods)
        for k, (name, (color, marker, _)) in enumerate(zip(methods, _LOOKS, strict=False)):
            axes.plot(effects[name], rows + 0.16 * k - 0.24, marker, c=color, label=name, ms=4)
        axes.axvline(1 if ratio else 0, color=GREY, lw=0.7, zorder=0)
        axes.set(title="Estimates by each method", xlabel=forest.get_xlabel())
        axes.sharex(forest)
    if ratio:
        style.log_axis(forest)
    if check is not None and check.z is not None:
        distances, limit = check.z.reindex(terms), check.checks[1].limit
        others[-1].axvspan(-limit, limit, color=GREEN, alpha=0.1, lw=0)
        others[-1].plot(distances.drop(columns="mean"), rows, "|", color=GREY)
        others[-1].plot(distances["mean"], rows, "o", color=GREEN)
        others[-1].set(title="How far NUTS is off", xlabel="Monte Carlo errors")
        made.caption += " On the right, dots are means and strokes are quantiles; green is chance."
    style.name_rows(panels[0], terms)
    made.legend(loc="outside lower center", ncols=6)
    return made


@styled()
def plot_all_coefficients(result: Source, *, prob: float = 0.95) -> Figure:
    """Every coefficient along one axis, for more than can have a row each."""
    findings = Findings.of(result, prob)
    methods, steps = _methods(findings), findings.steps
    table = findings.coefficients.loc[steps.index].mul(steps, axis=0)
    made, axes = figure(height=2.9)
    columns, many = np.arange(len(table)), len(table) > 1000
    band = {"color": style.SKY, "alpha": 0.35, "lw": 0, "rasterized": many, "step": "mid"}
    axes.fill_between(columns, table["lower"], table["upper"], label=findings.interval, **band)
    if methods.empty:
        axes.plot(columns, table["median"], lw=1, label="posterior median", drawstyle="steps-mid")
    for name, (color, _, dashes) in zip(methods, _LOOKS, strict=False):
        values = methods.loc[steps.index, name] * steps
        axes.plot(columns, values, c=color, ls=dashes, lw=1, label=name, drawstyle="steps-mid")
    ticks = np.unique(np.linspace(0, len(table) - 1, 7).round().astype(int))
    axes.set_xticks(ticks, [label(name, 14) for name in table.index[ticks]])
    axes.axhline(0, color=GREY, lw=0.7, zorder=0)
    axes.set(title=f"All {len(table):,} weights, in the order of the columns", ylabel=_EFFECT)
    axes.margins(x=0.01)
    made.legend(loc="outside lower center", ncols=5)
    made.caption = _STEPS
    return made


def named_criteria(findings: Findings) -> pd.DataFrame:
    check = findings.crosscheck
    return check.named_criteria if check else findings.criteria.rename(index=LABELS)


@styled()
def plot_criteria(result: Source) -> Figure:
    """Each criterion's elpd with its standard error, and the parameters that it charges for."""
    findings = Findings.of(result)
    table, df = named_criteria(findings), findings.df
    table = table[np.isfinite(table[["elpd", "se", "p_eff"]]).all(axis=1)]
    if len(table) < 2:
        raise NothingToDraw("Fewer than two criteria are defined. criteria() has the reasons.")
    made, (left, right) = figure(1, 2, height=1.0 + 0.25 * len(table))
    style.intervals(left, table[["elpd"]].to_numpy() + np.outer(table["se"], [0, -1, 1]))
    left.set(title="Predictive accuracy", xlabel="elpd ± standard error")
    left.ticklabel_format(axis="x", useOffset=False)
    left.locator_params(axis="x", nbins=4)
    bars = right.barh(range(len(table)), table["p_eff"], height=0.6, color=style.SKY)
    right.bar_label(bars, fmt="%.1f", label_type="center", fontsize=8)
    right.set(title="Effective parameters", xlabel="K, p_waic or p_loo")
    if np.isfinite(df):
        right.axvline(df, color=style.INK, ls="--", lw=1)
        right.set_xlabel(f"K, p_waic or p_loo; the dashes mark df = {df:.1f}")
    style.name_rows([left, right], table.index)
    made.caption = (
        "Each criterion estimates the log predictive density of new data (elpd), where higher is "
        "better. AIC's K is df and the family's own parameters. WAIC and LOO estimate theirs."
    )
    return made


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
    style.log_axis(axes)
    axes.legend(loc="upper left", ncols=2, fontsize=8, columnspacing=1.2)


def _path(axes: Axes, findings: Findings, exact: ExactPosterior, interval: np.ndarray) -> None:
    s, first = exact.model.spectrum.s, int(exact.design.intercept)
    low = min(max(s[-1] / 5, interval[0] / 20), interval[0] / 3)
    ratios = np.geomspace(low, max(s[0] * 6, interval[2] * 3), 40)
    path = [RidgeFit(exact.decomposition, ratio**2).coef.to_numpy()[first:] for ratio in ratios]
    effects = np.array(path) * findings.steps.to_numpy()
    at_median = np.abs(effects[np.searchsorted(ratios, interval[1])])
    named = np.argsort(-at_median)[:_NAMED_PATHS]
    others = np.setdiff1d(inputs.some_rows(effects.shape[1], _MOST_PATHS), named)
    lines = [np.column_stack([ratios, effects[:, j]]) for j in others]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, alpha=0.5))
    handles = axes.plot(ratios, effects[:, named])
    axes.axvspan(interval[0], interval[2], color=BLUE, alpha=0.12, lw=0)
    axes.axvline(interval[1], color=BLUE, lw=0.8)
    axes.axhline(0, color=style.PALE, lw=0.8, zorder=0)
    axes.set(xlim=ratios[[0, -1]], xlabel=RATIO, ylabel="effect of a typical step")
    axes.set_title("The ridge path")
    style.log_axis(axes)
    names = [label(exact.design.features[j], 18) for j in named]
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, handlelength=1)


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
    handles = []
    for k, (_, curve, x, y) in enumerate(parts):
        color, grid = style.COLORS[k % 7], curve.iloc[:, 0]
        band = curve["mean_lower"], curve["mean_upper"]
        look: dict[str, Any] = {"color": color}
        if category:
            axes.set_xticks(range(len(grid)), [label(it, 160 // len(grid) + 3) for it in grid])
            width = 0.7 / len(parts)
            grid = np.arange(len(grid)) + width * (k - (len(parts) - 1) / 2)
            x = grid[x] + np.random.default_rng(0).uniform(-width / 3, width / 3, len(x))
            axes.vlines(grid, *band, color, lw=2.5, zorder=3)
            look |= {"marker": "D", "ls": "", "mec": "white", "ms": 6}
        elif not many:
            axes.fill_between(grid, *band, color=color, alpha=0.3, lw=0, zorder=2.5)
        handles += axes.plot(grid, curve["mean"], zorder=4, **look)
        if dashes:
            axes.plot(grid, curve[["lower", "upper"]], color=color, lw=0.8, ls="--")
        dots = {"ms": 2.2 if len(x) > 300 else 3.5, "mew": 0, "rasterized": len(x) > 300}
        axes.plot(x, y, "o", color=color if by else GREY, alpha=0.55, zorder=1, **dots)
    response = label(design.response.name, 28)
    axes.set(title=f"{response} against {label(column)}", xlabel=label(column))
    axes.set_ylabel("probability" if binomial else response)
    if by is not None and not many:
        names = [label(part[0], 20) for part in parts]
        made.legend(handles, names, loc="outside right upper", title=label(by, 20))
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
