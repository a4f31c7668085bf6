"""One amount of shrinkage, in the terms of each tool."""

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.errors import InputError
from bayesreg.linear.decomposing import decompose
from bayesreg.linear.decomposition import require_linear
from bayesreg.linear.spectrum import Spectrum


def convert_penalty(design: Design, **given: float) -> pd.Series:
    """Give one of the names below, and get the equal value of each of the others.

    penalty: the factor on ‖w‖² beside the RSS.
    sigma_ratio: λ = σε/σw, the root of the penalty.
    df: the trace of the hat matrix, intercept included.
    sklearn: `Ridge(alpha=)` on the columns `design.X`.
    statsmodels: `fit_regularized(alpha=, L1_wt=0)` on those columns, 0 for the intercept.
    glmnet: `lambda` with `alpha=0, standardize=FALSE` on those columns, and a `penalty.factor` of
        0 for any that are unpenalised.
    """
    require_linear(design, "convert_penalty")
    spectrum = decompose(design).spectrum
    total_weight = design.moments.total_weight
    sd = np.sqrt((spectrum.rss0 + spectrum.coordinates @ spectrum.coordinates) / total_weight)
    # glmnet rescales its penalty factors to a mean of 1.
    glmnet = sd / total_weight * (design.penalized.mean() if design.penalized.any() else 1)
    factors = {"penalty": 1, "sklearn": 1, "statsmodels": 1 / design.n, "glmnet": glmnet}
    names = [*factors, "sigma_ratio", "df"]
    if len(given) != 1 or not given.keys() <= set(names):
        raise InputError(f"Give exactly one of {', '.join(names)}; got {sorted(given) or 'none'}.")
    ((name, value),) = given.items()
    value = checked_penalties([value], name)[0]
    if name == "df":
        penalty = _penalty_at_df(spectrum, value)
    else:
        penalty = value**2 if name == "sigma_ratio" else value / factors[name]
    first = {"penalty": penalty, "sigma_ratio": penalty**0.5}
    df = {"df": spectrum.df(np.array([penalty]))[0]}
    return pd.Series(first | df | {name: penalty * factor for name, factor in factors.items()})


def checked_penalties(values: object, name: str) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except TypeError, ValueError:
        array = np.array([np.nan])
    if array.ndim != 1 or not len(array) or not np.all(array >= 0):
        raise InputError(f"{name} got {values!r}, but takes only numbers that are 0 or more.")
    return array


def _penalty_at_df(spectrum: Spectrum, df: float) -> float:
    """The inverse of `Spectrum.df`, by bisection in log(penalty)."""
    least, most = spectrum.n - spectrum.m, spectrum.n - spectrum.m + spectrum.r
    if not least <= df <= most:
        raise InputError(
            f"df={df:g} is out of reach: this design's df runs from {least} to {most}."
        )
    if df in (least, most):
        return 0.0 if df == most else np.inf
    high, low = np.log(spectrum.s[[0, -1]])
    middle, half = high + low, high - low + 40
    while (half := half / 2) > 1e-14:
        middle += half if spectrum.df(np.exp([middle]))[0] > df else -half
    return float(np.exp(middle))
