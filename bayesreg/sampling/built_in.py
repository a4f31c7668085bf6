"""Draws from a built-in model."""

import numpy as np

from bayesreg.builders.compact import build_compact
from bayesreg.engines import NUTS
from bayesreg.families import Gaussian
from bayesreg.glm.laplace import ROUGH, approximate, first_guess, marginal_mode
from bayesreg.glm.problem import Problem, noise_scale
from bayesreg.priors import Flat, GroupedRidge, Horseshoe, Ridge
from bayesreg.sampling.chains import run_chains
from bayesreg.sampling.machine_code import compile_compact
from bayesreg.sampling.posterior import Arrays, join_chains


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
    tune = 200 if isinstance(problem.prior, Flat | Ridge | GroupedRidge) else 500
    compiled = compile_compact(compact, start)
    draws, stats = run_chains(compiled, compact.kept, engine, rng, tune=tune, progress=progress)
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
