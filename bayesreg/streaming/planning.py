"""Making a `Plan`: from a table's first rows, and a pass over all of them where that is needed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design import assembly
from bayesreg.design.bases import BASES, State
from bayesreg.design.column_checks import left_out, named_like_identifiers
from bayesreg.design.columns import Columns, Level, as_level, factorize, is_numeric, pick, quoted
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.evaluation import evaluate, stated_order
from bayesreg.design.expressions import Call, Factor, Node, columns_of
from bayesreg.design.formulas import Formula, read_groups, term_name
from bayesreg.design.response import learn_response
from bayesreg.design.samples import Losses, Sources
from bayesreg.design.summaries.plans import CHUNK_CELLS, Given, Plan, sift
from bayesreg.design.summaries.summary import random_keys
from bayesreg.design.terms.groups import Groups, label_rows
from bayesreg.design.terms.learning import learn_terms
from bayesreg.errors import InputError
from bayesreg.streaming.passes import Chunks, Passes

# What a column holds is judged on so many rows, however short the chunks.
_HEAD_ROWS = 10_000
# Knots and the like are learned from every row, up to so many numbers.
_MOST_LEARNED = 5_000_000
# A smooth computes all its columns at the rows from which it learns, so those are fewer.
_MOST_SMOOTHED = 100_000
# A sample has every value of a column that has no more than so many.
_FEW_VALUES = 50

type _Reading = tuple[list[str], Given]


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
    given: dict[str, Any] = {"weights": weights, "counts": counts, "offset": offset}
    for option, value in given.items():
        if not isinstance(value, str | None):
            raise InputError(f"In chunks, {option} must be the name of a column. Add it as one.")
    reserved, levels = [name for name in given.values() if name], levels or {}
    top = _head(passes, [], None)
    formula = assembly.formula_on(text, top, reserved)
    pick(top, levels.keys() - {factor.name for term in formula.terms for factor in term})
    formula, cautions = assembly.leave_out(formula, _passed_over(passes, top, formula, levels))
    if formula.trials and weights:
        raise InputError("cbind(...) gives each row its trials, so it takes no weights=.")
    given["weights"] = formula.trials or weights
    reading = list(dict.fromkeys([*formula.columns, *reserved])), given
    _, complete = _first_rows(reading, [top])
    head = Columns(complete[0] if _is_enough(complete) else _head(passes, reading[0], reading))

    levels = {**assembly.flag_levels(formula.terms, formula.intercept, head.table), **levels}
    factors = list(dict.fromkeys(chain.from_iterable(formula.terms)))
    trees = [factor.tree for factor in (formula.response, *factors, *formula.offsets)]
    learners = {call.text: call for tree in trees for call in _learners(tree)}
    response = formula.response
    wanted = set(chain(*map(columns_of, learners.values()), *formula.penalized.values()))
    if any(_learners(response.tree)) or _has_labels(response, head):
        wanted.update(response.columns)
    survey, n = _survey(passes, reading, sorted(wanted), formula) if wanted else (head, 0)
    terms = learn_terms([*formula.penalized], survey, formula.terms, levels)
    scaled = (it.source for it in terms if not isinstance(it, Groups) or it.encoder.terms)
    sampled = [*learners, *dict.fromkeys(scaled)]
    remark = (
        f"The knots, centres or scales of {quoted(sampled)} were learned from a random "
        f"{len(survey.index):,} of {n:,} rows and the extremes. The fit uses all the rows."
    )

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
        replace(described, original=described.original[:1].copy(), trials=formula.trials),
        replace(Sources.of(weights, offset, formula.offsets), learned=learned_by(formula.offsets)),
        counts,
        tuple(free),
        *_kinds(factors, head, learned, levels),
        learned,
        tuple(cautions),
        (remark,) if sampled and len(survey.index) < n else (),
        top.attrs,
        terms,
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
    passes: Passes, reading: _Reading, wanted: list[str], formula: Formula
) -> tuple[Columns, int]:
    """Those columns in all the complete rows, or in as many as fit, and the number of all."""
    most = min(_MOST_LEARNED // len(wanted), _MOST_SMOOTHED if formula.penalized else _MOST_LEARNED)
    sources = [source for source in formula.penalized if source.startswith("(")]
    groups = [[f.source for f in it] for text in sources for it in read_groups(text, wanted)[2]]
    empty = _Survey(most, groups)
    whole = sum(passes.map(_surveyed, (reading, wanted, empty), reading[0]), empty)
    tables = whole.tables + (whole.landmarks if whole.share < 1 else ())
    return Columns(pd.concat(tables, ignore_index=True)), whole.n


@dataclass(frozen=True)
class _Survey:
    """Of `n` rows, those whose random key is under `share`, which falls until `most` are left.

    landmarks: rows that a sample must not lack, with every level of each of `groups` among them.
    """

    most: int
    groups: list[list[str]]
    n: int = 0
    tables: tuple[pd.DataFrame, ...] = ()
    keys: tuple[np.ndarray, ...] = ()
    landmarks: tuple[pd.DataFrame, ...] = ()
    share: float = 1.0

    def __add__(self, other: "_Survey") -> "_Survey":
        tables, keys = self.tables + other.tables, self.keys + other.keys
        share, landmarks = min(self.share, other.share), self.landmarks + other.landmarks
        if len(tables) > 32:  # or the work would grow with the square of the chunks
            tables, keys = (pd.concat(tables),), (np.concatenate(keys),)
        while sum(np.count_nonzero(it < share) for it in keys) > self.most:
            share /= 2
        tables = tuple(
            it if own.max(initial=0) < share else it[own < share]
            for it, own in zip(tables, keys, strict=True)
        )
        if other.landmarks:
            landmarks = (_landmarks(pd.concat(landmarks), self.groups),)
        keys = tuple(own[own < share] for own in keys)
        return _Survey(self.most, self.groups, self.n + other.n, tables, keys, landmarks, share)


def _landmarks(table: pd.DataFrame, groups: list[list[str]]) -> pd.DataFrame:
    """The rows of each column's extremes, and the first of each group and each of a few values."""
    found = [np.unique(label_rows(it, Columns(table))[0], return_index=True)[1] for it in groups]
    for _, values in table.items():
        ranks = values.to_numpy(float) if is_numeric(values.dtype) else factorize(values)[0]
        firsts = np.flatnonzero(~pd.Index(ranks).duplicated())
        ends = np.array([ranks.argmin(), ranks.argmax()])
        found.append(firsts if len(firsts) <= _FEW_VALUES else ends)
    return table.take(np.unique(np.concatenate(found)))


def _surveyed(work: tuple[_Reading, list[str], _Survey], chunks: Chunks) -> _Survey:
    reading, wanted, total = work
    for batch in chain.from_iterable(sift(chunk, *reading)[1] for chunk in chunks):
        table = batch.columns.table[wanted].copy()
        keys = random_keys(batch, pd.util.hash_pandas_object(table[:100]).to_numpy())
        total += _Survey(total.most, total.groups, len(table), (table,), (keys,), (table,))
    return total


def _kinds(
    factors: list[Factor], head: Columns, learned: dict[str, State], levels: Mapping[str, Any]
) -> tuple[dict[str, list[Level]], dict[str, list[Level]], dict[str, list[str]]]:
    """A plan's `categorical`, `stated` and `labels`."""
    encoder, categorical, stated = FormulaEncoder((), True, True, learned=learned), {}, {}
    for factor in factors:
        name, (value, codes) = factor.name, encoder.learn_factor(factor, head, levels)
        if name in encoder.levels:
            categorical[name] = [*map(as_level, getattr(value.dtype, "categories", ()))]
            if codes is None or "levels" in dict(getattr(factor.tree, "keywords", ())):
                stated[name] = stated_order(factor.tree, encoder.levels[name])
    return categorical, stated, encoder.labels
