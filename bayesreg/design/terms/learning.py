"""From the smooth and group terms of a formula to what they learn of the rows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bayesreg.design.columns import Columns, quoted
from bayesreg.design.encoders import GivenLevels
from bayesreg.design.expressions import Call, as_factor
from bayesreg.design.formulas import Product
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.groups import Groups, learn_groups
from bayesreg.design.terms.smooths import Smooth, learn_smooths
from bayesreg.errors import InputError


def learn_terms(
    sources: Iterable[str],
    columns: Columns,
    plain: Sequence[Product],
    levels: GivenLevels,
    prefix: str = "",
) -> tuple[Term, ...]:
    """`plain` are the formula's other terms. `prefix` marks those of a model for the noise."""
    taken, terms = {frozenset(factor.name for factor in term) for term in plain}, list[Term]()
    for source in sources:
        if source.startswith("("):
            terms += learn_groups(source, columns, levels)
        else:
            terms += learn_smooths(source, columns, taken, levels)
    trees = [factor.tree for term in plain for factor in term]
    coded = [it.args[0] for it in trees if isinstance(it, Call) and it.function == "C" and it.args]
    for it in terms:
        if isinstance(it, Smooth) and it.by and not it.levels and as_factor(it.by).tree in coded:
            raise InputError(
                f"{it.source} takes {it.by} as a number, and another term takes it as categories. "
                f"For a curve each write by=C({it.by}); for a varying slope, by=I(1 * {it.by})."
            )
    names = [term.name for term in terms]
    names += [f"{it.group}: {x}" for it in terms if isinstance(it, Groups) for x in it.features]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The formula has {quoted(twice)} twice. Keep one; for a slope with no intercept of "
            "its own write (0 + x | g)."
        )
    return tuple(term.of_noise() if prefix else term for term in terms)
