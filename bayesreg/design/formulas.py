"""From the text of a formula to its terms.

formulaic parses. The algebra of terms is done here, in time linear in their number, and refuses
what would otherwise quietly mean something else (`x/z`, `a - b`, `2*x`).
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, combinations, pairwise
from math import comb
from typing import Any

from bayesreg.design.columns import show
from bayesreg.design.expressions import QUOTED, Call, Factor, as_factor, calls_in, quote, text_of
from bayesreg.design.limits import MAX_FACTORS, MAX_TERMS
from bayesreg.errors import InputError, require_columns

type Product = tuple[Factor, ...]
type _Products = dict[frozenset[Factor], Product]

_INTERCEPT: frozenset[Factor] = frozenset()


@dataclass(frozen=True)
class Formula:
    """`terms` come in order of degree. `swept` holds the columns that only `.` brought in.

    penalized: the text of each smooth and group term, with the columns that it reads.
    trials: for a response `cbind(successes, failures)`, their sum.
    """

    response: Factor
    terms: tuple[Product, ...]
    intercept: bool
    offsets: tuple[Factor, ...]
    swept: frozenset[str]
    penalized: Mapping[str, Sequence[str]] = field(default_factory=dict)
    trials: Factor | None = None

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


def without_margins(terms: Sequence[Product], intercept: bool) -> list[Factor]:
    """The factors of some term that the model does not also have without them."""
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
    response, trials = Factor(left) if left in columns else as_factor(left), None
    match response.tree:
        case Call("cbind", (hits, misses)):
            response, both = as_factor(text_of(hits)), f"{text_of(hits)} + ({text_of(misses)})"
            match misses:
                case Call("-", (total, taken)) if taken == hits:
                    both = text_of(total)
            trials = as_factor(both)
        case Call("+" | "cbind", parts) if len(response.columns) == len(parts) > 1:
            raise InputError(
                f"A formula has one response, not {show(left)}. Write I(a + b) for a sum; for "
                "several responses use `Design.from_arrays` and `fit_many`."
            )
    penalized: dict[str, Sequence[str]] = {}
    reserved = {*reserved, *response.columns, *(trials.columns if trials else ())}
    for source in grouped:
        slopes, _, groupings = read_groups(source, columns)
        penalized[source] = columns_in([*slopes.terms, *groupings])
        reserved.update(columns_in(groupings))
    algebra = _Algebra(columns, labels, reserved, dotted)
    algebra.check(response)
    require_columns(trials.columns if trials else (), columns)
    found = algebra.terms(tree)
    smooths = [it for it in algebra.named if getattr(it.tree, "function", "") in ("s", "te")]
    for factor in reversed(smooths):
        if found.pop(frozenset([factor]), None):
            penalized = {factor.name: factor.columns} | penalized
        if any(factor in term for term in found):
            raise InputError(
                f"{show(factor.name)} cannot be in an interaction. For a curve a level write "
                "s(x, by=g), and for a surface te(x, z)."
            )
    for source, read in penalized.items():
        if len(response.columns) == 1 and response.columns[0] in read:
            raise InputError(f"The response is also among the predictors, in {show(source)}.")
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
    if dotted:
        inputs = [as_factor(text_of(arg)) for it in smooths for arg in getattr(it.tree, "args", ())]
        spoken_for = {Factor(name) for name in columns_in([(*offsets, *inputs)])} - {*algebra.named}
        terms = [term for term in terms if spoken_for.isdisjoint(term)]
    for factor in without_margins(terms, intercept):
        for call in calls_in(factor.tree):
            if call.function == "cr":
                raise InputError(
                    f"{show(call.text)} needs the intercept, and in an interaction the lower-order "
                    "terms, to be patsy's spline. Add them, or write ns(...)."
                )
    swept = frozenset(algebra.dot) - {factor.name for factor in algebra.named}
    return Formula(response, tuple(terms), intercept, tuple(offsets), swept, penalized, trials)


def read_groups(source: str, columns: Sequence[str]) -> tuple[Formula, bool, list[Product]]:
    """Of a term such as `(x | a/b)`: its left side, whether that is correlated, and its groups."""
    start, end = next(it.span() for it in _outside_brackets(source[1:-1]) if "|" in it[0])
    left, right = source[1 : 1 + start], source[1 + end : -1]
    sides = []
    for text, labels in ((left, ()), (right, columns)):
        _, tree, dotted, inner = _parse(f"_ ~ {text}")
        if dotted or inner:
            raise InputError(f"Cannot read {show(source)}. Write it like (1 + x | group).")
        sides.append(_Algebra(columns, labels, set(), dotted=False).terms(tree))
    intercept = sides[0].pop(_INTERCEPT, None) is not None
    slopes = Formula(
        Factor(""), tuple(sorted(sides[0].values(), key=len)), intercept, (), frozenset()
    )
    if not (groupings := [term for term in sides[1].values() if term]):
        raise InputError(f"{show(source)} names no group. Write it like (1 + x | group).")
    return slopes, end - start == 1, groupings


def _outside_brackets(text: str) -> list[re.Match[str]]:
    """The signs +, -, | and || that are in no bracket and no quotation."""
    depth, found = 0, []
    for match in re.finditer(rf"{QUOTED}|[-+()]|\|\|?", text):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth == 0 and match[0][0] in "+-|":
            found.append(match)
    return found


def _split_groups(right: str) -> tuple[str, tuple[str, ...]]:
    """The right side without its group terms, and those."""
    starts = [0, *(match.start() for match in _outside_brackets(right)), len(right)]
    rest, grouped = "", []
    for start, end in pairwise(starts):
        term = right[start:end].strip().removeprefix("+").strip()
        bars = [it for it in _outside_brackets(term[1:-1]) if "|" in it[0]]
        if term.startswith("(") and term.endswith(")") and len(bars) == 1:
            left, after = term[1 : 1 + bars[0].start()], term[1 + bars[0].end() : -1]
            grouped.append(f"({left.strip()} {bars[0][0]} {after.strip()})")
        else:
            rest += right[start:end]
    return rest.strip().removeprefix("+") or "1", tuple(grouped)


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[str, Any, bool, tuple[str, ...]]:
    """The left side, the right side's syntax tree, whether that has a `.`, and its group terms."""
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
