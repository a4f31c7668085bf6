"""Ways to divide rows into those that train a model and those that test it."""

import numbers
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.design.design import Design
from bayesreg.design.samples import require_same_order
from bayesreg.errors import InputError
from bayesreg.progress import tracked
from bayesreg.results.inputs import column_at

type Splits = Iterator[tuple[np.ndarray, np.ndarray]]


class RowLocator:
    """Where a design's rows lie among the user's `size` rows. `counts` repeats a place."""

    def __init__(self, design: Design, table: pd.DataFrame | None = None) -> None:
        self.design, self.places = design, design.positions
        ranks, distinct = pd.factorize(design.positions)
        if table is not None:
            self.size = len(table)
        elif len(design.dropped):
            self.size = max(len(distinct) + len(design.dropped), int(distinct.max()) + 1)
        else:
            self.places, self.size = ranks, len(distinct)

    def column(self, given: Any, what: str) -> pd.Series:
        """The value at each of the design's rows, from a column's name or a value for each row."""
        if isinstance(given, str):
            values = column_at(self.design, given)
        elif np.shape(given) != (self.size,):
            raise InputError(
                f"{what} has shape {np.shape(given)}. Give a column's name, or one value for "
                f"each of the {self.size:,} rows."
            )
        else:
            values = pd.Series(given).iloc[self.places]
            if isinstance(given, pd.Series):
                require_same_order(values, self.design.index, what, self.design.dropped)
        if (missing := values.isna().to_numpy()).any():
            row = show(self.design.index[missing.argmax()])
            raise InputError(f"{what} is missing in row {row}. Fill it, or drop the row.")
        return values

    def mask(self, given: Any, what: str) -> np.ndarray:
        """Which of the design's rows are among the user's, given by position or by a mask."""
        chosen = np.asarray(given)
        if chosen.dtype == bool:
            return self.column(given, what).to_numpy(dtype=bool)
        whole = chosen.ndim == 1 and chosen.dtype.kind in "iu" and chosen.size > 0
        if not whole or chosen.min() < 0 or chosen.max() >= self.size:
            raise InputError(
                f"{what} must be row positions from 0 to {self.size - 1:,}, or True or False for "
                f"each row, not {show(given)}."
            )
        return np.isin(self.places, chosen)


@dataclass(frozen=True, eq=False, kw_only=True)
class Splitter:
    """Assigns whole units to folds: rows, times, or `groups` by a column's name or by label."""

    groups: Any = None

    def units(self, locator: RowLocator) -> np.ndarray:
        """A whole number for each of the design's rows."""
        if self.groups is None:
            return np.arange(locator.design.n)
        return pd.factorize(locator.column(self.groups, "groups"))[0]

    def test_units(self, count: int, rng: np.random.Generator) -> Collection[np.ndarray]:
        """For each fold, which of `count` units it tests."""
        raise NotImplementedError

    def splits(self, locator: RowLocator, rows: np.ndarray, rng: np.random.Generator) -> Splits:
        """Training and test rows, from among the design's `rows`."""
        distinct, codes = np.unique(self.units(locator)[rows], return_inverse=True)
        for units in tracked(self.test_units(len(distinct), rng), "Fold"):
            tested = np.zeros(len(distinct), dtype=bool)
            tested[units] = True
            yield rows[self._training(tested)[codes]], rows[tested[codes]]

    def _training(self, tested: np.ndarray) -> np.ndarray:
        return ~tested

    def resized(self, k: int, share: Any = None) -> Splitter:
        """k folds, or one that tests a `share`, with the same groups or the same order in time."""
        return KFold(k, groups=self.groups) if k > 1 else HoldOut(share, groups=self.groups)

    @property
    def _unit(self) -> str:
        return "row" if self.groups is None else "group"

    def _require_units(self, count: int, least: int) -> None:
        if count < least:
            raise InputError(
                f"The splits ({self}) need at least {least} distinct {self._unit}s, and there are "
                f"{count}. Use fewer folds, or more data."
            )


def require_count(value: Any, name: str, least: int) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}={value!r}: give a whole number, {least} or more.")


def _require_share(share: Any) -> None:
    if not isinstance(share, float) or not 0 < share < 1:
        raise InputError(f"The share of rows to test is {share!r}. Give one such as 0.25.")


@dataclass(frozen=True, eq=False)
class KFold(Splitter):
    """k folds of rows or `groups`, dealt at random `repeats` times, or else taken in order."""

    k: int = 10
    repeats: int = 1
    shuffle: bool = True

    def __post_init__(self) -> None:
        require_count(self.k, "k", 2)
        require_count(self.repeats, "repeats", 1)
        if self.repeats > 1 and not self.shuffle:
            raise InputError("Without shuffling, every repeat is the same. Leave one option out.")

    def test_units(self, count: int, rng: np.random.Generator) -> Collection[np.ndarray]:
        self._require_units(count, self.k)
        deal = rng.permutation if self.shuffle else np.arange
        return [fold for _ in range(self.repeats) for fold in np.array_split(deal(count), self.k)]

    def __str__(self) -> str:
        repeated = f", dealt {self.repeats} times" if self.repeats > 1 else ""
        return f"{self.k} folds of {self._unit}s{repeated}"


