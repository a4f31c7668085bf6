"""The likelihood of a user's model, read from its graph."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pymc.pytensorf import collect_default_updates, reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from scipy.special import logsumexp

from bayesreg import families
from bayesreg.builders.coefficients import or_else
from bayesreg.builders.data import sources
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines.nuts.chains import interpreted
from bayesreg.engines.nuts.model_files import coefficient_names
from bayesreg.engines.responses import Blocks, Simulated, linear_blocks
from bayesreg.errors import InputError

type Draws = Mapping[str, np.ndarray]  # along the first axis, with the coefficients renamed

# Replicates and quantiles of each row, for a mean that has no formula.
_SIMULATIONS, _QUANTILES = 64_000, 64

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
        self.is_pointwise = getattr(self.rv.owner.op, "ndim_supp", 0) == 0
        usual: dict[str, Any] = {
            "X": lambda rows: design.scaling.apply(rows.basis),
            "offset": partial(or_else, "offset", 0.0),
            "weights": partial(or_else, "weights", 1.0),
        }
        readers = {
            model[k]: it for k, it in usual.items() if k in model and model[k] in model.data_vars
        }
        readers |= {data: it.read for data, it in sources(model).items() if it.design is design}
        self._data = {data.name: data for data in readers}
        self._readers = {data.name: read for data, read in readers.items()}
        self._length = model.dim_lengths.get("obs")
        renamed = coefficient_names(model)
        # Where the model has `w_std`, its `w` is what the fit derives from that anyway.
        own = model.name_for
        derived = (
            {own("w"), own("intercept")} - renamed.keys() if own("w_std") in renamed else set()
        )
        named = [it for it in model.free_RVs + model.deterministics if it.name not in derived]
        self.stored = {renamed.get(it.name, it.name): it for it in named}
        # What is computed from the rows must be computed again for new ones.
        self.by_row = {
            name
            for name, it in self.stored.items()
            if it in model.deterministics
            and it.name not in renamed
            and not set(self._data.values()).isdisjoint(ancestors([it], blockers=model.free_RVs))
        }
        given = {name: it for name, it in self.stored.items() if name not in self.by_row}
        nearest = set(ancestors([self.rv], blockers=given.values()))
        self.parents = {name: it for name, it in given.items() if it in nearest}
        self.inputs = [variable.type() for variable in self.parents.values()]

    def graph(self, *, any_rows: bool) -> tuple[Any, Any, dict[str, Any]]:
        """The variable given `inputs`, its value, and the shared variables that hold the rows."""
        value = pytensor.shared(self.design.y.astype(self.rv.dtype))
        swaps = dict(zip(self.parents.values(), self.inputs, strict=True))
        held = {name: pytensor.shared(data.get_value()) for name, data in self._data.items()}
        if any_rows:
            swaps |= {self._data[name]: data for name, data in held.items()}
            if isinstance(self._length, SharedVariable):
                swaps[self._length] = value.shape[0]
        rv = change_dist_size(self.rv, value.shape) if any_rows else self.rv
        return clone_replace(rv, swaps, rebuild_strict=False), value, held

    def at(self, draws: Draws, index: int) -> list[np.ndarray]:
        return [np.asarray(draws[name][index]) for name in self.parents]

    def load(self, value: Any, held: dict[str, Any], rows: Rows) -> None:
        count = rows.basis.shape[0]
        value.set_value((np.zeros(count) if rows.y is None else rows.y).astype(value.dtype))
        for name, data in held.items():
            data.set_value(self._readers[name](rows).astype(data.dtype))

    def log_density(
        self, draws: Draws, rows: Rows | None = None, keep: slice = slice(None)
    ) -> np.ndarray:
        """Shape (rows, draws), by default for the training rows. It is interpreted, so slow."""
        rv, value, held = self.graph(any_rows=rows is not None)
        if rows is not None:
            self.load(value, held, rows)
        with interpreted():
            function = pm.compile(self.inputs, pm.logp(rv, value), on_unused_input="ignore")
        terms = (function(*self.at(draws, j)) for j in range(len(next(iter(draws.values())))))
        return np.column_stack([np.atleast_1d(each)[keep].copy() for each in terms])

    def family(self, draws: Draws) -> families.Family | None:
        """The built-in family that gives the same likelihood around intercept + X w, if any."""
        few = _few(draws)
        if not all(term.variable in few for term in self.design.penalized_terms):
            return None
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
            blocks = linear_blocks(self.design, guess, few, self.design.rows)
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
            terms = self.log_density(few, self.design.rows[some])
        except (ValueError, AssertionError, IndexError, TypeError, NotImplementedError):
            return False
        own = self.log_density(few)[some]
        return terms.shape == own.shape and np.allclose(terms, own, rtol=1e-8, atol=1e-8)


def _few(draws: Draws) -> Draws:
    return {name: values[:: max(len(values) // 8, 1)] for name, values in draws.items()}


class OwnLikelihood:
    """The response's distribution under each draw, where it follows no built-in family."""

    def __init__(self, observed: Observed, draws: Draws) -> None:
        self.observed, self.draws = observed, draws
        self.count = len(next(iter(draws.values())))
        self.any_rows = observed.follows_rows(draws)
        self.rv, self.value, self.held = observed.graph(any_rows=self.any_rows)
        self.points = pytensor.shared(np.zeros((1, 1), self.rv.dtype), shape=(None, None))
        self.proposal = pytensor.shared(np.zeros((1, 1)), shape=(None, None))
        self._compiled: dict[str, Any] = {}

    def blocks(self, rows: Rows) -> Blocks:
        if self.any_rows:
            for block in row_blocks(rows.basis.shape[0], self.count, cells=1 << 22):
                yield block, _OwnRows(self, rows[block], block.start)
        elif rows.basis is self.observed.design.basis:
            yield slice(0, len(rows.index)), _OwnRows(self, rows, 0)
        else:
            raise InputError(
                "This model cannot predict, because its rows depend on more than their own data. "
                'Read the columns only through pm.Data("X", design.X, dims=("obs", "feature")).'
            )

    def evaluate(
        self, name: str, graph: Any, rows: Rows, *, seed: int | None = None, step: int = 1
    ) -> np.ndarray:
        """What `graph()` builds, at `rows` under every `step`-th draw, which is the last axis."""
        if name not in self._compiled:
            output, inputs = graph(), self.observed.inputs
            generators = list(collect_default_updates([output], inputs=inputs))
            # Numba cannot compile the generators that come from SciPy.
            with nullcontext() if seed is None else interpreted():
                function = pm.compile(inputs, output, on_unused_input="ignore")
            self._compiled[name] = function, generators
        function, generators = self._compiled[name]
        reseed_rngs(generators, seed)
        if self.any_rows:
            self.observed.load(self.value, self.held, rows)
        draws = (self.observed.at(self.draws, j) for j in range(0, self.count, step))
        return np.stack([function(*draw).copy() for draw in draws], axis=-1, dtype=float)


