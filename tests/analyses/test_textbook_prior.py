import numpy as np
import textbook_prior as script
from scipy import stats


def test_the_textbook_posterior_is_inverse_gamma_under_a_wide_prior(monkeypatch):
    monkeypatch.setattr(script, "SIGMA_W", 300.0)
    y = np.random.default_rng(4).normal(0, 0.3, script.ROWS)
    _, (rss,), rank, _ = np.linalg.lstsq(script.X, y)
    found = script.posterior(script.dense_log_evidence(np.array([y, y])))
    # Each factor of 1/σε in the prior adds a half to the shape.
    for density, extra in zip(found.sel(replicate=0).T, [0, 0.5, 1], strict=True):
        wanted = stats.invgamma((script.ROWS - rank) / 2 - 1 + extra, scale=rss / 2)
        np.testing.assert_allclose(density, wanted.pdf(script.VARIANCES), rtol=1e-3, atol=1e-6)
