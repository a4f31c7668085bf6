"""The models that a user lists: their names, and designs on the rows that they all can use."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.design.assembly import complete_rows
from bayesreg.design.columns import Columns, as_table, is_frame, quoted, show
from bayesreg.design.design import Design
from bayesreg.design.samples import describe_gaps, row_values
from bayesreg.errors import InputError, warn
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.fit import Fit

_ROW_OPTIONS = ("weights", "counts", "offset")
_DESIGN_OPTIONS = list(inspect.signature(Design.from_formula).parameters)[2:]
_MISPLACED = {
    "groups": "Give it to the folds, as in folds=KFold(5, groups=...).",
    "time": "Give it to the folds, as in folds=ForwardInTime(5, time=...).",
    "repeats": "Give it to the folds, as in folds=KFold(10, repeats=...).",
}
_EXAMPLE = (
    'Give formulas, designs or fits, in a list such as ["y ~ x", "y ~ x + z"] or a dict such as '
    '{"small": fit_a, "full": fit_b}.'
)


def named(models: Any, least: int = 1) -> dict[str, Any]:
    """One model, a list or a dict, by name. Those without one are called by their formulas."""
    if isinstance(models, Mapping):
        found = {str(name): model for name, model in models.items()}
        if len(found) < len(models):
            raise InputError(f"Two of the names {list(models)} read the same. Rename one.")
    else:
        several = isinstance(models, Iterable) and not isinstance(models, str)
        if is_frame(models) or getattr(models, "ndim", 0) > 1:
            raise InputError(f"The models come first, and then the table. {_EXAMPLE}")
        found = {}
        for count, model in enumerate(models if several else [models], 1):
            design = getattr(model, "design", model)
            formula = model if isinstance(model, str) else getattr(design, "formula", None)
            name = " ".join(formula.split()) if formula else f"model {count}"
            found[f"{name} ({count})" if name in found else name] = model
    if len(found) < least:
        raise InputError(f"This needs {least} or more models, not {len(found)}. {_EXAMPLE}")
    return found


def design_of(name: str, model: Any) -> Design:
    """The design of a fit, or the design itself, if it holds its rows and has one response."""
    design = model.design if isinstance(model, Fit | RidgeFit) else model
    if getattr(design, "streamed", False):
        raise InputError(
            f"{show(name)} was streamed, so it holds no rows to pair with another model's or to "
            "divide into folds. Read its criteria(), or fit it in memory."
        )
    if not isinstance(design, Design):
        raise InputError(f"{show(name)} is a {type(model).__name__}, not a model. {_EXAMPLE}")
    if design.y.ndim != 1:
        raise InputError(f"{show(name)} has {design.y.shape[1]} responses. Give it one.")
    return design


def settings_of(names: Sequence[str], **given: Any) -> dict[str, dict[str, Any]]:
    """For each of the models that can take them, the settings given to all or to it by name."""
    found: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in given.items():
        if value is not None and not names:
            raise InputError(f"The models are fitted already, so none can take {key}=.")
        for name, own in (
            value if isinstance(value, Mapping) else dict.fromkeys(names, value)
        ).items():
            if str(name) not in found:
                raise InputError(f"{key}= names {show(name)}. Only {quoted(names)} can take it.")
            found[str(name)][key] = own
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
    for key in options.keys() - _DESIGN_OPTIONS:
        remedy = _MISPLACED.get(key, f"Formulas take {', '.join(_DESIGN_OPTIONS)}.")
        raise InputError(f"There is no option {key}= here. {remedy}")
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
    noise = settings_of(list(formulas), noise=options.pop("noise", None))
    keep, used = _common_rows(formulas, table, given, noise), table
    if not keep.all():
        used = table[keep]
        for key, source in given.items():
            if not isinstance(source, str):
                options[key] = np.asarray(row_values(source, key, table, table.index))[keep]
    made = dict(models)
    for name, formula in formulas.items():
        with blaming(show(name)):
            design = Design.from_formula(formula, used, **options, **noise[name])
        if used is not table:
            positions = np.flatnonzero(keep)[design.positions]
            dropped = table.index[~keep].append(design.dropped)
            design = replace(design, positions=positions, dropped=dropped)
        made[name] = design
    if used is table:
        return made, ()
    read = dict.fromkeys(column for name in formulas for column in made[name].table)
    gaps = {name: int(gap.sum()) for name, gap in Columns(table[list(read)]).gaps().items()}
    note = (
        f"All models use the same {keep.sum():,} rows: {(~keep).sum():,} of {len(keep):,} were "
        f"dropped for missing values ({describe_gaps(gaps)}). To keep them, fill the gaps or leave "
        "those columns out."
    )
    warn(note)
    return made, (note,)


def _common_rows(
    formulas: Mapping[str, str], table: Any, given: Mapping[str, Any], noise: Mapping[str, Any]
) -> np.ndarray:
    """A mask of the rows that every formula can use. A lone formula drops its own."""
    plain = all(kind.kind in "biuf" for kind in table.dtypes)
    if len(formulas) == 1 or (plain and not table.isna().to_numpy().any()):
        return np.ones(len(table), dtype=bool)
    masks = {}
    for name, formula in formulas.items():
        with blaming(show(name)):
            masks[name] = complete_rows(formula, table, **noise[name], **given)
    if not (keep := np.logical_and.reduce(list(masks.values()))).any():
        worst = min(masks, key=lambda name: masks[name].sum())
        raise InputError(
            f"No row is complete for every formula; {show(worst)} has the most missing values. "
            "Leave out the emptiest columns."
        )
    return keep
