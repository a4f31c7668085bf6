"""Comparison and validation of NUTS fits, other families and model files."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import bayesreg as br

VARYING_NOISE = Path(__file__).parents[2] / "models" / "varying_noise.py"
SAMPLED = {"engine": br.NUTS(chains=2, refits=0), "seed": 1}
COUNTS = {"family": br.families.Poisson(), **SAMPLED}
HALVES = br.KFold(2, shuffle=False)


@pytest.fixture(autouse=True)
def tolerate_short_chains():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(R-hat|effective draws)", br.BayesregWarning)
        yield


@pytest.fixture(scope="module")
def data():
    """y is whole, and noisier as a grows. The counts k follow a in some rows and b in others."""
    rng = np.random.default_rng(4)
    a, b = rng.normal(size=(2, 150))
    y = np.round(50 + 10 * a + 8 * np.exp(0.7 * a) * rng.normal(size=150))
    k = rng.poisson(np.exp(1.5 + 0.6 * np.where(np.arange(150) % 2, a, b)))
    return pd.DataFrame({"a": a, "b": b, "y": y, "k": k})


def test_both_engines_meet_in_one_table(data):
    models = dict.fromkeys(["exact", "nuts"], "b ~ a + k")
    result = br.compare(models, data, engine={"nuts": SAMPLED["engine"]}, seed=1)
    assert isinstance(result.fits["nuts"].engine, br.NUTS)
    draws = result.fits["nuts"].idata["log_likelihood"]["y"].values.reshape(-1, 150)
    # LOO's Monte Carlo error is about that of the mean deviance, here for an ESS of 400.
    error = draws.sum(axis=1).std() / 20
    assert abs(result.table["elpd_diff"].iloc[1]) < 4 * error
    assert result.table["elpd_aic"].nunique() == 1
    assert result.evidence["log_bayes_factor"].tolist() == [0, 0]


def test_counts_are_compared_and_stacked_as_whole_numbers(data):
    result = br.compare(["k ~ a", "k ~ b"], data, prior=br.priors.Flat(), **COUNTS)
    weights, new, cdf = result.table["weight"], data.head(5), 0
    assert weights.min() > 0.2
    for formula, weight in weights.items():
        glm = smf.glm(formula, data, family=sm.families.Poisson()).fit()
        assert result.table.loc[formula, "elpd_aic"] == pytest.approx(-glm.aic / 2)
        draws = result.fits[formula].idata.posterior
        x = new[formula[-1]].to_numpy()
        rates = np.exp(
            draws["intercept"].values.reshape(-1, 1) + draws["w"].values.reshape(-1, 1) * x
        )
        cdf += weight * stats.poisson.cdf(np.arange(40)[:, None, None], rates).mean(axis=1)
    found = result.predict(new)
    for column, level in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
        assert found[column].tolist() == (cdf >= level).argmax(axis=0).tolist()


def test_a_sweep_and_its_folds_equal_sampled_refits(data):
    result = br.sweep("k ~ poly(a, {degree})", data, values=[1, 2], folds=HALVES, **COUNTS)
    formula, halves = "k ~ poly(a, 2)", [data.head(75), data.tail(75)]
    whole = br.fit(formula, data, **COUNTS)
    scores = [br.fit(formula, a, **COUNTS).score(b) for a, b in (halves, halves[::-1])]
    expected = {
        "elpd_loo": whole.pointwise().sum(),
        "train_mse": whole.score(data)["mse"],
        "elpd_cv": scores[0]["elpd"] + scores[1]["elpd"],
        "cv_mse": (scores[0]["mse"] + scores[1]["mse"]) / 2,
    }
    assert result.table.loc[2, list(expected)].to_dict() == pytest.approx(expected)
    assert "vc_bound" not in result.table


def test_a_search_may_be_sampled(data):
    result = br.forward_select("k ~ b", data, folds=None, **COUNTS)
    assert result.terms == ["b"]
    expected = br.fit("k ~ b", data, **COUNTS).pointwise().sum()
    assert result.path["elpd_loo"].iloc[-1] == pytest.approx(expected)


def test_a_model_file_is_compared_before_and_after_loading(data, tmp_path):
    models = dict.fromkeys(["even", "varying"], "y ~ a")
    own = {"model": {"varying": VARYING_NOISE}, "engine": {"varying": SAMPLED["engine"]}}
    result = br.compare(models, data, seed=1, **own)
    assert (result.best, result.decisive) == ("varying", True)

    result.fits["varying"].save(tmp_path / "fit.nc")
    loaded = {"even": result.fits["even"], "varying": br.load(tmp_path / "fit.nc")}
    pd.testing.assert_frame_equal(br.compare(loaded).table, result.table)
    with pytest.raises(br.InputError, match="Pass it again as model="):
        br.cross_validate(loaded)
    with pytest.raises(br.InputError, match="unclear which"):
        br.cross_validate([loaded["varying"]] * 2, model=VARYING_NOISE)

    seen = []

    def build(design):
        seen.append(design.index.tolist())
        raise br.InputError("Compiling takes long.")

    with pytest.warns(br.BayesregWarning, match="2 of the folds of 'varying'"):
        br.cross_validate(loaded, model=build, folds=HALVES)
    assert seen == [list(range(75, 150)), list(range(75))]
