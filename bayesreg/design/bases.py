"""Transforms that learn from the training rows, so that new rows get the same columns.

Each has a function that takes the formula's arguments and returns plain numbers, and one that
takes those numbers and returns the columns.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesreg.design.limits import MAX_BASIS, MAX_DEGREE, check_size

type State = dict[str, Any]
type _Points = Sequence[float] | None
type _Bound = float | None


def powers(x: np.ndarray, degree: int) -> np.ndarray:
    """x, x², ..., multiplied in extended precision so that each is rounded once."""
    result = np.empty((*np.shape(x), degree))
    power = np.ones(np.shape(x), dtype=np.longdouble)
    for k in range(degree):
        power *= x
        result[..., k] = power
    return result


def _count(value: Any, name: str, least: int, most: int, x: np.ndarray) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value}")
    check_size(len(x), value)
    return value


def _learn_poly(x: np.ndarray, degree: int = 1, raw: bool = False) -> State:
    """The three-term recurrence of the polynomials that are orthonormal on x."""
    state: State = {"degree": _count(degree, "degree", 1, MAX_DEGREE, x)}
    if raw:
        return state
    if degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be below the number of distinct values, {distinct}")
    center, first = float(x.mean()), len(x) ** -0.5
    x, shifts, norms = x - center, [], [0.0]
    before, current = np.zeros(len(x)), np.full(len(x), first)
    for _ in range(degree):
        shifts.append(float(x @ current**2))
        following = (x - shifts[-1]) * current - norms[-1] * before
        norms.append(float(np.linalg.norm(following)))
        before, current = current, following / norms[-1]
    return state | {"center": center, "first": first, "shifts": shifts, "norms": norms}


def _poly(x: np.ndarray, state: State) -> np.ndarray:
    if "shifts" not in state:
        return powers(x, _count(state["degree"], "degree", 1, MAX_DEGREE, x))
    x, norms = x - state["center"], state["norms"]
    columns = [np.zeros(len(x)), np.full(len(x), state["first"])]
    for k, shift in enumerate(state["shifts"]):
        columns.append(((x - shift) * columns[-1] - norms[k] * columns[-2]) / norms[k + 1])
    return np.column_stack(columns[2:])


def _range(x: np.ndarray, lower: _Bound = None, upper: _Bound = None) -> tuple[float, float]:
    lower = float(x.min() if lower is None else lower)
    upper = float(x.max() if upper is None else upper)
    if not lower < upper:
        raise ValueError(f"it needs a range of values, not {lower:g} to {upper:g}")
    return lower, upper


def _knots(x: np.ndarray, count: int, given: _Points, lower: _Bound, upper: _Bound) -> State:
    """The bounds, and between them the given knots or `count` quantiles."""
    lower, upper = _range(x, lower, upper)
    if given is not None:
        inner = np.sort(np.atleast_1d(np.array(given, dtype=float)))
        _count(len(inner), "the number of knots", 0, MAX_BASIS, x)
        if not ((lower < inner) & (inner < upper)).all():
            raise ValueError(f"the knots must lie between {lower:g} and {upper:g}")
        return {"knots": [lower, *inner.tolist(), upper]}
    inside, shares = x[(lower <= x) & (x <= upper)], np.linspace(0, 1, count + 2)[1:-1]
    knots = [lower, *np.quantile(inside, shares).tolist(), upper]
    if len(set(knots)) == len(knots):
        return {"knots": knots}
    # Ties in x would stack knots and break the curve.
    knots[1:-1] = np.quantile(np.union1d(inside, [lower, upper]), shares).tolist()
    return {"knots": knots, "moved": 1}


def _learn_bs(
    x: np.ndarray,
    df: int | None = None,
    knots: _Points = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: _Bound = None,
    upper_bound: _Bound = None,
) -> State:
    least = _count(degree, "degree", 0, 10, x) + bool(include_intercept)
    count = 0 if df is None else _count(df, "df", max(least, 1), MAX_BASIS, x) - least
    placed = _knots(x, count, knots, lower_bound, upper_bound)
    return placed | {"degree": degree, "first": int(not include_intercept)}


def _b_splines(knots: Sequence[float], degree: int) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(np.pad(knots, degree, "edge"), np.eye(len(knots) + degree - 1), degree)


def _bs(x: np.ndarray, state: State) -> np.ndarray:
    return _b_splines(state["knots"], state["degree"])(x)[:, state["first"] :]


def _learn_ns(
    x: np.ndarray,
    df: int = 1,
    knots: _Points = None,
    lower_bound: _Bound = None,
    upper_bound: _Bound = None,
) -> State:
    return _knots(x, _count(df, "df", 1, MAX_BASIS, x) - 1, knots, lower_bound, upper_bound)


def _learn_cr(
    x: np.ndarray,
    df: int = 3,
    knots: _Points = None,
    lower_bound: _Bound = None,
    upper_bound: _Bound = None,
    constraints: str | None = None,
) -> State:
    """patsy's natural spline: `df` counts the constant, and ties do not count among the knots."""
    if constraints not in (None, "center"):
        raise ValueError("constraints can only be 'center'")
    count = _count(df, "df", 2, MAX_BASIS, x) - (1 if constraints else 2)
    return _knots(np.unique(x), count, knots, lower_bound, upper_bound)


