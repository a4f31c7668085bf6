"""The NUTS engine for a built-in model."""

from functools import partial
from typing import Any

import numpy as np

from bayesreg.engines import NUTS
from bayesreg.engines.laplace.basis_size import basis_notes
from bayesreg.engines.laplace.collapsed import draw_coefficients
from bayesreg.engines.laplace.start import rough_start
from bayesreg.engines.propriety import check_proper
from bayesreg.engines.repair import refitter
from bayesreg.engines.sampled import Arrays, SampledPosterior, join_chains
from bayesreg.model.model import Model

# Nanoseconds of sampling on one core beyond which chains side by side repay their compilation.
_LONG = 4e10


def nuts_posterior(model: Model, engine: NUTS, seed: int, progress: bool) -> SampledPosterior:
    engine.require_room(sum(each.size for each in model.predictors) + 30)
    cautions = check_proper(model)
    draws, stats = _sample(model, engine, np.random.default_rng(seed), progress)
    cautions += basis_notes(model, *model.middle(draws))
    again = refitter(model, draws, partial(_redraw, engine, seed), engine.refits, progress)
    return SampledPosterior.of(
        model, draws, engine.chains, stats=stats, cautions=tuple(cautions), refitter=again
    )


def _redraw(engine: NUTS, seed: int, model: Model, number: int) -> Arrays:
    return _sample(model, engine, np.random.default_rng([seed, number]), False)[0]


def _sample(
    model: Model, engine: NUTS, rng: np.random.Generator, progress: bool
) -> tuple[Arrays, Arrays]:
    """Joined draws of `Model.variables`, and the sampler's statistics by chain."""
    # Bad input is refused here, before the seconds that PyMC takes to load.
    start = rough_start(model)
    from bayesreg.builders.data import shared
    from bayesreg.builders.models import collapsed_model, row_model
    from bayesreg.engines.nuts.chains import run_chains
    from bayesreg.engines.nuts.compiled import compile_natively, compile_once

    collapse = model.family.quadratic and model.is_plain
    built = collapsed_model(model, start, shared) if collapse else row_model(model, start, shared)
    coefficients = [name for each in model.predictors for name in each.positions]
    names = [name for name in (*(h.name for h in model.learned), *coefficients) if name in built]
    easy = model.is_plain and all(it.gaussian and it.few_scales for it in model.blocks)
    # With more scales than rows, a draw seldom moves a weight in or out of the model.
    thin = 2 if model.n_scales > model.design.n else 1
    tune = engine.tune or (200 if easy else 500 // thin)
    # The transforms of terms leave their coefficients correlated, which "low_rank" learns.
    adaptation = "low_rank" if not model.is_plain and len(start.theta) <= 1000 else "diag"
    options: dict[str, Any] = {"tune": tune, "adaptation": adaptation, "thin": thin}
    gradients = engine.chains * (tune + thin * engine.draws) * (7 if easy else 15)
    whole = collapse or model.left_out is None
    if whole and engine.chains > 1 and gradients * _work(model, built) > _LONG:
        scales = {h.name: start.values[h.name] for h in model.learned}
        compiled, keys = compile_natively(built, names, scales), {name: name for name in names}
    else:
        counted = np.ones(model.design.n)
        counted[[] if model.left_out is None else model.left_out] = 0
        compiled, options["cores"] = compile_once(built, names, start.values, counted), 1
        keys = {name: str(j) for j, name in enumerate(names)}
    found, stats = run_chains(compiled, keys, engine, rng, progress, **options)
    values = model.fixed | join_chains(found)
    if values.keys() >= set(coefficients):
        theta = np.hstack([each.pack(values, (stats["lp"].size,)) for each in model.predictors])
    else:
        assert start.quadratic is not None
        theta = draw_coefficients(model, start.quadratic, values, rng)
    squares = start.quadratic.spectrum[1] ** 2 if start.quadratic and model.mean.plain else None
    return model.variables(theta, values, squares), stats


def _work(model: Model, built: Any) -> float:
    """About how many nanoseconds a gradient takes."""
    n, k = model.design.n, model.mean.n_dense
    if built.observed_RVs:
        return n * (k + 60) / 2
    integrated = len(built.free_RVs) == len(model.learned)
    return min(n, k) * k * (min(n, k) / 10 if integrated else 1)
