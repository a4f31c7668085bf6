"""The spellings of a missing value."""

import re
from collections.abc import Iterable


def _in_any_case(*words: str) -> frozenset[str]:
    return frozenset(form for word in words for form in (word, word.upper(), word.title()))


# Nobody names a category like this, but for "NA" and "-": see `gaps_among_labels`.
GAPS = _in_any_case("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "(null)") | {
    *("NaN", "-nan", "NaT", "#NV", "\\N", ".", "..", "...", "?", "-", "--", "–", "—"),
}
# Words that are gaps among numbers, and ordinary answers among labels.
WORDS_FOR_NOTHING = _in_any_case("none", "nil", "missing", "unknown")
GAPS_AMONG_NUMBERS = GAPS | WORDS_FOR_NOTHING

_REGION_CODE = re.compile(r"[A-Z]{2,5}")


def gaps_among_labels(labels: Iterable[str], seen_among_numbers: set[str]) -> frozenset[str]:
    """The spellings that are gaps in a column with these other labels.

    "None" is one only in a file whose numeric columns show that it writes its gaps that way.
    """
    others = set(labels)
    gaps = GAPS | (WORDS_FOR_NOTHING & seen_among_numbers)
    if "+" in others:
        gaps -= {"-", "--"}
    if others and all(map(_REGION_CODE.fullmatch, others)):
        gaps -= {"NA"}
    return gaps
