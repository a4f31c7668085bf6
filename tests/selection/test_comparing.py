import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bayesreg as br

FORMULAS = ["y ~ a", "y ~ a + b + g", "y ~ a + b + c + d + g"]
KNOWN = {"prior": br.priors.Ridge(penalty=2), "family": br.families.Gaussian(sigma_eps=1)}


def test_aic_aicc_bic_and_akaike_weights_are_those_of_least_squares(table):
    result = br.compare(FORMULAS, table, prior=br.priors.Flat())
    fits = [smf.ols(formula, table).fit() for formula in result.table.index]
    K, n = np.array([len(each.params) + 1 for each in fits]), len(table)
    aic = np.array([each.aic for each in fits]) + 2
    odds = np.exp((aic.min() - aic) / 2)
    np.testing.assert_allclose(result.table["elpd_aic"], -aic / 2)
    np.testing.assert_allclose(-2 * result.table["elpd_aicc"], aic + 2 * K * (K + 1) / (n - K - 1))
    np.testing.assert_allclose(result.table["akaike_weight"], odds / odds.sum())
    np.testing.assert_allclose(result.table[["p_aic", "df"]], np.c_[K, K - 1])
    np.testing.assert_allclose(result.evidence["bic"], [each.bic + np.log(n) for each in fits])


def test_loo_and_its_paired_error_are_those_of_deleted_residuals(table):
    result = br.compare(FORMULAS, table, prior=br.priors.Flat())
    densities = []
    for formula in result.table.index:
        ols = smf.ols(formula, table).fit()
        influence = ols.get_influence()
        t = influence.resid_studentized_external
        densities.append(stats.t.logpdf(t, ols.df_resid - 1) - np.log(influence.resid_press / t))
    densities = np.array(densities)
    gaps = densities - densities[0]
    np.testing.assert_allclose(result.pointwise().T, densities)
    np.testing.assert_allclose(result.table["elpd_diff"], gaps.sum(axis=1))
    np.testing.assert_allclose(result.table["dse"], gaps.std(axis=1) * np.sqrt(len(table)))
    assert result.table["elpd_loo"].is_monotonic_decreasing
    assert result.best == "y ~ a + b + g"


@pytest.mark.parametrize("kind", ["loo", "waic"])
def test_arviz_takes_the_results_and_agrees(table, kind):
    import arviz as az

    result = br.compare(["y ~ a + g", "y ~ b + g", "log(y) ~ a"], table)
    theirs, ours = az.compare(result.elpd_data(kind), round_to="none"), result.ranking(kind)
    assert list(theirs.index) == list(ours.index)
    # ArviZ's variance of the differences has the divisor n − 1, and ours has n.
    theirs["dse"] *= np.sqrt((len(table) - 1) / len(table))
    columns = ["elpd", "se", "elpd_diff", "dse", "p"]
    np.testing.assert_allclose(ours[columns], theirs[columns].astype(float), atol=1e-9)
    np.testing.assert_allclose(ours["weight"], theirs["weight"].astype(float), atol=2e-3)
    for frame in (ours, theirs):
        assert az.plot_compare(frame, backend="none") is not None


def test_formulas_share_their_complete_rows_and_say_so(table):
    table.loc[table.index[:7], "b"] = np.nan
    with pytest.warns(br.BayesregWarning, match="same 113 rows.*7 in 'b'"):
        result = br.compare(["y ~ a", "y ~ a + b"], table, weights=table["v"].to_numpy())
    alone = br.fit("y ~ a", table.iloc[7:], weights="v")
    pd.testing.assert_series_equal(
        result.pointwise()["y ~ a"], alone.pointwise(), check_names=False
    )
    assert "same 113 rows" in repr(result)


def test_the_log_of_the_base_case_is_charged_log_12():
    base = {"x": [-1, 0, 1], "y": [1, 2, 6]}
    result = br.compare(["y ~ x", "log(y) ~ x"], base, standardize=False, **KNOWN)
    own = result.fits["log(y) ~ x"].criteria()["elpd"]
    for kind in ("loo", "waic", "aic"):
        assert result.table.loc["log(y) ~ x", f"elpd_{kind}"] == pytest.approx(
            own[kind] - np.log(12)
        )
    assert result.table.loc["y ~ x", "elpd_waic"] == pytest.approx(-7.72368, abs=1e-5)


