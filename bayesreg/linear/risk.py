"""The errors of ridge regression, as seen by someone who knows the true function.

The data are y = f + ε, where the noise has mean 0 and variance σε²/weight, and is uncorrelated
between rows. Its shape does not matter. Errors are means over rows of weight × squared error,
and P is the hat matrix. They hold for a penalty that was fixed without looking at y.
"""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.design.design import Design
from bayesreg.errors import InputError, quietly
from bayesreg.linear.conventions import checked_penalties
from bayesreg.linear.decomposition import Decomposition, decompose, require_linear

if TYPE_CHECKING:
    import xarray as xr


def expected_errors(
    design: Design, truth: Any, *, sigma_eps: float, penalties: Any, new: Any = None
) -> "xr.Dataset":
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
    n = design.n
    spectrum = decomposition.project(_less_offset(design, truth, "truth", 1)[:, 0])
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
        rows = _NewRows.of(decomposition, new, 1)
        bias = rows.squared_error(
            np.array([spectrum.intercept]), (shrinkage * spectrum.coordinates).T
        )
        spread = spectrum.intercept_variance * np.mean(rows.intercept**2)
        spread += shrinkage**2 @ np.mean(rows.scores**2, axis=0)
        columns |= {
            "new_squared_bias": bias,
            "new_variance": noise * spread,
            "new_error": noise + bias + noise * spread,
        }
    return _dataset(columns, a)


def realised_errors(
    design: Design,
    truth: Any,
    responses: Any,
    *,
    sigma_eps: float,
    penalties: Any,
    new: Any = None,
) -> "xr.Dataset":
    """The errors of the fit to each of K training sets, over "penalty" and "replicate".

    responses: (n, K) one training response in each column.
    truth, new: as for `expected_errors`, or with a column of truth for each replicate.

    training_error: ‖y − Py‖²/n.
    prediction_error: σε² + ‖f − Py‖²/n, which is averaged over the test noise only.
    new_error: the same at the new rows. With observed responses as their truth, and
        `sigma_eps=0`, it is the error on a validation set.
    """
    decomposition, noise, a = _checked(design, sigma_eps, penalties)
    y = _less_offset(design, responses, "responses", None)
    intercept, z, rss0 = _split(decomposition, y)
    true_intercept, true_z, missed = _split(
        decomposition, _less_offset(design, truth, "truth", y.shape[1])
    )
    missed = missed + design.moments.total_weight * (intercept - true_intercept) ** 2
    spectrum = decomposition.project(y[:, 0])
    shrinkage = spectrum.shrinkage(a)[..., None]
    distance = np.array([((each * z - true_z) ** 2).sum(axis=0) for each in shrinkage])
    columns = {
        "training_error": (rss0 + spectrum.complement(a) ** 2 @ z**2) / design.n,
        "prediction_error": noise + (missed + distance) / design.n,
    }
    if new is not None:
        rows = _NewRows.of(decomposition, new, y.shape[1])
        errors = [rows.squared_error(intercept, each * z) for each in shrinkage]
        columns["new_error"] = noise + np.array(errors)
    return _dataset(columns, a)


@dataclass(frozen=True)
class _NewRows:
    """k new rows, each times the root of its weight: (k,), (k, r + q) and (k, K or 1)."""

    intercept: np.ndarray
    scores: np.ndarray
    truth: np.ndarray

    @classmethod
    def of(cls, decomposition: Decomposition, new: Any, replicates: int) -> "_NewRows":
        if not isinstance(new, tuple) or len(new) != 2:
            raise InputError("Give new=(rows, truth): the new rows, and the true mean at each.")
        with quietly():  # the truth is known, so rows far outside the data are scored fairly
            chunks = list(decomposition.design.new_rows(new[0]))
        count = sum(len(rows.index) for rows in chunks)
        if not count or not all(rows.complete.all() for rows in chunks):
            raise InputError("The new rows are empty or have gaps. Give complete rows.")
        truth, parts = _columns(new[1], "The truth at the new rows", count, replicates), []
        for rows in chunks:
            f, k = decomposition.at(rows.basis), len(rows.index)
            root = np.ones(k) if rows.weights is None else np.sqrt(rows.weights)
            target = truth[:k] if rows.offset is None else truth[:k] - rows.offset[:, None]
            parts.append((f.intercept * root, f.scores * root[:, None], target * root[:, None]))
            truth = truth[k:]
        return cls(*(np.concatenate(part) for part in zip(*parts, strict=True)))

    def squared_error(self, intercept: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """(K,) for the fits with these intercepts (K or 1,) and coordinates (r + q, K)."""
        errors = self.scores @ coordinates + (np.outer(self.intercept, intercept) - self.truth)
        return np.einsum("ik,ik->k", errors, errors) / len(errors)


def _split(decomposition: Decomposition, y: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's intercept, coordinates, and squared length outside the span of the design."""
    intercept, centred = decomposition.centred(y)
    z = decomposition.coordinates(centred)
    return intercept, z, ((centred - decomposition.combination(z)) ** 2).sum(axis=0)


def _checked(
    design: Design, sigma_eps: float, penalties: Any
) -> tuple[Decomposition, float, np.ndarray]:
    require_linear(design, "The formula for bias and variance")
    if not isinstance(sigma_eps, numbers.Real) or not 0 <= sigma_eps < np.inf:
        raise InputError(f"sigma_eps={sigma_eps!r}: give the true noise SD, 0 or more.")
    return decompose(design), float(sigma_eps) ** 2, checked_penalties(penalties, "penalties")


def _less_offset(design: Design, values: Any, name: str, replicates: int | None) -> np.ndarray:
    columns = _columns(values, name, design.n, replicates)
    design.require_same_order(values, name)
    return columns if design.offset is None else columns - design.offset[:, None]


def _columns(values: Any, name: str, rows: int, replicates: int | None) -> np.ndarray:
    """(rows, K) finite numbers, where K is 1 or `replicates`, or any if that is None."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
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


def _dataset(columns: dict[str, np.ndarray], penalties: np.ndarray) -> "xr.Dataset":
    import xarray as xr

    dims = ("penalty", "replicate")
    variables = {name: (dims[: values.ndim], values) for name, values in columns.items()}
    return xr.Dataset(variables, coords={"penalty": penalties})
