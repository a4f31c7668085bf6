"""Summaries merge, and a streamed fit is saved, loaded and extended."""

import pickle
from functools import reduce

import mpmath
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesreg as br
from bayesreg.design.summaries.r_factors import RFactor
from tests.streaming.cases import assert_same, mixed_table

TABLE = mixed_table()
OLD, RECENT = TABLE[:250], TABLE[250:]
FORMULA = "log(y) ~ a * soil + a * b + C(year)"
NEW = mixed_table(10, seed=1)
WHOLE = br.fit(FORMULA, TABLE, weights="w")


@pytest.fixture(scope="module")
def streamed():
    return br.fit_stream(FORMULA, TABLE, weights="w", rows=200, seed=1)


@pytest.mark.parametrize("gap", [1.0, 1e-7], ids=["well conditioned", "nearly aliased"])
def test_merged_factors_match_a_factor_in_fifty_digits(gap):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    x[:, 1] = x[:, 0] + gap * x[:, 1]
    x[:, 2] += 1e9
    qr = reduce(RFactor.__add__, map(RFactor.of, np.split(x, [1, 9, 40])))
    with mpmath.workdps(50):
        centred = (mpmath.eye(60) - mpmath.ones(60) / 60) * mpmath.matrix(x)
        exact = np.array(mpmath.cholesky(centred.T * centred).T.tolist(), dtype=float)
    assert_allclose(np.abs(np.diagonal(qr.factor)), np.diagonal(exact), 1e-14 / gap)


def test_new_rows_bring_new_levels_and_move_the_centres():
    assert {*RECENT["soil"]} - {*OLD["soil"]}
    old = br.summarize(FORMULA, OLD, weights="w")
    both = br.summarize(old, RECENT, rows=100)
    assert (old.n, both.n) == (250, 600)
    assert "600 rows" in repr(both)
    assert_same(br.fit_stream(both, [OLD, RECENT]), WHOLE, NEW)


def test_summaries_made_apart_merge_in_either_order():
    a, b = (br.summarize(FORMULA, part, weights="w") for part in (OLD, RECENT))
    for both in (a.merge(b), pickle.loads(pickle.dumps(b)).merge(a)):
        assert_same(br.fit_stream(both, TABLE), WHOLE, NEW)


def test_new_rows_keep_the_knots_of_the_old():
    old = br.summarize("y ~ bs(b, df=4)", OLD)
    knot, lower, upper = OLD["b"].median(), OLD["b"].min(), OLD["b"].max()
    fixed = f"y ~ bs(b, knots=[{knot}], lower_bound={lower}, upper_bound={upper})"
    assert_allclose(br.fit_stream(br.summarize(old, RECENT)).coef, br.fit(fixed, TABLE).coef, 1e-9)
    with pytest.raises(br.InputError, match=r"knots or centres.*summarize\(summary, rows\)"):
        old.merge(br.summarize("y ~ bs(b, df=4)", RECENT))


def test_summaries_of_different_models_do_not_merge():
    summary = br.summarize("y ~ a", OLD)
    for other, message in [
        (br.summarize("y ~ b", OLD), "formula"),
        (br.summarize("y ~ a", OLD, weights="w"), "options"),
        (RECENT, "not a DataFrame"),
    ]:
        with pytest.raises(br.InputError, match=message):
            summary.merge(other)
    with pytest.raises(br.InputError, match="cannot take weights"):
        br.summarize(summary, RECENT, weights="w")


def test_without_a_second_pass_only_loo_and_waic_are_missing(streamed):
    for fit in (
        br.fit_stream(streamed.design.summary),
        br.fit_stream(FORMULA, TABLE, weights="w", criteria=False),
    ):
        criteria = fit.criteria()
        assert_allclose(fit.coef, WHOLE.coef, 1e-9)
        assert_allclose(criteria["elpd"][:2], WHOLE.criteria()["elpd"][:2], 1e-12)
        assert criteria["elpd"][2:].isna().all()
        assert "second pass" in criteria.loc["loo", "note"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (RECENT, "350 usable rows and the summary 600"),
        (TABLE.assign(y=TABLE["y"].mask(TABLE.index == 9, 5.0)), "other values"),
        (TABLE.assign(b=TABLE["b"].mask(TABLE.index == 9, 5.0)), "other values"),
    ],
    ids=["some rows", "a response", "a predictor"],
)
def test_a_second_pass_over_other_rows_is_refused(streamed, data, message):
    with pytest.raises(br.InputError, match=message):
        br.fit_stream(streamed.design.summary, data)


