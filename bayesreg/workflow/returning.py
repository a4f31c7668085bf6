"""`from_pymc`: the way back from a user's own `pm.sample`."""

from typing import Any

import numpy as np

from bayesreg.design.design import Design
from bayesreg.engines import NUTS
from bayesreg.errors import InputError, listing, warn
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import checked_seed


def from_pymc(
    model: Any, draws: Any, design: Design | None = None, *, seed: int | None = None
) -> Fit:
    """A `Fit` from a `pm.Model` and its `pm.sample`, for criteria, comparison and the report.

    design: by default the one that `build_model` or the first `linear_predictor` took.
    seed: for simulations, and for any refits that LOO needs.
    """
    from bayesreg.builders.data import on_training_rows, sources
    from bayesreg.engines.nuts.chains import STATISTICS
    from bayesreg.engines.nuts.model_files import checked_model
    from bayesreg.engines.nuts.observed import Observed
    from bayesreg.engines.nuts.user_models import user_posterior

    if not hasattr(model, "observed_RVs") or "posterior" not in getattr(draws, "children", ()):
        raise InputError("from_pymc takes a pm.Model, and then what pm.sample returned for it.")
    design = design or next((source.design for source in sources(model).values()), None)
    if not isinstance(design, Design):
        raise InputError("Give the Design whose X and y the model uses, as the third argument.")
    model = on_training_rows(model, design)
    observed = Observed(checked_model(lambda _: model, design), design)
    posterior, names = draws["posterior"].dataset, [it.name for it in observed.stored.values()]
    if absent := [name for name in names if name not in posterior]:
        raise InputError(f"The draws lack {listing(absent)}. Give those of this model, all kept.")
    found = {name: posterior[name].transpose("chain", "draw", ...).values for name in names}
    chains, count = found[names[0]].shape[:2]
    own = draws["sample_stats"].dataset if "sample_stats" in draws.children else {}
    stats = {name: own[name].values for name in STATISTICS.values() if name in own}
    stats.setdefault("diverging", np.zeros((chains, count), dtype=bool))
    engine, seed = NUTS(count, chains), checked_seed(seed)
    sampled = user_posterior(model, observed, found, stats, engine, seed)
    for note in sampled.notes:
        warn(note)
    return Fit(design, None, None, engine, seed, sampled)
