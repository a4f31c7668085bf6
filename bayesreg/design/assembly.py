"""The fields of a `Design`, from a formula and a table or from arrays."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design import arrays
from bayesreg.design.column_checks import identifies_rows, left_out
from bayesreg.design.columns import Columns, as_table, is_numeric, pick, quoted, show, suggestion
from bayesreg.design.encoders import FormulaEncoder, GivenLevels, flag_levels, given_levels
from bayesreg.design.formulas import Formula, Product, read_formula, term_name
from bayesreg.design.response import count_trials, learn_response
from bayesreg.design.rows import Matrix
from bayesreg.design.samples import (
    Sample,
    Sources,
    complete_mask,
    require_same_order,
    row_values,
    sift_rows,
)
from bayesreg.design.scaling import column_moments, learn_scaling, move_far_columns, undo_origins
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.learning import learn_terms
from bayesreg.errors import InputError, listing

type Fields = dict[str, Any]
# The arguments `weights`, `counts` and `offset`: each a column's name, an array or None.
type Given = Mapping[str, Any]


def formula_on(text: str, table: pd.DataFrame, reserved: Collection[str]) -> Formula:
    names = table.columns.tolist()
    labels = {name for name, kind in zip(names, table.dtypes, strict=True) if not is_numeric(kind)}
    return read_formula(text, names, labels, reserved)


def leave_out(formula: Formula, reasons: Mapping[str, str]) -> tuple[Formula, list[str]]:
    """The formula without the columns that `.` passes over, and a note of them."""
    if not reasons:
        return formula, []
    terms = tuple(term for term in formula.terms if not any(f.name in reasons for f in term))
    why = listing(f"{show(name)}, which {reason}" for name, reason in reasons.items())
    note = f"The . in the formula leaves out {why}. To use such a column, name it in the formula."
    return replace(formula, terms=terms), [note]


def _read_formulas(
    text: str, table: pd.DataFrame, given: Given, noise: Any, declared: Iterable[str] = ()
) -> tuple[list[Formula], Columns, list[str]]:
    """The formula and that of any noise, less what `.` passes over; their columns; and notes."""
    reserved = [source for source in given.values() if isinstance(source, str)]
    formulas = [formula_on(text, table, reserved)]
    if noise is not None:
        if not isinstance(noise, str) or not noise.strip().startswith("~"):
            raise InputError(f'noise={noise!r}: give the right side of a formula, such as "~ x".')
        # With the response on its left, `.` passes over that.
        whole = f"{formulas[0].response.source} {noise.strip()}"
        formulas.append(formula_on(whole, table, reserved))
        if not formulas[1].intercept or formulas[1].offsets:
            raise InputError("noise= keeps its intercept, σε, and takes no offset. Use weights=.")

    def read() -> Columns:
        return Columns(pick(table, [*(name for it in formulas for name in it.columns), *reserved]))

    columns, notes = read(), []
    counts = row_values(given.get("counts"), "counts", table, table.index)
    for k, formula in enumerate(formulas):
        reasons = left_out(columns, formula.implied.difference(declared), counts)
        formulas[k], found = leave_out(formula, reasons)
        notes += found
    return formulas, read() if notes else columns, notes


def complete_rows(text: str, table: pd.DataFrame, noise: Any = None, **given: Any) -> np.ndarray:
    """A mask of the rows that have no missing value in any column that the formula reads."""
    return complete_mask(_read_formulas(text, table, given, noise)[1].missing(), len(table))


def formula_fields(
    text: str, table: Any, given: Given, *, standardize: bool, levels: GivenLevels, noise: Any
) -> list[Fields]:
    """Of the design, and then of any design of its noise."""
    table = as_table(table)
    (formula, *of_noise), columns, notes = _read_formulas(text, table, given, noise, levels)
    pick(table, levels.keys() - formula.factor_names)  # refuses a misspelt name
    sources = Sources.of(given, formula.offsets)
    if formula.trials is not None:
        if given["weights"] is not None:
            raise InputError("cbind(...) gives each row its trials, so it takes no weights=.")
        given = {**given, "weights": count_trials(formula.trials, columns)}
    sample = sift_rows(table.index, columns.missing(), table, columns.table.shape[1], **given)
    shared, columns = _row_fields(sample, table.index), columns.take(sample.positions)
    response, y = learn_response(formula.response, columns, given_levels(formula.response, levels))
    shared.update(y=y, response=replace(response, trials=formula.trials), table=columns.table)

    def predictor(own: Formula, **settings: Any) -> Fields:
        settings.update(formula=own.text, intercept=own.intercept, standardize=standardize)
        known = {**flag_levels(own.terms, own.intercept, columns.table), **levels}
        made = learned_fields(shared | settings, columns, own.terms, own.penalized, known)
        notes.extend(encoder_notes(made["encoder"], known, len(y)))
        notes.extend(note for term in made["penalized_terms"] for note in term.notes)
        return made

    made = predictor(formula, prefix="", sources=sources, whole_table=table.copy(deep=False))
    others = [predictor(own, prefix="noise_", weights=None, notes=()) for own in of_noise]
    made["offset"] = sources.total_offset(sample.offset, columns, learn=True)
    made["notes"] = (*notes, *made["notes"])
    return [made, *others]


def learned_fields(
    made: Fields,
    columns: Columns,
    terms: Sequence[Product],
    penalized: Iterable[str],
    levels: GivenLevels,
) -> Fields:
    """`made`, with what the plain and the `penalized` terms learn from complete rows."""
    blank = FormulaEncoder(tuple(terms), made["intercept"], made["standardize"])
    made = made | encoded_fields(*blank.learn(columns, made["weights"], levels))
    learned = learn_terms(penalized, columns, terms, levels, made["prefix"])
    return made | term_fields(learned, columns.table)


def term_fields(terms: tuple[Term, ...], table: pd.DataFrame | None) -> Fields:
    columns = Columns(table) if terms else None
    rows = {term.name: term.encode(columns) for term in terms if columns}
    return {"penalized_terms": terms, "term_rows": rows}


def encoder_notes(encoder: FormulaEncoder, declared: Collection[str], n: int) -> list[str]:
    moved_knots = [
        f"Tied values would make knots of {text} coincide, so they are at quantiles of the "
        "distinct values, unlike R's. Give knots=[...] to choose them."
        for text, state in encoder.learned.items()
        if "moved" in state
    ]
    return moved_knots + [
        f"{show(name)} is an identifier: it has {len(found):,} levels in {n:,} rows, "
        "so it cannot help to predict another row. Leave it out of the formula."
        for name, found in encoder.levels.items()
        if name not in declared and identifies_rows(len(found), n)
    ]


def encoded_fields(encoder: FormulaEncoder | arrays.ArrayEncoder, basis: Matrix) -> Fields:
    """The fields that follow from an encoder."""
    made, to_coef = {"basis": basis, "encoder": encoder, "features": encoder.features}, None
    if isinstance(encoder, FormulaEncoder):
        layout, to_coef = encoder.layout, encoder.layout.to_coef(encoder.moments)
        if len(layout.terms) < len(encoder.terms):
            _require_distinct(map(term_name, encoder.terms))
        made.update(terms=layout.terms, shared_scales=tuple(layout.shared))
        made.update(intercept=encoder.intercept, standardize=encoder.standardize)
    else:
        made["terms"] = _single_terms(encoder.features)
    return made | {"to_coef": undo_origins(to_coef, encoder.origins, encoder.features)}


@lru_cache(maxsize=8)
def _single_terms(features: tuple[str, ...]) -> dict[str, slice]:
    return {name: slice(j, j + 1) for j, name in enumerate(features)}


def array_fields(X: Any, y: Any, given: Given, *, intercept: bool) -> Fields:
    reserved = [source for source in given.values() if isinstance(source, str)]
    encoder, basis, table = arrays.read_predictors(X, reserved)
    index = pd.RangeIndex(basis.shape[0]) if table is None else table.index
    responses = arrays.response_columns(y, index)
    if table is not None:
        require_same_order(y, index, "y")
    elif isinstance(y, pd.Series | pd.DataFrame):
        index = y.index
    missing = arrays.missing_cells(basis, encoder.columns, index)
    for name, mask in responses.missing().items():
        missing[name] = mask | missing.get(name, False)
    sample = sift_rows(index, missing, table, basis.size // max(len(index), 1), **given)
    made, rows = _row_fields(sample, index), sample.positions
    made["response"], made["y"] = arrays.learn_responses(responses.take(rows))
    basis = basis if rows is None else basis[rows]
    if intercept and not isinstance(basis, np.ndarray):
        encoder = replace(encoder, origins=move_far_columns(basis, encoder.columns))
    if table is not None:
        table = table.copy(deep=False) if rows is None else table.take(rows)
    sources = Sources.of(given)
    made.update(intercept=intercept, offset=sample.offset, sources=sources, table=table)
    return made | encoded_fields(encoder, basis)


def _row_fields(sample: Sample, index: pd.Index) -> Fields:
    if not len(sample):
        raise sample.losses.nothing_left()
    rows = sample.positions
    return {
        "index": index if rows is None else index[rows],
        "positions": np.arange(len(index)) if rows is None else rows,
        "weights": sample.weights,
        "dropped": sample.dropped,
        "notes": sample.losses.notes(),
    }


def _require_distinct(names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two coefficients would be called {quoted(twice)}. Rename a column.")


def check_names(fields: Fields) -> None:
    features, intercept = fields["features"], fields["intercept"]
    if not features and not intercept and not fields.get("penalized_terms"):
        raise InputError("The model has no intercept and no predictors. Give it one or the other.")
    if fields["table"] is not None:
        _require_distinct(("Intercept", *features) if intercept else features)


def find_terms(wanted: Any, terms: Collection[str]) -> list[str]:
    """The design's own names for terms, given by position or in any spacing and order."""

    def key(name: str) -> frozenset[str]:
        return frozenset(name.replace(" ", "").replace("`", "").replace("^", "**").split(":"))

    wanted = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if all(name in terms for name in wanted):
        return wanted
    known, found = {key(name): name for name in terms}, []
    for name in wanted:
        if isinstance(name, int | np.integer) and not isinstance(name, bool):
            name = list(terms)[name] if 0 <= name < len(terms) else name
        spellings = [key(str(name)), key(f"C({name})"), key(f"I({name})")]
        match = name if name in terms else next((known[k] for k in spellings if k in known), None)
        if match is None:
            hint = suggestion(str(name), terms, "terms")
            raise InputError(f"The design has no term {show(name)}. {hint}")
        found.append(match)
    return found


