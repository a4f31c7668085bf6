import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesreg as br
from bayesreg.exact import many

priors, Gaussian = br.priors, br.families.Gaussian


def responses(n, p, k=7, seed=0):
    """From pure noise to almost none, in assorted units."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p) + rng.normal(size=(n, 1)) + 4
    strength = np.r_[0, np.geomspace(0.02, 1e4, k - 1)]
    Y = X @ rng.normal(size=(p, k)) * strength + rng.normal(size=(n, k))
    return X, Y * np.geomspace(1e-3, 1e3, k) + 7, rng.normal(size=(5, p))


def assert_equals_a_loop(X, Y, new, design_options=None, new_options=None, **model):
    design_options, new_options = design_options or {}, new_options or {}
    design = br.Design.from_arrays(X, Y, **design_options)
    result = br.fit_many(design, new=new, loo=True, **new_options, **model)
    for j, name in enumerate(result.response.values):
        own = result.sel(response=name)
        fit = br.fit(br.Design.from_arrays(X, Y[:, j], **design_options), **model)
        summary, predicted, criteria = (
            fit.summary(),
            fit.predict(new, **new_options),
            fit.criteria(),
        )
        terms = summary.loc[list(design.coef_names)]
        assert np.all(abs(own.coef.values - terms["mean"]) <= 1e-7 * terms["sd"])
        assert np.all(abs(own.prediction.values - predicted["mean"]) <= 1e-7 * predicted["sd"])
        np.testing.assert_allclose(own.coef_sd, terms["sd"], rtol=1e-8)
        np.testing.assert_allclose(own.prediction_sd, predicted["sd"], rtol=1e-8)
        np.testing.assert_allclose(
            [own.penalty, own.penalty_lower, own.penalty_upper],
            summary.loc["penalty", ["median", "lower", "upper"]],
            rtol=1e-6,
        )
        np.testing.assert_allclose(
            [own.sigma_eps, own.df, own.log_evidence],
            [*summary.loc[["sigma_eps", "df"], "mean"], fit.log_evidence],
            rtol=1e-8,
        )
        np.testing.assert_allclose(
            [own.elpd_loo, own.elpd_loo_se, own.p_loo, own.elpd_waic, own.p_waic],
            [
                *criteria.loc["loo", ["elpd", "se", "p_eff"]],
                *criteria.loc["waic", ["elpd", "p_eff"]],
            ],
            rtol=1e-7,
        )


@pytest.mark.parametrize("shape", [(60, 5), (400, 120), (25, 70), (12, 1), (6, 2)], ids=str)
def test_each_response_gets_what_fit_gives(shape):
    assert_equals_a_loop(*responses(*shape))


@pytest.mark.parametrize(
    "model",
    [
        {"prior": priors.Flat()},
        {"prior": priors.Ridge(penalty=2.5)},
        {"prior": priors.Ridge(r2=priors.Beta(0.5, 3))},
        {"prior": priors.Ridge(sigma_w=priors.HalfCauchy(2))},
        {"family": Gaussian(sigma_eps=3.0)},
    ],
    ids=str,
)
def test_other_priors_get_what_fit_gives(model):
    assert_equals_a_loop(*responses(40, 4, k=3), **model)


@pytest.mark.parametrize(
    "options", [{"unpenalized": [1]}, {"intercept": False}, {"standardize": False}], ids=str
)
def test_weights_and_offsets_get_what_fit_gives(options):
    rng = np.random.default_rng(1)
    old, new = ({"weights": rng.uniform(0.5, 2, n), "offset": rng.normal(size=n)} for n in (50, 5))
    assert_equals_a_loop(*responses(50, 6, k=4), old | options, new)


def test_a_badly_conditioned_basis_gets_what_fit_gives():
    rng = np.random.default_rng(2)
    x = np.linspace(-1, 1, 60)
    X = np.vander(x, 10)[:, :-1]
    Y = np.sin(np.outer(x, [1, 3, 6])) + rng.normal(size=(60, 3)) * [0.5, 0.1, 0.05]
    assert_equals_a_loop(X, Y, X[:5] * 1.1)


@pytest.mark.filterwarnings("ignore:The posterior of λ")
def test_both_modes_of_the_penalty_are_integrated():
    rng = np.random.default_rng(3)
    x, gap = rng.normal(size=(2, 60))
    X = np.column_stack([x, x + 1e-4 * gap])
    Y = x[:, None] + np.outer(gap, np.linspace(0.6, 1.6, 8)) + rng.normal(size=(60, 1))
    assert any(br.fit(br.Design.from_arrays(X, y)).notes for y in Y.T)
    assert_equals_a_loop(X, Y, X[:5])


def test_a_sparse_design_gives_the_dense_answer():
    X, Y, new = responses(80, 9)
    X[X < 5] = 0
    dense, thin = (
        br.fit_many(br.Design.from_arrays(form(X), Y), new=form(new), loo=True)
        for form in (np.asarray, sparse.csr_array)
    )
    for name in dense:
        np.testing.assert_allclose(thin[name], dense[name], rtol=1e-6)


def test_the_size_of_a_block_does_not_matter(monkeypatch):
    design = br.Design.from_arrays(*responses(50, 4, k=300)[:2])
    whole = br.fit_many(design)
    monkeypatch.setattr(many, "_BLOCK_CELLS", 1)
    for name, values in br.fit_many(design).items():
        np.testing.assert_allclose(values, whole[name], rtol=1e-7)


def test_a_constant_response_is_named_and_spoils_no_other():
    X, Y, _ = responses(30, 3, k=3)
    table = pd.DataFrame(Y, columns=["a", "dead", "c"]).assign(dead=0.1)
    with pytest.warns(br.BayesregWarning, match="dead are NaN. The response is constant"):
        result = br.fit_many(br.Design.from_arrays(X, table))
    assert result.coef.sel(response="dead").isnull().all()
    alone = br.fit(br.Design.from_arrays(X, table["c"]))
    np.testing.assert_allclose(result.coef.sel(response="c"), alone.coef, rtol=1e-9)


def test_a_new_row_with_a_gap_is_nan_and_keeps_its_label():
    X, Y, new = responses(30, 2, k=3)
    new[1, 0] = np.nan
    X, new = pd.DataFrame(X, columns=["u", "v"]), pd.DataFrame(new, list("abcde"), ["u", "v"])
    with pytest.warns(br.BayesregWarning, match="missing values"):
        result = br.fit_many(br.Design.from_arrays(X, Y), new=new)
    for name in ("prediction", "prediction_sd"):
        assert result.row[result[name].isnull().any("response")].values.tolist() == ["b"]


def test_one_response_from_a_formula_is_a_batch_of_one(tmp_path):
    X, Y, _ = responses(30, 1, k=3)
    design = br.Design.from_formula(
        "y ~ x * g", {"y": Y[:, 1], "x": X[:, 0], "g": list("abc") * 10}
    )
    result = br.fit_many(design)
    np.testing.assert_allclose(result.coef.sel(response="y"), br.fit(design).coef, rtol=1e-9)
    result.to_netcdf(tmp_path / "many.nc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": priors.Lasso()}, "Ridge or Flat"),
        ({"prior": priors.Flat()}, "aliased"),
        ({"prob": 95}, "between 0 and 1"),
        ({"standardize": False}, "Design.from_arrays"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(br.InputError, match=message):
        br.fit_many(br.Design.from_arrays(*responses(10, 20)[:2]), **options)
