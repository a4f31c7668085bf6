"""Columns that are not what they would be taken for: dates, identifiers and mistyped labels."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesreg.data.columns import Columns, Level, factorize, quoted, show
from bayesreg.data.expressions import quote
from bayesreg.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m|z|utc|[-+]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?|(?:19|20)\d\d[-/][01]\d"
    rf"|(?:\d\d?\.?[- ]?)?{_MONTH}[- ]?(?:\d\d?,? )?\d\d(?:\d\d)?)(?:[ T]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
_ROW_NUMBER = re.compile(
    r"(?i:|unnamed: \d+|_*index(_level_\d+_*)?|idx|level_0|\.\.\.1|row[ _.]?(names?|number|nr|no)?"
    r"|obs|#|no\.?|nr\.?|id|id[ _.].*|.*[ _.-]id)|.*[a-z](ID|Id)"
)
# Text with at least this many labels a row names the rows; it cannot predict another one.
_IDENTIFYING = 0.9
_FEWEST_ROWS = 4


def _holds_dates(values: pd.Series, labels: Sequence[Level]) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    if values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    sample = labels[:: max(len(labels) // 50, 1)]
    dates = sum(bool(_DATE.fullmatch(str(label).strip())) for label in sample)
    return dates > len(sample) / 2


def _holds_numbers(values: pd.Series, labels: Sequence[Level]) -> bool:
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
    return not categorical and not any(isinstance(label, str) for label in labels)


def _refuse_numbers_as_text(values: pd.Series, labels: Sequence[Level]) -> None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    if any(re.search(r"\d", str(label)) for label in labels):
        from bayesreg.data.tables.strays import explain_numbers_as_text

        if message := explain_numbers_as_text(str(values.name), values.astype("str")):
            raise InputError(message)


def identifies_rows(levels: int, rows: int) -> bool:
    return rows >= _FEWEST_ROWS and levels >= _IDENTIFYING * rows


def left_out(columns: Columns, swept: frozenset[str], *, repeated: bool) -> dict[str, str]:
    """The columns that `.` should pass over, each with the reason.

    With `repeated`, rows stand for several, so a label for every row is no identifier.
    """
    reasons = {}
    for name in swept.intersection(columns.others):
        values = columns.table[name]
        codes, labels = factorize(values)
        if not labels:
            reasons[name] = "is empty"
        elif _holds_dates(values, labels):
            reasons[name] = f"holds dates or times (write days({quote(name)}) for a trend)"
        elif _holds_numbers(values, labels) or repeated:
            continue
        elif identifies_rows(len(labels), int((codes >= 0).sum())):
            if not _ROW_NUMBER.fullmatch(name):
                _refuse_numbers_as_text(values, labels)
            reasons[name] = f"is an identifier, with {len(labels):,} different labels"
    for name in filter(_ROW_NUMBER.fullmatch, swept.intersection(columns.numeric)):
        numbers = np.asarray(columns[name])
        exported = name.startswith("Unnamed: ") or not name
        distinct = exported or identifies_rows(len(np.unique(numbers)), len(numbers))
        if distinct and (numbers % 1 == 0).all():
            reasons[name] = "is an identifier or an exported row index"
    return dict(sorted(reasons.items()))


def check_labels(values: pd.Series, labels: Sequence[Level]) -> bool:
    """Refuse a column that should not become categories. True if it holds number objects."""
    name = str(values.name)
    if _holds_numbers(values, labels):
        return True
    if _holds_dates(values, labels):
        source = quote(name)
        raise InputError(
            f"Column {show(name)} holds dates or times, such as {show(labels[0])}. Write "
            f"days({source}) for a trend, C(month({source})) for seasons, or C({source}) for a "
            "category each."
        )
    _refuse_numbers_as_text(values, labels)
    spellings: dict[str, list[Level]] = {}
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFC", str(label)).split()).casefold()
        spellings.setdefault(plain, []).append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            raise InputError(
                f"Column {show(name)} has labels that differ only in case or spacing: "
                f"{quoted(alike)}. To merge them write lower({quote(name)}), or read the file with "
                f"lowercase=[{show(name)}]; to keep them apart write C({quote(name)})."
            )
    return False
