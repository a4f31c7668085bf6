"""The prior of a user's own model, through PyMC."""

from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from bayesreg.engines.nuts.chains import interpreted
from bayesreg.engines.nuts.observed import Observed, OwnLikelihood
from bayesreg.engines.sampled import Arrays, SampledPosterior, join_chains


def user_prior_draws(
    posterior: SampledPosterior, count: int, rng: np.random.Generator
) -> SampledPosterior | None:
    """None if PyMC cannot draw from some part, such as `pm.Flat`, or would ignore a `Potential`."""
    model = posterior.known["pymc"]
    if model.potentials:
        return None
    observed = Observed(model, posterior.design)
    try:
        with interpreted():
            drawn = pm.draw([*observed.stored.values()], count, random_seed=rng)
    except NotImplementedError:
        return None
    variables = {}
    for name, values in zip(observed.stored, drawn, strict=True):
        values = np.reshape(values, (1, count, *np.shape(values)[count > 1 :]))
        # What depends on the rows has another shape once the user has put others in the model.
        if name in posterior.variables and values.shape[2:] == posterior.variables[name].shape[2:]:
            variables[name] = values
    response = posterior.family or OwnLikelihood(observed, join_chains(variables))
    return replace(posterior, variables=variables, response=response, stats={}, known={})


def user_log_prior(posterior: SampledPosterior, draws: Arrays) -> Arrays:
    """By each free variable's name in the fit, for draws along the first axis."""
    model = posterior.known["pymc"]
    names = {it.name: name for name, it in Observed(model, posterior.design).stored.items()}
    if not all(names.get(it.name) in draws for it in model.free_RVs):
        return {}
    given = {}
    for variable in model.free_RVs:
        values = draws[names[variable.name]][None]
        own = (f"{variable.name}_{axis}" for axis in range(variable.ndim))
        given[variable.name] = ("chain", "draw", *own), values
    sample = {"chain": [0], "draw": np.arange(values.shape[1])}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(given, sample)})
    with interpreted():
        found = pm.stats.compute_log_prior(
            tree, model=model, extend_inferencedata=False, progressbar=False
        )
    return {names[name]: it.values[0] for name, it in found.data_vars.items()}
