"""A user's own PyMC model: loaded, checked and sampled, to score and predict like any other fit."""

import inspect
import runpy
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.traversal import ancestors, graph_inputs

from bayesreg.builders.data import Tensor, on_training_rows, sources
from bayesreg.design.design import Design
from bayesreg.engines import NUTS
from bayesreg.engines.nuts.chains import interpreted, read_draws, run_chains
from bayesreg.engines.nuts.compiled import compile_natively
from bayesreg.engines.nuts.observed import Observed, coefficient_names
from bayesreg.engines.repair import Refitter
from bayesreg.engines.sampled import Arrays, SampledPosterior, join_chains
from bayesreg.engines.sampled_state import Found
from bayesreg.errors import InputError, listing
from bayesreg.posterior import PlugIn, Pointwise

type ModelSource = Callable[[Design], pm.Model] | str | PathLike[str]

_LEFT_OUT = "bayesreg_left_out"
_TUNE = 500


def checked_model(source: ModelSource, design: Design) -> pm.Model:
    """The user's model for `design`, if it is one that NUTS can sample and criteria can score."""
    build = _load(str(source)) if isinstance(source, str | PathLike) else source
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
        raise _failure("build(design) failed", error, file) from error
    if not isinstance(model, pm.Model):
        kind = type(model).__name__
        raise InputError(f"build(design) returned {kind}. End it with `return model`.")
    with interpreted():
        _check_observed(model, design)
        _check_parameters(model, design)
    return model


def _load(path: str) -> Callable[[Design], pm.Model]:
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}. Give a Python file that defines build.")
    try:
        build = runpy.run_path(path).get("build")
    except Exception as error:
        raise _failure(f"The model file {path} failed", error, path) from error
    if callable(build):
        return build
    raise InputError(f"{path} has no function build. Define build(design) to return a pm.Model.")


def _failure(what: str, error: Exception, file: str | None = None) -> InputError:
    lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == file]
    where, message = f" at line {lines[-1]}" if lines else "", str(error).partition("\n")[0]
    return InputError(f"{what}{where}: {type(error).__name__}: {message}")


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
    if not design.is_plain and not _reads_more_than_columns(y, design):
        raise InputError(
            "The design has smooth or group terms or noise=, but the model reads only its plain "
            "columns. Leave those out, or build on bayesreg.builders.linear_predictor(design)."
        )


def _reads_more_than_columns(y: Tensor, design: Design) -> bool:
    leaves = (it for it in graph_inputs([y]) if getattr(it, "ndim", 0))
    by_row = [it for leaf in leaves if design.n in (it := leaf.eval(mode="FAST_COMPILE")).shape]
    plain: Any = design.X, design.X.T, design.weights, design.offset
    return not all(any(np.array_equal(it, each) for each in plain) for it in by_row)


def _check_parameters(model: pm.Model, design: Design) -> None:
    if not model.free_RVs:
        raise InputError("The model has nothing to learn. Give its weights a prior.")
    try:
        start = model.initial_point(0)
        terms = model.point_logps(start)
    except (ValueError, AssertionError, IndexError) as error:
        raise _failure("The model's density cannot be computed", error) from error
    if bad := [name for name, value in terms.items() if not np.isfinite(value)]:
        raise InputError(
            f"The density of {listing(bad)} is not finite at the starting point. Check that scales "
            "are positive and that the response lies in the likelihood's support."
        )
    for name, ours in coefficient_names(model).items():
        (value,) = model.replace_rvs_by_values([model[name]])
        evaluate = model.compile_fn(value, inputs=model.value_vars, on_unused_input="ignore")
        if (shape := evaluate(start).shape) != (wanted := (design.p,) if ours == "w_std" else ()):
            raise InputError(
                f"{name!r} has shape {shape}, but is read as the coefficient of design.X and so "
                f"needs shape {wanted}. Give it that shape, or another name."
            )


