"""`Design`: the response and columns of one regression, and the designs made from it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesreg.design import assembly, new_rows, views
from bayesreg.design.arrays import ArrayEncoder, learn_responses, response_columns
from bayesreg.design.columns import Columns, factorize, is_numeric, pick, quoted
from bayesreg.design.encoders import FormulaEncoder, flag_levels
from bayesreg.design.formulas import term_name, write_formula
from bayesreg.design.ranges import Ranges, column_ranges, matrix_ranges
from bayesreg.design.response import Response
from bayesreg.design.rows import Matrix, Rows, TermRows
from bayesreg.design.samples import NO_ROWS, Sources, require_same_order
from bayesreg.design.scaling import Moments, Scaling, column_moments, learn_scaling
from bayesreg.design.state import read_state, write_state
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.groups import Groups
from bayesreg.design.terms.smooths import Smooth
from bayesreg.errors import InputError, warn
from bayesreg.io.formats import TableFormat
from bayesreg.io.numerals import MISSING_AMONG_NUMBERS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design:
    """The response and columns of one regression. Make one with `from_formula` or `from_arrays`.

    basis: (n, p) columns before centring and scaling, without the intercept. The design's own copy.
    y: (n,), or (n, k) for `fit_many`. `response` says what it is.
    features: names of the p columns. They equal `coef_names` without "Intercept".
    terms: the columns of each term of the formula.
    penalized: (p,) False for columns that are not shrunk.
    shared_scales: runs of columns that are scaled by one number.
    to_coef: (1 + p, 1 + p) map from the intercept and coefficients of `basis` to the reported
        coefficients, dense or sparse. None for the identity.
    table: the rows and columns in use of the user's table, if there was one.
    whole_table: the user's table itself, for columns that only a later question names. It is
        neither saved nor pickled.
    index, positions: the label of each row, and its position in the user's table.
    dropped: the labels of the rows left out for a missing value, or a weight or count of 0.
    aliased: features that are held at 0, since the columns before them span them.
    penalized_terms, term_rows: the smooth and group terms, and their columns by name.
    noise: the design of log σε on the same rows, whose variables' names have the `prefix` "noise_".
    size: the number of observations that the rows stand for, if they have fractional counts.
    original: the design that `with_response` made this one from, whose computations are reused.
    """

    basis: Matrix
    y: np.ndarray
    index: pd.Index
    features: tuple[str, ...]
    terms: Mapping[str, slice]
    penalized: np.ndarray
    response: Response
    encoder: FormulaEncoder | ArrayEncoder
    positions: np.ndarray
    dropped: pd.Index
    sources: Sources = field(default_factory=Sources)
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
    noise: Design | None = None
    prefix: str = ""
    same_columns: InitVar[Design | None] = None
    original: Design | None = field(default=None, init=False)
    streamed: ClassVar[bool] = False

    def __post_init__(self, same_columns: Design | None) -> None:
        # `replace` leaves this field out, so a design with other columns never inherits it.
        object.__setattr__(self, "original", same_columns)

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
        noise: str | None = None,
    ) -> Design:
        """A design such as "log(y) ~ x * group" on a pandas or Polars table, or a dict of columns.

        standardize: whether priors and penalties act on columns scaled to SD 1.
        weights, counts, offset: a column's name or an array. Weights are precisions, counts
            repeat rows, and an offset is added to the linear predictor.
        unpenalized: terms that are not shrunk.
        levels: all the levels of some categorical columns, in order, whether or not they occur.
        noise: terms on which log σε depends, such as "~ s(x)".
        """
        given = {"weights": weights, "counts": counts, "offset": offset}
        made, *of_noise = assembly.formula_fields(
            formula, table, given, standardize=standardize, levels=levels or {}, noise=noise
        )
        for own in of_noise:
            if own["features"] or own["penalized_terms"]:
                made["noise"] = cls._announce(own, ())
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
    ) -> Design:
        """A design from a dense or sparse matrix, or a table of numbers. See `from_formula`.

        A matrix's columns are called x0, x1, ...; `unpenalized` takes names or positions.
        """
        given = {"weights": weights, "counts": counts, "offset": offset}
        made = assembly.array_fields(X, y, given, intercept=bool(intercept))
        return cls._announce(made | {"standardize": bool(standardize)}, unpenalized)

    @classmethod
    def _announce(cls, made: assembly.Fields, unpenalized: Any) -> Design:
        assembly.check_names(made)
        penalized = assembly.penalized_mask(unpenalized, made["terms"], len(made["features"]))
        made["notes"] += assembly.constant_note(made)
        for note in made["notes"]:
            warn(note)
        return cls(**made, penalized=penalized)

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
        return ("Intercept", *self.features) if self.intercept else self.features

    @property
    def coords(self) -> dict[str, Any]:
        """Coordinates for a PyMC model: "obs", "feature" (columns of `X`) and "term"."""
        return {"obs": self.index, "feature": list(self.features), "term": list(self.features)}

    @property
    def term_names(self) -> list[str]:
        """Of all the terms, as `select` takes them."""
        return [*self.terms, *dict.fromkeys(term.source for term in self.penalized_terms)]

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
    def sample(self) -> Self:
        """The design of the rows at hand: this one, unless it is streamed."""
        return self

    @cached_property
    def moments(self) -> Moments:
        if self.original:
            return self.original.moments
        return column_moments(
            self.basis, self.weights, intercept=self.intercept, products=self.p < self.n
        )

    @cached_property
    def scaling(self) -> Scaling:
        if self.original:
            return self.original.scaling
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
    def shrinkable(self) -> np.ndarray:
        """(p,) True for the columns that are penalised and vary."""
        return self.penalized & ~self.scaling.constant

    def coefficients(self, intercept: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The reported coefficients, from the intercept and the coefficients of `X`.

        `intercept` has shape (...) and `w` (p, ...); the result is (len(coef_names), ...).
        """
        stacked = np.empty((1 + len(w), *w.shape[1:]))
        slopes = np.multiply(w.T, self.scaling.factor, out=stacked[1:].T)
        stacked[0] = intercept - (slopes @ self.scaling.center).T
        if self.to_coef is not None:
            stacked = (self.to_coef @ stacked.reshape(self.p + 1, -1)).reshape(stacked.shape)
        return stacked if self.intercept else stacked[1:]

    def reported(self, variables: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """`coefficients`, from variables by name whose leading axes have this shape."""
        w = variables.get(f"{self.prefix}w_std", np.zeros((*shape, 0)))
        intercept = variables.get(f"{self.prefix}intercept_std", np.zeros(shape))
        return self.coefficients(intercept, np.moveaxis(w, -1, 0))

    @property
    def rows(self) -> Rows:
        """The training rows."""
        complete, noise = np.ones(self.n, dtype=bool), self.noise.rows if self.noise else None
        parts = self.y, self.weights, self.offset, self.term_rows, noise
        return Rows(self.basis, self.index, complete, *parts)

    def new_rows(self, new: Any, **options: Any) -> Iterator[Rows]:
        """Encode a table, a file, a dict of columns or a matrix, in order, in one chunk or more.

        labelled: whether `new` holds the response too, or is the pair (X, y). Its rows are
            then repeated, if it has the column that the design's counts were.
        weights, offset: by default, the columns that the design's were. A missing weight is 1.
        groups: False leaves out the group terms.
        """
        return new_rows.encode_in_chunks(self, new, **options)

    def encode(self, columns: Columns, *, groups: bool = True) -> Rows:
        """The predictors of complete rows."""
        basis, complete = self.encoder.encode(columns), np.ones(len(columns.index), dtype=bool)
        terms = self.penalized_terms if groups else self.smooths
        term_rows = {term.name: term.encode(columns) for term in terms}
        noise = self.noise.encode(columns, groups=groups) if self.noise else None
        return Rows(basis, columns.index, complete, terms=term_rows, noise=noise)

    def inputs(self, *, groups: bool = True) -> list[str]:
        """The columns of the table that the predictors read."""
        terms = self.penalized_terms if groups else self.smooths
        own = [name for term in terms for name in term.columns]
        of_noise = self.noise.inputs(groups=groups) if self.noise else []
        return list(dict.fromkeys([*self.encoder.columns, *own, *of_noise]))

    @property
    def table_format(self) -> TableFormat:
        """How the table was read, and which of its columns are labels."""
        labels = {}
        for name, values in () if self.table is None else self.table.items():
            if not is_numeric(values.dtype):
                found = [*factorize(values)[1], *self.encoder.levels.get(name, ())]
                if all(isinstance(label, str) for label in found):
                    labels[str(name)] = sorted(MISSING_AMONG_NUMBERS.intersection(found))
        return replace(TableFormat.of(self.table), labels=labels)

    @cached_property
    def ranges(self) -> Ranges:
        """The least and the greatest value of each numeric column that the terms read."""
        if self.table is None:
            return matrix_ranges(self.basis, self.features, self.encoder.origins)
        slopes = [name for term in self.groups for name in term.encoder.columns]
        return column_ranges(Columns(pick(self.table, [*self.inputs(groups=False), *slopes])))

    @property
    def fixed_basis(self) -> bool:
        """Whether each row's columns are the same whichever other rows there are."""
        return self.encoder.fixed and self.is_plain

    def subset(self, rows: Any) -> Design:
        """The design of these row positions (or mask, or slice), learned from them alone.

        It keeps this design's levels and response, and warns of nothing.
        """
        rows = np.arange(self.n)[rows]
        if not rows.size:
            raise InputError("A subset needs at least one row.")
        made = self._fields(dropped=NO_ROWS, size=None)
        for name in ("y", "index", "positions", "weights", "offset"):
            made[name] = None if made[name] is None else made[name][rows]
        made["table"] = None if self.table is None else self.table.take(rows)
        made["response"] = replace(self.response, original=self.response.original[rows])
        made["noise"] = self.noise and self.noise.subset(rows)
        if self.fixed_basis:
            made["basis"] = self.basis[rows]
        else:
            made = self._relearned(made, self.term_names)
        made["notes"] = assembly.constant_note(made)
        return Design(**made)

    def held_out(self, trained: Design, rows: Any) -> Rows:
        """These rows with their response, encoded as `trained`, a subset of this design, would."""
        own = self.rows[rows := np.arange(self.n)[rows]]
        if trained.encoder is self.encoder or self.formula is None:
            return own
        encoded = trained.encode(Columns(self.table.take(rows)))  # type: ignore[union-attr]
        return replace(encoded, y=own.y, weights=own.weights, offset=own.offset)

    def select(self, terms: Iterable[str]) -> Design:
        """The design of the same rows with only these terms, in this design's order."""
        wanted = set(assembly.find_terms(terms, dict.fromkeys(self.term_names)))
        made = self._fields(aliased=())
        if isinstance(self.encoder, ArrayEncoder):
            columns = [j for j, name in enumerate(self.features) if name in wanted]
            made |= assembly.encoded_fields(self.encoder.select(columns), self.basis[:, columns])
        else:
            made = self._relearned(made, wanted)
            others = [*dict.fromkeys(term.source for term in made["penalized_terms"])]
            others += [f"offset({factor.source})" for factor in self.sources.offset_terms]
            made["formula"] = write_formula(
                self.response.source, made["encoder"].terms, others, intercept=self.intercept
            )
        assembly.check_names(made)
        free = [name for name in made["terms"] if not self.penalized[self.terms[name]].all()]
        made["penalized"] = assembly.penalized_mask(free, made["terms"], len(made["features"]))
        return Design(**made)

    def recoded(self, *, standardize: bool) -> Design:
        """The design of the same formula and rows, standardised or not."""
        return Design(**self._relearned(self._fields(standardize=standardize), self.term_names))

    def with_response(self, y: Any) -> Design:
        """The same columns, and what has been computed from them, with another response."""
        if self.response.trials is not None:
            raise InputError("A cbind(...) response comes with its trials. Make a new design.")
        columns = response_columns(y, self.index)
        self.require_same_order(y, "y")
        if missing := columns.missing():
            raise InputError(f"The response has missing values in {quoted(missing)}. Fill them.")
        response, y = learn_responses(columns)
        return replace(self, y=y, response=response, same_columns=self.original or self)

    def require_same_order(self, values: Any, what: str) -> None:
        """Refuse a Series that has these rows' labels in another order."""
        if self.table is not None or not isinstance(self.index, pd.RangeIndex):
            require_same_order(values, self.index, what)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Everything in the design, as JSON's types and arrays of numbers."""
        return write_state(self)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> Design:
        """The inverse of `to_state`. It runs no code from its input, and checks that it fits."""
        made = read_state(state, arrays)
        if state["noise"] is not None:
            own = {k.removeprefix("noise_"): arrays[k] for k in arrays if k.startswith("noise_")}
            made["noise"] = cls(**read_state(state["noise"], own), prefix="noise_")
        return cls(**made)

    def _fields(self, **changes: Any) -> assembly.Fields:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init} | changes

    def _relearned(self, made: assembly.Fields, names: Collection[str]) -> assembly.Fields:
        """`made`, with the named terms learned from its table. They keep this design's levels."""
        terms = [term for term in self.encoder.terms if term_name(term) in names]
        sources = [name for name in self.term_names[len(self.terms) :] if name in names]
        levels = dict(self.encoder.levels)
        if len(terms) < len(self.encoder.terms):
            levels = flag_levels(terms, self.intercept, self.table) | levels
        for term in self.penalized_terms:
            levels |= term.known_levels
        return assembly.learned_fields(made, Columns(made["table"]), terms, sources, levels)

    def __getstate__(self) -> dict[str, Any]:
        return self._fields(whole_table=None)

    __repr__ = views.as_text
    _repr_html_ = views.as_html


def require_design(design: Any) -> None:
    if not isinstance(design, Design):
        raise InputError(
            f"Expected a Design, not {type(design).__name__}. Make one with "
            "Design.from_formula(formula, table) or Design.from_arrays(X, y)."
        )


def as_design(design: Design | str, table: Any = None, **options: Any) -> Design:
    """The design itself, or that of a formula on a table."""
    if isinstance(design, str):
        if table is None:
            raise InputError(f"The formula {design!r} needs a table as the second argument.")
        return Design.from_formula(design, table, **options)
    if not isinstance(design, Design):
        raise InputError(
            f"Expected a formula or a Design first, not {type(design).__name__}. "
            "For arrays, use Design.from_arrays(X, y)."
        )
    if extra := ", ".join(options if table is None else ["a table", *options]):
        raise InputError(f"A Design is already complete, so it cannot also take {extra}.")
    return design
