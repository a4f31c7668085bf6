"""The left side of a formula: its values, and the way back to the column it was made from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.design.bases import State
from bayesreg.design.column_checks import categories
from bayesreg.design.columns import (
    Columns,
    Level,
    as_numbers,
    level_codes,
    quoted,
    require_finite,
    show,
)
from bayesreg.design.evaluation import evaluate, require_by_row, stated_order
from bayesreg.design.expressions import Call, Column, Factor, Node, columns_of
from bayesreg.errors import InputError

type _Map = Callable[[np.ndarray], Any]


class _Step(NamedTuple):
    name: str
    forward: _Map
    inverse: _Map
    log_slope: _Map
    increasing: bool = True
    lowest: float = -np.inf  # below this the step is not monotone


def _affine(shift: float, slope: float) -> _Step:
    return _Step(
        "affine",
        lambda y: shift + slope * y,
        lambda v: (v - shift) / slope,
        lambda y: np.full(np.shape(y), np.log(abs(slope))),
        slope > 0,
    )


def _power(name: str, k: float) -> _Step:
    return _Step(
        name,
        lambda y: y**k,
        lambda v: np.maximum(v, 0.0) ** (1 / k),
        lambda y: np.log(abs(k)) + (k - 1) * np.log(y),
        k > 0,
        lowest=0.0,
    )


def _logarithm(name: str, base: float) -> _Step:
    unit = np.log(base)
    return _Step(
        name,
        lambda y: np.log(y) / unit,
        lambda v: np.exp(v * unit),
        lambda y: -np.log(y) - np.log(abs(unit)),
        base > 1,
    )


_STEPS = {
    "log": _logarithm("log", np.e),
    "log2": _logarithm("log2", 2),
    "log10": _logarithm("log10", 10),
    "log1p": _Step("log1p", np.log1p, np.expm1, lambda y: -np.log1p(y)),
    "exp": _Step("exp", np.exp, lambda v: np.log(np.maximum(v, 0.0)), lambda y: y),
    "sqrt": _power("sqrt", 0.5),
    "square": _power("square", 2),
    "reciprocal": _power("reciprocal", -1),
    "cbrt": _Step("cbrt", np.cbrt, lambda v: v**3, lambda y: -np.log(3 * np.cbrt(y) ** 2)),
    "arcsinh": _Step("arcsinh", np.arcsinh, np.sinh, lambda y: -np.log(np.hypot(1, y))),
    "logit": _Step(
        "logit",
        lambda y: np.log(y) - np.log1p(-y),
        lambda v: 1 / (1 + np.exp(-v)),
        lambda y: -np.log(y) - np.log1p(-y),
    ),
    "negative": _affine(0, -1),
}


def _steps(node: Node, learned: dict[str, State]) -> list[_Step] | None:
    """The expression as a chain of monotone steps from its column, or None if it is not one."""
    if isinstance(node, Column):
        return []
    if not isinstance(node, Call):
        return None

    def constant(part: Node) -> Any:
        if isinstance(part, Call) and "value" in learned.get(part.text, {}):
            return learned[part.text]["value"]
        if columns_of(part):
            return None
        value = np.asarray(evaluate(part, _NO_TABLE, {}, learn=False))
        return float(value) if value.dtype.kind in "biuf" and not value.ndim else np.nan

    args = (*node.args, *(part for _, part in node.keywords))
    values = [constant(part) for part in args]
    if values.count(None) != 1:
        return None
    last: list[_Step]
    match node.function, values:
        case ("I", [None]) | ("**", [None, 1]):
            last = []
        case "center" | "scale" | "standardize", _:
            state = learned[node.text]
            last = [_affine(-state["center"] / state["scale"], 1 / state["scale"])]
        case name, [None] if name in _STEPS:
            last = [_STEPS[name]]
        case "log", [None, base]:
            last = [_logarithm("logarithm", base)]
        case "+", [None, c] | [c, None]:
            last = [_affine(c, 1)]
        case "-", [None, c]:
            last = [_affine(-c, 1)]
        case "-", [c, None]:
            last = [_affine(c, -1)]
        case "*", [None, c] | [c, None] if c:
            last = [_affine(0, c)]
        case "/", [None, c] if c:
            last = [_affine(0, 1 / c)]
        case "/", [c, None] if c:
            last = [_STEPS["reciprocal"]] if c == 1 else [_STEPS["reciprocal"], _affine(0, c)]
        case "**", [None, k] if k:
            last = [_power("power", k)]
        case _:
            return None
    inner = _steps(args[values.index(None)], learned)
    return None if inner is None else inner + last


_NO_TABLE = Columns(pd.DataFrame())


@dataclass(frozen=True, eq=False)
class Response:
    """What a design's `y` is.

    original: the values before any transform; `y` itself if they come from several columns.
    levels: for text or truth values, the labels coded 0 and 1.
    names: the columns of a 2-D response.
    trials: for `cbind(successes, failures)`, their sum, which the rows' weights then hold.
    """

    factor: Factor
    original: np.ndarray = field(repr=False)
    levels: tuple[Level, ...] | None = None
    names: tuple[str, ...] | None = field(default=None, repr=False)
    learned: dict[str, State] = field(default_factory=dict, repr=False)
    trials: Factor | None = None

    @property
    def source(self) -> str:
        """As the left side of a formula."""
        own = self.factor.source
        return own if self.trials is None else f"cbind({own}, ({self.trials.source}) - ({own}))"

    @property
    def name(self) -> str:
        """As the formula has it, such as "log(Salary)"."""
        return self.factor.name

    @property
    def column(self) -> str | None:
        """The column it is made from, or None if there are several."""
        first, *others = self.factor.columns
        return None if others else first

    @property
    def transform(self) -> str:
        """One of "identity", "log", "sqrt", "affine", ...; "log of affine"; or "unknown"."""
        if (chain := self._chain()) is None:
            return "unknown"
        names = [step.name for step in reversed(chain)]
        return "affine" if set(names) == {"affine"} else " of ".join(names) or "identity"

    @property
    def increasing(self) -> bool:
        """False if `inverse` swaps the ends of an interval, as for 1/y."""
        return sum(not step.increasing for step in self._chain() or ()) % 2 == 0

    @property
    def log_unit(self) -> float | None:
        """By how much the log of the column rises with the response, if that is a constant."""
        values = np.array([0.3, 0.7, 20.0])
        if (slopes := self.log_jacobian(values)) is None or not self.increasing:
            return None
        units = np.exp(-slopes) / values
        return float(units[0]) if np.ptp(units) < 1e-12 * units[0] else None

    def log_jacobian(self, original: Any) -> np.ndarray | None:
        """log |d response / d original|, or None if unknown. Infinite for sqrt(y) at 0.

        Added to a log density of the response, it gives that of the original column.
        """
        if (chain := self._chain()) is None:
            return None
        values = np.asarray(original, dtype=float)
        total = np.zeros(values.shape)
        with np.errstate(all="ignore"):
            for step in chain:
                total += step.log_slope(values)
                values = step.forward(values)
        return total

    def inverse(self, values: Any) -> np.ndarray:
        """Back to the original column's scale. A value out of reach goes to the limit."""
        if (chain := self._chain()) is None:
            raise InputError(
                f"{show(self.name)} cannot be turned back into one column's values. Use the "
                "response's own scale, or a monotone transform such as log(y) or sqrt(y)."
            )
        values = np.asarray(values, dtype=float)
        with np.errstate(all="ignore"):
            for step in reversed(chain):
                values = step.inverse(values)
        return values

    def _chain(self) -> list[_Step] | None:
        chain, values = _steps(self.factor.tree, self.learned), self.original
        for step in chain or ():
            if values.min() < step.lowest:
                return None
            values = step.forward(values)
        return chain

    def encode(self, columns: Columns) -> np.ndarray:
        """The response of complete new rows."""
        if self.names is not None:
            y = columns.matrix(self.names)
        else:
            y = evaluate(self.factor.tree, columns, self.learned, learn=False)
            if self.levels:
                y = level_codes(y, self.levels, self.name, columns.index)
        y = as_numbers(y)
        require_finite(y, self.names or [self.name], columns.index)
        return y


