"""Machine code for a built-in model's density, for data of any size.

nutpie's own compiler fixes the number of parameters, and in every process spends seconds on a
wrapper that grows with each `pm.Data`. Here data and sizes reach the code through a table of
addresses, so what PyTensor has once cached on disk serves every problem of the same structure.
"""

import hashlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.linker import NumbaLinker

from bayesreg.builders.compact import Compact

_DOUBLES, _TABLE = types.CPointer(types.double), types.CPointer(types.voidptr)
# The two functions that nutpie calls. It takes a positive status as a divergence.
_GRADIENT = (
    types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, _TABLE),
    """
def callback(size, point, out, height, table):
    sizes = carray(table[0], ({count}, 2), np.int64)
    try:
        value, slope = graph({data}, carray(point, (np.int64(size),)))
    except Exception:
        return 1
    height[0] = total = value.item()
    for j in range(len(slope)):
        out[j] = slope[j]
        total += slope[j]
    return 0 if np.isfinite(total) else 4
""",
)
_VARIABLES = (
    types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, _TABLE),
    """
def callback(size, count, point, out, table):
    sizes = carray(table[0], ({count}, 2), np.int64)
    try:
        (values,) = graph({data}, carray(point, (np.int64(size),)))
    except Exception:
        return -2
    for j in range(len(values)):
        out[j] = values[j]
    return 0
""",
)


@dataclass(frozen=True)
class _Code:
    data_names: list[str]
    gradient: Any
    variables: Any


_COMPILED: dict[tuple[Any, ...], _Code] = {}


def compile_compact(compact: Compact, start: Mapping[str, np.ndarray]) -> CompiledPyMCModel:
    """The model for `nutpie.sample`, with draws of `compact.kept`.

    Chains begin around the scales `start`, and the coefficients' mean given them.
    """
    model, shapes = compact.model, compact.shapes
    if compact.structure not in _COMPILED:
        _COMPILED[compact.structure] = _compile(model, compact.kept)
    code = _COMPILED[compact.structure]
    free = [rv.name for rv in _scalars_first(model)]
    parts = [np.log(start[name]) if name in start else np.zeros(shapes[name]) for name in free]
    center = np.concatenate([part.ravel() for part in parts])
    ends = np.cumsum([part.size for part in parts])
    held = model.named_vars | model.dim_lengths
    data = [np.array(held[name].get_value(borrow=True), order="C") for name in code.data_names]
    data.append(ends)
    sizes = np.array([(*array.shape, 0, 0)[:2] for array in data], dtype=np.int64)
    arrays = [sizes, *data]
    kept = {name: shapes[name] for name in compact.kept}
    return CompiledPyMCModel(
        compiled_logp_func=code.gradient,
        compiled_expand_func=code.variables,
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(center - 1, center + 1),
        user_data=np.array([array.ctypes.data for array in arrays], dtype=np.uintp),
        shared_data={"kept alive": arrays},
        n_expanded=sum(map(math.prod, kept.values())),
        shape_info=(list(kept), None, list(kept.values())),
        _n_dim=len(center),
        _shapes=kept,
        _coords={},
        dims={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )


def _scalars_first(model: pm.Model) -> list[Any]:
    return sorted(model.free_RVs, key=lambda rv: rv.ndim)


def _compile(model: pm.Model, kept: list[str]) -> _Code:
    """Both functions take the data, where each free variable ends in the point, and the point."""
    values = [model.rvs_to_values[rv] for rv in _scalars_first(model)]
    rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
    # `local_view_op` would strip the marks that keep a Cholesky factor from being differentiated.
    height = rewrite_graph(model.logp(), include=rewrites, exclude=["local_view_op"])
    lists = pt.grad(height, values), model.replace_rvs_by_values([model[name] for name in kept])
    outputs = [height, *(pt.concatenate(list(map(pt.atleast_1d, parts))) for parts in lists)]
    point, ends = pt.dvector(), pt.lvector()
    scalars = sum(value.ndim == 0 for value in values)
    edges = [scalars, *(ends[j] for j in range(scalars, len(values) - 1)), None]
    places = [*range(scalars), *itertools.starmap(slice, itertools.pairwise(edges))]
    swaps = {value: point[place] for value, place in zip(values, places, strict=False)}
    data = [held for held in graph_inputs(outputs) if isinstance(held, SharedVariable)]
    swaps |= {held: held.type() for held in data}
    inputs = [*(swaps[held] for held in data), ends, point]
    outputs = clone_replace(outputs, swaps)
    return _Code(
        [held.name for held in data],
        _callback(inputs, outputs[:2], *_GRADIENT),
        _callback(inputs, outputs[2:], *_VARIABLES),
    )


class _BareLinker(NumbaLinker):
    """Hands back the graph's Numba function and its key in the cache, with no Python wrapper."""

    def jit_compile(self, fn_and_cache: tuple[Any, str | None]) -> Any:
        return fn_and_cache


def _callback(inputs: list[Any], outputs: list[Any], signature: Any, template: str) -> Any:
    """A C function whose table holds the address of the data's sizes, then that of each array."""
    mode = Mode(_BareLinker(), get_mode("NUMBA").provided_optimizer)
    graph, key = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore").vm.jit_fn
    arrays = []
    for j, held in enumerate(inputs[:-1]):
        shape = "".join(f"sizes[{j}, {axis}], " for axis in range(held.ndim))
        arrays.append(f"carray(table[{j + 1}], ({shape}), np.{held.dtype})")
    source = template.format(data=", ".join(arrays), count=len(arrays))
    key = key and hashlib.sha256((key + source).encode()).hexdigest()
    names = {"__name__": __name__, "graph": graph, "carray": numba.carray, "np": np}
    function = compile_numba_function_src(source, "callback", names, cache_key=key)
    return numba.cfunc(signature, cache=key is not None)(function)
