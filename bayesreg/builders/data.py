"""How numbers and rows enter a PyMC model, and how new rows replace them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.errors import InputError

type Tensor = Any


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


@dataclass(frozen=True)
class Source:
    """Where a `pm.Data` comes from: `read` takes it from rows of `design`."""

    design: Design
    read: Callable[[Rows], np.ndarray]


def row_data(name: str, design: Design, read: Callable[[Rows], np.ndarray], *dims: str) -> Tensor:
    data = pm.Data(name, read(design.rows), dims=dims)
    data.tag.source = Source(design, read)
    return data


def sources(model: pm.Model) -> dict[Tensor, Source]:
    return {data: data.tag.source for data in model.data_vars if hasattr(data.tag, "source")}


def set_rows(model: pm.Model, new: Any, **options: Any) -> None:
    """Put the rows of a table, in your own units, into a model that the builders made.

    It is then ready for `pm.sample_posterior_predictive(draws, predictions=True)`.
    options: `weights` and `offset` as for `Fit.predict`, and `groups=False` for the population.
    """
    if not (found := sources(model)):
        raise InputError("set_rows needs a model from build_model or with a linear_predictor.")
    designs = dict.fromkeys(source.design for source in found.values())
    chunks = {design: list(design.new_rows(new, **options)) for design in designs}
    updates = []
    for data, source in found.items():
        first, *others = parts = chunks[source.design]
        if not all(rows.complete.all() for rows in parts):
            raise InputError(
                "Some of the new rows have missing values. Fill them, or drop the rows."
            )
        labels = {
            model.named_vars_to_dims[data.name][0]: first.index.append([it.index for it in others])
        }
        updates.append((data.name, np.concatenate([*map(source.read, parts)]), labels))
    for name, values, labels in updates:
        model.set_data(name, values, coords=labels)


def on_training_rows(model: pm.Model, design: Design) -> pm.Model:
    """A copy with the rows that `set_rows` may have replaced, and `design` for an equal one."""
    model = model.copy()
    for data, source in sources(model).items():
        own = source.design
        same = own.formula == design.formula and np.array_equal(own.X, design.X)
        data.tag.source = Source(design if same else own, source.read)
        labels = {model.named_vars_to_dims[data.name][0]: own.index}
        model.set_data(data.name, source.read(own.rows), coords=labels)
    return model
