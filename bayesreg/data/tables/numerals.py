"""Numbers as people write them: 1,234.5, 1.234,5, 1 234, (12), −3, 5%, €7.

One grammar serves Python's `re`, for single cells, and Arrow's RE2, for whole columns.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")

_SPACES = " \u00a0\u2009\u202f"
_GROUPERS = f"{_SPACES}'’"
_MINUSES = "−–-"
_SYMBOL = r"%|(?:US|R|A|C)?\$|[€£¥₹₩₽₺]|(?:USD|EUR|GBP|CHF)"
_FIND_SYMBOL = re.compile(f"({_SYMBOL})")
_FIND_UNIT = re.compile(rf"[0-9][{_SPACES}]*((?:[^\W\d]|°)[^\d]*)$")
# Units that change a number's size, so that a cell without one is not like the rest.
_MULTIPLIERS = ("%", "k", "K", "M", "B", "bn")
_ZERO_PADDED = r"^0[0-9]+$"


@lru_cache(maxsize=256)
def _pattern(mark: str, unit: str) -> str:
    """A whole cell with this decimal mark, perhaps with the unit, which is a pattern too."""
    group = f"[{_other(mark)}{_GROUPERS}]"
    indian = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}" if mark == "." else "[0-9]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|{indian})"
    size = (
        f"(?:(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+−-]?[0-9]+)?|(?i:inf(?:inity)?))"
    )
    before = f"(?:(?:{unit})[{_SPACES}]*)?" if unit else ""
    after = f"(?:[{_SPACES}]*(?:{unit}))?" if unit else ""
    sign = f"[+{_MINUSES}]"
    forms = (
        f"{sign}?{before}{size}{after}",
        f"{before}{sign}{size}",
        f"{size}-",
        rf"{before}\({before}{size}{after}\)",
    )
    return f"^(?:{'|'.join(forms)})$"


def _other(mark: str) -> str:
    return "," if mark == "." else "."


_MATCHERS = {mark: re.compile(_pattern(mark, _SYMBOL)).match for mark in MARKS}


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_MATCHERS["."](cell) or _MATCHERS[","](cell))


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks proved by the first telling cell with a point, and that with a comma."""
    cells = list(cells)
    shown = set()
    for character in MARKS:
        for cell in cells:
            if character in cell:
                fitting = [mark for mark in MARKS if _MATCHERS[mark](cell)]
                if len(fitting) == 1:
                    shown.add(fitting[0])
                    break
    return shown


def find_unit(cells: pa.Array, *, any_word: bool) -> str:
    """The first percent or currency sign in the cells or, if allowed, word after a number."""
    bare = pc.match_substring_regex(cells, f"^[0-9.,eE+(){_GROUPERS}{_MINUSES}]*$")
    for cell in cells.filter(pc.invert(bare))[:20].to_pylist():
        if found := (any_word and _FIND_UNIT.search(cell)) or _FIND_SYMBOL.search(cell):
            return found[1]
    return ""


def are_numbers(cells: pa.Array, mark: str, unit: str | None = None) -> pa.Array:
    """Which cells are numbers with this decimal mark and unit. None allows any usual sign."""
    pattern = _SYMBOL if unit is None else re.sub(r"([\\.^$|?*+()\[\]{}])", r"\\\1", unit)
    fit = pc.match_substring_regex(cells, _pattern(mark, pattern))
    return pc.and_(fit, pc.match_substring(cells, unit)) if unit in _MULTIPLIERS else fit


def are_codes(cells: pa.Array) -> pa.Array:
    """Which cells are digits with a leading zero, which a number would lose."""
    return pc.match_substring_regex(cells, _ZERO_PADDED)


def have_marks(cells: pa.Array) -> pa.Array:
    """Which cells hold a point or a comma."""
    return pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ","))


def to_numbers(cells: pa.ChunkedArray, mark: str, unit: str) -> pa.ChunkedArray:
    """The values of cells that pass `are_numbers`: integers if written so, 5% as 0.05."""
    if unit:
        cells = pc.replace_substring(cells, unit, "")
    if not pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py():
        cells = pc.replace_substring_regex(cells, f"[{_other(mark)}{_GROUPERS}+)]", "")
        cells = pc.replace_substring_regex(cells, "[−–(]", "-")
        if pc.any(pc.ends_with(cells, "-")).as_py():
            cells = pc.replace_substring_regex(cells, "^(.+)-$", r"-\1")
        cells = pc.replace_substring(cells, mark, ".")
    try:
        numbers = cells.cast(pa.int64())
    except pa.ArrowInvalid:
        numbers = cells.cast(pa.float64())
    return pc.divide(numbers.cast(pa.float64(), safe=False), 100.0) if unit == "%" else numbers


def first(cells: pa.Array, where: pa.Array) -> str | None:
    """The first of the cells that are marked, if any is."""
    position = pc.index(where, True).as_py()
    return None if position < 0 else cells[position].as_py()
