"""`Summary`: all that a fit needs of a table's rows, in a size that does not grow with them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design import saved_tables
from bayesreg.design import state as saving
from bayesreg.design.columns import Columns
from bayesreg.design.ranges import Ranges, column_ranges, joined
from bayesreg.design.samples import DroppedRows
from bayesreg.design.summaries.plans import Frame, Plan, complete_rows, framed
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.design.untrusted import read_learned, read_numbers, read_products, require
from bayesreg.display import Displayed, Part
from bayesreg.errors import InputError

SAMPLE_ROWS = 2_000


def add_up(parts: Iterable[Any]) -> Any:
    """Their sum, in order. Tuples add item by item, and None stands for no rows."""
    total = None
    for part in parts:
        if total is None:
            total = part
        elif isinstance(part, tuple):
            total = tuple(map(add_up, zip(total, part, strict=True)))
        elif part is not None:
            total = total + part
    return total


def random_keys(index: pd.Index, values: np.ndarray) -> np.ndarray:
    """A uniform number for each row: the same for the same rows, wherever they are computed."""
    seed = zlib.crc32(values.tobytes(), zlib.crc32(repr(index[0]).encode()))
    return np.random.default_rng(seed).random(len(index))


def lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """The positions of the lowest keys, in order."""
    return np.sort(np.argpartition(keys, min(count, len(keys) - 1))[:count])


@dataclass(frozen=True, eq=False)
class Sums:
    """Of one row or more.

    extremes: the least and the greatest value of the column from which the response is made.
    sample: the rows with the lowest `keys`, which are a random sample of all, for plots.
    """

    n: int
    log_weights: float
    frame: Frame
    qr: RFactor
    extremes: np.ndarray
    sample: pd.DataFrame
    keys: np.ndarray
    ranges: Ranges

    @classmethod
    def of(cls, plan: Plan, columns: Columns) -> Sums:
        y, weights, offset = plan.observed(columns).values()
        frame, qr = framed(plan, columns, y if offset is None else y - offset, weights)
        log_weights = 0.0 if weights is None else float(np.log(weights).sum())
        extremes = _extremes(plan.original(columns))
        keys = random_keys(columns.index, np.append(qr.center, frame.origin))
        chosen = lowest(keys, SAMPLE_ROWS)
        sample, ranges = columns.table.take(chosen), column_ranges(columns)
        return cls(len(y), log_weights, frame, qr, extremes, sample, keys[chosen], ranges)

    def __add__(self, other: Sums) -> Sums:
        frame, keys = self.frame.joined(other.frame), np.append(self.keys, other.keys)
        chosen = lowest(keys, SAMPLE_ROWS)
        return Sums(
            self.n + other.n,
            self.log_weights + other.log_weights,
            frame,
            self.frame.carry(self.qr, frame) + other.frame.carry(other.qr, frame),
            _extremes(np.append(self.extremes, other.extremes)),
            pd.concat([self.sample, other.sample]).take(chosen),
            keys[chosen],
            joined(self.ranges, other.ranges),
        )


def _extremes(values: np.ndarray) -> np.ndarray:
    return np.array([values.min(), values.max()])


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Displayed):
    """Made by `summarize`, and fitted by `fit_stream`. It holds a QR factor of the rows."""

    plan: Plan
    losses: DroppedRows = DroppedRows()  # noqa: RUF009
    sums: Sums | None = None

    @classmethod
    def of(cls, plan: Plan, chunk: pd.DataFrame) -> Summary:
        losses, runs = complete_rows(plan.columns, plan.given, chunk)
        return cls(plan, losses, add_up(Sums.of(plan, columns) for columns in runs))

    @property
    def n(self) -> int:
        """The rows in use."""
        return 0 if self.sums is None else self.sums.n

    def merge(self, other: Summary) -> Summary:
        """The summary of the rows of both. Rows that are in both count twice."""
        if not isinstance(other, Summary):
            raise InputError(
                f"A summary merges with a summary, not a {type(other).__name__}. To add rows, "
                "use summarize(summary, rows)."
            )
        if other.plan is not self.plan and (differences := self.plan.differences(other.plan)):
            raise InputError(
                f"The summaries differ in their {' and '.join(differences)}. To add rows on the "
                "terms of one of them, use summarize(summary, rows)."
            )
        return Summary(self.plan, self.losses + other.losses, add_up([self.sums, other.sums]))

    __add__ = merge

    def _parts(self) -> list[Part]:
        headline = f"Summary of {self.n:,} rows for {' '.join(self.plan.formula.split())}"
        return [headline, *self.plan.cautions, *self.losses.notes(), *self.plan.remarks]

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Everything in the summary: what JSON can write, and arrays of numbers."""
        plan, sums = self.plan, self.sums
        assert sums is not None
        frame, qr = sums.frame, sums.qr
        arrays = {"origin": frame.origin, "center": qr.center, "center_error": qr.center_error}
        arrays |= {"factor": qr.factor, "extremes": sums.extremes, "keys": sums.keys}
        state = {
            "plan": {
                **{each.name: getattr(plan, each.name) for each in fields(plan)},
                "response": saving.write_response(plan.response),
                "sources": asdict(plan.sources),
                "attrs": saved_tables.our_attrs(plan.attrs),
                "penalized_terms": saving.write_terms(plan.penalized_terms),
            },
            "ranges": sums.ranges,
            "losses": asdict(self.losses),
            "n": sums.n,
            "log_weights": sums.log_weights,
            "weight": qr.weight,
            "levels": frame.levels,
            "origins": {name: origin.tolist() for name, origin in frame.origins.items()},
            "index": saved_tables.write_index(sums.sample.index, "index", arrays),
            "sample": saved_tables.write_table(sums.sample, "sample", arrays),
        }
        return state, arrays

    @classmethod
    def from_state(cls, state: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> Summary:
        """The inverse of `to_state`. It raises one of Python's own errors if parts do not fit."""

        def array(name: str, *shape: int) -> np.ndarray:
            return read_numbers(arrays[name], shape, f"the summary's {name}")

        saved, extremes = state["plan"], array("extremes", 2)
        texts = ("unpenalized", "cautions", "remarks")
        checked: dict[str, Any] = {name: tuple(map(str, saved[name])) for name in texts} | {
            "formula": str(saved["formula"]),
            "terms": read_products(saved["terms"]),
            "response": saving.read_response(saved["response"], extremes),
            "sources": saving.read_sources(saved["sources"]),
            "learned": read_learned(saved["learned"]),
            "penalized_terms": saving.read_terms(saved["penalized_terms"]),
        }
        plan = Plan(**saved | checked)
        origins = {name: np.array(it, dtype=float) for name, it in state["origins"].items()}
        frame = Frame(plan, array("origin", len(plan.plain) + 1), state["levels"], origins)
        center, error = array("center", frame.width), array("center_error", frame.width)
        factor = array("factor", len(arrays["factor"]), frame.width)
        n, qr = int(state["n"]), RFactor(float(state["weight"]), center, error, factor)
        index = saved_tables.read_index(state["index"], "index", arrays)
        require(qr.weight > 0 and n >= len(index) > 0, "the number of rows")
        sample = saved_tables.read_table(state["sample"], "sample", arrays, index)
        keys = array("keys", len(index))
        ranges = {name: (float(low), float(high)) for name, (low, high) in state["ranges"].items()}
        sums = Sums(n, float(state["log_weights"]), frame, qr, extremes, sample, keys, ranges)
        return cls(plan, DroppedRows(**state["losses"]), sums)
