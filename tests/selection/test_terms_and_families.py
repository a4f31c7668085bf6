"""Smooths, groups, noise= and trials are used in full, or refused."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

FOLDS = br.KFold(2, shuffle=False)
MODELS = {
    "smooth": ("y ~ z + s(x, k=6)", {}),
    "groups": ("y ~ z + (1 | g)", {}),
    "noise": ("y ~ z", {"noise": "~ x"}),
    "trials": ("cbind(k, n - k) ~ z", {}),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    (x, z, idle), g = rng.uniform(-2, 2, (3, 120)), rng.permutation(120) % 8
    y = 2 * np.cos(2 * x) + z + 2 * rng.normal(size=8)[g] + 0.4 * rng.normal(size=120)
    n = rng.integers(5, 30, 120)
    k = rng.binomial(n, 1 / (1 + np.exp(-z)))
    return pd.DataFrame({"x": x, "z": z, "idle": idle, "g": g, "y": y, "n": n, "k": k})


def assert_equals_refits(result, formula, parts, **options):
    found = [br.fit(formula, train, seed=1, **options).score_rows(test) for train, test in parts]
    refits = pd.concat(found).sort_index()
    np.testing.assert_allclose(result.pointwise().iloc[:, 0], refits["log_density"], atol=1e-6)
    np.testing.assert_allclose(result.pointwise("mse").iloc[:, 0], refits["error"] ** 2, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"), [*MODELS.values(), ("k ~ z", {"family": "poisson"})], ids=str
)
@pytest.mark.parametrize("fitted", [False, True], ids=["formula", "fit"])
def test_scores_equal_real_refits(data, formula, options, fitted):
    if fitted:
        result = br.cross_validate(br.fit(formula, data, seed=2, **options), folds=FOLDS, seed=1)
    else:
        result = br.cross_validate(formula, data, folds=FOLDS, seed=1, **options)
    halves = data[:60], data[60:]
    assert_equals_refits(result, formula, [halves, halves[::-1]], **options)


def test_a_group_that_is_left_out_is_predicted_as_a_new_one(data):
    first = (data["g"] < 4).to_numpy()
    folds = [(first, ~first), (~first, first)]
    result = br.cross_validate("y ~ z + (1 | g)", data, folds=folds, seed=1)
    assert_equals_refits(result, "y ~ z + (1 | g)", [(data[a], data[b]) for a, b in folds])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "call",
    [
        lambda design: br.cross_validate(design, penalty=1),
        lambda design: br.select_model(design, penalty=[1, 2]),
        lambda design: br.nested_cv(design, penalty=[1, 2]),
        lambda design: br.sweep(design),
        lambda design: br.sweep(design, penalty=[1, 2]),
        lambda design: br.fit_many(design),
        lambda design: br.ridge_path(design),
        lambda design: br.convert_penalty(design, df=1.5),
        lambda design: br.expected_errors(design, design.y, sigma_eps=1, penalties=1),
        lambda design: br.realised_errors(design, design.y, design.y, sigma_eps=1, penalties=1),
        lambda design: br.prior_sensitivity(br.fit(design, seed=1)),
        lambda design: br.vc_bound(br.fit(design, seed=1)),
    ],
)
def test_what_needs_one_penalty_and_gaussian_noise_refuses_the_rest(data, name, call):
    formula, options = MODELS[name]
    with pytest.raises(br.InputError, match=r"no smooth or group|is binomial|exact engine"):
        call(br.Design.from_formula(formula, data, **options))


def test_trials_are_not_taken_for_precisions(data):
    with pytest.raises(br.InputError, match="is binomial"):
        br.ridge(br.Design.from_formula("cbind(k, n - k) ~ z", data))
    found = br.sweep("cbind(k, n - k) ~ poly(z, {})", data, values=[1, 2], seed=1)
    errors = br.fit("cbind(k, n - k) ~ poly(z, 1)", data, seed=1).score_rows(data)["error"]
    assert found.table.loc[1, "train_mse"] == pytest.approx(np.mean(errors**2))


def test_many_responses_take_a_family_by_name(data):
    assert br.fit_many("y ~ z", data, family="gaussian").equals(br.fit_many("y ~ z", data))
    with pytest.raises(br.InputError, match="needs a Gaussian"):
        br.fit_many("k ~ z", data, family="poisson")


def test_a_search_adds_smooth_and_group_terms(data):
    formula = "y ~ z + s(x, k=8) + (1 | g)"
    search = br.forward_select(formula, data, keep="(1|g)", folds=FOLDS, seed=1)
    assert set(search.terms) == {"z", "s(x, k=8)"}
    whole = br.cross_validate(formula, data, folds=FOLDS, seed=1)
    assert search.outer.score["elpd"] == pytest.approx(whole.table["elpd"].item())


def test_a_choice_is_tested_with_all_its_terms(data):
    models = ["y ~ z + x", "y ~ z + s(x, k=8) + (1 | g)"]
    expected = br.fit(models[1], data[:90], seed=1).score(data[90:])[["mse", "elpd"]]
    for table, test in (data, np.arange(90, 120)), (data[:90], data[90:]):
        chosen = br.select_model(models, table, test=test, folds=FOLDS, seed=1)
        np.testing.assert_allclose(chosen.test[["mse", "elpd"]], expected)


@pytest.mark.parametrize(
    "models",
    [
        ["y ~ z + (1 | g)", "y ~ z + s(x, k=6)"],
        ["cbind(k, n - k) ~ z + (1 | g)", "cbind(k, n - k) ~ z"],
    ],
)
def test_stacked_predictions_mix_those_of_the_fits(data, models):
    result, new = br.compare(models, data, seed=1), data.head(6).assign(g=[0, 1, 2, 3, 50, 51])
    for groups in (True, False):
        found = result.predict(new, groups=groups)
        own = {name: fit.predict(new, groups=groups) for name, fit in result.fits.items()}
        mean = sum(own[name]["mean"] * share for name, share in result.table["weight"].items())
        np.testing.assert_allclose(found["mean"], mean)
        for end in ("lower", "upper"):
            ends = np.array([each[end] for each in own.values()])
            assert found[end].between(ends.min(axis=0), ends.max(axis=0)).all()


def test_rows_that_differ_only_in_their_groups_are_not_paired_by_guessing(data):
    data["y"] = data["y"].round()
    shuffled = data.sample(frac=1, random_state=0).reset_index(drop=True)
    fits = [br.fit("y ~ (1 | g)", data, seed=1), br.fit("y ~ s(x, k=6)", shuffled, seed=1)]
    with pytest.raises(br.InputError, match="same rows"):
        br.compare(fits)