@pytest.mark.parametrize(
    ("response", "slope"),
    [("sqrt(y)", lambda y: 0.5 / np.sqrt(y)), ("I(1/y)", lambda y: y**-2.0)],
)
def test_a_transform_gets_its_jacobian(table, response, slope):
    result = br.compare({"plain": "y ~ a", "other": f"{response} ~ a"}, table)
    expected = result.fits["other"].pointwise() + np.log(slope(table["y"]))
    np.testing.assert_allclose(result.pointwise()["other"], expected)
    assert result.response == "y"


def test_a_change_of_units_changes_no_score(table):
    result = br.compare(["y ~ a", "I(1000 * y) ~ a"], table)
    scores = result.table.filter(like="elpd_").join(result.evidence["bic"])
    np.testing.assert_allclose(scores.iloc[0], scores.iloc[1], atol=1e-7)
    np.testing.assert_allclose(result.table["weight"], 0.5, atol=1e-3)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("b ~ a", "not fits of the same response"),
        ("I(y / v) ~ a", "not fits of the same response"),
        ("I((y - 20)**2) ~ a", "Jacobian of .* is unknown"),
        ("y ~ nothing", "In 'y ~ nothing'"),
    ],
)
def test_responses_that_cannot_be_put_on_one_scale_are_refused(table, other, message):
    with pytest.raises(br.InputError, match=message):
        br.compare(["y ~ a", other], table)


def test_an_infinite_jacobian_names_its_row(table):
    table.loc["row5", "y"] = 0
    with pytest.raises(br.InputError, match="row 'row5'"):
        br.compare(["y ~ a", "sqrt(y) ~ a"], table)


def test_fits_on_other_rows_are_refused(table):
    first = br.fit("y ~ a", table.iloc[:60])
    with pytest.raises(br.InputError, match="has 60 rows and 'b' has 61"):
        br.compare({"a": first, "b": br.fit("y ~ a", table.iloc[:61])})
    with pytest.raises(br.InputError, match="same rows"):
        br.compare([first, br.fit("y ~ a", table.iloc[60:])])


def test_other_rows_with_equal_outcomes_are_refused(table):
    table["y"] = np.arange(120) % 2 * 1.0
    halves = table.iloc[:60], table.iloc[60:]
    with pytest.raises(br.InputError, match="same rows"):
        br.compare([br.fit("y ~ a", half) for half in halves])


@pytest.mark.parametrize("relabel", [False, True])
def test_shuffled_rows_are_paired_again(table, relabel):
    table["y"] = table["y"].round()
    shuffled = table.sample(frac=1, random_state=0).reset_index(drop=relabel)
    shuffled = shuffled if relabel else shuffled.set_index("index")
    small = br.fit("y ~ a", table)
    mixed, straight = (br.compare([small, br.fit("y ~ a + b", t)]) for t in (shuffled, table))
    pd.testing.assert_frame_equal(mixed.table, straight.table, atol=1e-6)


def test_counts_equal_repeated_rows(table):
    table["k"] = np.arange(120) % 3
    repeated = table.loc[table.index.repeat(table["k"])]
    counted = br.compare(FORMULAS, table, counts="k")
    pd.testing.assert_frame_equal(counted.table, br.compare(FORMULAS, repeated).table)


def test_a_bayes_factor_is_a_ratio_of_marginal_densities(table):
    prior = br.priors.Ridge(sigma_w=0.7, intercept=br.priors.Normal(18, 5))
    result = br.compare(FORMULAS, table, prior=prior, family=br.families.Gaussian(1.2))
    for name, fit in result.fits.items():
        covariance = 25 + 0.49 * fit.design.X @ fit.design.X.T + 1.44 * np.eye(120)
        expected = stats.multivariate_normal(np.full(120, 18), covariance).logpdf(table["y"])
        assert result.evidence.loc[name, "log_evidence"] == pytest.approx(expected)
    assert result.evidence["log_bayes_factor"].max() == 0


