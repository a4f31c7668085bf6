"""The likelihood of a user's model, read from its graph."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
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
from bayesreg.builders.data import READERS, Tensor, sources
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines.nuts.chains import interpreted
from bayesreg.engines.responses import Blocks, Simulated, linear_blocks
from bayesreg.engines.sampled import Arrays
from bayesreg.errors import InputError

type Graph = Callable[[], Tensor]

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


def coefficient_names(model: pm.Model) -> dict[str, str]:
    """Our names for the model's variables that multiply `design.X`, by the model's own."""
    ours = ("intercept_std", "w_std")
    own = ours if any(name in model for name in ours) else ("intercept", "w")
    unobserved = {variable.name for variable in model.unobserved_RVs}
    pairs = zip(map(model.name_for, own), ours, strict=True)
    return {name: to for name, to in pairs if name in unobserved}


class Observed:
    """The observed variable `rv`, and what it depends on. Draws have the names of `stored`.

    stored: the variables whose draws are kept, by their names in a fit.
    by_row: the names of those that are computed from the rows, and so differ for new ones.
    parents: of the others, those nearest to `rv`.
    readers: how each `pm.Data` is read from rows.
    """

    def __init__(self, model: pm.Model, design: Design) -> None:
        self.model, self.design = model, design
        (self.rv,) = model.observed_RVs
        self.is_pointwise = getattr(self.rv.owner.op, "ndim_supp", 0) == 0
        usual = READERS | {"X": lambda rows: design.scaling.apply(rows.basis)}
        data = model.data_vars
        self.readers = {model[k]: it for k, it in usual.items() if k in model and model[k] in data}
        self.readers |= {it: read for it, (own, read) in sources(model).items() if own is design}
        renamed, derived = coefficient_names(model), set()
        if model.name_for("w_std") in renamed:  # the fit derives `w` from that anyway
            derived = {model.name_for("w"), model.name_for("intercept")}
        named = [it for it in model.free_RVs + model.deterministics if it.name not in derived]
        self.stored = {renamed.get(it.name, it.name): it for it in named}
        self.by_row = {
            it.name
            for it in set(named) - set(model.free_RVs)
            if it.name not in renamed
            and self.readers.keys() & set(ancestors([it], blockers=model.free_RVs))
        }
        given = {name: it for name, it in self.stored.items() if name not in self.by_row}
        nearest = set(ancestors([self.rv], blockers=given.values()))
        self.parents = {name: it for name, it in given.items() if it in nearest}

    def log_density(self, draws: Arrays, rows: Rows | None = None, only: Any = ...) -> np.ndarray:
        """Shape (rows, draws), by default for the training rows. It is interpreted, so slow."""
        own = OwnLikelihood(self, draws, any_rows=rows is not None)
        with interpreted():
            return own.evaluate("density", lambda: pm.logp(own.rv, own.value)[only], rows)

    def family(self, draws: Arrays) -> families.Family | None:
        """The built-in family that gives the same likelihood around intercept + X w, if any."""
        design, node, few = self.design, self.rv.owner, _few(draws)
        twin = next((it[1:] for it in _TWINS if isinstance(node.op, it[0])), None)
        lacking = any(term.variable not in few for term in design.penalized_terms)
        if twin is None or lacking or (design.p and "w_std" not in few):
            return None
        kind, places = twin
        fixed = {}
        for name, place in places.items():
            parameter = node.op.dist_params(node)[place]
            if name not in few and set(self.stored.values()).isdisjoint(ancestors([parameter])):
                fixed[name] = float(parameter.eval(mode="FAST_COMPILE").flat[0])
            elif name not in few or few[name].ndim > 1:
                return None
        blocks = linear_blocks(design, guess := kind(**fixed), few, design.rows)
        with np.errstate(all="ignore"):
            terms = np.vstack([at.log_density(design.y[block, None]) for block, at in blocks])
        return guess if np.allclose(terms, self.log_density(few), rtol=1e-8) else None

    def follows_rows(self, draws: Arrays) -> bool:
        """Whether each row's likelihood depends on that row's data alone, through `pm.Data`."""
        few, some = _few(draws), np.arange(self.design.n)[:0:-1]
        try:
            terms, own = self.log_density(few, self.design.rows[some]), self.log_density(few)[some]
        except ValueError, AssertionError, IndexError, TypeError, NotImplementedError:
            return False
        return terms.shape == own.shape and np.allclose(terms, own, rtol=1e-8)

    def likelihood(self, draws: Arrays) -> OwnLikelihood:
        return OwnLikelihood(self, draws, any_rows=self.is_pointwise and self.follows_rows(draws))


def _few(draws: Arrays) -> Arrays:
    return {name: values[:: max(len(values) // 8, 1)] for name, values in draws.items()}


class OwnLikelihood:
    """The response's distribution under each draw, evaluated on a copy of the model's graph.

    In the copy `rv`, the parents are `inputs`. With `any_rows`, its data take any number of rows.
    """

    def __init__(self, observed: Observed, draws: Arrays, *, any_rows: bool) -> None:
        self.observed, self.draws, self.any_rows = observed, draws, any_rows
        self.count, rv = len(next(iter(draws.values()))), observed.rv
        self.value = pytensor.shared(observed.design.y.astype(rv.dtype))
        swaps = {it: it.type() for it in observed.parents.values()}
        self.inputs = [*swaps.values()]
        self.held = {data: pytensor.shared(data.get_value()) for data in observed.readers}
        if any_rows:
            rv, swaps = change_dist_size(rv, self.value.shape), swaps | self.held
            if isinstance(length := observed.model.dim_lengths.get("obs"), SharedVariable):
                swaps[length] = self.value.shape[0]
        self.rv = clone_replace(rv, swaps, rebuild_strict=False)
        self.points = pytensor.shared(np.zeros((1, 1), rv.dtype), shape=(None, None))
        self.proposal = pytensor.shared(np.zeros((1, 1)), shape=(None, None))
        self._compiled: dict[str, Any] = {}

    def blocks(self, rows: Rows) -> Blocks:
        if self.any_rows:
            for block in row_blocks(len(rows), self.count, cells=1 << 22):
                yield block, _OwnRows(self, rows[block], block.start)
        elif rows.basis is self.observed.design.basis:
            yield slice(0, len(rows)), _OwnRows(self, None, 0)
        else:
            raise InputError(
                "This model cannot predict, because its rows depend on more than their own data. "
                'Read the columns only through pm.Data("X", design.X, dims=("obs", "feature")). '
                "With several linear predictors, use set_rows and pm.sample_posterior_predictive."
            )

    def evaluate(
        self, name: str, graph: Graph, rows: Rows | None, seed: int | None = None, step: int = 1
    ) -> np.ndarray:
        """What `graph()` builds, at `rows` under every `step`-th draw, which is the last axis."""
        if name not in self._compiled:
            generators = list(collect_default_updates([output := graph()], inputs=self.inputs))
            # Numba cannot compile the generators that come from SciPy.
            with nullcontext() if seed is None else interpreted():
                function = pm.compile(self.inputs, output, on_unused_input="ignore")
            self._compiled[name] = function, generators
        function, generators = self._compiled[name]
        reseed_rngs(generators, seed)
        if rows is not None:
            y = np.zeros(len(rows)) if rows.y is None else rows.y
            self.value.set_value(y.astype(self.value.dtype))
            for data, held in self.held.items():
                held.set_value(self.observed.readers[data](rows).astype(held.dtype))
        parents = [self.draws[name] for name in self.observed.parents]
        draws = ([np.asarray(it[j]) for it in parents] for j in range(0, self.count, step))
        return np.stack([function(*draw).copy() for draw in draws], axis=-1, dtype=float)


@dataclass(frozen=True)
class _OwnRows(Simulated):
    """`rows` is None for the training rows of a likelihood that can take no others."""

    own: OwnLikelihood
    rows: Rows | None
    seed: int

    def log_density(self, y: np.ndarray) -> np.ndarray:
        own = self.own
        if not own.observed.is_pointwise:
            return np.full((len(y), own.count), np.nan)
        return own.evaluate("density", lambda: pm.logp(own.rv, own.value), self.rows)

    @cached_property
    def replicates(self) -> np.ndarray:
        return self._simulated("draw", lambda: self.own.rv)

    def _simulated(self, name: str, graph: Graph) -> np.ndarray:
        try:
            return self.own.evaluate(name, graph, self.rows, self.seed)
        except NotImplementedError as error:
            raise InputError(
                "This likelihood cannot be simulated, so it cannot predict. Give its CustomDist "
                "random= or dist=."
            ) from error

    def mean(self) -> np.ndarray:
        own = self.own

        def exact() -> Tensor:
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
