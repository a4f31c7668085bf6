import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import matplotlib
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bayesreg as br
from bayesreg.engines.exact.pointwise import RowRule
from bayesreg.threads import serial_blas, thread_map


def blas_threads():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


def test_results_come_in_order():
    with threadpool_limits(3):
        assert list(thread_map(str, range(100))) == list(map(str, range(100)))


def test_a_limit_on_blas_is_a_limit_on_these_threads():
    with threadpool_limits(1):
        assert set(thread_map(lambda _: get_ident(), range(100))) == {get_ident()}


def test_threads_stand_in_for_a_blas_that_we_hold_to_one_and_start_no_others():
    def threads_used(_):
        return get_ident(), *thread_map(lambda _: get_ident(), range(20))

    with threadpool_limits(2), serial_blas():
        found = [*thread_map(threads_used, range(20))]
    assert all(len(set(each)) == 1 and get_ident() not in each for each in found)


def test_an_error_in_a_thread_is_raised_and_blas_gets_its_threads_back():
    with threadpool_limits(2):
        before = blas_threads()
        with pytest.raises(ZeroDivisionError):
            list(thread_map(lambda k: 1 / k, range(100)))
        assert blas_threads() == before


@pytest.mark.parametrize("n", [40, 2000])
def test_rows_shared_among_threads_get_what_they_get_a_few_at_a_time(n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n + 40_000, 4))
    y, offset = X @ [1, -0.5, 0.2, 0] + rng.normal(size=len(X)), rng.normal(size=len(X))
    fit = br.fit(br.Design.from_arrays(X[:n], y[:n] + offset[:n], offset=offset[:n]))
    few = np.arange(0, len(X), 997)
    with threadpool_limits(2):
        together, scores = fit.predict(X, offset=offset), fit.score_rows((X, y), offset=offset)
    np.testing.assert_allclose(
        together.iloc[few], fit.predict(X[few], offset=offset[few]), rtol=0, atol=2e-7
    )
    np.testing.assert_allclose(
        scores.iloc[few], fit.score_rows((X[few], y[few]), offset=offset[few]), atol=1e-10
    )


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_predictions_from_draws_are_the_same_in_threads_and_have_numpys_quantiles(family):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"x": rng.normal(size=600), "y": rng.poisson(3, 600)})
    fit = br.fit("y ~ x", table, family=family, engine=br.Laplace(), seed=1)
    with threadpool_limits(2):
        together = fit.predict(table)
    pd.testing.assert_frame_equal(together[::7], fit.predict(table[::7]), rtol=1e-12)
    means = fit.predict_draws(table, draws=4000, noise=False)
    expected = np.quantile(means, [0.025, 0.975], axis=1).T
    np.testing.assert_allclose(together[["mean_lower", "mean_upper"]], expected, rtol=1e-12)


def test_loo_and_waic_are_the_same_in_threads(monkeypatch):
    rng = np.random.default_rng(0)
    design = br.Design.from_arrays(rng.normal(size=(120_000, 2)), rng.normal(size=120_000))
    alone, runs = br.fit(design).criteria(), []

    def evaluate(rule, block, original=RowRule.evaluate):
        runs.append(get_ident())
        return original(rule, block)

    monkeypatch.setattr(RowRule, "evaluate", evaluate)
    with threadpool_limits(2):
        pd.testing.assert_frame_equal(br.fit(design).criteria(), alone, rtol=1e-12)
    assert len(set(runs)) == 2


@pytest.mark.filterwarnings("ignore:Some new rows lie far outside")
def test_a_users_own_threads_may_share_a_fit():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60, 4))
    design = br.Design.from_arrays(X, X[:, 0] + rng.normal(size=60))
    batches = [rng.normal(size=(3000, 4)) * 1.5**k for k in range(-6, 6)]
    with ThreadPoolExecutor(4) as pool:
        shared = list(pool.map(br.fit(design).predict, batches))
    for found, batch in zip(shared, batches, strict=True):
        np.testing.assert_allclose(found, br.fit(design).predict(batch), rtol=0, atol=2e-6)


def test_overlapping_limits_are_lifted_by_the_last_to_leave():
    first, second = serial_blas(), serial_blas()
    with threadpool_limits(2):
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert set(blas_threads()) == {1}
        second.__exit__(None, None, None)
        assert set(blas_threads()) == {2}


def test_reports_and_streams_in_threads_leave_the_process_as_it_was(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])

    def work(k):
        br.write_report(br.fit_stream("y ~ x", table, rows=20), tmp_path / f"{k}.html")

    work(0)
    with threadpool_limits(2):
        before = matplotlib.rcParams.copy(), blas_threads(), list(warnings.filters)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
        assert (matplotlib.rcParams.copy(), blas_threads(), list(warnings.filters)) == before


def test_the_first_fits_of_a_process_may_be_in_threads():
    script = """
from concurrent.futures import ThreadPoolExecutor
import bayesreg as br
table = {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}
print(len(list(ThreadPoolExecutor(4).map(lambda k: br.fit("y ~ x", table).coef, range(4)))))
"""
    for _ in range(3):
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "4\n"
