"""`Contest`: models lined up on the same rows, to be trained on some and scored on others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted, show
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.errors import InputError
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.alignment import Alignment, align, all_discrete, same_values
from bayesreg.results.fit import Fit
from bayesreg.results.validation import Losses, Validation, checked_score
from bayesreg.selection.candidates import named, with_designs
from bayesreg.selection.entries import Entry, discrete_entries, entries_of
from bayesreg.selection.recipes import Forecast, forecast_of
from bayesreg.selection.splits import Origin, Split, Splitter
from bayesreg.workflow.fitting import checked_seed


@dataclass(frozen=True, eq=False)
class Contest:
    """Rows are given as positions in the first design."""

    entries: Mapping[str, Entry]
    alignment: Alignment
    origin: Origin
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
    ) -> "Contest":
        """See `cross_validate`."""
        seed, by = checked_seed(seed), checked_score(by)
        given = named(models)
        found, notes = with_designs(given, table, **design_options)
        settings = {"penalty": penalty, "prior": prior, "family": family, "engine": engine}
        entries = entries_of(found, **settings, model=model, seed=seed, progress=progress)
        alignment = align({name: entry.design for name, entry in entries.items()})
        all_discrete(discrete_entries(entries), alignment)
        first = next(iter(given))
        origin = Origin(entries[first].design, table if isinstance(given[first], str) else None)
        notes += alignment.notes
        return cls(entries, alignment, origin, by, seed, notes, np.random.default_rng(seed))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for entry in self.entries.values() for name in entry.names)

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.origin.design.n)

    def splits(self, splitter: Splitter, rows: np.ndarray) -> Iterable[Split]:
        return splitter.splits(self.origin, rows, self.rng)

    def validate(self, splitter: Splitter, rows: np.ndarray) -> Validation:
        """Cross-validate every model among these rows alone."""
        return self.tally(self.names, splitter, rows, self._losses)

    def tally(
        self,
        names: Sequence[str],
        splitter: Splitter,
        rows: np.ndarray,
        score: Callable[[np.ndarray, np.ndarray, dict[str, list[str]]], Losses],
    ) -> Validation:
        """Gather `score(train, test, remarks)` over the folds."""
        design = self.origin.design
        squares, densities = np.zeros((2, len(names), design.n))
        counts, by_fold = np.zeros(design.n), []
        remarks: dict[str, list[str]] = {}
        for train, test in self.splits(splitter, rows):
            losses = score(train, test, remarks)
            squares[:, test] += losses.squares
            densities[:, test] += losses.densities
            counts[test] += 1
            n, elpd = np.full(len(names), len(test)), losses.densities.sum(axis=1)
            by_fold.append(np.array([n, losses.mean("mse"), elpd, losses.penalties]).T)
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
            Losses(squares, densities, np.median(folds[..., 3], axis=0)),
            design.index[tested],
            splitter.units(self.origin)[tested],
            fold_scores.astype({"n": int}),
            self.by,
            str(splitter),
            self.seed,
            (*self.notes, *_summarise(remarks, names, squares, densities)),
        )

    def _losses(self, train: np.ndarray, test: np.ndarray, remarks: dict[str, list[str]]) -> Losses:
        parts = []
        for key, entry in self.entries.items():
            order, design = self.alignment.orders[key], entry.design
            try:
                forecast = entry.recipe.forecast(
                    entry.products, order[train], order[test], median=self.alignment.rescaled
                )
            except InputError as error:
                if len(self.entries) == 1:
                    raise InputError(f"In a fold of {len(train):,} rows: {error}") from None
                nothing = np.full((len(entry.names), len(test)), np.nan)
                forecast = Forecast(nothing, nothing, nothing[:, 0], (str(error),))
            if forecast.notes:
                remarks.setdefault(key, []).append(" ".join(forecast.notes))
            weights = self._weights(design.weights)
            scale = None if weights is None else weights[order[test]]
            parts.append(self._scored(design, forecast, design.y[order[test]], scale))
        return parts[0] if len(parts) == 1 else _joined(parts, axis=0)

    def _scored(
        self, design: Design, forecast: Forecast, y: np.ndarray, weights: np.ndarray | None
    ) -> Losses:
        center, densities = forecast.center, forecast.density
        if self.alignment.rescaled:
            y, center = design.response.inverse(y), design.response.inverse(center)
            densities = densities + design.response.log_jacobian(y)
        with np.errstate(over="ignore"):
            squares = (y - center) ** 2
        return Losses(
            squares if weights is None else squares * weights, densities, forecast.penalties
        )

    def _weights(self, own: np.ndarray | None) -> np.ndarray | None:
        return own if self._same_weights else None

    @cached_property
    def _same_weights(self) -> bool:
        """Squared errors are weighted only if every model would weight them alike."""
        found = []
        for key, entry in self.entries.items():
            if (weights := entry.design.weights) is None:
                return False
            found.append(weights[self.alignment.orders[key]])
        return all(same_values(found[0], weights) for weights in found)

    def _find(self, name: str) -> tuple[Entry, np.ndarray]:
        key = next(key for key, entry in self.entries.items() if name in entry.names)
        return self.entries[key], self.alignment.orders[key]

    def fit(self, name: str, train: np.ndarray) -> Fit | RidgeFit:
        """One model, fitted to these rows alone."""
        entry, order = self._find(name)
        return entry.fit(name, order[train])

    def held_out(self, name: str, fitted: Fit | RidgeFit, test: np.ndarray) -> Rows:
        entry, order = self._find(name)
        return entry.design.held_out(fitted.design, order[test])

    def score(self, fitted: Fit | RidgeFit, chunks: Iterable[Rows]) -> Losses:
        """One fit's losses on labelled rows, on the scale that the contest uses."""
        parts = []
        for rows in chunks:
            assert rows.y is not None
            if len(rows.y):
                forecast = forecast_of(fitted, rows, median=self.alignment.rescaled)
                parts.append(
                    self._scored(fitted.design, forecast, rows.y, self._weights(rows.weights))
                )
        if not parts:
            raise InputError("No test row is complete, so there is nothing to score.")
        return _joined(parts, axis=1)


def _joined(parts: Sequence[Losses], axis: int) -> Losses:
    """The losses of more models (axis 0), or of the same ones on more rows (axis 1)."""
    return Losses(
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
