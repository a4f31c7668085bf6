"""Which columns the terms of a formula have, and the map from them to the reported coefficients.

The reported coefficients are R's: differences from the first level, and every level where the
lower-order term is absent. When standardising, the prior acts on other columns with the same span:
orthonormal contrasts, and numeric factors that are centred before they are multiplied.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, combinations, product
from math import prod
from typing import Literal

import numpy as np

from bayesreg.design.columns import Level, show
from bayesreg.design.expressions import Factor
from bayesreg.design.formulas import Product, term_name
from bayesreg.design.limits import MAX_MAP_ENTRIES
from bayesreg.design.rows import Matrix
from bayesreg.errors import InputError

type _Kind = Literal["full", "treatment", "orthonormal"]
type _Key = frozenset[Factor]
type _Entries = list[tuple[int, int, float]]  # of a sparse matrix: row, column and value
# A factor's columns, as multiples of its treatment dummies or numbers, and of the constant.
type _Expansion = tuple[_Entries, _Entries]


@lru_cache(maxsize=64)
def coding(kind: _Kind, levels: int) -> Matrix:
    """Sparse, with a row for each level: its values in a categorical factor's columns.

    The orthonormal sum-to-zero contrasts come from halving the levels again and again, so a row
    has only log₂(levels) entries. All such contrasts are rotations of one another, so an
    isotropic prior on them is the same whatever the order of the levels.
    """
    from scipy import sparse

    if kind != "orthonormal":
        return sparse.eye_array(levels, format="csr")[:, int(kind == "treatment") :]
    level, contrasts = np.arange(levels, dtype=np.int32), sparse.csr_array((levels, levels))
    start, stop = np.zeros_like(level), np.full_like(level, levels)
    for _ in range((levels - 1).bit_length()):
        middle = (start + stop) // 2
        below, above, upper = 1.0 * (middle - start), 1.0 * (stop - middle), level >= middle
        norm = np.sqrt(np.maximum(below * above * (below + above), 1))
        values = np.where(upper, below, -above) / norm
        contrasts += sparse.csr_array((values, (level, middle)), contrasts.shape)
        start, stop = np.where(upper, middle, start), np.where(upper, stop, middle)
    return contrasts[:, 1:]


@dataclass(frozen=True)
class TermColumns:
    """The products of its factors' columns, the first factor varying fastest.

    term: the term that it belongs to, as the formula has it.
    widths: each factor's number of columns.
    codings: of the categorical factors.
    centred, scaled: numeric factors that are centred, or scaled, before the product.
    weight: a common multiplier, which makes the blocks of one term jointly orthonormal.
    standardized: whether its categories are recoded for the prior.
    """

    term: Product
    start: int
    widths: dict[Factor, int]
    codings: dict[Factor, _Kind]
    centred: _Key
    scaled: _Key
    weight: float
    standardized: bool

    @property
    def factors(self) -> Product:
        return tuple(self.widths)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + prod(self.widths.values()))

    @property
    def depths(self) -> list[int]:
        """For each factor, the most of its columns that are not 0 in one row."""
        return [
            {None: width, "orthonormal": width.bit_length()}.get(self.codings.get(factor), 1)
            for factor, width in self.widths.items()
        ]

    def coding(self, factor: Factor) -> Matrix:
        kind = self.codings[factor]
        return coding(kind, self.widths[factor] + (kind != "full"))


def _subsets(factors: Sequence[Factor]) -> Iterator[Product]:
    return chain.from_iterable(combinations(factors, k) for k in range(len(factors) + 1))


def _merge(subsets: list[Product]) -> list[tuple[_Key, _Key]]:
    """Join the effects that a term adds: one with a factor and one without make it full."""
    blocks: list[tuple[_Key, _Key]] = []
    for subset in subsets:
        factors, full = frozenset(subset), frozenset[Factor]()
        while smaller := next(
            (b for b in blocks if b[1] == full and b[0] < factors and len(factors - b[0]) == 1),
            None,
        ):
            blocks.remove(smaller)
            full |= factors - smaller[0]
        blocks.append((factors, full))
    return blocks


class Layout:
    """`levels` holds those of each categorical factor, `labels` the columns of each basis.

    plain: the position of each term that is just a numeric column of the table.
    blocks: the columns of all other terms.
    shared: the runs of columns that are scaled by one number.
    """

    def __init__(
        self,
        terms: Sequence[Product],
        levels: Mapping[str, Sequence[Level]],
        labels: Mapping[str, Sequence[str]],
        intercept: bool,
        standardize: bool,
    ) -> None:
        self.levels, self.labels = levels, labels
        self.intercept, self.standardize = intercept, standardize
        self.plain: dict[str, int] = {}
        self.blocks: list[TermColumns] = []
        self.terms: dict[str, slice] = {}
        self.shared: list[slice] = []
        self.width = 0
        self._rank = {f: k for k, f in enumerate(dict.fromkeys(chain.from_iterable(terms)))}
        # Where each effect starts, as a product of numeric columns and treatment dummies.
        # The intercept is at −1.
        self._effects: dict[_Key, int] = {frozenset(): -1} if intercept else {}
        for term in terms:
            start, first = self.width, term[0]
            if len(term) == 1 and not first.computed and first.name not in levels:
                self.plain[first.name] = self._effects[frozenset(term)] = start
                self.width += 1
            else:
                self._add(term)
            self.terms[term_name(term)] = slice(start, self.width)

    def _size(self, factor: Factor) -> int:
        if factor.name in self.levels:
            return len(self.levels[factor.name]) - 1
        return len(self.labels[factor.name]) if factor.name in self.labels else 1

    def _add(self, term: Product) -> None:
        ordered = sorted(term, key=self._rank.__getitem__)
        categorical = [factor for factor in ordered if factor.name in self.levels]
        numeric = frozenset(term).difference(categorical)
        new = [some for some in _subsets(categorical) if numeric.union(some) not in self._effects]
        # Standardised, a lone two-level dummy is its own contrast.
        dummy = len(term) == 1 and self.intercept and self._size(term[0]) == 1
        recoded = self.standardize and bool(categorical) and not dummy
        contrasts: _Kind = "orthonormal" if recoded else "treatment"
        centred = self._centrable(frozenset(term), numeric)
        scaled = frozenset(f for f in numeric if recoded and f.name in self.labels)
        first = self.width
        for present, full in _merge(new):
            widths = {f: self._size(f) + (f in full) for f in ordered if f in numeric | present}
            codings: dict[Factor, _Kind] = {f: "full" if f in full else contrasts for f in present}
            absent = prod(self._size(f) + 1 for f in categorical if f not in present)
            weight = absent**-0.5 if recoded else 1.0
            block = TermColumns(term, self.width, widths, codings, centred, scaled, weight, recoded)
            self.blocks.append(block)
            for dropped in _subsets([f for f in ordered if f in full]):
                effect = frozenset(widths).difference(dropped)
                self._effects[effect] = self.width
                self.width += prod(map(self._size, effect))
        if recoded and self.width > first:
            self.shared.append(slice(first, self.width))

    def _centrable(self, term: _Key, numeric: _Key) -> _Key:
        """The numeric factors whose origin changes only terms that the model has."""
        if not self.standardize or len(term) == 1:
            return frozenset()
        free = [factor for factor in numeric if term - {factor} in self._effects]
        lower = (term.difference(some) for some in _subsets(free) if some)
        return frozenset(free if all(effect in self._effects for effect in lower) else ())

    def stored(self) -> int:
        """The most entries that a row has in a sparse matrix."""
        return len(self.plain) + sum(prod(block.depths) for block in self.blocks)

    @cached_property
    def features(self) -> tuple[str, ...]:
        names = [""] * self.width
        for name, position in self.plain.items():
            names[position] = name
        for block in self.blocks:
            slowest_first = block.factors[::-1]
            order = [slowest_first.index(factor) for factor in block.term if factor in block.widths]
            parts = product(*(self._names(factor, block) for factor in slowest_first))
            names[block.columns] = [":".join(part[k] for k in order) for part in parts]
        return tuple(names)

    def _names(self, factor: Factor, block: TermColumns) -> list[str]:
        name = factor.name
        if block.codings.get(factor) == "full":
            return [f"{name}[{level}]" for level in self.levels[name]]
        if name in self.levels:
            return [f"{name}[T.{level}]" for level in self.levels[name][1:]]
        return [f"{name}[{label}]" for label in self.labels.get(name, ())] or [name]

    def to_coef(self, moments: Mapping[str, Sequence[Sequence[float]]]) -> Matrix | None:
        """See `Design.to_coef`. `moments` holds each numeric factor's means and SDs.

        It writes each column as a sum of effects, and each effect as a sum of reported columns.
        That uses the grid of levels and not the rows, so an empty cell changes nothing.
        """
        if not (recoded := [block for block in self.blocks if block.centred or block.standardized]):
            return None
        if sum(map(_map_entries, recoded)) > MAX_MAP_ENTRIES:
            widest = max(recoded, key=_map_entries)
            raise InputError(
                f"{show(term_name(widest.factors))} has {prod(widest.widths.values()):,} columns, "
                "past the limit for standardised categories. Merge levels, or for an interaction "
                "add a column that names each combination."
            )
        from scipy import sparse

        untouched = np.ones(self.width + 1, dtype=bool)
        effects: _Entries = []
        reported: _Entries = []
        for block in recoded:
            untouched[1:][block.columns] = False
            parts = [_as_effects(block, factor, moments) for factor in block.factors]
            effects += self._expand(block, parts, block.weight)
            reported += self._expand(block, [_as_reported(block, f) for f in block.factors], 1)
        same = [(j, j, 1.0) for j in np.flatnonzero(untouched).tolist()]

        def matrix(entries: _Entries) -> Matrix:
            rows, columns, values = zip(*entries, *same, strict=True)
            return sparse.csr_array((values, (rows, columns)), shape=(self.width + 1,) * 2)

        result = sparse.csr_array(matrix(reported).T @ matrix(effects))
        return result.toarray() if self.width <= 500 else result

    def _expand(self, block: TermColumns, parts: list[_Expansion], weight: float) -> _Entries:
        """Multiply out the product over factors of (own part + constant part)."""
        entries: _Entries = []
        for effect in _subsets(block.factors):
            chosen = [part[f not in effect] for f, part in zip(block.factors, parts, strict=True)]
            if not all(chosen):
                continue
            found = [(1 + self._effects[frozenset(effect)], 1 + block.start, weight)]
            down = right = 1
            for (factor, width), by in zip(block.widths.items(), chosen, strict=True):
                found = [
                    (i + down * k, j + right * m, a * b) for i, j, a in found for k, m, b in by
                ]
                down *= self._size(factor) if factor in effect else 1
                right *= width
            entries += found
        return entries


def _map_entries(block: TermColumns) -> int:
    """A bound on the block's entries in `to_coef`."""
    sizes = zip(block.widths.items(), block.depths, strict=True)
    return prod(2 * width * (depth if f in block.codings else 1) for (f, width), depth in sizes)


def _as_effects(block: TermColumns, factor: Factor, moments: Mapping[str, Sequence]) -> _Expansion:
    if factor in block.codings:
        matrix = block.coding(factor).tolil()
        rows = zip(matrix.rows, matrix.data, strict=True)
        first, *others = (list(zip(*row, strict=True)) for row in rows)
        less_first = [(j, -value) for j, value in first]
        own = [(k, *entry) for k, row in enumerate(others) for entry in row + less_first]
        return own, [(0, *entry) for entry in first]
    scales = moments[factor.name][1] if factor in block.scaled else [1.0] * block.widths[factor]
    centers = moments[factor.name][0] if factor in block.centred else []
    own = [(j, j, 1 / scale) for j, scale in enumerate(scales)]
    return own, [(0, j, -center / scales[j]) for j, center in enumerate(centers)]


def _as_reported(block: TermColumns, factor: Factor) -> _Expansion:
    """Transposed: a factor's dummies or numbers, and the constant, in its reported columns."""
    width = block.widths[factor]
    if block.codings.get(factor) == "full":
        return [(k - 1, k, 1.0) for k in range(1, width)], [(0, k, 1.0) for k in range(width)]
    return [(j, j, 1.0) for j in range(width)], []
