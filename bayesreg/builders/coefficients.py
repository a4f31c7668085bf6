"""A predictor's coefficients as PyMC variables, and the linear predictor that they give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.blocks import Block, Hold, Values, noise_scale
from bayesreg.builders.coordinates import (
    ByLevel,
    Coordinates,
    Separate,
    Shifted,
    free_coordinates,
    intercept_moments,
    shrunk_coordinates,
)
from bayesreg.builders.data import Tensor, dimension, row_data
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.groups import GroupBlock
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.errors import InputError
from bayesreg.model.model import Model
from bayesreg.model.predictor import Predictor

# A transform, and the two tensors on which it depends.
type Placed = tuple[Coordinates | None, Tensor, Tensor]


@dataclass(frozen=True)
class Plain:
    """The coefficients as the textbook writes them. Subclasses add transforms for NUTS."""

    predictor: Predictor
    values: Values
    hold: Hold

    def of_block(self, block: Block, sd: Tensor) -> Placed:
        return None, sd, None

    def of_flat(self, at: np.ndarray, others: list[Tensor]) -> Placed:
        """For the unshrunk coefficients `at` these positions, given the `others` made so far."""
        return None, self.hold(0.0), self.hold(1.0)


@dataclass(frozen=True)
class Scaled(Plain):
    """Each coefficient scaled by its own `information` and prior SD, and the unshrunk centred."""

    center: np.ndarray
    information: np.ndarray

    def of_block(self, block: Block, sd: Tensor) -> Placed:
        own = self.information[self.predictor.places[block]].clip(0)
        if isinstance(block, GroupBlock):
            return ByLevel(self.hold(own.reshape(block.term.shape))), sd, pt.ones(())
        return Separate(self.hold(own)), sd, pt.ones(())

    def of_flat(self, at: np.ndarray, others: list[Tensor]) -> Placed:
        return Shifted(), self.hold(self.center[at]), self.hold(self.information[at] ** -0.5)


@dataclass(frozen=True)
class Whitened(Plain):
    """For plain columns: standard normal under `quadratic`, whatever the scales.

    `noise` is a number that stands in for σε, and then the intercept ignores the weights. That
    costs NUTS little if rows are many, and keeps the transforms out of the model's graph.
    """

    model: Model
    quadratic: Quadratic
    noise: float | None

    @property
    def _noise(self) -> Tensor:
        return (
            pt.as_tensor(noise_scale(self.values)) if self.noise is None else self.hold(self.noise)
        )

    def of_block(self, block: Block, sd: Tensor) -> Placed:
        return shrunk_coordinates(self.model, self.quadratic, self.hold), sd, self._noise

    def of_flat(self, at: np.ndarray, others: list[Tensor]) -> Placed:
        if at.ndim:
            shrunk = others[0] if others else None
            return *free_coordinates(self.model, self.quadratic, shrunk, self.hold), self._noise
        weights = others[::-1] if self.noise is None else []
        prior = self.predictor.prior.intercept
        return Shifted(), *intercept_moments(self.quadratic, prior, weights, self._noise, self.hold)


def add_coefficients(form: Plain) -> dict[str, Tensor]:
    """The variables of `Predictor.positions`, added to the model in context."""
    predictor, design, hold = form.predictor, form.predictor.design, form.hold
    found, parts, first = {}, list[Tensor](), int(predictor.intercept)
    if predictor.plain is not None:
        parts.append(_shrunk(form, predictor.plain, *_weights(design, predictor.shrunk, "shrunk")))
    if len(predictor.free):
        at = first + np.arange(len(predictor.free))
        parts.append(_flat(form, at, parts, *_weights(design, predictor.free, "free")))
    if design.p:
        name = f"{design.prefix}w_std"
        if design.p in (len(predictor.shrunk), len(predictor.free)):
            found[name] = parts[0]
        else:
            order = np.full(design.p, -1)
            used = np.append(predictor.shrunk, predictor.free)
            order[used] = np.arange(len(used))
            w = pt.concatenate([*parts, pt.zeros(1)])[hold(order)]
            found[name] = pm.Deterministic(name, w, dims=_features(design))
    if first:
        found["intercept_std"] = _flat(form, np.array(0), parts, "intercept_std", ())
    for term, block in zip(design.smooths[::-1], predictor.blocks[::-1], strict=False):
        ((dim, labels),), name, k = term.coords.items(), term.variable, term.n_flat
        own = [_shrunk(form, block, f"{name}_curves", (dimension(f"{dim}_curve", labels[k:]),))]
        if k:
            at, lines = predictor.positions[name][:k], (dimension(f"{dim}_line", labels[:k]),)
            own.insert(0, _flat(form, at, [], f"{name}_lines", lines))
        found[name] = pm.Deterministic(name, pt.concatenate(own), dims=dimension(dim, labels))
    for group in predictor.groups:
        found[group.term.variable] = _effects(form, group)
    return found


def _features(design: Design) -> str:
    return dimension(f"{design.prefix}feature", design.features)


def _weights(design: Design, columns: np.ndarray, kind: str) -> tuple[str, tuple[str]]:
    """The name and dimension of the variable that holds the weights of `columns`."""
    if len(columns) == design.p:
        return f"{design.prefix}w_std", (_features(design),)
    dim = dimension(f"{design.prefix}{kind}_feature", [design.features[j] for j in columns])
    return f"{design.prefix}w_{kind}", (dim,)


def _shrunk(form: Plain, block: Block, name: str, dims: tuple[str]) -> Tensor:
    kind, factor = (pm.Normal, 1) if block.gaussian else (pm.Laplace, math.sqrt(0.5))
    placed = form.of_block(block, sd := pt.as_tensor(block.sd(form.values, form.hold)))
    if placed[0] is None:
        return kind(name, 0, factor * sd, dims=dims)
    return _custom(
        name, kind.__name__, lambda sd, size: kind.dist(0, factor * sd, size=size), placed, dims
    )


def _effects(form: Plain, block: GroupBlock) -> Tensor:
    dims = tuple(dimension(*pair) for pair in block.term.coords.items())
    placed = form.of_block(block, factor := block.factor(form.values, pt.stack))
    if placed[0] is None:
        return pm.MvNormal(block.term.variable, 0, chol=factor, dims=dims)

    def dist(factor: Tensor, size: Tensor) -> Tensor:
        return pt.dot(pm.Normal.dist(size=size), factor.T)

    def logp(value: Tensor, factor: Tensor, *_: Tensor) -> Tensor:
        # Written out for the few columns, this compiles many times faster than a solver.
        white = list[Tensor]()
        for j in range(block.term.shape[1]):
            earlier = sum(factor[j, i] * white[i] for i in range(j * block.term.correlated))
            white.append((value[:, j] - earlier) / factor[j, j])
        return pm.logp(pm.Normal.dist(), pt.stack(white, axis=1)) - pt.log(pt.diagonal(factor))

    name = "MvNormal" if block.term.correlated else "Normal"
    return _custom(block.term.variable, name, dist, placed, dims, logp)


def _flat(
    form: Plain, at: np.ndarray, others: list[Tensor], name: str, dims: tuple[str, ...]
) -> Tensor:
    """Its density is flat, unless it is an intercept with a prior. Draws take a stand-in."""
    center, sd = (it[at] for it in form.predictor.stand_in)
    placed = form.of_flat(at, others)

    def dist(_: Tensor, size: Tensor) -> Tensor:
        return pm.Normal.dist(center, sd, size=size)

    if at.ndim or form.predictor.prior.intercept is None:
        return _custom(name, "Flat", dist, placed, dims, lambda value, *_: pt.zeros_like(value))
    prior = pm.Normal.dist(form.hold(center), form.hold(sd))
    return _custom(name, "Normal", dist, placed, dims, lambda value, *_: pm.logp(prior, value))


def _custom(
    name: str,
    kind: str,
    dist: Callable[[Tensor, Tensor], Tensor],
    placed: Placed,
    dims: tuple[str, ...],
    logp: Callable[..., Tensor] | None = None,
) -> Tensor:
    """A PyMC transform sees only its variable's parameters, so what it needs becomes those."""
    coordinates, *given = placed
    lengths = pm.modelcontext(None).dim_lengths

    def start(rv: Tensor, size: Tensor, *given: Tensor) -> Tensor:
        zeros = pt.zeros(rv.shape)
        return zeros if coordinates is None else coordinates.backward(zeros, size, *given)

    return pm.CustomDist(
        name,
        *given,
        *(coordinates.held.values() if coordinates else ()),
        dist=lambda first, *others: dist(first, others[-1]),
        logp=logp or (lambda value, first, *_: pm.logp(dist(first, value.shape), value)),
        support_point=start,
        default_transform=coordinates,
        class_name=kind,
        dims=dims or None,
        shape=[lengths[dim] for dim in dims] or None,
    )


