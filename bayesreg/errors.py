"""The one error and the one warning that users are meant to see."""

import json
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from pathlib import Path

# Python's own warning filters belong to the process, so one thread would silence another.
_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


class InputError(ValueError):
    """Input that cannot be used. The message names the offending value and the remedy."""


class Inaccurate(InputError):
    """An engine has failed its own check of accuracy. Another may answer."""


class BayesregWarning(UserWarning):
    """Something that changes how a result should be read. The message names the remedy."""


def warn(message: str) -> None:
    """Issue a `BayesregWarning`, attributed to the first caller outside this package."""
    if (withheld := _withheld.get()) is not None:
        withheld.append(message)
    else:
        warnings.warn(message, BayesregWarning, skip_file_prefixes=(str(Path(__file__).parent),))


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Collect our warnings, for a fold or a pass whose notes are reported once elsewhere."""
    token = _withheld.set(withheld := list[str]())
    try:
        yield withheld
    finally:
        _withheld.reset(token)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Names for a message: the first `most`, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def listed(option: str, *values: str) -> str:
    """An option that takes a list, as the user would type it."""
    return f"{option}={json.dumps(values, ensure_ascii=False)}"


def no_such_column(name: object, columns: Iterable[object]) -> InputError:
    """The error for a column that is not there, with the nearest name that is."""
    known = {str(column).casefold(): column for column in columns}
    if near := get_close_matches(str(name).casefold(), known, n=1):
        return InputError(f"The table has no column {name!r}. Did you mean {known[near[0]]!r}?")
    shown = listing(map(repr, known.values()), 20)
    return InputError(f"The table has no column {name!r}. Its columns are {shown}.")


def require_columns(wanted: Iterable[str], columns: Collection[str]) -> None:
    """Refuse the first of the wanted columns that is not there."""
    known = columns if isinstance(columns, dict) else set(columns)
    for name in wanted:
        if name not in known:
            raise no_such_column(name, columns)
