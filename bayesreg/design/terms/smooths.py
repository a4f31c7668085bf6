"""`s(x)` and `te(x, z)`: splines whose roughness is penalised, as ridge blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.blocks import Block, Hold, Hyperparameter, RidgeBlock, Values, as_is
from bayesreg.design.column_checks import categories
from bayesreg.design.columns import Columns, Level, level_codes, show
from bayesreg.design.encoders import GivenLevels, given_levels, numeric_columns, row_products
from bayesreg.design.evaluation import evaluate
from bayesreg.design.expressions import Call, Factor, as_factor, columns_of, text_of
from bayesreg.design.limits import MAX_BASIS, check_size
from bayesreg.design.rows import TermRows, row_blocks
from bayesreg.design.terms.base import Term, dim_name, variable_name
from bayesreg.distributions import ScaleDistribution
from bayesreg.errors import InputError

# The options that each input has its own value of: a test of the value, and what it must be.
_OPTIONS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "k": (
        lambda it: isinstance(it, int) and 3 <= it <= MAX_BASIS,
        f"a whole number from 3 to {MAX_BASIS:,}",
    ),
    "cyclic": (lambda it: isinstance(it, bool), "True or False"),
    "period": (lambda it: isinstance(it, int | float) and it > 0, "a number above 0"),
    "bs": (lambda it: it in ("cr", "cc"), "'cr' or 'cc', as every smooth here is a cubic spline"),
}


@dataclass(frozen=True, eq=False)
class Spline:
    """A cubic spline given by its values at the knots, as mgcv's "cr" and "cc" are.

    It is straight beyond the knots, or if `cyclic` ends where it began.
    """

    knots: np.ndarray
    cyclic: bool

    @property
    def size(self) -> int:
        return len(self.knots) - self.cyclic

    @cached_property
    def _curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """The map from values to second derivatives, on a unit range, and ∫f″² as a matrix."""
        k, h = self.size, np.diff(self.knots) / np.ptp(self.knots)
        mass, bend = np.zeros((2, k, k))
        for j, width in enumerate(h):
            ends = np.ix_([j, (j + 1) % k], [j, (j + 1) % k])
            mass[ends] += width / 6 * np.array([[2, 1], [1, 2]])
            bend[ends] += np.array([[-1, 1], [1, -1]]) / width
        inner, second = slice(None) if self.cyclic else slice(1, -1), np.zeros((k, k))
        second[inner] = np.linalg.solve(mass[inner, inner], bend[inner])
        return second, np.linalg.cholesky(mass[inner, inner]).T @ second[inner]

    def eigenbasis(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal values at the knots, and each one's ∫f″² over the least that is not 0.

        The constant comes first, and then any straight line.
        """
        null = 2 - self.cyclic
        lines = np.linalg.qr(np.vander(self.knots[: self.size] - self.knots[0], null, True)).Q
        _, s, Vt = np.linalg.svd(self._curvatures[1])
        s, Vt = s[: self.size - null][::-1], Vt[: self.size - null][::-1]
        return np.hstack([lines, Vt.T]), np.append(np.zeros(null), (s / s[0]) ** 2)

    def __call__(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(len(x), m) the splines that take `values`, of shape (size, m), at the knots."""
        from scipy import sparse

        knots, k, span = self.knots, self.size, np.ptp(self.knots)
        x = knots[0] + np.mod(x - knots[0], span) if self.cyclic else x
        j = np.searchsorted(knots[1:-1], x).astype(np.int32)
        width = np.diff(knots)[j]
        t = (x - knots[j]) / width
        inside, third = t.clip(0, 1), (width / span) ** 2 / 6
        beyond, rest, following = t - inside, 1 - inside, (j + 1) % k
        left = (rest * rest - 1) * rest + (1 - 3 * rest * rest) * beyond
        right = (inside * inside - 1) * inside + (3 * inside * inside - 1) * beyond
        entries = np.column_stack([1 - t, t, left * third, right * third]).ravel()
        places = np.column_stack([j, following, j + k, following + k]).ravel()
        starts = np.arange(0, len(places) + 1, 4, dtype=np.int32)
        weights = sparse.csr_array((entries, places, starts), (len(x), 2 * k))
        return weights @ np.vstack([values, self._curvatures[0] @ values])


@dataclass(frozen=True, eq=False)
class TensorBlock(Block):
    """One σw for each direction. `shares` (directions, size) splits the roughness."""

    shares: np.ndarray

    def sd(self, values: Values, hold: Hold = as_is) -> Any:
        return (self.scales(values)[0] ** -2.0 @ hold(self.shares)) ** -0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(Term):
    """Its columns are `n_flat` straight lines, which are not shrunk, and then the curves.

    inputs, by: expressions. With `level`, the term is 0 except where `by` has that one of `levels`.
    vectors, kept: each input's splines by their values at the knots, and the products in use.
    center, scale: of those products. The curves' variances add up to 1.
    """

    inputs: list[str]
    by: str | None
    level: int | None = None
    levels: list[Level] | None = None
    learned: dict[str, Any]
    knots: list[list[float]]
    cyclic: list[bool]
    vectors: list[list[list[float]]]
    kept: list[int]
    n_flat: int
    shares: list[list[float]]
    center: list[float]
    scale: list[float]

    @property
    def columns(self) -> list[str]:
        texts = [*self.inputs, *filter(None, [self.by])]
        return list(dict.fromkeys(name for text in texts for name in as_factor(text).columns))

    @property
    def coords(self) -> dict[str, list[str]]:
        return {dim_name(f"{self.name}_basis"): [*map(str, range(len(self.kept)))]}

    @property
    def known_levels(self) -> dict[str, list[Level]]:
        return {self.by: self.levels} if self.by and self.levels else {}

    @cached_property
    def splines(self) -> list[Spline]:
        return [Spline(np.array(k), c) for k, c in zip(self.knots, self.cyclic, strict=True)]

    def positions(self, columns: Columns) -> np.ndarray:
        """(n, inputs)."""
        return np.hstack([_numbers(text, columns, self.learned, False) for text in self.inputs])

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The columns at these values of the inputs, before `by` multiplies them."""
        vectors, center, scale = [*map(np.array, self.vectors)], self.center, np.array(self.scale)
        if len(vectors) == 1:
            # A spline of constant values is that constant, so centring can come first.
            return self.splines[0](positions[:, 0], (vectors[0][:, self.kept] - center) * scale)
        result = np.empty((len(positions), len(self.kept)))
        for rows in row_blocks(len(result), len(self.kept)):
            parts = map(Spline.__call__, self.splines, positions[rows].T, vectors, strict=True)
            result[rows] = (reduce(row_products, parts)[:, self.kept] - center) * scale
        return result

    def multiplier(self, columns: Columns) -> np.ndarray:
        """(n, 1) what `by` gives each row."""
        if self.by is None:
            return np.ones((len(columns.index), 1))
        if self.levels is None:
            return _numbers(self.by, columns, self.learned, False)
        labels = evaluate(as_factor(self.by).tree, columns, self.learned, learn=False)
        codes = level_codes(labels, self.levels, self.by, columns.index)
        return 1.0 * (codes[:, None] == self.level)

    def encode(self, columns: Columns) -> TermRows:
        values = self.at(self.positions(columns))
        return TermRows(values if self.by is None else values * self.multiplier(columns))

    def block(self, prior: ScaleDistribution, spread: float) -> Block:
        name, size = variable_name(f"sd({self.name})"), len(self.kept) - self.n_flat
        if len(self.inputs) == 1:
            return RidgeBlock(self.name, size, (Hyperparameter(name, prior, spread / 3),))
        dim = dim_name(f"{self.name}_direction")
        scales = Hyperparameter(name, prior, spread / 3, dim, tuple(self.inputs))
        return TensorBlock(self.name, size, (scales,), np.array(self.shares))

    def contribution(self, rows: TermRows, draws: Values) -> np.ndarray:
        return rows.values @ draws[self.variable].T


def _numbers(text: str, columns: Columns, learned: dict[str, Any], learn: bool) -> np.ndarray:
    factor = as_factor(text)
    value = evaluate(factor.tree, columns, learned, learn=learn)
    if learn and isinstance(value, pd.Series) and categories(value, asked=factor.computed):
        raise InputError(
            f"{show(factor.name)} holds labels, and a smooth needs numbers. For effects of its "
            f"levels that are shrunk together, write (1 | {factor.source})."
        )
    if (numbers := numeric_columns(factor, value, columns.index)).shape[1] > 1:
        raise InputError(f"A smooth takes one column where it has {show(factor.name)}. Give one.")
    return numbers


def _read_smooth(source: str) -> tuple[list[Factor], Factor | None, list[dict[str, Any]]]:
    """The inputs, any `by`, and the other options of each input."""
    call = as_factor(source).tree
    assert isinstance(call, Call)
    options, count = dict(call.keywords), len(call.args)
    by, of_columns = options.pop("by", None), all(map(columns_of, call.args))
    if options.get("bs") in ("re", "fs"):
        raise InputError(f"For {show(source)} write a group term, as in s(x) + (x | g) or (1 | g).")
    if call.function == "s" and count > 1 and of_columns:
        inputs = ", ".join(map(text_of, call.args))
        raise InputError(f"s(...) takes one column. For a surface write te({inputs}).")
    if options.keys() - _OPTIONS or not 0 < count <= 3 or not of_columns:
        raise InputError(
            f"Cannot read {show(source)}. Write s(x) or te(x, z), with any of the options k=20, "
            "by=column, cyclic=True and period=12."
        )
    settings = {}
    for key, (valid, wanted) in _OPTIONS.items():
        node: Any = options.get(key)
        listed = isinstance(node, Call) and node.function == "c"
        settings[key] = node.args if listed else (node,) * count
        if len(settings[key]) != count or not all(it is None or valid(it) for it in settings[key]):
            raise InputError(f"In {show(source)}, {key} must be {wanted}.")
    factors = [as_factor(text_of(arg)) for arg in call.args]
    by_input = [{key: values[j] for key, values in settings.items()} for j in range(count)]
    return factors, None if by is None else as_factor(text_of(by)), by_input


def _spline(name: str, x: np.ndarray, options: dict, usual: int, notes: list[str]) -> Spline:
    """Knots at quantiles of the distinct values: `usual` of them, unless the options say."""
    k, period = options["k"], options["period"]
    cyclic = bool(options["cyclic"] or period or options["bs"] == "cc")
    low = x.min()
    distinct = np.unique(
        x if period is None else np.append(low + np.mod(x - low, period), low + period)
    )
    if len(distinct) < 3 + cyclic:
        raise InputError(
            f"{show(name)} has too few distinct values for a smooth. Use it as a plain column."
        )
    if k is not None and k > len(distinct):
        notes.append(f"{show(name)} has few distinct values, so its smooth has k={len(distinct)}.")
    if cyclic and period is None and np.ptp(np.diff(distinct)) == 0 and not (distinct % 1).any():
        notes.append(
            f"The cycle of {show(name)} takes {low:g} and {distinct[-1]:g} for the same point. If "
            f"they are neighbours, give period={distinct[-1] + distinct[1] - 2 * low:g}."
        )
    count = min(max(k or usual, 3 + cyclic), len(distinct))
    places = np.linspace(0, len(distinct) - 1, count)
    return Spline(np.interp(places, np.arange(len(distinct)), distinct), cyclic)


def learn_smooths(
    source: str, columns: Columns, taken: set[frozenset[str]], levels: GivenLevels
) -> Iterator[Smooth]:
    """One smooth, or one for each level of `by`.

    taken: the products of columns that the model has already. A line among them is left out, and
        those that are kept are added.
    levels: those of `by`, if they are known.
    """
    (inputs, by, settings), learned, notes = _read_smooth(source), dict[str, Any](), list[str]()
    x = np.hstack([_numbers(it.source, columns, learned, True) for it in inputs])
    usual = 10 if len(inputs) == 1 else 5
    splines = [_spline(it.name, x[:, j], settings[j], usual, notes) for j, it in enumerate(inputs)]
    if (size := prod(spline.size for spline in splines)) > MAX_BASIS:
        raise InputError(
            f"{show(source)} has {size:,} columns; the limit is {MAX_BASIS:,}. Lower k."
        )
    vectors, roughness = zip(*(spline.eigenbasis() for spline in splines), strict=True)
    # As in `row_products`, the first input varies fastest.
    orders = np.transpose(np.unravel_index(range(size), [it.size for it in splines], order="F"))
    rough = np.array([each[order] for each, order in zip(roughness, orders.T, strict=True)])
    curves = np.flatnonzero(rough.any(axis=0))
    found: Any = None
    if by is not None:
        value = evaluate(by.tree, columns, learned, learn=True)
        value = columns.table[by.name] if not by.computed else value
        if pd.api.types.is_bool_dtype(value):
            found = [False, True]
        elif stated := levels.get(by.source) or given_levels(by, levels):
            found = list(stated)
        elif isinstance(value, pd.Series) and by.name not in columns.numeric:
            labelled = categories(value, asked=by.computed)
            found = labelled and labelled[1]
    check_size(len(x), size * len(found) if found else size)
    name = f"{source.partition('(')[0]}({', '.join(it.name for it in inputs)})"
    base = Smooth(
        source=source,
        name=name + (f":{by.name}" if by and not found else ""),
        notes=tuple(notes),
        inputs=[it.source for it in inputs],
        by=by and by.source,
        levels=found,
        learned=learned,
        knots=[spline.knots.tolist() for spline in splines],
        cyclic=[spline.cyclic for spline in splines],
        vectors=[each.tolist() for each in vectors],
        kept=list(range(size)),
        n_flat=0,
        shares=(rough[:, curves] / rough[:, curves].sum(axis=0)).tolist(),
        center=[0.0] * size,
        scale=[1.0] * size,
    )
    center, scale = _standardised(base, x, columns, curves, rough[:, curves].sum(axis=0))
    times = frozenset([by.name] if by else [])
    lines = {
        int(j): frozenset(it.name for it, order in zip(inputs, orders[j], strict=True) if order)
        for j in np.flatnonzero(~rough.any(axis=0))
        if j or (by and not found)
    }
    for level in range(len(found)) if found else [None]:
        # The levels' lines add up to the line of all rows, so one of them can be spare.
        flat = [
            j
            for j, it in lines.items()
            if it | times not in taken and (level != 0 or it not in taken)
        ]
        kept = [*flat, *curves.tolist()]
        own: Any = {"center": center[kept].tolist(), "scale": scale[kept].tolist()}
        if found and by and level is not None:
            own.update(name=f"{name}:{by.name}[{found[level]}]", notes=() if level else base.notes)
        yield replace(base, level=level, kept=kept, n_flat=len(flat), **own)
    taken |= {it | times for it in lines.values()} | set(lines.values() if found else ())


def _standardised(
    smooth: Smooth, x: np.ndarray, columns: Columns, curves: np.ndarray, roughness: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a scale for each column. A smooth that a number multiplies is not centred."""
    values = smooth.at(x)
    center = np.ones(len(x)) @ values / len(x)
    if smooth.by is not None and smooth.levels is None:
        values, center = values * smooth.multiplier(columns), 0 * center
    variance = np.maximum(np.einsum("ij,ij->j", values, values) / len(x) - center**2, 0)
    scale = np.where(variance > 0, variance, 1.0) ** -0.5
    scale[curves] = (roughness * (np.sum(variance[curves] / roughness) or 1)) ** -0.5
    return center, scale
