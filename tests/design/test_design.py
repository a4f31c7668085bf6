import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayesreg import BayesregWarning, Design, InputError
from bayesreg.design.assembly import complete_rows
from tests.design.cases import TABLE, N, X, with_gaps, y


def test_rows_with_gaps_in_used_columns_are_dropped_before_anything_is_learned():
    table = with_gaps(TABLE, y=1, g=4, x=4, z=9)
    with pytest.warns(BayesregWarning, match="Dropped 2 of 24 rows") as caught:
        design = Design.from_formula("y ~ scale(x) + g", table)
    assert design.notes == (str(caught[0].message),)
    assert design.dropped.tolist() == ["r1", "r4"]
    assert table.index[design.positions].equals(design.index)
    clean = TABLE.drop(["r1", "r4"])
    np.testing.assert_array_equal(
        design.basis, Design.from_formula("y ~ scale(x) + g", clean).basis
    )
    pd.testing.assert_frame_equal(design.table, clean[["y", "x", "g"]])
    assert np.flatnonzero(~complete_rows("y ~ g + z", table)).tolist() == [1, 4, 9]


@pytest.mark.parametrize(
    "wrap", [np.array, sparse.csr_array, sparse.coo_matrix, pd.DataFrame, np.ma.masked_invalid]
)
def test_arrays_drop_gaps_and_refuse_infinities(wrap):
    gappy = with_gaps(TABLE, x=2, y=5)
    with pytest.warns(BayesregWarning, match="Dropped 2 of 24"):
        design = Design.from_arrays(wrap(gappy[["x", "z"]].to_numpy()), gappy.y.to_numpy())
    kept = np.delete(X, [2, 5], axis=0)
    np.testing.assert_allclose(design.X, (kept - kept.mean(0)) / kept.std(0, ddof=1), atol=1e-12)
    if wrap is not np.ma.masked_invalid:
        with pytest.raises(InputError, match="is inf in row 2"):
            Design.from_arrays(wrap(gappy[["x", "z"]].fillna(np.inf).to_numpy()), y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": y[1:]}, "23 rows and X has 24"),
        ({"y": None}, "y"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"X": X[:, :, None]}, "Reshape"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": TABLE[["x", "g"]]}, "from_formula"),
        ({"X": X * np.nan}, "All 24 rows"),
        ({"X": TABLE[["x"]], "y": TABLE.y[::-1]}, "another order"),
        ({"weights": -y}, "not negative"),
        ({"weights": y[:3]}, "one number for each of 24"),
        ({"weights": "w"}, "X has no names"),
        ({"weights": 0 * y}, "Every row"),
        ({"counts": y}, "whole numbers"),
        ({"counts": np.full(N, 1e9)}, "limit"),
        ({"offset": y * np.inf}, "finite"),
        ({"unpenalized": ["x11"]}, "Did you mean 'x1'"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Design.from_arrays(**{"X": X, "y": y} | arguments)


def test_a_design_does_not_change_with_the_users_data():
    matrix, vector, table = X.copy(), y.copy(), TABLE.copy()
    designs = [
        Design.from_arrays(matrix, vector, weights=vector),
        Design.from_formula("y ~ x + z", table, weights="y"),
    ]
    matrix[:], vector[:], table.iloc[:, :3] = 0, 0, 0
    for design in designs:
        np.testing.assert_array_equal(np.c_[design.basis, design.y, design.weights], np.c_[X, y, y])
    np.testing.assert_array_equal(designs[1].table.x, X[:, 0])


def test_arrays_need_no_formula_library():
    script = (
        "import sys, bayesreg; bayesreg.Design.from_arrays([1, 2, 4], [1, 2, 3]);"
        "assert not {'formulaic', 'scipy.sparse'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_frame_keeps_its_names_and_index_and_new_columns_are_matched_by_name():
    design = Design.from_arrays(TABLE[["x", "z", "w"]], TABLE.y, weights="w", unpenalized="z")
    assert (design.features, design.penalized.tolist()) == (("x", "z"), [True, False])
    assert design.index.equals(TABLE.index)
    for new in (TABLE[["g", "z", "x"]], X, X.tolist(), {"z": X[:, 1], "x": X[:, 0]}):
        np.testing.assert_array_equal(next(design.new_rows(new)).basis, X)


def test_many_responses_keep_their_names():
    design = Design.from_arrays(X, TABLE[["y", "w"]])
    assert (design.y.shape, design.response.names) == ((N, 2), ("y", "w"))
    for Y in (TABLE[["w", "y"]].reset_index(drop=True), design.y):
        np.testing.assert_array_equal(next(design.new_rows((X, Y), labelled=True)).y, design.y)
    assert Design.from_arrays(X, y[:, None]).y.shape == (N,)


def test_counts_equal_repeated_rows_even_for_learned_bases():
    counts, formula = np.random.default_rng(1).integers(0, 4, N), "y ~ . + bs(z, df=5) + g:x"
    counted = Design.from_formula(formula, TABLE.assign(k=counts), counts="k", weights="w")
    repeated = Design.from_formula(formula, TABLE.loc[TABLE.index.repeat(counts)], weights="w")
    assert counted.features == repeated.features
    assert counted.index.equals(repeated.index)
    np.testing.assert_array_equal(np.c_[counted.X, counted.y], np.c_[repeated.X, repeated.y])
    np.testing.assert_array_equal(Design.from_arrays(X, y, counts=counts).y, y.repeat(counts))


def test_a_row_of_weight_zero_is_dropped_aloud():
    with pytest.warns(BayesregWarning, match="1 of 24 rows with weight 0"):
        assert Design.from_arrays(X, y, weights=np.arange(N)).dropped.tolist() == [0]


def test_offsets_add_up_and_are_read_from_new_rows_but_not_swept_up():
    design = Design.from_formula("y ~ . + offset(log(z))", TABLE, offset="w")
    assert list(design.terms) == ["x", "g"]
    np.testing.assert_allclose(design.offset, np.log(TABLE.z) + TABLE.w)
    np.testing.assert_allclose(next(design.new_rows(TABLE[3:6])).offset, design.offset[3:6])
    by_array = Design.from_arrays(X, y, offset=y)
    with pytest.raises(InputError, match="offset="):
        next(by_array.new_rows(X))
    np.testing.assert_array_equal(next(by_array.new_rows(X, offset=2 * y)).offset, 2 * y)


def test_unpenalized_terms_are_found_however_they_are_spelt():
    design = Design.from_formula(
        "y ~ C(g) + x * z + I(x^2)", TABLE, unpenalized=["g", "z : x", "x^2"]
    )
    assert np.array(design.features)[design.penalized].tolist() == ["x", "z"]


@pytest.mark.parametrize("column", [0.1, np.where(np.arange(N) % 2, 0.3, 0.1 * 3), "only"])
def test_a_constant_column_is_named_and_changes_nothing_else(column):
    with pytest.warns(BayesregWarning, match="'c' is constant"):
        design = Design.from_formula("y ~ x + c", TABLE.assign(c=column))
    np.testing.assert_allclose(design.X[:, :1], Design.from_formula("y ~ x", TABLE).X)
    assert not design.X[:, 1:].any()


def test_a_column_of_ones_is_a_predictor_when_there_is_no_intercept():
    design = Design.from_arrays(np.c_[np.ones(N), X], y, intercept=False, standardize=False)
    np.testing.assert_array_equal(design.X, np.c_[np.ones(N), X])


def test_a_column_that_is_constant_in_a_subset_is_noted_without_a_warning():
    design = Design.from_arrays(np.c_[X, np.arange(N) == 13], y)
    assert "'x2' is constant" in design.subset(range(12)).notes[0]


@pytest.mark.parametrize(
    ("right", "fixed"),
    [("log(x) + g + poly(z, 2, raw=True)", True), ("bs(x, df=5) + g", False), ("x * g", False)],
)
def test_a_subset_equals_a_design_made_from_its_rows(right, fixed):
    design = Design.from_formula(f"y ~ {right}", TABLE, weights="w", offset="z", unpenalized="g")
    assert design.fixed_basis == fixed
    trained = design.subset(np.arange(N) < 16)
    direct = Design.from_formula(f"y ~ {right}", TABLE[:16], weights="w", offset="z")
    np.testing.assert_allclose(trained.X, direct.X)
    np.testing.assert_array_equal(trained.to_coef, direct.to_coef)
    held, (new,) = (
        design.held_out(trained, range(16, N)),
        direct.new_rows(TABLE[16:], labelled=True),
    )
    for name in ("basis", "y", "weights", "offset", "index"):
        np.testing.assert_array_equal(getattr(held, name), getattr(new, name))


def test_a_subset_keeps_a_level_that_it_lacks():
    design = Design.from_formula("y ~ g * x", TABLE)
    trained = design.subset(np.flatnonzero(TABLE.g != "a"))
    assert trained.features == design.features
    assert design.held_out(trained, [0]).basis.shape == (1, design.p)


def test_selecting_terms_equals_writing_the_smaller_formula():
    full = Design.from_formula("log(y) ~ z + g * x + offset(w)", TABLE, unpenalized="g")
    small = full.select(["g:x", "g"])
    assert small.formula == "log(y) ~ g + g:x + offset(w)"
    direct = Design.from_formula(small.formula, TABLE, unpenalized="g")
    for name in ("X", "to_coef", "penalized", "offset", "features"):
        np.testing.assert_array_equal(getattr(small, name), getattr(direct, name))
    second = Design.from_arrays(X, y).select(["x1"])
    np.testing.assert_array_equal(next(second.new_rows(X)).basis, X[:, 1:])
    assert full.select([]).coef_names == ("Intercept",)


def test_another_response_shares_the_columns_and_forgets_the_transform():
    design = Design.from_formula("log(y) ~ x + g", TABLE)
    other = design.with_response(TABLE.z.to_numpy())
    assert other.basis is design.basis
    assert other.scaling is design.scaling
    assert (other.y.tolist(), other.response.transform) == (TABLE.z.tolist(), "identity")


def test_names_stay_text_in_both_views():
    design = Design.from_formula("y ~ .", TABLE.rename(columns={"x": "<script>", "z": "\x1b[2J"}))
    assert "&lt;script&gt;" in design._repr_html_()
    assert "<script>" not in design._repr_html_()
    assert "'<script>'" in repr(design)
    assert "\x1b" not in repr(design)


def test_a_response_without_columns_is_refused():
    with pytest.raises(InputError, match="y has no columns"):
        Design.from_arrays(np.eye(3), np.empty((3, 0)))


@pytest.mark.parametrize("origin", [0.0, 0.4, 1e9])
def test_the_moments_of_many_rows_are_those_of_the_centred_columns(origin):
    columns = np.random.default_rng(2).integers(-512, 512, (12_000, 3)) / 256
    shift = np.round(origin * 256) / 256
    moments = Design.from_arrays(columns + shift, columns[:, 0]).moments
    centred = columns - columns.mean(axis=0)
    np.testing.assert_allclose(moments.products, centred.T @ centred, rtol=1e-13, atol=1e-10)
    found = moments.center - shift + moments.center_error
    np.testing.assert_allclose(found, columns.mean(axis=0), rtol=0, atol=1e-15)


@pytest.mark.parametrize("response", ["I(g == 'a')", "I('a' != g)", "I(lower(g) == 'a')"])
def test_a_response_may_compare_a_column_with_a_label(response):
    design = Design.from_formula(f"{response} ~ x", TABLE)
    assert design.y.tolist() == ((TABLE.g == "a") ^ ("!=" in response)).tolist()
    assert (design.response.levels, design.response.transform) == ((False, True), "unknown")
