"""A fit as ArviZ expects it."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesreg.blocks import Values
from bayesreg.design.design import Design
from bayesreg.design.terms.base import variable_name
from bayesreg.engines.responses import Blocks, linear_blocks
from bayesreg.errors import InputError
from bayesreg.posterior import Pointwise, sum_error
from bayesreg.results.fit import Fit

MOST_CELLS = 500_000_000
# Of a matrix, so many columns are in `constant_data` one by one.
_MOST_COLUMNS = 100
_SAMPLE = ("chain", "draw")


class _Deferred(BackendArray):
    """An array that is computed when it is first read."""

    def __init__(self, compute: Callable[[], Any], shape: tuple[int, ...], dtype: Any) -> None:
        self._compute, self.shape, self.dtype = cache(compute), shape, np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._read(()),)

    def __deepcopy__(self, memo: object) -> _Deferred:
        return self

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        if (cells := math.prod(self.shape)) > MOST_CELLS:
            raise InputError(
                f"A value for every draw and row would take {8e-9 * cells:.0f} GB; the limit is "
                f"{8e-9 * MOST_CELLS:.0f} GB. Use fit.criteria() and fit.predict(), or fewer "
                'draws. For ArviZ, leave out the mean of each row with var_names="~mu".'
            )
        return np.asarray(self._compute().reshape(self.shape)[key], dtype=self.dtype)


def _deferred(sizes: dict[Any, int], compute: Callable[[], Any], dtype: Any = float) -> xr.Variable:
    array = _Deferred(compute, tuple(sizes.values()), dtype)
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(array))


def row_labels(index: pd.Index) -> np.ndarray:
    """The table's labels where ArviZ and netCDF can use them, and otherwise positions."""
    plain = pd.api.types.is_integer_dtype(index) or pd.api.types.is_string_dtype(index)
    usable = plain and index.nlevels == 1 and index.is_unique and not index.hasnans
    return index.to_numpy() if usable else np.arange(len(index))


def inference_data(fit: Fit, *, complete: bool = True) -> xr.DataTree:
    """`complete` adds all that follows from the draws, each variable computed when it is read."""
    design, posterior = fit.design, cast(Any, fit.posterior)
    groups = {name: group.to_dataset() for name, group in posterior.draws().children.items()}
    draws = groups["posterior"]

    def blocks() -> Blocks:
        if posterior.family is None:
            return posterior.blocks(design.rows)
        return linear_blocks(design, posterior.family, _joined(draws), design.rows)

    if not design.streamed:
        # ArviZ knows a discrete response by its type.
        y = design.y.astype(int if posterior.discrete else float)
        groups["observed_data"] = xr.Dataset({"y": ("obs", y)})
    if complete:
        groups |= _prior_groups(fit, draws)
    if complete and not design.streamed:
        names = "posterior", "posterior_predictive", "log_likelihood"
        groups |= zip(names, _by_row(fit, draws, blocks, 1), strict=True)
        groups["constant_data"] = _constant_data(design)
    rows = {} if design.streamed else {"obs": row_labels(design.index)}
    return xr.DataTree.from_dict(
        {name: it.assign_coords(rows) if "obs" in it.dims else it for name, it in groups.items()}
    )


def _joined(draws: Any) -> dict[str, np.ndarray]:
    count = draws.sizes["chain"] * draws.sizes["draw"]
    return {str(k): it.values.reshape(count, *it.shape[2:]) for k, it in draws.data_vars.items()}


def _by_row(fit: Fit, draws: xr.Dataset, blocks: Callable[[], Blocks], stream: int) -> list[Any]:
    """Three groups: `draws` with each row's mean `mu`, replicates of y, and its log density."""
    design, rng = fit.design, np.random.default_rng([fit.seed, stream])
    frame = xr.Dataset(coords={dim: draws.indexes[dim] for dim in _SAMPLE})

    def variable(read: Callable[[Any, np.ndarray], np.ndarray], dtype: type = float) -> xr.Variable:
        def compute() -> np.ndarray:
            result: np.ndarray = np.empty((math.prod(frame.sizes.values()), design.n), dtype)
            with np.errstate(over="ignore"):  # a vague prior on a log scale has draws that overflow
                for block, at in blocks():
                    values = read(at, design.y[block, None]).T
                    result[:, block] = values.clip(-1e18, 1e18) if dtype is int else values
            return result

        return _deferred({**frame.sizes, "obs": design.n}, compute, dtype)

    # A fit that was loaded without the model file that holds its likelihood has no means.
    if "mu" not in draws and getattr(fit.posterior, "response", True) is not None:
        draws = draws.assign(mu=variable(lambda at, y: at.mean()))
    replicates = variable(lambda at, y: at.simulate(rng), int if fit.posterior.discrete else float)
    density = variable(lambda at, y: at.log_density(y))
    return [draws, frame.assign(y=replicates), frame.assign(y=density)]


