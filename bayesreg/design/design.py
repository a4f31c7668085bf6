"""`Design`: the response and columns of one regression, and the designs made from it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design import assembly
from bayesreg.design.arrays import ArrayEncoder, GivenResponse
from bayesreg.design.columns import Columns, quoted
from bayesreg.design.encoded import Encoded
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.formulas import term_name, write_formula
from bayesreg.design.replay import replay
from bayesreg.design.rows import Rows
from bayesreg.design.samples import NO_ROWS, require_same_order
from bayesreg.design.terms.learning import known_levels
from bayesreg.display import printable
from bayesreg.errors import InputError, warn


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Design(Encoded):
    """Make one with `from_formula` or `from_arrays`. `Encoded` lists what it holds."""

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
    ) -> "Design":
        """A design such as "log(y) ~ x * group" on a pandas or Polars table, or a dict of columns.

        standardize: whether priors and penalties act on columns scaled to SD 1.
        weights, counts, offset: a column's name or an array. Weights are precisions, counts
            repeat rows, and an offset is added to the linear predictor.
        unpenalized: terms that are not shrunk.
        levels: all the levels of some categorical columns, in order, whether or not they occur.
        noise: terms on which log σε depends, such as "~ s(x)".
        """
        given = {"weights": weights, "counts": counts, "offset": offset}
        made, *others = assembly.formula_fields(
            formula, table, given, standardize=standardize, levels=levels or {}, noise=noise
        )
        for own in others:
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

    def new_rows(self, new: Any, **options: Any) -> Iterator[Rows]:
        """Encode a table, a file, a dict of columns or a matrix, in order, in one chunk or more.

        labelled: whether `new` holds the response too, or is the pair (X, y).
        weights, offset: by default, the columns that the design's were. A missing weight is 1.
        groups: False leaves out the group terms.
        """
        return replay(self, new, **options)

    @property
    def fixed_basis(self) -> bool:
        """Whether each row's columns are the same whichever other rows there are."""
        return self.encoder.fixed and self.is_plain

    def subset(self, rows: Any) -> "Design":
        """The design of these row positions (or mask, or slice), learned from them alone.

        It keeps this design's levels and response, and warns of nothing.
        """
        rows = np.arange(self.n)[rows]
        if not rows.size:
            raise InputError("A subset needs at least one row.")
        made = self._fields() | self._take(rows)
        made |= {"positions": self.positions[rows], "response": self.response.take(rows)}
        if self.fixed_basis:
            made["basis"] = self.basis[rows]
        else:
            made |= self._relearn(self.term_names, made["table"], made["weights"])
        made.update(notes=assembly.constant_note(made), dropped=NO_ROWS, size=None)
        made["noise"] = self.noise and self.noise.subset(rows)
        return Design(**made)

    def held_out(self, trained: "Design", rows: Any) -> Rows:
        """These rows with their response, encoded as `trained`, a subset of this design, would."""
        rows = np.arange(self.n)[rows]
        taken = self._take(rows)
        if trained.encoder is self.encoder or isinstance(self.encoder, ArrayEncoder):
            return replace(self.rows[rows], table=taken["table"])
        return replace(trained.encode(Columns(taken["table"])), **taken)

    def select(self, terms: Iterable[str]) -> "Design":
        """The design of the same rows with only these terms, in this design's order."""
        wanted = set(assembly.find_terms(terms, dict.fromkeys(self.term_names, slice(0))))
        made = self._fields()
        made["aliased"] = ()
        if isinstance(self.encoder, ArrayEncoder):
            columns = [j for j, name in enumerate(self.features) if name in wanted]
            kept = self.encoder.kept or range(self.p)
            encoder = replace(self.encoder, kept=tuple(kept[j] for j in columns))
            made |= assembly.encoded_fields(encoder, self.basis[:, columns])
        else:
            made |= self._relearn(wanted, self.table, self.weights)
            others = [*dict.fromkeys(term.source for term in made["penalized_terms"])]
            others += [f"offset({factor.source})" for factor in self.sources.offset_terms]
            made["formula"] = write_formula(
                self.response.source, made["encoder"].terms, others, intercept=self.intercept
            )
        assembly.check_names(made)
        free = [name for name in made["terms"] if not self.penalized[self.terms[name]].all()]
        made["penalized"] = assembly.penalized_mask(free, made["terms"], len(made["features"]))
        return Design(**made)

    def recoded(self, *, standardize: bool) -> "Design":
        """The design of the same formula and rows, standardised or not."""
        other = replace(self, standardize=standardize)
        return replace(other, **other._relearn(self.term_names, self.table, self.weights))

    def with_response(self, y: Any) -> "Design":
        """The same columns, and what has been computed from them, with another response."""
        if self.response.trials is not None:
            raise InputError("A cbind(...) response comes with its trials. Make a new design.")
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

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Everything in the design, as JSON's types and arrays of numbers."""
        from bayesreg.design.state import write_state

        state, arrays = write_state(self._fields())
        state["noise"], own = self.noise.to_state() if self.noise else (None, {})
        return state, arrays | {f"noise_{name}": values for name, values in own.items()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> "Design":
        """The inverse of `to_state`. It runs no code from its input, and checks that it fits."""
        from bayesreg.design.state import read_state

        made = read_state(state, arrays)
        if state["noise"] is not None:
            own = {
                k.removeprefix("noise_"): it for k, it in arrays.items() if k.startswith("noise_")
            }
            made["noise"] = cls(**read_state(state["noise"], own), prefix="noise_")
        return cls(**made)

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

    def _relearn(self, names: Collection[str], table: Any, weights: Any) -> assembly.Fields:
        assert isinstance(self.encoder, FormulaEncoder)
        terms = [term for term in self.encoder.terms if term_name(term) in names]
        sources = [name for name in self.term_names[len(self.terms) :] if name in names]
        levels = self.encoder.levels | known_levels(self.penalized_terms)
        if len(terms) < len(self.encoder.terms):
            levels = assembly.flag_levels(terms, self.intercept, table) | levels
        settings = self.intercept, self.standardize, self.prefix
        return assembly.learned_fields(terms, sources, Columns(table), weights, levels, *settings)

    def __getstate__(self) -> dict[str, Any]:
        return self._fields() | {"cache": {}, "whole_table": None}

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
            ("terms", quoted(self.term_names, 12)),
            ("noise", quoted(self.noise.term_names if self.noise else (), 12)),
            ("unpenalised", quoted(free, 12)),
            *self._row_facts(),
            *(("note", note) for note in self.notes),
        ]
        return [(key, printable(text)) for key, text in facts if text]

    def _row_facts(self) -> list[tuple[str, str]]:
        trials = self.response.trials
        return [
            ("weights", "" if self.weights is None else "trials" if trials else "precisions"),
            ("offset", "" if self.offset is None else "added to the linear predictor"),
        ]

    def __repr__(self) -> str:
        return "\n".join(["Design", *(f"  {key:<12} {text}" for key, text in self._facts())])

    def _repr_html_(self) -> str:
        cell = '<t{0} style="text-align:left">{1}</t{0}>'.format
        rows = (
            f"<tr>{cell('h', key)}{cell('d', escape(text))}</tr>" for key, text in self._facts()
        )
        return f'<table class="tex2jax_ignore"><caption>Design</caption>{"".join(rows)}</table>'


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
    if table is not None or options:
        extra = ", ".join(["a table"] * (table is not None) + list(options))
        raise InputError(f"A Design is already complete, so it cannot also take {extra}.")
    return design
