"""From the text of a formula to its terms.

formulaic parses. The algebra of terms is done here, in time linear in their number, and refuses
what would otherwise quietly mean something else (`x/z`, `a - b`, `2*x`).
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, chain, combinations, pairwise
from math import comb
from typing import Any

from bayesreg.design.columns import show
from bayesreg.design.expressions import QUOTED, Call, Factor, as_factor, calls_in, quote, text_of
from bayesreg.design.limits import MAX_FACTORS, MAX_TERMS
from bayesreg.errors import InputError, require_columns

type Product = tuple[Factor, ...]
type _Products = dict[frozenset[Factor], Product]

_INTERCEPT: frozenset[Factor] = frozenset()
_BAR = r"\|\|?"


@dataclass(frozen=True)
class Formula:
    """`terms` come in order of degree. `implied` holds the columns that only `.` brought in.

    penalized: the text of each smooth and group term, with the columns that it reads.
    trials: for a response `cbind(successes, failures)`, their sum.
    """

    text: str
    response: Factor
    terms: tuple[Product, ...]
    intercept: bool
    offsets: tuple[Factor, ...]
    implied: frozenset[str]
    penalized: Mapping[str, Sequence[str]]
    trials: Factor | None

    @property
    def factor_names(self) -> set[str]:
        return {self.response.name, *(factor.name for term in self.terms for factor in term)}

    @property
    def columns(self) -> list[str]:
        """The columns of the table that it reads."""
        sides = (self.response, *filter(None, [self.trials]))
        plain = columns_in([sides, *self.terms, self.offsets])
        return list(dict.fromkeys(chain(plain, *self.penalized.values())))


def term_name(term: Product) -> str:
    return term[0].name if len(term) == 1 else ":".join(factor.name for factor in term)


def columns_in(terms: Iterable[Product]) -> list[str]:
    factors = dict.fromkeys(chain.from_iterable(terms))
    return list(dict.fromkeys(name for factor in factors for name in factor.columns))


def fully_coded(terms: Sequence[Product], intercept: bool) -> list[Factor]:
    """Factors whose term the model lacks without them, so that R gives every level a column."""
    present = {frozenset(term) for term in terms} | ({_INTERCEPT} if intercept else set())
    return [it for term in terms for it in term if frozenset(term) - {it} not in present]


def write_formula(
    left: str, terms: Sequence[Product], others: Sequence[str], *, intercept: bool
) -> str:
    parts = [":".join(factor.source for factor in term) for term in terms]
    return f"{left} ~ {' + '.join([*([] if intercept else ['0']), *parts, *others]) or '1'}"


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
    left, tree, dotted, grouped = _parse(text)
    response, trials = (Factor(left), None) if left in columns else _read_response(left)
    reserved, groups = {*reserved, *response.columns, *(trials.columns if trials else ())}, {}
    for source in grouped:
        slopes, _, groupings = read_groups(source, columns)
        groups[source] = columns_in([*slopes, *groupings])
        reserved.update(columns_in(groupings))
    algebra = _Algebra(columns, labels, [name for name in columns if name not in reserved], dotted)
    algebra.check(response)
    require_columns(trials.columns if trials else (), columns)
    found = algebra.terms(tree)

    def take_calls(*functions: str) -> list[Factor]:
        calls = [factor for factor in algebra.named if factor.function in functions]
        return [factor for factor in calls if found.pop(frozenset([factor]), None)]

    smooths, intercept = take_calls("s", "te"), found.pop(_INTERCEPT, None) is not None
    offsets = tuple(as_factor(it.name.removeprefix("offset")) for it in take_calls("offset"))
    penalized = {factor.name: factor.columns for factor in smooths} | groups
    inputs = [as_factor(text_of(arg)) for it in smooths for arg in getattr(it.tree, "args", ())]
    spoken_for = {Factor(name) for name in columns_in([offsets, (*inputs,)])} - {*algebra.named}
    terms = tuple(sorted((it for it in found.values() if spoken_for.isdisjoint(it)), key=len))
    named = {it.name: it.columns for term in terms for it in term if it in algebra.named}
    for name, read in (penalized | named).items():
        if len(response.columns) == 1 and response.columns[0] in read:
            raise InputError(
                f"The response {show(response.columns[0])} is also among the predictors, in "
                f"{show(name)}. Remove it from the right of the formula."
            )
    _check_terms(terms, intercept)
    implied = frozenset(algebra.dot if dotted else ()) - {factor.name for factor in algebra.named}
    return Formula(text, response, terms, intercept, offsets, implied, penalized, trials)


def _read_response(left: str) -> tuple[Factor, Factor | None]:
    """The response, and for `cbind(successes, failures)` the trials."""
    response = as_factor(left)
    match response.tree:
        case Call("cbind", (hits, Call("-", (total, taken)))) if taken == hits:
            return as_factor(text_of(hits)), as_factor(text_of(total))
        case Call("cbind", (hits, misses)):
            return as_factor(text_of(hits)), as_factor(f"{text_of(hits)} + ({text_of(misses)})")
        case Call("+" | "cbind", parts) if len(response.columns) == len(parts) > 1:
            raise InputError(
                f"A formula has one response, not {show(left)}. Write I(a + b) for a sum; for "
                "several responses use `Design.from_arrays` and `fit_many`."
            )
    return response, None


def _check_terms(terms: Sequence[Product], intercept: bool) -> None:
    if terms and len(terms[-1]) > MAX_FACTORS:
        raise InputError(
            f"{show(term_name(terms[-1]))} has more than {MAX_FACTORS} factors. Use fewer."
        )
    for factor in (it for term in terms if len(term) > 1 for it in term):
        if factor.function in ("s", "te"):
            raise InputError(
                f"{show(factor.name)} cannot be in an interaction. For a curve a level write "
                "s(x, by=g), and for a surface te(x, z)."
            )
    for call in (call for it in fully_coded(terms, intercept) for call in calls_in(it.tree)):
        if call.function == "cr":
            raise InputError(
                f"{show(call.text)} needs the intercept, and in an interaction the lower-order "
                "terms, to be patsy's spline. Add them, or write ns(...)."
            )


def read_groups(source: str, columns: Sequence[str]) -> tuple[list[Product], bool, list[Product]]:
    """Of a term such as `(x | a/b)`: its effects, whether they are correlated, and its groups.

    An intercept is the first effect, with no factors.
    """

    def terms(text: str, labels: Collection[str]) -> list[Product]:
        _, tree, dotted, inner = _parse(f"_ ~ {text}")
        if dotted or inner:
            raise InputError(f"Cannot read {show(source)}. Write it like (1 + x | group).")
        return list(_Algebra(columns, labels, [], dotted=False).terms(tree).values())

    left, bar, right = _split(source[1:-1], _BAR)
    effects = sorted(terms(left, ()), key=len)
    if not (groupings := [term for term in terms(right, columns) if term]):
        raise InputError(f"{show(source)} names no group. Write it like (1 + x | group).")
    return effects, bar == "|", groupings


def _split(text: str, signs: str) -> list[str]:
    """The parts of the text and the signs between them, outside brackets and quotations."""
    depth, cuts = 0, [0]
    for match in re.finditer(rf"{QUOTED}|[(){{}}]|({signs})", text):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(match[0], 0)
        if match[1] and not depth:
            cuts += match.span()
    return [text[start:end].strip() for start, end in pairwise([*cuts, len(text)])]


def _split_groups(right: str) -> tuple[str, tuple[str, ...]]:
    """The right side without its group terms, and those."""
    rest, grouped = "", []
    for sign, term in batched(["+", *_split(right, "[-+]")], 2, strict=True):
        sides = _split(term[1:-1], _BAR)
        if sign == "+" and term.startswith("(") and term.endswith(")") and len(sides) == 3:
            grouped.append(f"({' '.join(sides)})")
        else:
            rest += f"{sign} {term} "
    return rest.removeprefix("+") or "1", tuple(grouped)


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[str, Any, bool, tuple[str, ...]]:
    """The left side, the right side's syntax tree, whether that has a `.`, and its group terms."""
    import formulaic  # noqa: F401  # first by itself, or two threads may each hold a part of it
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultOperatorResolver
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.parser.algos.tokens_to_ast import tokens_to_ast

    sides = re.fullmatch(r"((?:`[^`]*`|[^~])*+)~(.*)", text, re.DOTALL)
    left, right = map(str.strip, sides.groups()) if sides else ("", "")
    bare = re.sub(QUOTED, "", right)
    if not left or not right or "~" in bare:
        raise InputError(
            f"The formula {show(text)} needs a response, one ~ and predictors, as in "
            "'y ~ x + z' or 'y ~ .'."
        )
    right, grouped = _split_groups(right) if "|" in bare else (right, ())
    try:
        tokens = list(tokenize(f"1 + {right}"))
        signs = " ".join(token.token for token in tokens if token.kind.value == "operator")
        if "^-" in signs or "**-" in signs:
            raise InputError("For a negative power in a formula write I(...), as in I(x^-1).")
        if "in" in signs.split():
            raise InputError("For x %in% g in a formula write x:g, or g/x to include g itself.")
        if "|" in signs:
            raise InputError(
                f"Cannot read the | in {show(text)}. Add each group term in brackets of its own, "
                "as in y ~ x + (1 | group)."
            )
        tree = tokens_to_ast(tokens, DefaultOperatorResolver())
    except FormulaicError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"Cannot read the formula {show(text)}. {reason}") from None
    return left, tree, any(_literal(token) == "." for token in tokens), grouped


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


