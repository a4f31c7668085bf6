"""Choosing a model on some rows, and measuring the choice on others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import is_frame, show
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.display import Displayed, Part, number
from bayesreg.errors import InputError, warn
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.fit import Fit
from bayesreg.selection.splits import Splitter, as_splitter
from bayesreg.selection.validating import CrossValidator, Validation, score_columns

# From training and test rows: what was chosen, its own score a row, its fit, and the test rows.
type Chooser = Callable[[np.ndarray, np.ndarray], tuple[Any, float, Fit | RidgeFit, Rows]]
_TOTALS = ("mse", "mse_se", "elpd", "se")


def _totals(scores: np.ndarray, units: np.ndarray) -> pd.Series:
    columns = score_columns(scores, units)
    return pd.Series({"n": len(units), **{k: columns[k].item() for k in _TOTALS}}, name="score")


def score_in_words(score: pd.Series) -> str:
    mse, mse_se, elpd, se = (number(score[name]) for name in _TOTALS)
    text = f"mean squared error {mse} ± {mse_se} and elpd {elpd} ± {se} on {score['n']:,.0f} rows"
    return text.replace(" ± nan", "")


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Displayed):
    """Made by `select_model`.

    validation: the scores that made the choice.
    fit: the chosen model, fitted to every row but those of the test.
    test: its `n`, `mse`, `mse_se`, `elpd` and `se` on the test rows, whose labels are `test_index`.
    """

    validation: Validation
    fit: Fit | RidgeFit
    test: pd.Series
    test_index: pd.Index

    @property
    def best(self) -> str:
        return self.validation.best

    def _parts(self) -> list[Part]:
        return [
            f"Chose {show(self.best)}. On test data that the choice never saw, it has "
            f"{score_in_words(self.test)}.",
            f"The choice was made on {self.validation.scheme}. {self.validation.verdict}",
            self.validation.table,
            *self.validation.notes,
        ]


@dataclass(frozen=True, eq=False)
class OuterFolds:
    """A way of choosing, repeated in each training set and scored on the rows left out.

    folds: by fold, the choice, its score a row as the choice saw it (`inner`), and its score a
        row on the fold's test rows (`outer`).
    """

    validation: Validation
    folds: pd.DataFrame

    @property
    def score(self) -> pd.Series:
        """`n`, `mse`, `mse_se`, `elpd` and `se` of the whole procedure."""
        return _totals(self.validation.scores, self.validation.units)

    @property
    def optimism(self) -> float:
        """How much better a row the choice looked than it proved, in the score that made it."""
        excess = (self.folds["inner"] - self.folds["outer"]).mean()
        return float(excess if self.validation.by == "elpd" else -excess)


@dataclass(frozen=True, eq=False, repr=False)
class NestedValidation(Displayed):
    """Made by `nested_cv`. `fit` is the choice that `validation` makes on all the rows."""

    outer: OuterFolds
    validation: Validation
    fit: Fit | RidgeFit

    @property
    def best(self) -> str:
        return self.validation.best

    @property
    def score(self) -> pd.Series:
        """`n`, `mse`, `mse_se`, `elpd` and `se` of choosing and then fitting, on unseen rows."""
        return self.outer.score

    def _parts(self) -> list[Part]:
        return [
            f"Chose {show(self.best)}. Choosing in this way has {score_in_words(self.score)} "
            f"that the choice never saw ({self.outer.validation.scheme}). The optimism of the "
            f"inner {self.validation.by} is {number(self.outer.optimism)} a row.",
            self.outer.folds,
            *dict.fromkeys((*self.validation.notes, *self.outer.validation.notes)),
        ]


def select_model(
    models: Any, table: Any = None, *, test: Any = 0.2, folds: Any = 10, **options: Any
) -> Selection:
    """Set test rows aside, choose a model on the others, refit it to them, and test it once.

    test: a share of the rows, drawn by the groups of `folds` or from the end of its time; the
        positions or a mask of some rows; or other data, as a table or a pair (X, y).
    folds: how to choose. `HoldOut(0.25)` is one validation set.
    The other arguments are those of `cross_validate`.
    """
    splitter, validator = as_splitter(folds), _validator(models, table, options)
    rows, locator = validator.rows, validator.locator
    if is_frame(test) or (isinstance(test, tuple) and any(map(np.ndim, test))):
        _require_named(locator.design)
        validation = validator.validate(splitter, rows)
        fitted = validator.candidates[validation.best].fitted
        chunks = [it for it in fitted.design.new_rows(test, labelled=True) if len(it)]
        if not chunks:
            raise InputError("No test row is complete, so there is nothing to score.")
        scores = np.concatenate([validator.score([fitted], it) for it in chunks], axis=-1)
        labels = [it.index[it.complete] for it in chunks]
        index = labels[0].append(labels[1:])
        return Selection(validation, fitted, _totals(scores, _units(splitter, chunks)), index)

    if np.ndim(test) == 0:
        ((train, held),) = splitter.resized(1, test).splits(locator, rows, validator.rng)
    else:
        mask = locator.mask(test, "test")
        train, held = rows[~mask], rows[mask]
        if not len(train) or not len(held):
            raise InputError(f"test takes {len(held):,} of {len(rows):,} rows. Give some, not all.")
    validation = validator.validate(splitter, train)
    fits, held_out = validator.refit([validation.best], train, held)
    totals = _totals(validator.score(fits, held_out), splitter.units(locator)[held])
    return Selection(validation, fits[0], totals, validator.alignment.index[held])


def _require_named(design: Design) -> None:
    sources, weighted = design.sources, design.weights is not None and not design.response.trials
    if (weighted and not sources.weights) or (sources.offset_given and not sources.offset):
        raise InputError(
            "The test rows need weights or offsets of their own. Put them in a column of both "
            "tables, and give its name."
        )


def _units(splitter: Splitter, chunks: list[Rows]) -> np.ndarray:
    """Of test rows from another table: their groups or times, if the folds have those."""
    given = getattr(splitter, "time", splitter.groups)
    if isinstance(given, str) and chunks[0].table is not None and given in chunks[0].table:
        labels = pd.concat([it.table[given] for it in chunks])  # type: ignore[index]
        if labels.nunique(dropna=False) == 1:
            warn("The test rows are of one group or time, which gives no standard error.")
        return pd.factorize(labels, use_na_sentinel=False)[0]
    if given is not None:
        warn(
            "The test rows lack the folds' groups or times, so their standard errors take them "
            "as independent. Name a column of both tables."
        )
    return np.arange(sum(map(len, chunks)))


def nested_cv(
    models: Any, table: Any = None, *, folds: Any = 5, inner: Any = None, **options: Any
) -> NestedValidation:
    """The error of choosing by cross-validation, with the choice made again in each outer fold.

    folds: the outer folds.
    inner: the folds that choose; by default the same scheme. A number keeps its groups or time.
    The other arguments are those of `cross_validate`.
    """
    outer, validator = as_splitter(folds), _validator(models, table, options)
    choosing = outer if inner is None else as_splitter(inner, like=outer)

    def choose(train: np.ndarray, test: np.ndarray) -> tuple[str, float, Fit | RidgeFit, Rows]:
        validation = validator.validate(choosing, train)
        own = validation.pointwise(validator.by)[validation.best].mean()
        (fitted,), rows = validator.refit([validation.best], train, test)
        return validation.best, own, fitted, rows

    folded = in_outer_folds(validator, outer, choose)
    validation = validator.validate(choosing, validator.rows)
    return NestedValidation(folded, validation, validator.candidates[validation.best].fitted)


def in_outer_folds(validator: CrossValidator, splitter: Splitter, choose: Chooser) -> OuterFolds:
    """Run a way of choosing on each fold's training rows, and score it on the fold's others."""
    records, name = [], "the chosen model"

    def refit(_: Sequence[str], train: np.ndarray, test: np.ndarray) -> tuple[list[Any], Rows]:
        chosen, own, fitted, rows = choose(train, test)
        records.append((chosen, own))
        return [fitted], rows

    validation = validator.over_folds({name: [name]}, refit, splitter, validator.rows)
    scores = validation.fold_scores.droplevel("model")
    outer = scores["mse"] if validator.by == "mse" else scores["elpd"] / scores["n"]
    folds = pd.DataFrame(records, columns=["chosen", "inner"]).assign(outer=outer)
    return OuterFolds(validation, folds.rename_axis("fold"))


def _validator(models: Any, table: Any, options: dict[str, Any]) -> CrossValidator:
    validator = CrossValidator(models, table, **options)
    if len(validator.candidates) < 2:
        raise InputError(
            "There is only one model to choose from. Give several, or a list of penalties; "
            "cross_validate scores a single model."
        )
    return validator