def add_eta(design: Design, variables: Values, *, of_noise: bool = False) -> Tensor:
    """The linear predictor, or that of log σε, with the data that it reads."""
    own, obs = (design.noise or design) if of_noise else design, dimension("obs", design.index)

    def data(name: str, read: Callable[[Rows], np.ndarray], *dims: str) -> Tensor:
        reader = (lambda rows: read(rows.noise)) if of_noise else read
        return row_data(name, design, reader, obs, *dims)

    X = data(f"{own.prefix}X_std", lambda rows: own.scaling.apply(rows.basis), _features(own))
    eta = X @ variables[f"{own.prefix}w_std"] if own.p else pt.zeros(X.shape[0])
    eta += variables.get(f"{own.prefix}intercept_std", 0)
    for term in own.penalized_terms:
        b, inner = variables[term.variable], term.variable[2:-1]
        *_, dim = pm.modelcontext(None).named_vars_to_dims[b.name]
        if b.ndim == 1:
            eta += data(f"basis({inner})", partial(_values, term), dim) @ b
        else:
            levels = b[data(f"level({inner})", partial(_levels, term))]
            eta += (data(f"Z({inner})", partial(_values, term), dim) * levels).sum(axis=1)
    return eta if own.offset is None else eta + data("offset", partial(or_else, "offset", 0.0))


def or_else(name: str, usual: float, rows: Rows) -> np.ndarray:
    """The rows' offset or weights."""
    given = getattr(rows, name)
    return np.full(len(rows), usual) if given is None else given


def _values(term: Term, rows: Rows) -> np.ndarray:
    if term.name in rows.terms:
        return rows.terms[term.name].values
    return np.zeros((len(rows), len([*term.coords.values()][-1])))


def _levels(term: Term, rows: Rows) -> np.ndarray:
    codes = rows.terms[term.name].codes if term.name in rows.terms else np.zeros(len(rows), int)
    assert codes is not None
    if (codes < 0).any():
        raise InputError(
            f"Some rows have a new level in {term.name}, which the PyMC model has no effect for. "
            "Use Fit.predict of a built-in fit, or groups=False for the population."
        )
    return codes
