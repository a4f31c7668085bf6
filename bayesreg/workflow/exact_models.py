"""The models open to routes that have no sampler to fall back on."""

from bayesreg.errors import InputError
from bayesreg.families import Family, Gaussian
from bayesreg.families.base import as_family
from bayesreg.priors import Prior, Ridge


def exact_model(
    prior: Prior | None, family: Family | str | None, route: str, labels: tuple | None = None
) -> tuple[Prior, Gaussian]:
    """The prior and family, or their defaults. `route` names the caller in a refusal.

    `labels` are those of the response, if it has two.
    """
    if labels and family is None:
        raise InputError(
            f"The response has two labels, which call for Bernoulli, and {route} needs a Gaussian "
            "family. Use br.fit, or give family=families.Gaussian() for a linear model of 0 and 1."
        )
    prior = Ridge() if prior is None else prior
    family = Gaussian() if family is None else as_family(family)
    if not (prior.spectral and isinstance(family, Gaussian)):
        raise InputError(
            f"{route} needs a Gaussian family with a Ridge or Flat prior, not {prior!r} and "
            f"{family!r}. Other models need br.fit, one response and a table in memory."
        )
    return prior, family
