"""The value of an expression on a table, from a closed list of functions."""

import inspect
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.design.bases import BASES, State, powers
from bayesreg.design.columns import (
    Columns,
    Level,
    as_level,
    as_numbers,
    factorize,
    level_codes,
    require_finite,
    show,
    suggestion,
)
from bayesreg.design.expressions import Call, Column, Factor, Node, calls_in, columns_of
from bayesreg.design.limits import MAX_DEGREE
from bayesreg.errors import InputError

_UTC_OFFSET = r"(\d:\d\d(?:\.\d+)?) ?(?:Z|[-+]\d\d(?::?\d\d)?)$"


def _power(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if exponent.ndim == 0 and 2 < exponent <= MAX_DEGREE and exponent % 1 == 0:
        return powers(x, int(exponent))[..., -1]
    return x**exponent


def _log(x: np.ndarray, base: np.ndarray | None = None) -> np.ndarray:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def as_dates(values: Any, *, local: bool = True) -> pd.Series:
    """A column of dates, which a file may have left as ISO text: by its own clock, or in UTC."""
    if not isinstance(values, pd.Series):
        raise ValueError("it needs a column of dates")
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "M":
        values = pa.array(values).to_pandas(date_as_object=False)
    if values.dtype.kind != "M":
        text = values.astype(str)
        text = text.str.replace(_UTC_OFFSET, r"\1", regex=True) if local else text
        parsed = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
        if parsed.isna().any():
            cell = values[parsed.isna().to_numpy()].iloc[0]
            raise ValueError(
                f"{show(cell)} is not a date written like 2024-12-31. Save the column so, or "
                "convert it with pandas.to_datetime"
            )
        values = parsed.dt.tz_localize(None)
    return values


def _days(values: Any) -> np.ndarray:
    if values.dtype.kind != "m":
        dates = as_dates(values, local=False).dt
        values = (dates.tz_convert(None) if dates.tz else dates.tz_localize(None)) - pd.Timestamp(0)
    return as_numbers(values / pd.Timedelta(days=1))


def _equal(left: Any, right: Any) -> np.ndarray:
    if isinstance(left, str):
        left, right = right, left
    if isinstance(right, str):
        codes, labels = factorize(left)
        return np.array([str(label) == right for label in labels], dtype=bool)[codes]
    return as_numbers(left) == as_numbers(right)


def _as_numeric(values: Any) -> np.ndarray:
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        raise ValueError("R would number the categories. Add the numbers you mean as a column")
    return as_numbers(values)


def _compare_labels(node: Call, args: list[Any], learned: dict[str, State]) -> np.ndarray:
    """`g >= "mid"`, by the order that the categories had in training."""
    values, label = args[::-1] if isinstance(args[0], str) else args
    if node.text not in learned:
        if not getattr(getattr(values, "dtype", None), "ordered", False):
            raise ValueError(
                "only ordered categories can be compared with text. Make the column an ordered "
                "pandas Categorical, or use ==; for dates, compare days(...) with a number"
            )
        levels = [as_level(level) for level in values.dtype.categories]
        if label not in levels:
            raise ValueError(f"there is no level {show(label)}")
        ranks: Any = np.arange(len(levels)), levels.index(label)
        truths = _BINARY[node.function](*ranks[:: -1 if isinstance(args[0], str) else 1])
        learned[node.text] = {"labels": levels, "truths": truths.tolist()}
    state = learned[node.text]
    return np.array(state["truths"])[level_codes(values, state["labels"], node.text, values.index)]


def lower(values: Any) -> pd.Series:
    return pd.Series(values).astype(str).str.strip().str.lower()


_UNARY = (
    "abs arcsin arcsinh arctan cbrt ceil cos exp expm1 floor log10 log1p log2 negative "
    "reciprocal sign sin sqrt square tan tanh"
)
_BINARY = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.mod,
    "//": np.floor_divide, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "minimum": np.minimum, "maximum": np.maximum,
}  # fmt: skip
# A ufunc is wrapped so that a further argument cannot become its `out`.
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: (lambda f: lambda x: f(x))(getattr(np, name)) for name in _UNARY.split()},
    **{name: (lambda f: lambda x, y: f(x, y))(ufunc) for name, ufunc in _BINARY.items()},
    "**": _power,
    "log": _log,
    "logit": lambda x: np.log(x) - np.log1p(-x),
    "clip": lambda x, lower, upper: np.clip(x, lower, upper),
    "where": lambda condition, x, y: np.where(condition, x, y),
    "and": lambda *parts: reduce(np.logical_and, parts),
    "or": lambda *parts: reduce(np.logical_or, parts),
    "not": lambda x: np.logical_not(x),
}
_ON_COLUMNS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x if getattr(x, "dtype", None) == np.dtype(bool) else as_numbers(x),
    "as.numeric": _as_numeric,
    "==": _equal,
    "!=": lambda left, right: ~_equal(left, right),
    "lower": lower,
    "days": _days,
    "year": lambda x: as_dates(x).dt.year.to_numpy(dtype=int),
    "month": lambda x: as_dates(x).dt.month.to_numpy(dtype=int),
    "weekday": lambda x: as_dates(x).dt.day_of_week.to_numpy(dtype=int),
}
OF_DATES = ("days", "year", "month", "weekday")
_INSTEAD = {"ti": "te(x, z)", "t2": "te(x, z)", "relevel": 'C(g, reference="b")'}
_FUNCTIONS = sorted(filter(str.isidentifier, [*_ON_NUMBERS, *_ON_COLUMNS, *BASES, "C", "offset"]))
# What this option asks of formulaic is what happens here anyway.
_DEFAULTS = {("extrapolation", "extend")}


