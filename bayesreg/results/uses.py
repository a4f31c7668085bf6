"""How a design's formulas, that of the noise among them, read a column of the table."""

from collections.abc import Iterator
from itertools import chain

from bayesreg.design.columns import Level
from bayesreg.design.design import Design
from bayesreg.design.expressions import Call, Column, Factor, as_factor, calls_in


def functions_of(design: Design, name: str) -> set[str]:
    """Those that are applied to the column itself, and "" if it stands alone somewhere."""
    found, column = set(), Column(name)
    for factor in (it for it in _factors(design) if name in it.columns):
        calls = calls_in(factor.tree)
        found |= {it.function for it in calls if column in (*it.args, *dict(it.keywords).values())}
        found |= set() if factor.computed else {""}
    return found


def _factors(design: Design) -> Iterator[Factor]:
    texts = [it for term in design.smooths for it in (*term.inputs, term.by) if it]
    yield from map(as_factor, texts + [it for term in design.groups for it in term.factors])
    for encoder in (design.encoder, *(term.encoder for term in design.groups)):
        yield from chain.from_iterable(encoder.terms)
    yield from design.sources.offset_terms
    if design.noise is not None:
        yield from _factors(design.noise)


def coded_levels(design: Design, name: str) -> list[Level]:
    """If the model takes a column's values for labels, even numbers, its levels in order."""
    known = design.encoder.levels
    coded = [(it, known[it.name]) for it in chain(*design.encoder.terms) if it.name in known]
    coded += [(as_factor(it.by), it.levels) for it in design.smooths if it.by and it.levels]
    for factor, levels in coded:
        match factor.tree:
            case Column(own) | Call("C" | "lower", (Column(own), *_)) if own == name:
                return levels
    return coded_levels(design.noise, name) if design.noise else []
