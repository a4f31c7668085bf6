"""`fit`: from a formula or a design to a posterior, by the engine that suits the model."""

import numbers
import secrets
from typing import Any

from bayesreg.answers import Posterior
from bayesreg.data.design import Design
from bayesreg.engines import NUTS, Engine, Exact
from bayesreg.errors import InputError, warn
from bayesreg.exact.existence import has_exact_posterior
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.families import Family, Gaussian
from bayesreg.glm.defaults import resolve
from bayesreg.priors import Prior
from bayesreg.results.fit import Fit
from bayesreg.workflow.degeneracies import identified


def fit(
    design: Design | str,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | None = None,
    engine: Engine | None = None,
    model: Any = None,
    seed: int | None = None,
    progress: bool = False,
    **design_options: Any,
) -> Fit:
    """Fit a `Design`, or a formula on a table.

    prior, family: by default `priors.Ridge()` and `families.Gaussian()`, or `Bernoulli()` for a
        response of two labels.
    engine: by default `Exact()` where it applies, and otherwise `NUTS()`.
    model: instead of a prior and a family, a function `build(design) -> pm.Model`, or its file.
    seed: for the draws. The exact engine's summaries, criteria and predictions do not use it.
    design_options: with a formula, the options of `Design.from_formula`.
    """
    design, seed = as_design(design, table, **design_options), checked_seed(seed)
    if not isinstance(engine := Engine() if engine is None else engine, Engine):
        raise InputError(f"engine={engine!r} is not an engine. Give Exact() or NUTS().")
    if model is None:
        design, prior, family = fittable(design, prior, family)
    elif prior is not None or family is not None:
        raise InputError("A model of your own sets its prior and family. Leave both out.")

    posterior: Posterior
    if has_exact_posterior(prior, family) and not isinstance(engine, NUTS):
        assert isinstance(family, Gaussian)
        assert prior is not None
        engine = Exact(engine.draws, engine.chains)
        posterior = ExactPosterior(design, prior, family, engine, seed)
    elif isinstance(engine, Exact):
        raise InputError(
            "The exact engine needs a Gaussian family with a Ridge or Flat prior. "
            "Use engine=NUTS(), or leave the engine out."
        )
    else:
        from bayesreg.sampling.nuts import sample_posterior

        engine = engine if isinstance(engine, NUTS) else NUTS(engine.draws, engine.chains)
        posterior = sample_posterior(design, prior, family, engine, seed, model, progress)
    for note in posterior.notes:
        warn(note)
    return Fit(design, prior, family, engine, seed, posterior)


def fittable(
    design: Design, prior: Prior | None, family: Family | None
) -> tuple[Design, Prior, Family]:
    """The three with their defaults resolved, and without what the model cannot take."""
    design = identified(design, *resolve(design, prior, family))
    return design, *resolve(design, prior, family)


def as_design(design: Design | str, table: Any = None, **options: Any) -> Design:
    """The design itself, or that of a formula on a table."""
    if isinstance(design, str):
        if table is None:
            raise InputError(f"The formula {design!r} needs a table as the second argument.")
        return Design.from_formula(design, table, **options)
    if not isinstance(design, Design):
        raise InputError(
            f"Expected a formula or a Design first, not {type(design).__name__}. "
            "For arrays, use Design.from_arrays(X, y)."
        )
    if table is not None or options:
        extra = ", ".join(["a table"] * (table is not None) + list(options))
        raise InputError(f"A Design is already complete, so it cannot also take {extra}.")
    return design


def checked_seed(seed: int | None) -> int:
    """The seed, or a fresh one: a fit keeps its seed, so that its draws can be made again."""
    if seed is None:
        return secrets.randbits(31)
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**63:
        raise InputError(f"seed={seed!r}: give a whole number, 0 or more.")
    return int(seed)
