"""Priors and families from text such as "Ridge(sigma_w=HalfNormal(1))". Nothing is evaluated."""

import ast
import dataclasses
import re
from pathlib import Path
from typing import Any

from bayesreg import families, priors
from bayesreg.cli.options import EngineName, Sampling
from bayesreg.descriptions import Description
from bayesreg.errors import InputError
from bayesreg.families.base import known_families

_KINDS: dict[str, Any] = {
    name.lower(): getattr(priors, name) for name in priors.__all__ if name != "Prior"
} | {name.lower(): kind for name, kind in known_families().items()}
_OTHER_NAMES = {"grouped": "groupedridge"} | {
    alias: name.lower() for name, kind in known_families().items() for alias in kind.aliases
}


def model_keywords(
    prior: str | None,
    family: str | None,
    model: Path | None,
    engine: EngineName | None,
    sampling: Sampling,
) -> dict[str, Any]:
    """The arguments of `fit` that those options stand for."""
    if model is not None and (prior or family):
        raise InputError("--model sets its own prior and family. Leave out --prior and --family.")
    keywords = {"prior": parse_prior(prior), "family": parse_family(family), "seed": sampling.seed}
    keywords["engine"] = sampling.engine(engine, has_exact=is_exact(prior, family, model))
    return keywords | ({"model": model} if model else {})


def is_exact(prior: str | None, family: str | None, model: Path | None) -> bool:
    """Whether the exact engine takes them, given plain columns."""
    own = parse_prior(prior) or priors.Ridge(), parse_family(family) or families.Gaussian()
    return model is None and own[0].spectral and own[1].quadratic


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
        raise InputError(f"{flag} {head!r} is unknown. Give one of {_names(choices)}.")
    try:
        return _value(ast.parse(name + bracket + rest, mode="eval").body)
    except InputError as error:
        raise InputError(f"In {flag}: {error}") from None
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read {flag} {text[:200]!r}. Write it with numbers and distributions, as in "
            f'{flag} "{example}".'
        ) from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(function, arguments, keywords):
            return _described(function, arguments, keywords)
        case ast.Name() | ast.Attribute():
            return _described(node, [], [])
    return ast.literal_eval(node)


def _described(function: ast.expr, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Any:
    name = re.sub(r"^(br\.|bayesreg\.)?(priors\.|families\.|pm\.)?", "", ast.unparse(function))
    if (kind := _KINDS.get(name.lower())) is None:
        laws = {
            k: v for k, v in _KINDS.items() if not issubclass(v, priors.Prior | families.Family)
        }
        raise InputError(
            f"{name!r} is not a distribution. Give a number or one of {_names(laws)}. "
            "Names of terms go in quotes."
        )
    values = [_value(argument) for argument in arguments]
    named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
    try:
        return kind(*values, **named)
    except TypeError:
        fields = [f"{field.name}=..." for field in dataclasses.fields(kind)]
        raise InputError(
            f"the arguments do not fit {kind.__name__}({', '.join(fields)}). Give them by name."
        ) from None


def _names(kinds: dict[str, Any]) -> str:
    return ", ".join(kind.__name__ for kind in kinds.values())
