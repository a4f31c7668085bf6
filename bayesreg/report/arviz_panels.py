"""ArviZ's plots, drawn from our numbers into our own axes, so that pyplot holds no figure."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import arviz_plots as azp
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesreg.report.style import BLUE, COLORS, INK, RED, SKY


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


def chains(traces: Sequence[Axes], ranks: Sequence[Axes], draws: np.ndarray, step: int) -> None:
    """For draws of shape (panel, chain, draw): traces, and the ranks of every `step`-th draw."""
    dims, aesthetics = ("panel", "chain", "draw"), {"aes": {"color": ["chain"]}, "color": COLORS}
    data = xr.Dataset({"x": (dims, draws)}, dict(zip(dims, map(range, draws.shape), strict=True)))
    plain = {"title": False, "xlabel": False}
    line = {"width": 0.4, "alpha": 0.7, "rasterized": True}
    _draw(azp.plot_trace, data, traces, data, aesthetics, visuals=plain | {"trace": line})
    data, visuals = data.thin(draw=step), plain | {"ecdf_lines": {"width": 0.9}}
    _draw(azp.plot_rank, data, ranks, data, aesthetics, envelope_prob=0.99, visuals=visuals)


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
    # ArviZ's p-value goes above the panel, where the line cannot cross it.
    for text in axes.texts:
        text.set(transform=axes.transAxes, position=(1, 1.02), ha="right", va="bottom")


def pareto_k(axes: Axes, k: np.ndarray, limit: float) -> None:
    found = SimpleNamespace(pareto_k=xr.DataArray(k, dims="obs"), good_k=limit)
    points = {"color": BLUE, "size": 9, "width": 0, "alpha": 0.7, "rasterized": len(k) > 1000}
    visuals = {"khat": points, "xlabel": False, "ylabel": False}
    _draw(azp.plot_khat, found, [axes], found.pareto_k.to_dataset(name="pareto_k"), visuals=visuals)


def _p_value(p: float) -> str:
    return "p < 0.01" if p < 0.01 else f"p = {p:.2f}"
