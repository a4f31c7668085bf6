"""Draws from a built-in model, with compiled code kept for the next problem of its kind."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from bayesreg.builders.compact import Compact, build_compact
from bayesreg.engines import NUTS
from bayesreg.families import Gaussian
from bayesreg.glm.laplace import ROUGH, approximate, first_guess, marginal_mode
from bayesreg.glm.problem import Problem, Values, noise_scale
from bayesreg.priors import Flat, GroupedRidge, Horseshoe, Ridge
from bayesreg.sampling.chains import Arrays, compile_model, join_chains, run_chains, starting_at

_COMPILED: dict[Hashable, Any] = {}
_MOST_COMPILED = 32


def sample_problem(
    problem: Problem, engine: NUTS, rng: np.random.Generator, *, progress: bool = False
) -> tuple[Arrays, Arrays]:
    """Draws of the coefficients and scales, and the sampler's statistics, as (chain, draw, ...)."""
    if isinstance(problem.family, Gaussian) and isinstance(problem.prior, GroupedRidge | Horseshoe):
        theta, start = first_guess(problem)
        quadratic = approximate(problem, theta, start)
    else:
        mode = marginal_mode(problem, tolerance=ROUGH)
        start, quadratic = (
            first_guess(problem)[1] if mode.unbounded else mode.values,
            mode.quadratic,
        )
    compact = build_compact(problem, quadratic)
    names = [scale.name for scale in problem.learned] + ["theta"] * (
        "theta" in compact.model.named_vars
    )
    tune = 200 if isinstance(problem.prior, Flat | Ridge | GroupedRidge) else 500
    compiled = _compiled(compact, names, start)
    draws, stats = run_chains(compiled, names, engine, rng, tune=tune, progress=progress)
    theta = compact.coefficients(join_chains(draws), rng)
    draws.pop("theta", None)
    shape = (engine.chains, engine.draws)
    draws["intercept_std"], draws["w_std"] = problem.unpack(theta.reshape(*shape, -1))
    if not problem.design.intercept:
        del draws["intercept_std"]
    if not problem.design.p:
        del draws["w_std"]
    values = problem.fixed | draws
    for scale in problem.hyperparameters:
        draws[scale.name] = (
            np.full(shape, scale.law) if isinstance(scale.law, float) else draws.pop(scale.name)
        )
    if isinstance(problem.prior, Ridge) and len(problem.shrunk):
        sigma_w = np.full(shape, problem.prior_sd(values)[..., 0])
        ratio = noise_scale(values) / sigma_w
        squares = quadratic.spectrum[1] ** 2
        if "sigma_w" not in values:
            draws["sigma_w"] = sigma_w
        if "sigma_eps" in values:
            draws["sigma_ratio"] = ratio
        draws["penalty"] = ratio**2
        draws["df"] = problem.n_flat + (squares / (squares + ratio[..., None] ** 2)).sum(axis=-1)
    return draws, stats


def _compiled(compact: Compact, names: list[str], start: Values) -> Any:
    """Compiled code that holds this model's data, and starts each chain near the scales `start`."""
    model, key = compact.model, compact.structure
    compiled = _COMPILED.pop(key, None) or compile_model(model, names)
    _COMPILED[key] = compiled
    if len(_COMPILED) > _MOST_COMPILED:
        del _COMPILED[next(iter(_COMPILED))]
    data = {held.name: model[held.name].get_value(borrow=True) for held in compiled.shared_var_keys}
    center = np.concatenate(
        [
            np.log(start[rv.name]).ravel()
            if rv.name in start
            else np.zeros(math.prod(rv.type.shape))
            for rv in model.free_RVs
        ]
    )
    return starting_at(
        compiled.with_data(**data),
        lambda seed: center + np.random.default_rng(seed).uniform(-1, 1, len(center)),
    )
