"""`Encoded`: a table as the columns of a regression, and the way back to the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesreg.design.arrays import ArrayEncoder, matrix_gaps
from bayesreg.design.columns import Columns, factorize, is_numeric, pick
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.origins import from_origins
from bayesreg.design.ranges import column_ranges, matrix_ranges
from bayesreg.design.response import Response
from bayesreg.design.rows import Matrix, Rows, TermRows
from bayesreg.design.samples import Sources
from bayesreg.design.scaling import Moments, Scaling, column_moments, learn_scaling
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.groups import Groups
from bayesreg.design.terms.smooths import Smooth
from bayesreg.errors import InputError
from bayesreg.io.formats import TableFormat
from bayesreg.io.numerals import MISSING_AMONG_NUMBERS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Encoded:
    """The fields of a `Design`, and all that follows from them.

    basis: (n, p) columns before centring and scaling, without the intercept. The design's own copy.
    y: (n,), or (n, k) for `fit_many`. `response` says what it is.
    features: names of the p columns. They equal `coef_names` without "Intercept".
    terms: the columns of each term of the formula.
    penalized: (p,) False for columns that are not shrunk.
    shared_scales: runs of columns that are scaled by one number.
    to_coef: (1 + p, 1 + p) map from the intercept and weights of `basis` to the reported
        coefficients, dense or sparse. None for the identity.
    table: the rows and columns in use of the user's table, if there was one.
    whole_table: the user's table itself, for columns that only a later question names. It is
        neither saved nor pickled.
    index, positions: the label of each row, and its position in the user's table.
    dropped: the labels of the rows left out for a gap or a weight of 0.
    aliased: features that are held at 0, since the columns before them span them.
    penalized_terms, term_rows: the smooth and group terms, and their columns by name.
    noise: the design of log σε on the same rows, whose variables' names have the `prefix` "noise_".
    size: the number of observations that the rows stand for, if they have fractional counts.
    """

    basis: Matrix
    y: np.ndarray
    index: pd.Index
    features: tuple[str, ...]
    terms: Mapping[str, slice]
    penalized: np.ndarray
    response: Response
    encoder: FormulaEncoder | ArrayEncoder
    sources: Sources
    positions: np.ndarray
    dropped: pd.Index
    intercept: bool = True
    standardize: bool = True
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    shared_scales: tuple[slice, ...] = ()
    to_coef: Matrix | None = None
    formula: str | None = None
    table: pd.DataFrame | None = None
    whole_table: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    aliased: tuple[str, ...] = ()
    size: float | None = None
    penalized_terms: tuple[Term, ...] = ()
    term_rows: Mapping[str, TermRows] = field(default_factory=dict)
    noise: Self | None = None
    prefix: str = ""
    cache: dict[str, Any] = field(default_factory=dict, init=False)
    streamed: ClassVar[bool] = False

    @property
    def n(self) -> int:
        return self.basis.shape[0]

    @property
    def p(self) -> int:
        return self.basis.shape[1]

    @property
    def n_dropped(self) -> int:
        return len(self.dropped)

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
        scaling = learn_scaling(
            replace(self.moments, n=self.size or self.n),
            intercept=self.intercept,
            standardize=self.standardize,
            shared=self.shared_scales,
        )
        if self.aliased:
            scaling.factor[np.isin(self.features, self.aliased)] = 0
        return scaling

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
        stacked = np.empty((1 + len(w), *w.shape[1:]))
        slopes = np.multiply(w.T, scaling.factor, out=stacked[1:].T)
        stacked[0] = intercept - (slopes @ scaling.center).T
        if self.to_coef is not None:
            stacked = (self.to_coef @ stacked.reshape(self.p + 1, -1)).reshape(stacked.shape)
        return stacked if self.intercept else stacked[1:]

    def reported(self, variables: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """`coefficients`, from variables by name whose leading axes have this shape."""
        w = variables.get(f"{self.prefix}w_std", np.zeros((*shape, 0)))
        intercept = variables.get(f"{self.prefix}intercept_std", np.zeros(shape))
        return self.coefficients(intercept, np.moveaxis(w, -1, 0))

    def encode(self, columns: Columns, *, groups: bool = True) -> Rows:
        """The predictors of complete rows."""
        if isinstance(self.encoder, FormulaEncoder):
            basis = self.encoder.encode(columns)
        else:
            basis = columns.matrix(self.features)
            matrix_gaps(basis, self.features, columns.index)
            basis = from_origins(basis, self.encoder.origins, self.features)
        terms = {it.name: it.encode(columns) for it in self._terms_in_use(groups)}
        noise = self.noise.encode(columns, groups=groups) if self.noise else None
        complete = np.ones(len(columns.index), dtype=bool)
        return Rows(basis, columns.index, complete, table=columns.table, terms=terms, noise=noise)

    def inputs(self, *, groups: bool = True) -> list[str]:
        """The columns of the table that the predictors read."""
        own = [name for term in self._terms_in_use(groups) for name in term.columns]
        of_noise = self.noise.inputs(groups=groups) if self.noise else []
        return list(dict.fromkeys([*self.encoder.columns, *own, *of_noise]))

    def _terms_in_use(self, groups: bool) -> Sequence[Term]:
        return self.penalized_terms if groups else self.smooths

    @property
    def rows(self) -> Rows:
        """The training rows."""
        complete, noise = np.ones(self.n, dtype=bool), self.noise.rows if self.noise else None
        parts = self.y, self.weights, self.offset, self.table, self.term_rows
        return Rows(self.basis, self.index, complete, *parts, noise)

    @property
    def sample(self) -> Self:
        """The design of the rows at hand: this one, unless it is streamed."""
        return self

    @property
    def smooths(self) -> list[Smooth]:
        return [term for term in self.penalized_terms if isinstance(term, Smooth)]

    @property
    def groups(self) -> list[Groups]:
        return [term for term in self.penalized_terms if isinstance(term, Groups)]

    @property
    def is_plain(self) -> bool:
        """Whether `X` is all there is: no smooth or group term, and no model for the noise."""
        return not self.penalized_terms and self.noise is None

    def require_plain(self, route: str) -> None:
        if not self.is_plain:
            raise InputError(
                f"{route} takes plain columns only, with no smooth or group term and no noise=. "
                'Use fit, or ridge(design, penalty="reml").'
            )

    @property
    def term_names(self) -> list[str]:
        """Of all the terms, as `select` takes them."""
        return [*self.terms, *dict.fromkeys(term.source for term in self.penalized_terms)]

    @property
    def shrinkable(self) -> np.ndarray:
        """(p,) True for the columns that are penalised and vary."""
        return self.penalized & ~self.scaling.constant

    @property
    def table_format(self) -> TableFormat:
        """How the table was read, and which of its columns are labels."""
        labels, levels = {}, getattr(self.encoder, "levels", {})
        for name, values in () if self.table is None else self.table.items():
            if not is_numeric(values.dtype):
                found = [*factorize(values)[1], *levels.get(name, ())]
                if all(isinstance(label, str) for label in found):
                    labels[str(name)] = sorted(MISSING_AMONG_NUMBERS.intersection(found))
        return replace(TableFormat.of(self.table), labels=labels)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each numeric column that the terms read."""
        if self.table is not None:
            slopes = [name for term in self.groups for name in term.encoder.columns]
            return column_ranges(Columns(pick(self.table, [*self.inputs(groups=False), *slopes])))
        return matrix_ranges(self.basis, self.features)