def sample_user_model(
    design: Design, source: ModelSource, engine: NUTS, seed: int, progress: bool
) -> SampledPosterior:
    engine.require_room(design.p + 30)
    model = checked_model(source, design)
    observed = Observed(model, design)
    engine.require_room(design.n * sum(model[name].ndim > 0 for name in observed.by_row))
    names, rng, tune = _names(observed.stored), np.random.default_rng(seed), engine.tune or _TUNE
    if model.discrete_value_vars:  # only PyMC's own samplers can move those
        tree = pm.sample(
            engine.draws,
            tune=tune,
            chains=engine.chains,
            cores=1,
            model=model,
            random_seed=rng,
            progressbar=progress,
            quiet=not progress,
            compute_convergence_checks=False,
        )
        variables, stats = read_draws(tree, names)
        if stats["diverging"].shape != (engine.chains, engine.draws):
            raise KeyboardInterrupt
    else:
        compiled = compile_natively(model, [*names.values()])
        variables, stats = run_chains(compiled, names, engine, rng, progress, tune=tune)
    return _posterior(observed, variables, stats, engine, seed, progress)


def given_draws(model: pm.Model, tree: Any, design: Design | None, seed: int) -> SampledPosterior:
    """From what `pm.sample` returned. The design is by default that of the builders."""
    design = design or next((own for own, _ in sources(model).values()), None)
    if not isinstance(design, Design):
        raise InputError("Give the Design whose X and y the model uses, as the third argument.")
    observed = Observed(checked_model(partial(on_training_rows, model), design), design)
    variables, stats = read_draws(tree, _names(observed.stored))
    chains, count = stats["diverging"].shape
    return _posterior(observed, variables, stats, NUTS(count, chains), seed, False)


def with_model(posterior: SampledPosterior, source: ModelSource | pm.Model) -> SampledPosterior:
    """A loaded posterior that can predict again, given the model from which it was sampled."""
    build = partial(on_training_rows, source) if isinstance(source, pm.Model) else source
    observed = Observed(checked_model(build, posterior.design), posterior.design)
    names, saved = observed.stored.keys(), posterior.plug_in().log_likelihood
    same_names = names - observed.by_row <= posterior.variables.keys() <= names
    if not (same_names and np.allclose(_at_mean(observed, posterior.flat), saved, equal_nan=True)):
        raise InputError(
            f"This is not the model that the fit came from, whose variables are "
            f"{listing(posterior.variables)}. Give that model as it was, or fit again."
        )
    response = posterior.family or observed.likelihood(posterior.flat)
    return replace(posterior, response=response, own_model=observed.model)


def _names(variables: dict[str, Tensor]) -> dict[str, str]:
    return {ours: it.name for ours, it in variables.items()}


def _posterior(
    observed: Observed, variables: Arrays, stats: Arrays, engine: NUTS, seed: int, progress: bool
) -> SampledPosterior:
    model, design, draws = observed.model, observed.design, join_chains(variables)
    dims, coords = _labels(observed, draws)
    refitter = Refitter(_refits(observed, draws, engine, seed), engine.refits, progress)
    posterior = SampledPosterior(
        design=design,
        prior=None,
        response=observed.family(draws) or observed.likelihood(draws),
        own_model=model,
        own_discrete=not observed.rv.dtype.startswith("float"),
        variables=variables,
        stats=stats,
        dims=dims,
        coords=coords,
        refitter=None if model.discrete_value_vars else refitter,
    )
    found = Found(_plug_in(posterior, observed))
    if not observed.is_pointwise:
        note = "The likelihood ties the rows together, so it has no criterion by row."
        none = np.full(design.n, np.nan)
        found = replace(found, loo=Pointwise(none, none, none, note), waic=np.stack([none, none]))
    return replace(posterior, found=found)


def _refits(observed: Observed, fitted: Arrays, engine: NUTS, seed: int) -> Any:
    """`Refitter.run`. The row that is left out is data, so all refits share one compilation."""
    names = _names(observed.parents)

    @cache
    def compiled() -> Any:
        with observed.model.copy() as copy:
            (terms,) = copy.logp(copy.observed_RVs, sum=False)
            pm.Potential(f"{_LEFT_OUT}_term", -terms[pm.Data(_LEFT_OUT, np.array(0))])
        return compile_natively(copy, [*names.values()])

    def run(row: int) -> tuple[np.ndarray, ...]:
        without = compiled().with_data(**{observed.model.name_for(_LEFT_OUT): np.array(row)})
        rng = np.random.default_rng([seed, row + 1])
        found, _ = run_chains(without, names, engine, rng, False, tune=engine.tune or _TUNE)
        return tuple(observed.log_density(it, only=row) for it in (fitted, join_chains(found)))

    return run


