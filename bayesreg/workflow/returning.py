"""`from_pymc`: the way back from a user's own `pm.sample`."""

from typing import Any

from bayesreg.design.design import Design
from bayesreg.engines import NUTS
from bayesreg.errors import InputError, warn
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import checked_seed


def from_pymc(
    model: Any, draws: Any, design: Design | None = None, *, seed: int | None = None
) -> Fit:
    """A `Fit` from a `pm.Model` and its `pm.sample`, for criteria, comparison and the report.

    design: by default the one that `build_model` or the first `linear_predictor` took.
    seed: for simulations, and for any refits that LOO needs.
    """
    from bayesreg.engines.nuts.user_models import given_draws

    if not hasattr(model, "observed_RVs") or "posterior" not in getattr(draws, "children", ()):
        raise InputError("from_pymc takes a pm.Model, and then what pm.sample returned for it.")
    posterior = given_draws(model, draws, design, seed := checked_seed(seed))
    for note in posterior.notes:
        warn(note)
    chains, count = posterior.shape
    return Fit(posterior.design, None, None, NUTS(count, chains), seed, posterior)
