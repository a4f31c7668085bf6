"""The closed forms against other people's answers: NIST, R and two textbooks."""

import numpy as np
import pytest

import bayesreg as br
from benchmarks.accuracy import NIST, PEERS, digits, load, nist_formula


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("route", ["arrays", "formula", "many rows"])
def test_nist_digits_are_all_that_float64_allows(reference, name, route):
    case, table = load(reference / "nist" / f"{name}.json")
    model = case["model"]
    powers = [(x, k + 1) for x in model["predictors"] for k in range(model["degree"] or 1)]
    if route == "formula":
        design = br.Design.from_formula(nist_formula(model), table)
    else:
        X = np.column_stack([table[x].astype(float) ** k for x, k in powers])
        counts = np.full(len(X), 1500) if route == "many rows" and len(powers) > 1 else None
        y = table[model["response"]]
        design = br.Design.from_arrays(X, y, intercept=model["intercept"], counts=counts)
    reached = digits(br.ridge(design, penalty=0).coef, case["certified"]["coef"])
    assert reached >= max(7, *(case["peer_digits"][peer] for peer in PEERS))
    assert reached >= case["float64_input_digits"] - 1


@pytest.mark.parametrize("noise", [0.01, 100], ids=["Wampler3", "Wampler5"])
def test_the_other_wampler_sets_keep_fourteen_digits(reference, noise):
    """They differ from Wampler4 only in the size of the residuals, and every coefficient is 1."""
    x, y = load(reference / "nist" / "Wampler4.json")[1][["x", "y"]].to_numpy(float).T
    X = np.vander(x, 6, increasing=True)
    design = br.Design.from_arrays(X[:, 1:], X.sum(axis=1) + noise * (y - X.sum(axis=1)))
    assert digits(br.ridge(design, penalty=0).coef, np.ones(6)) >= 14


@pytest.fixture(params=["diabetes", "hitters", "prostate_train", "prostate_all"])
def r_case(request, reference):
    case, table = load(reference / "r" / f"{request.param}.json")
    table = table.query("train == 1") if request.param == "prostate_train" else table.dropna()
    design = br.Design.from_formula(case["formula"], table)
    # R scales columns with divisor n, so its penalties are larger by this factor.
    return case, design, design.n / (design.n - 1)


def test_least_squares_equals_r(r_case):
    case, design, _ = r_case
    closed, lm = br.ridge(design, penalty=0), case["lm"]
    np.testing.assert_allclose(closed.coef, lm["coef"], rtol=1e-9)
    np.testing.assert_allclose(closed.se, lm["se"], rtol=1e-9)
    ours = closed.sigma_eps, closed.aic, closed.bic, closed.loo_mse * design.n
    np.testing.assert_allclose(ours, [lm[k] for k in ("sigma", "AIC", "BIC", "PRESS")], rtol=1e-10)


def test_ridge_equals_mass(r_case):
    case, design, factor = r_case
    for theirs in case["lm_ridge"]:
        closed = br.ridge(design, penalty=theirs["lambda"] / factor)
        np.testing.assert_allclose(closed.coef, theirs["coef"], rtol=1e-9)
        gcv = closed.train_mse * design.n / (design.n - closed.df + 1) ** 2
        assert gcv == pytest.approx(theirs["GCV"], rel=1e-10)


@pytest.mark.parametrize(("rule", "key"), [("reml", "REML"), ("gcv", "GCV.Cp")])
def test_chosen_penalties_equal_mgcv(r_case, rule, key):
    case, design, factor = r_case
    gam, chosen = case["gam"][key], br.ridge(design, penalty=rule).penalty * factor
    assert chosen == pytest.approx(gam["recomputed"]["local_minima_sp"][0], rel=1e-5)
    if gam["recomputed"]["mgcv_at_global_minimum"]:
        assert chosen == pytest.approx(gam["sp"], rel=1e-4)
    closed = br.ridge(design, penalty=gam["sp"] / factor)
    np.testing.assert_allclose(closed.coef, gam["coef"], rtol=1e-7)
    sd = closed.posterior_sd.to_numpy()[1:] * case["standardisation"]["scale"]
    np.testing.assert_allclose(sd, gam["se_std"][1:], rtol=1e-7)
    assert closed.df == pytest.approx(gam["edf"], rel=1e-8)


def test_the_prostate_tables_of_hastie_tibshirani_and_friedman_are_reproduced(reference):
    case, table = load(reference / "published" / "esl_prostate.json")
    X, y, train = table[case["terms"][1:]], table[case["response"]], table["train"] == 1
    X, book = (X - X.mean()) / X.std(), case["published"]
    closed = br.ridge(br.Design.from_arrays(X[train], y[train], standardize=False), penalty=0)
    np.testing.assert_allclose(closed.se, book["table_3_2"]["se"], atol=0.005)
    np.testing.assert_allclose(closed.coef, book["table_3_3_ls"]["coef"], atol=0.0005)
    error = np.mean((y - closed.predict(X))[~train] ** 2)
    assert error == pytest.approx(book["table_3_3_ls"]["test_error"], abs=0.0005)

    # The book's ridge fixes the intercept at the training mean.
    level = y[train].mean()
    design = br.Design.from_arrays(X[train], y[train] - level, intercept=False, standardize=False)
    closed = br.ridge(design, penalty=br.convert_penalty(design, df=5)["penalty"])
    np.testing.assert_allclose([level, *closed.coef], book["table_3_3_ridge"]["coef"], atol=0.0005)
    error = np.mean((y - level - closed.predict(X))[~train] ** 2)
    assert error == pytest.approx(book["table_3_3_ridge"]["test_error"], abs=0.0005)


def test_bishops_polynomial_tables_are_reproduced(reference):
    case, table = load(reference / "published" / "prml_curvefitting.json")
    reproduced = 0
    for column in case["columns"]:
        for known in column["recomputed"]:
            x = table["x"] if known["x"] == "csv" else np.arange(10) / 9
            X = np.vander(x, column["degree"] + 1, increasing=True)
            design = br.Design.from_arrays(X, table["t"], intercept=False, standardize=False)
            coef = br.ridge(design, penalty=known["lambda"]).coef
            np.testing.assert_allclose(coef, known["coef"], rtol=1e-7, atol=1e-6)
            if known["matches_printed_digits"]:
                np.testing.assert_allclose(coef, column["published"], atol=0.005)
                reproduced += 1
    assert reproduced >= 4
