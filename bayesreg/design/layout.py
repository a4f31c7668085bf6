"""Which columns the terms of a formula have, and the map from them to the reported coefficients.

The reported coefficients are R's: differences from the first level, and every level where the
lower-order term is absent. When standardising, the prior acts on other columns with the same span:
orthonormal contrasts, and numeric factors that are centred before they are multiplied.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, product
from math import prod

import numpy as np

from bayesreg.design.columns import Level, show
from bayesreg.design.contrasts import Coding, coding
from bayesreg.design.expressions import Factor
from bayesreg.design.formulas import Product, term_name
from bayesreg.design.limits import MAX_MAP_ENTRIES
from bayesreg.design.rows import Matrix
from bayesreg.errors import InputError

type _Entries = list[tuple[int, int, float]]
type _Key = frozenset[Factor]


@dataclass(frozen=True)
class Block:
    """The products of its factors' columns, the first factor varying fastest.

    full: categorical factors with a column for every level.
    orthonormal: whether the other categorical factors use orthonormal contrasts.
    centred, scaled: numeric factors that are centred, or scaled, before the product.
    weight: a common multiplier, which makes the blocks of one term jointly orthonormal.
    """

    factors: Product
    start: int
    widths: tuple[int, ...]
    full: _Key = frozenset()
    orthonormal: bool = False
    centred: _Key = frozenset()
    scaled: _Key = frozenset()
    weight: float = 1.0

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + prod(self.widths))

    def coding(self, factor: Factor, levels: int) -> Coding:
        if factor in self.full:
            return coding("full", levels)
        return coding("orthonormal" if self.orthonormal else "treatment", levels)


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
    """

    def __init__(
        self,
        terms: Sequence[Product],
        levels: Mapping[str, Sequence[Level]],
        labels: Mapping[str, Sequence[str]],
        *,
        intercept: bool,
        standardize: bool,
    ) -> None:
        self.levels, self.labels = levels, labels
        self.intercept, self.standardize = intercept, standardize
        self.plain: dict[str, int] = {}
        self.blocks: list[Block] = []
        self.terms: dict[str, slice] = {}
        self.shared: list[slice] = []
        self.width = 0
        self._formula_terms = terms
        self._written: list[Product] = []
        # Where each effect starts, as a product of numeric columns and treatment dummies.
        # The intercept is at −1.
        self._effects: dict[_Key, int] = {frozenset(): -1} if intercept else {}
        for term in terms:
            start, first = self.width, term[0]
            if len(term) == 1 and not first.computed and first.name not in levels:
                self.plain[first.name] = start
                self.width += 1
            else:
                self._add(term)
            self.terms[term_name(term)] = slice(start, self.width)

    @cached_property
    def _rank(self) -> dict[Factor, int]:
        factors = dict.fromkeys(chain.from_iterable(self._formula_terms))
        return {factor: k for k, factor in enumerate(factors)}

    def _start(self, effect: _Key) -> int | None:
        if len(effect) == 1 and effect not in self._effects:
            (factor,) = effect
            return None if factor.computed else self.plain.get(factor.name)
        return self._effects.get(effect)

    def _size(self, factor: Factor) -> int:
        if factor.name in self.levels:
            return len(self.levels[factor.name]) - 1
        return len(self.labels.get(factor.name, "1"))

    def _add(self, term: Product) -> None:
        ordered = sorted(term, key=self._rank.__getitem__) if len(term) > 1 else term
        categorical = [factor for factor in ordered if factor.name in self.levels]
        numeric = frozenset(term).difference(categorical)
        new = [s for s in _subsets(categorical) if self._start(numeric.union(s)) is None]
        # Standardised, a lone two-level dummy is its own contrast.
        dummy = len(term) == 1 and self.intercept and self._size(term[0]) == 1
        recoded = self.standardize and bool(categorical) and not dummy
        centred = self._centrable(term, numeric)
        scaled = frozenset(f for f in numeric if recoded and f.name in self.labels)
        first = self.width
        for present, full in _merge(new):
            factors = tuple(f for f in ordered if f in numeric or f in present)
            absent = prod(self._size(f) + 1 for f in categorical if f not in present)
            widths = tuple(self._size(f) + (f in full) for f in factors)
            weight = absent**-0.5 if recoded else 1.0
            block = Block(factors, self.width, widths, full, recoded, centred, scaled, weight)
            self.blocks.append(block)
            self._written.append(term)
            for dropped in _subsets([f for f in factors if f in full]):
                effect = frozenset(factors).difference(dropped)
                self._effects[effect] = self.width
                self.width += prod(map(self._size, effect))
        if recoded and self.width > first:
            self.shared.append(slice(first, self.width))

    def _centrable(self, term: Product, numeric: _Key) -> _Key:
        """The numeric factors whose origin changes only terms that the model has."""
        if not self.standardize or len(term) == 1:
            return frozenset()
        whole = frozenset(term)
        free = [factor for factor in numeric if self._start(whole - {factor}) is not None]
        jointly = (whole.difference(some) for some in _subsets(free) if len(some) > 1)
        return frozenset(free if all(self._start(rest) is not None for rest in jointly) else ())

    def stored(self) -> int:
        """The most entries that a row has in a sparse matrix."""

        def entries(block: Block, factor: Factor, width: int) -> int:
            if factor.name not in self.levels:
                return width
            return width.bit_length() if block.orthonormal and factor not in block.full else 1

        return len(self.plain) + sum(
            prod(entries(block, *pair) for pair in zip(block.factors, block.widths, strict=True))
            for block in self.blocks
        )

    @cached_property
    def features(self) -> tuple[str, ...]:
        names = [""] * self.width
        for name, position in self.plain.items():
            names[position] = name
        for block, term in zip(self.blocks, self._written, strict=True):
            slowest_first = block.factors[::-1]
            order = [slowest_first.index(factor) for factor in term if factor in slowest_first]
            parts = product(*(self._names(factor, block) for factor in slowest_first))
            names[block.columns] = [":".join(part[k] for k in order) for part in parts]
        return tuple(names)

    def _names(self, factor: Factor, block: Block) -> list[str]:
        name = factor.name
        if factor in block.full:
            return [f"{name}[{level}]" for level in self.levels[name]]
        if name in self.levels:
            return [f"{name}[T.{level}]" for level in self.levels[name][1:]]
        return (
            [f"{name}[{label}]" for label in self.labels[name]] if name in self.labels else [name]
        )

    def to_coef(self, moments: Mapping[str, Sequence[Sequence[float]]]) -> Matrix | None:
        """See `Design.to_coef`. `moments` holds each numeric factor's means and SDs.

        It writes each column as a sum of effects, and each effect as a sum of reported columns.
        That uses the grid of levels and not the rows, so an empty cell changes nothing.
        """
        recoded = [block for block in self.blocks if block.orthonormal or block.centred]
        if not recoded:
            return None
        if sum(map(self._map_entries, recoded)) > MAX_MAP_ENTRIES:
            widest = max(recoded, key=self._map_entries)
            raise InputError(
                f"{show(term_name(widest.factors))} has {prod(widest.widths):,} columns, past the "
                "limit for standardised categories. Merge levels, or for an interaction add a "
                "column that names each combination."
            )
        from scipy import sparse

        untouched = np.ones(self.width + 1, dtype=bool)
        effects: _Entries = []
        reported: _Entries = []
        for block in recoded:
            untouched[1:][block.columns] = False
            pairs = list(zip(block.factors, block.widths, strict=True))
            effects += self._expand(
                block, [self._as_effects(block, *pair, moments) for pair in pairs], block.weight
            )
            reported += self._expand(block, [_as_reported(f in block.full, w) for f, w in pairs], 1)
        same = [(j, j, 1.0) for j in np.flatnonzero(untouched).tolist()]

        def matrix(entries: _Entries) -> Matrix:
            rows, columns, values = zip(*entries, *same, strict=True)
            return sparse.csr_array((values, (rows, columns)), shape=(self.width + 1,) * 2)

        result = sparse.csr_array(matrix(reported).T @ matrix(effects))
        return result.toarray() if self.width <= 500 else result

    def _map_entries(self, block: Block) -> int:
        return prod(
            2 * width * (width.bit_length() if f.name in self.levels and f not in block.full else 1)
            for f, width in zip(block.factors, block.widths, strict=True)
        )

    def _as_effects(
        self, block: Block, factor: Factor, width: int, moments: Mapping[str, Sequence]
    ) -> tuple[_Entries, _Entries]:
        """A factor's columns, as multiples of its dummies or numbers, and of the constant."""
        if factor in block.full:
            own = [(k - 1, k, 1.0) for k in range(1, width)]
            return own + [(k, 0, -1.0) for k in range(width - 1)], [(0, 0, 1.0)]
        if factor.name in self.levels:
            positions, values, _ = block.coding(factor, width + 1)
            rows = [
                [(j, value) for j, value in zip(*row, strict=True) if value]
                for row in zip(positions.tolist(), values.tolist(), strict=True)
            ]
            less_first = [(j, -value) for j, value in rows[0]]
            own = [(k, *entry) for k, row in enumerate(rows[1:]) for entry in row + less_first]
            return own, [(0, *entry) for entry in rows[0]]
        scales = moments[factor.name][1] if factor in block.scaled else [1.0] * width
        centers = moments[factor.name][0] if factor in block.centred else []
        own = [(j, j, 1 / scale) for j, scale in enumerate(scales)]
        return own, [(0, j, -center / scales[j]) for j, center in enumerate(centers)]

    def _expand(
        self, block: Block, parts: list[tuple[_Entries, _Entries]], weight: float
    ) -> _Entries:
        """Multiply out the product over factors of (own part + constant part)."""
        partial: list[tuple[Product, int, _Entries]] = [((), 1, [(0, 0, weight)])]
        stride = 1
        for factor, width, (own, constant) in zip(block.factors, block.widths, parts, strict=True):
            choices = [((factor,), self._size(factor), own), ((), 1, constant)]
            partial = [
                (
                    kept + more,
                    height * size,
                    [
                        (i + height * k, j + stride * m, a * b)
                        for i, j, a in so_far
                        for k, m, b in by
                    ],
                )
                for kept, height, so_far in partial
                for more, size, by in choices
                if by
            ]
            stride *= width
        entries: _Entries = []
        for kept, _, found in partial:
            start = self._start(frozenset(kept))
            assert start is not None
            entries += [(start + 1 + i, block.start + 1 + j, value) for i, j, value in found]
        return entries


def _as_reported(full: bool, width: int) -> tuple[_Entries, _Entries]:
    """Transposed: a factor's dummies or numbers, and the constant, in its reported columns."""
    if full:
        return [(k - 1, k, 1.0) for k in range(1, width)], [(0, k, 1.0) for k in range(width)]
    return [(j, j, 1.0) for j in range(width)], []
