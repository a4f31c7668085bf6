"""Making a `Plan`: from a table's first rows, and a pass over all of them where that is needed."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design import assembly
from bayesreg.design.bases import BASES, State
from bayesreg.design.column_checks import left_out, named_like_identifiers
from bayesreg.design.columns import Columns, as_level, factorize, is_numeric, pick, quoted
from bayesreg.design.encoders import FormulaEncoder, flag_levels, given_levels
from bayesreg.design.evaluation import evaluate, stated_order
from bayesreg.design.expressions import Call, Factor, Node, columns_of
from bayesreg.design.formulas import Formula, read_groups, term_name
from bayesreg.design.response import learn_response
from bayesreg.design.samples import DroppedRows, Sources
from bayesreg.design.summaries.plans import CHUNK_CELLS, Plan, complete_rows
from bayesreg.design.summaries.summary import add_up, lowest, random_keys
from bayesreg.design.terms.groups import Groups, label_rows
from bayesreg.design.terms.learning import learn_terms
from bayesreg.errors import InputError
from bayesreg.streaming.pieces import Chunks, Stream

# What a column holds is judged on so many rows, however short the chunks.
_HEAD_ROWS = 10_000
# Knots and the like are learned from every row, up to so many numbers.
_MOST_LEARNED = 5_000_000
# A smooth computes all its columns at the rows from which it learns, so those are fewer.
_MOST_SMOOTHED = 100_000
# A sample has every value of a column that has no more than so many.
_FEW_VALUES = 50

# `complete_rows`, for a formula's columns.
type _Complete = Callable[[pd.DataFrame], tuple[DroppedRows, Iterable[Columns]]]


def make_plan(
    text: str,
    stream: Stream,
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
    if (top := _head(stream.map(_first_rows, []))) is None:
        raise DroppedRows().nothing_left()
    formula = assembly.formula_on(text, top, reserved)
    pick(top, levels.keys() - formula.factor_names)
    formula, cautions = assembly.leave_out(formula, _left_out(stream, top, formula, levels))
    if formula.trials and weights:
        raise InputError("cbind(...) gives each row its trials, so it takes no weights=.")
    names = list(dict.fromkeys([*formula.columns, *reserved]))
    complete = partial(complete_rows, names, given | {"weights": formula.trials or weights})
    found = _first_complete_rows(complete, [top])
    again = stream.map(partial(_first_complete_rows, complete), names)
    if (table := _head([found] if _is_enough(found) else again)) is None:
        raise stream.sum(partial(_dropped, complete), names).nothing_left()
    head = survey = Columns(table)

    levels = {**flag_levels(formula.terms, formula.intercept, table), **levels}
    response, factors = formula.response, list(dict.fromkeys(chain(*formula.terms)))
    learners = _learners(it.tree for it in (response, *factors, *formula.offsets))
    wanted, n = set(chain(*map(columns_of, learners), *formula.penalized.values())), 0
    if _learners([response.tree]) or _has_labels(response, head):
        wanted.update(response.columns)
    if wanted:
        survey, n = _survey(stream, complete, names, sorted(wanted), formula)
    terms = learn_terms([*formula.penalized], survey, formula.terms, levels)
    sampled = [call.text for call in learners]
    sampled += [it.source for it in terms if not isinstance(it, Groups) or it.encoder.terms]
    remark = (
        f"The knots, centres or scales of {quoted(dict.fromkeys(sampled))} were learned from a "
        f"random {len(survey.index):,} of {n:,} rows and the extremes. The fit uses all the rows."
    )

    seen = survey if wanted >= {*response.columns} else head
    described, _ = learn_response(response, seen, given_levels(response, levels))
    encoder = FormulaEncoder((), True, True, learned=_learned(factors, survey))
    categorical, stated = {}, {}
    for factor in factors:
        name, (value, codes) = factor.name, encoder.learn_factor(factor, head, levels)
        if name in encoder.levels:
            categorical[name] = [*map(as_level, getattr(value.dtype, "categories", ()))]
            if codes is None or "levels" in dict(getattr(factor.tree, "keywords", ())):
                stated[name] = stated_order(factor.tree, encoder.levels[name])
    sources = Sources.of(given, formula.offsets)
    known = dict.fromkeys(map(term_name, formula.terms), slice(0))
    return Plan(
        text,
        formula.terms,
        formula.intercept,
        bool(standardize),
        replace(described, original=described.original[:1].copy(), trials=formula.trials),
        replace(sources, learned=_learned(formula.offsets, survey)),
        counts,
        tuple(assembly.find_terms(() if unpenalized is None else unpenalized, known)),
        categorical,
        stated,
        encoder.labels,
        encoder.learned,
        tuple(cautions),
        (remark,) if sampled and len(survey.index) < n else (),
        top.attrs,
        terms,
    )


def _head(pieces: Iterable[Chunks]) -> pd.DataFrame | None:
    if not (parts := _first_rows(chain.from_iterable(pieces))):
        return None
    head = pd.concat(parts)
    head.attrs = parts[-1].attrs
    return head


def _first_rows(chunks: Chunks) -> list[pd.DataFrame]:
    parts = []
    for chunk in chunks:
        parts.append(chunk.iloc[:_HEAD_ROWS].copy())
        if _is_enough(parts):
            break
    return parts


def _first_complete_rows(complete: _Complete, chunks: Chunks) -> list[pd.DataFrame]:
    return _first_rows(run.table for chunk in chunks for run in complete(chunk)[1])


def _is_enough(parts: list[pd.DataFrame]) -> bool:
    return sum(map(len, parts)) >= _HEAD_ROWS or sum(part.size for part in parts) >= CHUNK_CELLS


def _dropped(complete: _Complete, chunk: pd.DataFrame) -> DroppedRows:
    return complete(chunk)[0]


def _left_out(
    stream: Stream, top: pd.DataFrame, formula: Formula, declared: Iterable[str]
) -> dict[str, str]:
    """As `left_out`. A column that is empty so far, or may be a sorted key, is read to its end."""
    implied = formula.implied.difference(declared)
    reasons = left_out(Columns(pick(top, implied)), implied, None)
    empty = {name for name in reasons if top[name].isna().all()}
    doubtful = sorted(empty.union(named_like_identifiers(implied.difference(reasons))))
    if not doubtful or not _is_enough([top]):
        return reasons
    for name, tally in zip(doubtful, stream.sum(partial(_tally, doubtful), doubtful), strict=True):
        if tally:
            reasons.pop(name, None)
            labels = Columns(pd.DataFrame({name: list(tally)}))
            reasons |= left_out(labels, frozenset([name]), np.array([*tally.values()]))
    return dict(sorted(reasons.items()))


class _Tally(Counter):
    """A count of labels, whose sums keep only the commonest."""

    def __add__(self, other: Any) -> Any:
        return _Tally(dict(super().__add__(other).most_common(_HEAD_ROWS)))


def _tally(names: list[str], chunk: pd.DataFrame) -> tuple[_Tally, ...]:
    return tuple(_Tally() + Counter(chunk[name].value_counts().to_dict()) for name in names)


def _learners(nodes: Iterable[Node]) -> list[Call]:
    """The outermost calls that learn from the rows."""
    found = []
    for call in (node for node in nodes if isinstance(node, Call)):
        arguments = *call.args, *dict(call.keywords).values()
        found += [call] if call.function in BASES else _learners(arguments)
    return found


def _learned(factors: Iterable[Factor], survey: Columns) -> dict[str, State]:
    learned: dict[str, State] = {}
    for call in _learners(factor.tree for factor in factors):
        evaluate(call, survey, learned, learn=True, most=1)
    return learned


def _has_labels(response: Factor, head: Columns) -> bool:
    """Whether the response is text, whose two labels the first rows may not both show."""
    values = evaluate(response.tree, head, {}, learn=True)
    return isinstance(values, pd.Series) and (response.computed or not is_numeric(values.dtype))


def _survey(
    stream: Stream, complete: _Complete, names: list[str], wanted: list[str], formula: Formula
) -> tuple[Columns, int]:
    """The `wanted` columns of all the complete rows, or of as many as fit; the number of all."""
    most = min(_MOST_LEARNED // len(wanted), _MOST_SMOOTHED if formula.penalized else _MOST_LEARNED)
    sources = [source for source in formula.penalized if source.startswith("(")]
    groups = [[f.source for f in it] for text in sources for it in read_groups(text, wanted)[2]]
    whole = stream.sum(partial(_Survey(wanted, most, groups).of, complete), names)
    return Columns(whole.sample().reset_index(drop=True)), whole.n


@dataclass(frozen=True)
class _Survey:
    """Some `columns` of `n` rows, in `tables` that hold at least the rows of `sample`.

    The tables' index is a random key. `groups` has the factors of each group term.
    """

    columns: list[str]
    most: int
    groups: list[list[str]]
    n: int = 0
    tables: tuple[pd.DataFrame, ...] = ()

    def of(self, complete: _Complete, chunk: pd.DataFrame) -> _Survey | None:
        def keyed(run: Columns) -> _Survey:
            table = run.table[self.columns].copy()
            keys = random_keys(table.index, pd.util.hash_pandas_object(table[:100]).to_numpy())
            return replace(self, n=len(table), tables=(table.set_axis(keys),))

        return add_up(map(keyed, complete(chunk)[1]))

    def __add__(self, other: _Survey) -> _Survey:
        both = replace(self, n=self.n + other.n, tables=self.tables + other.tables)
        # To sample at every chunk would take time in proportion to the sample, not the chunk.
        if len(both.tables) > 256 or sum(map(len, both.tables)) > 1.5 * self.most:
            return replace(both, tables=(both.sample(),))
        return both

    def sample(self) -> pd.DataFrame:
        """The `most` rows of lowest key, and those with each group, extreme and rare value."""
        table = pd.concat(self.tables)
        if len(table) <= self.most:
            return table
        chosen = np.zeros(len(table), dtype=bool)
        chosen[lowest(table.index.to_numpy(), self.most)] = True
        for factors in self.groups:
            chosen |= ~pd.Index(label_rows(factors, Columns(table))[0]).duplicated()
        for _, values in table.items():
            ranks = values.to_numpy(float) if is_numeric(values.dtype) else factorize(values)[0]
            chosen[[ranks.argmin(), ranks.argmax()]] = True
            if all(len(pd.unique(part)) <= _FEW_VALUES for part in (ranks[:_HEAD_ROWS], ranks)):
                chosen |= ~pd.Index(ranks).duplicated()
        return table[chosen]