def _labels(observed: Observed, draws: Arrays) -> tuple[dict[str, list[str]], ...]:
    """A name for every axis of every variable, and labels along it."""
    model, dims, coords = observed.model, {}, {}
    for name, variable in observed.stored.items():
        shape = draws[name].shape[1:]
        given = model.named_vars_to_dims.get(variable.name) or [None] * len(shape)
        if name == "w_std":
            given = ["feature"]
        elif name in observed.by_row and shape[:1] == (observed.design.n,) and not given[0]:
            given = ["obs", *given[1:]]
        dims[name] = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]
        for dim, size in zip(dims[name], shape, strict=True):
            if dim != "obs":
                coords[dim] = [str(label) for label in model.coords.get(dim) or range(size)]
    return dims, coords


def _at_mean(observed: Observed, draws: Arrays) -> np.ndarray:
    """Each row's log-likelihood at the posterior mean, or NaN where that has no meaning."""
    if not observed.is_pointwise or any(draws[k].dtype.kind != "f" for k in observed.parents):
        return np.full(observed.design.n, np.nan)
    mean = {name: draws[name].mean(axis=0, keepdims=True) for name in observed.parents}
    return observed.log_density(mean)[:, 0]


def _plug_in(posterior: SampledPosterior, observed: Observed) -> PlugIn:
    """The log-likelihood at the posterior mean, with the effective parameters of DIC."""
    terms, y = _at_mean(observed, posterior.flat), posterior.design.y
    blocks = posterior.blocks(posterior.design.rows)
    average = sum(at.log_density(y[block, None]).mean(axis=1).sum() for block, at in blocks)
    count = float(2 * (terms.sum() - average))
    if not count > 0:
        note = "DIC is undefined: the posterior mean is no good estimate for this model. Use LOO."
        return PlugIn(terms, np.nan, np.nan, note)
    family = posterior.family.parameters if posterior.family else {}
    return PlugIn(terms, count - len(family.keys() & posterior.variables.keys()), count)


def user_prior_draws(
    posterior: SampledPosterior, model: pm.Model, count: int, rng: np.random.Generator
) -> SampledPosterior | None:
    """None if PyMC cannot draw from some part, such as `pm.Flat`, or would ignore a `Potential`."""
    if model.potentials:
        return None
    observed, variables = Observed(model, posterior.design), {}
    try:
        with interpreted():
            drawn = pm.draw([*observed.stored.values()], count, random_seed=rng)
    except NotImplementedError:
        return None
    for name, values in zip(observed.stored, drawn, strict=True):
        values = np.reshape(values, (1, count, *np.shape(values)[count > 1 :]))
        # What depends on the rows has another shape once the user has put others in the model.
        if name in posterior.variables and values.shape[2:] == posterior.variables[name].shape[2:]:
            variables[name] = values
    response = posterior.family or observed.likelihood(join_chains(variables))
    return replace(posterior, variables=variables, response=response, stats={}, found=Found())


def user_log_prior(model: pm.Model, design: Design, draws: Arrays) -> Arrays:
    """By each free variable's name in the fit, for draws along the first axis."""
    plain = remove_value_transforms(model)
    free = {k: it for k, it in Observed(plain, design).stored.items() if it in plain.free_RVs}
    if len(free.keys() & draws.keys()) < len(plain.free_RVs):
        return {}
    with interpreted():
        density = plain.compile_logp([*free.values()], sum=False)
    count = len(next(iter(draws.values())))
    terms = [density({it.name: draws[k][j] for k, it in free.items()}) for j in range(count)]
    return {name: np.stack([it[k] for it in terms]) for k, name in enumerate(free)}
