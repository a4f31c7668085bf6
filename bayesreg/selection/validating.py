"""`cross_validate`: the error of models on rows that they were not fitted to."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted, show
from bayesreg.design.rows import Rows
from bayesreg.display import Displayed, Part, number
from bayesreg.engines.exact.student import log_density
from bayesreg.errors import InputError, quietly, warn
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.alignment import align, same_values
from bayesreg.results.fit import Fit
from bayesreg.results.verdicts import elpd_lead, highest, lead, paired_sums
from bayesreg.selection.candidates import candidates_of, named, require_one_measure
from bayesreg.selection.splits import RowLocator, Splitter, as_splitter
from bayesreg.workflow.fitting import checked_seed

SCORES = ("mse", "elpd")
# From names, training rows and test rows: a fit for each name, and the test rows encoded for them.
type Refit = Callable[[Sequence[str], np.ndarray, np.ndarray], tuple[list[Any], Rows]]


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
    splitter, validator = as_splitter(folds), CrossValidator(models, table, **options)
    return validator.validate(splitter, validator.rows)


class CrossValidator:
    """Fits candidates to some rows and scores them on others, by position in the first design.

    batches: for each of the user's models, the names of its candidates, which share a design.
    """

    def __init__(
        self, models: Any, table: Any, *, by: str = "mse", seed: int | None = None, **options: Any
    ) -> None:
        self.seed, self.by, models = checked_seed(seed), checked_score(by), named(models)
        self.candidates, notes = candidates_of(models, table, True, seed=self.seed, **options)
        self.batches: dict[str, list[str]] = defaultdict(list)
        for name, candidate in self.candidates.items():
            self.batches[candidate.source].append(name)
        designs = {it.source: it.design for it in self.candidates.values()}
        self.alignment = align(designs)
        self.notes = notes + self.alignment.notes

        first, *others = self.candidates.values()
        # Models that share the user's code are of one kind, and it would take a fit to tell which.
        alike = all(it.settings == first.settings for it in others)
        if first.given or not (alike and "model" in first.settings):
            require_one_measure(self.candidates.values(), self.alignment)
        table = first.design.whole_table if isinstance(models[first.source], str) else None
        self.locator, self.rows = RowLocator(first.design, table), np.arange(first.design.n)
        self.rng = np.random.default_rng(self.seed)

        # Squared errors are weighted only by precisions, not trials, that every model shares.
        weights = [
            design.weights[self.alignment.orders[source]]
            for source, design in designs.items()
            if design.weights is not None and design.response.trials is None
        ]
        self.weighted = sum(same_values(weights[0], it) for it in weights) == len(designs)

    def refit(
        self, names: Sequence[str], train: np.ndarray, test: np.ndarray
    ) -> tuple[list[Any], Rows]:
        """A `Refit` of candidates from one batch."""
        first = self.candidates[names[0]]
        order = self.alignment.orders[first.source]
        trained = first.design.subset(order[train])
        fits = [self.candidates[name].fit(trained) for name in names]
        return fits, first.design.held_out(fits[0].design, order[test])

    def score(self, fits: Sequence[Any], rows: Rows) -> np.ndarray:
        """Squared errors and log densities, (2, fits, rows), on the scale that all models share."""
        y, rescaled = rows.response, self.alignment.rescaled
        if isinstance(fits[0], RidgeFit):
            point, density = _ridge_predictions(fits, rows)
        else:
            posterior = fits[0].posterior
            density = posterior.log_predictive(rows)
            if rescaled:  # The median survives a transform, and the mean does not.
                point = posterior.predict(rows, 0.0)["lower"]
            else:
                point = posterior.predictive_mean(rows)
        if rescaled:
            response = fits[0].design.response
            y, point = response.inverse(y), response.inverse(point)
            density = density + response.log_jacobian(y)
        with np.errstate(over="ignore"):
            squares = (y - point) ** 2
        if self.weighted and rows.weights is not None:
            squares *= rows.weights
        return np.stack([squares, density]).reshape(2, len(fits), -1)

    def validate(self, splitter: Splitter, rows: np.ndarray) -> Validation:
        """Cross-validate every candidate among these rows alone."""
        return self.over_folds(self.batches, self.refit, splitter, rows)

    def over_folds(
        self, batches: Mapping[str, list[str]], refit: Refit, splitter: Splitter, rows: np.ndarray
    ) -> Validation:
        """Refit and score each batch in each fold. One that fails beside others scores NaN."""
        names = [name for batch in batches.values() for name in batch]
        totals, counts = np.zeros((2, len(names), len(self.rows))), np.zeros(len(self.rows))
        records, remarks = [], defaultdict(list)
        for train, test in splitter.splits(self.locator, rows, self.rng):
            for source, batch in batches.items():
                try:
                    with quietly():
                        fits, held_out = refit(batch, train, test)
                    scores = self.score(fits, held_out)
                except InputError as error:
                    if len(batches) == 1:
                        raise InputError(f"In a fold of {len(train):,} rows: {error}") from None
                    fits, scores = [None] * len(batch), np.full((2, len(batch), len(test)), np.nan)
                    remarks[source].append(str(error))
                if isinstance(fits[0], Fit) and fits[0].posterior.notes:
                    remarks[source].append(" ".join(fits[0].posterior.notes))
                start = names.index(batch[0])
                totals[:, start : start + len(batch), test] += scores
                penalties = [getattr(it, "penalty", np.nan) for it in fits]
                for squares, densities, penalty in zip(*scores, penalties, strict=True):
                    records.append((len(test), squares.mean(), densities.sum(), penalty))
                del fits  # They hold a copy of the training rows, which the next refit makes again.
            counts[test] += 1
        if not records:
            raise InputError(
                "No fold has both training and test rows. Check them, or give nested_cv inner=."
            )
        if not (tested := counts > 0).all():
            totals = totals[..., tested]
        totals /= counts[tested]

        notes = [f"In {len(it)} of the folds of {show(k)}: {it[0]}" for k, it in remarks.items()]
        if (lacking := np.isfinite(totals[0]).all(axis=1) & np.isnan(totals[1]).any(axis=1)).any():
            notes.append(
                f"The elpd of {quoted(np.array(names)[lacking])} is undefined: some fold is fitted "
                "exactly, or with no penalty leaves a weight undetermined. Use a penalty above 0."
            )
        if (endless := np.isinf(totals[0]).any(axis=1)).any():
            notes.append(
                f"The mse of {quoted(np.array(names)[endless])} is undefined: some prediction is "
                'infinite in the column\'s own units. Compare by="elpd".'
            )
        for note in notes:
            warn(note)
        folds = range(len(records) // len(names))
        index = pd.MultiIndex.from_product([folds, names], names=["fold", "model"])
        return Validation(
            tuple(names),
            totals,
            self.alignment.index[tested],
            splitter.units(self.locator)[tested],
            pd.DataFrame(records, index, ["n", "mse", "elpd", "penalty"]),
            self.by,
            str(splitter),
            self.seed,
            (*self.notes, *notes),
        )


def _ridge_predictions(fits: Sequence[RidgeFit], rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Means and log predictive densities, each (fits, rows), for fits that differ only in penalty.

    The density is that of the posterior at a fixed penalty: `Ridge(penalty=a)`, or `Flat()`.
    Where least squares fits every row, and so cannot learn σε, a = 0 means the limit a → 0.
    """
    decomposition, sigma_eps = fits[0].decomposition, fits[0].known_sigma_eps
    spectrum, f = decomposition.spectrum, decomposition.at(rows.basis)
    penalties = np.array([it.penalty for it in fits])
    flat = (penalties == 0) & (spectrum.r < spectrum.m)
    a = spectrum.finite_penalties(penalties)
    shrinkage = spectrum.shrinkage(a)
    point = f.mean(spectrum.intercept, shrinkage * spectrum.coordinates)
    point += 0.0 if rows.offset is None else rows.offset
    variance = f.variance(spectrum.intercept_variance, shrinkage, np.where(flat, np.nan, 1 / a))
    variance += rows.variances
    dofs = np.full(len(a), np.inf)
    if sigma_eps is None:
        dofs = spectrum.m - spectrum.r * flat
        Q = spectrum.rss0 + spectrum.evidence_terms(a)[1] * ~flat
        variance *= (np.where(Q > 0, Q, np.nan) / np.maximum(dofs, 1))[:, None]
    else:
        variance *= sigma_eps**2
    density = (rows.response - point) ** 2 / variance
    for dof in np.unique(dofs):
        density[dofs == dof] = log_density(density[dofs == dof], float(max(dof, 1)))
    return point, density - np.log(variance) / 2
