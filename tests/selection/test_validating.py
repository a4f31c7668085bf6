import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesreg as br
from bayesreg.selection.candidates import unresolved_prior
from tests.oracles import simulate

PAIRS = list(model_selection.KFold(4, shuffle=True, random_state=0).split(np.arange(120)))
MODELS = {
    "plain": ("y ~ a + b + c + d", {}),
    "categorical": ("y ~ a + g", {}),
    "interaction": ("y ~ a * g + a:b", {}),
    "polynomial": ("y ~ poly(a, 3) + scale(b)", {}),
    "spline": ("y ~ cr(a, df=4) + b", {}),
    "weighted": ("y ~ a + b + g", {"weights": "v"}),
    "offset": ("y ~ a + b", {"offset": "d"}),
    "unscaled": ("y ~ a + d", {"standardize": False}),
    "no intercept": ("y ~ 0 + a + d", {}),
    "unpenalised": ("y ~ a + b + c", {"unpenalized": "a"}),
    "intercept only": ("y ~ 1", {}),
}


def by_refits(formula, table, options, pairs=PAIRS, **settings):
    """Each tested row's scores, from `fit` on a table that holds the training rows alone."""
    parts = [
        br.fit(formula, table.iloc[train], **options, **settings).score_rows(table.iloc[test])
        for train, test in pairs
    ]
    return pd.concat(parts)


def assert_equals_refits(result, refits, weights=1):
    found = pd.concat([result.pointwise("mse"), result.pointwise()], axis=1)
    expected = pd.concat([refits["error"] ** 2 * weights, refits["log_density"]], axis=1)
    np.testing.assert_allclose(found, expected.loc[found.index], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("given", "prior"),
    [({}, None), ({"penalty": 7}, br.priors.Ridge(penalty=7)), ({"penalty": 0}, br.priors.Flat())],
    ids=["bayes", "ridge", "least squares"],
)
def test_scores_equal_a_loop_of_real_refits(table, name, given, prior):
    formula, options = MODELS[name]
    result = br.cross_validate(formula, table, folds=PAIRS, **given, **options)
    refits = by_refits(formula, table, options, prior=prior)
    assert_equals_refits(result, refits, table["v"] if "weights" in options else 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"prior": br.priors.Flat()},
        {"prior": br.priors.Ridge(sigma_w=0.5, intercept=br.priors.Normal(0, 3))},
        {"family": br.families.Gaussian(sigma_eps=2)},
    ],
)
def test_a_fit_is_refitted_with_its_own_prior_and_family(table, settings):
    result = br.cross_validate(br.fit("y ~ a + b", table, **settings), folds=PAIRS)
    assert_equals_refits(result, by_refits("y ~ a + b", table, {}, **settings))


@pytest.mark.parametrize("rule", ["loo", "gcv", "reml"])
def test_each_fold_chooses_its_own_penalty(table, rule):
    formula = "y ~ a + b + c + d"
    result = br.cross_validate(
        br.ridge(br.Design.from_formula(formula, table), penalty=rule), folds=PAIRS
    )
    for fold, (train, test) in enumerate(PAIRS):
        closed = br.ridge(br.Design.from_formula(formula, table.iloc[train]), penalty=rule)
        errors = table["y"].iloc[test] - closed.predict(table.iloc[test])
        (scores,) = result.fold_scores.loc[fold].itertuples()
        assert (scores.penalty, scores.mse) == pytest.approx((closed.penalty, np.mean(errors**2)))


@pytest.mark.parametrize("shape", [(200, 12), (40, 90)], ids=["tall", "wide"])
def test_scores_equal_scikit_learns_grid_search(shape):
    X, y = simulate(*shape)
    penalties, rows = np.geomspace(0.03, 300, 5), shape[0] * 0.8
    pipeline = make_pipeline(StandardScaler(), Ridge())
    # Its scaler divides by n, and ours by n − 1.
    grid = {"ridge__alpha": penalties * rows / (rows - 1)}
    search = model_selection.GridSearchCV(pipeline, grid, cv=5, scoring="neg_mean_squared_error")
    expected = -search.fit(X, y).cv_results_["mean_test_score"]
    design = br.Design.from_arrays(X, y)
    result = br.cross_validate(design, penalty=penalties, folds=br.KFold(5, shuffle=False))
    np.testing.assert_allclose(result.table["mse"], expected, rtol=1e-10)
    assert result.table.loc[result.best, "penalty"] == penalties[search.best_index_]


def spoil(kind, X, y):
    match kind:
        case "constant in a fold":
            X[:, 0] = 0.1 + (np.arange(len(y)) == 3)
        case "outlying x":
            X[3, 0] = 1e9
        case "outlying y":
            y[3] = 1e9
        case "offsets":
            X += 1e9
            y += 1e6
        case "scales":
            X *= [1e12, 1e-12, 1, 1]
        case "collinear":
            X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
        case "duplicate":
            X[:, 1] = X[:, 0]
        case "nearly exact":
            y[:] = X.sum(axis=1) + 1e-6 * y


KINDS = ["constant in a fold", "outlying x", "outlying y", "offsets", "scales", "collinear"]


@pytest.mark.parametrize("kind", [*KINDS, "duplicate", "nearly exact"])
def test_hard_inputs_equal_real_refits(kind):
    X, y = simulate(120, 4)
    spoil(kind, X, y)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    result = br.cross_validate("y ~ x0 + x1 + x2 + x3", table, penalty=1e-3, folds=PAIRS)
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        refits = by_refits("y ~ x0 + x1 + x2 + x3", table, {}, prior=br.priors.Ridge(penalty=1e-3))
    assert_equals_refits(result, refits)