@dataclass(frozen=True)
class _OwnRows(Simulated):
    own: OwnLikelihood
    rows: Rows
    seed: int

    def log_density(self, y: np.ndarray) -> np.ndarray:
        own = self.own
        if not own.observed.is_pointwise:
            return np.full((len(y), own.count), np.nan)
        return own.evaluate("density", lambda: pm.logp(own.rv, own.value), self.rows)

    @cached_property
    def replicates(self) -> np.ndarray:
        return self._simulated("draw", lambda: self.own.rv)

    def _simulated(self, name: str, graph: Any) -> np.ndarray:
        try:
            return self.own.evaluate(name, graph, self.rows, seed=self.seed)
        except NotImplementedError as error:
            raise InputError(
                "This likelihood cannot be simulated, so it cannot predict. Give its CustomDist "
                "random= or dist=."
            ) from error

    def mean(self) -> np.ndarray:
        own = self.own

        def exact() -> Any:
            try:
                return pt.broadcast_to(mean(own.rv), own.value.shape)
            except UndefinedMomentException:  # as for Student's t at ν = 1, the centre stands in
                return pt.broadcast_to(support_point(own.rv), own.value.shape)

        try:
            return own.evaluate("mean", exact, self.rows)
        except NotImplementedError:
            return self._simulated_mean()

    def _simulated_mean(self) -> np.ndarray:
        """For a distribution with no formula, such as a truncated or censored one.

        The mean over all draws is that of many replicates. Each draw's departure from it comes from
        weighting the predictive quantiles by their density under that draw, which holds for point
        masses too.
        """
        own, rows = self.own, self.rows
        many = change_dist_size(own.rv, (_SIMULATIONS // own.count + 1,), expand=True)
        rough = self._simulated("draws", lambda: many.mean(axis=0))
        if not own.observed.is_pointwise:
            return rough
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        points = np.quantile(self.replicates, levels, axis=1, method="inverted_cdf")
        own.points.set_value(points.astype(own.rv.dtype))
        density = pm.logp(own.rv, own.points)
        some = own.evaluate("points", lambda: density, rows, step=own.count // 100 + 1)
        own.proposal.set_value(logsumexp(some, axis=-1))
        weights = pt.special.softmax(density - own.proposal, axis=0)
        means = own.evaluate("weighted", lambda: (weights * own.points).sum(axis=0), rows)
        means = np.where(np.isfinite(means), means, rough)
        return means + (rough - means).mean(axis=1, keepdims=True)
