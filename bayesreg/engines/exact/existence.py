"""Which models have an exact posterior, and why one or its moments may not exist."""

import numpy as np
import pandas as pd

from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.errors import InputError, listing
from bayesreg.linear.closed_form import aliased_terms
from bayesreg.linear.decomposition import Decomposition
from bayesreg.priors import Ridge

_FIX_NOISE = "give σε with family=Gaussian(sigma_eps=...)"


def check_posterior(decomposition: Decomposition, model: ScaleModel) -> list[str]:
    """Refuse an improper posterior, and return the cautions that a proper one needs."""
    design, spectrum = decomposition.design, model.spectrum
    if model.prior.intercept is not None and not design.intercept:
        raise InputError(
            "The prior has an intercept, but the design has none. Drop one or add one."
        )
    if not isinstance(model.prior, Ridge) and (aliased := aliased_terms(decomposition)):
        raise InputError(
            f"Under a flat prior the data cannot tell apart {listing(aliased)}: they are aliased. "
            "Remove a column, or use priors.Ridge()."
        )
    if isinstance(model.prior, Ridge) and spectrum.m and not spectrum.r and design.shrinkable.any():
        names = np.array(design.features)[design.shrinkable]
        raise InputError(
            f"The unpenalised terms already span {listing(names)}, so nothing is left to shrink. "
            "Leave those columns out."
        )
    collapses = spectrum.rss0 == 0 and spectrum.r < spectrum.m and model.fixed_eps is None
    if not model.finite():
        if collapses:
            raise InputError(_exact_fit(decomposition))
        raise InputError(
            f"The posterior is improper: {design.n} rows are too few to learn the scales under "
            f"{model.prior!r} and {model.family!r}. Add rows, use proper priors such as "
            f"HalfNormal for the scales, or {_FIX_NOISE}."
        )
    if collapses and model.fixed_ratio is None:
        return [_exact_fit(decomposition)]
    if not model.finite(lambda dt, dw: 2 * dt):
        missing = "SDs" if model.finite(lambda dt, dw: dt) else "means and SDs"
        return [
            f"With {design.n} rows the posterior's tails are so heavy that some {missing} do not "
            f"exist. Medians and intervals are exact. For the rest, add rows or {_FIX_NOISE}."
        ]
    return []


def _exact_fit(decomposition: Decomposition) -> str:
    design = decomposition.design
    if not decomposition.spectrum.coordinates.any():
        return (
            "The response is constant, so the fit is exact and σε collapses to 0. "
            f"Check the column, or {_FIX_NOISE}."
        )
    if not design.streamed and (copies := repeated_rows(decomposition)).any():
        return (
            f"Rows {listing(design.index[copies])} are duplicates, and the columns can fit every "
            f"distinct row exactly, so σε collapses to 0. Remove them, or {_FIX_NOISE}."
        )
    return (
        "The fit is exact: the columns reproduce the response with no noise, so σε collapses to "
        f"0. Check for a column derived from the response, use ridge(penalty=0), or {_FIX_NOISE}."
    )


def repeated_rows(decomposition: Decomposition) -> np.ndarray:
    """Which rows repeat earlier ones, if that alone keeps the columns from fitting any response."""
    design, spectrum = decomposition.design, decomposition.spectrum
    if spectrum.rss0 == 0 and spectrum.r < spectrum.m and spectrum.coordinates.any():
        # Rows that agree in one random combination of their columns agree in all.
        mixed = (design.basis * np.random.default_rng(0).random(design.p)).sum(axis=1)
        copies = pd.DataFrame({"x": mixed, "y": decomposition.response}).duplicated().to_numpy()
        # With no columns to spare, it is the response that has no noise.
        if spectrum.r + copies.sum() >= decomposition.m and design.p > spectrum.r:
            return copies
    return np.zeros(design.n, dtype=bool)
