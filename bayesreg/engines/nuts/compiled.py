"""A PyMC model for nutpie, on code that is compiled once for all models with the same graph.

nutpie's own compiler fixes the sizes of the variables, and takes seconds even on a warm cache. Here
the data and the sizes are arguments, so refits and folds compile nothing.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import graph_inputs

# A compiled function has one store for its arguments, so only one thread may call it at a time.
_lock = Lock()


@dataclass(frozen=True)
class _Code:
    inputs: list[Any]
    outputs: list[Any]
    gradient: Any
    variables: Any


_compiled: list[_Code] = []


def compile_once(
    model: pm.Model, names: Sequence[str], start: Mapping[str, np.ndarray], skip: Any = None
) -> Any:
    """For `nutpie.sample`, with draws of `names` as "0", "1"... Chains begin around `start`.

    `skip` is a weight for each row of the likelihood, 0 for one that is left out.
    """
    rvs = model.free_RVs
    values = [model.rvs_to_values[rv] for rv in rvs]
    terms = model.logp(sum=False)
    if skip is not None and model.observed_RVs:
        terms[len(rvs)] *= pytensor.shared(skip)
    outputs = [sum(map(pt.sum, terms)), *model.replace_rvs_by_values([model[k] for k in names])]
    shapes = {k: _shape(model, k) for k in (*names, *(rv.name for rv in rvs))}
    parts = [
        np.log(start[rv.name]) if rv.name in start else np.zeros(shapes[rv.name]) for rv in rvs
    ]
    center = np.concatenate([np.ravel(part) for part in parts])
    held = [it for it in graph_inputs(outputs) if isinstance(it, SharedVariable)]
    data = [np.array(it.get_value(borrow=True), order="C") for it in held]
    data.append(np.array([size for rv in rvs for size in shapes[rv.name]], dtype=np.int64))
    with _lock:
        code = _code(values, held, outputs)

    def gradient(point: np.ndarray) -> Any:
        with _lock:
            height, slope = code.gradient(point, *data)
        return float(height), slope

    def variables(point: np.ndarray) -> dict[str, np.ndarray]:
        with _lock:
            return {str(j): np.array(it) for j, it in enumerate(code.variables(point, *data))}

    return from_pyfunc(
        len(center),
        lambda: gradient,
        lambda *seeds: variables,
        [np.dtype(float)] * len(names),
        [shapes[name] for name in names],
        [*map(str, range(len(names)))],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(
            center - 1, center + 1
        ),
    )


def _shape(model: pm.Model, name: str) -> tuple[int, ...]:
    return tuple(len(model.coords[dim]) for dim in model.named_vars_to_dims.get(name, ()))


def _code(values: list[Any], held: list[Any], outputs: list[Any]) -> _Code:
    data = [it.type() for it in held]
    inputs, outputs = [*values, *data], clone_replace(outputs, dict(zip(held, data, strict=True)))
    for code in _compiled:
        alike = [it.type for it in inputs] == [it.type for it in code.inputs]
        if (
            alike
            and len(outputs) == len(code.outputs)
            and equal_computations(outputs, code.outputs, inputs, code.inputs)
        ):
            return code
    rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
    # `local_view_op` would strip the marks that keep a Cholesky factor from being differentiated.
    height = rewrite_graph(clone_replace(outputs[0]), include=rewrites, exclude=["local_view_op"])
    slopes = pt.grad(height, values, disconnected_inputs="ignore")
    point, sizes, swaps, axes, end = pt.dvector(), pt.lvector(), {}, itertools.count(), 0
    for value in values:
        shape = [sizes[next(axes)] for _ in range(value.ndim)]
        part = point[end : (end := end + math.prod(shape))]
        swaps[value] = pt.specify_shape(part.reshape(shape), value.type.shape) if shape else part[0]
    functions = (
        pytensor.function(
            [point, *data, sizes],
            clone_replace(each, swaps),
            mode="NUMBA",
            on_unused_input="ignore",
            trust_input=True,
        )
        for each in ([height, pt.concatenate([it.ravel() for it in slopes])], outputs[1:])
    )
    _compiled.append(_Code(inputs, outputs, *functions))
    return _compiled[-1]
