"""Which rows are the header and the data, and which are neither."""

import pytest

import bayesreg as br

ROWS = "a,1.5,10\nb,2.5,30\nc,4,20\nd,1,50\ne,3,10\nf,2,40\n"
CLEAN = "g,x,y\n" + ROWS


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        "1,2\n3,4\n5,6\n",
        "0,1,2\n5,6,7\n",
        "5.1,ND,3\n4.9,2.0,4\n4.7,2.5,5\n",
        "ND,ND,3\n4.9,2.0,4\n4.7,2.5,5\n",
        "a,<5,NA\nb,2,3\nc,4,5\n",
    ],
)
def test_a_first_row_of_data_never_becomes_the_header(read, rows):
    with pytest.raises(br.InputError, match=r"line 1 .*header=0"):
        read(rows)
    table = read(rows, header=0)
    assert len(table) == rows.count("\n")
    assert list(table.columns[:2]) == ["x1", "x2"]


def test_numbers_are_names_when_asked(read):
    assert list(read("g,900,950\n" + ROWS, header=1)) == ["g", "900", "950"]


@pytest.mark.parametrize("header", ["octane,900,902,904", "2019,2020,2021,2022", "#,a,b,c"])
def test_headers_that_look_like_data_or_comments_are_recognised(read, header):
    assert list(read(header + "\n1.5,2,3,4\n5,6,7,9\n")) == header.split(",")


def test_header_counts_lines_of_the_file(read):
    text = "run,7,3\n\nby,Ann,Bo\n" + CLEAN
    assert read(text, header=4).equals(read(CLEAN))


def test_details_above_two_columns_are_passed_over(read):
    table = read("Site,Oslo\nYear:,2024\n\nx,y\n1,2\n3,4\n5,6\n")
    assert table.to_dict("list") == {"x": [1, 3, 5], "y": [2, 4, 6]}


@pytest.mark.parametrize("units", [",cm,kg", "name,[m/s],(years)", ",°C,"])
def test_a_row_of_units_is_left_out_with_a_warning(read, units):
    text = f"g,x,y\n{units}\n{ROWS}"
    with pytest.warns(br.BayesregWarning, match=r"line 2 .*skip=1"):
        assert read(text).equals(read(CLEAN))
    assert read(text, skip=1).equals(read(CLEAN))
    assert len(read(text, skip=0)) == 7


def test_two_full_headers_are_a_question(read):
    text = "Q1,Q2,Q3\nGroup,Height,Weight\n" + ROWS
    with pytest.raises(br.InputError, match=r"header=2.*skip=1"):
        read(text)
    assert list(read(text, header=2)) == ["Group", "Height", "Weight"]


@pytest.mark.parametrize("row", ["z,#DIV/0!,#DIV/0!", "z,<5,<5", "z,NA,NA", "z,pending,"])
def test_a_first_row_of_stray_cells_is_still_data(read, row):
    table = read(f"g,x,y\n{row}\n{ROWS}")
    assert list(table) == ["g", "x", "y"]
    assert len(table) == 7


def test_every_copy_of_a_repeated_name_is_numbered(read):
    assert list(read(",x,x,x_1,y\n0,1,2,3,4\n")) == ["Unnamed: 0", "x_2", "x_3", "x_1", "y"]


@pytest.mark.parametrize(
    "footer",
    [
        "Total,14,160",
        "TOTAL:,14",
        "Sum,,160\nSource: survey,,",
    ],
)
def test_summary_rows_are_left_out_with_a_warning(read, footer):
    with pytest.warns(br.BayesregWarning, match="footer=0"):
        assert read(CLEAN + footer).equals(read(CLEAN))


@pytest.mark.parametrize(
    ("footer", "count"),
    [(",14,160", 1), ("Average,2.33,", 1), (",,\nMean,2.33,26.7\nSD,1.1,16", 2)],
)
def test_other_summaries_are_a_question(read, footer, count):
    with pytest.raises(br.InputError, match=f"footer={count} .*footer=0"):
        read(CLEAN + footer)
    assert read(CLEAN + footer, footer=count).equals(read(CLEAN))
    assert len(read(CLEAN + footer, footer=0)) == 6 + count


def test_small_counts_that_add_up_by_chance_are_data(read):
    rows = ["0,1", "1,0", "0,0", "2,0", "0,1", "0,0", "3,2"]
    assert len(read("a,b\n" + "\n".join(rows))) == 7
    assert len(read("g,a,b\n" + "\n".join(f"p{k},{row}" for k, row in enumerate(rows)))) == 7


def test_a_sparse_last_row_with_a_star_is_data(read):
    text = "g,a,b,c,d,e\nAl,1,2,3,4,5\nBo,2,3,4,5,6\nCy,3,1,1,1,1\n*Di,4,,,,9\n"
    assert read(text)["e"].tolist() == [5, 6, 1, 9]


def test_a_total_does_not_turn_its_numeric_column_into_text(read):
    with pytest.warns(br.BayesregWarning, match="Total"):
        assert read("x,y\n1,2\n3,4\nTotal,6\n")["x"].tolist() == [1, 3]


def test_subtotals_are_left_out_when_they_add_up(read):
    text = "g,y\nE,1\nE,2\nE Total,3\nW,4\nW,5\nW Total,9\nTotal loss,7\nW,1\n"
    with pytest.warns(br.BayesregWarning, match="E Total.*1 more"):
        assert read(text)["y"].tolist() == [1, 2, 4, 5, 7, 1]


@pytest.mark.parametrize(
    "last",
    [
        "Max,2,5",
        "Average,1,1\na,1,1\nAverage,2,5",
        "Average,3,10",
        "g7,,",
        "z,14,3",
        "z,14,160",
        "*Di,4,",
        "*Di,,9",
        "Notes Inc,3,",
    ],
)
def test_a_last_row_that_only_resembles_a_footer_is_kept(read, last):
    assert len(read(CLEAN + last)) == 7 + last.count("\n")


def test_footer_counts_rows_of_any_shape(read):
    assert len(read(CLEAN + "Total,14,160", footer=0)) == 7
    assert read(CLEAN + "9,9\n\nz,9,9\n9,9,9,9\n", footer=3).equals(read(CLEAN))


def test_a_row_of_spelt_out_gaps_is_kept_and_a_blank_one_is_not(read):
    assert read("x,y\n1.5,2\nNA,NA\n,\n3,4\n")["y"].isna().tolist() == [False, True, False]


def test_a_total_that_does_not_add_up_is_a_question(read):
    with pytest.raises(br.InputError, match=r"'Total'.*footer=1"):
        read(CLEAN + "Total,3,4")
    assert read(CLEAN + "Total,3,4", footer=1).equals(read(CLEAN))


def test_an_empty_line_within_a_lone_column_is_a_gap(read):
    assert read('x\n1\n\n3\n""\n\n\n')["x"].isna().tolist() == [False, True, False, True]


def test_a_category_called_total_is_kept_though_one_row_adds_up_by_chance(read):
    assert len(read("op,days\nPartial,3\nTotal knee,3\nPartial,2\nTotal knee,4\nPartial,1\n")) == 5


def test_a_footer_is_no_proof_of_the_decimal_mark(read):
    text = "x\ty\n2,5\t1.250\n3,5\t2.500\n\t0.5\n"
    assert read(text, footer=1)["y"].tolist() == [1250, 2500]


def test_a_table_of_one_column_loses_its_source_note_and_keeps_its_labels(read):
    assert read("a\n1\n3\n4\nSource: survey\n")["a"].tolist() == [1, 3, 4]
    assert len(read("a\nyes\nno\nyes\nwould rather not say at all\n")) == 4
