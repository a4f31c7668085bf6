"""The outcome of choosing a model, with an error that the choice has not flattered."""

from dataclasses import dataclass

import pandas as pd

from bayesreg.design.columns import quoted, show
from bayesreg.display import Displayed, Part, number
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.fit import Fit
from bayesreg.results.validation import Validation

SCORE_COLUMNS = ["mse", "mse_se", "elpd", "se"]


def _in_words(score: pd.Series) -> str:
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
            f"{_in_words(self.test)}.",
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
        return score_of(self.validation)

    @property
    def optimism(self) -> float:
        """How much better a row the choice looked than it proved, in the score that made it."""
        gap = (self.folds["inner"] - self.folds["outer"]).mean()
        return float(gap if self.validation.by == "elpd" else -gap)


def score_of(validation: Validation) -> pd.Series:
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
            f"Chose {show(self.best)}. Choosing in this way has {_in_words(self.score)} that the "
            f"choice never saw ({self.outer.validation.scheme}). The optimism of the inner "
            f"{self.validation.by} is {number(self.outer.optimism)} a row.",
            self.outer.folds,
            *dict.fromkeys((*self.validation.notes, *self.outer.validation.notes)),
        ]


@dataclass(frozen=True, eq=False, repr=False)
class ForwardSelection(Displayed):
    """Made by `forward_select`.

    path: by step, the `term` added, then `elpd_loo`, its `gain` and the gain's paired error `dse`.
    outer: the search repeated in outer folds, unless that was turned off.
    """

    fit: Fit
    path: pd.DataFrame
    outer: OuterFolds | None

    @property
    def terms(self) -> list[str]:
        """Those that the search added, in order."""
        return self.path["term"].iloc[1:].tolist()

    @property
    def optimism(self) -> float:
        """By how much the last `elpd_loo` flatters the chosen model. NaN without outer folds."""
        return self.outer.optimism * self.fit.design.n if self.outer else float("nan")

    @property
    def frequencies(self) -> pd.Series:
        """For each term that some outer fold chose, the share of the folds that did."""
        chosen = self.outer.folds["chosen"] if self.outer else pd.Series([], dtype=object)
        return (chosen.explode().value_counts() / len(chosen)).rename_axis("term").rename("share")

    def _parts(self) -> list[Part]:
        headline = f"Forward selection by LOO added {quoted(self.terms, 12) or 'no term'}."
        if self.outer is None:
            caution = "The search makes elpd_loo optimistic. Give folds to measure by how much."
            return [headline, self.path, caution]
        return [
            headline,
            self.path.join(self.frequencies.rename("share_of_folds"), on="term"),
            f"Repeated in {self.outer.validation.scheme}, the search has "
            f"{_in_words(self.outer.score)} that it never saw. The optimism of its own elpd_loo "
            f"is {self.optimism:.1f}.",
            *self.outer.validation.notes,
        ]
