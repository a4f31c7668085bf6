"""The arithmetic inside a formula, such as `log(x + 1)`: parsed to a tree, and never executed.

A tree holds only columns, constants and calls of the functions that `evaluation` lists.
"""

import ast
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesreg.design.columns import show
from bayesreg.errors import InputError


class Factor(NamedTuple):
    """A column of the table, or (if `computed`) the text of an expression.

    meaning: the expression that it stands for, if it was saved when `name` meant another.
    """

    name: str
    computed: bool = False
    meaning: str = ""

    @property
    def tree(self) -> Node:
        return parse_expression(self.source)[1] if self.computed else Column(self.name)

    @property
    def function(self) -> str:
        """The name of its outermost call, if it is one."""
        return getattr(self.tree, "function", "")

    @property
    def columns(self) -> tuple[str, ...]:
        return columns_of(self.tree) if self.computed else (self.name,)

    @property
    def source(self) -> str:
        """As it is written in a formula."""
        return (self.meaning or self.name) if self.computed else quote(self.name)


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Call:
    """`text` names the call in messages, and keys what it learns."""

    function: str
    args: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()
    text: str = ""


type Node = Column | Call | float | str | None

QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_NAME = r"[^\W\d][\w.\u0300-\u036f]*"
_LEXEME = re.compile(
    rf"(?P<quoted>{QUOTED})|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    rf"|(?P<name>{_NAME})(?P<use>\s*\(|\s*=(?!=))?|(?P<sign>\^|&&?|\|\|?|!(?!=)|%%)"
)
_WORDS = {word: word for word in ("True", "False", "None", "and", "or", "not", "pi")}
_WORDS |= {"TRUE": "True", "FALSE": "False", "np.pi": "pi"}
# Spelt as Python's, these signs get the precedence that they have in R.
_SIGNS = {"^": "**", "&": " and ", "|": " or ", "!": " not ", "%": "%"}
_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Mod: "%",
    ast.FloorDiv: "//", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==",
    ast.NotEq: "!=", ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negative",
    ast.UAdd: "I",
}  # fmt: skip
_ALIASES = {
    "factor": "C", "as.factor": "C", "ln": "log", "absolute": "abs",
    "power": "**", "ifelse": "where", "pmin": "minimum", "pmax": "maximum",
    "asin": "arcsin", "atan": "arctan", "asinh": "arcsinh", "tolower": "lower",
}  # fmt: skip
_METHODS = {"mean": "mean", "median": "median", "std": "sd", "min": "min", "max": "max"}
_LONGEST = 2_000


def quote(name: str) -> str:
    return name if re.fullmatch(_NAME, name) and name not in _WORDS else f"`{name}`"


def as_factor(text: str) -> Factor:
    name, tree = parse_expression(text)
    return Factor(tree.name) if isinstance(tree, Column) else Factor(name, computed=True)


def columns_of(node: Node) -> tuple[str, ...]:
    if not isinstance(node, Call):
        return (node.name,) if isinstance(node, Column) else ()
    parts = (*node.args, *(value for _, value in node.keywords))
    parts = parts[:1] if node.function == "C" else parts  # the rest are its options
    return tuple(dict.fromkeys(name for part in parts for name in columns_of(part)))


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> tuple[str, Node]:
    """The expression in a standard spelling, and its tree."""
    if len(text) > _LONGEST:
        raise InputError(f"{show(text)} is longer than {_LONGEST:,} characters. Shorten it.")
    reader = _Parser()
    try:
        parsed = ast.parse(_LEXEME.sub(reader.disguise, text).strip(), mode="eval").body
        return reader.spell(parsed), reader.convert(parsed)
    except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
        raise InputError(
            f"Cannot read {show(text)} in the formula. It may hold columns, numbers, arithmetic "
            "and functions such as log(x). Put a name with spaces or signs in `backticks`."
        ) from None


class _Parser:
    """Hides names and strings from Python's parser, which would reject or normalise some."""

    def __init__(self) -> None:
        self.hidden: dict[str, tuple[str, Node]] = {}

    def disguise(self, match: re.Match[str]) -> str:
        name, use, quoted = match["name"], (match["use"] or "").strip(), match["quoted"]
        if quoted:
            inner = quoted[1:-1]
            if quoted[0] == "`":
                return self._hide(quote(inner), Column(inner))
            return self._hide(quoted if "'" in inner else f"'{inner}'", inner)
        if name in _WORDS:
            return _WORDS[name] + use
        if name:
            return self._hide(name, name if use else Column(name)) + use
        return _SIGNS[match["sign"][0]] if match["sign"] else match[0]

    def _hide(self, spelling: str, node: Node) -> str:
        self.hidden[key := f"_{len(self.hidden)}_"] = spelling, node
        return f" {key}"

    def spell(self, node: ast.expr) -> str:
        return re.sub(r"_\d+_", lambda match: self.hidden[match[0]][0], ast.unparse(node))

    def convert(self, node: ast.expr) -> Node:
        match node:
            case ast.Name(id="pi"):
                return np.pi
            case ast.Name(id=key) if key in self.hidden:
                return self.hidden[key][1]
            case ast.Constant(value=int() | float() | None as value):
                return value if value is None or abs(value) < 2**63 else float(value)
            case ast.List(elts=parts) | ast.Tuple(elts=parts):
                return Call("c", tuple(map(self.convert, parts)), (), self.spell(node))
            case ast.UnaryOp(op=sign, operand=only):
                return self._operation(node, sign, [only])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._operation(node, op, [left, right])
            case ast.BoolOp(op=word, values=parts):
                return self._operation(node, word, parts)
            case ast.Call(func=ast.Name(id=key)) if key in self.hidden:
                return self._call(node, self.hidden[key][0])
        raise SyntaxError

    def _operation(self, node: ast.expr, op: Any, parts: list[ast.expr]) -> Node:
        if type(op) not in _OPERATORS:
            raise SyntaxError
        return Call(_OPERATORS[type(op)], tuple(map(self.convert, parts)), (), self.spell(node))

    def _call(self, node: ast.Call, name: str) -> Node:
        args = tuple(map(self.convert, node.args))
        keywords = []
        for keyword in node.keywords:
            if keyword.arg not in self.hidden:
                raise SyntaxError
            value = self.convert(keyword.value)
            flags: dict[Node, Node] = {Column("T"): True, Column("F"): False}
            keywords.append((self.hidden[keyword.arg][0], flags.get(value, value)))
        name = re.sub(r"^(np|numpy|math)\.", "", name)
        owner, _, method = name.rpartition(".")
        if owner and method in _METHODS and not args:
            name, args = _METHODS[method], (Column(owner),)
        if name == "Q" and len(args) == 1 and isinstance(args[0], str):
            return Column(args[0])
        return Call(_ALIASES.get(name, name), args, tuple(keywords), self.spell(node))


def calls_in(node: Node) -> Iterator[Call]:
    if isinstance(node, Call):
        yield node
        for part in (*node.args, *dict(node.keywords).values()):
            yield from calls_in(part)


def is_logical(node: Node, flags: Container[str]) -> bool:
    """Whether the expression gives truth values. `flags` are the columns that hold them."""
    match node:
        case Column(name):
            return name in flags
        case Call("I", (inner,)):
            return is_logical(inner, flags)
    return getattr(node, "function", "") in ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not")


def text_of(node: Node) -> str:
    """The expression as a formula would have it."""
    if isinstance(node, Column):
        return quote(node.name)
    return node.text if isinstance(node, Call) else repr(node)
