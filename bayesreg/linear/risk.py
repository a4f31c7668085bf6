"""The errors of ridge regression, as seen by someone who knows the true function.

The data are y = f + ε, where the noise has mean 0 and variance σε²/weight, and is uncorrelated
between rows. Its shape does not matter. Errors are means over rows of weight × squared error,
and P is the hat matrix. They hold for a penalty that was fixed without looking at y.
"""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.design.design import Design
from bayesreg.errors import InputError, quietly
from bayesreg.linear.conventions import checked_penalties
from bayesreg.linear.decomposing import decompose
from bayesreg.linear.decomposition import Decomposition, Functionals, require_linear
from bayesreg.linear.spectrum import Spectrum

if TYPE_CHECKING:
    import xarray as xr


def expected_errors(
    design: Design, truth: Any, *, sigma_eps: float, penalties: Any, new: Any = None
) -> xr.Dataset:
    """Errors averaged over the training noise, over "penalty". `design.y` is not used.

    truth: (n,) the true mean f of each row. It need not lie in the span of the columns.
    new: the pair (rows, truth at those rows), with rows as `predict` takes them.

    df: Tr P.                       intrinsic_error: σε².
    squared_bias: ‖(1 − P)f‖²/n.    variance: σε² Tr(P²)/n.
    prediction_error: the sum of those three, for new responses at the training rows.
    training_error: E‖y − Py‖²/n.   optimism: their difference, 2σε² Tr(P)/n.
    new_squared_bias, new_variance, new_error: the same at the new rows, if they are given.
    """
    decomposition, noise, a = _checked(design, sigma_eps, penalties)
    spectrum, n = _project(decomposition, truth, "truth", 1).take(0), design.n
    shrinkage, df, squared_bias = spectrum.shrinkage(a), spectrum.df(a), spectrum.rss(a) / n
    variance = noise * (design.intercept + (shrinkage**2).sum(axis=1)) / n
    unfitted = spectrum.m - spectrum.r + (spectrum.complement(a) ** 2).sum(axis=1)
    columns = {
        "df": df,
        "intrinsic_error": np.full(len(a), noise),
        "squared_bias": squared_bias,
        "variance": variance,
        "prediction_error": noise + squared_bias + variance,
        "training_error": squared_bias + noise * unfitted / n,
        "optimism": 2 * noise * df / n,
    }
    if new is not None:
        f, target = _new_rows(decomposition, new, 1)
        errors = f.mean(spectrum.intercept, shrinkage * spectrum.coordinates) - target
        columns["new_squared_bias"] = bias = np.mean(errors**2, axis=1)
        variance = noise * f.variance(spectrum.intercept_variance, shrinkage**2, 0.0).mean(axis=1)
        columns |= {"new_variance": variance, "new_error": noise + bias + variance}
    return _dataset(columns, a)


def realised_errors(
    design: Design,
    truth: Any,
    responses: Any,
    *,
    sigma_eps: float,
    penalties: Any,
    new: Any = None,
) -> xr.Dataset:
    """The errors of the fit to each of K training sets, over "penalty" and "replicate".

    responses: (n, K) one training response in each column.
    truth, new: as for `expected_errors`, or with a column of truth for each replicate.

    training_error: ‖y − Py‖²/n.
    prediction_error: σε² + ‖f − Py‖²/n, which is averaged over the test noise only.
    new_error: the same at the new rows. With observed responses as their truth, and
        `sigma_eps=0`, it is the error on a validation set.
    """
    decomposition, noise, a = _checked(design, sigma_eps, penalties)
    y = _project(decomposition, responses, "responses", None)
    true = _project(decomposition, truth, "truth", len(y.rss0))
    missed = true.rss0 + design.moments.total_weight * (y.intercept - true.intercept) ** 2
    fits = y.shrinkage(a)
    distance = [((each * y.coordinates - true.coordinates) ** 2).sum(axis=1) for each in fits]
    columns = {
        "training_error": y.rss(a).T / design.n,
        "prediction_error": noise + (missed + distance) / design.n,
    }
    if new is not None:
        f, target = _new_rows(decomposition, new, len(y.rss0))
        errors = (f.mean(y.intercept, each * y.coordinates) - target for each in fits)
        columns["new_error"] = noise + np.array([np.mean(each**2, axis=1) for each in errors])
    return _dataset(columns, a)


def _new_rows(
    decomposition: Decomposition, new: Any, replicates: int
) -> tuple[Functionals, np.ndarray]:
    """The means at k new rows and their truth (K or 1, k), each times the root of its weight."""
    if not isinstance(new, tuple) or len(new) != 2:
        raise InputError("Give new=(rows, truth): the new rows, and the true mean at each.")
    with quietly():  # the truth is known, so rows far outside the data are scored fairly
        chunks = list(decomposition.design.new_rows(new[0]))
    if not (count := sum(map(len, chunks))) or not all(rows.complete.all() for rows in chunks):
        raise InputError("The new rows are empty or have gaps. Give complete rows.")
    truth = _columns(new[1], "The truth at the new rows", count, replicates).T
    if chunks[0].offset is not None:
        truth = truth - np.concatenate([np.asarray(rows.offset) for rows in chunks])
    root = np.concatenate([rows.variances for rows in chunks]) ** -0.5
    scores = np.vstack([decomposition.at(rows.basis).scores for rows in chunks]) * root[:, None]
    return Functionals(root * decomposition.design.intercept, scores, 0 * root), truth * root


def _checked(
    design: Design, sigma_eps: float, penalties: Any
) -> tuple[Decomposition, float, np.ndarray]:
    require_linear(design, "The formula for bias and variance")
    if not isinstance(sigma_eps, numbers.Real) or not 0 <= sigma_eps < np.inf:
        raise InputError(f"sigma_eps={sigma_eps!r}: give the true noise SD, 0 or more.")
    return decompose(design), float(sigma_eps) ** 2, checked_penalties(penalties, "penalties")


def _project(decomposition: Decomposition, y: Any, name: str, replicates: int | None) -> Spectrum:
    design = decomposition.design
    columns = _columns(y, name, design.n, replicates)
    design.require_same_order(y, name)
    offset = design.offset
    return decomposition.project(columns if offset is None else columns - offset[:, None])


def _columns(values: Any, name: str, rows: int, replicates: int | None) -> np.ndarray:
    """(rows, K) finite numbers, where K is 1 or `replicates`, or any if that is None."""
    try:
        array = np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise InputError(
            f"{name} is not an array of numbers. Give its value at each row."
        ) from None
    columns = array[:, None] if array.ndim == 1 else array
    widths = (1, replicates or max((*columns.shape[-1:], 1)))
    if columns.shape not in [(rows, width) for width in widths]:
        more = "" if replicates == 1 else f" or ({rows}, {replicates or 'replicates'})"
        raise InputError(f"{name} has shape {array.shape}. Give it the shape ({rows},){more}.")
    if not np.isfinite(columns).all():
        row = np.isfinite(columns).all(axis=1).argmin()
        raise InputError(f"{name} is not finite at position {row}. Give a number for each row.")
    return columns


def _dataset(columns: dict[str, np.ndarray], penalties: np.ndarray) -> xr.Dataset:
    import xarray as xr

    dims = ("penalty", "replicate")
    variables = {name: (dims[: values.ndim], values) for name, values in columns.items()}
    return xr.Dataset(variables, coords={"penalty": penalties})
