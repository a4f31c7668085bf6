"""Checks of what a saved file holds. Each raises one of Python's own errors."""

from typing import Any

import numpy as np

from bayesreg.design.columns import all_finite
from bayesreg.design.expressions import Factor
from bayesreg.design.formulas import Product
from bayesreg.design.limits import MAX_BASIS, MAX_FACTORS


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} does not fit")


def read_factor(saved: list[Any]) -> Factor:
    factor = Factor(*saved)
    require([*map(type, factor)] == [str, bool, str], "a factor")
    return factor


def read_products(saved: list[Any]) -> tuple[Product, ...]:
    terms = tuple(tuple(map(read_factor, term)) for term in saved)
    require(all(0 < len(term) <= MAX_FACTORS for term in terms), "a term")
    return terms


def read_learned(saved: dict[str, Any]) -> dict[str, Any]:
    for state in saved.values():
        for value in (value for key, value in state.items() if key != "labels"):
            numbers = np.array(value, dtype=float)
            require(numbers.size <= MAX_BASIS + 2 and np.isfinite(numbers).all(), "a basis")
        require(0 <= state.get("degree", 0) <= MAX_BASIS, "a degree")
    return saved


def read_numbers(values: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    values = np.array(values, dtype=float, order="C")
    require(values.shape == shape and all_finite(values), what)
    return values
