"""A sweep's plot, and the report that holds it."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesreg.report import style
from bayesreg.report.page import Banner, Page, Picture, Section, Table
from bayesreg.report.style import figure, label, require, styled
from bayesreg.selection.sweeping import ERRORS, Sweep, setting

# One look for one idea, in whichever panel it appears: a name, a colour and a marker.
_LOOKS = {
    "train_mse": ("training", style.GREY, ""),
    "elpd_train": ("training", style.GREY, ""),
    "loo_mse": ("LOO", style.BLUE, "o"),
    "elpd_loo": ("LOO", style.BLUE, "o"),
    "cv_mse": ("cross-validation", style.BLACK, "X"),
    "elpd_cv": ("cross-validation", style.BLACK, "X"),
    "elpd_waic": ("WAIC", style.RED, "s"),
    "cp": ("Cp", style.GREEN, "^"),
    "elpd_aic": ("AIC", style.GREEN, "^"),
    "gcv": ("GCV", style.PINK, "D"),
    "elpd_aicc": ("AICc", style.PINK, "D"),
    "vc_bound": ("VC bound", style.ORANGE, "v"),
    "bic": ("−BIC/2", style.SKY, "P"),
    "log_evidence": ("log evidence", style.INK, "*"),
}
_MOST_TICKS = 10


@styled()
def plot_sweep(sweep: Sweep) -> Figure:
    """Training error and every criterion along a sweep, with a marker on the choice of each.

    Scores far worse than that of the simplest model run off the plot.
    """
    require(sweep, Sweep, "sweep")
    table = sweep.table.filter(list(_LOOKS)).replace([np.inf, -np.inf], np.nan)
    table = table.assign(bic=-table["bic"] / 2).dropna(axis=1, how="all")
    panels = {
        "Squared error (lower is better)": table.filter(["train_mse", *ERRORS]),
        "elpd (higher is better)": table.filter(like="elpd_"),
        "Evidence and BIC": table.filter(["bic", "log_evidence"]),
    }
    panels = {title: part for title, part in panels.items() if not part.empty}
    widths = [4, 4, 3][: len(panels)]
    ratios = {"width_ratios": widths, "height_ratios": [5, 1]}
    drawn, grid = figure(2, len(panels), height=4.6, squeeze=False, gridspec_kw=ratios)
    for axes, key, (title, part) in zip(*grid, panels.items(), strict=True):
        _draw_curves(axes, _place_values(axes, sweep), part, sweep)
        axes.set_title(title)
        axes.grid(axis="y")
        key.axis("off")
        key.legend(handles=axes.lines, loc="upper center", ncols=1 + (part.shape[1] > 2))
    return drawn


def _place_values(axes: Any, sweep: Sweep) -> np.ndarray:
    """Label the horizontal axis, with df along the top, and say where each model goes."""
    values, df = sweep.table.index, sweep.table["df"].to_numpy()
    numeric = all(isinstance(value, numbers.Real) and np.isfinite(float(value)) for value in values)
    x = values.to_numpy(dtype=float) if numeric else np.arange(len(values))
    wide = numeric and x.min() >= 0 and x.max() >= 100 * x[x > 0].min(initial=np.inf)
    if wide and x.min() > 0:
        axes.set_xscale("log")
    elif numeric and not wide:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=not (x % 1).any()))
    else:
        x, step = np.arange(len(values)), -(-len(values) // _MOST_TICKS)
        names = [label(setting(value), 10) for value in values[::step]]
        crowded = {"rotation": 45, "fontsize": 7} if sum(map(len, names)) > 15 else {}
        axes.set_xticks(x[::step], names, **crowded)
    axes.set_xlabel("penalty = λ²" if sweep.parameter == "penalty" else label(sweep.parameter))
    if np.isfinite(df).all():
        spread = np.log(x) if axes.get_xscale() == "log" else x
        wanted = np.linspace(spread.min(), spread.max(), 4)
        shown = np.unique(np.abs(spread - wanted[:, None]).argmin(axis=1))
        top = axes.secondary_xaxis("top")
        top.set_xticks(x[shown], [f"{value:.3g}" for value in df[shown]])
        top.minorticks_off()
        top.set_xlabel("effective df", fontsize=8)
    return x


def _draw_curves(axes: Any, x: np.ndarray, part: pd.DataFrame, sweep: Sweep) -> None:
    order, winners = np.argsort(x), sweep.winners
    for name in (name for name in _LOOKS if name in part):
        (title, color, marker), y = _LOOKS[name], part[name].to_numpy()
        best = [sweep.table.index[order].tolist().index(winners[name])] if marker else []
        look = {"color": color, "linewidth": 1.2, "markersize": 8, "fillstyle": "none"}
        line = f"{marker}-" if marker else "--"
        axes.plot(x[order], y[order], line, markevery=best, label=title, **look)
    # An overfitted model's score can be absurd, and would flatten every other curve.
    errors = "train_mse" in part
    loss = np.log(part.where(part > 0)) if errors else -part
    simplest = loss.iloc[sweep.table["df"].fillna(np.inf).argmin()].max()
    low, needed = loss.min().min(), np.nanmax([simplest, *loss.min(), -np.inf])
    if errors:
        # Likewise the training error of a model that fits every row.
        low = max(low, loss.filter(ERRORS).min().min() - np.log(10))
    high = min(loss.max().max(), needed + max((needed - low) / 2, 0.7 if errors else 5))
    if high > low:
        ends = np.array([low, high]) + (high - low) * np.array([-0.05, 0.05])
        axes.set_yscale("log" if errors and high - low > 2 else "linear")
        axes.set_ylim(np.exp(ends) if errors else -ends[::-1])


def sweep_page(sweep: Sweep) -> Page:
    reading = (
        "Training error (dashed) flatters a model more as it grows. The other curves allow for "
        "that, and each one's marker is on the model that it chooses. BIC and the evidence ask "
        "which model is most probable, not which predicts best."
    )
    densities = sweep.densities.rename(index=setting)
    tables = [
        Table(sweep.errors.rename(index=setting), "Squared errors: lower is better."),
        Table(
            densities,
            "Log predictive densities: higher is better. dse is the paired standard error of "
            "elpd_loo's difference from its best.",
            dict.fromkeys(densities, ".1f"),
        ),
    ]
    sections = [
        Section("", [Banner(sweep.verdict), Picture(plot_sweep(sweep), reading)]),
        Section("The scores", tables),
        Section("Notes", list(sweep.notes)),
    ]
    return Page(f"A sweep over {sweep.parameter}", sections)
