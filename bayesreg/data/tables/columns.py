"""What each column holds: numbers, true and false, or labels."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.data.tables.cells import Cells
from bayesreg.data.tables.gaps import GAPS_AMONG_NUMBERS, WORDS_FOR_NOTHING, gaps_among_labels
from bayesreg.data.tables.numerals import (
    MARKS,
    are_codes,
    are_numbers,
    find_unit,
    first,
    have_marks,
    is_number,
    to_numbers,
)
from bayesreg.data.tables.options import Options
from bayesreg.data.tables.strays import listed
from bayesreg.errors import InputError, warn

_FLAGS = pa.array(["true", "false"])


@dataclass(frozen=True)
class _Reading:
    """The decimal marks under which all of a column's cells are numbers, and their unit."""

    marks: tuple[str, ...]
    unit: str


class Columns:
    """Converts run after run of cells. The first run decides what each column holds.

    With `typed`, the file has its own types, and its text is taken as labels.
    """

    def __init__(self, options: Options, source: str, *, typed: bool = False) -> None:
        self.options, self.source, self.typed = options, source, typed
        self.gaps = pa.array([*GAPS_AMONG_NUMBERS, *options.missing])
        self.marks: set[str] = set()
        self.units: dict[str, str] = {}  # of the numeric columns
        self.flags: set[str] = set()
        self.label_gaps: dict[str, Collection[str]] = {}
        self.rows = 0

    def convert(self, cells: Cells, names: list[str]) -> pa.Table:
        texts = [name for name in names if name in cells.levels]
        present = {name: _without(cells.levels[name], self.gaps) for name in texts}
        if not self.rows:
            self.units = {name: "" for name in names if name not in cells.levels}
        readings = {name: self._read(name, present[name], cells) for name in texts}
        numeric = {name: reading for name, reading in readings.items() if reading}
        self.marks |= cells.marks
        self.marks.update(it.marks[0] for it in numeric.values() if len(it.marks) == 1)
        columns = {name: cells.columns[name] for name in names}
        for name in texts:
            if name in numeric or name in self.flags:
                column = _blank_out(columns[name], cells.levels[name], self.gaps)
                columns[name] = (
                    to_numbers(
                        column,
                        self._mark(name, numeric[name], present[name], cells),
                        self.units[name],
                    )
                    if name in numeric
                    else pc.equal(pc.ascii_lower(column), "true")
                )
            else:
                columns[name] = self._labels(name, present[name], cells, numeric)
        self.rows += len(cells)
        return pa.Table.from_arrays(list(map(self._without_sentinels, columns.values())), names)

    def _read(self, name: str, present: pa.Array, cells: Cells) -> _Reading | None:
        """How to read a column as numbers, or None if it holds flags or labels."""
        options = self.options
        forced = name in options.numeric
        if name in self.label_gaps or name in options.text or name in options.lowercase:
            return None
        if self.typed and not forced:
            return None
        opening = present[0].as_py() if len(present) else "0"
        settled = forced or name in self.units
        if name in self.flags or (not settled and opening.lower() in ("true", "false")):
            odd = first(present, pc.invert(pc.is_in(pc.ascii_lower(present), _FLAGS)))
            if odd is None:
                self.flags.add(name)
            elif name in self.flags:
                raise self._stray(name, odd, cells, "true or false")
            return None
        if not settled and not is_number(opening):
            return None
        marks = (options.decimal,) if options.decimal else MARKS
        unit = self.units.get(name, "")
        if unit or not pc.all(pc.ascii_is_decimal(present), min_count=0).as_py():
            if not unit and (forced or name not in self.units):
                unit = find_unit(present, any_word=forced)
            if not settled and not any(
                are_numbers(present[:100], mark, unit).false_count == 0 for mark in marks
            ):
                return None
            fits = {mark: are_numbers(present, mark, unit) for mark in marks}
            marks = tuple(mark for mark, fit in fits.items() if not fit.false_count)
            if not marks and settled:
                best = max(fits.values(), key=lambda fit: fit.true_count)
                raise self._stray(name, first(present, pc.invert(best)), cells, "a plain number")
            if not marks:
                return None
        padded = present.filter(pc.starts_with(present, "0"))
        code = None if forced else first(padded, are_codes(padded))
        if code and not have_marks(present).true_count:
            if settled:
                raise self._stray(name, code, cells, "a plain number")
            return None
        self.units[name] = unit
        return _Reading(marks, unit)

    def _mark(self, name: str, reading: _Reading, present: pa.Array, cells: Cells) -> str:
        """The column's decimal mark. Cells such as 1,234 take it from the rest of the table."""
        cell = first(present, have_marks(present)) if len(reading.marks) > 1 else None
        if cell is None:
            return reading.marks[0]
        if len(self.marks) == 1:
            return next(iter(self.marks))
        if "," in cell and reading.unit in ("$", "£"):
            return "."
        # 950 beside 1.234, and nothing like 1.23, is how thousands look.
        hundreds = pc.match_substring_regex(present, "^[1-9][0-9]{2}$").true_count
        if cells.usual_mark == "." and "," not in self.marks and "," not in cell and not hundreds:
            return "."
        point, comma = (to_numbers(pa.array([cell]), mark, reading.unit)[0] for mark in MARKS)
        raise InputError(
            f"In {self.source}, {cell!r} in row {self._row(name, cell, cells)} of column {name!r} "
            f'can be read two ways. Give decimal="." if it is {point.as_py():g}, or decimal="," '
            f"if it is {comma.as_py():g}."
        )

    def _labels(
        self, name: str, present: pa.Array, cells: Cells, numeric: Collection[str]
    ) -> pa.ChunkedArray:
        levels = cells.levels[name]
        if name not in self.label_gaps:
            gaps: Collection[str] = [""]
            if not (self.typed or name in self.options.text):
                words = pa.array(WORDS_FOR_NOTHING)
                seen = {
                    word
                    for other in (numeric if pc.is_in(levels, words).true_count else ())
                    for word in words.filter(pc.is_in(words, cells.levels[other])).to_pylist()
                }
                gaps = gaps_among_labels(present[:1000].to_pylist(), seen)
                if (
                    "NA" not in {*gaps, *self.options.missing}
                    and pc.index(levels, "NA").as_py() >= 0
                ):
                    warn(
                        f"In {self.source}, 'NA' in column {name!r} was kept as a code like "
                        f"{present[0].as_py()!r}. Give {listed('text', name)} to confirm, or "
                        f"{listed('missing', 'NA')} if it is a missing value."
                    )
            self.label_gaps[name] = [*gaps, *self.options.missing]
        column = _blank_out(cells.columns[name], levels, pa.array(self.label_gaps[name]))
        return pc.utf8_lower(column) if name in self.options.lowercase else column

    def _without_sentinels(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """`missing=[-999]` also covers -999.0, and numbers that the file stores as such."""
        for cell in filter(is_number, self.options.missing):
            if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                mark = self.options.decimal or ("," if self.marks == {","} else ".")
                cells = pa.array([cell])
                for value in to_numbers(cells.filter(are_numbers(cells, mark, "")), mark, ""):
                    equal = pc.equal(column.cast(pa.float64(), safe=False), float(value.as_py()))
                    column = pc.if_else(equal, None, column)
        return column

    def _row(self, name: str, cell: str | None, cells: Cells) -> int:
        return self.rows + pc.index(cells.columns[name], cell).as_py()

    def _stray(self, name: str, cell: str | None, cells: Cells, wanted: str) -> InputError:
        remedy = f"Correct it, or give {listed('missing', str(cell))} to leave it out"
        if name not in self.options.numeric:
            remedy += (
                f", {listed('text', name)} for labels or {listed('numeric', name)} for amounts"
            )
        return InputError(
            f"In {self.source}, {cell!r} in row {self._row(name, cell, cells)} of column {name!r} "
            f"is not {wanted}, as the column's cells must be. {remedy}."
        )


def _without(levels: pa.Array, gaps: pa.Array) -> pa.Array:
    is_gap = pc.is_in(levels, gaps)
    kept = levels.filter(pc.invert(is_gap)) if is_gap.true_count else levels
    return kept.drop_null() if kept.null_count else kept


def _blank_out(column: pa.ChunkedArray, levels: pa.Array, gaps: pa.Array) -> pa.ChunkedArray:
    if not pc.is_in(levels, gaps).true_count:
        return column
    return pc.if_else(pc.is_in(column, gaps), None, column)