def test_transforms_are_scored_on_the_original_column(table):
    result = br.cross_validate(["y ~ a", "log(y) ~ a"], table, folds=PAIRS)
    parts = [
        br.fit("log(y) ~ a", table.iloc[train]).score_rows(table.iloc[test], original_scale=True)
        for train, test in PAIRS
    ]
    refits = pd.concat(parts).loc[table.index]
    np.testing.assert_allclose(result.pointwise()["log(y) ~ a"], refits["log_density"])
    np.testing.assert_allclose(result.pointwise("mse")["log(y) ~ a"], refits["error"] ** 2)


def test_given_positions_refer_to_the_table_even_after_gaps_are_dropped(table):
    table.loc[table.index[::9], "b"] = np.nan
    with pytest.warns(br.BayesregWarning, match="same 106 rows"):
        result = br.cross_validate(["y ~ a", "y ~ b"], table, folds=PAIRS)
    kept = [[part[part % 9 > 0] for part in pair] for pair in PAIRS]
    expected = by_refits("y ~ a", table, {}, kept)["log_density"]
    np.testing.assert_allclose(result.pointwise()["y ~ a"], expected.loc[result.index])


def test_counts_equal_repeated_rows(table):
    table["k"] = np.arange(120) % 3
    repeated = table.loc[table.index.repeat(table["k"])]
    for folds in (5, br.KFold(5, groups="site")):
        counted = br.cross_validate("y ~ a", table, counts="k", folds=folds, seed=1)
        expected = br.cross_validate("y ~ a", repeated, folds=folds, seed=1)
        pd.testing.assert_frame_equal(counted.table, expected.table)


def test_repeats_are_averaged_and_do_not_shrink_the_error(table):
    once, often = (
        br.cross_validate("y ~ a", table, penalty=1, folds=br.KFold(4, repeats=r), seed=0)
        for r in (1, 9)
    )
    assert often.table["elpd"].item() == pytest.approx(often.fold_scores["elpd"].sum() / 9)
    assert often.table["se"].item() == pytest.approx(once.table["se"].item(), rel=0.1)


def test_errors_count_groups_not_rows(table):
    result = br.cross_validate("y ~ a", table, penalty=1, folds=br.LeaveOneOut(groups="site"))
    totals = result.pointwise().iloc[:, 0].groupby(table["site"]).sum()
    assert result.table["se"].item() == pytest.approx(totals.std() * np.sqrt(20))


def test_a_design_finds_its_groups_in_the_table_that_it_was_made_from(table):
    folds, design = br.LeaveOneOut(groups="site"), br.Design.from_formula("y ~ a", table)
    expected = br.cross_validate("y ~ a", table, penalty=1, folds=folds).table
    pd.testing.assert_frame_equal(br.cross_validate(design, penalty=1, folds=folds).table, expected)


def test_one_tested_group_gives_no_verdict_on_the_gap(table):
    result = br.cross_validate(["y ~ a", "y ~ c"], table, folds=br.HoldOut(0.3, groups="g"), seed=0)
    assert "cannot tell" in result.verdict
    assert "gives no standard error" in result.verdict


def test_the_seed_is_kept_and_repeats_the_folds(table):
    first = br.cross_validate(["y ~ a", "y ~ a + b"], table, by="elpd")
    again = br.cross_validate(["y ~ a", "y ~ a + b"], table, by="elpd", seed=first.seed)
    pd.testing.assert_frame_equal(first.table, again.table)
    assert "'y ~ a + b' predicts best by log density, and the data can" in repr(first)


def test_a_model_that_fails_in_a_fold_has_no_score_and_says_why(table):
    models = {"small": "y ~ a", "large": "y ~ poly(a, 3) + poly(b, 3) + c + d"}
    with pytest.warns(br.BayesregWarning, match="folds of 'large'"):
        result = br.cross_validate(models, table.head(12), folds=2, prior=br.priors.Flat(), seed=0)
    assert result.table.loc["large"].isna().all()
    assert result.best == "small"


def test_a_fold_learns_the_defaults_that_depend_on_the_response(table):
    from bayesreg.model.model import describe_model

    design = br.Design.from_formula("y ~ a + b + c", table)
    for asked in (br.priors.Horseshoe(), br.priors.Horseshoe(slab_scale=3)):
        fitted = br.Fit(
            design, describe_model(design, asked).prior, br.families.Gaussian(), br.NUTS(), 0, None
        )
        assert fitted.prior != asked
        assert unresolved_prior(fitted) == asked


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "0 or more"),
        ({"penalty": []}, "0 or more"),
        ({"penalty": [[1, 2], 3]}, "0 or more"),
        ({"penalty": [1, 1.0]}, "twice"),
        ({"penalty": "aic"}, "one of loo"),
        ({"penalty": 1, "prior": br.priors.Flat()}, "closed form"),
        ({"prior": "ridge"}, "not a prior"),
        ({"by": "r2"}, "no score 'r2'"),
        ({"groups": "site"}, r"folds=KFold\(5, groups="),
    ],
)
def test_mistakes_are_named(table, options, message):
    with pytest.raises(br.InputError, match=message):
        br.cross_validate("y ~ a", table, **options)


def test_an_infinite_prediction_is_named_as_the_reason_for_no_mse():
    x = np.linspace(0, 1, 40)
    table = {"x": x, "y": np.exp(6 * x + np.random.default_rng(0).normal(0, 0.1, 40))}
    with pytest.warns(br.BayesregWarning, match="mse of 'I.1 / y. ~ x' is undefined"):
        assert br.cross_validate(["I(1 / y) ~ x", "y ~ x"], table, folds=4, seed=1).best == "y ~ x"