def test_the_evidence_is_withheld_where_improper_priors_do_not_cancel(table):
    fits = {
        "small": br.fit("y ~ a", table),
        "large": br.fit("y ~ a + b", table),
        "flat": br.fit("y ~ a + b", table, prior=br.priors.Flat()),
        "free b": br.fit("y ~ a + b", table, unpenalized="b"),
        "known noise": br.fit("y ~ a + b", table, family=br.families.Gaussian(1)),
        "log": br.fit("log(y) ~ a + b", table),
    }
    result = br.compare(fits)
    assert set(result.evidence["log_evidence"].dropna().index) == {"small", "large"}
    assert result.evidence["bic"].notna().all()
    assert any("no evidence for 'flat'" in note for note in result.notes)


def test_an_undefined_loo_comes_last_and_never_wins(table):
    table["lone"] = np.arange(120) == 3
    result = br.compare(["y ~ a + b + lone", "y ~ 1"], table, prior=br.priors.Flat())
    assert list(result.table.index) == ["y ~ 1", "y ~ a + b + lone"]
    assert result.table["weight"].tolist() == [1, 0]
    assert not result.decisive
    assert "only model whose LOO is defined" in result.verdict
    assert "without row row3" in repr(result)


def test_the_verdict_says_whether_the_lead_is_clear(table):
    clear, close = br.compare(FORMULAS[:2], table), br.compare(FORMULAS[1:], table)
    assert clear.decisive
    assert "'y ~ a + b + g' predicts best by LOO, and the data can tell it" in clear.verdict
    assert not close.decisive
    assert "the data cannot tell it from the runner-up" in close.verdict


def test_the_verdict_blames_few_rows_and_unreliable_waic():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 14)
    curve = {"x": x, "y": np.sin(3 * x) + 0.3 * rng.normal(size=14)}
    models = {"cubic": "y ~ poly(x, 3)", "wiggly": "y ~ poly(x, 10)"}
    result = br.compare(models, curve, prior=br.priors.Flat())
    assert (result.winners["loo"], result.winners["aic"]) == ("cubic", "wiggly")
    assert "14 rows are few for 12.0 effective parameters" in result.verdict
    assert any("p_waic terms exceed 0.4" in note for note in result.notes)


def test_the_row_that_splits_the_criteria_is_named(table):
    table["d"] = -0.05 * (table["y"] - 20 - 2 * table["a"]) + 0.1 * table["d"]
    table.loc["row9", ["d", "y"]] = [40, table.loc["row9", "y"] + 6]
    result = br.compare({"without": "y ~ a", "with": "y ~ a + d"}, table, prior=br.priors.Flat())
    assert [result.winners[kind] for kind in ("loo", "waic", "aic")] == ["without", "with", "with"]
    assert "p_waic exceeds 0.4 in" in result.verdict
    assert "row 'row9' is influential" in result.verdict
    rows = result.influential_rows(most=3)
    assert rows.index[0] == "row9"
    assert rows["difference"].iloc[0] == pytest.approx(-result.pointwise().diff(axis=1).iloc[9, 1])


def test_models_take_their_own_settings_by_name(table):
    models = {"ridge": "y ~ a + b", "flat": "y ~ a + b"}
    result = br.compare(models, table, prior={"flat": br.priors.Flat()})
    assert [type(each.prior).__name__ for each in result.fits.values()] == ["Ridge", "Flat"]


def test_saved_and_pickled_fits_compare_as_before(table, tmp_path):
    result = br.compare(["y ~ a + g", "log(y) ~ a + b"], table)
    loaded = {}
    for count, (name, fit) in enumerate(result.fits.items()):
        fit.save(tmp_path / f"{count}.nc")
        loaded[name] = br.load(tmp_path / f"{count}.nc")
    for other in (br.compare(loaded), pickle.loads(pickle.dumps(result))):
        pd.testing.assert_frame_equal(other.table, result.table)
        pd.testing.assert_frame_equal(other.predict(table.head()), result.predict(table.head()))
    assert br.compare([loaded["y ~ a + g"], "y ~ a"], table).best == "y ~ a + g"


