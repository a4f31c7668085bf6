"""Column names: made from a header row, and looked up."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from bayesreg.errors import InputError, listing


def column_names(header: Sequence[str]) -> list[str]:
    """Distinct names with single spaces. A blank one is named for its position, as in pandas.

    Every copy of a repeated name is numbered, so that no formula picks one of them unawares.
    """
    names = [
        " ".join(unicodedata.normalize("NFC", cell).split()) or f"Unnamed: {position}"
        for position, cell in enumerate(header)
    ]
    counts = Counter(names)
    last: Counter[str] = Counter()
    for position, name in enumerate(names):
        while counts[name] > 1 and names[position] in counts:
            last[name] += 1
            names[position] = f"{name}_{last[name]}"
    return names


def no_such_column(name: object, columns: Iterable[object]) -> InputError:
    """The error for a column that is not there, with the nearest name that is."""
    known = {str(column).casefold(): column for column in columns}
    if near := difflib.get_close_matches(str(name).casefold(), known, n=1):
        return InputError(f"The table has no column {name!r}. Did you mean {known[near[0]]!r}?")
    shown = listing(map(repr, known.values()), 20)
    return InputError(f"The table has no column {name!r}. Its columns are {shown}.")


def require_columns(wanted: Iterable[str], columns: Sequence[str]) -> None:
    """Refuse the first of the wanted columns that is not there."""
    known = set(columns)
    for name in wanted:
        if name not in known:
            raise no_such_column(name, columns)
