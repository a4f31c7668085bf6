"""The one error and the one warning that users are meant to see."""

import warnings
from pathlib import Path


class InputError(ValueError):
    """Input that cannot be used. The message names the offending value and the remedy."""


class BayesregWarning(UserWarning):
    """Something that changes how a result should be read. The message names the remedy."""


def warn(message: str) -> None:
    """Issue a `BayesregWarning`, attributed to the first caller outside this package."""
    warnings.warn(message, BayesregWarning, skip_file_prefixes=(str(Path(__file__).parent),))
