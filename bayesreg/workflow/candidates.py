"""The models that a user lists: their names, and designs on the rows that they all can use."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.data.assembly import complete_rows
from bayesreg.data.columns import as_table, show
from bayesreg.data.design import Design
from bayesreg.data.samples import row_values
from bayesreg.errors import InputError, warn

_ROW_OPTIONS = ("weights", "counts", "offset")


def named(models: Any) -> dict[str, Any]:
    """Two or more models by name. Those in a list are called by their formulas."""
    if isinstance(models, Mapping):
        found = {str(name): model for name, model in models.items()}
        if len(found) < len(models):
            raise InputError(f"Two of the names {list(models)} read the same. Rename one.")
    elif isinstance(models, Iterable) and not isinstance(models, str):
        found = {}
        for count, model in enumerate(models, 1):
            design = getattr(model, "design", model)
            formula = model if isinstance(model, str) else getattr(design, "formula", None)
            name = " ".join(formula.split()) if formula else f"model {count}"
            found[f"{name} ({count})" if name in found else name] = model
    else:
        found = {"": models}
    if len(found) < 2:
        raise InputError(
            f"A choice needs two models or more, not {len(found)}. Give a list such as "
            '["y ~ x", "y ~ x + z"], or a dict such as {"small": fit_a, "full": fit_b}.'
        )
    return found


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Say which of several models or folds an `InputError` came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {where}: {error}") from None


def with_designs(
    models: Mapping[str, Any], table: Any, **options: Any
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The models with each formula made a design on the formulas' common rows, and notes."""
    formulas = {name: model for name, model in models.items() if isinstance(model, str)}
    if not formulas:
        if table is not None or options:
            extra = ", ".join(["a table"] * (table is not None) + list(options))
            raise InputError(f"None of the models is a formula, so nothing can use {extra}.")
        return dict(models), ()
    if table is None:
        raise InputError("Formulas need a table as the second argument.")
    table = as_table(table)
    given = {key: options[key] for key in _ROW_OPTIONS if options.get(key) is not None}
    masks = {}
    for name, formula in formulas.items():
        with blaming(show(name)):
            masks[name] = complete_rows([formula], table, **given)
    keep = np.logical_and.reduce(list(masks.values()))
    used, notes = table, []
    if len(formulas) > 1 and not keep.all():
        worst = min(masks, key=lambda name: masks[name].sum())
        if not keep.any():
            raise InputError(
                f"No row is complete for every formula; {show(worst)} has the most missing "
                "values. Leave out the emptiest columns."
            )
        notes.append(
            f"All models use the same {keep.sum():,} rows: {(~keep).sum():,} of {len(keep):,} were "
            f"dropped for missing values, {(~masks[worst]).sum():,} of them in the columns of "
            f"{show(worst)}. To keep them, fill the gaps or leave those columns out."
        )
        warn(notes[0])
        used = table[keep]
        for key, source in given.items():
            if not isinstance(source, str):
                options[key] = np.asarray(row_values(source, key, table, table.index))[keep]
    made = dict(models)
    for name, formula in formulas.items():
        with blaming(show(name)):
            design = Design.from_formula(formula, used, **options)
        if used is not table:
            positions = np.flatnonzero(keep)[design.positions]
            dropped = table.index[~keep].append(design.dropped)
            design = replace(design, positions=positions, dropped=dropped)
        made[name] = design
    return made, tuple(notes)
