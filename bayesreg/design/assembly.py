"""The fields of a `Design`, from a formula and a table or from arrays."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.arrays import (
    ArrayEncoder,
    GivenResponse,
    matrix_gaps,
    read_predictors,
    single_terms,
)
from bayesreg.design.bases import moved_knots_notes
from bayesreg.design.column_checks import identifies_rows, left_out
from bayesreg.design.columns import Columns, as_table, is_numeric, pick, quoted, show, suggestion
from bayesreg.design.encoders import FormulaEncoder, learn_encoder
from bayesreg.design.expressions import is_logical
from bayesreg.design.formulas import Formula, Product, read_formula, term_name, without_margins
from bayesreg.design.origins import move_far_columns, undo_origins
from bayesreg.design.response import count_trials, learn_response
from bayesreg.design.rows import Matrix
from bayesreg.design.samples import Sample, Sources, choose_rows, require_same_order, row_values
from bayesreg.design.scaling import column_moments, learn_scaling
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.learning import learn_terms
from bayesreg.errors import InputError, listing

type Fields = dict[str, Any]


def _named(given: Mapping[str, Any]) -> set[str]:
    return {source for source in given.values() if isinstance(source, str)}


def formula_on(text: str, table: pd.DataFrame, reserved: Collection[str]) -> Formula:
    names = table.columns.tolist()
    labels = {name for name, kind in zip(names, table.dtypes, strict=True) if not is_numeric(kind)}
    return read_formula(text, names, labels, reserved)


def flag_levels(terms: Sequence[Product], intercept: bool, table: pd.DataFrame) -> dict[str, list]:
    """Truth values are categories, as in R. Elsewhere than here, 0 and 1 give the same model."""
    factors = without_margins(terms, intercept)
    used = {name for factor in factors for name in factor.columns}
    flags = {name for name in used if pd.api.types.infer_dtype(table[name]) == "boolean"}
    return {factor.name: [False, True] for factor in factors if is_logical(factor.tree, flags)}


def leave_out(formula: Formula, reasons: Mapping[str, str]) -> tuple[Formula, list[str]]:
    """The formula without the columns that `.` passes over, and a note of them."""
    if not reasons:
        return formula, []
    terms = tuple(term for term in formula.terms if not any(f.name in reasons for f in term))
    why = listing(f"{show(name)}, which {reason}" for name, reason in reasons.items())
    note = f"The . in the formula leaves out {why}. To use such a column, name it in the formula."
    return replace(formula, terms=terms), [note]


def noise_formula(formula: Formula, noise: Any) -> str:
    """The whole formula of log σε, with the response on its left so that `.` passes over that."""
    if not isinstance(noise, str) or not noise.strip().startswith("~"):
        raise InputError(f'noise={noise!r}: give the right side of a formula, such as "~ x".')
    return f"{formula.response.source} {noise.strip()}"


def _resolve(
    text: str,
    table: pd.DataFrame,
    given: Mapping[str, Any],
    noise: Any,
    declared: Iterable[str] = (),
) -> tuple[list[Formula], Columns, list[str]]:
    """The formula and that of any noise, less what `.` passes over; their columns; and notes."""
    reserved = _named(given)
    formulas = [formula_on(text, table, reserved)]
    if noise is not None:
        formulas.append(formula_on(noise_formula(formulas[0], noise), table, reserved))
        if not formulas[1].intercept or formulas[1].offsets:
            raise InputError("noise= keeps its intercept, σε, and takes no offset. Use weights=.")

    def read() -> Columns:
        return Columns(pick(table, [*(name for it in formulas for name in it.columns), *reserved]))

    columns, notes = read(), []
    counts = row_values(given["counts"], "counts", table, table.index)
    for k, formula in enumerate(formulas):
        reasons = left_out(columns, formula.swept.difference(declared), counts)
        formulas[k], found = leave_out(formula, reasons)
        notes += found
    return formulas, read() if notes else columns, notes


def complete_rows(text: str, table: pd.DataFrame, noise: Any = None, **given: Any) -> np.ndarray:
    """A mask of the rows that have no gap in any column that the formula reads."""
    columns = _resolve(text, table, {"counts": None} | given, noise)[1]
    return ~np.logical_or.reduce([np.zeros(len(table), dtype=bool), *columns.gaps().values()])


def formula_fields(
    text: str,
    table: Any,
    given: Mapping[str, Any],
    *,
    standardize: bool,
    levels: Mapping[str, Sequence[Any]],
    noise: Any,
) -> list[Fields]:
    """Of the design, and of any design of its noise. `given` has `weights`, `counts`, `offset`."""
    table = as_table(table)
    (formula, *others), columns, notes = _resolve(text, table, given, noise, levels)
    if unknown := levels.keys() - {factor.name for term in formula.terms for factor in term}:
        pick(table, unknown)  # refuses a misspelt name
    sources = Sources.of(given["weights"], given["offset"], formula.offsets)
    if formula.trials is not None:
        if given["weights"] is not None:
            raise InputError("cbind(...) gives each row its trials, so it takes no weights=.")
        given = {**given, "weights": count_trials(formula.trials, columns)}
    sample = choose_rows(table.index, columns.gaps(), table, columns.table.shape[1], **given)
    if sample.positions is not None:
        columns = Columns(columns.table.take(sample.positions))
    response, y = learn_response(formula.response, columns)

    def predictor(own: Formula, weights: np.ndarray | None, prefix: str) -> Fields:
        stated = {**flag_levels(own.terms, own.intercept, columns.table), **levels}
        made = learned_fields(
            own.terms,
            [*own.penalized],
            columns,
            weights,
            stated,
            own.intercept,
            standardize,
            prefix,
        )
        notes.extend(encoder_notes(made["encoder"], stated, len(y)))
        notes.extend(note for term in made["penalized_terms"] for note in term.notes)
        return made

    made = predictor(formula, sample.weights, "")
    of_noise = [predictor(own, None, "noise_") for own in others]
    shared = _row_fields(sample, table.index, notes) | {"y": y, "table": columns.table}
    shared["response"] = replace(response, trials=formula.trials)
    made |= {"sources": sources, "formula": text, "whole_table": table.copy(deep=False)}
    made["offset"] = sources.total_offset(sample.offset, columns, learn=True)
    unweighted = {"sources": Sources(), "weights": None, "notes": ()}
    return [shared | made] + [
        shared | own | unweighted | {"formula": noise_formula(formula, noise)} for own in of_noise
    ]


def learned_fields(
    terms: Sequence[Product],
    penalized: Sequence[str],
    columns: Columns,
    weights: np.ndarray | None,
    levels: Mapping[str, Sequence[Any]],
    intercept: bool,
    standardize: bool,
    prefix: str,
) -> Fields:
    """The fields that the terms learn from complete rows."""
    encoder, basis = learn_encoder(
        terms, columns, weights, intercept=intercept, standardize=standardize, levels=levels
    )
    made = encoded_fields(encoder, basis) | {"prefix": prefix}
    return made | term_fields(learn_terms(penalized, columns, terms, levels, prefix), columns.table)


def term_fields(terms: tuple[Term, ...], table: pd.DataFrame | None) -> Fields:
    columns = Columns(table) if terms else None
    rows = {term.name: term.encode(columns) for term in terms if columns}
    return {"penalized_terms": terms, "term_rows": rows}


def encoder_notes(encoder: FormulaEncoder, declared: Collection[str], n: int) -> list[str]:
    return moved_knots_notes(encoder.learned) + [
        f"{show(name)} is an identifier: it has {len(found):,} levels in {n:,} rows, "
        "so it cannot help to predict another row. Leave it out of the formula."
        for name, found in encoder.levels.items()
        if name not in declared and identifies_rows(len(found), n)
    ]


def encoded_fields(encoder: FormulaEncoder | ArrayEncoder, basis: Matrix) -> Fields:
    """The fields that follow from an encoder."""
    if isinstance(encoder, ArrayEncoder):
        return {
            "basis": basis,
            "encoder": encoder,
            "features": encoder.features,
            "terms": single_terms(encoder.features),
            "to_coef": undo_origins(None, encoder.origins, encoder.features),
        }
    layout = encoder.layout
    if len(layout.terms) < len(encoder.terms):
        _require_distinct([term_name(term) for term in encoder.terms])
    return {
        "basis": basis,
        "encoder": encoder,
        "features": layout.features,
        "terms": layout.terms,
        "intercept": encoder.intercept,
        "standardize": encoder.standardize,
        "shared_scales": tuple(layout.shared),
        "to_coef": undo_origins(layout.to_coef(encoder.moments), encoder.origins, layout.features),
    }


def array_fields(X: Any, y: Any, given: Mapping[str, Any], *, intercept: bool) -> Fields:
    encoder, basis, table = read_predictors(X, _named(given))
    index = pd.RangeIndex(basis.shape[0]) if table is None else table.index
    answers = GivenResponse(y, index)
    if table is not None:
        require_same_order(y, index, "y")
    elif isinstance(y, pd.Series | pd.DataFrame):
        index = y.index
    gaps = matrix_gaps(basis, encoder.columns, index)
    for name, missing in answers.gaps.items():
        gaps[name] = missing | gaps.get(name, False)
    width = basis.size // max(len(index), 1)
    sample = choose_rows(index, gaps, table, width, **given)
    response, y = answers.learn(rows := sample.positions)
    basis = basis if rows is None else basis[rows]
    if intercept and not isinstance(basis, np.ndarray):
        encoder = replace(encoder, origins=move_far_columns(basis, encoder.columns))
    if table is not None:
        table = table.copy(deep=False) if rows is None else table.take(rows)
    return {
        **_row_fields(sample, index, []),
        **encoded_fields(encoder, basis),
        "intercept": intercept,
        "y": y,
        "response": response,
        "offset": sample.offset,
        "sources": Sources.of(given["weights"], given["offset"]),
        "table": table,
    }


def _row_fields(sample: Sample, index: pd.Index, notes: list[str]) -> Fields:
    rows = sample.positions
    return {
        "index": index if rows is None else index[rows],
        "positions": np.arange(len(index)) if rows is None else rows,
        "weights": sample.weights,
        "dropped": sample.dropped,
        "notes": (*notes, *sample.losses.notes()),
    }


def _require_distinct(names: Sequence[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two coefficients would be called {quoted(twice)}. Rename a column.")


def check_names(fields: Fields) -> None:
    features, intercept = fields["features"], fields["intercept"]
    if not features and not intercept and not fields.get("penalized_terms"):
        raise InputError("The model has no intercept and no predictors. Give it one or the other.")
    if fields["table"] is not None and len({"Intercept", *features}) <= len(features):
        _require_distinct(("Intercept",) * intercept + features)


def find_terms(wanted: Any, terms: Mapping[str, slice]) -> list[str]:
    """The design's own names for terms, which may be spaced or ordered differently."""

    def key(name: str) -> frozenset[str]:
        return frozenset(name.replace(" ", "").replace("`", "").replace("^", "**").split(":"))

    wanted = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if all(name in terms for name in wanted):
        return wanted
    known = {key(name): name for name in terms}
    found = []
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
    """Name the columns that do not vary. Most are ruled out by a glance at a few rows."""
    basis = fields["basis"]
    n, p = basis.shape
    suspects = np.arange(p)
    if isinstance(basis, np.ndarray):
        first = basis[0]
        room = 1e-12 * np.abs(first)
        suspects = np.flatnonzero(np.abs(basis[-1] - first) <= room)
        start = 1
        while suspects.size and start < n:
            stop = start + min(4 * start, max((1 << 20) // suspects.size, 1))
            near = np.abs(basis[start:stop, suspects] - first[suspects]) <= room[suspects]
            suspects, start = suspects[near.all(axis=0)], stop
    constant = np.zeros(p, dtype=bool)
    if suspects.size:
        intercept = fields["intercept"]
        moments = column_moments(
            basis[:, suspects], fields["weights"], intercept=intercept, products=False
        )
        constant[suspects] = learn_scaling(moments, intercept=intercept, standardize=True).constant
    for columns in fields.get("shared_scales", ()):
        constant[columns] = constant[columns].all()
    return name_constants(fields, constant)


def name_constants(fields: Fields, constant: np.ndarray) -> tuple[str, ...]:
    features, terms = fields["features"], fields["terms"]
    names = [features[j] for j in np.flatnonzero(constant)]
    if fields.get("formula"):
        names += [name for name, columns in terms.items() if columns.start == columns.stop]
    if not names:
        return ()
    verb = (
        "is constant, so its weight is" if len(names) == 1 else "are constant, so their weights are"
    )
    return (f"{quoted(names)} {verb} 0. Leave out what does not vary.",)
