"""A table with every kind of column, and the comparison of a streamed fit with one in memory."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

CRITERIA = ["elpd", "se", "p_eff"]


def mixed_table(n=600, seed=0):
    """Sorted by `soil` and drifting in `a`, so that no chunk is like the whole."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": rng.normal(size=n) + np.linspace(-2, 3, n),
            "b": rng.gamma(2, 10, n),
            "soil": np.sort(rng.choice(["clay", "loam", "peat", "sand"], n))[::-1],
            "year": rng.choice([2019, 2020, 2021], n),
            "wet": rng.random(n) < 0.3,
            "w": rng.uniform(0.2, 3, n),
            "times": rng.integers(0, 4, n),
        }
    )
    mean = 3 + 0.3 * table["a"] * (1 + (table["soil"] == "peat")) + 0.02 * table["b"]
    return table.assign(y=np.exp(0.3 * rng.normal(mean, table["w"] ** -0.5)))


def grouped_table(n=2400, seed=0):
    """With a curve in `a`, sorted plots, and responses for several families."""
    rng, table = np.random.default_rng(seed), mixed_table(n, seed)
    plot, times = np.sort(rng.integers(20, size=n)), table["times"] + 1
    eta = np.sin(table["a"] / 2) + np.cos(7 * plot) / 2 + 0.01 * table["b"] - 0.5
    return table.assign(
        plot=plot,
        times=times,
        z=rng.normal(eta + table["a"] * np.sin(plot) / 4, table["w"] ** -0.5),
        hit=rng.logistic(eta) > 0,
        sick=rng.binomial(times, 1 / (1 + np.exp(-eta))),
        count=rng.poisson(np.exp(eta) * table["w"]),
    )


def assert_near(streamed, whole, new):
    """Within four times the Monte Carlo error of a difference, at 1,500 effective draws each."""
    assert (streamed.engine, streamed.notes) == (whole.engine, whole.notes)
    ours, theirs = streamed.summary(), whole.summary()
    assert ours.index.equals(theirs.index)
    error, names = 4 * (2 / 1500) ** 0.5, list(whole.design.coef_names)
    assert_allclose((ours["mean"] - theirs["mean"])[names] / theirs["sd"][names], 0, atol=error)
    assert_allclose(ours["sd"][names], theirs["sd"][names], error / 2**0.5)
    scales = theirs.index[theirs.index.str.match(r"sd\(|cor\(|sigma_eps|phi")]
    gaps = (ours["median"] - theirs["median"]) / theirs["sd"]
    assert_allclose(gaps[scales], 0, atol=1.25 * error)
    # At the same draws of the scales, LOO and WAIC have no Monte Carlo error between the two.
    alike = replace(whole.posterior, variables=streamed.posterior.variables)
    ours, theirs = streamed.criteria(), replace(whole, posterior=alike).criteria()
    assert_allclose(ours[CRITERIA][2:], theirs[CRITERIA][2:], atol=0.05)
    assert_allclose(ours[CRITERIA][:2], theirs[CRITERIA][:2], atol=theirs["se"].min() / 20)
    assert_allclose(streamed.bic, whole.bic, atol=theirs["se"].min() / 10)
    ours, theirs = streamed.predict(new), whole.predict(new)
    sd = (theirs["mean_upper"] - theirs["mean_lower"]) / 4
    assert_allclose((ours["mean"] - theirs["mean"]) / sd, 0, atol=error)


def assert_same(streamed, whole, new=None, tolerance=1e-9):
    """Each coefficient agrees to `tolerance` of its own size or, if that is more, of its SD."""
    assert streamed.design.n == whole.design.n
    assert streamed.notes == whole.notes
    ours, theirs = streamed.summary(), whole.summary()
    assert ours.index.equals(theirs.index)
    size = (theirs["upper"] - theirs["lower"]).replace(0, 1).fillna(1) / 4
    size = np.maximum(size, 1e-6 * theirs["median"].abs().fillna(0))
    assert_allclose(ours.div(size, axis=0), theirs.div(size, axis=0), tolerance, tolerance)
    ours, theirs = streamed.criteria(), whole.criteria()
    assert_allclose(ours["elpd"], theirs["elpd"], tolerance)
    assert_allclose(ours[CRITERIA], theirs[CRITERIA], tolerance, tolerance * whole.design.n)
    assert ours["note"].equals(theirs["note"])
    assert ours.columns.equals(theirs.columns)
    assert_allclose(
        [streamed.bic, streamed.log_evidence], [whole.bic, whole.log_evidence], tolerance
    )
    if new is not None:
        ours, theirs = streamed.predict(new), whole.predict(new)
        assert_allclose(ours, theirs, tolerance, tolerance * theirs["sd"].min())
