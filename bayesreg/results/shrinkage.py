"""How much each block of coefficients is shrunk, and each group's effects."""

import math
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from bayesreg.blocks import noise_scale
from bayesreg.design.columns import quoted
from bayesreg.design.terms.groups import GroupBlock
from bayesreg.engines.exact.posterior import median_and_ends
from bayesreg.errors import InputError
from bayesreg.posterior import SUMMARY_COLUMNS
from bayesreg.results.prediction import checked_prob
from bayesreg.threads import serial_blas

if TYPE_CHECKING:
    from bayesreg.engines.sampled import SampledPosterior
    from bayesreg.results.fit import Fit

_QUANTITIES = ("sigma_w", "sigma_ratio", "df")
# Nanoseconds for the degrees of freedom, and the fewest and most draws at which they are found.
_BUDGET, _FEWEST, _MOST = 1e8, 20, 1000


def shrinkage_table(fit: Fit, prob: float = 0.95) -> pd.DataFrame:
    """For each block, the median and interval of its σw, of λ = σε/σw, and of its df.

    Where a block's prior SDs differ, σw is their root mean square. The df leave out all that
    is not shrunk, such as the intercept and a smooth's straight line.
    """
    design, prob = fit.design, checked_prob(prob)
    if fit.prior is None:
        raise InputError("A model of your own has no blocks. Its scales are in summary().")
    if (exact := fit.posterior.exact) is not None:
        # A column may be named like a scale, whose row comes later.
        rows = exact.summary(prob)[len(design.coef_names) :]
        rows = rows.loc[[*_QUANTITIES], ["median", "lower", "upper"]]
        rows.loc["df"] -= design.intercept + np.sum(~design.penalized & ~design.scaling.constant)
        found = {"columns": rows.to_numpy()} if rows.notna().all(axis=None) else {}
    else:
        levels = median_and_ends(prob)
        found = _from_draws(cast("SampledPosterior", fit.posterior), levels)
    columns = [name + end for name in _QUANTITIES for end in ("", "_lower", "_upper")]
    index = pd.Index(found, name="block", dtype=object)
    return pd.DataFrame([it.ravel() for it in found.values()], index, columns)


@serial_blas()
def _from_draws(posterior: SampledPosterior, levels: np.ndarray) -> dict[str, np.ndarray]:
    from bayesreg.engines.laplace.expansion import Anchor, Expansion

    model, draws, found = posterior.model, posterior.flat, {}
    assert model is not None
    if model.design.streamed:
        expansion = posterior.approximation.expansion
    else:
        expansion = Expansion(model, Anchor(*model.middle(draws)))
    logs = model.to_point(draws, (math.prod(posterior.shape),))
    count = np.clip(_BUDGET / sum(it.work for it in expansion.parts), _FEWEST, _MOST)
    logs, factors = logs[:: max(int(len(logs) / count), 1)], dict[object, list[np.ndarray]]()
    for run in expansion.batches(len(logs)):
        for each in expansion.given(model.from_point(logs[run]), len(logs[run])).posteriors:
            for block, (_, own) in each.learning.items():
                factors.setdefault(block, []).append(own)
    for predictor in model.predictors:
        noise = noise_scale(draws) if predictor is model.mean else 1.0
        for block in predictor.places:
            sd, shares = np.atleast_2d(block.sd(draws)), np.vstack(factors[block])
            for name, at in block.parts.items():
                own = sd if isinstance(block, GroupBlock) or sd.shape[1] == 1 else sd[:, at]
                sigma_w = np.sqrt(np.mean(own**2, axis=1))
                quantities = sigma_w, noise / sigma_w, shares[:, at].sum(axis=1)
                found[name] = np.array([np.quantile(it, levels) for it in quantities])
    return found


def group_effects_table(fit: Fit, group: str, prob: float = 0.95) -> pd.DataFrame:
    """By level and term, each level's departure from the population, in the user's units."""
    prob = checked_prob(prob)
    designs = filter(None, [fit.design, fit.design.noise])
    known = [term for design in designs for term in design.groups]
    draws = getattr(fit.posterior, "flat", {})
    if not (terms := [it for it in known if it.group == group and it.variable in draws]):
        names = quoted(dict.fromkeys(term.group for term in known))
        remedy = f"Give one of {names}." if known else f"Add (1 | {group}) to the formula."
        raise InputError(f"The fit has no group term for {group!r}. {remedy}")
    effects = np.concatenate([draws[it.variable] @ it.to_effects.T for it in terms], axis=-1)
    effects = np.ascontiguousarray(effects.reshape(len(effects), -1).T)
    quantiles = np.quantile(effects, median_and_ends(prob), axis=1)
    levels = [it[0] if len(it) == 1 else ":".join(map(str, it)) for it in terms[0].levels]
    features = [name for term in terms for name in term.features]
    index = pd.MultiIndex.from_product([levels, features], names=[group, "term"])
    values = np.vstack([effects.mean(axis=1), effects.std(axis=1, ddof=1), quantiles])
    return pd.DataFrame(values.T, index, list(SUMMARY_COLUMNS))
