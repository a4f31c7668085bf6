"""`fit`: from a formula or a design to a posterior, by the engine that suits the model."""

import numbers
import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.design.columns import quoted
from bayesreg.design.design import Design, as_design
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.formulas import term_name
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import MOST_SCALES, NUTS, Engine, Exact, Laplace
from bayesreg.engines.exact.existence import repeated_rows
from bayesreg.errors import Inaccurate, InputError, listing, warn
from bayesreg.families import Family
from bayesreg.linear.decomposing import decompose
from bayesreg.model.model import Model, describe_model
from bayesreg.priors import Flat, Prior
from bayesreg.results.fit import Fit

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
        posterior = sample_user_model(design, model, engine, seed, progress)
        fitted = Fit(design, None, None, engine, seed, posterior)
    for note in fitted.posterior.notes:
        warn(note)
    return fitted


def checked_seed(seed: int | None) -> int:
    """The seed, or a fresh one: a fit keeps its seed, so that its draws can be made again."""
    if seed is None:
        return secrets.randbits(31)
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**63:
        raise InputError(f"seed={seed!r}: give a whole number, 0 or more.")
    return int(seed)


def first_supporting(model: Model, asked: Engine) -> Engine | None:
    """The engine that was asked for, or else the cheapest but NUTS that supports the model."""
    if type(asked) is Engine:
        engines = (kind(asked.draws, asked.chains) for kind in _NEEDS)
        return next((each for each in engines if each.supports(model)), None)
    if not asked.supports(model):
        raise InputError(f"{_NEEDS[type(asked)]} Use engine=NUTS(), or leave the engine out.")
    return asked


def fit_by(engine: Engine, model: Model, seed: int, progress: bool = False) -> Fit:
    posterior = engine.fit(model, seed, progress)
    return Fit(model.design, model.prior, model.family, engine, seed, posterior)


def _by_first_accurate(model: Model, asked: Engine, seed: int, progress: bool) -> Fit:
    engine, notes = first_supporting(model, asked), []
    if engine is not None:
        try:
            return fit_by(engine, model, seed, progress)
        except Inaccurate as error:
            if not isinstance(engine, Laplace):
                raise
            notes.append(f"{error} NUTS answered instead; engine=NUTS() goes straight to it.")
    engine = NUTS(asked.draws, asked.chains, refits=getattr(asked, "refits", NUTS.refits))
    sampled = engine.fit(model, seed, progress)
    posterior = replace(sampled, cautions=(*notes, *sampled.cautions))
    return Fit(model.design, model.prior, model.family, engine, seed, posterior)


def fittable(design: Design, prior: Prior | None, family: Family | str | None) -> Model:
    """The model with its defaults resolved, less any rows or columns that leave it no posterior."""
    model, usable = describe_model(design, prior, family), design
    learns_noise = isinstance(model.family.parameters.get("sigma_eps"), ScaleDistribution)
    if design.is_plain and isinstance(prior, Flat):
        usable = _without_empty_cells(design)
    elif design.is_plain and design.p and learns_noise and not getattr(prior, "penalty", None):
        usable = _without_repeated_rows(design)
    if usable is design:
        return model
    warn(usable.notes[-1])
    return describe_model(usable, prior, family)


def _without_repeated_rows(design: Design) -> Design:
    if not (copies := repeated_rows(decompose(design))).any():
        return design
    note = (
        f"Left out rows {listing(design.index[copies])}, which repeat earlier rows. The columns "
        "can fit every distinct row, so copies would make the noise look like 0. Remove them, or "
        "give σε with family=Gaussian(sigma_eps=...) to keep them."
    )
    dropped = design.dropped.append(design.index[copies])
    return replace(design.subset(~copies), notes=(*design.notes, note), dropped=dropped)


def _without_empty_cells(design: Design) -> Design:
    """As R does, hold at 0 the columns of a category's interaction that earlier columns span."""
    encoder = design.encoder
    if not isinstance(encoder, FormulaEncoder) or design.p >= design.n:
        return design
    crossed = np.zeros(design.p, dtype=bool)
    for term in encoder.terms:
        if len(term) > 1 and any(factor.name in encoder.levels for factor in term):
            crossed[design.terms[term_name(term)]] = True
    if not crossed.any() or not decompose(replace(design, penalized=crossed | True)).deficient:
        return design
    # With no prior on the coefficients, their own columns serve as well as contrasts.
    plain = design.recoded(standardize=False)
    products = plain.moments.products
    assert products is not None
    left, spanned = products.copy(), np.zeros(design.p, dtype=bool)
    for j in range(design.p):
        spanned[j] = left[j, j] <= 1e-11 * products[j, j]
        if not spanned[j]:
            left[j + 1 :, j + 1 :] -= np.outer(left[j + 1 :, j], left[j, j + 1 :] / left[j, j])
    if not (names := tuple(np.array(design.features)[spanned & crossed].tolist())):
        return design
    note = (
        f"Left out {quoted(names)}: some combination of levels has too few rows to estimate it, so "
        "it is held at 0. Merge levels, or use priors.Ridge()."
    )
    return replace(plain, aliased=names, notes=(*design.notes, note))
