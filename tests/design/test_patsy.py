"""A formula gives patsy's fitted values, or is refused."""

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

RNG, N = np.random.default_rng(0), 400
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, N),
        "z": RNG.normal(2, 1, N).round(1),
        "b": RNG.random(N) < 0.5,
        "g": RNG.choice(["p", "q", "r"], N).astype(object),
        "k": RNG.integers(1, 4, N),
        "y": RNG.normal(size=N),
    }
)
FACTORS = [
    *("x", "z", "b", "g", "k", "C(k)", "C(g, Treatment('q'))", "I(z > 2)", "I(g == 'p')"),
    *("np.log(x)", "I(x * z)", "center(x)", "standardize(z)", "bs(x, df=4)", "bs(z, 3, degree=1)"),
    *("cr(z, df=4)", "cr(x, df=3, constraints='center')", "0", "1"),
]
SIDES = st.recursive(
    st.sampled_from(FACTORS),
    lambda side: st.one_of(
        st.tuples(side, st.sampled_from("++++-::**/"), side).map(" ".join),
        side.map("({})".format),
        st.tuples(side, side).map(lambda pair: "({} + {})**2".format(*pair)),
    ),
    max_leaves=5,
)


def least_squares(matrix):
    matrix = np.asarray(matrix)
    norms = np.linalg.norm(matrix, axis=0)
    matrix = matrix[:, norms > 0] / norms[norms > 0]
    return matrix @ np.linalg.lstsq(matrix, TABLE["y"], rcond=1e-11)[0]


def fitted(formula, **options):
    return br.ridge(br.Design.from_formula(formula, TABLE, **options), penalty=0).fitted


@settings(max_examples=400)
@given(SIDES, st.sampled_from(["{}", "0 + {}", "{} - 1"]), st.booleans())
def test_generated_formulas(side, form, standardize):
    formula = "y ~ " + form.format(side)
    try:
        ours = fitted(formula, standardize=standardize)
    except br.InputError:
        return
    _, matrix = patsy.dmatrices(formula, TABLE, patsy.EvalEnvironment([{"np": np}]))
    np.testing.assert_allclose(ours, least_squares(matrix), atol=1e-6)


@pytest.mark.parametrize(
    "side", ["b:x", "0 + b", "b:g", "g / x", "I(z > 2):x", "g * cr(z, df=4)", "0 + b:I(z > 2)"]
)
def test_these_are_not_refused(side):
    expected = least_squares(patsy.dmatrix(side, TABLE))
    np.testing.assert_allclose(fitted(f"y ~ {side}"), expected, atol=1e-9)
    streamed = br.fit_stream(f"y ~ {side}", TABLE, rows=90)
    np.testing.assert_allclose(streamed.coef, br.fit(f"y ~ {side}", TABLE).coef, atol=1e-9)


@pytest.mark.parametrize("kind", ["bool", "boolean", "object", "bool[pyarrow]"])
def test_truth_values_get_a_slope_each(kind):
    b = pd.Series([False] * 3 + [True] * 3, dtype=kind)
    table = {"b": b, "x": [1, 2, 3] * 2, "y": [2, 4, 6, 5, 10, 15.1]}
    for design in (
        br.Design.from_formula("y ~ b:x", table),
        br.Design.from_formula("y ~ b * x", table).select(["b:x"]),
    ):
        coef = br.ridge(design, penalty=0).coef
        np.testing.assert_allclose(coef, [-0.0333, 2.0143, 5.0357], atol=5e-5)


@pytest.mark.parametrize(
    "side",
    ["(x - 1) + z", "x %in% g", "C(k, contr.treatment(3, base=2))", "0 + cr(x, df=4)", "(0 + x):z"],
)
def test_what_has_another_meaning_elsewhere_is_refused(side):
    with pytest.raises(br.InputError):
        fitted(f"y ~ {side}")


@pytest.mark.parametrize(
    ("call", "expected"),
    # R 4.2.2: scale(c(1, 2, 6), ...)
    [
        ("scale(x, FALSE)", [0.2208630521, 0.4417261043, 1.3251783129]),
        ("scale(x, scale=FALSE)", [-2, -1, 3]),
        ("scale(x, 1, 2)", [0, 0.5, 2.5]),
    ],
)
def test_scale_takes_the_arguments_of_r(call, expected):
    design = br.Design.from_formula(f"y ~ {call}", {"x": [1, 2, 6], "y": [1, 0, 2]})
    np.testing.assert_allclose(design.basis[:, 0], expected, rtol=1e-9)


@pytest.mark.parametrize("term", ['I(g >= "mid")', 'I("low" < g)'])
def test_ordered_categories_compare_by_their_order_in_new_rows_too(term, tmp_path):
    order = ["low", "mid", "high"]
    table = pd.DataFrame({"g": pd.Categorical(order * 2, order, True), "y": [1, 3, 4, 2, 4, 5]})
    for fit in (br.fit, br.fit_stream):
        fit(f"y ~ {term}", table, prior=br.priors.Flat()).save(tmp_path / "fit.nc")
        loaded = br.load(tmp_path / "fit.nc")
        np.testing.assert_allclose(loaded.coef, [1.5, 2.5])
        np.testing.assert_allclose(loaded.predict({"g": ["high", "low"]})["mean"], [4, 1.5])
    with pytest.raises(br.InputError, match="ordered pandas Categorical"):
        br.fit(f"y ~ {term}", table.astype({"g": str}))
