"""A PyMC model for nutpie, by its own compiler or on code that serves all models with one graph."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import graph_inputs

from bayesreg.blocks import Values
from bayesreg.engines.nuts.chains import interpreted

# A compiled function has one store for its arguments, so only one thread may call it at a time.
_lock = Lock()
# By the number of outputs and the types of the inputs: graphs, each with its compiled functions.
_compiled = defaultdict[tuple[Any, ...], list[Any]](list)


def compile_natively(model: pm.Model, names: Sequence[str], start: Values | None = None) -> Any:
    """For `nutpie.sample`, with a core for each chain. It takes seconds even on a warm cache."""
    with interpreted():
        return nutpie.compile_pymc_model(model, var_names=names, initial_points=start)


def compile_once(model: pm.Model, names: Sequence[str], start: Values, counted: np.ndarray) -> Any:
    """For `nutpie.sample`, with draws of `names` as "0", "1"... Chains begin around `start`.

    The data and the sizes are arguments, so refits and folds compile nothing, but each gradient
    passes through Python. `counted` multiplies each row's log-likelihood: 0 leaves it out.
    """

    def shape(name: str) -> tuple[int, ...]:
        return tuple(len(model.coords[dim]) for dim in model.named_vars_to_dims.get(name, ()))

    free, terms = [rv.name for rv in model.free_RVs], model.logp(sum=False)
    if model.observed_RVs:
        terms[len(free)] *= pytensor.shared(counted)
    outputs = [sum(map(pt.sum, terms)), *model.replace_rvs_by_values([model[k] for k in names])]
    held = [it for it in graph_inputs(outputs) if isinstance(it, SharedVariable)]
    data = [np.array(it.get_value(borrow=True), order="C") for it in held]
    data.append(np.array([size for name in free for size in shape(name)], dtype=np.int64))
    with _lock:
        density, expand = _functions(model.value_vars, held, outputs)

    def gradient(point: np.ndarray) -> Any:
        with _lock:
            height, slope = density(point, *data)
        return float(height), slope

    def variables(point: np.ndarray) -> dict[str, np.ndarray]:
        with _lock:
            return {str(j): np.array(it) for j, it in enumerate(expand(point, *data))}

    center = np.hstack([np.ravel(np.log(start.get(name, np.ones(shape(name))))) for name in free])
    return from_pyfunc(
        len(center),
        lambda: gradient,
        lambda *seeds: variables,
        [np.dtype(float)] * len(names),
        [*map(shape, names)],
        [*map(str, range(len(names)))],
        make_initial_point_fn=lambda it: np.random.default_rng(it).uniform(center - 1, center + 1),
    )


def _functions(values: list[Any], held: list[Any], outputs: list[Any]) -> list[Any]:
    """The first output with its gradient, and the others, as functions of (point, *held, sizes)."""
    data = [it.type() for it in held]
    inputs, outputs = [*values, *data], clone_replace(outputs, dict(zip(held, data, strict=True)))
    alike = _compiled[len(outputs), *(it.type for it in inputs)]
    for their_inputs, their_outputs, functions in alike:
        if equal_computations(outputs, their_outputs, inputs, their_inputs):
            return functions
    rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
    height = rewrite_graph(clone_replace(outputs[0]), include=rewrites)
    slopes = pt.grad(height, values, disconnected_inputs="ignore")
    point, sizes, swaps, axes, end = pt.dvector(), pt.lvector(), {}, itertools.count(), 0
    for value in values:
        shape = [sizes[next(axes)] for _ in range(value.ndim)]
        part = point[end : (end := end + math.prod(shape))]
        swaps[value] = pt.specify_shape(part.reshape(shape), value.type.shape) if shape else part[0]
    options = {"mode": "NUMBA", "on_unused_input": "ignore", "trust_input": True}
    functions = [
        pytensor.function([point, *data, sizes], clone_replace(each, swaps), **options)
        for each in ([height, pt.concatenate([it.ravel() for it in slopes])], outputs[1:])
    ]
    alike.append((inputs, outputs, functions))
    return functions
