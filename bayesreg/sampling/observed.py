"""The likelihood of a user's model, read from its graph."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from bayesreg import families
from bayesreg.data.design import Design
from bayesreg.data.rows import Rows, row_blocks
from bayesreg.errors import InputError
from bayesreg.sampling.chains import interpreted
from bayesreg.sampling.model_files import coefficient_names
from bayesreg.sampling.responses import Blocks, Tabulated, linear_blocks, take_rows, training_rows

type Draws = Mapping[str, np.ndarray]  # along the first axis, with the coefficients renamed

# PyMC's distribution for each family, and the place of each family parameter among its own.
_TWINS: list[tuple[Any, type[families.Family], dict[str, int]]] = [
    (pm.Normal, families.Gaussian, {"sigma_eps": 1}),
    (pm.StudentT, families.StudentT, {"nu": 0, "sigma_eps": 2}),
    (pm.Bernoulli, families.Bernoulli, {}),
    (pm.Poisson, families.Poisson, {}),
    (pm.NegativeBinomial, families.NegativeBinomial, {"phi": 0}),
]


class Observed:
    """The observed variable as a function of the rows and of the named variables nearest to it.

    `stored` maps the name under which each variable's draws are kept to the variable.
    """

    def __init__(self, model: pm.Model, design: Design) -> None:
        self.design = design
        (self.rv,) = model.observed_RVs
        self._data = {
            name: model[name]
            for name in ("X", "offset", "weights")
            if isinstance(model.named_vars.get(name), SharedVariable)
        }
        self._length = model.dim_lengths.get("obs")
        renamed = coefficient_names(model)
        # Where the model has `w_std`, its `w` is what the fit derives from that anyway.
        derived = {"w", "intercept"} - renamed.keys() if "w_std" in renamed else set()
        # A deterministic variable with an entry for each row would make draws × rows numbers.
        kept = [
            variable
            for variable in model.deterministics
            if "obs" not in model.named_vars_to_dims.get(variable.name, ())
            and variable.name not in derived
            and (
                variable.name in renamed
                or set(self._data.values()).isdisjoint(ancestors([variable]))
            )
        ]
        self.stored = {renamed.get(v.name, v.name): v for v in model.free_RVs + kept}
        nearest = set(ancestors([self.rv], blockers=self.stored.values()))
        self._parents = {name: v for name, v in self.stored.items() if v in nearest}
        self.inputs = [variable.type() for variable in self._parents.values()]

    def graph(self, *, any_rows: bool) -> tuple[Any, Any, dict[str, Any]]:
        """The variable given `inputs`, its value, and the shared variables that hold the rows."""
        value = pytensor.shared(self.design.y.astype(self.rv.dtype))
        swaps = dict(zip(self._parents.values(), self.inputs, strict=True))
        held = {name: pytensor.shared(data.get_value()) for name, data in self._data.items()}
        if any_rows:
            swaps |= {self._data[name]: data for name, data in held.items()}
            if isinstance(self._length, SharedVariable):
                swaps[self._length] = value.shape[0]
        rv = change_dist_size(self.rv, value.shape) if any_rows else self.rv
        return clone_replace(rv, swaps, rebuild_strict=False), value, held

    def at(self, draws: Draws, index: int) -> list[np.ndarray]:
        return [np.asarray(draws[name][index]) for name in self._parents]

    def load(self, value: Any, held: dict[str, Any], rows: Rows) -> None:
        count = rows.basis.shape[0]
        value.set_value((np.zeros(count) if rows.y is None else rows.y).astype(value.dtype))
        given = {
            "X": self.design.scaling.apply(rows.basis),
            "offset": np.zeros(count) if rows.offset is None else rows.offset,
            "weights": np.ones(count) if rows.weights is None else rows.weights,
        }
        for name, data in held.items():
            data.set_value(given[name])

    def log_density(
        self, draws: Draws, rows: Rows | None = None, keep: slice = slice(None)
    ) -> np.ndarray:
        """Shape (rows, draws), by default for the training rows. It is interpreted, so slow."""
        rv, value, held = self.graph(any_rows=rows is not None)
        if rows is not None:
            self.load(value, held, rows)
        with interpreted():
            function = pm.compile(self.inputs, pm.logp(rv, value), on_unused_input="ignore")
        count = len(next(iter(draws.values())))
        return np.column_stack([function(*self.at(draws, j))[keep].copy() for j in range(count)])

    def family(self, draws: Draws) -> families.Family | None:
        """The built-in family that gives the same likelihood around intercept + X w, if any."""
        few = _few(draws)
        for kind, family, places in _TWINS:
            if not isinstance(self.rv.owner.op, kind) or (self.design.p and "w_std" not in few):
                continue
            parameters = self.rv.owner.op.dist_params(self.rv.owner)
            fixed = {}
            for name, place in places.items():
                if name in few and few[name].ndim == 1:
                    continue
                if name in few or not set(self.stored.values()).isdisjoint(
                    ancestors([parameters[place]])
                ):
                    return None
                fixed[name] = float(parameters[place].eval(mode="FAST_COMPILE").flat[0])
            guess, y = family(**fixed), self.design.y
            blocks = linear_blocks(self.design, guess, few, training_rows(self.design))
            with np.errstate(all="ignore"):
                terms = np.vstack([at.log_density(y[block, None]) for block, at in blocks])
            return (
                guess if np.allclose(terms, self.log_density(few), rtol=1e-8, atol=1e-8) else None
            )
        return None

    def follows_rows(self, draws: Draws) -> bool:
        """Whether each row's likelihood depends on that row's data alone, through `pm.Data`."""
        few, some = _few(draws), np.arange(self.design.n)[:0:-1]
        try:
            terms = self.log_density(few, take_rows(training_rows(self.design), some))
        except (ValueError, AssertionError, IndexError, TypeError):
            return False
        own = self.log_density(few)[some]
        return terms.shape == own.shape and np.allclose(terms, own, rtol=1e-8, atol=1e-8)


def _few(draws: Draws) -> Draws:
    return {name: values[:: max(len(values) // 8, 1)] for name, values in draws.items()}


class OwnLikelihood:
    """The response's distribution under each draw, where it follows no built-in family."""

    def __init__(self, observed: Observed, draws: Draws) -> None:
        self._observed, self._draws = observed, draws
        self._any_rows = observed.follows_rows(draws)

    def blocks(self, rows: Rows) -> Blocks:
        design, count = self._observed.design, len(next(iter(self._draws.values())))
        if self._any_rows:
            for block in row_blocks(rows.basis.shape[0], count, cells=1 << 22):
                self._observed.load(*self._compiled[2:], take_rows(rows, block))
                yield block, self._tabulate(count, block.stop - block.start, seed=block.start)
        elif rows.basis is design.basis:
            yield slice(None), self._tabulate(count, design.n, seed=0)
        else:
            raise InputError(
                "This model cannot predict, because its rows depend on more than their own data. "
                'Read the columns only through pm.Data("X", design.X, dims=("obs", "feature")).'
            )

    @cached_property
    def _compiled(self) -> tuple[Any, list[Any], Any, dict[str, Any]]:
        rv, value, held = self._observed.graph(any_rows=self._any_rows)
        outputs = [pt.broadcast_to(_mean(rv), value.shape), rv, pm.logp(rv, value)]
        generators = list(collect_default_updates(outputs, inputs=self._observed.inputs))
        return (
            pm.compile(self._observed.inputs, outputs, on_unused_input="ignore"),
            generators,
            value,
            held,
        )

    def _tabulate(self, count: int, rows: int, seed: int) -> Tabulated:
        function, generators = self._compiled[:2]
        reseed_rngs(generators, seed)
        table = np.empty((3, count, rows))
        for j in range(count):
            table[:, j] = function(*self._observed.at(self._draws, j))
        return Tabulated(*table.transpose(0, 2, 1))


def _mean(rv: Any) -> Any:
    """PyMC's support point is the mean of most distributions, but is rounded for counts."""
    op = rv.owner.op
    if isinstance(op, pm.Bernoulli | pm.Poisson):
        return op.dist_params(rv.owner)[0]
    if isinstance(op, pm.Binomial | pm.NegativeBinomial):
        n, p = op.dist_params(rv.owner)
        return n * p if isinstance(op, pm.Binomial) else n * (1 - p) / p
    return support_point(rv)
