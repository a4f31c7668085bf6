"""Categories and interactions: R's coefficients, from a prior that ignores the order of levels."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bayesreg import Design
from bayesreg.design.layout import coding

FORMULAS = [
    "a + x",
    "0 + a",
    "0 + a + b",
    "a * b",
    "a:b",
    "0 + a:b",
    "a / b",
    "a * x",
    "a:x",
    "a / x",
    "0 + a * x",
    "x * z * a",
    "a * b * c",
    "a + a:b:c",
    "c * x",
    "(a + b + x)**2",
    "a * poly(x, 2)",
    "a + a:bs(x, df=4)",
]


def simulate(n=150, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            name: rng.choice(list(k), n)
            for name, k in zip("abc", ["pqr", "stuvw", "ny"], strict=True)
        }
    )
    table = table.assign(x=rng.normal(3, 1, n), z=rng.normal(-2, 4, n))
    return table.assign(y=table.x * (table.a == "q") + (table.b == "t") + rng.normal(size=n))


def solve(design, penalty=2.5):
    """Ridge by dense algebra: the reported coefficients and the hat matrix."""
    X = design.X
    inverse = np.linalg.solve(X.T @ X + penalty * np.diag(design.penalized), X.T)
    level = design.y.mean() * design.intercept
    return design.coefficients(level, inverse @ (design.y - level)), X @ inverse


@pytest.mark.parametrize("right", FORMULAS)
def test_unstandardised_columns_and_names_are_those_of_formulaic(right):
    table = simulate()
    design = Design.from_formula(f"y ~ {right}", table, standardize=False)
    expected = formulaic.model_matrix(right, table, context={})
    assert design.coef_names == tuple(expected.columns)
    np.testing.assert_allclose(design.basis, expected[list(design.features)], atol=1e-12)
    assert design.to_coef is None


@pytest.mark.parametrize("right", FORMULAS)
def test_reported_coefficients_give_the_fit_on_the_whole_grid_despite_an_empty_cell(right):
    grid = simulate()
    design = Design.from_formula(f"y ~ {right}", grid[(grid.a != "p") | (grid.b != "s")])
    treatment = formulaic.model_matrix(right, design.table, context={}).model_spec
    grid = grid[grid.x.between(2, 4)]
    w = np.random.default_rng(1).normal(size=design.p)
    level = 0.7 * design.intercept
    (rows,) = design.new_rows(grid)
    np.testing.assert_allclose(
        treatment.get_model_matrix(grid).to_numpy() @ design.coefficients(level, w),
        level + design.scaling.apply(rows.basis) @ w,
        atol=1e-9,
    )


@given(st.sampled_from(FORMULAS), st.permutations("pqr"), st.permutations("stuvw"), st.booleans())
def test_the_prior_ignores_the_order_of_levels(right, first, second, flip):
    table = simulate()
    table = table[~table.b.isin(["s", "t"]) | (table.a != "p")]
    renamed = table.assign(
        a=table.a.map(dict(zip("pqr", first, strict=True))),
        b=pd.Categorical(table.b, categories=second),
        c=table.c.map({"n": "z" if flip else "n", "y": "y"}),
    )
    covariances = []
    for each in (table, renamed):
        X = Design.from_formula(f"y ~ {right}", each).X
        covariances.append(X @ X.T)
    np.testing.assert_allclose(*covariances, atol=1e-10)


def test_treatment_dummies_do_depend_on_the_order_of_levels():
    hats = [
        solve(Design.from_formula(f"y ~ C(b, reference='{k}')", simulate(), standardize=False))[1]
        for k in "st"
    ]
    assert np.abs(hats[0] - hats[1]).max() > 1e-3


@pytest.mark.parametrize(
    ("one", "other"), [("a:b", "b:a"), ("a * b * x", "x * b * a"), ("x * z", "z + x + z:x")]
)
def test_the_fit_ignores_the_order_of_factors(one, other):
    hats = [solve(Design.from_formula(f"y ~ {right}", simulate()))[1] for right in (one, other)]
    np.testing.assert_allclose(*hats, atol=1e-12)


@pytest.mark.parametrize("right", ["x * z", "a * x", "a / x", "x * z * a", "a * bs(x, df=4)"])
def test_interactions_ignore_the_origin_and_units_of_their_numbers(right):
    table = simulate().round(3).eval("x = floor(x * 256)")
    moved = table.assign(x=table.x + 1e9, z=table.z * 1e-12)
    hats = [solve(Design.from_formula(f"y ~ {right}", each))[1] for each in (table, moved)]
    np.testing.assert_allclose(*hats, atol=1e-8)


def test_a_categorical_term_has_total_variance_one_and_two_levels_are_a_standardised_dummy():
    table = simulate()
    design = Design.from_formula("y ~ a * b + c + a:x", table)
    for columns in design.terms.values():
        assert design.X[:, columns].var(axis=0, ddof=1).sum() == pytest.approx(1)
    dummy = (table.c == "y").astype(float)
    np.testing.assert_allclose(
        design.X[:, design.terms["c"]].ravel(), (dummy - dummy.mean()) / dummy.std()
    )


@pytest.mark.parametrize("levels", [2, 3, 7, 16, 101])
def test_contrasts_are_orthonormal_and_sum_to_zero(levels):
    C = coding("orthonormal", levels).toarray()
    np.testing.assert_allclose(C @ C.T, np.eye(levels) - 1 / levels, atol=1e-14)


def test_coefficients_take_draws_of_any_shape():
    design = Design.from_formula("y ~ a * x", simulate())
    w = np.random.default_rng(2).normal(size=(design.p, 4, 3))
    together = design.coefficients(w[0], w)
    np.testing.assert_allclose(together[:, 2, 1], design.coefficients(w[0, 2, 1], w[:, 2, 1]))


def many_levels(n, levels):
    rng = np.random.default_rng(4)
    x = np.round(rng.normal(size=n) * 256) / 256
    return pd.DataFrame({"y": x + rng.normal(size=n), "x": x, "g": np.arange(n) % levels})


def test_thousands_of_levels_stay_sparse_and_map_to_treatment_coefficients():
    table = many_levels(12_000, 4_000)
    design = Design.from_formula("y ~ C(g) * x", table)
    assert design.basis.nnz <= 25 * design.n
    assert sparse.issparse(design.to_coef)
    w = np.random.default_rng(5).normal(size=design.p + 1)
    coef = pd.Series(design.to_coef @ w, design.coef_names)
    shift, slope = (
        np.r_[0, coef.iloc[1:].iloc[design.terms[t]]][table.g] for t in ("C(g)", "C(g):x")
    )
    expected = coef["Intercept"] + shift + (coef["x"] + slope) * table.x
    np.testing.assert_allclose(w[0] + design.basis @ w[1:], expected, atol=1e-10)
    (rows,) = design.new_rows(table.iloc[50:60])
    assert (rows.basis != design.basis[50:60]).nnz == 0
    assert next(design.new_rows(table.iloc[:0])).basis.shape == (0, design.p)


@pytest.mark.parametrize("route", ["formula", "arrays"])
def test_a_sparse_basis_keeps_the_digits_of_a_column_far_from_zero(route):
    table = many_levels(2_400, 1_100).eval("far = x + 1e9")
    if route == "formula":
        design, new = Design.from_formula("y ~ far + C(g)", table), table.iloc[:3]
    else:
        new = sparse.csr_array(np.c_[table.far, table.g == 1])
        design, new = Design.from_arrays(new, table.y), new[:3].toarray()
    assert sparse.issparse(design.basis)
    assert 1 / design.scaling.factor[0] == pytest.approx(table.x.std(), rel=1e-12)
    intercept, slope = design.coefficients(0.0, np.eye(design.p)[0])[:2]
    assert -intercept / slope == pytest.approx(table.far.mean(), rel=1e-14)
    (rows,) = design.new_rows(new)
    expected = (table.x - table.x.mean()) / table.x.std()
    np.testing.assert_allclose(design.scaling.apply(rows.basis)[:, 0], expected[:3], rtol=1e-10)
