"""A fit as ArviZ expects it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesreg.design.design import Design
from bayesreg.errors import InputError
from bayesreg.posterior import Pointwise, Posterior, sum_error

# The groups of size draws × rows, which are computed only if they are read.
DEFERRED_GROUPS = ("log_likelihood", "posterior_predictive")
MOST_CELLS = 500_000_000


class _Deferred(BackendArray):
    def __init__(self, compute: Callable[[], np.ndarray], shape: tuple[int, ...]) -> None:
        self._compute, self.shape, self.dtype = cache(compute), shape, np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._read(()),)

    def __deepcopy__(self, memo: object) -> "_Deferred":
        return self

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        if (cells := np.prod(self.shape)) > MOST_CELLS:
            raise InputError(
                f"A value for every draw and row would take {8e-9 * cells:.0f} GB; the limit is "
                f"{8e-9 * MOST_CELLS:.0f} GB. Use fit.criteria() and fit.predict(), or fewer draws."
            )
        return np.asarray(self._compute()[key], dtype=float)


def row_labels(index: pd.Index) -> np.ndarray:
    """The table's labels where ArviZ and netCDF can use them, and otherwise positions."""
    plain = pd.api.types.is_integer_dtype(index) or pd.api.types.is_string_dtype(index)
    usable = (
        plain and index.is_unique and not isinstance(index, pd.MultiIndex) and not index.hasnans
    )
    return index.to_numpy() if usable else np.arange(len(index))


def inference_data(design: Design, posterior: Posterior, seed: int) -> xr.DataTree:
    drawn = posterior.draws()
    groups = {name: group.to_dataset() for name, group in drawn.children.items()}
    observed = xr.Dataset({"y": ("obs", design.y)}, {"obs": row_labels(design.index)})
    if "obs" in groups["posterior"].dims:
        groups["posterior"] = groups["posterior"].assign_coords(observed.coords)
    chain, draw = groups["posterior"].indexes["chain"], groups["posterior"].indexes["draw"]
    frame = xr.Dataset(coords={"chain": chain, "draw": draw, "obs": observed.indexes["obs"]})
    computations = (
        posterior.log_likelihood,
        lambda: posterior.simulate(np.random.default_rng([seed, 1])),
    )
    for name, compute in zip(DEFERRED_GROUPS, computations, strict=True):
        values = indexing.LazilyIndexedArray(_Deferred(compute, (len(chain), len(draw), design.n)))
        groups[name] = frame.assign(y=xr.Variable(("chain", "draw", "obs"), values))
    return xr.DataTree.from_dict(groups | {"observed_data": observed})


def elpd_data(terms: Pointwise, kind: str, index: pd.Index) -> Any:
    """A criterion in the form that `az.compare` takes."""
    import arviz as az

    def by_row(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, {"obs": row_labels(index)}, "obs")

    return (az.ELPDDataLOO if kind == "loo" else az.ELPDData)(
        elpd=float(terms.elpd.sum()),
        se=float(sum_error(terms.elpd)),
        p=float(terms.p_eff.sum()),
        n_samples=0,
        n_data_points=len(index),
        scale="log",
        warning=bool(terms.note),
        good_k=None,
        elpd_i=by_row(terms.elpd),
    )
