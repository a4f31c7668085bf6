"""A fit as ArviZ expects it."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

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
    def __init__(self, compute: Callable[[], Any], shape: tuple[int, ...], dtype: Any) -> None:
        self._compute, self.shape, self.dtype = cache(compute), shape, np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._read(()),)

    def __deepcopy__(self, memo: object) -> "_Deferred":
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
    """A variable that is computed when it is first read."""
    array = _Deferred(compute, tuple(sizes.values()), dtype)
    return xr.Variable(tuple(sizes), indexing.LazilyIndexedArray(array))


def row_labels(index: pd.Index) -> np.ndarray:
    """The table's labels where ArviZ and netCDF can use them, and otherwise positions."""
    plain = pd.api.types.is_integer_dtype(index) or pd.api.types.is_string_dtype(index)
    usable = (
        plain and index.is_unique and not isinstance(index, pd.MultiIndex) and not index.hasnans
    )
    return index.to_numpy() if usable else np.arange(len(index))


def inference_data(fit: Fit, *, complete: bool = True) -> xr.DataTree:
    """`complete` adds all that follows from the draws, each variable computed when it is read."""
    design = fit.design
    groups = {name: group.to_dataset() for name, group in fit.posterior.draws().children.items()}
    draws = groups["posterior"]
    if not design.streamed:
        groups["observed_data"] = xr.Dataset({"y": ("obs", design.y.astype(_dtype(fit)))})
    if complete:
        groups |= _prior_groups(fit, draws)
    if complete and not design.streamed:
        blocks = partial(_blocks, fit, draws)
        groups["posterior"], groups["posterior_predictive"] = _simulations(fit, draws, blocks, 1)
        density = _by_row(draws, design, blocks, lambda at, y: at.log_density(y))
        groups["log_likelihood"] = _frame(draws).assign(y=density)
        groups["constant_data"] = _constant_data(design)
    rows = {} if design.streamed else {"obs": row_labels(design.index)}
    return xr.DataTree.from_dict(
        {name: it.assign_coords(rows) if "obs" in it.dims else it for name, it in groups.items()}
    )


def _dtype(fit: Fit) -> type:
    """ArviZ knows a discrete response by its type."""
    return int if fit.posterior.discrete else float


def _frame(draws: xr.Dataset) -> xr.Dataset:
    return xr.Dataset(coords={dim: draws.indexes[dim] for dim in _SAMPLE})


def _joined(draws: xr.Dataset) -> dict[str, np.ndarray]:
    count = draws.sizes["chain"] * draws.sizes["draw"]
    return {str(k): it.values.reshape(count, *it.shape[2:]) for k, it in draws.data_vars.items()}


def _blocks(fit: Fit, draws: xr.Dataset) -> Blocks:
    posterior: Any = fit.posterior
    if posterior.family is None:
        return posterior.blocks(fit.design.rows)
    return linear_blocks(fit.design, posterior.family, _joined(draws), fit.design.rows)


def _by_row(
    draws: xr.Dataset,
    design: Design,
    blocks: Callable[[], Blocks],
    read: Callable[[Any, np.ndarray], np.ndarray],
    dtype: type = float,
) -> xr.Variable:
    """What `read` takes from the response's distribution and its values, for each draw and row."""
    sizes = {dim: draws.sizes[dim] for dim in _SAMPLE} | {"obs": design.n}

    def compute() -> np.ndarray:
        result: np.ndarray = np.empty((sizes["chain"] * sizes["draw"], design.n), dtype)
        # A vague prior on a log scale has draws that overflow.
        with np.errstate(over="ignore"):
            for block, at in blocks():
                values = read(at, design.y[block, None]).T
                result[:, block] = values.clip(-1e18, 1e18) if dtype is int else values
        return result

    return _deferred(sizes, compute, dtype)


