"""ArviZ's plots, drawn from our numbers into our own axes, so that pyplot holds no figure."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import arviz_plots as azp
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesreg.report.style import BLUE, COLORS, INK, RED, SKY, label


def _draw(
    plot: Callable[..., Any],
    source: Any,
    panels: Sequence[Axes],
    data: xr.Dataset,
    aesthetics: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Call `plot` on `source`. `data` has the dimensions that it loops over, "panel" among them."""
    grid = xr.DataArray(np.array(panels, dtype=object), {"panel": range(len(panels))})
    grid = grid if "panel" in data.dims else grid.isel(panel=0, drop=True)
    viz = xr.Dataset({"figure": np.array(panels[0].figure, dtype=object), "plot": grid})
    with warnings.catch_warnings():
        # ArviZ warns of its own use of xarray, and advises on kinds of plot that are chosen here.
        warnings.simplefilter("ignore")
        canvas = azp.PlotCollection(
            data, xr.DataTree(viz), backend="matplotlib", **aesthetics or {}
        )
        plot(source, plot_collection=canvas, **options)


def forest(axes: Axes, outer: pd.DataFrame, inner: pd.DataFrame) -> None:
    """The medians and intervals of two summaries, with the first row at y = 0."""
    terms = {"term": np.arange(len(outer))}

    def bounds(summary: pd.DataFrame) -> xr.Dataset:
        ends = summary[["lower", "upper"]].to_numpy()
        return xr.Dataset({"w": (("term", "ci_bound"), ends)}, terms)

    point = xr.Dataset({"w": ("term", outer["median"].to_numpy())}, terms)
    data = point.expand_dims(draw=1)
    _draw(
        azp.plot_forest,
        data,
        [axes],
        data,
        {"aes": {"y": ["term"]}, "y": terms["term"]},
        sample_dims=["draw"],
        labels=[],
        ci_kind="eti",
        stats={"twig": bounds(outer), "trunk": bounds(inner), "point_estimate": point},
        visuals={
            "twig": {"width": 1.2},
            "trunk": {"width": 3.5},
            "point_estimate": {"zorder": 3},
            "ticklabels": False,
            "remove_axis": False,
        },
    )


def ranks(panels: Sequence[Axes], draws: Mapping[str, np.ndarray]) -> None:
    """A panel for each array of shape (chain, draw)."""
    values = np.stack(list(draws.values()))
    dims = ("panel", "chain", "draw")
    data = xr.Dataset({"x": (dims, values)}, dict(zip(dims, map(range, values.shape), strict=True)))
    visuals = {"title": False, "xlabel": False, "ecdf_lines": {"width": 0.9}}
    aesthetics = {"aes": {"color": ["chain"]}, "color": COLORS}
    _draw(azp.plot_rank, data, panels, data, aesthetics, envelope_prob=0.99, visuals=visuals)
    for axes, name in zip(panels, draws, strict=True):
        axes.set(title=label(name, 20), xlabel="fractional rank", xticks=[0, 0.5, 1])
        for text in axes.texts:
            text.set(fontsize=8)


def predictive(axes: Axes, y: np.ndarray, simulated: np.ndarray, kind: str) -> None:
    """The distribution of y over those of the rows of `simulated`, as a "kde" or an "ecdf"."""
    copies = xr.Dataset({"y": (("chain", "draw", "obs"), simulated[None])})
    copies = copies.assign_coords(chain=[0], draw=range(len(simulated)))
    groups = {"posterior_predictive": copies, "observed_data": xr.Dataset({"y": ("obs", y)})}
    data = copies.stack(sample=("chain", "draw"))
    _draw(
        azp.plot_ppc_dist,
        xr.DataTree.from_dict(groups),
        [axes],
        data,
        {"aes": {"overlay_ppc": ["sample"]}},
        kind=kind,
        num_samples=len(simulated),
        sample_dims=["chain", "draw"],
        stats={"predictive_dist": {"grid_len": 128}} if kind == "kde" else {},
        visuals={
            "predictive_dist": {"color": SKY, "width": 0.8, "alpha": 0.6},
            "observed_dist": {"color": INK},
            "title": False,
            "remove_axis": kind == "kde",
        },
    )


def uniformity(axes: Axes, pit: np.ndarray) -> None:
    data = xr.Dataset({"y": ("obs", pit.clip(1e-12, 1 - 1e-12))})
    visuals: dict[str, Any] = dict.fromkeys(("title", "xlabel", "ylabel"), False)
    visuals |= {"p_value_text": {"text": _p_value}, "suspicious_points": {"color": RED, "size": 8}}
    _draw(
        azp.plot_ecdf_pit,
        data,
        [axes],
        data,
        sample_dims=["obs"],
        envelope_prob=0.99,
        visuals=visuals,
    )


def pareto_k(axes: Axes, k: np.ndarray, limit: float) -> None:
    found = SimpleNamespace(pareto_k=xr.DataArray(k, dims="obs"), good_k=limit)
    points = {"color": BLUE, "size": 9, "width": 0, "alpha": 0.7, "rasterized": len(k) > 1000}
    visuals = {"khat": points, "xlabel": False, "ylabel": False}
    _draw(azp.plot_khat, found, [axes], found.pareto_k.to_dataset(name="pareto_k"), visuals=visuals)


def _p_value(p: float) -> str:
    return "p < 0.01" if p < 0.01 else f"p = {p:.2f}"
