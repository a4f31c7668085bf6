"""What the cells of a column mean."""

import io

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.io.non_numeric import explain_numbers_as_text


@pytest.fixture
def column(read):
    def read_column(cells, beside="7", separator="\t", **options):
        rows = "".join(f'"{cell}"{separator}"{beside}"\n' for cell in cells)
        return read(f"x{separator}other\n{rows}", header=1, skip=0, **options)["x"]

    return read_column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "12.345"], [1.234, 12.345]),
        (["12,34,567.5", "1 234"], [1234567.5, 1234]),
        (["−3", "–4", "(1,200.50)", "5.5-", "+6", "1e−2"], [-3, -4, -1200.5, -5.5, 6, 0.01]),
        (["１２０．５", "－３", "4"], [120.5, -3, 4]),
        (["12.5%", "-50 %"], [0.125, -0.5]),
        (["$1,200", "-$3", "$-4", "($5)", "6"], [1200, -3, -4, -5, 6]),
        (["1.200,50 €", "3 €"], [1200.5, 3]),
        (["Inf", "-inf", ".5", "5."], [np.inf, -np.inf, 0.5, 5]),
        (["100000000000000000000", "1"], [1e20, 1]),
    ],
)
def test_written_numbers_have_their_values(column, cells, values):
    assert column(cells).tolist() == values


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1,234", "12"], ","), (["1.234", "12"], ";"), (["1.234", "950"], "\t")],
)
def test_three_digits_after_a_mark_are_never_guessed_at(column, cells, separator):
    with pytest.raises(br.InputError, match=rf"'{cells[0]}' in row 0 of column 'x'.*decimal="):
        column(cells, separator=separator)
    assert column(cells, separator=separator, decimal=cells[0][1])[0] == 1.234
    assert column(cells, separator=separator, thousands=cells[0][1])[0] == 1234


@pytest.mark.parametrize(("beside", "value"), [("2,5", 1234), ("2.5", 1.234)])
def test_other_columns_settle_the_decimal_mark(column, beside, value):
    assert column(["1.234", "5.678"], beside, ";")[0] == value


def test_thousands_far_down_are_not_taken_for_decimals(column):
    with pytest.raises(br.InputError, match="row 500"):
        column(["950"] * 500 + ["1.234"])


def test_a_decimal_comma_far_down_settles_the_column(column):
    assert column(["1.234"] * 500 + ["2,5"], separator=";").iloc[[0, -1]].tolist() == [1234, 2.5]


@pytest.mark.parametrize("above", [2, 500])
@pytest.mark.parametrize(
    "odd", ["#DIV/0!", "<5", "12 kg", "1,5", "5%", "0x1F", "10²", "1.2.3", "2024-01-31", "true"]
)
def test_one_stray_cell_keeps_the_column_as_written_and_is_named(column, odd, above):
    cells = ["1.5" if odd == "1,5" else "1"] * above + [odd, "3"]
    found = column(cells)
    assert found.tolist() == cells
    assert f"{odd!r} in row {above}" in explain_numbers_as_text("x", found)
    assert column(cells, missing=[odd]).isna().tolist() == [cell == odd for cell in cells]


def test_two_currencies_are_not_added_together(column):
    assert column(["$5", "€5"]).tolist() == ["$5", "€5"]


@pytest.mark.parametrize("above", [0, 500])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_leading_zeros_mark_codes_wherever_they_come(read, above, separator):
    text = "y,zip\n" + "1.5,10115\n" * above + "2.5,01067\n"
    text = text.replace(",", separator)
    assert read(text)["zip"].iloc[-1] == "01067"
    assert read(text, numeric="zip")["zip"].iloc[-1] == 1067


def test_leading_zeros_are_seen_in_a_comma_file_with_decimal_commas(read):
    assert read("y,zip\n" + '"1,5",10115\n' * 500 + '"2,5",01067\n')["zip"].iloc[-1] == "01067"


def test_numeric_drops_one_shared_unit_and_nothing_else(column):
    assert column(["12 kg", "13.5kg", "14"], numeric="x").tolist() == [12, 13.5, 14]
    for cells in (["12 kg", "13 lb"], ["12k", "13"], ["12", "<5"]):
        with pytest.raises(br.InputError, match=f"'{cells[1]}' in row 1 of column 'x'"):
            column(cells, numeric="x")


def test_text_keeps_cells_as_written(column):
    assert column(["1.50", "NA", ""], text="x").fillna("gap").tolist() == ["1.50", "NA", "gap"]


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", "NaN", "NULL", "#N/A", "\\N"])
def test_the_usual_spellings_are_gaps_among_numbers_and_labels(column, gap):
    for cells in (["1.5", gap, "2"], ["red", gap, "blue"]):
        assert column(cells).isna().tolist() == [False, True, False]


def test_none_is_a_label_unless_the_file_writes_its_gaps_so(column, read):
    assert column(["Mild", "None", "Severe"]).tolist() == ["Mild", "None", "Severe"]
    with pytest.warns(br.BayesregWarning, match="'None' in column 'g'"):
        table = read("g,x\nMild,1.5\nNone,2\nSevere,None\n")
    assert table.isna().to_numpy().tolist() == [[False, False], [True, False], [False, True]]