def test_long_formulas_are_told_apart_in_words_and_numbered_in_tables(table):
    long = "y ~ " + " + ".join(f"I(a ** {k} / 1000)" for k in range(1, 7))
    text = repr(br.compare([long, f"{long} + b"], table))
    assert f"'{long} + b' predicts best" in text
    assert f"Model 2 is '{long}'." in text


def test_names_stay_text_in_the_views(table):
    result = br.compare({"<b>\x1b[31m": "y ~ a + b", "other": "y ~ a"}, table)
    assert "<b>" not in result._repr_html_()
    assert "\x1b" not in repr(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: br.compare(["y ~ a"], t), "2 or more models"),
        (lambda t: br.compare(t, FORMULAS), "models come first"),
        (lambda t: br.compare(FORMULAS), "need a table"),
        (lambda t: br.compare([3, 4]), "is a int, not a model"),
        (lambda t: br.compare(FORMULAS, t, penalty=3), "no option penalty="),
        (lambda t: br.compare(FORMULAS, t, prior={"z": None}), "prior= names 'z'"),
        (lambda t: br.compare([br.fit("y ~ a", t)] * 2, **KNOWN), "fitted already"),
        (lambda t: br.compare([br.ridge(br.Design.from_formula("y ~ a", t))] * 2), "ridge"),
        (lambda t: br.compare(FORMULAS, t).ranking("dic"), "no criterion 'dic'"),
        (lambda t: br.compare(FORMULAS, t).influential_rows("z"), "against='z'"),
    ],
)
def test_mistakes_are_named(table, call, message):
    with pytest.raises(br.InputError, match=message):
        call(table)


def test_probabilities_are_not_compared_with_densities_nor_across_transforms(table):
    table["y"] = table["y"].round()
    counts = br.families.Poisson()
    with pytest.raises(br.InputError, match="'y ~ b' gives probabilities"):
        br.compare(["y ~ a", "y ~ b"], table, family={"y ~ b": counts})
    with pytest.raises(br.InputError, match="no Jacobian"):
        br.compare(["y ~ a", "I(2 * y) ~ a"], table, family=counts)


def test_a_column_outside_the_formulas_keeps_its_rows_when_others_are_dropped(table):
    table.loc[table.index[::9], "b"] = np.nan
    formulas, complete = ["y ~ a", "y ~ a + b"], table.dropna()
    with pytest.warns(br.BayesregWarning, match="same 106 rows"):
        fit = br.compare(formulas, table, seed=1).fits["y ~ a"]
    expected = br.fit("y ~ a", complete, seed=1).effect("a", cluster="site")
    pd.testing.assert_frame_equal(fit.effect("a", cluster="site"), expected)
    with pytest.warns(br.BayesregWarning, match="same 106 rows"):
        found = br.compare(formulas, table, seed=1, leave_out="site")
    expected = br.compare(formulas, complete, seed=1, leave_out=complete["site"])
    pd.testing.assert_frame_equal(found.table, expected.table)


def test_arviz_can_tell_whether_scores_are_of_the_same_response(table):
    import arviz as az

    plain, logged = (br.fit(f"{y} ~ a", table, seed=1) for y in ("y", "log(y)"))
    scores = {"draws": az.loo(plain.idata, pointwise=True), "logged": logged.elpd_data()}
    assert len(az.compare(scores | br.compare(["log(y) ~ b", "y ~ b"], table).elpd_data())) == 4
    with pytest.warns(UserWarning, match="same observed data"):
        az.compare(scores | {"other": br.fit("a ~ b", table).elpd_data()})


def test_no_model_wins_on_new_groups_that_none_can_predict(table):
    found = br.compare(["y ~ g", "y ~ a + g"], table, prior=br.priors.Flat(), leave_out="g", seed=1)
    assert found.best is None
    assert found.verdict.startswith("There is no verdict")