def _joined(groups: Iterable[Iterable[Product]]) -> _Products:
    terms: _Products = {}
    for group in groups:
        term = tuple(dict.fromkeys(chain.from_iterable(group)))
        terms.setdefault(frozenset(term), term)
    return terms


class _Algebra:
    """`dot` holds the columns of `.`, and `named` collects the factors that are written out."""

    def __init__(
        self, columns: Sequence[str], labels: Collection[str], dot: list[str], dotted: bool
    ) -> None:
        self.columns, self.labels = dict.fromkeys(columns), labels
        self.dot, self.dotted = dot, dotted
        self.named: dict[Factor, None] = {}

    def check(self, factor: Factor) -> None:
        if not factor.columns:
            raise InputError(f"{show(factor.name)} uses no column of the table. Remove it.")
        require_columns(factor.columns, self.columns)

    def terms(self, node: Any) -> _Products:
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

    def _leaf(self, token: Any) -> _Products:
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

    def _single(self, factor: Factor) -> _Products:
        self.check(factor)
        self.named[factor] = None
        return {frozenset([factor]): (factor,)}

    def _sum(self, node: Any) -> _Products:
        steps = []
        while _symbol(node) in ("+", "-"):  # a loop, as a sum may have thousands of terms
            steps.append((_symbol(node) == "+", node.args[1]))
            node = node.args[0]
        terms = self.terms(node)
        these: _Products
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

    def _power(self, base: Any, exponent: Any) -> _Products:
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
