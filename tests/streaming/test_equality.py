"""A fit in chunks equals the fit in memory."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg.families import Gaussian
from bayesreg.priors import Flat, HalfNormal, Normal, Ridge
from tests.streaming.cases import assert_same, mixed_table

TABLE = mixed_table()
NEW = mixed_table(20, seed=1)


def check(formula, table=TABLE, new=NEW, rows=170, tolerance=1e-9, **options):
    """The two fits must also give the same warnings."""
    with warnings.catch_warnings(record=True, action="always") as ours:
        streamed = br.fit_stream(formula, table, rows=rows, **options)
    with warnings.catch_warnings(record=True, action="always") as theirs:
        whole = br.fit(formula, table, **options)
    assert [str(it.message) for it in ours] == [str(it.message) for it in theirs]
    assert_same(streamed, whole, new, tolerance)
    return streamed, whole


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ 1",
        "y ~ 0 + a + b",
        "y ~ 0 + soil + a:soil",
        "log(y) ~ a * b * soil",
        "y ~ a:b + soil:C(year)",
        "y ~ C(soil, reference='peat') * C(year) + wet",
        "y ~ C(year, levels=[2021, 2020, 2019]) + I(a > 2.5)",
        "scale(y) ~ poly(a, 3) * soil + bs(b, df=5) + I((a - mean(a))**2 * b)",
        "y ~ ns(a, df=3) * b + offset(center(w))",
    ],
)
def test_each_formula_gives_the_same_fit(formula, standardize):
    check(formula, standardize=standardize)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w"},
        {"counts": "times", "weights": "w", "offset": "b"},
        {"unpenalized": ["soil", "a"]},
        {"levels": {"soil": ["sand", "silt", "peat", "loam", "clay"]}},
        {"prior": Flat()},
        {"prior": Ridge(penalty=30)},
        {"prior": Ridge(intercept=Normal(1, 0.1))},
        {"prior": Ridge(sigma_w=HalfNormal(1)), "family": Gaussian(sigma_eps=HalfNormal(2))},
        {"family": Gaussian(sigma_eps=1.5)},
    ],
    ids=lambda options: ", ".join(map(str, options.values()))[:40],
)
def test_each_option_gives_the_same_fit(options):
    check("y ~ a * soil + wet", **options)


def test_least_squares_and_loo_equal_dense_algebra():
    fit = br.fit_stream("y ~ a + b", TABLE, rows=70, prior=Flat())
    X, y = np.column_stack([np.ones(600), TABLE[["a", "b"]]]), TABLE["y"].to_numpy()
    assert_allclose(fit.coef, np.linalg.lstsq(X, y)[0], 1e-12)
    densities = []
    for row in range(600):
        others = np.delete(X, row, 0)
        w, (rss,), *_ = np.linalg.lstsq(others, np.delete(y, row))
        widened = 1 + X[row] @ np.linalg.solve(others.T @ others, X[row])
        densities.append((X[row] @ w, np.sqrt(rss / 596 * widened)))
    expected = stats.t.logpdf(y, 596, *np.transpose(densities))
    assert_allclose(br.stream_pointwise(fit, TABLE, rows=99)["loo"], expected, 1e-10)
    assert fit.criteria().loc["loo", "elpd"] == pytest.approx(expected.sum(), rel=1e-12)


@pytest.mark.parametrize("formula", ["y ~ a + b + soil", "y ~ a * b + a * soil"])
@pytest.mark.parametrize("columns", [["a", "b"], ["a", "b", "y"]])
def test_columns_offset_by_a_billion_keep_their_digits(formula, columns):
    far, new = (it.assign(**{name: it[name] + 1e9 for name in columns}) for it in (TABLE, NEW))
    streamed, _ = check(formula, far, new)
    near = br.fit(formula, far.assign(**{name: far[name] - 1e9 for name in columns}))
    assert_allclose(streamed.criteria()["elpd"], near.criteria()["elpd"], 1e-9)


def test_columns_of_any_size_and_nearly_aliased_ones_give_the_same_fit():
    check("y ~ a + b", TABLE.assign(a=TABLE["a"] * 1e12, b=TABLE["b"] * 1e-12), None)
    check("y ~ a + b + c", TABLE.assign(c=TABLE["a"] + 1e-5 * TABLE["w"]), None, prior=Flat())
    check("y ~ a + b + c", TABLE.assign(c=TABLE["a"] - TABLE["b"]), NEW.assign(c=0.0))


def test_noise_a_millionth_of_the_signal_keeps_its_digits():
    """Sums of squares would leave four digits of σε."""
    table = TABLE.assign(y=TABLE["a"] + TABLE["b"] + 1e-5 * TABLE["y"])
    check("y ~ a + b", table, tolerance=1e-8)


@pytest.mark.parametrize("standardize", [True, False])
def test_constant_columns_a_lone_level_and_an_empty_cell_give_the_same_fit(standardize):
    table = TABLE.assign(c=0.1, one="only").query("soil != 'clay' or year != 2020")
    new = NEW.assign(c=0.1, one="only")
    check("y ~ c + one + soil * C(year) + a * c", table, new, standardize=standardize)


def test_gaps_that_fill_whole_chunks_and_weights_of_zero_drop_the_same_rows():
    table = TABLE.assign(
        a=TABLE["a"].where(TABLE.index > 200),
        soil=TABLE["soil"].where(TABLE.index % 9 > 0),
        year=TABLE["year"].where(TABLE.index != 500),
        w=TABLE["w"].where(TABLE.index % 7 > 0, 0),
    )
    streamed, whole = check("y ~ a + soil + C(year)", table, None, weights="w", rows=100)
    assert streamed.design.n_dropped == whole.design.n_dropped > 200


@pytest.mark.parametrize("size", [1e3, 1e9])
@pytest.mark.parametrize("prior", [Ridge(), Flat(), Ridge(intercept=Normal(0, 5))], ids=repr)
def test_an_outlier_gets_the_loo_of_a_refit(size, prior):
    table = TABLE.assign(y=TABLE["y"].mask(TABLE.index == 333, size))
    streamed, whole = check("y ~ a + soil", table, prior=prior, weights="w")
    terms = br.stream_pointwise(streamed, table, rows=250)
    for kind in terms:
        pd.testing.assert_series_equal(terms[kind], whole.pointwise(kind), rtol=1e-9, atol=0)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": False}, {"prior": Flat()}, {"unpenalized": "soil"}], ids=str
)
def test_a_level_with_one_row_gives_the_same_fit(options):
    check(
        "y ~ a + soil", TABLE.assign(soil=TABLE["soil"].mask(TABLE.index == 400, "ash")), **options
    )


@pytest.mark.parametrize("n", [3, 5, 12])
def test_fewer_rows_than_columns_give_the_same_fit(n):
    table = pd.DataFrame(np.random.default_rng(n).normal(size=(n, 13))).add_prefix("x")
    check("x0 ~ .", table, None, rows=2)


def test_two_labels_of_the_response_are_found_in_different_chunks(monkeypatch):
    monkeypatch.setattr("bayesreg.streaming.planning._HEAD_ROWS", 50)
    table = TABLE.assign(y=np.where(TABLE.index < 340, "yes", "no"))
    assert br.fit_stream("y ~ a + b", table).family == br.families.Bernoulli()
    streamed, *_ = check("y ~ a + b", table, family=br.families.Gaussian())
    assert streamed.design.response.levels == ("no", "yes")


def test_the_dot_judges_a_sorted_key_and_a_late_column_on_all_the_rows(monkeypatch):
    monkeypatch.setattr("bayesreg.streaming.planning._HEAD_ROWS", 50)
    table = TABLE[["a", "y"]].assign(
        plot_id=TABLE.index // 20,
        late=TABLE["soil"].where(TABLE.index > 200),
        never=pd.Series(dtype="str"),
    )
    streamed, _ = check("y ~ .", table, None)
    assert list(streamed.design.terms) == ["a", "late"]


def test_hundreds_of_levels_stay_sparse_beside_a_far_column():
    rng = np.random.default_rng(2)
    shop, time = rng.integers(300, size=4000), 1e9 + rng.normal(size=4000)
    table = pd.DataFrame({"shop": shop, "time": time, "y": rng.normal(np.sin(shop) + time - 1e9)})
    table.loc[7, "shop"] = 999
    streamed, _ = check("y ~ C(shop) + time", table, None, rows=1500, standardize=False)
    assert streamed.design.encoder.sparse


@settings(max_examples=10)
@given(st.integers(0, 2**16), st.integers(7, 80))
def test_the_order_and_length_of_chunks_change_nothing(seed, rows):
    check("y ~ a * soil + C(year)", mixed_table(80).sample(frac=1, random_state=seed), rows=rows)


def test_knots_of_more_rows_than_fit_come_from_a_sample_and_the_fit_says_so(monkeypatch):
    monkeypatch.setattr("bayesreg.streaming.planning._MOST_LEARNED", 200)
    fit = br.fit_stream("y ~ bs(a, df=5)", TABLE, rows=170)
    assert "of 600 rows" in fit.notes[0]
    (state,) = fit.design.encoder.learned.values()
    lower, *knots, upper = state["knots"]
    assert (lower, upper) == (TABLE["a"].min(), TABLE["a"].max())
    assert_allclose([(TABLE["a"] < knot).mean() for knot in knots], [1 / 3, 2 / 3], atol=0.15)
    assert_allclose(fit.coef, br.fit(f"y ~ bs(a, knots={knots})", TABLE).coef, 1e-9)
