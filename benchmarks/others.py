"""The remaining public functions. One that has no peer stands beside a `fit` with LOO."""

import io
import tempfile
import warnings
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from scipy import stats
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge
from sklearn.model_selection import ValidationCurveDisplay

import bayesreg as br
from bayesreg.builders import build_model
from benchmarks.harness import PENALTIES, Result, main, seconds, simulate, table_of

SIZES = [(100, 5), (5000, 50), (50_000, 50)]
arrays = br.Design.from_arrays


def quickly(call):
    call()
    return seconds(call, budget=0.2)


def draw(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=100)
    plt.close(figure)


def with_peers(X, y, size, folder):
    fit, peer, path = br.fit(arrays(X, y), seed=1), BayesianRidge().fit(X, y), folder / "fit.nc"
    tree = xr.DataTree.from_dict(
        {"posterior": fit.idata["posterior"].dataset, "data": xr.Dataset({"X": (("n", "p"), X)})}
    )
    logistic = {"prior": br.priors.Ridge(penalty=1), "family": br.families.Bernoulli()}
    table = table_of(X, y)
    comparison, swept = br.compare(["y ~ x0", "y ~ ."], table), br.sweep("y ~ .", table, seed=1)
    ranked = az.compare({name: each.elpd_data("loo") for name, each in comparison.fits.items()})
    curve = ValidationCurveDisplay.from_estimator(
        Ridge(), X, y, param_name="alpha", param_range=PENALTIES
    )
    jobs = {
        "`save`": (lambda: fit.save(path), "xarray", lambda: tree.to_netcdf(folder / "peer.nc")),
        "`load`": (lambda: br.load(path), "xarray", lambda: xr.load_datatree(folder / "peer.nc")),
        "`score`, with coverage": (
            lambda: fit.score((X, y)),
            "BayesianRidge",
            lambda: stats.norm.logpdf(y, *peer.predict(X, return_std=True)).sum(),
        ),
        "`penalized_estimate`, logistic": (
            lambda: br.penalized_estimate(arrays(X, y > 5), **logistic).coef,
            "LogisticRegression",
            lambda: LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(X, y > 5),
        ),
        "`plot_comparison`, as PNG": (
            lambda: draw(br.plot_comparison(comparison)),
            "az.plot_compare",
            lambda: draw(az.plot_compare(ranked).viz["figure"].item()),
        ),
        "`plot_sweep`, as PNG": (
            lambda: draw(br.plot_sweep(swept)),
            "ValidationCurveDisplay",
            lambda: draw(curve.plot().figure_),
        ),
    }
    for job, (ours, name, theirs) in jobs.items():
        yield Result(job, size, quickly(ours), name, quickly(theirs), 2)


def without_peers(X, y, size):
    known = {"sigma_eps": 1.0, "penalties": np.geomspace(0.1, 100, 10)}
    responses = y[:, None] + np.random.default_rng(0).normal(size=(len(y), 100))
    table = table_of(X, y)
    streamed = br.fit_stream("y ~ .", table)
    jobs = {
        "`convert_penalty`": lambda: br.convert_penalty(arrays(X, y), df=3),
        "`vc_bound`": lambda: br.vc_bound(br.ridge(arrays(X, y), penalty=1)),
        "`expected_errors`": lambda: br.expected_errors(arrays(X, y), y, **known),
        "`realised_errors`, 100 sets": lambda: br.realised_errors(
            arrays(X, y), y, responses, **known
        ),
        "`prior_sensitivity`": lambda: br.prior_sensitivity(br.fit(arrays(X, y))),
        "`build_model`": lambda: build_model(arrays(X, y)),
        "`summarize`": lambda: br.summarize("y ~ .", table),
        "`stream_pointwise`": lambda: br.stream_pointwise(streamed, table),
    }
    yardstick = quickly(lambda: br.fit(arrays(X, y)).criteria())
    for job, ours in jobs.items():
        yield Result(job, size, quickly(ours), "none; our `fit` with LOO", yardstick)


def functions():
    with tempfile.TemporaryDirectory() as folder:
        for n, p in SIZES:
            yield from with_peers(*simulate(n, p, seed=n), f"{n:,}×{p}", Path(folder))
    for n, p in SIZES:
        yield from without_peers(*simulate(n, p, seed=n), f"{n:,}×{p}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", br.BayesregWarning)
    main([functions])
