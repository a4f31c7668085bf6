"""A sparse design gives the answers of its dense form, which it never makes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bayesreg as br
from tests.rigs import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def simulated(n, p, density, twist=None):
    rng = np.random.default_rng(1)
    X = sparse.random_array((n + 5, p), density=density, rng=rng).tolil()
    if twist in ("repeated", "close"):
        X[1:4] = X[4:7] * (1 + 1e-5 * (twist == "close"))
    if twist == "offset":
        X[:, 3] = 1e9 + rng.normal(size=(n + 5, 1))
    X[:, :2] = rng.normal(size=(n + 5, 2))
    X = X.tocsr()
    y = X[:, :3] @ np.array([1.0, -2, 3]) + rng.normal(size=n + 5)
    return X[:n], y[:n], X[n:]


@pytest.mark.parametrize("shape", [(3000, 70), (60, 2500)], ids=["tall", "wide"])
@pytest.mark.parametrize("twist", [None, "repeated", "close", "offset"])
@pytest.mark.parametrize(
    "options",
    [{}, {"unpenalized": [0, 1], "weights": True}, {"intercept": False, "standardize": False}],
    ids=["default", "unpenalised", "literal"],
)
def test_sparse_equals_dense(shape, twist, options):
    if twist == "offset" and "intercept" in options:
        pytest.skip("With no intercept, an offset is part of the model.")
    X, y, new = simulated(*shape, 0.05, twist)
    if "weights" in options:
        options = options | {"weights": np.random.default_rng(2).uniform(0.5, 2, len(y))}
    ours, dense = (br.fit(br.Design.from_arrays(M, y, **options)) for M in (X, X.toarray()))
    pd.testing.assert_frame_equal(ours.summary(), dense.summary(), rtol=1e-6, atol=1e-8)
    pd.testing.assert_frame_equal(ours.predict(new), dense.predict(new.toarray()), rtol=1e-6)
    pd.testing.assert_frame_equal(ours.predict(new), ours.predict(new.toarray()), rtol=1e-6)
    np.testing.assert_allclose(ours.pointwise("loo"), dense.pointwise("loo"), atol=1e-6)


def test_wide_unpenalised_columns_match_a_dense_solve():
    X, y, _ = simulated(30, 200, 0.2)
    design = br.Design.from_arrays(X, y, unpenalized=[0, 1], standardize=False)
    A = np.column_stack([np.ones(30), X.toarray()])
    precision = A.T @ A + np.diag([0, 0, 0] + [2.5] * 198)
    closed = br.ridge(design, penalty=2.5, sigma_eps=1.0)
    np.testing.assert_allclose(closed.coef, np.linalg.solve(precision, A.T @ y), atol=1e-10)
    np.testing.assert_allclose(closed.posterior_sd**2, np.diag(np.linalg.inv(precision)))


@pytest.mark.parametrize("shape", [(60_000, 200), (300, 40_000)], ids=["tall", "wide"])
def test_no_dense_matrix_is_formed(shape):
    X, y, new = simulated(*shape, 0.01, "repeated")

    def use():
        fit = br.fit(br.Design.from_arrays(X, y, unpenalized=[0]))
        return fit.summary(), fit.criteria(), fit.predict(new)

    assert peak_bytes(use) < 8 * shape[0] * shape[1] / 2


def test_a_design_too_large_both_ways_is_refused():
    X = sparse.eye_array(20_000, format="csr")
    with pytest.raises(br.InputError, match="at most 15,000"):
        br.fit(br.Design.from_arrays(X, np.arange(20_000.0)))
