"""Choosing a model on some rows, and measuring the choice on others."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import is_frame
from bayesreg.design.rows import Rows
from bayesreg.errors import InputError, quietly
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.fit import Fit
from bayesreg.results.selections import NestedValidation, OuterFolds, Selection, score_of
from bayesreg.results.validation import Losses, Validation
from bayesreg.selection.contests import Contest
from bayesreg.selection.splits import Split, Splitter, as_splitter
from bayesreg.selection.validating import announced

# From training and test rows: what was chosen, its own score a row, its fit, and the test rows.
type Chooser = Callable[[np.ndarray, np.ndarray], tuple[Any, float, Fit | RidgeFit, Rows]]


def select_model(
    models: Any, table: Any = None, *, test: Any = 0.2, folds: Any = 10, **options: Any
) -> Selection:
    """Set test rows aside, choose a model on the others, refit it to them, and test it once.

    test: a share of the rows, drawn by the groups of `folds` or from the end of its time; the
        positions or a mask of some rows; or other data, as a table or a pair (X, y).
    folds: how to choose. `HoldOut(0.25)` is one validation set.
    The other arguments are those of `cross_validate`.
    """
    splitter, contest = as_splitter(folds), _contest(models, table, options)
    separate = is_frame(test) or (isinstance(test, tuple) and any(map(np.ndim, test)))
    train, held = (contest.rows, contest.rows[:0]) if separate else _divide(contest, test, splitter)
    validation = announced(contest, contest.validate(splitter, train))
    fitted = contest.fit(validation.best, train)
    if separate:
        chunks = list(fitted.design.new_rows(test, labelled=True))
        labels = [rows.index[rows.complete] for rows in chunks]
        index = labels[0].append(labels[1:])
        units = np.arange(len(index))
    else:
        chunks = [contest.held_out(validation.best, fitted, held)]
        index, units = contest.alignment.index[held], splitter.units(contest.origin)[held]
    losses = contest.score(fitted, chunks)
    tested = Validation(("",), losses, index, units, pd.DataFrame(), contest.by, "", contest.seed)
    return Selection(validation, fitted, score_of(tested), index)


def _divide(contest: Contest, test: Any, splitter: Splitter) -> Split:
    if np.ndim(test) == 0:
        (split,) = contest.splits(splitter.holding_out(test), contest.rows)
        return split
    held = contest.origin.mask(test, "test")
    if held.all() or not held.any():
        raise InputError(f"test takes {held.sum():,} of {len(held):,} rows. Give some, not all.")
    return contest.rows[~held], contest.rows[held]


def nested_cv(
    models: Any, table: Any = None, *, folds: Any = 5, inner: Any = None, **options: Any
) -> NestedValidation:
    """The error of choosing by cross-validation, with the choice made again in each outer fold.

    folds: the outer folds.
    inner: the folds that choose; by default the same scheme. A number keeps its groups or time.
    The other arguments are those of `cross_validate`.
    """
    outer, contest = as_splitter(folds), _contest(models, table, options)
    choosing = outer if inner is None else as_splitter(inner, like=outer)

    def choose(train: np.ndarray, test: np.ndarray) -> tuple[str, float, Fit | RidgeFit, Rows]:
        validation = contest.validate(choosing, train)
        best = validation.best
        own = validation.losses.mean(contest.by)[contest.names.index(best)]
        fitted = contest.fit(best, train)
        return best, own, fitted, contest.held_out(best, fitted, test)

    folded = in_outer_folds(contest, outer, choose)
    validation = announced(contest, contest.validate(choosing, contest.rows))
    return NestedValidation(folded, validation, contest.fit(validation.best, contest.rows))


def in_outer_folds(contest: Contest, splitter: Splitter, choose: Chooser) -> OuterFolds:
    """Run a way of choosing on each fold's training rows, and score it on the fold's others."""
    records, name = [], "the chosen model"

    def score(train: np.ndarray, test: np.ndarray, remarks: dict[str, list[str]]) -> Losses:
        with quietly():
            chosen, own, fitted, rows = choose(train, test)
        if isinstance(fitted, Fit) and fitted.posterior.notes:
            remarks.setdefault(name, []).append(" ".join(fitted.posterior.notes))
        losses = contest.score(fitted, [rows])
        records.append((chosen, own, losses.mean(contest.by)[0]))
        return losses

    validation = announced(contest, contest.tally([name], splitter, contest.rows, score))
    folds = pd.DataFrame(records, columns=["chosen", "inner", "outer"]).rename_axis("fold")
    return OuterFolds(validation, folds)


def _contest(models: Any, table: Any, options: dict[str, Any]) -> Contest:
    contest = Contest.of(models, table, **options)
    if len(contest.names) < 2:
        raise InputError(
            "There is only one model to choose from. Give several, or a list of penalties; "
            "cross_validate scores a single model."
        )
    return contest
