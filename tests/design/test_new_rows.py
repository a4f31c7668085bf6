"""New rows are encoded as the design's own were."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayesreg import BayesregWarning, Design, InputError
from tests.design.cases import TABLE, N, X, with_gaps, y


def test_weights_of_new_rows_are_one_where_missing():
    design = Design.from_formula("y ~ x", TABLE, weights="w")
    assert next(design.new_rows({"x": [1, 2], "w": [3, None]})).weights.tolist() == [3, 1]
    assert next(design.new_rows({"x": [1, 2]})).weights is None


def test_an_unseen_level_is_refused_unless_it_was_declared():
    table, new = pd.DataFrame({"y": [1, 2, 6], "g": list("aba")}), {"g": ["a", "z"]}
    with pytest.raises(InputError, match="'g' has the level 'z' in row 1"):
        next(Design.from_formula("y ~ g", table).new_rows(new))
    design = Design.from_formula("y ~ C(g)", table, levels={"g": list("zab")})
    assert design.features == ("C(g)[T.a]", "C(g)[T.b]")
    np.testing.assert_array_equal(next(design.new_rows(new)).basis[0], design.basis[0])


def test_levels_that_are_all_in_lower_case_match_new_rows_in_any_case():
    table = pd.DataFrame({"y": [1, 2, 6], "g": ["yes", "no", "yes"]})
    design = Design.from_formula("y ~ g", table)
    np.testing.assert_array_equal(
        next(design.new_rows({"g": ["Yes", "NO"]})).basis, design.basis[:2]
    )
    apart = Design.from_formula("y ~ C(g)", table.assign(g=["Yes", "no", "yes"]))
    with pytest.raises(InputError, match="'YES'"):
        next(apart.new_rows({"g": ["YES"]}))


def test_a_numeric_level_is_recognised_as_a_float_or_as_text():
    design = Design.from_formula("y ~ C(k)", TABLE.assign(k=[1, 2, 10] * 8), standardize=False)
    assert design.features == ("C(k)[T.2]", "C(k)[T.10]")
    for level in (10, 10.0, "10"):
        assert next(design.new_rows({"k": [level]})).basis.tolist() == [[0, 1]]


def test_new_rows_come_in_order_in_chunks_with_one_warning_for_all_gaps():
    design = Design.from_formula("log(y) ~ poly(x, 2) * g", TABLE)
    new = pd.concat([with_gaps(TABLE, x=1, g=2, y=3)] * 12_000, ignore_index=True)
    with pytest.warns(BayesregWarning, match="36,000 of 288,000 new rows") as caught:
        chunks = list(design.new_rows(new, labelled=True))
    assert len(caught) == 1 < len(chunks)
    assert np.concatenate([rows.index for rows in chunks]).tolist() == new.index.tolist()
    complete = np.concatenate([rows.complete for rows in chunks])
    np.testing.assert_array_equal(complete, new.notna().all(axis=1))
    source = np.flatnonzero(complete) % N
    np.testing.assert_allclose(np.vstack([rows.basis for rows in chunks]), design.basis[source])
    np.testing.assert_allclose(np.concatenate([rows.y for rows in chunks]), design.y[source])


def test_no_new_rows_or_no_complete_ones_give_one_empty_chunk():
    design = Design.from_formula("y ~ ns(x, 2) * g + bs(z) + fourier(w, 1, period=4)", TABLE)
    assert [rows.basis.shape for rows in design.new_rows(TABLE[:0])] == [(0, design.p)]
    with pytest.warns(BayesregWarning, match="1 of 1 new rows"):
        (rows,) = design.new_rows({"x": None, "g": None, "z": 1, "w": 1})
    assert (rows.basis.shape, rows.complete.tolist()) == ((0, design.p), [False])


def test_a_new_matrix_is_not_copied_and_must_have_the_right_columns():
    design = Design.from_arrays(X, y)
    assert np.shares_memory(next(design.new_rows(X)).basis, X)
    assert next(design.new_rows(X[0])).basis.shape == (1, 2)
    with pytest.raises(InputError, match="have 1 columns"):
        next(design.new_rows(X[:, :1]))
    with pytest.raises(InputError, match="table or dict"):
        next(Design.from_formula("y ~ z + x", TABLE).new_rows(X))


def test_extrapolation_from_a_sparse_matrix_is_reported_in_the_users_units():
    far = np.c_[1000.0 + np.arange(N), X]
    for wrap in (np.array, sparse.csr_array):
        with pytest.warns(BayesregWarning, match="'x0' reaches 5, against 1000 to 1023"):
            next(Design.from_arrays(wrap(far), y).new_rows([5, *X[0]]))