def test_a_second_pass_over_responses_in_another_order_is_refused():
    with pytest.raises(br.InputError, match="other values"):
        br.fit_stream(br.summarize("y ~ a", TABLE), TABLE.assign(y=TABLE["y"].to_numpy()[::-1]))


def test_a_saved_fit_answers_as_before_and_takes_new_rows(tmp_path):
    fit = br.fit_stream(FORMULA, OLD.astype({"soil": "category"}), weights="w", rows=100, seed=1)
    fit.save(tmp_path / "fit.nc")
    for later in (br.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_same(later, fit, OLD[:5], 1e-13)
        assert later.idata.equals(fit.idata)
        assert_frame_equal(later.design.sample.table, fit.design.sample.table)
    assert xr.load_datatree(tmp_path / "fit.nc")["posterior"].equals(fit.idata["posterior"])
    both = br.fit_stream(br.summarize(br.load(tmp_path / "fit.nc").design.summary, RECENT), TABLE)
    assert_allclose(both.predict(NEW), WHOLE.predict(NEW), 1e-9)


def test_the_sample_is_spread_over_the_table_and_bounds_the_file(tmp_path):
    x = np.arange(40_000.0)
    table = pd.DataFrame({"x": x, "y": np.sin(x)})
    fit = br.fit_stream("y ~ x", table, rows=3000, engine=br.Exact(draws=10))
    sample = fit.design.sample
    assert_frame_equal(sample.table, table.loc[sample.index])
    assert_allclose(np.histogram(sample.index, 4, (0, 40_000))[0], 500, atol=4 * 19.4)
    fit.save(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 150_000


def test_a_pickled_fit_judges_new_rows_by_the_range_of_all_its_rows(monkeypatch):
    monkeypatch.setattr("bayesreg.design.summaries.summary.SAMPLE_ROWS", 10)
    table = TABLE.assign(a=TABLE["a"].mask(TABLE.index == 7, 100.0))
    fit = pickle.loads(pickle.dumps(br.fit_stream("y ~ a", table)))
    assert fit.design.sample.table["a"].max() < 10
    with pytest.warns(br.BayesregWarning, match="to 100 in training"):
        fit.predict({"a": [1000]})


def test_scores_and_the_original_scale_are_those_of_the_fit_in_memory(streamed):
    for method in ("predict", "score_rows"):
        ours, theirs = (getattr(it, method)(NEW, original_scale=True) for it in (streamed, WHOLE))
        assert_frame_equal(ours, theirs, rtol=1e-9)
    assert "600 rows" in repr(streamed)
    assert repr(streamed.design) == repr(WHOLE.design)


@pytest.mark.parametrize("penalty", [0, 2.5, "gcv", "reml"])
def test_closed_forms_that_need_no_rows_work_on_the_design(streamed, penalty):
    ours, theirs = (br.ridge(it.design, penalty=penalty) for it in (streamed, WHOLE))
    assert_allclose(ours.summary(), theirs.summary(), 1e-6 if isinstance(penalty, str) else 1e-9)


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.pointwise("loo"),
        lambda fit: fit.design.y,
        lambda fit: fit.design.subset(slice(10)),
        lambda fit: br.ridge(fit.design, penalty="loo"),
        lambda fit: br.fit(fit.design).criteria(),
        lambda fit: br.fit(fit.design, prior=br.priors.Lasso()),
        lambda fit: br.compare({"a": fit, "b": WHOLE}),
        lambda fit: br.cross_validate(fit.design),
        lambda fit: br.fit_many(fit.design),
    ],
)
def test_nothing_mistakes_the_sample_for_the_table(streamed, use):
    with pytest.raises(br.InputError, match="streamed"):
        use(streamed)
