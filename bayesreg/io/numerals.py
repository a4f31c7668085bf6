"""Numbers as people write them (1,234.5, 1.234,5, 1 234, −3, 5%, €7), and missing values.

One grammar serves Python's `re`, for single cells, and Arrow's RE2, for whole columns.
"""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

type Text = pa.Array | pa.ChunkedArray

MARKS = (".", ",")
_OTHER_MARK = {".": ",", ",": "."}
PADDING = " \t\r\n\u00a0\u2009\u200b\u202f\u3000\ufeff\x1a"
# Nobody names a category like this, but for the code "NA".
MISSING = frozenset(["", "NA", "N/A", "n/a", "n.a.", "N.A.", "#N/A", "#NV", "<NA>", "\\N"]) | {
    *("NaN", "nan", "-nan", "NaT", "NULL", "null", "(null)"),
}
MISSING_SIGNS = frozenset([".", "..", "...", "?", "-", "--", "–", "—", "na"])
MISSING_WORDS = frozenset(
    form
    for word in ("none", "nil", "missing", "unknown")
    for form in (word, word.upper(), word.title())
)
MISSING_AMONG_NUMBERS = (
    MISSING | MISSING_SIGNS | MISSING_WORDS | {"Na", "NAN", "Nan", "Null", "N/a"}
)
# What a number would not keep: a leading zero, or a sixteenth digit.
CODE = r"^(?:0[0-9]+(?:[.,][0-9]+)?|[0-9]{15,}[1-9]0*)$"

_SPACES = " \u00a0\u2009\u202f"
_GROUPERS = f"{_SPACES}'’"
_SYMBOL = r"%|(?:US|R|A|C)?\$|[€£¥₹₩₽₺]|(?:USD|EUR|GBP|CHF)"
_UNIT = re.compile(rf"[0-9][{_SPACES}]*((?:[^\W\d]|°)[^\d]*)$")
# Units that change a number's size, so that a cell without one is not like the rest.
_MULTIPLIERS = ("%", "k", "K", "M", "B", "bn")


def _pattern(mark: str, unit: str) -> str:
    """A whole cell with this decimal mark, perhaps with the unit, which is a pattern too."""
    group = f"[{_OTHER_MARK[mark]}{_GROUPERS}]"
    indian = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}" if mark == "." else "[0-9]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|{indian})"
    digits = f"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+−-]?[0-9]+)?"
    size, sign = f"(?:{digits}|(?i:inf(?:inity)?))", "[+−–-]"
    before = f"(?:(?:{unit})[{_SPACES}]*)?" if unit else ""
    after = f"(?:[{_SPACES}]*(?:{unit}))?" if unit else ""
    body = f"{before}{size}{after}"
    return rf"^(?:{sign}?{body}|{before}{sign}{size}|{before}\({body}\)|{size}-)$"


_ANY_NUMBER = re.compile("|".join(_pattern(mark, _SYMBOL) for mark in MARKS))


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_ANY_NUMBER.match(cell))


def is_word(cell: str) -> bool:
    """Whether the cell is neither a number nor a missing value."""
    return cell not in MISSING_AMONG_NUMBERS and not is_number(cell)


def find_unit(cells: Text, *, any_word: bool) -> str:
    """The first percent or currency sign in the cells or, if allowed, word after a number."""
    marked = pc.match_substring_regex(cells, f"[^0-9.,eE+(){_GROUPERS}−–-]")
    for cell in cells.filter(marked)[:20].to_pylist():
        if found := (any_word and _UNIT.search(cell)) or re.search(f"({_SYMBOL})", cell):
            return found[1]
    return ""


def are_numbers(cells: Text, mark: str, unit: str | None = None) -> Text:
    """Which cells are numbers with this decimal mark and unit. None allows any usual sign."""
    pattern = _SYMBOL if unit is None else re.sub(r"([\\.^$|?*+()\[\]{}])", r"\\\1", unit)
    fit = pc.match_substring_regex(cells, _pattern(mark, pattern))
    return pc.and_(fit, pc.match_substring(cells, unit)) if unit in _MULTIPLIERS else fit


