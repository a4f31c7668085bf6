"""A fit's prior: draws from it, and its density at the posterior's draws."""

from dataclasses import replace

import numpy as np

from bayesreg.blocks import Hyperparameter, noise_scale
from bayesreg.engines.sampled import Arrays, SampledPosterior
from bayesreg.model.model import describe_model
from bayesreg.results.fit import Fit


def prior_draws(fit: Fit, count: int) -> SampledPosterior | None:
    """One chain from the prior, in a posterior's form. None if the prior cannot be drawn from."""
    rng, posterior = np.random.default_rng([fit.seed, 2]), fit.posterior
    if fit.prior is None:
        if not isinstance(posterior, SampledPosterior) or posterior.own_model is None:
            return None
        from bayesreg.engines.nuts.user_models import user_prior_draws

        return user_prior_draws(posterior, fit.model, count, rng)
    model = describe_model(fit.design, fit.prior, fit.family)
    draws = model.prior_draws(count, rng)
    if "penalty" in draws and (exact := posterior.exact) is not None:
        draws["df"] = exact.model.spectrum.df(draws["penalty"])
    return SampledPosterior.of(model, draws, 1, stats={})


def log_prior(fit: Fit, draws: Arrays) -> Arrays:
    """Each parameter's log density, as PyMC has it, for variables with their draws first."""
    if fit.prior is None:
        if fit.posterior.own_model is None:
            return {}
        from bayesreg.engines.nuts.user_models import user_log_prior

        return user_log_prior(fit.model, fit.design, draws)
    model, count = describe_model(fit.design, fit.prior, fit.family), len(draws[next(iter(draws))])
    values = model.fixed | draws
    if not all(h.name in draws for h in model.learned):
        return {}  # The unpenalised columns span the others, so the exact engine has no σw.
    found = {h.name: _of_scale(h, values) for h in model.learned}
    for each in model.predictors:
        theta = each.pack(values, (count,))
        terms = np.zeros_like(theta)
        if each.intercept and (own := each.prior.intercept) is not None:
            z = (theta[:, 0] - own.mu) / own.sigma
            terms[:, 0] = -z * z / 2 - np.log(np.sqrt(2 * np.pi) * own.sigma)
        for block, at in each.places.items():
            terms[:, at] = block.log_prior(theta[:, at], values)
        found |= each.unpack(terms)
    return found


def _of_scale(scale: Hyperparameter, values: Arrays) -> np.ndarray:
    """The density of each entry itself, where `Hyperparameter.log_prior` has that of its log."""
    x, prior = values[scale.name], scale.prior
    assert not isinstance(prior, float)
    if min(prior.decay) <= 0:
        return (prior.decay[0] - 1) * np.log(x)
    noise = noise_scale(values).reshape(-1, *[1] * (x.ndim - 1))
    return replace(scale, dim=None).log_prior({"sigma_eps": noise, scale.name: x}) - np.log(x)
