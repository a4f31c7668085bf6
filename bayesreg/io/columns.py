"""What each column holds: numbers, true and false, or labels."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import InputError, listed, warn
from bayesreg.io import numerals
from bayesreg.io.cells import Cells, trimmed
from bayesreg.io.formats import REMEMBERED, TableFormat
from bayesreg.io.numerals import MARKS, MISSING, Text, are_numbers, first, to_numbers, without
from bayesreg.io.options import Options

_FLAGS = pa.array(["true", "false"])
_JUDGED_ROWS = 20_000
_USUAL_MARK = {",": ".", ";": ","}
_MONTH = r"(?:0?[1-9]|1[0-2])\.(?:19|20)[0-9]{2}"
# Cells that may be dates or times, and in a file with commas lists, and so prove no decimal mark.
_DATE = rf"{_MONTH}|(?:19|20)[0-9]{{2}}[.,](?:0?[1-9]|1[0-2])|[0-3][0-9]\.[0-5][0-9]|[0-9]+\."
_LIST = r"[0-9]{1,2},[0-9]{1,2}"
_PROVES_POINT = re.compile(rf"(?!-?[1-9][0-9]{{0,2}}\.[0-9]{{3}}$|(?:{_DATE})$).*\.").match


@dataclass(frozen=True)
class _Numeric:
    """A column whose cells are numbers under each of `marks`. It `proves` a lone one, or not."""

    cells: Text
    marks: tuple[str, ...] = MARKS
    unit: str = ""
    proves: bool = False
    missing: frozenset[str] = frozenset()


class Converter:
    """Converts run after run of cells. A column's first cells decide what it holds.

    `trained` is the format of a fit's table, which settles what these cells leave open.
    """

    def __init__(self, options: Options, trained: TableFormat, row: int = 0) -> None:
        self.given, self.trained = options, trained
        self.options = options.after(trained.options)
        self.source, self.row = "", row  # where the run starts, for messages
        self.units: dict[str, str] = {}  # of the numeric columns
        self.marks: dict[str, str] = {}
        self.flags: set[str] = set()
        self.labels: dict[str, frozenset[str]] = {}  # with their spellings of a missing value
        self.proved: set[str] = set()
        self.assumed: dict[str, InputError] = {}  # with the refusal, should a later cell disagree
        self.missing: dict[str, set[str]] = {}

    def format(self, separator: str) -> TableFormat:
        given = {name: value for name in REMEMBERED if (value := getattr(self.given, name))}
        return TableFormat(
            given,
            separator,
            min(self.proved) if len(self.proved) == 1 else None,
            list(self.assumed),
            {name: unit for name, unit in self.units.items() if unit},
            missing={name: sorted(it - {""}) for name, it in self.missing.items() if it - {""}},
        )

    def convert(self, cells: Cells, names: list[str]) -> pa.Table:
        """The named columns, with nulls for missing values."""
        found = {name: self._numeric(name, cells) for name in names}
        numeric = {name: it for name, it in found.items() if it}
        self.proved |= {it.marks[0] for it in numeric.values() if it.proves}
        if "," in self.proved and self.assumed:
            raise next(iter(self.assumed.values()))
        columns = {name: self._numbers(name, it, cells, names) for name, it in numeric.items()}
        in_numbers = set[str]().union(*(it.missing for it in numeric.values()))
        for name in names:
            if name not in numeric:
                columns[name] = self._labels(name, cells, in_numbers)
        return pa.Table.from_arrays([columns[name] for name in names], names)

    def values(self, column: Text, name: str, usual_mark: str = ".") -> Text:
        """Cells of a numeric column as floats, with nulls for those that are not numbers."""
        if column.type == pa.string():
            mark, unit = self.marks.get(name, usual_mark), self.units.get(name, "")
            column = trimmed(column)
            column = to_numbers(
                pc.if_else(are_numbers(column, mark, unit), column, None), mark, unit
            )
        return column.cast(pa.float64(), safe=False)

    def _numeric(self, name: str, cells: Cells) -> _Numeric | None:
        """How to read a column as numbers, or None if it holds flags or labels."""
        options, column, text = self.options, cells.columns[name], cells.table[name]
        forced = name in options.numeric
        known = name in self.labels or name in self.flags or name in self.trained.labels
        if not forced and (known or name in options.text or name in options.lowercase):
            return None
        if text.type != pa.string():
            return _Numeric(column) if is_numeric(column) else None
        if cells.separator == "parquet" and not forced:
            return None
        mark = options.decimal or self.marks.get(name)
        if is_numeric(column) and not self.units.get(name):
            proves = any(map(_PROVES_POINT, text[:10].to_pylist()))
            if pa.types.is_integer(column.type) or (proves and mark != ","):
                absent = without(text, MISSING)[1] if column.null_count else set()
                return _Numeric(column, MARKS[: 2 - proves], "", proves, frozenset(absent))
        column = text if is_numeric(column) else column
        column, absent = without(column, numerals.MISSING_AMONG_NUMBERS.union(options.missing))
        present, settled = column.drop_null(), forced or name in self.units
        if not settled and not all(map(numerals.is_number, present[:10].to_pylist())):
            return None
        if not settled and not len(present) and absent - MISSING - set(options.missing):
            return None
        unit = self.units.get(name, "")
        if not unit and (forced or name not in self.units):
            unit = numerals.find_unit(present, any_word=forced)
        fits = {it: are_numbers(present, it, unit) for it in ([mark] if mark else MARKS)}
        marks = tuple(it for it, fit in fits.items() if pc.all(fit, min_count=0).as_py())
        if marks:
            stray = None if forced else _label_among(present, cells.separator, alone=not settled)
        else:
            stray = first(present, pc.invert(max(fits.values(), key=lambda it: pc.sum(it).as_py())))
        if stray is not None:
            if settled:
                raise self._stray(name, column, stray, "a plain number")
            return None
        doubtful = f"{_DATE}|{_LIST}" if cells.separator == "," else _DATE
        marked = present.filter(pc.match_substring_regex(present, "[.,]"))
        proves = len(marks) == 1 and _any_but(marked, doubtful)
        return _Numeric(column, marks, unit, proves, frozenset(absent))

    def _numbers(self, name: str, found: _Numeric, cells: Cells, names: list[str]) -> Text:
        column = found.cells
        if column.null_count < len(column):
            self.units[name] = found.unit
        if len(found.marks) == 1:
            self.marks[name] = found.marks[0]
        if column.type == pa.string():
            if name not in self.marks and (cell := first(column, "[.,]")):
                for other in set(cells.columns).difference(names):
                    if (it := self._numeric(other, cells)) and it.proves:
                        self.proved.add(it.marks[0])
                self.marks[name] = self._mark(name, found, cell, cells.separator)
            column = to_numbers(column, self.marks.get(name, "."), found.unit)
        self.missing.setdefault(name, set()).update(found.missing)
        # missing=[-999] also covers -999.0, and a number as near to it as its type can be.
        for cell in filter(numerals.is_number, self.options.missing):
            mark = self.marks.get(name, ".") if "," in cell else "."
            value = self.values(pa.chunked_array([[cell]]), "", mark)[0]
            kind = pa.float64() if pa.types.is_integer(column.type) else column.type
            equal = pc.equal(column.cast(kind, safe=False), value.cast(kind, safe=False))
            if pc.any(equal).as_py():
                column = pc.if_else(equal, None, column)
                self.missing[name].add(cell)
        return column if name in self.units else column.cast(pa.float64())

    def _mark(self, name: str, found: _Numeric, cell: str, separator: str) -> str:
        """The decimal mark of a column whose cells, such as 1,234, fit either."""
        point, comma = (to_numbers(pa.array([cell]), mark, found.unit)[0].as_py() for mark in MARKS)
        refusal = InputError(
            f"{self._locate(name, found.cells, cell)} can be read two ways. Give "
            f'decimal="." if it is {point:g}, or decimal="," if it is {comma:g}.'
        )
        usual, marks = _USUAL_MARK.get(separator), self.proved
        stated = self.trained.options.get("decimal")
        if not marks and (mark := stated or self.trained.mark):
            if not stated and usual not in (None, mark) and separator != self.trained.separator:
                raise refusal
            marks = {mark}
        # 950 beside 1.234, and nothing like 1.23, is how thousands look.
        like_thousands = first(found.cells, "^[^0-9]*[1-9][0-9]{2}[^0-9.,]*$") is not None
        if len(marks) == 1:
            (mark,) = marks
            if mark not in cell or mark == usual or not like_thousands:
                return mark
        elif not marks and "," in cell and found.unit in ("$", "£"):
            return "."
        elif (
            not marks and "." in cell and not like_thousands and separator not in (";", "workbook")
        ):
            self.assumed[name] = refusal
            return "."
        raise refusal

    def _labels(self, name: str, cells: Cells, in_numbers: set[str]) -> Text:
        options, column = self.options, cells.columns[name]
        if cells.table[name].type != pa.string():
            if name not in self.trained.labels or not is_numeric(column):
                return column
            column = column.cast(pa.string())
        elif column.type != pa.string():
            column = cells.table[name]
        as_written = cells.separator == "parquet" or name in options.text
        if name not in self.labels and (as_written or not self._holds_flags(name, column)):
            self.labels[name] = self._missing(name, column, in_numbers, as_written)
        spellings = self.labels.get(name, numerals.MISSING_AMONG_NUMBERS)
        column, absent = without(column, spellings.union(options.missing))
        self.missing.setdefault(name, set()).update(absent)
        if name in self.flags:
            return pc.equal(pc.ascii_lower(column), "true")
        return pc.utf8_lower(column) if name in options.lowercase else column

    def _holds_flags(self, name: str, column: Text) -> bool:
        if name in self.trained.labels or name in self.options.lowercase:
            return False
        for trial in (column[:10], column):
            cells = without(trial, numerals.MISSING_AMONG_NUMBERS.union(self.options.missing))[0]
            cells = cells.drop_null()
            if (
                odd := first(cells, pc.invert(pc.is_in(pc.ascii_lower(cells), _FLAGS)))
            ) is not None:
                if name in self.flags:
                    raise self._stray(name, column, odd, "true or false")
                return False
        if len(cells):
            self.flags.add(name)
        return name in self.flags

    def _missing(
        self, name: str, column: Text, in_numbers: set[str], as_written: bool
    ) -> frozenset[str]:
        """The spellings that mean a missing value among these labels."""
        if as_written:
            return frozenset([""])
        spellings = MISSING | numerals.MISSING_SIGNS | (numerals.MISSING_WORDS & in_numbers)
        if name in self.trained.labels:
            trained = self.trained.missing.get(name, ())
            return spellings.union(trained).difference(self.trained.labels[name])
        column, found = without(column[:_JUDGED_ROWS], spellings)
        others = column.drop_null()
        found = found.difference(["", *self.options.missing])
        if not len(others) or first(others, r"^[^\pL\pN]+$") is not None:
            spellings -= numerals.MISSING_SIGNS  # as beside + or ++
        for code, pattern in ("NA", "[A-Z]{2,5}"), ("na", "[a-z]{1,2}"):
            if code in found and len(others) and not _any_but(others, pattern):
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

    def _stray(self, name: str, column: Text, cell: str, wanted: str) -> InputError:
        remedy = f"Correct it, or give {listed('missing', cell)} to leave it out"
        if name not in self.options.numeric:
            remedy += (
                f", {listed('text', name)} for labels or {listed('numeric', name)} for amounts"
            )
        return InputError(
            f"{self._locate(name, column, cell)} is not {wanted}, as the column's cells must be. "
            f"{remedy}."
        )


def is_numeric(column: pa.ChunkedArray | pa.Field) -> bool:
    return bool(pa.types.is_floating(column.type) or pa.types.is_integer(column.type))


def _any_but(cells: Text, pattern: str) -> bool:
    return not pc.all(pc.match_substring_regex(cells, f"^(?:{pattern})$"), min_count=0).as_py()


def _label_among(cells: Text, separator: str, *, alone: bool) -> str | None:
    """A cell that could be read as a number, but not without doubt or loss."""
    if (
        (cell := first(cells, f"{numerals.CODE}|^[0-9]+-$")) is not None
        or not alone
        or not len(cells)
    ):
        return cell
    if not _any_but(cells, rf"\([0-9]+\)|.*-|{_MONTH}"):
        return cells[0].as_py()
    if separator == "workbook":  # text cells such as 3.1 and 3.10, which would become one value
        shortened = pc.replace_substring_regex(cells, r"^([0-9]+\.[0-9]*[1-9])0+$", r"\1")
        return first(cells, pc.and_(pc.not_equal(shortened, cells), pc.is_in(shortened, cells)))
    return None
