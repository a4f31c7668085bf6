"""`Validation`: how well some models predicted rows that they were not fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.display import Displayed, Part, number
from bayesreg.errors import InputError
from bayesreg.results.verdicts import elpd_lead, highest, lead, paired_sums

SCORES = ("mse", "elpd")


def checked_score(score: str) -> str:
    if score not in SCORES:
        raise InputError(f"There is no score {score!r}. Give {' or '.join(map(repr, SCORES))}.")
    return score


def score_columns(scores: np.ndarray, units: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `Validation.table`, from its `scores` and `units`."""
    errors = paired_sums(scores[0] / len(units), units, lowest_wins=True).values()
    columns = dict(zip(("mse", "mse_se", "mse_diff", "mse_dse"), errors, strict=True))
    return columns | paired_sums(scores[1], units)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Displayed):
    """Made by `cross_validate`.

    scores: (2, models, rows) the squared error and the log density of the rows that were tested,
        each averaged over the folds that tested it.
    units: for each of those rows, the group or time with whose other rows it is correlated.
    fold_scores: `n`, `mse`, `elpd` and `penalty`, by fold and model.
    by: the score that decides `best`.
    """

    names: tuple[str, ...]
    scores: np.ndarray
    index: pd.Index
    units: np.ndarray
    fold_scores: pd.DataFrame
    by: str
    scheme: str
    seed: int
    notes: tuple[str, ...] = ()

    @cached_property
    def table(self) -> pd.DataFrame:
        """By model, in the order given. A score that is undefined in any fold is NaN.

        `mse` is a mean over the tested rows and `elpd` a sum. Differences are from each score's
        own best, with paired errors. A penalty chosen in each fold shows as its median.
        """
        columns = score_columns(self.scores, self.units)
        by_fold = self.fold_scores["penalty"].to_numpy().reshape(-1, len(self.names))
        if not np.isnan(penalties := np.median(by_fold, axis=0)).all():
            columns["penalty"] = penalties
        return pd.DataFrame(columns, pd.Index(self.names, name="model"))

    @cached_property
    def winners(self) -> dict[str, str]:
        """The best model by "mse" and by "elpd", where any has that score."""
        return highest({"mse": -self.table["mse"], "elpd": self.table["elpd"]})

    @property
    def best(self) -> str:
        if self.by not in self.winners:
            raise InputError(f"No model has a defined {self.by}. {' '.join(self.notes)}")
        return self.winners[self.by]

    def pointwise(self, score: str = "elpd") -> pd.DataFrame:
        """Each tested row's log predictive density, or for "mse" its squared error, by model."""
        values = self.scores[SCORES.index(checked_score(score))]
        return pd.DataFrame(values.T, self.index, list(self.names), copy=True)

    @property
    def verdict(self) -> str:
        """Which model wins, and whether the data can tell it from the runner-up."""
        ranked = self.table.dropna(subset=self.by).sort_values(self.by, ascending=self.by == "mse")
        if len(ranked) < 2:
            return f"Only {show(self.best)} has a score." if len(ranked) else "None has a score."
        other = ranked.drop(self.best).index[0]
        if self.by == "elpd":
            difference, error = ranked.loc[other, ["elpd_diff", "dse"]]
            return elpd_lead(self.best, other, "log density", difference, error)
        difference, error = ranked.loc[other, ["mse_diff", "mse_dse"]]
        size = f"{number(difference)} ± {number(error)}"
        return lead(self.best, other, "squared error", size, difference, error)

    @property
    def headline(self) -> str:
        scheme = f"Cross-validation on {len(self.index):,} test rows: {self.scheme}."
        return f"{scheme} {self.verdict}" if len(self.names) > 1 else scheme

    def _parts(self) -> list[Part]:
        if len(self.names) == 1:
            table = self.table.drop(columns=["mse_diff", "mse_dse", "elpd_diff", "dse"])
            return [self.headline, table, *self.notes]
        caution = "The winner's score is optimistic; select_model and nested_cv give a fair one."
        return [self.headline, self.table, caution, *self.notes]
