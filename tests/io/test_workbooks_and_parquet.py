"""The formats whose cells have types."""

import datetime
import decimal
import io

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import bayesreg as br

ROWS = [["g", "x", "n"], ["a", 1.234, 1], ["b", 2.5, 20], ["c", None, 3]]
TABLE = pd.DataFrame(ROWS[1:], columns=ROWS[0])
NOTES = [["About"], ["Collected in spring"]]


def workbook(*, merge=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for cells in merge:
            sheet.merge_cells(cells)
    book.save(file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def test_a_table_is_found_under_a_title_on_a_later_sheet():
    offset = [["Survey"], [], *([None, *row] for row in ROWS), [], [None, "Source: own"]]
    file = workbook(Empty=[], Notes=NOTES, Old=ROWS, Data=offset, hidden=["Old"])
    assert_frame_equal(br.read_table(file), TABLE)


def test_several_tables_are_a_question():
    with pytest.raises(br.InputError, match=r"'A', 'B'.*sheet='A'"):
        br.read_table(workbook(A=ROWS, B=ROWS[:3]))
    for sheet in ("B", 2, "2"):
        assert len(br.read_table(workbook(A=ROWS, B=ROWS[:3]), sheet=sheet)) == 2
    with pytest.raises(br.InputError, match="no sheet 0"):
        br.read_table(workbook(A=ROWS), sheet=0)


def test_an_error_cell_is_a_stray_and_not_a_gap():
    rows = [["x", "y"], [1.5, 1], ["#DIV/0!", "#N/A"], [2, 3]]
    table = br.read_table(workbook(Data=rows))
    assert table["x"].tolist() == ["1.5", "#DIV/0!", "2"]
    assert table["y"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("mark", [None, ","])
def test_stored_numbers_are_never_read_as_thousands(mark):
    rows = [["x", "y"], [1.234, "2,5"], ["n/a", "1,5"], [950, "3"]]
    table = br.read_table(workbook(Data=rows), decimal=mark)
    assert table.dropna().to_dict("list") == {"x": [1.234, 950], "y": [2.5, 3]}


def test_dates_flags_and_merged_labels_read_as_they_are_shown():
    day = datetime.datetime(2024, 1, 31)
    rows = [["g", "day", "ok", "y"], ["a", day, True, 1], [None, day, False, 2]]
    table = br.read_table(workbook(Data=rows, merge=["A2:A3"]))
    assert table.iloc[1].tolist() == ["a", "2024-01-31", False, 2]


def test_parquet_keeps_its_types_and_its_labels():
    table = pd.DataFrame(
        {
            "code": ["NA", "1", None],
            "size": pd.Categorical(["S", "L", "S"], ["S", "L"], ordered=True),
            "day": pd.date_range("2024-01-01", periods=3),
            "x": [1.5, -999, 3],
        }
    )
    data = table.set_axis([7, 3, 5]).to_parquet()
    assert_frame_equal(br.read_table(io.BytesIO(data)), table)
    picked = br.read_table(io.BytesIO(data), ["x"], missing=-999)
    assert picked["x"].isna().tolist() == [False, True, False]


def test_parquet_decimals_and_text_numbers_become_floats():
    pq.write_table(pa.table({"x": [decimal.Decimal("1.25")], "y": ["2,5"]}), file := io.BytesIO())
    table = br.read_table(io.BytesIO(file.getvalue()), numeric="y")
    assert_frame_equal(table, pd.DataFrame({"x": [1.25], "y": [2.5]}))


def test_files_that_were_cut_short_are_refused():
    for data in (workbook(A=ROWS).getvalue(), TABLE.to_parquet()):
        with pytest.raises(br.InputError, match="Cannot read the table as"):
            br.read_table(io.BytesIO(data[:-40]))


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_sentinel_is_found_at_the_precision_of_its_column(kind):
    data = pd.DataFrame({"x": [1.5, -999.9]}, dtype=kind).to_parquet()
    assert br.read_table(io.BytesIO(data), missing=[-999.9])["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize("cells", [["3.1", "3.10"], [3.1, "3.10"], ["1" * 19 + "2", "1" * 20]])
def test_text_cells_that_would_become_one_number_are_labels(cells):
    table = br.read_table(workbook(Data=[["code", "y"], *([cell, 1] for cell in cells)]))
    assert table["code"].tolist() == [str(cell) for cell in cells]


@pytest.mark.parametrize("merges", [["A1:A2", "B1:B2", "C1:C2"], ["A1:A2", "B1:C1"]])
def test_a_header_may_be_merged_down_two_rows(merges):
    top = [ROWS[0], []] if len(merges) == 3 else [["g", "Measures"], [None, "x", "n"]]
    assert_frame_equal(br.read_table(workbook(Data=top + ROWS[1:], merge=merges)), TABLE)


def test_a_formula_with_no_stored_value_is_named_on_the_sheet_that_is_read():
    sheets = {"A": ROWS, "B": [["x", "y"], [1, "=A2*2"], [2, "=A3*2"]]}
    with pytest.raises(br.InputError, match="cell B2 has a formula with no stored value"):
        br.read_table(workbook(**sheets), sheet="B")
    assert_frame_equal(br.read_table(workbook(**sheets), sheet="A"), TABLE)
