"""Machine code for a built-in model's density, for data of any size.

nutpie's own compiler fixes the number of parameters, and in every process spends seconds on a
wrapper for each `pm.Data`. Here data and sizes are arguments, so code that PyTensor has once cached
serves every later problem of the same structure.
"""

import itertools
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.linker import NumbaLinker

from bayesreg.builders.compact import Compact

# Chains whose gradients are quicker than this would only queue for Python's lock.
_LEAST_SECONDS_IN_PARALLEL = 2.5e-5
_COMPILED: dict[Hashable, tuple[list[str], Any, Any]] = {}


class _ThreadedLinker(NumbaLinker):
    def jit_compile(self, fn_and_cache: tuple[Any, str | None]) -> Any:
        function, key = fn_and_cache
        return numba_njit(function.py_func, final_function=True, cache=key is not None, nogil=True)


class Density:
    """The density of `compact.model`, as a function of one unconstrained point.

    `places` says where each free variable lies in the point.
    """

    def __init__(self, compact: Compact) -> None:
        model, sizes = compact.model, compact.sizes
        self.places: dict[str, int | slice] = {}
        self.size = 0
        for rv in _scalars_first(model):
            end = self.size + sizes.get(rv.name, 1)
            self.places[rv.name] = slice(self.size, end) if rv.ndim else self.size
            self.size = end
        if compact.structure not in _COMPILED:
            _COMPILED[compact.structure] = _compile(model)
        names, gradient, theta = _COMPILED[compact.structure]
        held = model.named_vars | model.dim_lengths
        ends = [place.stop for place in self.places.values() if isinstance(place, slice)]
        data = [np.array(held[name].get_value(borrow=True), order="C") for name in names]
        data.append(np.array(ends, dtype=np.int64))
        # Unlike a method, `partial` needs no Python frame, which is dear in nutpie's threads.
        self.height_and_gradient = partial(gradient, *data)
        self._theta = theta and partial(theta, *data)

    def point(self, scales: Mapping[str, np.ndarray]) -> np.ndarray:
        """The point with these scales, and the coefficients at their mean given them."""
        point = np.zeros(self.size)
        for name in self.places.keys() & scales.keys():
            point[self.places[name]] = np.log(scales[name])
        return point

    def variables(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """The learned scales, and "theta" if the model has it, for points along the first axis."""
        values = {
            name: np.exp(points[:, place])
            for name, place in self.places.items()
            if not name.startswith("xi_")
        }
        if self._theta is not None:
            points = np.array(points, order="C")
            values["theta"] = np.array([self._theta(point)[0] for point in points])
        return values

    def for_nutpie(self, start: Callable[[int], np.ndarray]) -> Any:
        """A model whose draws are the variable "point". `start(seed)` begins a chain."""
        return from_pyfunc(
            self.size,
            lambda: self.height_and_gradient,
            lambda *seeds: lambda point: {"point": point},
            [np.dtype(float)],
            [(self.size,)],
            ["point"],
            make_initial_point_fn=start,
        )

    def cores(self, point: np.ndarray) -> int | None:
        """How many chains to run at once: one, or None for as many as there are cores."""
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            self.height_and_gradient(point)
            seconds.append(time.perf_counter() - start)
        return 1 if min(seconds) < _LEAST_SECONDS_IN_PARALLEL else None


def _scalars_first(model: pm.Model) -> list[Any]:
    return sorted(model.free_RVs, key=lambda rv: rv.ndim)


def _compile(model: pm.Model) -> tuple[list[str], Any, Any]:
    """The names of the data, and functions of (*data, ends, point): the density, and "theta"."""
    values = [model.rvs_to_values[rv] for rv in _scalars_first(model)]
    rewrites = ["canonicalize", "stabilize", "local_remove_check_parameter"]
    height = rewrite_graph(model.logp(), include=rewrites)
    outputs = [height, pt.concatenate([pt.atleast_1d(part) for part in pt.grad(height, values)])]
    if "theta" in model.named_vars:
        outputs += model.replace_rvs_by_values([model["theta"]])
    point, ends = pt.dvector(), pt.lvector()
    scalars = sum(value.ndim == 0 for value in values)
    edges = [scalars, *(ends[j] for j in range(len(values) - scalars - 1)), None]
    places = [*range(scalars), *itertools.starmap(slice, itertools.pairwise(edges))]
    swaps = {value: point[place] for value, place in zip(values, places, strict=False)}
    data = [held for held in graph_inputs(outputs) if isinstance(held, SharedVariable)]
    swaps |= {held: held.type() for held in data}
    inputs = [*(swaps[held] for held in data), ends, point]
    outputs = clone_replace(outputs, swaps)
    mode = Mode(_ThreadedLinker(), get_mode("NUMBA").provided_optimizer)

    def jitted(results: list[Any]) -> Any:
        return pytensor.function(inputs, results, mode=mode, on_unused_input="ignore").vm.jit_fn

    theta = jitted(outputs[2:]) if outputs[2:] else None
    return [held.name for held in data], jitted(outputs[:2]), theta