def penalized_mask(unpenalized: Any, terms: Mapping[str, slice], width: int) -> np.ndarray:
    penalized = np.ones(width, dtype=bool)
    for name in find_terms(() if unpenalized is None else unpenalized, terms):
        penalized[terms[name]] = False
    return penalized


def constant_note(fields: Fields) -> tuple[str, ...]:
    """Name the columns that do not vary. The first few rows rule out most, which saves a pass."""
    basis, intercept = fields["basis"], fields["intercept"]
    (n, p), start = basis.shape, 1
    constant, candidates = np.zeros(p, dtype=bool), np.arange(p)
    while isinstance(basis, np.ndarray) and candidates.size and start < n:
        first, stop = basis[0, candidates], start + min(4 * start, 2**20 // len(candidates) + 1)
        same = np.abs(basis[start:stop, candidates] - first) <= 1e-12 * np.abs(first)
        candidates, start = candidates[same.all(axis=0)], stop
    if candidates.size:
        columns, weights = basis[:, candidates], fields["weights"]
        moments = column_moments(columns, weights, intercept=intercept, products=False)
        scaling = learn_scaling(moments, intercept=intercept, standardize=True)
        constant[candidates] = scaling.constant
    for columns in fields.get("shared_scales", ()):
        constant[columns] = constant[columns].all()
    return name_constants(fields, constant)


def name_constants(fields: Fields, constant: np.ndarray) -> tuple[str, ...]:
    names = [fields["features"][j] for j in np.flatnonzero(constant)]
    if fields.get("formula"):
        names += [name for name, at in fields["terms"].items() if at.start == at.stop]
    verb = "are constant, so their weights are" if names[1:] else "is constant, so its weight is"
    return (f"{quoted(names)} {verb} 0. Leave out what does not vary.",) if names else ()
