"""How to type, on the command line, the keywords that one of the library's messages names."""

import ast
import re
import shlex
from contextlib import suppress
from dataclasses import fields

from bayesreg.cli import options

_GROUPS = options.Reading, options.Shaping, options.Sampling, options.Streaming, options.Effects
_KEYWORDS = {field.name for group in _GROUPS for field in fields(group)} | {
    "engine", "family", "folds", "groups", "leave_out", "model", "original_scale", "prior", "prob",
    "repeats", "time",
}  # fmt: skip


def with_flags(message: str) -> str:
    """For example, a message that names `missing=["<5"]` ends by giving `--missing '<5'`."""
    named = (it for it in re.finditer(r"(?<![\w'])(\w+)=", message) if it[1] in _KEYWORDS)
    flags = dict.fromkeys(_flag(it[1], message[it.end() :]) for it in named)
    if " as `" in message:
        flags["put the formula in single quotes, or the shell runs what is in backticks"] = None
    return f"{message} (On the command line: {'; '.join(flags)})" if flags else message


def _flag(keyword: str, rest: str) -> str:
    """The flag, with the Python value at the start of `rest`, if there is one."""
    flag = keyword.replace("_", "-")
    ends = [it.start() for it in re.finditer(r"[,;:.]?(?: |$)|\):", rest[:300])]
    for end in ends * (not rest.startswith(" ")):
        with suppress(SyntaxError, ValueError):
            node = ast.parse(rest[:end], mode="eval").body
            if isinstance(node, ast.Call):
                text = rest[:end].replace("priors.", "").replace("families.", "").removesuffix("()")
                return f"--{flag} {shlex.quote(text.lower() if flag == 'engine' else text)}"
            if isinstance(value := ast.literal_eval(node), bool):
                return f"--{flag}" if value else f"--no-{flag}"
            values = value if isinstance(value, list) else [value]
            return " ".join(f"--{flag} {shlex.quote(str(each))}" for each in values)
    return f"--{flag}"
