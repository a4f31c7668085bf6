"""`cross_validate`: the error of models on rows that they were not fitted to."""

from typing import Any

from bayesreg.errors import warn
from bayesreg.results.validation import Validation
from bayesreg.selection.contests import Contest
from bayesreg.selection.splits import as_splitter


def cross_validate(
    models: Any, table: Any = None, *, folds: Any = 10, **options: Any
) -> Validation:
    """Score one model, a list or a dict, on the same folds, in squared error and in log density.

    A model is a formula on `table`, a `Design`, or the result of `fit` or `ridge`. Each fold
    learns its scaling, bases and penalty from its own training rows.

    folds: a number; a `KFold`, `HoldOut`, `LeaveOneOut` or `ForwardInTime`; or pairs of training
        and test positions in the table.
    by: "mse" (the default) or "elpd", the score that picks the best.
    penalty: for formulas and designs, ridge at this number or rule, or at each of a list.
        Without it they are Bayesian fits, which take `prior`, `family`, `engine` and `model`.
        Each of these five may be a dict, which gives some of the models their own by name.
    seed, progress: for the folds and any sampling.
    Other options are those of `Design.from_formula`.
    """
    splitter, contest = as_splitter(folds), Contest.of(models, table, **options)
    return announced(contest, contest.validate(splitter, contest.rows))


def announced(contest: Contest, validation: Validation) -> Validation:
    """Warn of what went wrong in the folds."""
    for note in validation.notes[len(contest.notes) :]:
        warn(note)
    return validation