@dataclass(frozen=True, eq=False)
class HoldOut(Splitter):
    """One random `share` of the rows or `groups` tests what the rest has learned."""

    share: float = 0.25

    def __post_init__(self) -> None:
        _require_share(self.share)

    def test_units(self, count: int, rng: np.random.Generator) -> Collection[np.ndarray]:
        self._require_units(count, 2)
        return [rng.permutation(count)[: _part(count, self.share)]]

    def __str__(self) -> str:
        return f"{self.share:.0%} of the {self._unit}s held out"


@dataclass(frozen=True, eq=False)
class LeaveOneOut(Splitter):
    """Each row, or each of the `groups`, in turn."""

    def test_units(self, count: int, rng: np.random.Generator) -> Collection[np.ndarray]:
        self._require_units(count, 2)
        return np.arange(count)[:, None]

    def __str__(self) -> str:
        return f"each {self._unit} left out in turn"


@dataclass(frozen=True, eq=False)
class ForwardInTime(Splitter):
    """k successive spans of time, each predicted from the rows before it.

    time: a column's name, or a number or date for each row. By default the rows are in order.
    gap: how many distinct times to skip between the training rows and each span.
    share: the part of all times that the spans cover. By default k/(k + 1).
    """

    k: int = 5
    time: Any = None
    gap: int = 0
    share: float | None = None
    groups: None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        require_count(self.k, "k", 1)
        require_count(self.gap, "gap", 0)
        if self.share is not None:
            _require_share(self.share)

    def units(self, locator: RowLocator) -> np.ndarray:
        if self.time is None:
            return super().units(locator)
        times = locator.column(self.time, "time")
        ordered = isinstance(times.dtype, pd.PeriodDtype) or getattr(times.dtype, "ordered", False)
        if times.dtype.kind == "O" and not ordered:
            # Text sorts "10/1" before "9/1", so it is taken only where it is unambiguous.
            text = times.astype(str)
            times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            if times.hasnans:
                raise InputError(
                    f"time has the value {show(text[times.isna().to_numpy()].iloc[0])}. Give "
                    "numbers, or dates such as 2024-01-31; pandas.to_datetime reads other forms."
                )
        return pd.factorize(times, sort=True)[0]

    def test_units(self, count: int, rng: np.random.Generator) -> Collection[np.ndarray]:
        covered = count // (self.k + 1) * self.k if self.share is None else _part(count, self.share)
        if covered < self.k or count - covered <= self.gap:
            raise InputError(
                f"{count} distinct times are too few for {self.k} spans and gap={self.gap}. "
                "Use fewer spans or a shorter gap."
            )
        return np.array_split(np.arange(count - covered, count), self.k)

    def _training(self, tested: np.ndarray) -> np.ndarray:
        return np.arange(len(tested)) < tested.argmax() - self.gap

    def resized(self, k: int, share: Any = None) -> Splitter:
        return replace(self, k=k, share=share)

    def __str__(self) -> str:
        return f"{self.k} span{'s' if self.k > 1 else ''}, forward in time"


def _part(count: int, share: float) -> int:
    return min(max(round(count * share), 1), count - 1)


@dataclass(frozen=True, eq=False)
class _Given(Splitter):
    pairs: list[Any]

    def splits(self, locator: RowLocator, rows: np.ndarray, rng: np.random.Generator) -> Splits:
        for pair in tracked(self.pairs, "Fold"):
            train, test = (locator.mask(part, "Each part of a fold")[rows] for part in pair)
            if (both := train & test).any():
                row = show(locator.design.index[rows[both.argmax()]])
                raise InputError(f"A fold both trains and tests on row {row}. Keep them apart.")
            if train.any() and test.any():
                yield rows[train], rows[test]

    def resized(self, k: int, share: Any = None) -> Splitter:
        """Pairs that only ever test later rows are taken to follow time."""
        arrays = (map(np.asarray, pair) for pair in self.pairs)
        parts = ([np.flatnonzero(it) if it.dtype == bool else it for it in two] for two in arrays)
        if all(train.size and test.size and train.max() < test.min() for train, test in parts):
            return ForwardInTime(k, share=share)
        return super().resized(k, share)

    def __str__(self) -> str:
        return f"{len(self.pairs)} given split{'s' if len(self.pairs) > 1 else ''}"


def as_splitter(folds: Any, like: Splitter | None = None) -> Splitter:
    """A number means that many folds: random ones, or of the same kind as `like`."""
    if isinstance(folds, Splitter):
        return folds
    if isinstance(folds, numbers.Integral):
        require_count(folds, "folds", 2)
        return (like or Splitter()).resized(int(folds))
    pairs = list(folds) if isinstance(folds, Iterable) else []
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError(
            f"folds={show(folds)}: give a number, one of KFold, HoldOut, LeaveOneOut and "
            "ForwardInTime, or pairs of training and test positions such as cv.split(X) yields."
        )
    return _Given(pairs)
