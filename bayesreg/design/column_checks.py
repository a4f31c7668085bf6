"""Columns that are not what they would be taken for: dates, identifiers and mistyped labels."""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayesreg.design.columns import Columns, Level, factorize, is_numeric, quoted, show
from bayesreg.design.expressions import quote
from bayesreg.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m|z|utc|[-+]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?|(?:19|20)\d\d[-/][01]\d"
    rf"|(?:\d\d?\.?[- ]?)?{_MONTH}[- ]?(?:\d\d?,? )?\d\d(?:\d\d)?)(?:[ T]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
_ID = r"(?i:id|id[ _.].*|.*[ _.-]id)|.*[a-z](?:ID|Id)"
_ID_OR_ROW_NUMBER = re.compile(
    rf"{_ID}|(?i:|unnamed: \d+|_*index(_level_\d+_*)?|idx|level_0|\.\.\.1"
    r"|row[ _.]?(names?|number|nr|no)?|obs|#|no\.?|nr\.?)"
)
_FEW_LEVELS = 12
# Terminal colours, and the HTML or Markdown around a whole label.
_MARKUP = re.compile(r"\x1b\[[0-9;]*m|^<(\w+)[^>]*>(.+)</\1>$|^(\*\*|__|`)(.+)\3$")


def _holds_dates(values: pd.Series) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    if values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    if is_numeric(values.dtype):
        return False
    cells = values.dropna()
    sample = [cell for cell in cells.iloc[:: max(len(cells) // 50, 1)].tolist() if cell != ""]
    dates = sum(bool(_DATE.fullmatch(str(label).strip())) for label in sample)
    return dates > len(sample) / 2


def _holds_numbers(values: pd.Series, labels: Sequence[Level]) -> bool:
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
    return not categorical and not any(isinstance(label, str) for label in labels)


def _refuse_numbers_as_text(values: pd.Series, labels: Sequence[Level]) -> None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    if any(re.search(r"\d", str(label)) for label in labels):
        from bayesreg.io.non_numeric import explain_numbers_as_text

        if message := explain_numbers_as_text(str(values.name), values.astype("str")):
            raise InputError(message)


def identifies_rows(levels: int, rows: float) -> bool:
    """Whether most rows have a label of their own, which says nothing about any other row."""
    return (rows >= 4 and levels >= 0.9 * rows) or levels > max(50, 0.6 * rows)


def named_like_identifiers(names: Iterable[str]) -> list[str]:
    return list(filter(_ID_OR_ROW_NUMBER.fullmatch, names))


def _numbers_rows(name: str, values: pd.Series) -> bool:
    """Such names as "No", "obs" and "index" are also given to measurements."""
    if re.fullmatch(_ID, name):
        return True
    numbers = values.dropna().to_numpy(dtype=float)
    steps = np.diff(numbers if re.match("(?i)n[or]|obs", name) else np.sort(numbers))
    return name != "NO" and np.mean(steps == 1) > 0.5


def left_out(
    columns: Columns, implied: frozenset[str], counts: np.ndarray | None
) -> dict[str, str]:
    """The columns that `.` should pass over, each with the reason."""
    reasons = {}
    named = named_like_identifiers(implied.intersection(columns.numeric))
    for name in sorted([*implied.intersection(columns.others), *named]):
        values = columns.table[name]
        if _holds_dates(values):
            reasons[name] = f"holds dates or times (write days({quote(name)}) for a trend)"
            continue
        codes, labels = factorize(values)
        rows = np.nansum((codes >= 0) * (1 if counts is None else counts))
        identifier = identifies_rows(len(labels), rows) or (
            len(labels) > _FEW_LEVELS and re.fullmatch(_ID, name)
        )
        if not labels:
            reasons[name] = "is empty"
        elif _holds_numbers(values, labels):
            exported = name.startswith("Unnamed: ") or not name
            whole = (np.array(labels, dtype=float) % 1 == 0).all()
            hinted = _ID_OR_ROW_NUMBER.fullmatch(name)
            if whole and hinted and (exported or (identifier and _numbers_rows(name, values))):
                reasons[name] = "is an identifier or an exported row index"
        elif identifier:
            if not _ID_OR_ROW_NUMBER.fullmatch(name):
                _refuse_numbers_as_text(values, labels)
            reasons[name] = f"is an identifier, with {len(labels):,} different labels"
    return reasons


def categories(values: pd.Series, *, asked: bool) -> tuple[np.ndarray, list[Level]] | None:
    """As `factorize`, or None for a column of Python numbers.

    Unless the formula `asked` for categories, it refuses a column that was not meant as such.
    """
    if asked:
        return factorize(values)
    name = str(values.name)
    if _holds_dates(values):
        source = quote(name)
        raise InputError(
            f"Column {show(name)} holds dates or times, such as {show(values.iloc[0])}. Write "
            f"days({source}) for a trend, C(month({source})) for seasons, or C({source}) for a "
            "category each."
        )
    codes, labels = factorize(values)
    if _holds_numbers(values, labels):
        return None
    _refuse_numbers_as_text(values, labels)
    refuse_lookalikes(name, labels)
    return codes, labels


def refuse_lookalikes(name: str, labels: Sequence[Level]) -> None:
    spellings: dict[str, list[Level]] = {}
    for label in labels:
        bare = _MARKUP.sub(r"\2\4", html.unescape(str(label)).strip())
        plain = " ".join(unicodedata.normalize("NFKC", bare).split()).casefold()
        spellings.setdefault(plain.removesuffix("."), []).append(label)
    for alike in spellings.values():
        if len(alike) == 1:
            continue
        how, merge = "in a full stop, markup or the form of a character", "correct the table"
        if len({" ".join(str(label).split()).casefold() for label in alike}) == 1:
            how = "in case or spacing"
            merge = f"write lower({quote(name)}), or read the file with lowercase=[{show(name)}]"
        raise InputError(
            f"Column {show(name)} has labels that differ only {how}: {quoted(alike)}. "
            f"To merge them {merge}; to keep them apart write C({quote(name)})."
        )
