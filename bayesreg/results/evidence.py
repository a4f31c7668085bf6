"""BIC and the evidence, which ask how probable a model is, not how well it predicts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesreg.data.columns import quoted
from bayesreg.distributions import ScaleDistribution
from bayesreg.results.alignment import Alignment, same_values
from bayesreg.results.fit import Fit


def evidence_table(fits: Mapping[str, Fit], alignment: Alignment) -> tuple[pd.DataFrame, list[str]]:
    """The table, and notes on its gaps. The evidence is kept for the largest comparable group."""
    jacobian = pd.Series({name: alignment.jacobians[name].sum() for name in fits})
    bic = pd.Series({name: fit.bic for name, fit in fits.items()}) - 2 * jacobian
    evidence = pd.Series({name: fit.log_evidence for name, fit in fits.items()}) + jacobian
    known = [name for name in fits if np.isfinite(evidence[name]) and fits[name].prior is not None]
    groups = ([b for b in known if _comparable(fits, alignment, a, b)] for a in known)
    group = max(groups, key=len, default=[])
    evidence = evidence.where(evidence.index.isin(group) & (len(group) > 1))
    notes = []
    if lacking := [name for name in fits if name not in known]:
        notes.append(
            f"There is no evidence for {quoted(lacking)}: it needs the exact engine and a proper "
            "prior on the weights."
        )
    if len(known) > 1 and (apart := [name for name in known if np.isnan(evidence[name])]):
        notes.append(
            f"The evidence is left out for {quoted(apart)}. It holds only between models that "
            "share their improper priors: on the intercept, on unpenalised terms and on σε, for "
            "one scale of the response."
        )
    columns = {
        "bic": bic,
        "bic_diff": bic - bic.min(),
        "log_evidence": evidence,
        "log_bayes_factor": evidence - evidence.max(),
    }
    return pd.DataFrame(columns).rename_axis("model"), notes


def _comparable(fits: Mapping[str, Fit], alignment: Alignment, *pair: str) -> bool:
    """Whether the arbitrary constants of two models' improper priors cancel in their ratio."""
    a, b = (_improper(fits[name], alignment.orders[name]) for name in pair)
    return a.keys() == b.keys() and all(same_values(a[key], b[key]) for key in a)


def _improper(fit: Fit, order: np.ndarray) -> dict[object, np.ndarray]:
    """Each improper prior of a model, with the values that give it its units."""
    assert fit.prior is not None
    assert fit.family is not None
    design = fit.design
    found: dict[object, np.ndarray] = {}
    if design.intercept and fit.prior.intercept is None:
        found["intercept", None] = design.y[order]
    for name, law in fit.family.parameters.items():
        if isinstance(law, ScaleDistribution) and not law.proper:
            found[name, law] = design.y[order]
    for j in np.flatnonzero(~design.penalized & ~design.scaling.constant):
        unit = np.eye(design.p, 1, -j)
        found["column", design.features[j]] = design.scaling.product(design.basis, unit)[order, 0]
        found["weights", None] = design.y[order]
    return found
