"""Making a `Plan`: from a table's first rows, and a pass over all of them where that is needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design import assembly
from bayesreg.design.bases import BASES, State
from bayesreg.design.column_checks import categories, left_out, named_like_identifiers
from bayesreg.design.columns import Columns, Level, as_level, factorize, is_numeric, pick, quoted
from bayesreg.design.encoders import basis_labels, given_levels
from bayesreg.design.evaluation import evaluate, stated_order
from bayesreg.design.expressions import Call, Factor, Node, columns_of
from bayesreg.design.formulas import Formula, term_name
from bayesreg.design.response import learn_response
from bayesreg.design.samples import Losses, Sources
from bayesreg.design.summaries.plans import CHUNK_CELLS, Plan, sift
from bayesreg.design.summaries.summary import random_keys
from bayesreg.errors import InputError
from bayesreg.streaming.passes import Chunks, Passes

# What a column holds is judged on so many rows, however short the chunks.
_HEAD_ROWS = 10_000
# Knots and the like are learned from every row, up to so many numbers.
_MOST_LEARNED = 5_000_000

type _Given = dict[str, str | None]
type _Reading = tuple[list[str], _Given]


def make_plan(
    text: str,
    passes: Passes,
    *,
    standardize: bool = True,
    weights: str | None = None,
    counts: str | None = None,
    offset: str | None = None,
    unpenalized: Any = (),
    levels: Mapping[str, Sequence[Any]] | None = None,
) -> Plan:
    """The options are those of `Design.from_formula`."""
    given, levels = {"weights": weights, "counts": counts, "offset": offset}, levels or {}
    for option, value in given.items():
        if not isinstance(value, str | None):
            raise InputError(f"In chunks, {option} must be the name of a column. Add it as one.")
    reserved = [name for name in given.values() if name]
    top = _head(passes, [], None)
    formula = assembly.formula_on(text, top, reserved)
    pick(top, levels.keys() - {factor.name for term in formula.terms for factor in term})
    formula, cautions = assembly.leave_out(formula, _passed_over(passes, top, formula, levels))
    reading = list(dict.fromkeys([*formula.columns, *reserved])), given
    _, complete = _first_rows(reading, [top])
    head = Columns(complete[0] if _is_enough(complete) else _head(passes, reading[0], reading))

    levels = {**assembly.flag_levels(formula.terms, formula.intercept, head.table), **levels}
    factors = list(dict.fromkeys(chain.from_iterable(formula.terms)))
    trees = [factor.tree for factor in (formula.response, *factors, *formula.offsets)]
    learners = {call.text: call for tree in trees for call in _learners(tree)}
    response, wanted = (
        formula.response,
        set(chain.from_iterable(map(columns_of, learners.values()))),
    )
    if any(_learners(response.tree)) or _has_labels(response, head):
        wanted.update(response.columns)
    survey, remarks = _survey(passes, reading, sorted(wanted), learners) if wanted else (head, ())

    def learned_by(some: Iterable[Factor]) -> dict[str, State]:
        learned: dict[str, State] = {}
        for call in (call for factor in some for call in _learners(factor.tree)):
            evaluate(call, survey, learned, learn=True, most=1)
        return learned

    described, _ = learn_response(response, survey if wanted >= {*response.columns} else head)
    learned = learned_by(factors)
    names = dict.fromkeys(map(term_name, formula.terms), slice(0))
    free = assembly.find_terms(() if unpenalized is None else unpenalized, names)
    return Plan(
        text,
        formula.terms,
        formula.intercept,
        bool(standardize),
        replace(described, original=described.original[:1].copy()),
        replace(Sources.of(weights, offset, formula.offsets), learned=learned_by(formula.offsets)),
        counts,
        tuple(free),
        *_kinds(factors, head, learned, levels),
        learned,
        tuple(cautions),
        remarks,
        top.attrs,
    )


def _head(passes: Passes, columns: list[str], reading: _Reading | None) -> pd.DataFrame:
    """The table's first rows; with `reading`, its first complete ones."""
    parts: list[pd.DataFrame] = []
    losses = Losses()
    for lost, found in passes.map_from_start(_first_rows, reading, columns):
        parts, losses = parts + found, losses + lost
        if _is_enough(parts):
            break
    if not parts:
        raise losses.nothing_left()
    head = pd.concat(parts)
    head.attrs = parts[-1].attrs
    return head


def _first_rows(reading: _Reading | None, chunks: Chunks) -> tuple[Losses, list[pd.DataFrame]]:
    parts, losses = [], Losses()
    for chunk in chunks:
        found: Iterable[pd.DataFrame] = [chunk]
        if reading is not None:
            lost, batches = sift(chunk, *reading)
            found, losses = (batch.columns.table for batch in batches), losses + lost
        parts += [table.iloc[:_HEAD_ROWS].copy() for table in islice(found, 1)]
        if _is_enough(parts):
            break
    return losses, parts


def _is_enough(parts: list[pd.DataFrame]) -> bool:
    return sum(map(len, parts)) >= _HEAD_ROWS or sum(part.size for part in parts) >= CHUNK_CELLS


