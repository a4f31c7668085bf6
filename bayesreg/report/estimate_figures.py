"""The coefficients by each method, and the criteria."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg.report import style
from bayesreg.report.findings import Findings, Source
from bayesreg.report.style import GREEN, GREY, INK, RED, NothingToDraw, figure, label, styled
from bayesreg.results.verdicts import LABELS

MOST_TERMS = 20
_EFFECT = "effect of a typical step"
_STEPS = "A step is one SD of a number, or from one level to another, so that sizes compare."
# For up to four methods: a colour, a marker, and dashes that let the line below show through.
_LOOKS = ((RED, "x", "-"), (INK, "+", ":"), (style.PINK, "s", "-"), (GREEN, "d", "--"))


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
        right.axvline(df, color=INK, ls="--", lw=1)
        right.set_xlabel(f"K, p_waic or p_loo; the dashes mark df = {df:.1f}")
    style.name_rows([left, right], table.index)
    made.caption = (
        "Each criterion estimates the log predictive density of new data (elpd), where higher is "
        "better. AIC's K is df and the family's own parameters. WAIC and LOO estimate theirs."
    )
    return made
