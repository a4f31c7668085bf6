"""The NUTS engine."""

from functools import partial

import numpy as np

from bayesreg.data.design import Design
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import NUTS
from bayesreg.errors import InputError
from bayesreg.exact.existence import check_posterior
from bayesreg.exact.marginal import ScaleModel
from bayesreg.families import Family, Gaussian
from bayesreg.glm.conditional import left_out_log_density
from bayesreg.glm.problem import Problem, pose
from bayesreg.linear.decomposition import decompose
from bayesreg.priors import GroupedRidge, Horseshoe, Prior, Ridge, ScaledPrior
from bayesreg.sampling.built_in import sample_problem
from bayesreg.sampling.model_files import ModelSource
from bayesreg.sampling.posterior import Arrays, SampledPosterior, join_chains
from bayesreg.sampling.repair import Refitter, has_closed_form, scale_draws
from bayesreg.sampling.responses import linear_blocks, take_rows, training_rows
from bayesreg.sampling.user_models import sample_user_model


def sample_posterior(
    design: Design,
    prior: Prior | None,
    family: Family | None,
    engine: NUTS,
    seed: int | None,
    model: ModelSource | None = None,
    progress: bool = False,
) -> SampledPosterior:
    """Sample a built-in model or, ignoring `prior` and `family`, the user's `model`."""
    engine.require_room(design.p + 30)
    entropy = np.random.SeedSequence(seed).generate_state(1).item()
    if model is not None:
        return sample_user_model(design, model, engine, entropy, progress=progress)
    problem = pose(design, prior, family)
    cautions = _check_proper(problem)
    variables, stats = sample_problem(
        problem, engine, np.random.default_rng(entropy), progress=progress
    )
    vectors = [scale for scale in problem.learned if scale.dim is not None]
    return SampledPosterior(
        design=design,
        prior=problem.prior,
        response=problem.family,
        variables=variables,
        stats=stats,
        dims={scale.name: [str(scale.dim)] for scale in vectors},
        coords={str(scale.dim): list(scale.labels) for scale in vectors},
        cautions=tuple(cautions),
        refitter=Refitter(
            partial(_refit, problem, variables, engine, entropy), engine.refits, progress
        ),
    )


def _check_proper(problem: Problem) -> list[str]:
    """Refuse an improper posterior, on which a sampler would wander without a sign of trouble."""
    prior, noise = problem.prior, problem.family.parameters.get("sigma_eps")
    law = getattr(prior, "sigma_w", None)
    unchecked = noise is None or isinstance(prior, GroupedRidge)
    if unchecked and isinstance(law, ScaleDistribution) and not law.proper:
        raise InputError(
            f"With sigma_w={law!r} the posterior may be improper. "
            "Give a proper prior such as priors.HalfNormal, or leave it out."
        )
    if noise is None:
        return []
    # Whether the scales can collapse or run away depends on the rank and on their own priors,
    # so the Gaussian ridge model with the same priors on them answers for the others.
    if isinstance(prior, ScaledPrior):
        prior = Ridge(sigma_w=law, penalty=prior.penalty, r2=prior.r2, intercept=prior.intercept)
    elif isinstance(prior, Horseshoe):
        prior = Ridge(intercept=prior.intercept)
    decomposition = decompose(problem.design)
    return check_posterior(
        decomposition, ScaleModel.of(decomposition.spectrum, prior, Gaussian(noise))
    )


def _refit(
    problem: Problem, fitted: Arrays, engine: NUTS, entropy: int, row: int
) -> tuple[np.ndarray, np.ndarray]:
    def terms(variables: Arrays) -> np.ndarray:
        draws, rows = join_chains(variables), np.array([row])
        if has_closed_form(problem):
            return next(left_out_log_density(problem, scale_draws(problem, draws, 1), rows))[0]
        held_out = take_rows(training_rows(problem.design), rows)
        ((_, at),) = linear_blocks(problem.design, problem.family, draws, held_out)
        return at.log_density(problem.y[rows, None])[0]

    rng = np.random.default_rng([entropy, row + 1])
    return terms(fitted), terms(sample_problem(problem.without(row), engine, rng)[0])
