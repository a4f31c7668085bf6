"""Choosing a model on some rows, and measuring the choice on others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import is_frame, show
from bayesreg.design.rows import Rows
from bayesreg.display import Displayed, Part, number
from bayesreg.errors import InputError, quietly
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.fit import Fit
from bayesreg.results.validation import RowScores, Validation
from bayesreg.selection.splits import Split, Splitter, as_splitter
from bayesreg.selection.validating import CrossValidator

# From training and test rows: what was chosen, its own score a row, its fit, and the test rows.
type Chooser = Callable[[np.ndarray, np.ndarray], tuple[Any, float, Fit | RidgeFit, Rows]]
SCORE_COLUMNS = ["mse", "mse_se", "elpd", "se"]


def score_in_words(score: pd.Series) -> str:
    mse, mse_se, elpd, se = (number(score[name]) for name in SCORE_COLUMNS)
    return f"mean squared error {mse} ± {mse_se} and elpd {elpd} ± {se} on {score['n']:,.0f} rows"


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
        return _score_of(self.validation)

    @property
    def optimism(self) -> float:
        """How much better a row the choice looked than it proved, in the score that made it."""
        gap = (self.folds["inner"] - self.folds["outer"]).mean()
        return float(gap if self.validation.by == "elpd" else -gap)


def _score_of(validation: Validation) -> pd.Series:
    scores = validation.table[SCORE_COLUMNS].iloc[0]
    return pd.Series({"n": len(validation.index), **scores}, name="score")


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
    separate = is_frame(test) or (isinstance(test, tuple) and any(map(np.ndim, test)))
    train, held = (
        (validator.rows, validator.rows[:0]) if separate else _divide(validator, test, splitter)
    )
    validation = validator.warned(validator.validate(splitter, train))
    fitted = validator.fit(validation.best, train)
    if separate:
        chunks = list(fitted.design.new_rows(test, labelled=True))
        labels = [rows.index[rows.complete] for rows in chunks]
        index = labels[0].append(labels[1:])
        units = np.arange(len(index))
    else:
        chunks = [validator.held_out(validation.best, fitted, held)]
        index, units = validator.alignment.index[held], splitter.units(validator.locator)[held]
    scores = validator.score(fitted, chunks)
    tested = Validation(
        ("",), scores, index, units, pd.DataFrame(), validator.by, "", validator.seed
    )
    return Selection(validation, fitted, _score_of(tested), index)


def _divide(validator: CrossValidator, test: Any, splitter: Splitter) -> Split:
    if np.ndim(test) == 0:
        (split,) = splitter.holding_out(test).splits(
            validator.locator, validator.rows, validator.rng
        )
        return split
    held = validator.locator.mask(test, "test")
    if held.all() or not held.any():
        raise InputError(f"test takes {held.sum():,} of {len(held):,} rows. Give some, not all.")
    return validator.rows[~held], validator.rows[held]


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
        best = validation.best
        own = validation.scores.mean(validator.by)[validator.names.index(best)]
        fitted = validator.fit(best, train)
        return best, own, fitted, validator.held_out(best, fitted, test)

    folded = in_outer_folds(validator, outer, choose)
    validation = validator.warned(validator.validate(choosing, validator.rows))
    return NestedValidation(folded, validation, validator.fit(validation.best, validator.rows))


def in_outer_folds(validator: CrossValidator, splitter: Splitter, choose: Chooser) -> OuterFolds:
    """Run a way of choosing on each fold's training rows, and score it on the fold's others."""
    records, name = [], "the chosen model"

    def score(train: np.ndarray, test: np.ndarray, remarks: dict[str, list[str]]) -> RowScores:
        with quietly():
            chosen, own, fitted, rows = choose(train, test)
        if isinstance(fitted, Fit) and fitted.posterior.notes:
            remarks.setdefault(name, []).append(" ".join(fitted.posterior.notes))
        scores = validator.score(fitted, [rows])
        records.append((chosen, own, scores.mean(validator.by)[0]))
        return scores

    validation = validator.warned(validator.over_folds([name], splitter, validator.rows, score))
    folds = pd.DataFrame(records, columns=["chosen", "inner", "outer"]).rename_axis("fold")
    return OuterFolds(validation, folds)


def _validator(models: Any, table: Any, options: dict[str, Any]) -> CrossValidator:
    validator = CrossValidator.of(models, table, **options)
    if len(validator.names) < 2:
        raise InputError(
            "There is only one model to choose from. Give several, or a list of penalties; "
            "cross_validate scores a single model."
        )
    return validator
