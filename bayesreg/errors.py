"""The one error and the one warning that users are meant to see."""

import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path


class InputError(ValueError):
    """Input that cannot be used. The message names the offending value and the remedy."""


class BayesregWarning(UserWarning):
    """Something that changes how a result should be read. The message names the remedy."""


def warn(message: str) -> None:
    """Issue a `BayesregWarning`, attributed to the first caller outside this package."""
    warnings.warn(message, BayesregWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def quietly() -> AbstractContextManager[object]:
    """Silence our warnings, for a fold or a pass whose notes are reported once elsewhere."""
    return warnings.catch_warnings(action="ignore", category=BayesregWarning)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Names for a message: the first `most`, and a count of the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
