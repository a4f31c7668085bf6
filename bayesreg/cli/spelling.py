"""The library's messages, with Python's keywords spelt as the command line's flags."""

import ast
import re
import shlex

_FLAGS = (
    "chains|counts|decimal|draws|encoding|engine|family|folds|footer|groups|header|levels|"
    "lowercase|missing|model|numeric|offset|original_scale|prior|prob|quote|refits|repeats|"
    "scheduler|seed|separator|sheet|short_rows|skip|standardize|target_accept|text|"
    "thousands|time|tune|unpenalized|weights"
)
_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_CALL = r"[A-Za-z]\w*\((?:[^()]|\([^()]*\))*\)"
_VALUE = rf"{_STRING}|\[(?:{_STRING}|[^\]\"'])*\]|(?:priors\.|families\.)?{_CALL}|-?\w+(?:\.\d+)?"
# Quoted names and calls come first, so that a keyword inside one of them is left as it is.
_PIECES = re.compile(
    rf"(?P<kept>(?<!\w){_STRING})"
    rf"|\b(?:NUTS|Exact|Engine)\((?P<settings>\w+=[^()]*)\)"
    rf"|\b(?P<flag>{_FLAGS})=(?P<value>{_VALUE})?"
    rf"|\b(?:priors\.|families\.)?(?P<call>{_CALL})"
    r"|\b(?:priors|families)\.(?=[A-Z])"
)
_PHRASES = {
    "draws and tune in NUTS()": "--draws and --tune",
    "draws in NUTS()": "--draws",
    "Convert it with pandas.to_numeric, or read": "Read",
    "ridge(penalty=0)": "least squares",
}


def respell(message: str) -> str:
    """For example, `missing=["<5"]` becomes `--missing '<5'`."""
    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    return _PIECES.sub(_respell_piece, message)


def _respell_piece(piece: re.Match[str]) -> str:
    if piece["settings"]:
        return " ".join(respell(setting) for setting in piece["settings"].split(", "))
    if not piece["flag"]:
        return piece["kept"] or piece["call"] or ""
    flag, text = piece["flag"].replace("_", "-"), piece["value"]
    if text is None:
        return f"--{flag}"
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        value = re.sub(r"\b(priors|families)\.", "", text)
        value = value.removesuffix("()").lower() if flag == "engine" else value
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(each))}" for each in values)
