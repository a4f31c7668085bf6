"""`Contest`: models lined up on the same rows, to be trained on some and scored on others."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.columns import quoted, show
from bayesreg.data.design import Design
from bayesreg.data.rows import Rows
from bayesreg.errors import InputError
from bayesreg.glm.defaults import resolve
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.conventions import checked_penalties
from bayesreg.linear.folds import CrossProducts
from bayesreg.linear.selection import RULES
from bayesreg.results.alignment import Alignment, align, discrete_family, is_discrete, same_values
from bayesreg.results.fit import Fit
from bayesreg.results.validation import Losses, Validation, checked_score
from bayesreg.selection.candidates import blaming, design_of, named, with_designs
from bayesreg.selection.recipes import BayesRecipe, Forecast, Recipe, RidgeRecipe, forecast_of
from bayesreg.selection.splits import Origin, Split, Splitter
from bayesreg.workflow.fitting import checked_seed


@dataclass(frozen=True)
class Entry:
    """A design and how to fit it: one model, or one for each of several penalties."""

    products: CrossProducts
    recipe: Recipe
    names: tuple[str, ...]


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
        **design_options: Any,
    ) -> "Contest":
        """See `cross_validate`."""
        seed, by = checked_seed(seed), checked_score(by)
        given = named(models)
        found, notes = with_designs(given, table, **design_options)
        default: Recipe = BayesRecipe(prior, family, engine, model, seed)
        if penalty is not None:
            if default != BayesRecipe():
                raise InputError(
                    "penalty= asks for the closed form, which has no prior, family, engine or "
                    "model. Leave those out, or give prior=priors.Ridge(penalty=...) instead."
                )
            default = RidgeRecipe(checked_rules(penalty))
        fitted = all(isinstance(each, Fit | RidgeFit) for each in found.values())
        if fitted and default != BayesRecipe(model=model):
            raise InputError("A fit keeps its own penalty, prior, family and engine. Give none.")
        entries = {}
        for name, each in found.items():
            design = design_of(name, each)
            with blaming(show(name)):
                recipe = _recipe(each, default, model, seed)
            entries[name] = Entry(CrossProducts(design), recipe, _names(name, recipe, len(found)))
        designs = {name: entry.products.design for name, entry in entries.items()}
        alignment = align(designs, _discrete(entries, found))
        first = next(iter(given))
        origin = Origin(designs[first], table if isinstance(given[first], str) else None)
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
            order, design = self.alignment.orders[key], entry.products.design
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
            if (weights := entry.products.design.weights) is None:
                return False
            found.append(weights[self.alignment.orders[key]])
        return all(same_values(found[0], weights) for weights in found)

    def _find(self, name: str) -> tuple[Entry, np.ndarray]:
        key = next(key for key, entry in self.entries.items() if name in entry.names)
        return self.entries[key], self.alignment.orders[key]

    def fit(self, name: str, train: np.ndarray) -> Fit | RidgeFit:
        """One model, fitted to these rows alone."""
        entry, order = self._find(name)
        design = entry.products.design
        trained = design if len(train) == design.n else design.subset(order[train])
        return entry.recipe.fit(trained, entry.names.index(name))

    def held_out(self, name: str, fitted: Fit | RidgeFit, test: np.ndarray) -> Rows:
        entry, order = self._find(name)
        return entry.products.design.held_out(fitted.design, order[test])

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


def checked_rules(penalty: Any) -> tuple[float | str, ...]:
    """One or more penalties, each a number or the name of a rule."""
    single = isinstance(penalty, str | numbers.Real) or np.ndim(penalty) == 0
    found: list[float | str] = []
    for each in [penalty] if single else list(penalty) or [[]]:
        if isinstance(each, str) and each.lower() not in RULES:
            raise InputError(f"penalty={each!r}: give a number, or one of {', '.join(RULES)}.")
        is_rule = isinstance(each, str)
        found.append(each.lower() if is_rule else float(checked_penalties([each], "penalty")[0]))
    if len(set(found)) < len(found):
        raise InputError(f"penalty has {show(max(found, key=found.count))} twice. Give it once.")
    return tuple(found)


def _recipe(each: Any, default: Recipe, model: Any, seed: int) -> Recipe:
    if isinstance(each, RidgeFit):
        return RidgeRecipe((each.rule or each.penalty,), each.known_sigma_eps)
    if isinstance(each, Fit):
        if each.prior is None and model is None:
            raise InputError("A fit does not keep your model's code. Pass it again as model=.")
        own = model if each.prior is None else None
        return BayesRecipe(each.prior, each.family, each.engine, own, seed)
    if isinstance(default, BayesRecipe) and default.model is None:
        # Only to refuse a bad prior or family now: each fold resolves its own defaults.
        resolve(each, default.prior, default.family)
    return default


def _names(name: str, recipe: Recipe, designs: int) -> tuple[str, ...]:
    if isinstance(recipe, BayesRecipe) or len(recipe.penalties) == 1:
        return (name,)
    labels = [a if isinstance(a, str) else f"{a:.4g}" for a in recipe.penalties]
    if len(set(labels)) < len(labels):
        labels = list(map(str, recipe.penalties))
    return tuple(f"{name}, " * (designs > 1) + f"penalty={label}" for label in labels)


def _discrete(entries: Mapping[str, Entry], models: Mapping[str, Any]) -> dict[str, bool]:
    found = {}
    for name, entry in entries.items():
        recipe, design = entry.recipe, entry.products.design
        if isinstance(models[name], Fit):
            found[name] = is_discrete(models[name])
        elif isinstance(recipe, RidgeRecipe):
            found[name] = False
        elif recipe.model is None:
            found[name] = recipe.family is not None and discrete_family(recipe.family)
        else:
            rivals = any(other.recipe != recipe for other in entries.values())
            found[name] = rivals and is_discrete(recipe.fit(design))
    return found