def _simulations(
    fit: Fit, draws: xr.Dataset, blocks: Callable[[], Blocks], stream: int
) -> tuple[xr.Dataset, xr.Dataset]:
    """The draws with each row's mean `mu`, and a replicate of the response under each."""
    design, rng = fit.design, np.random.default_rng([fit.seed, stream])
    replicates = _by_row(draws, design, blocks, lambda at, y: at.simulate(rng), _dtype(fit))
    # A fit that was loaded without the model file that holds its likelihood has no means.
    if "mu" not in draws and getattr(fit.posterior, "response", True) is not None:
        draws = draws.assign(mu=_by_row(draws, design, blocks, lambda at, y: at.mean()))
    return draws, _frame(draws).assign(y=replicates)


def _prior_groups(fit: Fit, draws: xr.Dataset) -> dict[str, xr.Dataset]:
    """One draw shows which variables each group has."""
    from bayesreg.results.prior_draws import log_prior, prior_draws

    groups, first = {}, _joined(draws.isel(chain=[0], draw=[0]))
    densities = cache(lambda: log_prior(fit, _joined(draws)))
    variables = {
        # The density of a vector, such as a Dirichlet's, has no last axis.
        name: _deferred(dict([*draws[name].sizes.items()][: 1 + it.ndim]), _item(densities, name))
        for name, it in log_prior(fit, first).items()
    }
    if variables:
        groups["log_prior"] = _labelled(xr.Dataset(variables), draws)
    if (probe := prior_draws(fit, 1)) is None:
        return groups
    count, layout = draws.sizes["draw"], probe.draws()["posterior"].to_dataset()
    prior: Callable[[], Any] = cache(partial(prior_draws, fit, count))
    values = cache(lambda: _joined(prior().draws()["posterior"].to_dataset()))
    variables = {
        str(name): _deferred({**it.sizes, "draw": count}, _item(values, name), it.dtype)
        for name, it in layout.data_vars.items()
        if name in draws
    }
    groups["prior"] = _labelled(xr.Dataset(variables), draws.isel(chain=[0]))
    if not fit.design.streamed:
        groups["prior"], groups["prior_predictive"] = _simulations(
            fit, groups["prior"], lambda: prior().blocks(fit.design.rows), 3
        )
    return groups


def _item(compute: Callable[[], Any], name: object) -> Callable[[], np.ndarray]:
    return lambda: compute()[name]


def _labelled(group: xr.Dataset, like: xr.Dataset) -> xr.Dataset:
    return group.assign_coords({dim: like[dim] for dim in group.dims if dim in like.coords})


def _constant_data(design: Design) -> xr.Dataset:
    """The user's own columns, the numbers first since `az.plot_lm` takes the first for x."""
    if design.table is not None:
        columns = {name: design.table[name] for name in design.inputs()}
    else:
        basis, origins = (
            design.basis[:, :_MOST_COLUMNS],
            dict(getattr(design.encoder, "origins", ())),
        )
        dense = basis if isinstance(basis, np.ndarray) else basis.toarray()
        pairs = zip(design.features, dense.T, strict=False)
        columns = {name: pd.Series(values + origins.get(name, 0)) for name, values in pairs}
    own = {"weights": design.weights, "offset": design.offset}
    found, taken = xr.Dataset(), {"obs", "feature", "X_std", *_SAMPLE, "", "."}
    taken |= {name for name, values in own.items() if values is not None}
    for name, column in sorted(columns.items(), key=lambda it: it[1].dtype.kind not in "iufb"):
        found[variable_name(f"{name} (column)" if name in taken else name)] = _column(column)
    if design.p:
        found["X_std"] = _deferred({"obs": design.n, "feature": design.p}, lambda: design.X)
        found = found.assign_coords(feature=np.array(design.features, dtype=object))
    return found.assign({name: ("obs", it) for name, it in own.items() if it is not None})


def _column(column: pd.Series) -> xr.Variable:
    if column.dtype.kind in "iufb":
        return xr.Variable("obs", column.to_numpy(float))
    return _deferred({"obs": len(column)}, lambda: column.astype(str).to_numpy(object), object)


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
