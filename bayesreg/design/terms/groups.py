"""`(1 | g)` and `(x | g)`: effects for each level of a group, from one Normal distribution."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from bayesreg.blocks import Block, Hold, Hyperparameter, Values, as_is
from bayesreg.design.column_checks import refuse_lookalikes
from bayesreg.design.columns import Columns, Level, factorize, require_finite, show
from bayesreg.design.encoders import FormulaEncoder, GivenLevels, flag_levels
from bayesreg.design.evaluation import evaluate, require_by_row
from bayesreg.design.expressions import as_factor
from bayesreg.design.formulas import read_groups
from bayesreg.design.rows import Matrix, TermRows
from bayesreg.design.terms.base import Term, dim_name, variable_name
from bayesreg.distributions import Beta, HalfNormal, ScaleDistribution
from bayesreg.errors import InputError

MOST_COLUMNS = 10
# The LKJ prior's η. At 1 all correlation matrices are alike.
LKJ = 1.0


@dataclass(frozen=True, eq=False)
class GroupBlock(Block):
    """Each level's d effects are Normal(0, ΛΛᵀ), on the term's standardised columns.

    The hyperparameters are the d SDs, and for each effect but the last its partial correlations
    ρ with the later ones, as √((1 + ρ)/(1 − ρ)).
    """

    term: Groups

    def sd(self, values: Values, hold: Hold = as_is) -> Any:
        """Of a level's d effects."""
        return self.scales(values)[0]

    def factor(self, values: Values, stack: Callable[..., Any] = np.stack) -> Any:
        """Λ, which is lower triangular: (..., d, d)."""
        sd, *odds = self.scales(values)
        d, rows = self.term.shape[1], []
        for i in range(d):
            row, left = [0 * sd[..., 0]] * d, sd[..., i]
            for j in range(i if odds else 0):
                x = odds[j][..., i - j - 1]
                row[j], left = left * (x - 1 / x) / (x + 1 / x), left * 2 / (x + 1 / x)
            rows.append(stack([*row[:i], left, *row[i + 1 :]], axis=-1))
        return stack(rows, axis=-2)

    def derived(
        self, values: Values, hold: Hold = as_is, stack: Callable[..., Any] = np.stack
    ) -> dict[str, Any]:
        """The SDs and correlations in the user's units."""
        term = self.term
        root = hold(term.to_effects) @ self.factor(values, stack)
        sd = (root**2).sum(axis=-1) ** 0.5
        found = {f"sd({term.group}: {name})": sd[..., j] for j, name in enumerate(term.features)}
        for i, j in combinations(range(term.shape[1]), 2) if term.correlated else ():
            name = f"cor({term.group}: {term.features[i]}, {term.features[j]})"
            covariance = (root[..., i, :] * root[..., j, :]).sum(axis=-1)
            found[name] = covariance / (sd[..., i] * sd[..., j])
        return {variable_name(name): value for name, value in found.items()}

    def log_prior(self, w: np.ndarray, values: Values) -> np.ndarray:
        """For w along the last axis, each effect's log density given its level's earlier ones."""
        factor, w = self.factor(values), w.reshape(*w.shape[:-1], *self.term.shape)
        white, sd = w @ np.linalg.inv(factor).mT, np.diagonal(factor, 0, -2, -1)[..., None, :]
        return (-(white**2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)).reshape(*w.shape[:-2], -1)

    def draw(self, values: Values, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        effects = rng.standard_normal(size + self.term.shape) @ self.factor(values).mT
        return effects.reshape(*size, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Groups(Term):
    """A level is a combination of the labels of `factors`. `encoder` gives its slopes' columns.

    group: the factors' names, joined.
    center, scale: of the d columns, the intercept among them.
    """

    group: str
    factors: list[str]
    levels: list[list[Level]]
    encoder: FormulaEncoder
    correlated: bool
    center: list[float]
    scale: list[float]

    @property
    def features(self) -> tuple[str, ...]:
        slopes = self.encoder.features
        return ("Intercept", *slopes) if self.encoder.intercept else slopes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.levels), len(self.center)

    @property
    def columns(self) -> list[str]:
        own = (name for text in self.factors for name in as_factor(text).columns)
        return list(dict.fromkeys([*own, *self.encoder.columns]))

    @property
    def known_levels(self) -> dict[str, list[Level]]:
        return self.encoder.levels

    @cached_property
    def coords(self) -> dict[str, list[str]]:
        labels = [":".join(map(str, level)) for level in self.levels]
        level, column = f"{self.group}_level", f"{self.variable[2:-1]}_column"
        return {dim_name(level): labels, dim_name(column): [*self.features]}

    @cached_property
    def to_effects(self) -> np.ndarray:
        """(d, d) from a level's coefficients to its effects in the user's units."""
        matrix = np.diag(self.scale)
        matrix[0] -= np.multiply(self.center, self.scale)
        return matrix

    def of_noise(self) -> Self:
        return replace(super().of_noise(), group=f"noise: {self.group}")

    def codes(self, columns: Columns) -> np.ndarray:
        """Each row's position in `levels`, or for a new group a negative hash of its label."""
        codes, found = label_rows(self.factors, columns)
        known = {tuple(map(str, level)): k for k, level in enumerate(self.levels)}
        keys = [tuple(map(str, level)) for level in found]
        if not known.keys() >= {*keys}:
            _refuse_lookalikes(self.factors, [*known, *keys])
        own = [known[it] if it in known else -1 - zlib.crc32(repr(it).encode()) for it in keys]
        return np.array(own, dtype=np.int64)[codes]

    def encode(self, columns: Columns) -> TermRows:
        values = np.ones((len(columns.index), self.shape[1]))
        values[:, int(self.encoder.intercept) :] = self.encoder.encode(columns)
        return TermRows((values - self.center) * self.scale, self.codes(columns))

    def matrix(self, rows: TermRows) -> Matrix:
        """Sparse, with d columns for each level. A new group's rows are 0."""
        from scipy import sparse

        assert rows.codes is not None
        (count, d), codes = self.shape, rows.codes[:, None]
        entries, places = rows.values * (codes >= 0), codes.clip(0) * d + np.arange(d)
        starts = np.arange(0, entries.size + 1, d)
        return sparse.csr_array((entries.ravel(), places.ravel(), starts), (len(codes), count * d))

    def block(self, prior: ScaleDistribution, spread: float) -> GroupBlock:
        (count, d), inner, names = self.shape, self.variable[2:-1], self.features
        dim = dim_name(f"{inner}_column")
        scales = [Hyperparameter(f"sd_std({inner})", prior, spread / 3, dim, names)]
        for j in range(d - 1 if self.correlated else 0):
            shape, name = LKJ + (d - 2 - j) / 2, f"cor_std({inner}, {j})"
            dim = dim_name(f"{name}_pair")
            scales.append(Hyperparameter(name, Beta(shape, shape), 1.0, dim, names[j + 1 :]))
        return GroupBlock(self.name, count * d, tuple(scales), self)

    def contribution(self, rows: TermRows, draws: Values) -> np.ndarray:
        assert rows.codes is not None
        effects, known = draws[self.variable], rows.codes >= 0
        result = np.einsum("ik,sik->is", rows.values, effects[:, rows.codes.clip(0)])
        if known.all():
            return result
        factor = self.block(HalfNormal(1), 1.0).factor(draws)
        spread = ndtri((np.arange(len(effects)) + 0.5) / len(effects))
        for code in np.unique(rows.codes[~known]):
            # A label always gets the same evenly spread draws, whatever other rows there are.
            rng, own = np.random.default_rng(-code), rows.codes == code
            white = np.stack([rng.permutation(spread) for _ in self.center], axis=-1)
            result[own] = rows.values[own] @ np.einsum("sij,sj->is", factor, white)
        return result


def _refuse_lookalikes(factors: Sequence[str], levels: Sequence[Sequence[Level]]) -> None:
    for factor, labels in zip(map(as_factor, factors), zip(*levels, strict=True), strict=True):
        if isinstance(labels[0], str) and not factor.computed:
            refuse_lookalikes(factor.name, list(dict.fromkeys(labels)))


def label_rows(factors: Sequence[str], columns: Columns) -> tuple[np.ndarray, list[list[Level]]]:
    """A code for each row, and the combinations of labels that occur, in order."""
    codes, levels = np.zeros(len(columns.index), dtype=np.int64), [list[Level]()]
    for factor in map(as_factor, factors):
        require_by_row(factor, "A group")
        values = evaluate(factor.tree, columns, {}, learn=False) if factor.computed else None
        own, labels = factorize(columns.table[factor.name] if values is None else values)
        require_finite(np.where(own < 0, np.nan, 0), [factor.name], columns.index)
        codes, used = factorize(codes * len(labels) + own)
        levels = [[*levels[int(k) // len(labels)], labels[int(k) % len(labels)]] for k in used]
    return codes, levels


def learn_groups(source: str, columns: Columns, levels: GivenLevels) -> Iterator[Groups]:
    """One term for each grouping, as `a/b` has two. `levels` are those known beforehand."""
    effects, correlated, groupings = read_groups(source, columns.table.columns.tolist())
    slopes, intercept = tuple(filter(None, effects)), () in effects
    levels = {**flag_levels(slopes, intercept, columns.table), **levels}
    encoder, basis = FormulaEncoder(slopes, intercept, False).learn(columns, None, levels)
    if not 0 < (d := basis.shape[1] + intercept) <= MOST_COLUMNS:
        raise InputError(
            f"{show(source)} has {d:,} effects for each group, and needs 1 to {MOST_COLUMNS}. For "
            "a category f within groups g, write (1 | g) + (1 | g:f)."
        )
    # Only if it is correlated with the intercept is a slope free of its column's origin.
    center = basis.mean(axis=0) if intercept and correlated else np.zeros(basis.shape[1])
    spread = np.sqrt(np.mean((basis - center) ** 2, axis=0))
    if (flat := spread <= 1e-15 * np.abs(center)).any():
        name = encoder.features[flat.argmax()]
        raise InputError(f"{show(name)} is constant, so {show(source)} has no slope. Leave it out.")
    for grouping in groupings:
        group, factors = ":".join(it.name for it in grouping), [it.source for it in grouping]
        found = label_rows(factors, columns)[1]
        if len(found) < 2:
            raise InputError(
                f"{show(group)} has one level, so {show(source)} has no spread to learn. "
                "Leave it out."
            )
        _refuse_lookalikes(factors, found)
        yield Groups(
            source=source,
            name=f"({source[1:].partition('|')[0].strip()} {'|' if correlated else '||'} {group})",
            group=group,
            factors=factors,
            levels=found,
            encoder=encoder,
            correlated=correlated and d > 1,
            center=([0.0] if intercept else []) + center.tolist(),
            scale=([1.0] if intercept else []) + (1 / spread).tolist(),
        )
