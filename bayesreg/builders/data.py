"""How numbers and rows enter a PyMC model, and how new rows replace them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.blocks import Values
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.design.terms.base import Term
from bayesreg.errors import InputError

type Tensor = Any
type Reader = Callable[[Rows], np.ndarray]

READERS: dict[str, Reader] = {
    "offset": lambda rows: np.zeros(len(rows)) if rows.offset is None else rows.offset,
    "weights": lambda rows: np.ones(len(rows)) if rows.weights is None else rows.weights,
}


def constant(value: Any) -> Tensor:
    return pt.as_tensor(np.asarray(value))


def shared(value: Any) -> Tensor:
    """As `constant`, so that one compilation serves other values and sizes."""
    return pytensor.shared(np.array(value, order="C"))


def dimension(name: str, labels: Sequence[Any]) -> str:
    """Add it to the model in context, under a longer name if this one has other labels."""
    model, labels = pm.modelcontext(None), tuple(labels)
    while model.coords.get(name, labels) != labels:
        name = f"{model.name.rpartition('::')[2] or 'other'}_{name}"
    model.add_coord(name, labels)
    return name


def row_data(name: str, design: Design, read: Reader, *dims: str) -> Tensor:
    """A `pm.Data` that remembers how it is read from rows of `design`."""
    data = pm.Data(name, read(design.rows), dims=dims)
    data.tag.source = design, read
    return data


def sources(model: pm.Model) -> dict[Tensor, tuple[Design, Reader]]:
    return {data: data.tag.source for data in model.data_vars if hasattr(data.tag, "source")}


def add_eta(design: Design, variables: Values, *, of_noise: bool = False) -> Tensor:
    """The linear predictor, or that of log σε, with the data that it reads."""
    own, obs = (design.noise or design) if of_noise else design, dimension("obs", design.index)

    def data(name: str, read: Callable[..., np.ndarray], *dims: str) -> Tensor:
        return row_data(name, design, lambda it: read(it.noise if of_noise else it), obs, *dims)

    features = dimension(f"{own.prefix}feature", own.features)
    X = data(f"{own.prefix}X_std", lambda rows: own.scaling.apply(rows.basis), features)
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
    return eta if own.offset is None else eta + data("offset", READERS["offset"])


def _values(term: Term, rows: Rows) -> np.ndarray:
    if term.name in rows.terms:
        return rows.terms[term.name].values
    return np.zeros((len(rows), len([*term.coords.values()][-1])))


def _levels(term: Term, rows: Rows) -> np.ndarray:
    codes = rows.terms[term.name].codes if term.name in rows.terms else np.zeros(len(rows), int)
    if codes is None or (codes < 0).any():
        raise InputError(
            f"Some rows have a new level in {term.name}, which the PyMC model has no effect for. "
            "Use Fit.predict of a built-in fit, or groups=False for the population."
        )
    return codes


def set_rows(model: pm.Model, new: Any, **options: Any) -> None:
    """Put the rows of a table, in your own units, into a model that the builders made.

    It is then ready for `pm.sample_posterior_predictive(draws, predictions=True)`.
    options: `weights` and `offset` as for `Fit.predict`, and `groups=False` for the population.
    """
    if not (found := sources(model)):
        raise InputError("set_rows needs a model from build_model or with a linear_predictor.")
    designs = dict.fromkeys(design for design, _ in found.values())
    chunks = {design: list(design.new_rows(new, **options)) for design in designs}
    if not all(rows.complete.all() for parts in chunks.values() for rows in parts):
        raise InputError("Some of the new rows have missing values. Fill them, or drop the rows.")
    # All is read first, so that a refusal leaves the model as it was.
    values = [np.concatenate([*map(read, chunks[design])]) for design, read in found.values()]
    for (data, (design, _)), own in zip(found.items(), values, strict=True):
        first, *others = (rows.index for rows in chunks[design])
        _set_data(model, data.name, own, first.append(others))


def on_training_rows(model: pm.Model, design: Design) -> pm.Model:
    """A copy with the rows that `set_rows` may have replaced, and `design` for an equal one."""
    model = model.copy()
    for data, (own, read) in sources(model).items():
        same = own.formula == design.formula and np.array_equal(own.X, design.X)
        data.tag.source = design if same else own, read
        _set_data(model, data.name, read(own.rows), own.index)
    return model


def _set_data(model: pm.Model, name: str, values: np.ndarray, index: Any) -> None:
    model.set_data(name, values, coords={model.named_vars_to_dims[name][0]: index})