def learn_response(
    factor: Factor, columns: Columns, stated: list[Level] | None = None
) -> tuple[Response, np.ndarray]:
    """The description and the values, from complete rows. `stated` are its levels in order."""
    learned: dict[str, State] = {}
    values = evaluate(factor.tree, columns, learned, learn=True)
    if np.shape(values) != (len(columns.index),):
        raise InputError(f"The response {show(factor.name)} must have one value for each row.")
    source, levels = values if factor.computed else columns.table[factor.name], None
    if stated is None and pd.api.types.infer_dtype(source) == "boolean":
        stated = [False, True]
    elif stated is None and isinstance(values, pd.Series):
        stated = (coded := categories(values, asked=factor.computed)) and coded[1]
    if stated is not None:
        if len(levels := tuple(stated_order(factor.tree, stated))) != 2:
            raise InputError(
                f"The response {show(factor.name)} has the labels {quoted(levels)}. It needs "
                f"numbers or two labels; I({factor.source} == {levels[0]!r}) would give two."
            )
        values = level_codes(source, levels, factor.name, columns.index)
    y = np.array(as_numbers(values))
    require_finite(y, [factor.name], columns.index)
    original, (first, *others) = y, factor.columns
    numeric = first in columns.numeric and not levels
    if factor.computed and not others and (numeric or _steps(factor.tree, learned) is not None):
        original = np.array(as_numbers(columns[first]))
    return Response(factor, original, levels, None, learned), y


def count_trials(trials: Factor, columns: Columns) -> np.ndarray:
    """Each row's number of trials, or NaN."""
    require_by_row(trials, "cbind(...)")
    index = columns.index
    counts = np.full(len(index), as_numbers(evaluate(trials.tree, columns, {}, learn=True)))
    if (bad := (counts < 0) | (counts > np.floor(counts)) | np.isinf(counts)).any():
        raise InputError(
            f"The trials, {trials.name}, are {counts[bad][0]:g} in row {show(index[bad][0])}. "
            "cbind(successes, failures) needs whole numbers from 0 up."
        )
    return counts
