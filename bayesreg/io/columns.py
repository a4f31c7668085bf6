"""What each column holds: numbers, true and false, or labels."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import InputError, listed, warn
from bayesreg.io import numerals
from bayesreg.io.formats import REMEMBERED, TableFormat
from bayesreg.io.numerals import MARKS, MISSING, Text, first, first_not, is_number, without
from bayesreg.io.options import Options
from bayesreg.threads import thread_map

_FLAGS = pa.array(["true", "false", None])
_USUAL_MARK = {",": ".", ";": ","}
_MONTH = r"(?:0?[1-9]|1[0-2])\.(?:19|20)[0-9]{2}"
# Cells that may be dates or times, and in a file with commas lists, and so prove no decimal mark.
_DATE = rf"{_MONTH}|(?:19|20)[0-9]{{2}}[.,](?:0?[1-9]|1[0-2])|[0-3][0-9]\.[0-5][0-9]|[0-9]+\."
_LIST = r"[0-9]{1,2},[0-9]{1,2}"
_PROVES_POINT = re.compile(rf"(?!-?[1-9][0-9]{{0,2}}\.[0-9]{{3}}$|(?:{_DATE})$).*\.").match


@dataclass(frozen=True)
class Cells:
    """A run of rows: text as written, and the columns that the file's reader made numbers.

    last: whether the table ends here.
    separator: that of a text file, or else "workbook" or "parquet".
    """

    table: pa.Table
    last: bool
    separator: str

    @property
    def is_delimited(self) -> bool:
        return self.separator not in ("workbook", "parquet")

    @cached_property
    def columns(self) -> dict[str, Text]:
        """Plain numbers where a text file has nothing else in a column, and other text trimmed."""

        def read(column: Text) -> Text:
            if column.type != pa.string():
                return column
            numbers = numerals.plain_numbers(column) if self.is_delimited else None
            return numerals.trimmed(column) if numbers is None else numbers

        found = thread_map(read, self.table.columns, worthwhile=len(self.table) > 20_000)
        return dict(zip(self.table.column_names, found, strict=True))

    def row(self, position: int) -> list[str]:
        values = (column[position].as_py() for column in self.table.columns)
        return ["" if value is None else str(value).strip(numerals.PADDING) for value in values]

    def without_rows(self, positions: Iterable[int]) -> Cells:
        keep = np.ones(len(self.table), dtype=bool)
        keep[list(positions)] = False
        return self if keep.all() else replace(self, table=self.table.filter(keep))


class _Numeric(NamedTuple):
    """A column of numbers. `mark` is the only decimal mark that fits, which it `proves`, or not."""

    cells: Text
    mark: str = ""
    proves: bool = False
    unit: str = ""
    missing: Iterable[str] = ()


class Converter:
    """Converts run after run of cells. A column's first cells decide what it holds.

    `trained` is the format of a fit's table, which settles what these cells leave open.
    """

    def __init__(self, options: Options, trained: TableFormat, row: int = 0) -> None:
        self.given, self.trained = options, trained
        self.options = options.after(trained.options)
        self.spellings = numerals.MISSING_AMONG_NUMBERS.union(self.options.missing)
        self.source, self.separator, self.row = "", "", row  # of the run that is being converted
        self.units: dict[str, str] = {}  # of the numeric columns
        self.marks: dict[str, str] = {}
        self.flags: set[str] = set()
        self.labels: dict[str, frozenset[str]] = {}  # with their spellings of a missing value
        self.proved: set[str] = set()
        self.assumed: dict[str, InputError] = {}  # with the refusal, should a later cell disagree
        self.missing = defaultdict[str, set[str]](set)  # the spellings that have occurred

    def format(self) -> TableFormat:
        return TableFormat(
            {name: value for name in REMEMBERED if (value := getattr(self.given, name))},
            self.separator,
            min(self.proved) if len(self.proved) == 1 else None,
            list(self.assumed),
            {name: unit for name, unit in self.units.items() if unit},
            missing={name: sorted(it - {""}) for name, it in self.missing.items() if it - {""}},
        )

    def convert(self, cells: Cells, names: list[str]) -> pa.Table:
        """The named columns, with nulls for missing values."""
        self.separator = cells.separator
        numeric = {name: it for name in names if (it := self._numeric(name, cells))}
        self.proved |= {it.mark for it in numeric.values() if it.proves}
        if "," in self.proved and self.assumed:
            raise next(iter(self.assumed.values()))
        found = {name: self._numbers(name, it, cells, names) for name, it in numeric.items()}
        in_numbers = set[str]().union(*(it.missing for it in numeric.values()))
        found |= {it: self._labels(it, cells, in_numbers) for it in names if it not in numeric}
        return pa.Table.from_arrays([found[name] for name in names], names)

    def values(self, column: Text, name: str, usual_mark: str = ".") -> Text:
        """Cells of a numeric column as floats, with nulls for those that are not numbers."""
        if column.type == pa.string():
            style = self.marks.get(name, usual_mark), self.units.get(name, "")
            text = numerals.trimmed(column)
            text = pc.if_else(numerals.are_numbers(text, *style), text, None)
            column = numerals.to_numbers(text, *style)
        return column.cast(pa.float64(), safe=False)

    def takes_floats(self, name: str) -> bool:
        """Whether nothing so far speaks against reading cells like 0.25 as they stand."""
        comma = "," in (self.options.decimal, self.marks.get(name))
        return not (comma or self.units.get(name) or self._is_text(name))

    def _is_text(self, name: str) -> bool:
        options = self.options
        known = (self.labels, self.flags, self.trained.labels, options.text, options.lowercase)
        return name not in options.numeric and any(name in names for names in known)

    def _numeric(self, name: str, cells: Cells) -> _Numeric | None:
        """How to read a column as numbers, or None if it holds flags or labels."""
        column, text = cells.columns[name], cells.table[name]
        if self._is_text(name):
            return None
        if text.type != pa.string():
            if cells.is_delimited:
                return _Numeric(column, ".", proves=True)
            return _Numeric(column) if is_numeric(column) else None
        if not is_numeric(column):
            stays_text = cells.separator == "parquet" and name not in self.options.numeric
            return None if stays_text else self._numeric_text(name, column)
        absent = without(text, MISSING)[1] if column.null_count else set()
        if pa.types.is_integer(column.type) and not self.units.get(name):
            return _Numeric(column, missing=absent)
        if self.takes_floats(name) and any(map(_PROVES_POINT, text[:10].to_pylist())):
            return _Numeric(column, ".", proves=True, missing=absent)
        return self._numeric_text(name, text)

    def _numeric_text(self, name: str, text: Text) -> _Numeric | None:
        """The same for cells that may have a unit, either decimal mark or any missing value."""
        column, absent = without(numerals.half_width(text), self.spellings)
        present, forced = column.drop_null(), name in self.options.numeric
        settled, unit = forced or name in self.units, self.units.get(name, "")
        only_words = not len(present) and absent.difference(MISSING, self.options.missing)
        if not settled and (only_words or not all(map(is_number, present[:10].to_pylist()))):
            return None
        if not unit and (forced or not settled):
            unit = numerals.find_unit(present, any_word=forced)
        known = self.options.decimal or self.marks.get(name)
        marks = [known] if known else MARKS
        misfits = {it: pc.invert(numerals.are_numbers(present, it, unit)) for it in marks}
        counts = {it: pc.sum(cells, min_count=0).as_py() for it, cells in misfits.items()}
        mark = min(counts, key=counts.__getitem__)
        odd = first(present, misfits[mark])
        if odd is None and not forced:
            odd = _label_among(present, self.separator, alone=not settled)
        if odd is not None:
            if settled:
                raise self._misfit(name, column, odd, "a plain number")
            return None
        if not known and not any(counts.values()):
            return _Numeric(column, unit=unit, missing=absent)
        no_proof = f"[^.,]*|{_DATE}|{_LIST}" if self.separator == "," else f"[^.,]*|{_DATE}"
        return _Numeric(column, mark, first_not(present, no_proof) is not None, unit, absent)

    def _numbers(self, name: str, found: _Numeric, cells: Cells, names: list[str]) -> Text:
        column = found.cells
        self.missing[name].update(found.missing)
        if column.null_count < len(column):
            self.units[name] = found.unit
        if found.mark:
            self.marks[name] = found.mark
        if column.type == pa.string():
            if name not in self.marks and (cell := first(column, "[.,]")):
                others = (self._numeric(it, cells) for it in set(cells.columns).difference(names))
                self.proved |= {it.mark for it in others if it and it.proves}
                self.marks[name] = self._mark(name, found, cell)
            column = numerals.to_numbers(column, self.marks.get(name, "."), found.unit)
        # missing=[-999] also covers -999.0, and a number as near to it as its type can be.
        for cell in filter(is_number, self.options.missing):
            mark = self.marks.get(name, ".") if "," in cell else "."
            value = self.values(pa.chunked_array([[cell]]), "", mark)[0]
            kind = pa.float64() if pa.types.is_integer(column.type) else column.type
            equal = pc.equal(column.cast(kind, safe=False), value.cast(kind, safe=False))
            if pc.any(equal).as_py():
                column = pc.if_else(equal, None, column)
                self.missing[name].add(cell)
        return column if name in self.units else column.cast(pa.float64())

    def _mark(self, name: str, found: _Numeric, cell: str) -> str:
        """The decimal mark of a column whose cells, such as 1,234, fit either."""
        point, comma = (numerals.to_numbers(pa.array([cell]), it, found.unit)[0] for it in MARKS)
        refusal = InputError(
            f"{self._locate(name, found.cells, cell)} can be read two ways. Give "
            f'decimal="." if it is {point.as_py():g}, or decimal="," if it is {comma.as_py():g}.'
        )
        separator, marks = self.separator, self.proved
        usual, stated = _USUAL_MARK.get(separator), self.trained.options.get("decimal")
        if not marks and (mark := stated or self.trained.mark):
            if not stated and usual not in (None, mark) and separator != self.trained.separator:
                raise refusal
            marks = {mark}
        # 950 beside 1.234, and nothing like 1.23, is how thousands look.
        like_thousands = first(found.cells, "^[^0-9]*[1-9][0-9]{2}[^0-9.,]*$") is not None
        mark = min(marks, default="")
        if len(marks) == 1 and (mark not in cell or mark == usual or not like_thousands):
            return mark
        if not marks and "," in cell and found.unit in ("$", "£"):
            return "."
        if marks or "," in cell or like_thousands or separator in (";", "workbook"):
            raise refusal
        self.assumed[name] = refusal
        return "."

    def _labels(self, name: str, cells: Cells, in_numbers: set[str]) -> Text:
        column, written = cells.columns[name], cells.table[name]
        if is_numeric(column) and (name in self.trained.labels or not is_numeric(written)):
            column = written.cast(pa.string())
        if column.type != pa.string():
            return column
        if name not in self.labels:
            if cells.separator == "parquet" or name in self.options.text:
                self.labels[name] = frozenset([""])
            elif not self._holds_flags(name, column):
                self.labels[name] = self._missing_among(name, column[:20_000], in_numbers)
        spellings = self.labels.get(name, self.spellings).union(self.options.missing)
        column, absent = without(column, spellings)
        self.missing[name].update(absent)
        if name in self.flags:
            return pc.equal(pc.ascii_lower(column), "true")
        return pc.utf8_lower(column) if name in self.options.lowercase else column

    def _holds_flags(self, name: str, column: Text) -> bool:
        if name in self.trained.labels or name in self.options.lowercase:
            return False
        for trial in (column[:10], column):
            cells = without(trial, self.spellings)[0]
            if odd := first(cells, pc.invert(pc.is_in(pc.ascii_lower(cells), _FLAGS))):
                if name in self.flags:
                    raise self._misfit(name, column, odd, "true or false")
                return False
        if cells.null_count < len(cells):
            self.flags.add(name)
        return name in self.flags

    def _missing_among(self, name: str, labels: Text, in_numbers: set[str]) -> frozenset[str]:
        """The spellings that mean a missing value among these labels."""
        spellings = MISSING | numerals.MISSING_SIGNS | (numerals.MISSING_WORDS & in_numbers)
        if name in self.trained.labels:
            trained = self.trained.missing.get(name, ())
            return spellings.union(trained).difference(self.trained.labels[name])
        others, found = without(labels, spellings)
        others, found = others.drop_null(), found.difference(self.options.missing)
        if not len(others) or first(others, r"^[^\pL\pN]+$") is not None:
            spellings -= numerals.MISSING_SIGNS  # as beside + or ++
        for code, pattern in ("NA", "[A-Z]{2,5}"), ("na", "[a-z]{1,2}"):
            if code in found and len(others) and first_not(others, pattern) is None:
                spellings -= {code}
                warn(
                    f"In {self.source}, {code!r} in column {name!r} was kept as a code like "
                    f"{others[0].as_py()!r}. Give {listed('text', name)} to confirm, or "
                    f"{listed('missing', code)} if it is a missing value."
                )
        for cell in sorted(found & spellings - MISSING - (in_numbers - numerals.MISSING_WORDS)):
            warn(
                f"In {self.source}, {cell!r} in column {name!r} was read as a missing value. Give "
                f"{listed('missing', cell)} to confirm, or {listed('text', name)} if it is a label."
            )
        return spellings

    def _locate(self, name: str, column: Text, cell: str) -> str:
        row = self.row + pc.index(column, cell).as_py()
        return f"In {self.source}, {cell!r} in row {row} of column {name!r}"

    def _misfit(self, name: str, column: Text, cell: str, wanted: str) -> InputError:
        kinds = f", {listed('text', name)} for labels or {listed('numeric', name)} for amounts"
        return InputError(
            f"{self._locate(name, column, cell)} is not {wanted}, as the column's cells must be. "
            f"Correct it, or give {listed('missing', cell)} to leave it out"
            f"{'' if name in self.options.numeric else kinds}."
        )


def is_numeric(column: Text | pa.Field) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def _label_among(cells: Text, separator: str, *, alone: bool) -> str | None:
    """A cell that could be read as a number, but not without doubt or loss."""
    if (cell := first(cells, f"{numerals.CODE}|^[0-9]+-$")) or not alone or not len(cells):
        return cell
    if first_not(cells, rf"\([0-9]+\)|.*-|{_MONTH}") is None:
        return cells[0].as_py()
    if separator == "workbook":  # text cells such as 3.1 and 3.10, which would become one value
        shortened = pc.replace_substring_regex(cells, r"^([0-9]+\.[0-9]*[1-9])0+$", r"\1")
        return first(cells, pc.and_(pc.not_equal(shortened, cells), pc.is_in(shortened, cells)))
    return None