def to_numbers(cells: Text, mark: str, unit: str) -> Text:
    """The values of cells that pass `are_numbers`: integers if written so, 5% as 0.05."""
    cells = pc.replace_substring(cells, unit, "") if unit else cells
    cells = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_GROUPERS}+)]", "")
    cells = pc.replace_substring_regex(cells, "[−–(]", "-")
    if pc.any(pc.ends_with(cells, "-")).as_py():
        cells = pc.replace_substring_regex(cells, "^(.+)-$", r"-\1")
    numbers = _cast_numbers(pc.replace_substring(cells, mark, "."))
    return pc.divide(numbers.cast(pa.float64(), safe=False), 100.0) if unit == "%" else numbers


def _cast_numbers(cells: Text) -> Text:
    """Integers, or else floats. Raises `pa.ArrowInvalid` unless Arrow reads every cell."""
    try:
        cells[:10].cast(pa.int64())  # a cast that fails is slow
        return cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return cells.cast(pa.float64())


def plain_numbers(text: Text) -> Text | None:
    """The values, if Arrow reads every cell and none is a code such as 007, 0x1F or 20 digits."""
    shortest, longest = pc.min_max(pc.binary_length(text)).as_py().values()
    try:
        for trial in (text[:10], text):
            numbers = _cast_numbers(trial if shortest else without(trial, MISSING)[0])
    except pa.ArrowInvalid:
        return None
    exact = longest <= 15 or (pa.types.is_integer(numbers.type) and not numbers.null_count)
    # As text, 0 and 0.5 sort before 00, and every other cell with a leading zero from there to 1.
    leading_zero = pc.any(pc.and_(pc.greater_equal(text, "00"), pc.less(text, "1"))).as_py()
    return numbers if not leading_zero and (exact or within_float(numbers)) else None


def within_float(numbers: Text) -> bool:
    """Whether the numbers are small enough for a float to hold each whole one."""
    return all(abs(end or 0) < 2**53 for end in pc.min_max(numbers).as_py().values())


def trimmed(text: Text) -> Text:
    """Labels that look alike are one, whether spaces break and accents are joined or not."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return pc.ascii_trim(text, " \t\r\n\x1a")
    levels = text.unique().drop_null()
    tidy = (
        unicodedata.normalize("NFC", cell.strip(PADDING).replace("\u00a0", " "))
        for cell in levels.to_pylist()
    )
    return pa.chunked_array([pa.array(tidy, pa.string())]).take(pc.index_in(text, levels))


def half_width(text: Text) -> Text:
    """With 1.5 for the １．５ of an East Asian keyboard. NFKC would also turn 10² into 102."""
    if first(text, "[０-９]") is None:
        return text
    narrow = str.maketrans("０１２３４５６７８９．，－＋％", "0123456789.,-+%")
    return pa.chunked_array([[cell and cell.translate(narrow) for cell in text.to_pylist()]])


def first(cells: Text, where: Text | str) -> str | None:
    """The first cell that is marked, or that matches a pattern, if there is one."""
    where = pc.match_substring_regex(cells, where) if isinstance(where, str) else where
    position = pc.index(where, True).as_py()
    return None if position < 0 else cells[position].as_py()


def first_not(cells: Text, pattern: str) -> str | None:
    """The first cell that the pattern does not match whole, if there is one."""
    return first(cells, pc.invert(pc.match_substring_regex(cells, f"^(?:{pattern})$")))


def without(cells: Text, spellings: frozenset[str] | set[str]) -> tuple[Text, set[str]]:
    """The cells with nulls for these spellings, and those of them that occur."""
    absent = pc.is_in(cells, pa.array(spellings, pa.string()))
    if not pc.any(absent).as_py():
        return cells, set()
    return pc.if_else(absent, None, cells), set(cells.filter(absent).unique().to_pylist())
