"""`cross_validate`: the error of models on rows that they were not fitted to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted, show
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.errors import InputError, warn
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.alignment import Alignment, align, all_discrete, same_values
from bayesreg.results.fit import Fit
from bayesreg.results.validation import RowScores, Validation, checked_score
from bayesreg.selection.arguments import named, with_designs
from bayesreg.selection.candidates import Candidate, candidates_of, discrete_candidates
from bayesreg.selection.specifications import Predictions, predictions_of
from bayesreg.selection.splits import RowLocator, Splitter, as_splitter
from bayesreg.workflow.fitting import checked_seed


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
    splitter, validator = as_splitter(folds), CrossValidator.of(models, table, **options)
    return validator.warned(validator.validate(splitter, validator.rows))


@dataclass(frozen=True, eq=False)
class CrossValidator:
    """Trains candidates on some rows and scores them on others, by position in the first design."""

    candidates: Mapping[str, Candidate]
    alignment: Alignment
    locator: RowLocator
    by: str
    seed: int
    notes: tuple[str, ...]
    rng: np.random.Generator

    @classmethod
    def of(
        cls,
        models: Any,
        table: Any = None,
        *,
        by: str = "mse",
        penalty: Any = None,
        prior: Any = None,
        family: Any = None,
        engine: Any = None,
        model: Any = None,
        seed: int | None = None,
        progress: bool = False,
        **design_options: Any,
    ) -> "CrossValidator":
        """See `cross_validate`."""
        seed, by = checked_seed(seed), checked_score(by)
        given = named(models)
        found, notes = with_designs(given, table, **design_options)
        settings = {"penalty": penalty, "prior": prior, "family": family, "engine": engine}
        candidates = candidates_of(found, **settings, model=model, seed=seed, progress=progress)
        alignment = align({name: candidate.design for name, candidate in candidates.items()})
        all_discrete(discrete_candidates(candidates), alignment)
        first = next(iter(given))
        locator = RowLocator(
            candidates[first].design, table if isinstance(given[first], str) else None
        )
        notes += alignment.notes
        return cls(candidates, alignment, locator, by, seed, notes, np.random.default_rng(seed))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for candidate in self.candidates.values() for name in candidate.names)

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.locator.design.n)

    def warned(self, validation: Validation) -> Validation:
        """The same, after a warning for each thing that went wrong in its folds."""
        for note in validation.notes[len(self.notes) :]:
            warn(note)
        return validation

    def validate(self, splitter: Splitter, rows: np.ndarray) -> Validation:
        """Cross-validate every model among these rows alone."""
        return self.over_folds(self.names, splitter, rows, self._fold_scores)

    def over_folds(
        self,
        names: Sequence[str],
        splitter: Splitter,
        rows: np.ndarray,
        score: Callable[[np.ndarray, np.ndarray, dict[str, list[str]]], RowScores],
    ) -> Validation:
        """Gather `score(train, test, remarks)` over the folds. It adds its notes to `remarks`."""
        design = self.locator.design
        squares, densities = np.zeros((2, len(names), design.n))
        counts, by_fold = np.zeros(design.n), []
        remarks: dict[str, list[str]] = {}
        for train, test in splitter.splits(self.locator, rows, self.rng):
            scores = score(train, test, remarks)
            squares[:, test] += scores.squares
            densities[:, test] += scores.densities
            counts[test] += 1
            n, elpd = np.full(len(names), len(test)), scores.densities.sum(axis=1)
            by_fold.append(np.array([n, scores.mean("mse"), elpd, scores.penalties]).T)
        if not by_fold:
            raise InputError("No fold has both training and test rows. Check the folds.")
        if not (tested := counts > 0).all():
            squares, densities, counts = squares[:, tested], densities[:, tested], counts[tested]
        squares /= counts
        densities /= counts
        folds = np.array(by_fold)
        index = pd.MultiIndex.from_product([range(len(folds)), names], names=["fold", "model"])
        fold_scores = pd.DataFrame(folds.reshape(-1, 4), index, ["n", "mse", "elpd", "penalty"])
        return Validation(
            tuple(names),
            RowScores(squares, densities, np.median(folds[..., 3], axis=0)),
            design.index[tested],
            splitter.units(self.locator)[tested],
            fold_scores.astype({"n": int}),
            self.by,
            str(splitter),
            self.seed,
            (*self.notes, *_summarise(remarks, names, squares, densities)),
        )

    def _fold_scores(
        self, train: np.ndarray, test: np.ndarray, remarks: dict[str, list[str]]
    ) -> RowScores:
        parts = []
        for key, candidate in self.candidates.items():
            order, design = self.alignment.orders[key], candidate.design
            try:
                predicted = candidate.specification.predict(
                    design, order[train], order[test], median=self.alignment.rescaled
                )
            except InputError as error:
                if len(self.candidates) == 1:
                    raise InputError(f"In a fold of {len(train):,} rows: {error}") from None
                nothing = np.full((len(candidate.names), len(test)), np.nan)
                predicted = Predictions(nothing, nothing, nothing[:, 0], (str(error),))
            if predicted.notes:
                remarks.setdefault(key, []).append(" ".join(predicted.notes))
            weights = self._weights(design.weights)
            scale = None if weights is None else weights[order[test]]
            parts.append(self._scored(design, predicted, design.y[order[test]], scale))
        return parts[0] if len(parts) == 1 else _joined(parts, axis=0)

    def _scored(
        self, design: Design, predicted: Predictions, y: np.ndarray, weights: np.ndarray | None
    ) -> RowScores:
        point, densities = predicted.point, predicted.density
        if self.alignment.rescaled:
            y, point = design.response.inverse(y), design.response.inverse(point)
            densities = densities + design.response.log_jacobian(y)
        with np.errstate(over="ignore"):
            squares = (y - point) ** 2
        return RowScores(
            squares if weights is None else squares * weights, densities, predicted.penalties
        )

    def _weights(self, own: np.ndarray | None) -> np.ndarray | None:
        return own if self._same_weights else None

    @cached_property
    def _same_weights(self) -> bool:
        """Squared errors are weighted only by precisions, not trials, that every model shares."""
        found = []
        for key, candidate in self.candidates.items():
            weights = candidate.design.weights
            if weights is None or candidate.design.response.trials is not None:
                return False
            found.append(weights[self.alignment.orders[key]])
        return all(same_values(found[0], weights) for weights in found)

    def _find(self, name: str) -> tuple[Candidate, np.ndarray]:
        key = next(key for key, candidate in self.candidates.items() if name in candidate.names)
        return self.candidates[key], self.alignment.orders[key]

    def fit(self, name: str, train: np.ndarray) -> Fit | RidgeFit:
        """One model, fitted to these rows alone."""
        candidate, order = self._find(name)
        return candidate.fit(name, order[train])

    def held_out(self, name: str, fitted: Fit | RidgeFit, test: np.ndarray) -> Rows:
        candidate, order = self._find(name)
        return candidate.design.held_out(fitted.design, order[test])

    def score(self, fitted: Fit | RidgeFit, chunks: Iterable[Rows]) -> RowScores:
        """One fit's scores on labelled rows, on the scale that all the candidates share."""
        parts = []
        for rows in chunks:
            assert rows.y is not None
            if len(rows.y):
                predicted = predictions_of(fitted, rows, median=self.alignment.rescaled)
                parts.append(
                    self._scored(fitted.design, predicted, rows.y, self._weights(rows.weights))
                )
        if not parts:
            raise InputError("No test row is complete, so there is nothing to score.")
        return _joined(parts, axis=1)


def _joined(parts: Sequence[RowScores], axis: int) -> RowScores:
    """The scores of more models (axis 0), or of the same ones on more rows (axis 1)."""
    return RowScores(
        np.concatenate([part.squares for part in parts], axis),
        np.concatenate([part.densities for part in parts], axis),
        parts[0].penalties if axis else np.concatenate([part.penalties for part in parts]),
    )


def _summarise(
    remarks: Mapping[str, list[str]],
    names: Sequence[str],
    squares: np.ndarray,
    densities: np.ndarray,
) -> list[str]:
    notes = [
        f"In {len(found)} of the folds of {show(name)}: {found[0]}"
        for name, found in remarks.items()
    ]
    lacking = np.isfinite(squares).all(axis=1) & np.isnan(densities).any(axis=1)
    if lacking.any():
        notes.append(
            f"The elpd of {quoted(np.array(names)[lacking])} is undefined: some fold is fitted "
            "exactly, or with no penalty leaves a weight undetermined. Use a penalty above 0."
        )
    return notes
