"""Excel and OpenDocument workbooks, cut into cells."""

import datetime
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any
from xml.etree.ElementTree import XML
from zipfile import ZipFile, is_zipfile

import pyarrow as pa
import python_calamine as calamine

from bayesreg.errors import InputError, listing
from bayesreg.io.columns import Cells, Converter
from bayesreg.io.layout import SAMPLE_ROWS, Row, column_names, split_header
from bayesreg.io.numerals import is_number
from bayesreg.io.options import Options
from bayesreg.io.sources import Source

type Grid = list[list[Any]]

# A formula whose value is empty text has t="str".
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_LIKE_THOUSANDS = re.compile(r"^-?[0-9]{1,3}\.[0-9]{3}$")


def read_workbook(source: Source, converter: Converter, rows: int | None) -> Iterator[Cells]:
    """One run of all the cells of the sheet asked for, or of the only one with a table."""
    content, options = io.BytesIO(source.open().read()), converter.options
    try:
        with calamine.CalamineWorkbook.from_filelike(content) as workbook:
            title, grid = _choose_sheet(workbook, options.sheet, source.name)
    except calamine.CalamineError as error:
        raise InputError(
            f"Cannot read {source.name} as a workbook: {error}. If it is an archive, unpack it; "
            "otherwise save it again, without a password."
        ) from error
    _require_computed(content, title, source.name)
    header, body = split_header(_sample(grid, options.header or 1), options, source.name)
    names = column_names((header + [""] * len(grid[0]))[: len(grid[0])])
    values = zip(*grid[body[0].number - 1 :], strict=True)
    columns = [_column(*pair, options) for pair in zip(names, values, strict=True)]
    yield Cells(pa.Table.from_arrays(columns, names), True, "workbook")


def _require_computed(content: io.BytesIO, title: str, name: str) -> None:
    """Programs write formulas without their values, which would pass for blank cells."""
    if not is_zipfile(content) or "xl/workbook.xml" not in (book := ZipFile(content)).namelist():
        return
    parts = ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    sheets, links = ([it.attrib for it in XML(book.read(part)).iter()] for part in parts)
    keys = [key for it in sheets if it.get("name") == title for key in it.values()]
    for path in (it["Target"] for it in links if it.get("Id") in keys):
        text = book.read(path[1:] if path.startswith("/") else f"xl/{path}")
        if b"</f>" in text and (found := _UNCOMPUTED.search(text)):
            raise InputError(
                f"In {name}, cell {found[1].decode()} has a formula with no stored value. Open the "
                "workbook in a spreadsheet program and save it again."
            )


def _choose_sheet(workbook: calamine.CalamineWorkbook, wanted: Any, name: str) -> tuple[str, Grid]:
    sheets = [it for it in workbook.sheets_metadata if it.typ == calamine.SheetTypeEnum.WorkSheet]
    if wanted is not None:
        titles = [sheet.name for sheet in sheets]
        numbered = {str(number): title for number, title in enumerate(titles, 1)}
        title = str(wanted) if wanted in titles else numbered.get(str(wanted), str(wanted))
        if title not in titles:
            raise InputError(
                f"There is no sheet {wanted!r} in {name}. Give one of "
                f"{listing(map(repr, titles), 20)}, or its number, counting from 1."
            )
        return title, _grid(workbook, title)
    visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    grids = {title: grid for title in visible if (grid := _grid(workbook, title))}
    if len(grids) > 1:
        grids = {title: grid for title, grid in grids.items() if _has_numbers(grid)} or grids
    if len(grids) > 1:
        raise InputError(
            f"There are several tables in {name}, on the sheets {listing(map(repr, grids), 20)}. "
            f"Choose one, as in sheet={next(iter(grids))!r}."
        )
    return next(iter(grids.items()), ("", []))


def _grid(workbook: calamine.CalamineWorkbook, title: str) -> Grid:
    """The sheet from cell A1. A cell merged down several rows belongs to each of them."""
    try:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # OpenDocument
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=False)
    grid: Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = grid[top][left]
    return grid


def _has_numbers(grid: Grid) -> bool:
    """Whether some column has two numbers, as a table does and a page of notes does not."""
    columns = zip(*(row.cells for row in _sample(grid, 1)), strict=True)
    return any(sum(map(is_number, column)) > 1 for column in columns)


def _sample(grid: Grid, start: int) -> list[Row]:
    rows = islice(enumerate(grid, 1), start - 1, start + SAMPLE_ROWS)
    return [Row(number, list(map(_text, row))).trimmed() for number, row in rows]


def _column(name: str, values: Sequence[Any], options: Options) -> pa.Array:
    if name in options.text or name in options.lowercase:
        return pa.array(map(_text, values), pa.string())
    if set(map(type, values)) <= {float, int, type(None)}:
        numbers = pa.array(values, pa.float64())
        with suppress(pa.ArrowInvalid):
            return numbers.cast(pa.int64())
        return numbers
    mark = options.decimal or "."
    return pa.array([_number(it, mark) if type(it) is float else _text(it) for it in values])


def _number(value: float, mark: str) -> str:
    """A stored number as text that cannot be mistaken for thousands."""
    return _LIKE_THOUSANDS.sub(r"\g<0>0", _text(value)).replace(".", mark)


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():
            return repr(value).removesuffix(".0")
        case calamine.CellError():
            return value.value
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)
