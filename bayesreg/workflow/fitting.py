"""`fit`: from a formula or a design to a posterior, by the engine that suits the model."""

import numbers
import secrets
from dataclasses import replace
from typing import Any

from bayesreg.design.design import Design, as_design
from bayesreg.engines import MOST_SCALES, NUTS, Engine, Exact, Laplace
from bayesreg.errors import Inaccurate, InputError, warn
from bayesreg.families import Family
from bayesreg.model.model import Model, describe_model
from bayesreg.priors import Prior
from bayesreg.results.fit import Fit
from bayesreg.workflow.degeneracies import identified

_NEEDS: dict[type[Engine], str] = {
    Exact: "The exact engine needs a Gaussian family with a Ridge or Flat prior, "
    "and plain columns.",
    Laplace: f"The Laplace engine takes no lasso or horseshoe, at most {MOST_SCALES} scales, and "
    "at most 500 columns or as many as there are rows.",
}


def fit(
    design: Design | str,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | str | None = None,
    engine: Engine | None = None,
    model: Any = None,
    seed: int | None = None,
    progress: bool = False,
    **design_options: Any,
) -> Fit:
    """Fit a `Design`, or a formula on a table.

    prior, family: by default `priors.Ridge()` and `families.Gaussian()`, or `Bernoulli()` for a
        response of two labels.
    engine: by default the first of `Exact()`, `Laplace()` and `NUTS()` that is accurate.
    model: instead of a prior and a family, a function `build(design) -> pm.Model`, or its file.
    seed: for the draws. The exact engine's summaries, criteria and predictions do not use it.
    design_options: with a formula, the options of `Design.from_formula`.
    """
    design, seed = as_design(design, table, **design_options), checked_seed(seed)
    if not isinstance(engine := Engine() if engine is None else engine, Engine):
        raise InputError(f"engine={engine!r} is not an engine. Give Exact(), Laplace() or NUTS().")
    if model is None:
        fitted = _by_first_accurate(fittable(design, prior, family), engine, seed, progress)
    elif prior is not None or family is not None:
        raise InputError("A model of your own sets its prior and family. Leave both out.")
    elif isinstance(engine, Exact | Laplace):
        raise InputError("A model of your own needs engine=NUTS(). Give that, or leave it out.")
    else:
        from bayesreg.engines.nuts.user_models import sample_user_model

        engine = engine if isinstance(engine, NUTS) else NUTS(engine.draws, engine.chains)
        posterior = sample_user_model(design, model, engine, seed, progress=progress)
        fitted = Fit(design, None, None, engine, seed, posterior)
    for note in fitted.posterior.notes:
        warn(note)
    return fitted


def first_supporting(model: Model, asked: Engine) -> Engine | None:
    """The engine that was asked for, or else the cheapest but NUTS that supports the model."""
    engines = (
        [kind(asked.draws, asked.chains) for kind in _NEEDS] if type(asked) is Engine else [asked]
    )
    engine = next((each for each in engines if each.supports(model)), None)
    if engine is None and asked in engines:
        raise InputError(f"{_NEEDS[type(asked)]} Use engine=NUTS(), or leave the engine out.")
    return engine


def _by_first_accurate(model: Model, asked: Engine, seed: int, progress: bool) -> Fit:
    engine = first_supporting(model, asked)
    notes = []
    if engine is not None:
        try:
            posterior = engine.fit(model, seed, progress)
            return Fit(model.design, model.prior, model.family, engine, seed, posterior)
        except Inaccurate as error:
            if not isinstance(engine, Laplace):
                raise
            notes.append(f"{error} NUTS answered instead; engine=NUTS() goes straight to it.")
    engine = NUTS(asked.draws, asked.chains, refits=getattr(asked, "refits", NUTS.refits))
    sampled = engine.fit(model, seed, progress)
    posterior = replace(sampled, cautions=(*notes, *sampled.cautions))
    return Fit(model.design, model.prior, model.family, engine, seed, posterior)


def fittable(design: Design, prior: Prior | None, family: Family | str | None) -> Model:
    """The model with its defaults resolved, less the rows and columns that it cannot take."""
    model = describe_model(design, prior, family)
    usable = identified(design, model.prior, model.family) if design.is_plain else design
    return model if usable is design else describe_model(usable, prior, family)


def checked_seed(seed: int | None) -> int:
    """The seed, or a fresh one: a fit keeps its seed, so that its draws can be made again."""
    if seed is None:
        return secrets.randbits(31)
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**63:
        raise InputError(f"seed={seed!r}: give a whole number, 0 or more.")
    return int(seed)
