"""Each family by NUTS: against a grid over all its parameters, and on the reference data."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import families
from tests.engines.laplace.cases import kind, log_density, sample, scipy_law
from tests.engines.nuts.monte_carlo import assert_converged, assert_moments, errors_off

FAMILIES = [families.StudentT(), families.Bernoulli(), families.NegativeBinomial()]


class Grid:
    """The posterior of the intercept, one weight and the family's scale, with σw summed out."""

    def __init__(self, fit):
        design, self.family = fit.design, fit.family
        x = np.linspace(-1, 1, 31)
        logs = np.arange(-1.5, 18, 0.4) if "phi" in self.family.parameters else -0.3 + 1.3 * x
        logs = logs if self.family.parameters else np.zeros(1)
        axes = 0.5 + 2.4 * x, 1 + 2.7 * x, np.exp(logs)
        self.level, self.w, self.scale = (axis.ravel() for axis in np.meshgrid(*axes))
        sd = np.exp(np.arange(-8, 5, 0.2))[:, None]
        if fit.prior.sigma_w:
            hyperprior = stats.halfnorm.pdf(sd, scale=fit.prior.sigma_w.sigma) * sd
        else:
            hyperprior = (sd / self.scale + self.scale / sd) ** -2
        log_prior = np.log((stats.norm.pdf(self.w, 0, sd) * hyperprior).sum(axis=0))
        if "phi" in self.family.parameters:
            law = stats.invgamma(self.family.phi.alpha, scale=self.family.phi.beta)
            log_prior += law.logpdf(self.scale) + np.log(self.scale)
        at = self.law(design.X, design.offset[:, None])
        self.terms = log_density(at, design.y[:, None])
        self.log_weights = special.log_softmax(log_prior + self.terms.sum(axis=0))
        self.weights = np.exp(self.log_weights)

    def law(self, x, offset):
        eta = self.level + x * self.w + offset
        return scipy_law(self.family, eta, sigma_eps=self.scale, phi=self.scale)


@pytest.fixture(scope="module", params=FAMILIES, ids=kind)
def fit(request):
    X, y, offset = sample(request.param, n=50, p=1, seed=3)
    table = pd.DataFrame({"x": X[:, 0], "y": y, "base": offset})
    return br.fit("y ~ x", table, offset="base", family=request.param, engine=br.NUTS(), seed=1)


@pytest.fixture(scope="module")
def grid(fit):
    return Grid(fit)


def test_the_posterior_is_that_of_the_grid(fit, grid):
    draws = fit.idata["posterior"]
    for values, nodes in [(draws["intercept_std"], grid.level), (draws["w_std"][..., 0], grid.w)]:
        mean = grid.weights @ nodes
        assert_moments(values.values, mean, np.sqrt(grid.weights @ (nodes - mean) ** 2))


def test_loo_is_that_of_the_grid_without_each_row(fit, grid):
    expected = -np.log(np.exp(grid.log_weights - grid.terms).sum(axis=1))
    ratios = np.exp(expected - fit.idata["log_likelihood"]["y"].values)
    errors = az.mcse(ratios, method="mean", chain_axis=0, draw_axis=1)
    assert np.max(np.abs(fit.pointwise("loo") - expected) / errors) < 4
    assert fit.criteria()["elpd"].notna().all()


def test_predictions_have_the_grids_mean_and_quantiles(fit, grid):
    x, draws = fit.design.basis[:1] + 1, fit.idata["posterior"]
    found = fit.predict({"x": x[0], "base": [0.4]}, prob=0.8).iloc[0]
    law = grid.law(fit.design.scaling.apply(x)[0], 0.4)
    eta = draws["intercept"].values + draws["w"].values[..., 0] * x[0] + 0.4
    means = scipy_law(fit.family, eta).mean()
    assert found["mean"] == pytest.approx(means.mean())
    assert errors_off(means, grid.weights @ law.mean()) < 4
    for column, level in {"lower": 0.1, "upper": 0.9}.items():
        below, reached = (grid.weights @ law.cdf(found[column] - gap) for gap in (1e-9, 0))
        error = 4 * np.sqrt(0.09 / 4000)
        assert below - error < level < reached + error


def test_a_saved_fit_gives_the_same_answers(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = br.load(tmp_path / "fit.nc"), {"x": [0.0, 1.0], "base": [0.0, 0.1]}
    assert loaded.summary().equals(fit.summary())
    assert loaded.criteria().equals(fit.criteria())
    assert loaded.predict(new).equals(fit.predict(new))
    assert loaded.posterior.discrete == (not isinstance(fit.family, families.StudentT))


def test_separated_classes_give_a_finite_posterior():
    x = np.linspace(-1, 1, 20)
    table = {"x": x, "y": np.where(x > 0, "yes", "no")}
    fit = br.fit("y ~ x", table, family=families.Bernoulli(), engine=br.NUTS(), seed=1)
    assert_converged(fit)
    assert 0 < fit.summary().loc["x", "lower"] < fit.summary().loc["x", "upper"] < 50
    assert fit.predict({"x": [-1, 1]})["mean"].tolist() == pytest.approx([0, 1], abs=0.03)


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    list(
        zip(
            ["stackloss", "pima", "quine"],
            ["stack_loss ~ .", "type ~ . - train", "Days ~ ."],
            FAMILIES,
            strict=True,
        )
    ),
)
def test_default_settings_converge_on_the_reference_data(reference, name, formula, family):
    fit = br.fit(
        formula,
        br.read_table(reference / "data" / f"{name}.csv"),
        family=family,
        engine=br.NUTS(),
        seed=1,
    )
    assert_converged(fit)
    assert not fit.criterion("loo").note
