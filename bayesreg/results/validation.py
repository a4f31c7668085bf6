"""`Validation`: how well some models predicted rows that they were not fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.display import Displayed, Part, number
from bayesreg.errors import InputError
from bayesreg.posterior import sum_error
from bayesreg.results import verdicts

SCORES = ("mse", "elpd")


@dataclass(frozen=True)
class RowScores:
    """Squared errors and log predictive densities, each (models, rows), and the penalties."""

    squares: np.ndarray
    densities: np.ndarray
    penalties: np.ndarray

    def mean(self, score: str) -> np.ndarray:
        """By model, the mean over the rows of "mse" or "elpd"."""
        return (self.squares if score == "mse" else self.densities).mean(axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Displayed):
    """Made by `cross_validate`.

    scores: for the rows that were tested, each averaged over the folds that tested it.
    units: for each of those rows, the group or time with whose other rows it is correlated.
    fold_scores: `n`, `mse`, `elpd` and `penalty`, by fold and model.
    by: the score that decides `best`.
    """

    names: tuple[str, ...]
    scores: RowScores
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
        columns: dict[str, np.ndarray] = {}
        for score, terms, names in (
            ("mse", self.scores.squares / len(self.index), ("mse_se", "mse_diff", "mse_dse")),
            ("elpd", self.scores.densities, ("se", "elpd_diff", "dse")),
        ):
            terms = np.where(np.isfinite(terms).all(axis=1, keepdims=True), terms, np.nan)
            gaps = terms - terms[self.names.index(self.winners.get(score, self.names[0]))]
            values = terms.sum(axis=1), self._error(terms), gaps.sum(axis=1), self._error(gaps)
            columns |= dict(zip((score, *names), values, strict=True))
        if not np.isnan(self.scores.penalties).all():
            columns["penalty"] = self.scores.penalties
        return pd.DataFrame(columns, pd.Index(self.names, name="model"))

    def _error(self, terms: np.ndarray) -> np.ndarray:
        """Standard error of a sum over rows, of which only the units are independent."""
        distinct, codes = np.unique(self.units, return_inverse=True)
        if len(distinct) == 1:
            return np.full(len(terms), np.nan)
        if len(distinct) == len(codes):
            return sum_error(terms)
        totals = np.array([np.bincount(codes, row - row.mean()) for row in terms])
        return np.sqrt(len(distinct) * totals.var(axis=1, ddof=1))

    @cached_property
    def winners(self) -> dict[str, str]:
        """The best model by "mse" and by "elpd", where any has that score."""
        found = {}
        for score, sign in zip(SCORES, (1, -1), strict=True):
            loss = sign * self.scores.mean(score)
            if (defined := np.isfinite(loss)).any():
                found[score] = self.names[np.where(defined, loss, np.inf).argmin()]
        return found

    @property
    def best(self) -> str:
        if self.by not in self.winners:
            raise InputError(f"No model has a defined {self.by}. {' '.join(self.notes)}")
        return self.winners[self.by]

    def pointwise(self, score: str = "elpd") -> pd.DataFrame:
        """Each tested row's log predictive density, or for "mse" its squared error, by model."""
        values = self.scores.squares if checked_score(score) == "mse" else self.scores.densities
        return pd.DataFrame(values.T, self.index, list(self.names), copy=True)

    @property
    def verdict(self) -> str:
        """Which model wins, and whether the data can tell it from the runner-up."""
        ranked = self.table.dropna(subset=self.by).sort_values(self.by, ascending=self.by == "mse")
        if len(ranked) < 2:
            return f"Only {show(self.best)} has a score." if len(ranked) else "None has a score."
        best, other = self.best, ranked.drop(self.best).index[0]
        if self.by == "elpd":
            difference, error = ranked.loc[other, ["elpd_diff", "dse"]]
            return verdicts.elpd_lead(best, other, "log density", difference, error)
        difference, error = ranked.loc[other, ["mse_diff", "mse_dse"]]
        gap = f"{number(difference)} ± {number(error)}".replace(" ± nan", "")
        doubt = verdicts.doubt_about(difference, error)
        return verdicts.lead(best, other, "squared error", gap, doubt)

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


def checked_score(score: str) -> str:
    if score not in SCORES:
        raise InputError(f"There is no score {score!r}. Give {' or '.join(map(repr, SCORES))}.")
    return score
