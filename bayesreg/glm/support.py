"""Checks of a response against the values that its family can produce."""

import numpy as np

from bayesreg.data.design import Design
from bayesreg.errors import InputError
from bayesreg.families import Bernoulli, Family


def check_support(y: np.ndarray, family: Family, labels: object) -> None:
    """Refuse values that the family cannot produce. `labels` names the rows."""
    if "sigma_eps" in family.parameters:
        return
    binary = isinstance(family, Bernoulli)
    bad = np.flatnonzero((y != 0) & (y != 1) if binary else (y < 0) | (y != np.floor(y)))
    if len(bad):
        remedy = (
            "0 and 1, or two labels. For grouped trials, give a row to each outcome with counts="
            if binary
            else "whole numbers from 0 up. For a rate, give the count and a log exposure as offset="
        )
        raise InputError(
            f"The response is {y[bad[0]]:g} in row {np.asarray(labels)[bad[0]]}, but "
            f"{type(family).__name__} needs {remedy}."
        )


def check_discrete(design: Design, family: Family) -> None:
    """Refuse a design that a family with no noise scale cannot be fitted to."""
    y, kind = design.y, type(family).__name__
    check_support(y, family, design.index)
    if design.weights is not None:
        raise InputError(
            f"weights= are precisions, which {kind} does not have. "
            "Use counts= for repeated rows, or offset= for exposure."
        )
    if not y.any() or (isinstance(family, Bernoulli) and y.all()):
        raise InputError(
            f"The response is {y[0]:g} in every row, so {kind} has nothing to learn from. "
            "Check the response, or add rows with another outcome."
        )
