"""Excel and OpenDocument workbooks, cut into cells."""

import datetime
import io
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bayesreg.data.tables.cells import PADDING, Cells
from bayesreg.data.tables.layout import SAMPLE_ROWS, Row, find_layout
from bayesreg.data.tables.names import column_names
from bayesreg.data.tables.numerals import is_number
from bayesreg.data.tables.options import Options
from bayesreg.data.tables.sources import Source
from bayesreg.errors import InputError, listing

type Grid = list[list[Any]]

_LIKE_THOUSANDS = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}")


def read_workbook(source: Source, options: Options) -> Cells:
    """The cells of the sheet asked for, or of the only one with a table."""
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(source.open().read())) as workbook:
            grid = _choose_sheet(workbook, options.sheet, source.name)
    except CalamineError as error:
        raise InputError(
            f"Cannot read {source.name} as a workbook: {error}. If it is an archive, unpack it; "
            "otherwise save it again, without a password."
        ) from error
    layout = find_layout(_sample(grid, options.header or 1), options, source.name)
    names = column_names((layout.header + [""] * len(grid[0]))[: len(grid[0])])
    values = zip(*grid[layout.body[0].number - 1 :], strict=True)
    columns = [_column(*pair, options) for pair in zip(names, values, strict=True)]
    return Cells.tidy(pa.Table.from_arrays(columns, names))


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | int | None, name: str) -> Grid:
    sheets = [it for it in workbook.sheets_metadata if it.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if wanted is not None:
        numbered = {str(number): title for number, title in enumerate(titles, 1)}
        title = str(wanted) if wanted in titles else numbered.get(str(wanted), str(wanted))
        if title not in titles:
            raise InputError(
                f"There is no sheet {wanted!r} in {name}. Give one of {_quoted(titles)}, "
                "or its number, counting from 1."
            )
        return _grid(workbook, title)
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    grids = {title: grid for title in visible if (grid := _grid(workbook, title))}
    if len(grids) > 1:
        grids = {title: grid for title, grid in grids.items() if _has_numbers(grid)} or grids
    if len(grids) > 1:
        raise InputError(
            f"There are several tables in {name}, on the sheets {_quoted(list(grids))}. "
            f"Choose one, as in sheet={next(iter(grids))!r}."
        )
    return next(iter(grids.values()), [])


def _grid(workbook: CalamineWorkbook, title: str) -> Grid:
    """The sheet from cell A1. A cell merged down several rows belongs to each of them."""
    try:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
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
    return [Row(number, [_text(value).strip(PADDING) for value in row]) for number, row in rows]


def _column(name: str, values: Sequence[Any], options: Options) -> pa.Array:
    if name in options.text or name in options.lowercase:
        return pa.array(map(_text, values), pa.string())
    if set(map(type, values)) <= {float, int, type(None)}:
        numbers = pa.array(values, pa.float64())
        try:
            return numbers.cast(pa.int64())
        except pa.ArrowInvalid:
            return numbers
    cells = (
        _unambiguous(value, options.decimal or ".") if isinstance(value, float) else _text(value)
        for value in values
    )
    return pa.array(cells, pa.string())


def _unambiguous(value: float, mark: str) -> str:
    """A stored number as text that cannot be mistaken for thousands."""
    text = _text(value)
    return (text + "0" * bool(_LIKE_THOUSANDS.fullmatch(text))).replace(".", mark)


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case float():
            return repr(value).removesuffix(".0")
        case CellError():
            return value.value
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


def _quoted(titles: list[str]) -> str:
    return listing(map(repr, titles), 20)
