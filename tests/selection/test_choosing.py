import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.linear_model import Ridge

import bayesreg as br
from tests.oracles import simulate

FORMULAS = ["y ~ a", "y ~ a + b + g", "y ~ poly(a, 4) + b + c + d + g"]


@pytest.mark.parametrize("folds", [5, br.HoldOut(0.25)], ids=str)
def test_the_winner_is_refitted_and_tested_once(table, folds):
    result = br.select_model(FORMULAS, table, folds=folds, seed=1)
    train, test = table.drop(result.test_index), table.loc[result.test_index]
    expected = br.fit(result.best, train).score(test)[["n", "mse", "elpd", "se"]]
    np.testing.assert_allclose(result.test[expected.index], expected)
    assert len(test) == 24
    assert result.validation.index.intersection(test.index).empty
    assert list(result.fit.design.index) == list(train.index)
    assert f"Chose {result.best!r}" in repr(result)


def test_nothing_in_the_test_rows_reaches_the_choice(table):
    held = np.arange(120) % 4 == 0
    before = br.select_model(FORMULAS, table, test=held, seed=2)
    table.loc[held, ["a", "b", "y"]] *= 3
    after = br.select_model(FORMULAS, table, test=np.flatnonzero(held), seed=2)
    pd.testing.assert_frame_equal(after.validation.table, before.validation.table, rtol=1e-8)
    pd.testing.assert_series_equal(after.fit.coef, before.fit.coef)
    assert after.test["mse"] > 5 * before.test["mse"]


def test_the_test_set_may_be_other_data(table):
    result = br.select_model(FORMULAS, table.head(90), test=table.tail(30), seed=0)
    expected = br.fit(result.best, table.head(90)).score(table.tail(30))
    assert result.test["elpd"] == pytest.approx(expected["elpd"])
    X, y = simulate(80, 3)
    design = br.Design.from_arrays(X[:60], y[:60])
    result = br.select_model(design, penalty=[3, 3000], test=(X[60:], y[60:]), seed=0)
    errors = y[60:] - br.ridge(design, penalty=3).predict(X[60:])
    assert (result.best, result.test["mse"]) == ("penalty=3", pytest.approx(np.mean(errors**2)))


def test_the_test_set_keeps_groups_whole_and_comes_last_in_time(table):
    grouped = br.select_model(FORMULAS, table, folds=br.KFold(4, groups="site"), seed=0)
    sites = table["site"]
    assert set(sites[grouped.test_index]).isdisjoint(sites.drop(grouped.test_index))
    timed = br.select_model(FORMULAS, table, folds=br.ForwardInTime(2, time="site"))
    assert set(sites[timed.test_index]) == {16, 17, 18, 19}


def test_nested_cv_equals_a_grid_search_inside_scikit_learns_folds():
    X, y = simulate(60, 20, noise=2)
    penalties = [0.5, 30, 100, 300, 3000]
    settings = {"cv": 4, "scoring": "neg_mean_squared_error"}
    search = model_selection.GridSearchCV(
        Ridge(), {"alpha": penalties}, cv=3, scoring=settings["scoring"]
    )
    expected = model_selection.cross_validate(search, X, y, return_estimator=True, **settings)
    result = br.nested_cv(
        br.Design.from_arrays(X, y, standardize=False),
        penalty=penalties,
        folds=br.KFold(4, shuffle=False),
        inner=br.KFold(3, shuffle=False),
    )
    folds, searches = result.outer.folds, expected["estimator"]
    assert folds["chosen"].tolist() == [f"penalty={s.best_params_['alpha']}" for s in searches]
    assert folds["chosen"].nunique() > 1
    np.testing.assert_allclose(folds["outer"], -expected["test_score"])
    np.testing.assert_allclose(folds["inner"], [-each.best_score_ for each in searches])
    assert result.score["mse"] == pytest.approx(-expected["test_score"].mean())
    assert result.fit.penalty == search.fit(X, y).best_params_["alpha"]


def test_choosing_among_noise_is_shown_to_be_optimistic():
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 31))).add_prefix("x")
    models = [f"x0 ~ x{j}" for j in range(1, 31)]
    result = br.nested_cv(models, noise, penalty=0, folds=4, seed=0)
    assert result.outer.optimism > 0
    assert result.score["mse"] > result.validation.table["mse"].min()
    assert "optimism" in repr(result)


def test_inner_folds_keep_the_outer_groups(table):
    result = br.nested_cv(FORMULAS[:2], table, folds=br.KFold(3, groups="site"), inner=2, seed=0)
    assert result.validation.scheme == "2 folds of groups"


@pytest.mark.parametrize(
    ("models", "test", "message"),
    [
        ("y ~ a", 0.2, "only one model"),
        (FORMULAS, 20, "share of rows"),
        (FORMULAS, np.arange(120), "some, not all"),
    ],
)
def test_mistakes_are_named(table, models, test, message):
    with pytest.raises(br.InputError, match=message):
        br.select_model(models, table, test=test)


def test_positions_are_the_tables_though_some_counts_are_0(table):
    counts = 1 * (np.arange(len(table)) > 2)
    fits = [br.fit(it, table, counts=counts) for it in FORMULAS[:2]]
    found = br.select_model(fits, test=[10, 11, 12], folds=br.KFold(3, groups=table.g), seed=1)
    assert found.test_index.equals(table.index[10:13])


def test_a_test_table_has_the_errors_of_the_same_rows_held_out(table):
    table = table.assign(site=np.arange(len(table)) // 10)
    held, options = table.site > 6, {"folds": br.KFold(3, groups="site"), "seed": 1}
    by_mask = br.select_model(FORMULAS, table, test=held, **options)
    by_table = br.select_model(FORMULAS, table[~held], test=table[held], **options)
    np.testing.assert_allclose(by_table.test, by_mask.test)
    with pytest.warns(br.BayesregWarning, match="lack the folds' groups"):
        br.select_model(FORMULAS, table[~held], test=table[held].drop(columns="site"), **options)
    for option in ("weights", "offset"):
        with pytest.raises(br.InputError, match="column of both tables"):
            br.select_model(FORMULAS, table, test=table, **{option: np.full(len(table), 9.0)})


def test_given_folds_that_follow_time_are_tested_on_the_last_rows(table):
    pairs = list(model_selection.TimeSeriesSplit(3).split(table))
    assert br.select_model(FORMULAS, table, folds=pairs).test_index.equals(table.index[-24:])


def test_a_test_table_of_one_group_has_no_standard_error_and_says_so(table):
    table, folds = table.assign(site=np.arange(len(table)) // 30), br.KFold(3, groups="site")
    with pytest.warns(br.BayesregWarning, match="one group or time"):
        found = br.select_model(FORMULAS, table[:90], test=table[90:], folds=folds, seed=1)
    assert "± nan" not in repr(found)
