"""Priors and families from text such as "Ridge(sigma_w=HalfNormal(1))". Nothing is evaluated."""

import ast
import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from bayesreg import families, priors
from bayesreg.descriptions import Description
from bayesreg.errors import InputError
from bayesreg.families.base import known_families

_KINDS: dict[str, Any] = {
    name.lower(): getattr(priors, name) for name in priors.__all__ if name != "Prior"
} | {name.lower(): kind for name, kind in known_families().items()}
_OTHER_NAMES = {"grouped": "groupedridge"} | {
    alias: name.lower() for name, kind in known_families().items() for alias in kind.aliases
}


def parse_prior(text: str | None) -> Any:
    return _parse(text, priors.Prior, "--prior", "Ridge(sigma_w=HalfNormal(1))")


def parse_family(text: str | None) -> Any:
    return _parse(text, families.Family, "--family", "StudentT(nu=4)")


def _parse(text: str | None, base: type[Description], flag: str, example: str) -> Any:
    if text is None:
        return None
    head, bracket, rest = text.strip().partition("(")
    name = re.sub(r"[-_ ]", "", head.rpartition(".")[2]).lower()
    choices = {key: kind for key, kind in _KINDS.items() if issubclass(kind, base)}
    if (name := _OTHER_NAMES.get(name, name)) not in choices:
        raise InputError(f"{flag} {head!r} is unknown. Give one of {_names(choices.values())}.")
    try:
        return _value(ast.parse(name + bracket + rest, mode="eval").body)
    except InputError as error:
        raise InputError(f"In {flag}: {error}") from None
    except SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError:
        raise InputError(
            f"Cannot read {flag} {text[:200]!r}. Write it with numbers and distributions, as in "
            f'{flag} "{example}".'
        ) from None


def _value(node: ast.expr) -> Any:
    """A literal, or the description that a name or a call stands for."""
    call = ast.Call(node, [], []) if isinstance(node, ast.Name | ast.Attribute) else node
    if not isinstance(call, ast.Call):
        return ast.literal_eval(node)
    name = re.sub(r"^(br\.|bayesreg\.)?(priors\.|families\.|pm\.)?", "", ast.unparse(call.func))
    if (kind := _KINDS.get(name.lower())) is None:
        known = (it for it in _KINDS.values() if not issubclass(it, priors.Prior | families.Family))
        raise InputError(
            f"{name!r} is not a distribution. Give a number or one of {_names(known)}. "
            "Names of terms go in quotes."
        )
    values = [_value(argument) for argument in call.args]
    named = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    try:
        return kind(*values, **named)
    except TypeError:
        fields = ", ".join(f"{field.name}=..." for field in dataclasses.fields(kind))
        raise InputError(
            f"the arguments do not fit {kind.__name__}({fields}). Give them by name."
        ) from None


def _names(kinds: Iterable[type]) -> str:
    return ", ".join(kind.__name__ for kind in kinds)
