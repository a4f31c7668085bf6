"""What each column holds: numbers, true and false, or labels."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.data.tables.cells import Cells, is_numeric
from bayesreg.data.tables.gaps import GAPS_AMONG_NUMBERS, gaps_among_labels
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
class _Text:
    """A column of text, with its levels split into those that may be gaps and the rest."""

    name: str
    column: pa.ChunkedArray
    present: pa.Array
    gaps: set[str]

    def without(self, gaps: set[str]) -> pa.ChunkedArray:
        if not gaps:
            return self.column
        return pc.if_else(pc.is_in(self.column, pa.array(gaps)), None, self.column)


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
        self.label_gaps: dict[str, set[str]] = {}
        self.rows = 0

    def convert(self, cells: Cells, names: list[str]) -> pa.Table:
        """The named columns, with nulls for gaps."""
        texts = [self._text(name, cells) for name in names if name in cells.levels]
        if not self.rows:
            self.units = {name: "" for name in names if name not in cells.levels}
        readings = [(text, self._read(text)) for text in texts]
        self.marks |= cells.marks
        self.marks.update(it.marks[0] for _, it in readings if it and len(it.marks) == 1)
        gaps_among_numbers = {gap for text, it in readings if it for gap in text.gaps}
        columns = {name: cells.columns[name] for name in names}
        for text, reading in readings:
            if reading:
                mark = self._mark(text, reading, cells.usual_mark)
                column = to_numbers(text.without(text.gaps), mark, reading.unit)
            elif text.name in self.flags:
                column = pc.equal(pc.ascii_lower(text.without(text.gaps)), "true")
            else:
                column = self._labels(text, gaps_among_numbers)
            columns[text.name] = column
        self.rows += len(cells)
        return pa.Table.from_arrays(list(map(self._without_sentinels, columns.values())), names)

    def _text(self, name: str, cells: Cells) -> _Text:
        levels = cells.levels[name].drop_null()
        is_gap = pc.is_in(levels, self.gaps)
        if not is_gap.true_count:
            return _Text(name, cells.columns[name], levels, set())
        gaps = set(levels.filter(is_gap).unique().to_pylist())
        return _Text(name, cells.columns[name], levels.filter(pc.invert(is_gap)), gaps)

    def _read(self, text: _Text) -> _Reading | None:
        """How to read a column as numbers, or None if it holds flags or labels."""
        name, present, options = text.name, text.present, self.options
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
                raise self._stray(text, odd, "true or false")
            return None
        if not settled and not is_number(opening):
            return None
        marks: tuple[str, ...] = (options.decimal,) if options.decimal else MARKS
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
                raise self._stray(text, first(present, pc.invert(best)), "a plain number")
            if not marks:
                return None
        padded = present.filter(pc.starts_with(present, "0"))
        code = None if forced else first(padded, are_codes(padded))
        if code and not have_marks(present).true_count:
            if settled:
                raise self._stray(text, code, "a plain number")
            return None
        self.units[name] = unit
        return _Reading(marks, unit)

    def _mark(self, text: _Text, reading: _Reading, usual_mark: str | None) -> str:
        """The column's decimal mark. Cells such as 1,234 take it from the rest of the table."""
        present = text.present
        cell = first(present, have_marks(present)) if len(reading.marks) > 1 else None
        if cell is None:
            return reading.marks[0]
        if len(self.marks) == 1:
            return next(iter(self.marks))
        if "," in cell and reading.unit in ("$", "£"):
            return "."
        # 950 beside 1.234, and nothing like 1.23, is how thousands look.
        hundreds = pc.match_substring_regex(present, "^[1-9][0-9]{2}$").true_count
        if usual_mark == "." and "," not in self.marks and "," not in cell and not hundreds:
            return "."
        point, comma = (to_numbers(pa.array([cell]), mark, reading.unit)[0] for mark in MARKS)
        raise InputError(
            f'{self._locate(text, cell)} can be read two ways. Give decimal="." if it is '
            f'{point.as_py():g}, or decimal="," if it is {comma.as_py():g}.'
        )

    def _labels(self, text: _Text, gaps_among_numbers: set[str]) -> pa.ChunkedArray:
        name, missing = text.name, self.options.missing
        if name not in self.label_gaps:
            self.label_gaps[name] = {"", *missing}
            if not (self.typed or name in self.options.text):
                labels = text.present[:1000].to_pylist()
                self.label_gaps[name] |= gaps_among_labels(labels, gaps_among_numbers)
                if "NA" in text.gaps - self.label_gaps[name]:
                    warn(
                        f"In {self.source}, 'NA' in column {name!r} was kept as a code like "
                        f"{labels[0]!r}. Give {listed('text', name)} to confirm, or "
                        f"{listed('missing', 'NA')} if it is a missing value."
                    )
        column = text.without(text.gaps & self.label_gaps[name])
        return pc.utf8_lower(column) if name in self.options.lowercase else column

    def _without_sentinels(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """`missing=[-999]` also covers -999.0, and numbers that the file stores as such."""
        for cell in filter(is_number, self.options.missing):
            if is_numeric(column):
                mark = self.options.decimal or ("," if self.marks == {","} else ".")
                cells = pa.array([cell])
                for value in to_numbers(cells.filter(are_numbers(cells, mark, "")), mark, ""):
                    equal = pc.equal(column.cast(pa.float64(), safe=False), float(value.as_py()))
                    column = pc.if_else(equal, None, column)
        return column

    def _locate(self, text: _Text, cell: str | None) -> str:
        row = self.rows + pc.index(text.column, cell).as_py()
        return f"In {self.source}, {cell!r} in row {row} of column {text.name!r}"

    def _stray(self, text: _Text, cell: str | None, wanted: str) -> InputError:
        remedy = f"Correct it, or give {listed('missing', str(cell))} to leave it out"
        if text.name not in self.options.numeric:
            remedy += (
                f", {listed('text', text.name)} for labels or "
                f"{listed('numeric', text.name)} for amounts"
            )
        return InputError(
            f"{self._locate(text, cell)} is not {wanted}, as the column's cells must be. {remedy}."
        )
