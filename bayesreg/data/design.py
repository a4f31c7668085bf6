"""`Design`: the response and columns of one regression, and the way back to the user's units."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from html import escape
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesreg.data import assembly
from bayesreg.data.arrays import ArrayEncoder, GivenResponse
from bayesreg.data.columns import Columns, factorize, is_numeric, pick, quoted
from bayesreg.data.encoders import FormulaEncoder, learn_encoder
from bayesreg.data.formulas import Term, term_name, write_formula
from bayesreg.data.ranges import column_ranges, matrix_ranges
from bayesreg.data.replay import replay
from bayesreg.data.response import Response
from bayesreg.data.rows import Matrix, Rows
from bayesreg.data.samples import NO_ROWS, Sources, require_same_order
from bayesreg.data.scaling import Moments, Scaling, column_moments, learn_scaling
from bayesreg.display import printable
from bayesreg.errors import InputError, warn
from bayesreg.io.formats import TableFormat
from bayesreg.io.numerals import MISSING_AMONG_NUMBERS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design:
    """Make one with `from_formula` or `from_arrays`.

    basis: (n, p) columns before centring and scaling, without the intercept. The design's own copy.
    y: (n,), or (n, k) for `fit_many`. `response` says what it is.
    features: names of the p columns. They equal `coef_names` without "Intercept".
    terms: the columns of each term of the formula.
    penalized: (p,) False for columns that are not shrunk.
    shared_scales: runs of columns that are scaled by one number.
    to_coef: (1 + p, 1 + p) map from the intercept and weights of `basis` to the reported
        coefficients, dense or sparse. None for the identity.
    table: the rows and columns in use of the user's table, if there was one.
    index, positions: the label of each row, and its position in the user's table.
    dropped: the labels of the rows left out for a gap or a weight of 0.
    aliased: features that are held at 0, since the columns before them span them.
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
    notes: tuple[str, ...] = ()
    aliased: tuple[str, ...] = ()
    size: float | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False)
    streamed: ClassVar[bool] = False

    @classmethod
    def from_formula(
        cls,
        formula: str,
        table: Any,
        *,
        standardize: bool = True,
        weights: Any = None,
        counts: Any = None,
        offset: Any = None,
        unpenalized: Any = (),
        levels: Mapping[str, Sequence[Any]] | None = None,
    ) -> "Design":
        """A design such as "log(y) ~ x * group" on a pandas or Polars table, or a dict of columns.

        standardize: whether priors and penalties act on columns scaled to SD 1.
        weights, counts, offset: a column's name or an array. Weights are precisions, counts
            repeat rows, and an offset is added to the linear predictor.
        unpenalized: terms that are not shrunk.
        levels: all the levels of some categorical columns, in order, whether or not they occur.
        """
        given = {"weights": weights, "counts": counts, "offset": offset}
        made = assembly.formula_fields(
            formula, table, given, standardize=standardize, levels=levels or {}
        )
        return cls._announce(made, unpenalized)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        *,
        intercept: bool = True,
        standardize: bool = True,
        weights: Any = None,
        counts: Any = None,
        offset: Any = None,
        unpenalized: Any = (),
    ) -> "Design":
        """A design from a dense or sparse matrix, or a table of numbers. See `from_formula`.

        A matrix's columns are called x0, x1, ...; `unpenalized` takes names or positions.
        """
        given = {"weights": weights, "counts": counts, "offset": offset}
        made = assembly.array_fields(X, y, given, intercept=bool(intercept))
        return cls._announce(made | {"standardize": bool(standardize)}, unpenalized)

    @classmethod
    def _announce(cls, made: assembly.Fields, unpenalized: Any) -> "Design":
        assembly.check_names(made)
        made["penalized"] = assembly.penalized_mask(
            unpenalized, made["terms"], len(made["features"])
        )
        made["notes"] += assembly.constant_note(made)
        for note in made["notes"]:
            warn(note)
        return cls(**made)

    def new_rows(
        self, new: Any, *, labelled: bool = False, weights: Any = None, offset: Any = None
    ) -> Iterator[Rows]:
        """Encode a table, a file, a dict of columns or a matrix, in order, in one chunk or more.

        With `labelled`, `new` holds the response too, or is the pair (X, y). Weights and an offset
        that were given by name are read from `new`; a missing weight is 1.
        """
        return replay(self, new, labelled, weights, offset)

    @property
    def fixed_basis(self) -> bool:
        """Whether each row of `basis` is the same whichever other rows there are."""
        return self.encoder.fixed

    def subset(self, rows: Any) -> "Design":
        """The design of these row positions (or mask, or slice), learned from them alone.

        It keeps this design's levels and response, and warns of nothing.
        """
        rows = np.arange(self.n)[rows]
        if not rows.size:
            raise InputError("A subset needs at least one row.")
        made = self._fields() | self._take(rows)
        made |= {"positions": self.positions[rows], "response": self.response.take(rows)}
        if isinstance(self.encoder, FormulaEncoder) and not self.fixed_basis:
            made |= self._relearn(self.encoder.terms, made["table"], made["weights"], {})
        else:
            made["basis"] = self.basis[rows]
        made.update(notes=assembly.constant_note(made), dropped=NO_ROWS, size=None)
        return Design(**made)

    def held_out(self, trained: "Design", rows: Any) -> Rows:
        """These rows with their response, encoded as `trained`, a subset of this design, would."""
        rows = np.arange(self.n)[rows]
        taken = self._take(rows)
        if isinstance(trained.encoder, FormulaEncoder) and trained.encoder is not self.encoder:
            basis = trained.encoder.encode(Columns(taken["table"]))
        else:
            basis = self.basis[rows]
        return Rows(basis=basis, complete=np.ones(len(rows), dtype=bool), **taken)

    def select(self, terms: Iterable[str]) -> "Design":
        """The design of the same rows with only these terms, in this design's order."""
        wanted = set(assembly.find_terms(terms, self.terms))
        made = self._fields()
        made["aliased"] = ()
        if isinstance(self.encoder, ArrayEncoder):
            columns = [j for j, name in enumerate(self.features) if name in wanted]
            kept = self.encoder.kept or range(self.p)
            encoder = replace(self.encoder, kept=tuple(kept[j] for j in columns))
            made |= assembly.encoded_fields(encoder, self.basis[:, columns])
        else:
            chosen = [term for term in self.encoder.terms if term_name(term) in wanted]
            flags = assembly.flag_levels(chosen, self.intercept, self.table)
            made |= self._relearn(chosen, self.table, self.weights, flags)
            made["formula"] = write_formula(
                self.response.factor, chosen, self.sources.offset_terms, intercept=self.intercept
            )
        assembly.check_names(made)
        free = [name for name in made["terms"] if not self.penalized[self.terms[name]].all()]
        made["penalized"] = assembly.penalized_mask(free, made["terms"], len(made["features"]))
        return Design(**made)

    def recoded(self, *, standardize: bool) -> "Design":
        """The design of the same formula and rows, standardised or not."""
        assert isinstance(self.encoder, FormulaEncoder)
        other = replace(self, standardize=standardize)
        return replace(other, **other._relearn(self.encoder.terms, self.table, self.weights, {}))

    def with_response(self, y: Any) -> "Design":
        """The same columns, and what has been computed from them, with another response."""
        given = GivenResponse(y, self.index)
        self.require_same_order(y, "y")
        if given.gaps:
            raise InputError(f"The response has missing values in {quoted(given.gaps)}. Fill them.")
        response, y = given.learn(None)
        other = replace(self, y=y, response=response)
        vars(other).update(moments=self.moments, scaling=self.scaling)
        other.cache.update({key: self.cache[key] for key in self.cache.keys() & {"factors"}})
        return other

    def require_same_order(self, values: Any, what: str) -> None:
        """Refuse a Series that has these rows' labels in another order."""
        if self.table is not None or not isinstance(self.index, pd.RangeIndex):
            require_same_order(values, self.index, what)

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
            return column_ranges(Columns(pick(self.table, self.encoder.columns)))
        return matrix_ranges(self.basis, self.features)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Everything in the design, as JSON's types and arrays of numbers."""
        from bayesreg.data.state import write_state

        return write_state(self._fields())

    @classmethod
    def from_state(cls, state: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> "Design":
        """The inverse of `to_state`. It runs no code from its input, and checks that it fits."""
        from bayesreg.data.state import read_state

        return cls(**read_state(state, arrays))

    def _fields(self) -> assembly.Fields:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init}

    def _take(self, rows: np.ndarray) -> assembly.Fields:
        return {
            "y": self.y[rows],
            "index": self.index[rows],
            "weights": None if self.weights is None else self.weights[rows],
            "offset": None if self.offset is None else self.offset[rows],
            "table": None if self.table is None else self.table.take(rows),
        }

    def _relearn(
        self, terms: Sequence[Term], table: Any, weights: Any, levels: dict
    ) -> assembly.Fields:
        assert isinstance(self.encoder, FormulaEncoder)
        encoder, basis = learn_encoder(
            terms,
            Columns(table),
            weights,
            intercept=self.intercept,
            standardize=self.standardize,
            levels=levels | self.encoder.levels,
        )
        return assembly.encoded_fields(encoder, basis)

    def __getstate__(self) -> dict[str, Any]:
        return self._fields() | {"cache": {}}

    def _facts(self) -> list[tuple[str, str]]:
        free = [name for name, columns in self.terms.items() if not self.penalized[columns].all()]
        levels, names = self.response.levels, self.response.names
        coded = f", with {quoted(levels[1:])} as 1" if levels else ""
        scale = "standardised" if self.standardize else "not standardised"
        facts = [
            ("formula", " ".join((self.formula or "").split())),
            ("response", quoted(names or [self.response.name]) + coded),
            ("rows", f"{self.n:,}" + f" ({self.n_dropped:,} dropped)" * bool(self.n_dropped)),
            ("columns", f"{self.p:,}, {scale}, {'with an' if self.intercept else 'no'} intercept"),
            ("terms", quoted(self.terms, 12)),
            ("unpenalised", quoted(free, 12)),
            *self._row_facts(),
            *(("note", note) for note in self.notes),
        ]
        return [(key, printable(text)) for key, text in facts if text]

    def _row_facts(self) -> list[tuple[str, str]]:
        return [
            ("weights", "precisions" * (self.weights is not None)),
            ("offset", "added to the linear predictor" * (self.offset is not None)),
        ]

    def __repr__(self) -> str:
        return "\n".join(["Design", *(f"  {key:<12} {text}" for key, text in self._facts())])

    def _repr_html_(self) -> str:
        cell = '<t{0} style="text-align:left">{1}</t{0}>'.format
        rows = (
            f"<tr>{cell('h', key)}{cell('d', escape(text))}</tr>" for key, text in self._facts()
        )
        return f'<table class="tex2jax_ignore"><caption>Design</caption>{"".join(rows)}</table>'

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
