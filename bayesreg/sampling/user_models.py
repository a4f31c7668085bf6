"""Sampling a user's own PyMC model, so that it scores and predicts like any other fit."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayesreg.answers import PlugIn
from bayesreg.data.design import Design
from bayesreg.engines import NUTS
from bayesreg.errors import InputError, listing
from bayesreg.sampling.chains import compile_model, run_chains
from bayesreg.sampling.model_files import ModelSource, checked_model
from bayesreg.sampling.observed import Observed, OwnLikelihood
from bayesreg.sampling.posterior import Arrays, SampledPosterior, join_chains
from bayesreg.sampling.repair import Refitter
from bayesreg.sampling.responses import training_rows

_LEFT_OUT = "bayesreg_left_out"
_TUNE = 500


def sample_user_model(
    design: Design, source: ModelSource, engine: NUTS, entropy: int, *, progress: bool
) -> SampledPosterior:
    model = checked_model(source, design)
    observed = Observed(model, design)
    with model:
        # This term takes rows out of the likelihood, so that LOO can refit without compiling.
        terms = pm.logp(observed.rv, model.rvs_to_values[observed.rv], warn_rvs=False)
        pm.Potential(f"{_LEFT_OUT}_term", -pm.Data(_LEFT_OUT, np.zeros(design.n)) * terms)
    compiled = compile_model(model, [variable.name for variable in observed.stored.values()])
    variables, stats = _run(compiled, observed, engine, np.random.default_rng(entropy), progress)
    draws = join_chains(variables)
    family = observed.family(draws)
    dims, coords = _labels(model, observed, draws)
    posterior = SampledPosterior(
        design=design,
        prior=None,
        response=family or OwnLikelihood(observed, draws),
        own_discrete=not observed.rv.dtype.startswith("float"),
        variables=variables,
        stats=stats,
        dims=dims,
        coords=coords,
        refitter=Refitter(
            partial(_refit, compiled, observed, draws, engine, entropy), engine.refits, progress
        ),
    )
    return dataclasses.replace(posterior, known={"plug_in": _plug_in(posterior, observed)})


def with_model(posterior: SampledPosterior, source: ModelSource) -> SampledPosterior:
    """A loaded posterior that can predict again, given the model from which it was sampled."""
    observed = Observed(checked_model(source, posterior.design), posterior.design)
    same = observed.stored.keys() == posterior.variables.keys()
    if not same or not np.allclose(
        _at_mean(posterior, observed), posterior.plug_in().log_likelihood
    ):
        raise InputError(
            f"This is not the model that the fit came from, whose variables are "
            f"{listing(posterior.variables)}. Give that model as it was, or fit again."
        )
    return dataclasses.replace(
        posterior, response=posterior.family or OwnLikelihood(observed, posterior.flat)
    )


def _run(
    compiled: Any, observed: Observed, engine: NUTS, rng: np.random.Generator, progress: bool
) -> tuple[Arrays, Arrays]:
    names = [variable.name for variable in observed.stored.values()]
    draws, stats = run_chains(compiled, names, engine, rng, tune=_TUNE, progress=progress)
    return dict(zip(observed.stored, draws.values(), strict=True)), stats


def _refit(
    compiled: Any, observed: Observed, fitted: Arrays, engine: NUTS, entropy: int, row: int
) -> tuple[np.ndarray, np.ndarray]:
    without = compiled.with_data(**{_LEFT_OUT: np.arange(observed.design.n) == row})
    variables, _ = _run(without, observed, engine, np.random.default_rng([entropy, row + 1]), False)
    keep = slice(row, row + 1)
    return (
        observed.log_density(fitted, keep=keep)[0],
        observed.log_density(join_chains(variables), keep=keep)[0],
    )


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
        dims[name] = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(given)]
        for dim, size in zip(dims[name], shape, strict=True):
            coords[dim] = [str(label) for label in model.coords.get(dim) or range(size)]
    return dims, coords


def _at_mean(posterior: SampledPosterior, observed: Observed) -> np.ndarray:
    mean = {name: values.mean(axis=0, keepdims=True) for name, values in posterior.flat.items()}
    return observed.log_density(mean)[:, 0]


def _plug_in(posterior: SampledPosterior, observed: Observed) -> PlugIn:
    """The log-likelihood at the posterior mean, with the effective parameters of DIC."""
    terms, y = _at_mean(posterior, observed), posterior.design.y
    blocks = posterior.blocks(training_rows(posterior.design))
    average = sum(at.log_density(y[block, None]).mean(axis=1).sum() for block, at in blocks)
    count = float(2 * (terms.sum() - average))
    if not count > 0:
        note = "AIC is undefined: this model's posterior mean fits worse than its draws. Use LOO."
        return PlugIn(terms, np.nan, np.nan, note)
    family = posterior.family.parameters if posterior.family else {}
    return PlugIn(terms, count - len(family.keys() & posterior.variables.keys()), count)
