"""However a text file is saved, it gives the table that was written."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import bayesreg as br

TABLE = pd.DataFrame(
    {
        "Größe in cm": [171.5, 1802.25, -0.125, np.nan, 12000.5],
        "city": ["Zürich", "São Paulo", "Zürich", 'the "Cape", south', "Åre"],
        "count": [3, 1200, 45, 7, 1234567],
    }
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)


def written(separator=",", number=str, **settings):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator="\n", **settings)
    writer.writerow(TABLE.columns)
    for size, city, count in TABLE.itertuples(index=False):
        writer.writerow(["" if np.isnan(size) else number(size), city, number(count)])
    return out.getvalue()


def grouped(thousands, decimal):
    return lambda value: f"{value:,}".translate({ord(","): thousands, ord("."): decimal})


FORMS = {
    "clean": CLEAN,
    "tabs": written("\t"),
    "bars": written("|"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "decimal commas": written(";", grouped("", ",")),
    "quoted decimal commas": written(",", grouped("", ",")),
    "thousands commas": written(",", grouped(",", ".")),
    "thousands points": written(";", grouped(".", ",")),
    "thousands spaces": written("\t", grouped("\u202f", ",")),
    "thousands apostrophes": written(";", grouped("’", ".")),
    "typographic minus": CLEAN.replace("-", "−"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sizes, by city\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\nExported:,2024,\n" + CLEAN,
    "long comments": "# a, b and c\n" * 300 + CLEAN,
    "separator line": "sep=;\n" + written(";"),
    "group header": "Body,,\n" + CLEAN,
    "blank rows": f"\n{HEADER}\n\n,,\n{BODY}  \n,,\n\n",
    "blank columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing separators on data only": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "trailing separator on header only": f"{HEADER},\n{BODY}",
    "padded cells": written("\t").replace("\t", " \t ").replace("\n", "\u00a0\n"),
    "notes": CLEAN + "\nSource: own survey, 2024\nAll sizes are approximate\n",
    "padded notes": CLEAN + "Sizes are approximate,,\n",
    "joined files": CLEAN.replace("\n-0.125", f"\n{HEADER}\n-0.125"),
    "split accents": CLEAN.replace("ü", "u\u0308").replace("ö", "o\u0308"),
    "header on two lines": CLEAN.replace("Größe in cm", '"Größe\nin cm"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_saving_gives_the_same_table(read, form):
    text = FORMS[form]
    if form == "padded cells":
        text = text.replace('south" ', 'south"')
    assert_frame_equal(read(text), TABLE, check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_usual_encodings_need_no_option(encoding):
    assert_frame_equal(br.read_table(io.BytesIO(CLEAN.encode(encoding))), TABLE)


@given(st.lists(st.text("−€±°µ§é烈 ", min_size=1).map("x{}x".format), min_size=1, max_size=4))
def test_valid_utf8_is_never_taken_for_windows_1252(labels):
    text = "€,y\n" + "".join(f"{label},1\n" for label in labels)
    assert br.read_table(io.BytesIO(text.encode()))["€"].tolist() == labels


def test_one_accent_far_down_decides_the_encoding():
    text = "x,city\n" + "1.5,Bern\n" * 30_000 + "2.5,Zürich\n"
    assert br.read_table(io.BytesIO(text.encode("cp1252")))["city"].iloc[-1] == "Zürich"


def test_other_encodings_are_asked_for_and_read():
    data = CLEAN.encode("utf-16-le")
    with pytest.raises(br.InputError, match="encoding="):
        br.read_table(io.BytesIO(data))
    assert_frame_equal(br.read_table(io.BytesIO(data), encoding="utf-16-le"), TABLE)
    with pytest.raises(br.InputError, match="Cannot decode"):
        br.read_table(io.BytesIO(CLEAN.encode("cp1252")), encoding="utf-8")


def test_paths_archives_open_files_and_standard_input_agree(tmp_path, monkeypatch):
    path = tmp_path / "mes données (2).CSV"
    path.write_bytes(CLEAN.encode())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    with path.open(encoding="utf-8") as text, path.open("rb") as binary:
        for source in [path, str(path), tmp_path / "a.csv.gz", "-", text, binary]:
            assert_frame_equal(br.read_table(source), TABLE)


def test_the_table_can_be_edited(read):
    table = read(CLEAN)
    table.iloc[0] = [1.0, "Bern", 2]
    assert table.iloc[0].tolist() == [1.0, "Bern", 2]


def test_columns_are_picked_in_the_order_asked(read):
    assert_frame_equal(read(CLEAN, columns=["count", "city"]), TABLE[["count", "city"]])


def test_reference_files_read_as_pandas_reads_them(reference):
    for path in reference.glob("*/*.csv"):
        assert_frame_equal(br.read_table(path), pd.read_csv(path), rtol=1e-14)


def test_columns_aligned_with_spaces_are_split(read):
    table = read("  x     y  g\n1.5    20  a\n2.5   300  b\n")
    assert table.to_dict("list") == {"x": [1.5, 2.5], "y": [20, 300], "g": ["a", "b"]}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("price\n1.5\n2\n", [1.5, 2]),
        ("price\n1,5\n2\n3,25\n", [1.5, 2, 3.25]),
        ('price\n1\n""\n3\n', [1, np.nan, 3]),
        ("price\nvery high\nvery low\n", ["very high", "very low"]),
    ],
)
def test_one_column_is_not_split(read, text, values):
    assert_frame_equal(read(text), pd.DataFrame({"price": values}))


def test_a_semicolon_within_cells_is_not_the_separator(read):
    assert read("x,tags;more,y\n1,a;b,2\n3,c;d,4\n").shape == (2, 3)


def test_a_quoted_cell_may_span_lines_anywhere_in_a_long_file(read):
    table = read("x,note\n" + '1.5,"12 High St\nLeeds, UK"\n' * 50_000)
    assert table["note"].value_counts().to_dict() == {"12 High St\nLeeds, UK": 50_000}


@pytest.mark.parametrize("closing", ["", '"'])
def test_an_open_quotation_mark_does_not_swallow_rows(read, closing):
    text = f'x,y,size\n1,2,big\n3,4,"tall\n5,6,small\n7,8,wide{closing}\n9,1,big\n'
    with pytest.raises(br.InputError, match=r"column 'size'.*tall.*quote="):
        read(text)
    assert read(text, quote="")["x"].tolist() == [1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2,3\n4,5\n6,7,8\n", "line 3 .* 2 cells.*short_rows=True"),
        ("1,2,3\n6,7,8\n4,5", "line 4 .* 2 cells"),
        ("1,2,3\n4,5,5,6\n6,7,8\n", "line 3 .* 4 cells.*quotation marks"),
        ("1,2,3,5\n2,5,6,5\n3,7,8,5\n", "line 2 .* 4 cells"),
    ],
    ids=["short", "cut off", "long", "all long"],
)
def test_rows_of_another_length_are_refused_by_line(read, rows, message):
    with pytest.raises(br.InputError, match=message):
        read("a,b,c\n" + rows)


def test_short_rows_are_padded_on_request(read):
    table = read("a,b,c\n1,2,3\n4,5\n6,7,8\n", short_rows=True)
    assert table["c"].isna().tolist() == [False, True, False]


def test_row_names_from_r_do_not_shift_the_columns(read):
    table = read('"x" "y"\n"1" 1.5 10\n"2" 2.5 20\n')
    assert table.to_dict("list") == {"Unnamed: 0": [1, 2], "x": [1.5, 2.5], "y": [10, 20]}


@given(
    st.lists(
        st.tuples(
            st.floats(allow_nan=False),
            st.integers(-(2**63), 2**63 - 1),
            st.text('ab ,;"\n\t|', max_size=6).map("x{}x".format),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([".", ","]),
)
def test_what_pandas_writes_comes_back_to_the_last_bit(rows, separator, decimal):
    table = pd.DataFrame([(0.5, 1, "x"), *rows], columns=["real", "whole", "label"])
    text = table.to_csv(index=False, sep=separator, decimal=decimal)
    assert_frame_equal(br.read_table(io.StringIO(text), quote='"'), table, check_exact=True)


@given(st.text('a1,;."\n\r -#(%', max_size=40))
@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_any_text_gives_a_table_or_an_input_error(text):
    try:
        table = br.read_table(io.StringIO(text))
    except br.InputError:
        return
    assert len(table) > 0
    assert table.columns.is_unique


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere.csv", {}, "no file nowhere.csv"),
        ("x,y\n1,2", {}, "io.StringIO"),
        (TABLE, {}, "from a DataFrame"),
        (b"", {}, "empty"),
        (b"x,y\n", {}, "only a header"),
        (b'[{"x": 1}]', {}, "JSON"),
        (b"\x89PNG\r\n\x1a\n\x81\x8d", {}, "not Excel, Parquet, or text"),
        (b"x,y\n1,2\n", {"sep": ";"}, "sep= is not an option.*separator"),
        (b"x,y\n1,2\n", {"separator": "::"}, "one character"),
        (b"x,y\n1,2\n", {"decimal": ",", "thousands": ","}, "another mark"),
        (b"x,y\n1,2\n", {"header": -1}, "whole number"),
        (b"x,y\n1,2\n", {"header": 9}, "from line 9"),
        (b"x,y\n1,2\n", {"encoding": "klingon"}, "klingon"),
        (b"x,y\n1,2\n", {"text": "x", "numeric": "x"}, "both"),
        (b"Salary,y\n1,2\n", {"text": "salry"}, "Did you mean 'Salary'"),
        (b"Salary,y\n1,2\n", {"columns": ["zzz"]}, "'Salary', 'y'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(source, options, message):
    with pytest.raises(br.InputError, match=message):
        br.read_table(io.BytesIO(source) if isinstance(source, bytes) else source, **options)


@pytest.mark.parametrize("first", [["2001", "2002", "2003"], ["a", "b", "c"]])
def test_thousands_commas_between_spaces_are_no_separator(read, first):
    table = read("year pop rate\n{} 1,200 3.5\n{} 1,350 4.5\n{} 1,410 4.1".format(*first))
    assert table[["pop", "rate"]].to_dict("list") == {
        "pop": [1200, 1350, 1410],
        "rate": [3.5, 4.5, 4.1],
    }
