from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax

import bayesreg as br
from bayesreg.engines.exact import many
from tests.rigs import peak_bytes, two_workers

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
        np.testing.assert_allclose(own.coef_sd, terms["sd"], rtol=5e-8)
        np.testing.assert_allclose(own.prediction_sd, predicted["sd"], rtol=5e-8)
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


def test_far_offsets_and_tiny_units_get_what_fit_gives():
    X, Y, new = responses(60, 5)
    assert_equals_a_loop(X + 1e9, Y + 1e6, new + 1e9)
    assert_equals_a_loop(X * 1e-12, Y * 1e-12, new * 1e-12, {"standardize": False})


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


def test_means_alone_are_the_same_means():
    X, Y, new = responses(25, 70)
    design = br.Design.from_arrays(X, Y)
    full, means = br.fit_many(design, new=new), br.fit_many(design, new=new, sd=False)
    assert set(full) - set(means) == {"coef_sd", "prediction_sd"}
    assert np.all(abs(means.coef - full.coef) < 1e-7 * full.coef_sd)
    assert np.all(abs(means.prediction - full.prediction) < 1e-7 * full.prediction_sd)


def test_a_response_that_no_shared_grid_resolves_gets_its_own(monkeypatch):
    monkeypatch.setattr(many, "_MOST_NODES", 100)
    assert_equals_a_loop(*responses(60, 5))


def test_a_response_that_no_column_explains_at_all_gets_what_fit_gives():
    x = np.tile([-1.0, 1.0], 6)[:, None]
    assert_equals_a_loop(x, np.repeat(np.arange(12.0).reshape(6, 2) ** 2, 2, axis=0), x[:2])


def test_with_few_rows_the_missing_sds_are_infinite_and_explained():
    X, Y, _ = responses(3, 1, k=2)
    with pytest.warns(br.BayesregWarning, match="y0, y1 need care.*SDs do not exist"):
        result = br.fit_many(br.Design.from_arrays(X, Y))
    assert np.isinf(result.coef_sd.sel(term="Intercept")).all()
    assert np.isfinite(result.coef).all()


def test_working_memory_does_not_grow_with_the_responses(monkeypatch):
    monkeypatch.setattr(many, "_BLOCK_CELLS", 1)
    rng, extra = np.random.default_rng(4), []
    for k in (128, 256, 2048):
        design = br.Design.from_arrays(rng.normal(size=(400, 30)), rng.normal(size=(400, k)))
        extra.append(peak_bytes(partial(br.fit_many, design)) - br.fit_many(design).nbytes)
    assert extra[2] < 1.5 * extra[1]


def test_a_wide_sparse_design_is_never_made_dense():
    X = sparse.random_array((200, 40_000), density=0.02, rng=5, format="csr")
    X = X[:, X.count_nonzero(axis=0) > 0]
    design = br.Design.from_arrays(X, np.random.default_rng(5).normal(size=(200, 3)))
    br.fit_many(br.Design.from_arrays(X[:, :9], design.y))  # imports are not the fit's memory
    assert peak_bytes(lambda: br.fit_many(design, new=X[:4])) < 8 * design.n * design.p / 2


def test_worker_processes_give_the_local_answer(tmp_path):
    X, Y, new = responses(50, 6, k=40)
    Y[:, 33] = 2.0
    design = br.Design.from_arrays(X, Y, weights=np.linspace(1, 2, 50))

    def fitted(scheduler):
        with pytest.warns(br.BayesregWarning, match="y33 are NaN"):
            return br.fit_many(design, new=new, loo=True, scheduler=scheduler)

    with two_workers(tmp_path) as client:
        results = fitted(client), fitted(client.scheduler.address)
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(tasks.values()) > 0
    for name, values in fitted(None).items():
        for result in results:
            np.testing.assert_allclose(result[name], values, rtol=1e-7)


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


def test_bare_arrays_are_refused_with_the_remedy():
    X, Y, _ = responses(10, 2)
    with pytest.raises(br.InputError, match="from_arrays"):
        br.fit_many(X, Y)


def test_hundreds_of_weak_responses_all_have_the_df_of_a_fine_grid():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(300, 100))
    Y = X @ rng.normal(size=(100, 900)) * np.geomspace(0.003, 1, 900) + rng.normal(size=(300, 900))
    design = br.Design.from_arrays(X, Y)
    U, s, _ = np.linalg.svd(design.X, full_matrices=False)
    a, y = np.exp(np.arange(-15, 200, 0.02))[:, None], Y - Y.mean(axis=0)
    g, r2 = a / (s**2 + a), 100 / (100 + a)
    Q = (y**2).sum(axis=0) - (1 - g) @ (U.T @ y) ** 2
    log_prior = 0.2 * np.log(r2) + np.log(1 - r2)
    weights = softmax(log_prior + np.log(g).sum(axis=1)[:, None] / 2 - 299 / 2 * np.log(Q), axis=0)
    result = br.fit_many(design, prior=priors.Ridge(r2=priors.Beta(0.2, 1)), sd=False)
    np.testing.assert_allclose(result.df, 1 + (1 - g).sum(axis=1) @ weights, rtol=2e-8)
