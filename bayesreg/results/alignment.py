"""What makes models comparable: paired rows, one scale for the response, shared improper priors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted, show
from bayesreg.design.design import Design
from bayesreg.distributions import ScaleDistribution
from bayesreg.errors import InputError
from bayesreg.results.fit import Fit

_ONE_TABLE = "Fit them on the same rows, or give the formulas and one table."


@dataclass(frozen=True)
class Alignment:
    """How each model's rows and response relate to those of the first.

    orders: the positions of a model's rows, in the first model's order.
    rescaled: whether the responses differ, so that scores refer to the column they share.
    jacobians: what to add to a model's log densities, in its own order, to put them on `response`.
    """

    orders: dict[str, np.ndarray]
    jacobians: dict[str, np.ndarray]
    index: pd.Index
    response: str
    rescaled: bool

    def densities(self, name: str, terms: np.ndarray) -> np.ndarray:
        return (terms + self.jacobians[name])[self.orders[name]]

    @property
    def notes(self) -> tuple[str, ...]:
        note = (
            f"The responses are transforms of {show(self.response)}. Each log density has its "
            "Jacobian added, so that every score refers to that column."
        )
        return (note,) if self.rescaled else ()


def align(designs: Mapping[str, Design]) -> Alignment:
    """Pair the rows, or refuse."""
    (first, reference), *_ = designs.items()
    for name, design in designs.items():
        if design.n != reference.n:
            raise InputError(
                f"{show(first)} has {reference.n:,} rows and {show(name)} has {design.n:,}, so "
                f"their scores cannot be compared. {_ONE_TABLE}"
            )
    for rescaled in (False, True):
        found = {name: _pair(reference, design, rescaled) for name, design in designs.items()}
        if len(orders := {k: v for k, v in found.items() if v is not None}) == len(designs):
            jacobians = {
                name: _jacobian(name, design) if rescaled else np.zeros(design.n)
                for name, design in designs.items()
            }
            response = reference.response.column if rescaled else reference.response.name
            return Alignment(orders, jacobians, reference.index, str(response), rescaled)
    name = next(name for name in designs if name not in orders)
    raise InputError(
        f"{show(first)} (of {show(reference.response.name)}) and {show(name)} (of "
        f"{show(designs[name].response.name)}) are not fits of the same response on the same rows. "
        f"{_ONE_TABLE} To compare a transform, write it in the formula, as in log(y) ~ x; "
        "it must be a monotone function of one continuous column."
    )


def _jacobian(name: str, design: Design) -> np.ndarray:
    response = design.response
    terms = response.log_jacobian(response.original)
    if terms is None:
        raise InputError(
            f"The Jacobian of {show(response.name)} in {show(name)} is unknown, so it cannot be "
            "compared with another response. Give every model the same response, or use a "
            "monotone transform of one column, such as log(y) or sqrt(y)."
        )
    if not (finite := np.isfinite(terms)).all():
        row = finite.argmin()
        raise InputError(
            f"The Jacobian of {show(response.name)} in {show(name)} is not finite at the value "
            f"{response.original[row]:g} in row {show(design.index[row])}, so neither is the "
            "score. Shift the response away from that value, as in sqrt(y + 1)."
        )
    return terms


def same_values(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal, but for the rounding that another order of summation would leave."""
    if a.shape != b.shape:
        return False
    return np.array_equal(a, b) or bool(np.allclose(a, b, rtol=1e-15, atol=1e-12 * np.ptp(a)))


def _pair(a: Design, b: Design, original: bool) -> np.ndarray | None:
    """The positions of b's rows in a's order, or None if they are not the same rows.

    Rows are known by their contents, or by their labels if a predictor was edited in between.
    """
    same = np.arange(a.n)
    if a is b:
        return same
    ya, yb = (d.response.original if original else d.y for d in (a, b))
    tables = [pd.DataFrame(index=d.index) if d.table is None else d.table for d in (a, b)]
    shared = [name for name in tables[0].columns.tolist() if name in tables[1]]
    if same_values(ya, yb) and all(tables[0][k].array.equals(tables[1][k].array) for k in shared):
        return same
    contents = [
        pd.util.hash_pandas_object(table[shared], index=False).to_numpy() if shared else 0 * same
        for table in tables
    ]
    labels = [pd.util.hash_pandas_object(d.index).to_numpy() for d in (a, b)]
    for keys, identify in ((contents, False), (labels, True), ([0 * same] * 2, False)):
        i, j = np.lexsort((keys[0], ya)), np.lexsort((keys[1], yb))
        if not same_values(ya[i], yb[j]) or not np.array_equal(keys[0][i], keys[1][j]):
            continue
        tied = (np.diff(ya[i]) == 0) & (keys[0][i][1:] == keys[0][i][:-1])
        if identify or _interchangeable(a, i, tied) or _interchangeable(b, j, tied):
            return j[np.argsort(i)]
    return None


def _interchangeable(design: Design, order: np.ndarray, tied: np.ndarray) -> bool:
    """Whether the rows that tie with the next in `order` are copies of it, to this model."""
    these, following = order[:-1][tied], order[1:][tied]
    parts = [design.basis, design.weights, design.offset]
    parts += [part for rows in design.term_rows.values() for part in (rows.values, rows.codes)]
    if any(part is not None and (part[these] != part[following]).sum() for part in parts):
        return False
    return design.noise is None or _interchangeable(design.noise, order, tied)


def comparable_evidence(
    fits: Mapping[str, Fit], alignment: Alignment
) -> tuple[pd.Series, list[str]]:
    """The log evidence of the largest group of models between which it holds, and notes.

    In a ratio, the arbitrary constants of improper priors cancel only if both models have them.
    """
    values = {k: fit.log_evidence + alignment.jacobians[k].sum() for k, fit in fits.items()}
    known = {
        name: _improper_priors(fit, alignment.orders[name])
        for name, fit in fits.items()
        if np.isfinite(values[name])
    }
    groups: dict[str, list[str]] = {}
    for name in known:
        first = next((each for each in groups if _same_priors(known[each], known[name])), name)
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
    return pd.Series({name: values[name] for name in group}, list(fits), dtype=float), notes


def _same_priors(a: dict[object, np.ndarray], b: dict[object, np.ndarray]) -> bool:
    return a.keys() == b.keys() and all(same_values(a[key], b[key]) for key in a)


def _improper_priors(fit: Any, order: np.ndarray) -> dict[object, np.ndarray]:
    """Each improper prior of a built-in model, with the values that give it its units."""
    design, y = fit.design, fit.design.y[order]
    found: dict[object, np.ndarray] = {}
    if design.intercept and fit.prior.intercept is None:
        found["intercept"] = y
    for name, prior in fit.family.parameters.items():
        if isinstance(prior, ScaleDistribution) and not prior.proper:
            found[name, prior] = y
    for j in np.flatnonzero(~design.penalized & ~design.scaling.constant):
        unit = np.eye(design.p, 1, -j)
        found["column", design.features[j]] = design.scaling.product(design.basis, unit)[order, 0]
        found["coefficients"] = y
    return found
