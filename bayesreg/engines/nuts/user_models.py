"""Sampling a user's own PyMC model, so that it scores and predicts like any other fit."""

import dataclasses
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm

from bayesreg.builders.data import on_training_rows
from bayesreg.design.design import Design
from bayesreg.engines import NUTS
from bayesreg.engines.nuts.chains import compile_model, run_chains, run_compound
from bayesreg.engines.nuts.model_files import ModelSource, checked_model
from bayesreg.engines.nuts.observed import Observed, OwnLikelihood
from bayesreg.engines.repair import Refitter
from bayesreg.engines.sampled import Arrays, SampledPosterior, join_chains
from bayesreg.errors import InputError, listing
from bayesreg.posterior import PlugIn, Pointwise

_LEFT_OUT = "bayesreg_left_out"
_TUNE = 500


def sample_user_model(
    design: Design, source: ModelSource, engine: NUTS, seed: int, *, progress: bool
) -> SampledPosterior:
    engine.require_room(design.p + 30)
    model = checked_model(source, design)
    observed = Observed(model, design)
    names, rng = [it.name for it in observed.stored.values()], np.random.default_rng(seed)
    per_row = sum(observed.stored[name].ndim > 0 for name in observed.by_row)
    engine.require_room(design.n * per_row)
    if model.discrete_value_vars:
        found, stats = run_compound(model, names, engine, rng, tune=_TUNE, progress=progress)
    else:
        compiled = compile_model(model, names)
        found, stats = run_chains(compiled, names, engine, rng, tune=_TUNE, progress=progress)
    return user_posterior(model, observed, found, stats, engine, seed, progress=progress)


def user_posterior(
    model: pm.Model,
    observed: Observed,
    found: Arrays,
    stats: Arrays,
    engine: NUTS,
    seed: int,
    *,
    progress: bool = False,
) -> SampledPosterior:
    """From draws of the model's variables, by their names in it."""
    design, refitter = observed.design, None
    variables = {name: found[it.name] for name, it in observed.stored.items()}
    draws = join_chains(variables)
    if not model.discrete_value_vars:
        without_row = cache(partial(_compile_without_row, model, observed))
        refit = partial(_refit, without_row, observed, draws, engine, seed)
        refitter = Refitter(refit, engine.refits, progress)
    dims, coords = _labels(model, observed, draws)
    posterior = SampledPosterior(
        design=design,
        prior=None,
        response=observed.family(draws) or OwnLikelihood(observed, draws),
        own_discrete=not observed.rv.dtype.startswith("float"),
        variables=variables,
        stats=stats,
        dims=dims,
        coords=coords,
        refitter=refitter,
    )
    known: dict[str, Any] = {"plug_in": _plug_in(posterior, observed), "pymc": model}
    if not observed.is_pointwise:
        note = "The likelihood ties the rows together, so it has no criterion by row."
        none = np.full(design.n, np.nan)
        known |= {"loo": Pointwise(none, none, none, note), "waic": np.stack([none, none])}
    return dataclasses.replace(posterior, known=known)


def with_model(posterior: SampledPosterior, source: ModelSource | pm.Model) -> SampledPosterior:
    """A loaded posterior that can predict again, given the model from which it was sampled."""
    build = partial(on_training_rows, source) if isinstance(source, pm.Model) else source
    model = checked_model(build, posterior.design)
    observed = Observed(model, posterior.design)
    same = (
        observed.stored.keys() - observed.by_row
        <= posterior.variables.keys()
        <= observed.stored.keys()
    )
    if not same or not np.allclose(
        _at_mean(posterior, observed), posterior.plug_in().log_likelihood, equal_nan=True
    ):
        raise InputError(
            f"This is not the model that the fit came from, whose variables are "
            f"{listing(posterior.variables)}. Give that model as it was, or fit again."
        )
    response = posterior.family or OwnLikelihood(observed, posterior.flat)
    return dataclasses.replace(
        posterior, response=response, known=posterior.known | {"pymc": model}
    )


def _compile_without_row(model: pm.Model, observed: Observed) -> Any:
    """The model less the likelihood of one row. The row is data, so refits share the code."""
    with model.copy() as copy:
        (terms,) = copy.logp(copy.observed_RVs, sum=False)
        pm.Potential(f"{_LEFT_OUT}_term", -terms[pm.Data(_LEFT_OUT, np.array(0))])
    return compile_model(copy, [it.name for it in observed.parents.values()]), copy.name_for(
        _LEFT_OUT
    )


def _refit(
    without_row: Any, observed: Observed, fitted: Arrays, engine: NUTS, seed: int, row: int
) -> tuple[np.ndarray, np.ndarray]:
    (compiled, key), rng = without_row(), np.random.default_rng([seed, row + 1])
    names = [it.name for it in observed.parents.values()]
    compiled = compiled.with_data(**{key: np.array(row)})
    found, _ = run_chains(compiled, names, engine, rng, tune=_TUNE, progress=False)
    refitted = join_chains(dict(zip(observed.parents, found.values(), strict=True)))
    own, without = (observed.log_density(it, keep=slice(row, row + 1)) for it in (fitted, refitted))
    return own[0], without[0]


def _labels(
    model: pm.Model, observed: Observed, draws: Arrays
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """A name for every axis of every variable, and labels along it."""
    dims, coords = {}, {}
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


def _at_mean(posterior: SampledPosterior, observed: Observed) -> np.ndarray:
    draws = {name: posterior.flat[name] for name in observed.parents}
    if not observed.is_pointwise or any(it.dtype.kind != "f" for it in draws.values()):
        return np.full(posterior.design.n, np.nan)
    mean = {name: values.mean(axis=0, keepdims=True) for name, values in draws.items()}
    return observed.log_density(mean)[:, 0]


def _plug_in(posterior: SampledPosterior, observed: Observed) -> PlugIn:
    """The log-likelihood at the posterior mean, with the effective parameters of DIC."""
    terms, y = _at_mean(posterior, observed), posterior.design.y
    blocks = posterior.blocks(posterior.design.rows)
    average = sum(at.log_density(y[block, None]).mean(axis=1).sum() for block, at in blocks)
    count = float(2 * (terms.sum() - average))
    if not count > 0:
        note = "DIC is undefined: the posterior mean is no good estimate for this model. Use LOO."
        return PlugIn(terms, np.nan, np.nan, note)
    family = posterior.family.parameters if posterior.family else {}
    return PlugIn(terms, count - len(family.keys() & posterior.variables.keys()), count)
