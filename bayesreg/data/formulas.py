"""From the text of a formula to its terms.

formulaic parses. The algebra of terms is done here, in time linear in their number, and refuses
what would otherwise quietly mean something else (`x/z`, `a - b`, `2*x`).
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations
from math import comb
from typing import Any

from bayesreg.data.columns import show
from bayesreg.data.expressions import QUOTED, Call, Factor, as_factor, calls_in, quote
from bayesreg.data.limits import MAX_FACTORS, MAX_TERMS
from bayesreg.errors import InputError, no_such_column

type Term = tuple[Factor, ...]
type _Terms = dict[frozenset[Factor], Term]

_INTERCEPT: frozenset[Factor] = frozenset()


@dataclass(frozen=True)
class Formula:
    """`terms` come in order of degree. `swept` holds the columns that only `.` brought in."""

    response: Factor
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Factor, ...]
    swept: frozenset[str]

    @property
    def columns(self) -> list[str]:
        """The columns of the table that it reads."""
        return columns_in([(self.response,), *self.terms, self.offsets])


def term_name(term: Term) -> str:
    return term[0].name if len(term) == 1 else ":".join(factor.name for factor in term)


def columns_in(terms: Iterable[Term]) -> list[str]:
    factors = dict.fromkeys(chain.from_iterable(terms))
    return list(dict.fromkeys(name for factor in factors for name in factor.columns))


def without_margins(terms: Sequence[Term], intercept: bool) -> list[Factor]:
    """The factors of some term that the model does not also have without them."""
    present = {frozenset(term) for term in terms} | ({_INTERCEPT} if intercept else set())
    return [it for term in terms for it in term if frozenset(term) - {it} not in present]


def write_formula(
    response: Factor, terms: Sequence[Term], offsets: Sequence[Factor], *, intercept: bool
) -> str:
    parts = [":".join(factor.source for factor in term) for term in terms]
    parts += [f"offset({factor.source})" for factor in offsets]
    return f"{response.source} ~ {' + '.join(['0'] * (not intercept) + parts) or '1'}"


def read_formula(
    text: str, columns: Sequence[str], labels: Collection[str], reserved: Collection[str] = ()
) -> Formula:
    """`labels` are the columns that are not numeric; `.` passes over those in `reserved`."""
    if not isinstance(text, str):
        raise InputError(f"A formula is text such as 'y ~ x', not a {type(text).__name__}.")
    try:
        return _read(text, columns, labels, reserved)
    except InputError as error:
        bare = re.sub(QUOTED, "", text.partition("~")[2])
        for name in columns:
            if quote(name) != name and name.strip(" .0123456789") and name in bare:
                raise InputError(f"{error} Write the column {show(name)} as `{name}`.") from None
        raise
    except RecursionError:
        raise InputError("The formula is nested too deeply. Use fewer brackets.") from None


def _read(
    text: str, columns: Sequence[str], labels: Collection[str], reserved: Collection[str]
) -> Formula:
    left, tree, dotted = _parse(text)
    response = Factor(left) if left in columns else as_factor(left)
    match response.tree:
        case Call("+" | "cbind", parts) if len(response.columns) == len(parts) > 1:
            raise InputError(
                f"A formula has one response, not {show(left)}. Write I(a + b) for a sum; for "
                "several responses use `Design.from_arrays` and `fit_many`."
            )
    algebra = _Algebra(columns, labels, {*reserved, *response.columns}, dotted)
    algebra.check(response)
    found = algebra.terms(tree)
    intercept = found.pop(_INTERCEPT, None) is not None
    offsets, own = [], response.columns
    for factor in algebra.named:
        if factor.computed and getattr(factor.tree, "function", "") == "offset":
            if found.pop(frozenset([factor]), None):
                offsets.append(as_factor(factor.name.removeprefix("offset")))
        elif len(own) == 1 and own[0] in factor.columns and any(factor in term for term in found):
            raise InputError(
                f"The response {show(own[0])} is also among the predictors, in "
                f"{show(factor.name)}. Remove it from the right of the formula."
            )
    terms = sorted(found.values(), key=len)
    if terms and len(terms[-1]) > MAX_FACTORS:
        raise InputError(
            f"{show(term_name(terms[-1]))} has more than {MAX_FACTORS} factors. Use fewer."
        )
    if dotted and offsets:
        taken = {Factor(name) for factor in offsets for name in factor.columns} - {*algebra.named}
        terms = [term for term in terms if taken.isdisjoint(term)]
    for factor in without_margins(terms, intercept):
        for call in calls_in(factor.tree):
            if call.function == "cr":
                raise InputError(
                    f"{show(call.text)} needs the intercept, and in an interaction the lower-order "
                    "terms, to be patsy's spline. Add them, or write ns(...)."
                )
    swept = frozenset(algebra.dot) - {factor.name for factor in algebra.named}
    return Formula(response, tuple(terms), intercept, tuple(offsets), swept)


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[str, Any, bool]:
    """The left side, the syntax tree of the right side, and whether it has a `.`."""
    import formulaic  # noqa: F401  # first by itself, or two threads may each hold a part of it
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.algos.tokens_to_ast import tokens_to_ast

    left, _, right = (side.strip() for side in text.partition("~"))
    if quoted := re.fullmatch(r"\s*((?:`[^`]*`|[^`~])*)~(.*)", text, re.DOTALL):
        left, right = quoted[1].strip(), quoted[2].strip()
    bare = re.sub(QUOTED, "", right)
    if not left or not right or "~" in bare:
        raise InputError(
            f"The formula {show(text)} needs a response, one ~ and predictors, as in "
            "'y ~ x + z' or 'y ~ .'."
        )
    try:
        tokens = list(tokenize(f"1 + {right}"))
        signs = " ".join(token.token for token in tokens if token.kind.value == "operator")
        if "^-" in signs or "**-" in signs:
            raise InputError("For a negative power in a formula write I(...), as in I(x^-1).")
        if "in" in signs.split():
            raise InputError("For x %in% g in a formula write x:g, or g/x to include g itself.")
        if "|" in signs:
            raise InputError(
                f"The formula {show(text)} has a |. For group effects that are shrunk towards "
                "zero, write C(group)."
            )
        tree = tokens_to_ast(tokens, DefaultOperatorResolver())
    except FormulaicError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read the formula {show(text)}. {reason}") from None
    return left, tree, any(_literal(token) == "." for token in tokens)


def _literal(node: Any) -> str | None:
    """The text of a number, a string or the dot."""
    return node.token if hasattr(node, "token") and node.kind.value == "value" else None


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if len(getattr(node, "args", ())) == 2 else None


def _names_intercept(node: Any) -> bool:
    """Whether a 0 or a 1 is among the terms of a sum, however deep in brackets."""
    if _symbol(node) in ("^", "**"):
        return _names_intercept(node.args[0])
    inside = (_names_intercept(part) for part in getattr(node, "args", ()))
    return _literal(node) in ("0", "1") or any(inside)


def _too_many(count: int) -> None:
    if count > MAX_TERMS:
        raise InputError(
            f"The formula expands to {count:,} terms, and the limit is {MAX_TERMS:,}. "
            "Use fewer interactions."
        )


def _joined(groups: Iterable[Iterable[Term]]) -> _Terms:
    terms: _Terms = {}
    for group in groups:
        term = tuple(dict.fromkeys(chain.from_iterable(group)))
        terms.setdefault(frozenset(term), term)
    return terms


class _Algebra:
    def __init__(
        self, columns: Sequence[str], labels: Collection[str], reserved: set[str], dotted: bool
    ) -> None:
        self.columns = dict.fromkeys(columns)
        self.labels = labels
        self.dotted = dotted
        self.dot = [name for name in self.columns if name not in reserved] if dotted else []
        self.named: dict[Factor, None] = {}

    def check(self, factor: Factor) -> None:
        if not factor.columns:
            raise InputError(f"{show(factor.name)} uses no column of the table. Remove it.")
        for name in factor.columns:
            if name not in self.columns:
                raise no_such_column(name, self.columns)

    def terms(self, node: Any) -> _Terms:
        symbol = _symbol(node)
        if hasattr(node, "token"):
            return self._leaf(node)
        if symbol in ("+", "-"):
            return self._sum(node)
        if symbol in ("^", "**"):
            return self._power(*node.args)
        if symbol is None:
            raise InputError("A sign in the formula has no term before it. Write I(-x) to negate.")
        left, right = map(self.terms, node.args)
        if symbol == "/":
            outer = tuple(chain.from_iterable(left.values()))
            if not any(
                f.name in self.labels or f.name.startswith(("C(", "factor(")) for f in outer
            ):
                raise InputError(
                    "In a formula a/b nests b within the categories of a. For a ratio write "
                    "I(a / b); to nest within numbers, a + a:b."
                )
            return left | _joined((outer, term) for term in right.values())
        _too_many(len(left) * len(right))
        products = _joined((a, b) for a in left.values() for b in right.values())
        return products if symbol == ":" else left | right | products

    def _leaf(self, token: Any) -> _Terms:
        literal = _literal(token)
        if literal == ".":
            return {frozenset(term): term for term in [(Factor(name),) for name in self.dot]}
        if literal == "1":
            return {_INTERCEPT: ()}
        if literal is not None:
            raise InputError(
                f"{literal} cannot be a term of a formula. For arithmetic write I(...), as in "
                "I(2 * x); put a column's name in `backticks`."
            )
        if token.kind.value != "python":
            return self._single(Factor(token.token))
        factor = as_factor(token.token)
        if factor.computed and not re.fullmatch(r"[\w.]+\(.*\)", token.token, re.DOTALL):
            factor = as_factor(f"I({token.token})")
        return self._single(factor)

    def _single(self, factor: Factor) -> _Terms:
        self.check(factor)
        self.named[factor] = None
        return {frozenset([factor]): (factor,)}

    def _sum(self, node: Any) -> _Terms:
        steps = []
        while _symbol(node) in ("+", "-"):  # a loop, as a sum may have thousands of terms
            steps.append((_symbol(node) == "+", node.args[1]))
            node = node.args[0]
        terms = self.terms(node)
        these: _Terms
        for adding, part in reversed(steps):
            if _literal(part) == "0":
                adding, these = not adding, {_INTERCEPT: ()}
            elif _symbol(part) and _names_intercept(part):
                raise InputError(
                    "A 0 or 1 inside brackets or a product means one model in R and another in "
                    "patsy. Let it stand alone, as in y ~ 0 + x + z, or for arithmetic write "
                    "I(x - 1) or I(1 / x)."
                )
            elif adding:
                these = self.terms(part)
            else:
                named, self.named = self.named, {}
                these, self.named = self.terms(part), named
            for key, term in these.items():
                if adding:
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and term and not self.dotted and len(these) == 1:
                    raise InputError(
                        f"The formula removes {show(term_name(term))}, which it does not have. "
                        "For a difference write I(a - b)."
                    )
        return terms

    def _power(self, base: Any, exponent: Any) -> _Terms:
        """Of one factor, its power, as whoever types x^2 means. Of a sum, its interactions."""
        named, self.named = self.named, {}
        terms, power = list(self.terms(base).values()), _literal(exponent) or ""
        if hasattr(base, "token") and _literal(base) is None:
            self.named = named
            if re.fullmatch(r"\d*\.?\d+", power):
                return self._single(as_factor(f"I({terms[0][0].source} ** {power})"))
        self.named = named | self.named
        if not power.isdecimal() or int(power) < 1 or (len(terms) == 1 and _literal(base) != "."):
            raise InputError(
                "In a formula (a + b)^2 gives the interactions up to a whole order. For any "
                "other power write I(...), as in I(x^-1)."
            )
        orders = range(1, min(int(power), len(terms), MAX_FACTORS + 1) + 1)
        _too_many(sum(comb(len(terms), order) for order in orders))
        return _joined(chain.from_iterable(combinations(terms, order) for order in orders))
