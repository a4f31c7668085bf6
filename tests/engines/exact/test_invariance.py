"""What must not change a fit: the order of rows, columns and levels, and units and origins."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesreg as br
from tests.oracles import simulate

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.errors.BayesregWarning")
shapes = st.tuples(st.integers(6, 25), st.integers(1, 30), st.integers(0, 999))
units = st.builds(lambda k, sign: sign * 10**k, st.floats(-9, 9), st.sampled_from([-1, 1]))
origins = st.floats(-1e3, 1e3)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7)


@given(shapes)
def test_the_order_of_rows_and_columns_changes_nothing(shape):
    X, y = simulate(*shape)
    rng = np.random.default_rng(shape)
    X, y = pd.DataFrame(X).add_prefix("v"), pd.Series(y)
    weights = pd.Series(rng.uniform(0.5, 2, len(y)))
    rows, columns = rng.permutation(X.index), rng.permutation(X.columns)
    first = br.fit(br.Design.from_arrays(X, y, weights=weights))
    second = br.fit(br.Design.from_arrays(X.loc[rows, columns], y[rows], weights=weights[rows]))
    assert_close(second.summary().loc[first.summary().index], first.summary())
    for kind in ("loo", "waic"):
        assert_close(second.pointwise(kind).sort_index(), first.pointwise(kind))
    assert_close(second.log_evidence, first.log_evidence)


@given(shapes, units, origins, units, origins)
def test_units_and_origins_only_rescale_it(shape, x_unit, x_origin, y_unit, y_origin):
    X, y = simulate(*shape)
    moved = X.copy()
    moved[:, 0] = (X[:, 0] + x_origin) * x_unit
    first = br.fit(br.Design.from_arrays(X, y))
    second = br.fit(br.Design.from_arrays(moved, (y + y_origin) * y_unit))
    free = ["sigma_ratio", "penalty", "df"]
    assert_close(second.summary().loc[free], first.summary().loc[free])
    assert_close(second.coef["x0"] * x_unit / y_unit, first.coef["x0"])
    assert_close(second.pointwise() + np.log(abs(y_unit)), first.pointwise())
    assert_close(second.predict(moved)["mean"] / y_unit - y_origin, first.predict(X)["mean"])
    closed = [br.ridge(fit.design, penalty="loo") for fit in (first, second)]
    assert closed[1].df == pytest.approx(closed[0].df, abs=1e-4)


@given(st.integers(0, 999), st.permutations("abcd"), st.permutations("pqr"), origins)
def test_the_names_and_order_of_levels_change_nothing(seed, g_names, h_names, origin):
    rng = np.random.default_rng(seed)
    g, h = np.append(range(4), rng.integers(0, 4, 26)), np.append(rng.integers(0, 3, 27), range(3))
    x = rng.normal(size=30)
    y = g + x * (h - 1) + rng.normal(size=30)

    def table(g_labels, h_labels, shift):
        labels = {"g": np.array(list(g_labels))[g], "h": np.array(list(h_labels))[h]}
        return pd.DataFrame({"x": x + shift, "y": y, **labels})

    tables = table("abcd", "pqr", 0), table(g_names, h_names, origin)
    first, second = (br.fit("y ~ g * h + x * h", each) for each in tables)
    assert_close(second.predict(tables[1]), first.predict(tables[0]))
    assert_close(second.criteria()["elpd"], first.criteria()["elpd"])
    assert_close(second.log_evidence, first.log_evidence)
