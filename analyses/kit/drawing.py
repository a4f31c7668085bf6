"""Marks that mean the same in every figure: lines are formulas, points are simulations."""

from typing import Any

import xarray as xr

from bayesreg.report.style import COLORS, GREY, MARKERS
from kit.estimates import estimate


def points(axes: Any, found: Any, k: int = 0, *, x: Any = None, **options: Any) -> None:
    """Series number `k` over its one dimension, with bars of two Monte Carlo errors."""
    result = estimate(found)
    x = result.value[result.value.dims[0]] if x is None else x
    style = {"color": COLORS[k], "marker": MARKERS[k], "linestyle": "", "elinewidth": 0.8}
    axes.errorbar(x, result.value, 2 * result.error, **style | options)


def series(axes: Any, found: Any, dim: str, **options: Any) -> None:
    """A labelled line of points for each entry of `dim`."""
    result = estimate(found)
    for k, name in enumerate(result.value[dim].values):
        points(axes, result.sel(**{dim: name}), k, **{"label": name, "linestyle": "-"} | options)


def curve(axes: Any, values: xr.DataArray, k: int = 0, **options: Any) -> None:
    axes.plot(values[values.dims[0]], values, **{"color": COLORS[k]} | options)


def level(axes: Any, y: float, **options: Any) -> None:
    axes.axhline(y, color=GREY, linewidth=0.8, linestyle="--", zorder=1, **options)


def shared_legend(axes: Any, columns: int) -> None:
    """One legend under the whole figure, from this panel's labels."""
    entries = axes.get_legend_handles_labels()
    axes.figure.legend(*entries, loc="outside lower center", ncols=columns, columnspacing=1.4)