def _passed_over(
    passes: Passes, top: pd.DataFrame, formula: Formula, declared: Iterable[str]
) -> dict[str, str]:
    """As `left_out`. A column that is empty so far, or may be a sorted key, is read to its end."""
    swept = formula.swept.difference(declared)
    table = pick(top, swept)
    reasons = left_out(Columns(table), swept, None)
    empty = {name for name in reasons if table[name].isna().all()}
    doubtful = sorted(empty.union(named_like_identifiers(swept.difference(reasons))))
    if not doubtful or not _is_enough([top]):
        return reasons
    totals = {name: pd.Series(dtype=float) for name in doubtful}
    for found in passes.map(_tallies, doubtful, doubtful):
        totals = {name: _most_common([totals[name], found[name]]) for name in doubtful}
    for name, tally in totals.items():
        labels = Columns(pd.DataFrame({name: tally.index.tolist()}))
        if len(tally):
            reasons.pop(name, None)
            reasons |= left_out(labels, frozenset([name]), tally.to_numpy())
    return dict(sorted(reasons.items()))


def _tallies(names: list[str], chunks: Chunks) -> dict[str, pd.Series]:
    totals = {name: pd.Series(dtype=float) for name in names}
    for chunk in chunks:
        totals = {name: _most_common([totals[name], chunk[name].value_counts()]) for name in names}
    return totals


def _most_common(tallies: list[pd.Series]) -> pd.Series:
    both = pd.concat([tally.set_axis(tally.index.astype(object)) for tally in tallies])
    return both[both > 0].groupby(level=0, sort=False).sum().nlargest(_HEAD_ROWS)


def _learners(node: Node) -> Iterator[Call]:
    """The outermost calls that learn from the rows."""
    if isinstance(node, Call):
        if node.function in BASES:
            yield node
        else:
            for part in (*node.args, *dict(node.keywords).values()):
                yield from _learners(part)


def _has_labels(response: Factor, head: Columns) -> bool:
    """Whether the response is text, whose two labels the first rows may not both show."""
    values = evaluate(response.tree, head, {}, learn=True)
    return isinstance(values, pd.Series) and (response.computed or not is_numeric(values.dtype))


def _survey(
    passes: Passes, reading: _Reading, wanted: list[str], learners: Iterable[str]
) -> tuple[Columns, tuple[str, ...]]:
    """Those columns in all the complete rows, or in as many as fit, and a note if not in all."""
    most, kept, n = _MOST_LEARNED // len(wanted), _Kept(), 0
    for count, part in passes.map(_surveyed, (reading, wanted, most), reading[0]):
        kept, n = kept.extended(part, most), n + count
    table = pd.concat(kept.tables, ignore_index=True)
    note = (
        f"The knots, centres or scales of {quoted(learners)} were learned from a random "
        f"{len(table):,} of {n:,} rows and the extremes. The fit uses all the rows."
    )
    return Columns(table), (note,) * bool(len(table) < n and learners)


@dataclass(frozen=True)
class _Kept:
    """The rows whose random key is under `share`, which falls until they are few enough."""

    tables: tuple[pd.DataFrame, ...] = ()
    keys: tuple[np.ndarray, ...] = ()
    share: float = 1.0

    def extended(self, other: "_Kept", most: int) -> "_Kept":
        share = min(self.share, other.share)
        ours, theirs = self._thinned(share), other._thinned(share)
        both = _Kept(ours.tables + theirs.tables, ours.keys + theirs.keys, share)
        while sum(map(len, both.keys)) > most and both.share > 1e-9:
            both = both._thinned(both.share / 2)
        return both

    def _thinned(self, share: float) -> "_Kept":
        if share == self.share:
            return self
        tables = (it[keys < share] for it, keys in zip(self.tables, self.keys, strict=True))
        return _Kept(tuple(tables), tuple(keys[keys < share] for keys in self.keys), share)


def _surveyed(work: tuple[_Reading, list[str], int], chunks: Chunks) -> tuple[int, _Kept]:
    (names, given), wanted, most = work
    kept, n = _Kept(), 0
    for batch in chain.from_iterable(sift(chunk, names, given)[1] for chunk in chunks):
        table = batch.columns.table[wanted].copy()
        ranks = [
            values.to_numpy(float) if is_numeric(values.dtype) else factorize(values)[0]
            for _, values in table.items()
        ]
        keys = random_keys(batch, ranks[0])
        keys[[end(values) for values in ranks for end in (np.argmin, np.argmax)]] = 0
        kept, n = kept.extended(_Kept((table,), (keys,)), most), n + len(table)
    return n, kept


def _kinds(
    factors: list[Factor], head: Columns, learned: dict[str, State], levels: Mapping[str, Any]
) -> tuple[dict[str, list[Level]], dict[str, list[Level]], dict[str, list[str]]]:
    """A plan's `categorical`, `stated` and `labels`."""
    categorical: dict[str, list[Level]] = {}
    stated, labels = {}, {}
    for factor in factors:
        name, tree = factor.name, factor.tree
        value = evaluate(tree, head, learned, learn=False)
        listed = given_levels(factor, levels)
        if listed is not None or "levels" in dict(getattr(tree, "keywords", ())):
            order = list(dict.fromkeys(map(as_level, () if listed is None else listed)))
            categorical[name], stated[name] = [], stated_order(tree, order)
        elif isinstance(value, pd.Series) and categories(value, asked=factor.computed):
            categorical[name] = [*map(as_level, getattr(value.dtype, "categories", ()))]
        elif found := basis_labels(factor, value):
            labels[name] = found
    return categorical, stated, labels
