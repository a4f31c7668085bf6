"""Loading `build(design) -> pm.Model` from a file, and checking the model that it returns."""

import inspect
import runpy
import traceback
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bayesreg.design.design import Design
from bayesreg.engines.nuts.chains import interpreted
from bayesreg.errors import InputError, listing

type Build = Callable[[Design], pm.Model]
type ModelSource = Build | str | PathLike[str]


def load_model_file(path: str | PathLike[str]) -> Build:
    """Run the Python file at `path`, and return its function `build`."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}. Give a Python file that defines build.")
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(f"The model file {path} failed{_explain(error, str(path))}") from error
    if not callable(names.get("build")):
        raise InputError(
            f"{path} has no function build. Define build(design) to return a pm.Model."
        )
    return names["build"]


def checked_model(source: ModelSource, design: Design) -> pm.Model:
    """The user's model for `design`, if it is one that NUTS can sample and criteria can score."""
    build = load_model_file(source) if isinstance(source, str | PathLike) else source
    if isinstance(build, pm.Model) or not callable(build):
        raise InputError(
            f"model= got a {type(build).__name__}. Give a function build(design) that returns a "
            "pm.Model, or the path of a file that defines one."
        )
    try:
        model = build(design)
    except InputError:
        raise
    except Exception as error:
        file = inspect.getsourcefile(build) if inspect.isfunction(build) else None
        raise InputError(f"build(design) failed{_explain(error, file)}") from error
    if not isinstance(model, pm.Model):
        raise InputError(
            f"build(design) returned {type(model).__name__}. End it with `return model`."
        )
    with interpreted():
        _check_observed(model, design)
        _check_parameters(model, design)
    return model


def coefficient_names(model: pm.Model) -> dict[str, str]:
    """Our names for the model's variables that multiply `design.X`, by the model's own."""
    ours = ("intercept_std", "w_std")
    own = ours if any(name in model for name in ours) else ("intercept", "w")
    unobserved = {variable.name for variable in model.unobserved_RVs}
    pairs = zip(map(model.name_for, own), ours, strict=True)
    return {name: to for name, to in pairs if name in unobserved}


def _explain(error: Exception, file: str | None) -> str:
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
    where = f" at line {lines[-1]}" if lines else ""
    return f"{where}: {type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _check_observed(model: pm.Model, design: Design) -> None:
    if len(model.observed_RVs) != 1:
        found = listing(rv.name for rv in model.observed_RVs) or "none"
        raise InputError(
            f"The model must have one observed variable, with observed=design.y. It has: {found}."
        )
    (y,) = model.observed_RVs
    if not np.array_equal(model.rvs_to_values[y].eval(), design.y):
        raise InputError(
            f"{y.name!r} does not observe design.y, so its criteria could not be compared with "
            "other fits. Pass observed=design.y, and transform the response in the formula."
        )
    used = {model.name_of(variable.name or "") for variable in ancestors([y])}
    for name in ("offset", "weights"):
        if getattr(design, name) is not None and name not in used:
            raise InputError(
                f"The design has {name}, but the model does not use them. Add "
                f'pm.Data("{name}", design.{name}, dims="obs") to the likelihood.'
            )


def _check_parameters(model: pm.Model, design: Design) -> None:
    if not model.free_RVs:
        raise InputError("The model has nothing to learn. Give its weights a prior.")
    try:
        start = model.initial_point(0)
        terms = model.point_logps(start)
    except (ValueError, AssertionError, IndexError) as error:
        raise InputError(
            f"The model's density cannot be computed{_explain(error, None)}"
        ) from error
    if bad := [name for name, value in terms.items() if not np.isfinite(value)]:
        raise InputError(
            f"The density of {listing(bad)} is not finite at the starting point. Check that scales "
            "are positive and that the response lies in the likelihood's support."
        )
    for name, ours in coefficient_names(model).items():
        (value,) = model.replace_rvs_by_values([model[name]])
        shape = model.compile_fn(value, inputs=model.value_vars, on_unused_input="ignore")(
            start
        ).shape
        if shape != (wanted := (design.p,) if ours == "w_std" else ()):
            raise InputError(
                f"{name!r} has shape {shape}, but is read as the coefficient of design.X and so "
                f"needs shape {wanted}. Give it that shape, or another name."
            )
