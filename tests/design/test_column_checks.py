"""Nothing becomes dummies, or a predictor, without the user's knowing."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bayesreg import BayesregWarning, Design, InputError

N = 30
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 2)), columns=["y", "x"])
DAYS = pd.date_range("2024-01-25", periods=N // 2).repeat(2)


@pytest.mark.parametrize("cell", ["#DIV/0!", "<5", "12 kg"])
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ x", "y ~ log(x)", "x ~ y"])
@pytest.mark.parametrize("kind", [str, object])
def test_a_stray_cell_among_numbers_is_named(cell, formula, kind):
    column = TABLE.x.abs().astype(kind)
    column[7] = cell
    with pytest.raises(InputError) as error:
        Design.from_formula(formula, TABLE.assign(x=column))
    assert all(part in str(error.value) for part in ("'x'", cell, "row 7"))


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.date,
        DAYS.to_period("D"),
        DAYS.strftime("%Y-%m-%d"),
        DAYS.strftime("%d.%m.%Y"),
        DAYS.strftime("%m/%d/%y %H:%M"),
        DAYS.strftime("%d %b %Y"),
        DAYS.strftime("%B %d, %Y"),
    ],
    ids=lambda dates: str(dates[0]),
)
def test_dates_are_left_out_of_the_dot_and_refused_by_name(dates):
    table = TABLE.assign(when=dates)
    with pytest.warns(BayesregWarning, match="'when', which holds dates"):
        assert Design.from_formula("y ~ .", table).features == ("x",)
    with pytest.raises(InputError, match=r"days\(when\)"):
        Design.from_formula("y ~ when", table)
    assert Design.from_formula("y ~ C(when)", table).p == 14


@pytest.mark.parametrize("dates", [DAYS, DAYS.date, DAYS.tz_localize("UTC"), DAYS.astype(str)])
def test_days_counts_from_1970(dates):
    design = Design.from_formula("y ~ days(when) + C(month(when))", TABLE.assign(when=dates))
    assert design.basis[0, 0] == (datetime.date(2024, 1, 25) - datetime.date(1970, 1, 1)).days
    assert design.features[1] == "C(month(when))[T.2]"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("who", [f"P{i:03}" for i in range(N)]),
        ("Unnamed: 0", range(N)),
        ("", range(1, N + 1)),
        ("Unnamed: 0", np.arange(N) % 10),
        ("index", range(N)),
        ("subject_id", np.arange(N) // 2),
        ("PatientID", np.arange(N)[::-1] * 7 + 1000),
        ("id", [f"{i:04}" for i in range(N)]),
    ],
)
def test_an_identifier_is_left_out_of_the_dot_by_name(name, values):
    table = TABLE.assign(**{name: values})
    with pytest.warns(BayesregWarning, match=f"'{name}', which is an identifier"):
        design = Design.from_formula("y ~ .", table)
    assert design.features == ("x",)
    assert next(design.new_rows({"x": [1.0]})).basis.tolist() == [[1.0]]


def test_an_identifier_that_is_asked_for_is_kept_and_named():
    table = TABLE.assign(who=[f"P{i}" for i in range(N)], id=range(N))
    with pytest.warns(BayesregWarning, match="'who' is an identifier"):
        assert Design.from_formula("y ~ who", table).p == N - 1
    assert Design.from_formula("y ~ . - who + id", table).features == ("x", "id")


def test_ordinary_columns_are_not_suspected():
    table = TABLE.assign(
        year=range(1990, 1990 + N),
        acid=range(N),
        month=["May", "June"] * 15,
        dose=["5 mg", "9 mg"] * 15,
    )
    assert Design.from_formula("y ~ .", table).p == 5


@pytest.mark.parametrize(
    "slip", ["north.", "ｎｏｒｔｈ", "<b>north</b>&nbsp;", "**north**", "\x1b[1mnorth\x1b[0m"]
)
def test_a_label_with_a_full_stop_markup_or_wide_letters_needs_a_decision(slip):
    table = TABLE.assign(g=["north", "south", "north", "south", slip] * 6)
    with pytest.raises(InputError, match=r"differ only.*'north'.*correct the table"):
        Design.from_formula("y ~ g", table)
    assert Design.from_formula("y ~ C(g)", table).p == 2


def test_labels_that_differ_in_case_or_spacing_need_a_decision():
    table = TABLE.assign(g=["Yes", "yes", "yes ", "No", "No"] * 6)
    with pytest.raises(InputError, match=r"'Yes', 'yes', 'yes '.*lower\(g\).*C\(g\)"):
        Design.from_formula("y ~ .", table)
    assert Design.from_formula("y ~ lower(g)", table).features == ("lower(g)[T.yes]",)
    assert Design.from_formula("y ~ C(g)", table).p == 3


def forms():
    plain = pd.DataFrame(
        {
            "y": TABLE.y,
            "k": [1, 2, None, 4, 7] * 6,
            "g": ["b", "a", "a", "c", None, "c"] * 5,
            "flag": [True, False, True] * 10,
        }
    )
    arrow = pd.ArrowDtype
    for text in (
        "str",
        object,
        "string[python]",
        "string[pyarrow]",
        "category",
        arrow(pa.string()),
    ):
        yield plain.astype({"g": text})
    for number in ("Int8", "UInt64", "Float32", "int64[pyarrow]", "float32", object):
        yield plain.astype({"k": number})
    for truth in ("boolean", "bool[pyarrow]", object):
        yield plain.astype({"flag": truth})
    yield plain.assign(k=[None if np.isnan(k) else Decimal(k) for k in plain.k])
    yield plain.assign(g=plain.g.fillna(" "))
    yield plain.assign(g=pd.Categorical(plain.g, categories=["a", "unused", "b", "c"]))
    yield plain.convert_dtypes(dtype_backend="pyarrow")
    yield pl.from_pandas(plain)
    yield pl.from_pandas(plain).with_columns(pl.col("g").cast(pl.Enum(["a", "b", "c"])))
    yield pa.Table.from_pandas(plain)
    yield plain.to_dict("list")


@pytest.mark.parametrize("table", list(forms()))
def test_every_type_of_column_and_frame_gives_the_same_design(table):
    with pytest.warns(BayesregWarning, match="Dropped 10 of 30"):
        design = Design.from_formula("y ~ .", table, standardize=False)
    assert design.features == ("k", "g[T.b]", "g[T.c]", "flag")
    assert design.basis[:3].tolist() == [[1, 1, 0, 1], [2, 0, 0, 0], [4, 0, 1, 1]]
    with pytest.warns(BayesregWarning, match="10 of 30 new rows"):
        (rows,) = design.new_rows(table)
    np.testing.assert_array_equal(rows.basis, design.basis)


def test_a_name_shared_by_two_columns_or_with_the_intercept_is_refused():
    with pytest.raises(InputError, match="More than one column is called 'x'"):
        Design.from_formula("y ~ .", TABLE[["y", "x", "x"]])
    with pytest.raises(InputError, match="Two coefficients would be called 'Intercept'"):
        Design.from_formula("y ~ .", TABLE.assign(Intercept=TABLE.x**2))


@pytest.mark.parametrize("name", ["NO", "No", "obs", "index"])
def test_a_measurement_named_like_a_row_number_is_used(name):
    table = TABLE.assign(**{name: np.random.default_rng(0).permutation(N) * 3})
    assert Design.from_formula("y ~ .", table).features == ("x", name)