def _ns(x: np.ndarray, state: State) -> np.ndarray:
    """Cubic B-splines with no curvature at the bounds, continued as straight lines."""
    splines, bounds = _b_splines(state["knots"], 3), [state["knots"][0], state["knots"][-1]]
    natural = np.linalg.qr(splines(bounds, 2)[:, 1:].T, mode="complete").Q[:, 2:]
    inside = np.clip(x, *bounds)
    slopes = (splines(bounds, 1)[:, 1:] @ natural)[(x > inside).astype(int)]
    return splines(inside)[:, 1:] @ natural + (x - inside)[:, None] * slopes


def _learn_rbf(
    x: np.ndarray, df: int | None = None, width: float | None = None, centers: _Points = None
) -> State:
    if centers is None:
        centers = np.linspace(*_range(x), _count(df, "df", 2, MAX_BASIS, x)).tolist()
    _count(len(centers), "the number of centers", 1, MAX_BASIS, x)
    if width is None:
        width = (max(centers) - min(centers)) / max(len(centers) - 1, 1)
    if not width > 0:
        raise ValueError(f"width must be positive, not {width}")
    return {"centers": [float(center) for center in centers], "width": float(width)}


def _rbf(x: np.ndarray, state: State) -> np.ndarray:
    return np.exp(-0.5 * ((x[:, None] - state["centers"]) / state["width"]) ** 2)


def _learn_fourier(x: np.ndarray, order: int, period: float | None = None) -> State:
    if period is None or not period > 0:
        raise ValueError("it needs the length of one cycle, as in fourier(month, 3, period=12)")
    return {"order": _count(order, "order", 1, MAX_BASIS // 2, x), "period": float(period)}


def _fourier(x: np.ndarray, state: State) -> np.ndarray:
    order, period = _count(state["order"], "order", 1, MAX_BASIS // 2, x), state["period"]
    turns = np.mod(np.mod(x, period)[:, None] * np.arange(1, order + 1), period) / period
    waves = np.stack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)], axis=2)
    # sin(π) comes out as 1e-16, which standardising would blow up into a predictor.
    waves[np.abs(waves) < 1e-15] = 0
    return waves.reshape(len(x), 2 * order)


def _learn_scale(x: np.ndarray, center: bool = True, scale: bool = True, *, ddof: int = 1) -> State:
    """As in R, which divides by the root mean square if it does not centre, or by a number."""
    shift = float(x.mean() if center is True else center)
    spread = np.sqrt(np.sum((x - shift) ** 2) / (len(x) - ddof)) if scale is True else scale
    return {"center": shift, "scale": float(spread) or 1.0}


def _affine(x: np.ndarray, state: State) -> np.ndarray:
    return (x - state["center"]) / state["scale"]


def _statistic(function: Callable[[np.ndarray], Any]) -> tuple[Callable, Callable]:
    return lambda x: {"value": float(function(x))}, lambda x, state: np.float64(state["value"])


BASES: dict[str, tuple[Callable[..., State], Callable[[np.ndarray, State], np.ndarray]]] = {
    "poly": (_learn_poly, _poly),
    "bs": (_learn_bs, _bs),
    "ns": (_learn_ns, _ns),
    "cr": (_learn_cr, _ns),
    "rbf": (_learn_rbf, _rbf),
    "fourier": (_learn_fourier, _fourier),
    "center": (lambda x: _learn_scale(x, scale=False), _affine),
    "scale": (_learn_scale, _affine),
    "standardize": (lambda x, *, ddof=0: _learn_scale(x, ddof=ddof), _affine),
    "mean": _statistic(np.mean),
    "median": _statistic(np.median),
    "sd": _statistic(lambda x: x.std(ddof=1)),
    "min": _statistic(np.min),
    "max": _statistic(np.max),
}


def column_labels(function: str, width: int) -> list[str]:
    if function == "fourier":
        return [f"{wave}{k + 1}" for k in range(width // 2) for wave in ("sin", "cos")]
    return [str(k + 1) for k in range(width)]


def depends_on_rows(state: State) -> bool:
    """False for raw powers and Fourier waves, which the formula alone determines."""
    return not state.keys() <= {"degree", "order", "period", "labels", "truths"}
