"""Reading in chunks gives what reading whole gives."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayesreg as br

N = 3000
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "city": RNG.choice(["Zürich", "two\nlines", "007"], N),
        "x": RNG.normal(1000, 300, N).round(2),
        "whole at first": np.r_[np.arange(N - 1), 0.5],
        "blank at first": np.r_[np.full(N - 9, np.nan), np.ones(9)],
        "ok": pd.array([*RNG.choice([True, False], N - 1), None], "boolean"),
    }
)
CLEAN = TABLE.to_csv(index=False, float_format="%.10g")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Files of a few thousand rows stream as those of millions do."""
    monkeypatch.setattr("bayesreg.io.sources._HEAD_BYTES", 4096)
    monkeypatch.setattr("bayesreg.io.reading._LEAST_RUN", 200)
    monkeypatch.setattr("bayesreg.io.delimited._BLOCK_BYTES", 4096)


def saved(tmp_path, content):
    path = tmp_path / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


FORMS = {
    "clean": CLEAN,
    "continental": ("Title\n\n" + TABLE.to_csv(index=False, sep=";", decimal=",")).encode("cp1252"),
    "utf-16": CLEAN.encode("utf-16"),
    "late blank row": CLEAN + ",,,,\n",
    "late note": CLEAN + "\nSource: simulated\n",
    "parquet": TABLE.to_parquet(row_group_size=1100),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [170, 1000])
def test_chunks_join_up_to_the_table_and_agree_in_type(tmp_path, form, rows):
    chunks = list(br.read_chunks(saved(tmp_path, FORMS[form]), rows=rows))
    assert max(map(len, chunks)) == rows
    assert all(chunk.dtypes.equals(TABLE.dtypes) for chunk in chunks)
    assert_frame_equal(pd.concat(chunks), TABLE)


@pytest.mark.parametrize("form", ["clean", "parquet"])
def test_a_row_is_kept_even_if_the_chosen_columns_are_blank(tmp_path, form):
    wanted = ["blank at first"]
    chunks = br.read_chunks(saved(tmp_path, FORMS[form]), wanted, rows=500)
    assert_frame_equal(pd.concat(chunks), TABLE[wanted])


def test_a_total_of_all_the_chunks_is_left_out(tmp_path):
    total = f"Total,{TABLE['x'].sum():.2f},{TABLE['whole at first'].sum()},9,\n"
    with pytest.warns(br.BayesregWarning, match="footer=0"):
        table = pd.concat(br.read_chunks(saved(tmp_path, CLEAN + total), rows=1000))
    assert_frame_equal(table, TABLE)


@pytest.mark.parametrize(
    ("row", "column"),
    [("a,<5,1,1,True", "x"), ("a,1,007,1,True", "whole at first"), ("a,1,1,1,so-so", "ok")],
)
def test_a_late_cell_of_another_kind_is_named_unless_its_column_is_unused(tmp_path, row, column):
    path = saved(tmp_path, CLEAN.replace(",0.5,", ",5,") + row)
    with pytest.raises(br.InputError, match=f"in row {N} of column '{column}'"):
        list(br.read_chunks(path, rows=500))
    assert sum(map(len, br.read_chunks(path, ["city"], rows=500))) == N + 1


def test_labels_stay_labels_in_a_chunk_where_they_look_like_numbers(tmp_path):
    path = saved(tmp_path, "g,y\n" + "a,1\n" * 1000 + "12,2\n" * 1000)
    assert list(br.read_chunks(path, rows=500))[-1]["g"].unique().tolist() == ["12"]


def test_a_long_file_read_whole_is_the_same_table(tmp_path):
    assert_frame_equal(br.read_table(saved(tmp_path, FORMS["continental"])), TABLE)


def test_a_first_accent_past_the_head_asks_for_the_encoding(tmp_path):
    path = saved(tmp_path, ("x,city\n" + "1.5,Bern\n" * 3000 + "2.5,Zürich\n").encode("cp1252"))
    with pytest.raises(br.InputError, match='encoding="cp1252"'):
        br.read_table(path)
    assert br.read_table(path, encoding="cp1252")["city"].iloc[-1] == "Zürich"


@pytest.mark.parametrize("late", ["NA", "-", " 0.5 ", "−0.5", '"1,234.5"'])
def test_a_late_cell_that_arrow_cannot_read_as_a_float_loses_no_row(tmp_path, late):
    values = np.random.default_rng(1).normal(size=(N, 2))
    text = pd.DataFrame(values, columns=["x", "y"]).to_csv(index=False)
    path = saved(tmp_path, f"{text}{late},1\n0.25,2\n")
    value = {" 0.5 ": 0.5, "−0.5": -0.5, '"1,234.5"': 1234.5}.get(late, np.nan)
    for table in br.read_table(path), pd.concat(br.read_chunks(path, rows=500)):
        np.testing.assert_array_equal(table, [*values, [value, 1], [0.25, 2]])


def test_a_late_repeat_of_a_header_of_years_is_not_taken_for_decimals(tmp_path):
    part = "2019,2020,2021\n" + "0.5,0.25,0.75\n" * 500
    assert br.read_table(saved(tmp_path, part * 2)).shape == (1000, 3)


def test_a_late_whole_number_too_long_for_a_float_keeps_its_digits(tmp_path):
    path = saved(tmp_path, "x,y\n" + "0.25,1\n" * 500 + "9007199254740993,2\n0.5,3\n")
    assert br.read_table(path)["x"][500] == "9007199254740993"
