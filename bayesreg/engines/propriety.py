"""Whether a posterior exists. On an improper one a sampler wanders with no sign of trouble."""

from dataclasses import replace

from bayesreg.distributions import ScaleDistribution
from bayesreg.engines.exact.existence import check_posterior
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.errors import InputError
from bayesreg.families import Gaussian
from bayesreg.linear.decomposing import decompose
from bayesreg.model.model import Model


def check_proper(model: Model) -> list[str]:
    """Refuse an improper posterior, and return the cautions that a proper one needs."""
    noise, prior = model.family.parameters.get("sigma_eps"), getattr(model.prior, "sigma_w", None)
    unchecked = noise is None or any(h.dim for h in model.learned)
    if unchecked and isinstance(prior, ScaleDistribution) and not prior.proper:
        raise InputError(
            f"With sigma_w={prior!r} the posterior may be improper. "
            "Give a proper prior such as priors.HalfNormal, or leave it out."
        )
    if noise is None:
        return []
    # Whether the scales can collapse or run away depends on the rank and on their own priors,
    # so the Gaussian ridge model with the same priors on them answers for the others.
    decomposition, ridge = decompose(model.design), replace(model.prior.as_ridge(), term_sd=None)
    return check_posterior(
        decomposition, ScaleModel.of(decomposition.spectrum, ridge, Gaussian(noise))
    )