def evaluate(
    node: Node, columns: Columns, learned: dict[str, State], *, learn: bool, most: int | None = None
) -> Any:
    """An array, or a Series of labels. With `learn`, bases add what they learn to `learned`.

    A basis, which learns from all the rows, gives its columns for the first `most`.
    """
    if isinstance(node, Column):
        return columns[node.name]
    if not isinstance(node, Call):
        return node

    def value(part: Node) -> Any:
        result = evaluate(part, columns, learned, learn=learn)
        if np.ndim(result) > 1:
            raise InputError(f"{show(node.text)} transforms a whole basis. Transform its column.")
        return result

    if node.function == "C" and node.args:
        if isinstance(inner := node.args[0], Column):
            return columns.table[inner.name]
        labels = value(inner)
        return labels if isinstance(labels, pd.Series) else pd.Series(labels, columns.index)
    args = [value(part) for part in node.args]
    keywords = {key: value(part) for key, part in node.keywords if (key, part) not in _DEFAULTS}
    try:
        with np.errstate(all="ignore"):
            if node.function in ("<", "<=", ">", ">=") and str in map(type, args):
                return _compare_labels(node, args, learned)
            if node.function not in BASES:
                return _apply(node, args, keywords, columns.index)
            if any(map(columns_of, [*node.args[1:], *dict(node.keywords).values()])) or not args:
                raise ValueError("it takes one column, and then numbers")
            x = as_numbers(args[0])
            require_finite(x, [node.text], columns.index)
            learner, expand = BASES[node.function]
            if learn and node.text not in learned:
                settings = [_whole(arg) for arg in args[1:]]
                learned[node.text] = _call(learner, node, [x, *settings], keywords)
            return expand(x[:most], learned[node.text])
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"Cannot compute {show(node.text)}: {error}.") from None


def require_by_row(factor: Factor, role: str) -> None:
    """Refuse a function that learns from all the rows, in a place that keeps nothing learned."""
    for call in calls_in(factor.tree):
        if call.function in BASES:
            raise InputError(
                f"{role} cannot use {show(call.text)}, which depends on the other rows. Write "
                "the number, or add a column to the table."
            )


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _apply(node: Call, args: list[Any], keywords: dict[str, Any], index: pd.Index) -> Any:
    if node.function == "c":
        return args
    if node.function in _ON_COLUMNS:
        return _call(_ON_COLUMNS[node.function], node, args, keywords)
    if node.function in _INSTEAD:
        raise InputError(f"For {node.function}(...) write {_INSTEAD[node.function]}.")
    if node.function not in _ON_NUMBERS:
        raise InputError(
            f"A formula cannot call {show(node.function)}. "
            f"{suggestion(node.function, _FUNCTIONS, 'functions')} "
            "For anything else, add a column to the table."
        )
    numbers = [as_numbers(arg) for arg in args]
    result = _call(_ON_NUMBERS[node.function], node, numbers, keywords)
    if result.dtype == bool:  # a comparison would hide an undefined value
        for operand in numbers:
            require_finite(np.atleast_1d(operand), [node.text], index)
    return result


def _call(function: Callable[..., Any], node: Call, args: list, keywords: dict[str, Any]) -> Any:
    try:
        return function(*args, **keywords)
    except TypeError:
        wanted = ", ".join(inspect.signature(function).parameters)
        raise ValueError(f"write it as {node.function}({wanted})") from None


def stated_order(node: Node, found: list[Level]) -> list[Level]:
    """The levels of `C(g, levels=[...])`, or with that of `C(g, reference=...)` first."""
    if not (isinstance(node, Call) and node.function == "C"):
        return found
    options = dict(node.keywords)
    levels, reference = options.pop("levels", None), options.pop("reference", None)
    rest = [*node.args[1:], *options.values()]
    match rest:
        case [Call("Treatment") | Call("contr.treatment", (), ()) as coding]:
            reference, rest = next(iter([*coding.args, *dict(coding.keywords).values()]), None), []
    if isinstance(levels, Call) and levels.function == "c" and not columns_of(levels):
        found = list(dict.fromkeys(as_level(_constant(part)) for part in levels.args))
    elif rest or levels is not None:
        raise InputError(
            f"Cannot read {show(node.text)}. Write C(g), C(g, reference='b') or "
            "C(g, levels=['b', 'a'])."
        )
    if reference is None:
        return found
    if (first := _constant(reference)) not in found:
        raise InputError(
            f"{show(node.text)} has no level {show(first)}. "
            + suggestion(str(first), map(str, found), "levels")
        )
    return sorted(found, key=lambda level: level != first)


def _constant(node: Node) -> Any:
    match node:
        case Call("negative", (int() | float() as size,)):
            return -size
        case Column(name):
            return name
    return node
