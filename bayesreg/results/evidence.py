"""BIC and the evidence, which ask how probable a model is, not how well it predicts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted
from bayesreg.distributions import ScaleDistribution
from bayesreg.results.alignment import Alignment, same_values
from bayesreg.results.fit import Fit


def evidence_table(fits: Mapping[str, Fit], alignment: Alignment) -> tuple[pd.DataFrame, list[str]]:
    """The table, and notes on its gaps."""
    bic = pd.Series(
        {name: fit.bic - 2 * alignment.jacobians[name].sum() for name, fit in fits.items()}
    )
    evidence, notes = comparable_evidence(fits, alignment)
    columns = {
        "bic": bic,
        "bic_diff": bic - bic.min(),
        "log_evidence": evidence,
        "log_bayes_factor": evidence - evidence.max(),
    }
    return pd.DataFrame(columns).rename_axis("model"), notes


def comparable_evidence(
    fits: Mapping[str, Fit], alignment: Alignment
) -> tuple[pd.Series, list[str]]:
    """The log evidence of the largest group of models between which it holds, and notes.

    In a ratio, the arbitrary constants of improper priors cancel only if both models have them.
    """
    values = {
        name: fit.log_evidence + alignment.jacobians[name].sum() for name, fit in fits.items()
    }
    known = [name for name in fits if np.isfinite(values[name])]
    improper = {name: _improper(fits[name], alignment.orders[name]) for name in known}
    groups: dict[str, list[str]] = {}
    for name in known:
        first = next((each for each in groups if _same(improper[each], improper[name])), name)
        groups.setdefault(first, []).append(name)
    group = max((each for each in groups.values() if len(each) > 1), key=len, default=[])
    notes = []
    if lacking := [name for name in fits if name not in known]:
        whose = f"for {quoted(lacking)}" if known else "to compare"
        notes.append(
            f"There is no evidence {whose}: it needs a Gaussian family, a proper Ridge prior and "
            "plain columns."
        )
    if len(known) > 1 and (apart := [name for name in known if name not in group]):
        notes.append(
            f"The evidence is left out for {quoted(apart)}. It holds only between models that "
            "share their improper priors: on the intercept, on unpenalised terms and on σε, for "
            "one scale of the response."
        )
    kept = {name: values[name] if name in group else np.nan for name in fits}
    return pd.Series(kept, dtype=float), notes


def _same(a: dict[object, np.ndarray], b: dict[object, np.ndarray]) -> bool:
    return a.keys() == b.keys() and all(same_values(a[key], b[key]) for key in a)


def _improper(fit: Fit, order: np.ndarray) -> dict[object, np.ndarray]:
    """Each improper prior of a model, with the values that give it its units."""
    assert fit.prior is not None
    assert fit.family is not None
    design = fit.design
    found: dict[object, np.ndarray] = {}
    if design.intercept and fit.prior.intercept is None:
        found["intercept", None] = design.y[order]
    for name, prior in fit.family.parameters.items():
        if isinstance(prior, ScaleDistribution) and not prior.proper:
            found[name, prior] = design.y[order]
    for j in np.flatnonzero(~design.penalized & ~design.scaling.constant):
        unit = np.eye(design.p, 1, -j)
        found["column", design.features[j]] = design.scaling.product(design.basis, unit)[order, 0]
        found["weights", None] = design.y[order]
    return found
