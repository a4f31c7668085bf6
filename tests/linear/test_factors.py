"""Each route to the decomposition, on a design that takes it."""

import mpmath as mp
import numpy as np
import pytest
from scipy import sparse

import bayesreg as br
from bayesreg.linear.decomposing import decompose
from tests.oracles import dense_ridge


def with_spectrum(n, p, smallest):
    rng = np.random.default_rng(0)
    r = min(n - 1, p)
    U, V = np.linalg.qr(rng.normal(size=(n, r)))[0], np.linalg.qr(rng.normal(size=(p, r)))[0]
    return (U * np.geomspace(1, smallest, r)) @ V.T, rng.normal(size=n)


@pytest.mark.parametrize("shape", [(40, 6), (30_000, 6), (8, 50)], ids=["small", "tall", "wide"])
@pytest.mark.parametrize("smallest", [0.1, 1e-5, 1e-10])
@pytest.mark.parametrize("standardize", [True, False])
def test_singular_values_are_as_good_as_a_full_svd(shape, smallest, standardize):
    design = br.Design.from_arrays(*with_spectrum(*shape, smallest), standardize=standardize)
    decomposition = decompose(design)
    truth = np.linalg.svdvals(design.X)[: min(shape[0] - 1, shape[1])]
    np.testing.assert_allclose(decomposition.s, truth, rtol=1e-10, atol=1e-14 * truth[0])
    U = decomposition.U(slice(None))
    np.testing.assert_allclose(U.T @ U, np.eye(len(truth)), atol=1e-13 / smallest)


def test_a_row_of_extreme_leverage_has_an_accurate_loo_residual():
    X, y = with_spectrum(12, 2, 0.5)
    X[0] *= 1e6
    with mp.workdps(50):
        A = mp.matrix(np.column_stack([np.ones(12), X]).tolist())
        coef = mp.qr_solve(A[1:, :], mp.matrix(y[1:].tolist()))[0]
        truth = y[0] - float((A[0, :] * coef)[0])
    closed = br.ridge(br.Design.from_arrays(X, y), penalty=0)
    assert closed.loo_residuals[0] == pytest.approx(truth, rel=1e-6)


def with_dummies(form, gap):
    """Two numbers and a full set of dummies, the first of which is off by about `gap`."""
    rng = np.random.default_rng(1)
    X = np.column_stack([np.eye(8)[rng.integers(8, size=20_000)], rng.normal(size=(20_000, 2))])
    X[:, 0] += gap * rng.normal(size=len(X))
    weights = rng.uniform(0.5, 2, len(X))
    return br.Design.from_arrays(form(X), rng.normal(size=len(X)), weights=weights)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("gap", "rank"), [(0, 9), (1e-11, 10)], ids=["exact", "nearly"])
def test_an_exact_alias_loses_its_direction_and_a_near_one_keeps_it(form, gap, rank):
    design = with_dummies(form, gap)
    truth = np.linalg.svdvals(design.X * np.sqrt(design.weights)[:, None])
    np.testing.assert_allclose(decompose(design).s, truth[:rank], 1e-10, 1e-14 * truth[0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_full_set_of_dummies_needs_no_svd_and_gives_dense_ridge(form, monkeypatch):
    monkeypatch.delattr("bayesreg.linear.factors.from_root")
    design = with_dummies(form, 0)
    theta = dense_ridge(design, 2.5) @ design.y
    expected = design.coefficients(theta[0], theta[1:])
    np.testing.assert_allclose(br.ridge(design, penalty=2.5).coef, expected, rtol=1e-8)
