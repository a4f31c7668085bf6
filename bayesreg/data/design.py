"""`Design`: the response and columns of one regression, and the way back to the user's units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.rows import Matrix, Rows
from bayesreg.data.scaling import Moments, Scaling, column_moments, learn_scaling


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """Make one with `from_formula` or `from_arrays`.

    basis: (n, p) columns before centring and scaling, without the intercept. The design's own copy.
    y: (n,), or (n, k) for `fit_many`.
    features: names of the p columns. They equal `coef_names` without "Intercept".
    terms: the columns of each term of the formula.
    penalized: (p,) False for columns that are not shrunk.
    shared_scales: runs of columns that are scaled by one number.
    to_coef: (1 + p, 1 + p) map from the intercept and weights of `basis` to the reported
        coefficients, dense or sparse. None for the identity.
    """

    basis: Matrix
    y: np.ndarray
    index: pd.Index
    features: tuple[str, ...]
    terms: Mapping[str, slice]
    penalized: np.ndarray
    intercept: bool = True
    standardize: bool = True
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    shared_scales: tuple[slice, ...] = ()
    to_coef: Matrix | None = None
    notes: tuple[str, ...] = ()
    cache: dict[str, Any] = field(default_factory=dict, init=False)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        intercept: bool = True,
        standardize: bool = True,
        weights: Any = None,
        offset: Any = None,
        unpenalized: Any = (),
    ) -> "Design":
        basis = np.array(X, dtype=float, order="C").reshape(len(y), -1)
        features = tuple(f"x{j}" for j in range(basis.shape[1]))
        return cls(
            basis,
            np.array(y, dtype=float),
            pd.RangeIndex(len(y)),
            features,
            {name: slice(j, j + 1) for j, name in enumerate(features)},
            np.array([name not in unpenalized for name in features], dtype=bool),
            intercept,
            standardize,
            None if weights is None else np.array(weights, dtype=float),
            None if offset is None else np.array(offset, dtype=float),
        )

    def new_rows(self, new: Any, *, labelled: bool = False) -> Iterator[Rows]:
        basis = np.asarray(new, dtype=float).reshape(len(new), -1)
        yield Rows(basis, pd.RangeIndex(len(basis)), np.ones(len(basis), dtype=bool))

    @property
    def n(self) -> int:
        return self.basis.shape[0]

    @property
    def p(self) -> int:
        return self.basis.shape[1]

    @property
    def coef_names(self) -> tuple[str, ...]:
        return ("Intercept",) * self.intercept + self.features

    @cached_property
    def moments(self) -> Moments:
        return column_moments(
            self.basis, self.weights, intercept=self.intercept, products=self.p < self.n
        )

    @cached_property
    def scaling(self) -> Scaling:
        return learn_scaling(
            self.moments,
            intercept=self.intercept,
            standardize=self.standardize,
            shared=self.shared_scales,
        )

    @cached_property
    def X(self) -> np.ndarray:
        """The prepared (n, p) columns, on which priors and penalties act. Dense."""
        return self.scaling.apply(self.basis)

    @property
    def coords(self) -> dict[str, Any]:
        """Coordinates for a PyMC model: "obs", "feature" (columns of `X`) and "term"."""
        return {"obs": self.index, "feature": list(self.features), "term": list(self.features)}

    def coefficients(self, intercept: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The reported coefficients, from the intercept and weights of `X`.

        `intercept` has shape (...) and `w` (p, ...); the result is (len(coef_names), ...).
        """
        scaling = self.scaling
        slopes = (w.T * scaling.factor).T
        stacked = np.concatenate([[intercept - scaling.center @ slopes], slopes])
        if self.to_coef is not None:
            stacked = self.to_coef @ stacked
        return stacked if self.intercept else stacked[1:]