def _prior_groups(fit: Fit, draws: xr.Dataset) -> dict[str, xr.Dataset]:
    """One draw shows which variables each group has."""
    from bayesreg.results.prior_draws import log_prior, prior_draws

    groups, chain = {}, draws.isel(chain=[0])
    if first := log_prior(fit, _joined(chain.isel(draw=[0]))):
        groups["log_prior"] = _deferred_group(first, lambda: log_prior(fit, _joined(draws)), draws)
    if (probe := prior_draws(fit, 1)) is None:
        return groups
    prior: Callable[[], Any] = cache(partial(prior_draws, fit, draws.sizes["draw"]))
    first = {k: it for k, it in _joined(probe.draws()["posterior"]).items() if k in draws}
    groups["prior"] = _deferred_group(first, lambda: _joined(prior().draws()["posterior"]), chain)
    if not fit.design.streamed:
        found = _by_row(fit, groups["prior"], lambda: prior().blocks(fit.design.rows), 3)
        groups["prior"], groups["prior_predictive"], _ = found
    return groups


def _deferred_group(first: Values, compute: Callable[[], Values], like: xr.Dataset) -> xr.Dataset:
    """The variables that `compute` gives, of which `first` is one draw, with the axes of `like`."""
    group, values = xr.Dataset(), cache(compute)
    for name, value in first.items():
        # The density of a vector, such as a Dirichlet's, has no last axis.
        sizes = dict([*like[name].sizes.items()][: 1 + value.ndim])
        group[name] = _deferred(sizes, partial(lambda name: values()[name], name), value.dtype)
    return group.assign_coords({dim: like[dim] for dim in group.dims if dim in like.coords})


def _constant_data(design: Design) -> xr.Dataset:
    """The user's own columns, the numbers first since `az.plot_lm` takes the first for x."""
    if design.table is not None:
        columns = {name: design.table[name] for name in design.inputs()}
    else:
        basis = design.basis[:, :_MOST_COLUMNS]
        dense = basis if isinstance(basis, np.ndarray) else basis.toarray()
        origins = dict(design.encoder.origins)
        pairs = zip(design.features, dense.T, strict=False)
        columns = {name: pd.Series(values + origins.get(name, 0)) for name, values in pairs}
    given = {"weights": design.weights, "offset": design.offset}
    own = {name: ("obs", values) for name, values in given.items() if values is not None}
    found, taken = xr.Dataset(), {"obs", "feature", "X_std", *_SAMPLE, "", ".", *own}
    for name, column in sorted(columns.items(), key=lambda it: it[1].dtype.kind not in "iufb"):
        found[variable_name(f"{name} (column)" if name in taken else name)] = _column(column)
    if design.p:
        found["X_std"] = _deferred({"obs": design.n, "feature": design.p}, lambda: design.X)
        found = found.assign_coords(feature=np.array(design.features, dtype=object))
    return found.assign(own)


def _column(column: pd.Series) -> xr.Variable:
    if column.dtype.kind in "iufb":
        return xr.Variable("obs", column.to_numpy(float))
    return _deferred({"obs": len(column)}, lambda: column.astype(str).to_numpy(object), object)


def elpd_data(terms: Pointwise, kind: str, index: pd.Index, observed: np.ndarray) -> Any:
    """A criterion in the form that `az.compare` takes, which checks that the `observed` agree."""
    import arviz as az

    return (az.ELPDDataLOO if kind == "loo" else az.ELPDData)(
        elpd=float(terms.elpd.sum()),
        se=float(sum_error(terms.elpd)),
        p=float(terms.p_eff.sum()),
        n_samples=0,
        n_data_points=len(index),
        scale="log",
        warning=bool(terms.note),
        good_k=None,
        elpd_i=xr.DataArray(terms.elpd, {"obs": row_labels(index)}, "obs"),
        observed=xr.DataArray(observed, dims="obs"),
    )