@pytest.mark.parametrize("sign", ["-", ".", "?", "na"])
def test_a_sign_among_labels_is_missing_and_said_to_be(column, read, sign):
    assert column(["1.5", sign, "2"]).isna().tolist() == [False, True, False]
    with pytest.warns(br.BayesregWarning, match="was read as a missing value"):
        assert column(["red", sign, "blue"]).isna().tolist() == [False, True, False]
    assert column(["red", sign], text="x").tolist() == ["red", sign]
    assert read(f"g,x\nred,1\n{sign},2\nblue,{sign}\n")["g"].isna().sum() == 1


@pytest.mark.parametrize(
    "cells",
    [
        ["+", "-"],
        ["++", "-", "--"],
        ["*", ".", "**"],
        ["Na", "K", "Cl"],
        ["Ann", "Nan", "Null"],
        ["50-", "55-", "60-"],
        ["1", "2-", "2"],
        ["2.5-", "5.0-"],
        ["(1)", "(2)"],
        ["01.2023", "11.2023"],
        ["10.2023", "11.2023"],
        ["003.1", "250.0"],
        ["００７", "１２"],
        ["１", "10²"],
        ["10000000000000000001", "10000000000000000002"],
    ],
)
def test_labels_that_resemble_numbers_or_missing_values_stay_as_written(column, cells):
    assert column(cells).tolist() == cells


def test_doubtful_numbers_are_read_on_request(column):
    assert column(["50-", "(3)", "00.5"], numeric="x").tolist() == [-50, -3, 0.5]


@pytest.mark.parametrize("rest", ["", ",4\n"])
def test_long_codes_stay_distinct_whole_and_in_chunks(read, rest):
    text = "id,y\n9007199254740992,1\n9007199254740993,2\n" + rest
    for table in read(text), pd.concat(br.read_chunks(io.StringIO(text))):
        assert table["id"].nunique() == 2


@pytest.mark.parametrize(
    ("text", "mark", "values"),
    [
        ('picks,v\n"1,2","41,250"\n"1,2,3","63,900"\n2,"28,125"', ".", [41250, 63900, 28125]),
        ('picks,v\n"1,2","41,250"\n"1,3","63,900"', ".", [41250, 63900]),
        ("Monat;v\n01.2023;1.873\n02.2023;950\n03.2023;2.410", ",", [1873, 950, 2410]),
        ("Monat;v\n10.2023;1.873\n11.2023;2.410", ",", [1873, 2410]),
        ("Monat;v\n2023.10;1.873\n2023.11;2.410", ",", [1873, 2410]),
        ("Zeit;v\n12.30;1.873\n14.45;2.410", ",", [1873, 2410]),
        ("Platz;v\n1.;1.873\n2.;2.410", ",", [1873, 2410]),
        ("Version;v\n3.1;1.873\n3.2;950", ",", [1873, 950]),
    ],
)
def test_a_label_or_date_is_no_proof_of_the_decimal_mark(read, text, mark, values):
    with pytest.raises(br.InputError, match=r"row 0 of column 'v'.*decimal="):
        read(text)
    assert read(text, decimal=mark)["v"].tolist() == values


def test_a_column_that_is_not_picked_still_proves_the_mark(read):
    assert read("x\ty\n1.250\t2,5\n", columns=["x"])["x"].tolist() == [1250]


def test_na_among_codes_is_kept_and_pointed_out(column):
    cells = ["EU", "NA", "APAC"]
    with pytest.warns(br.BayesregWarning, match=r"'NA' in column 'x'.*missing="):
        assert column(cells).tolist() == cells
    assert column(cells, text="x").tolist() == cells
    assert column(cells, missing="NA").isna().tolist() == [False, True, False]


def test_a_sentinel_is_a_gap_however_it_is_written(column):
    assert column(["1", "-999", "-999.0"], missing=-999).isna().tolist() == [False, True, True]


def test_true_and_false_are_flags_in_any_case(column):
    assert column(["TRUE", "false"]).equals(pd.Series([True, False]))
    assert column(["True", "", "False"]).equals(pd.Series([True, None, False], dtype="boolean"))


def test_padding_is_dropped_and_case_only_on_request(column):
    assert column(["Yes", "yes", "yes "]).tolist() == ["Yes", "yes", "yes"]
    assert column(["Yes", "yes", "yes "], lowercase="x").tolist() == ["yes"] * 3


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2.5", "NA"], "numbers as text, such as '1' in row 0"),
        (["10115", "01067"], "leading zeros or many digits, such as '01067' in row 1"),
        (["1", "2", "12 kg"], 'numeric=["x"]'),
        ([f"{i} kg" for i in range(40)], "with a unit"),
        (
            ["<5"] * 9 + ["6,5", "7,5"],
            '(9 such cells in all). Correct it, or read the table with missing=["<5"]',
        ),
    ],
)
def test_numbers_held_as_text_are_explained(cells, message):
    assert message in explain_numbers_as_text("x", pd.Series(cells))


@pytest.mark.parametrize(
    "cells",
    [["a", "b", None], ["10 mg", "20 mg", "placebo"], ["1", "many", "few"], ["18-24", "25-34"], []],
)
def test_labels_need_no_explanation(cells):
    assert explain_numbers_as_text("x", pd.Series(cells, dtype=object)) is None
