import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import families, priors
from bayesreg.engines.nuts.optimum import pymc_mode
from bayesreg.model.model import describe_model
from tests.builders.densities import case
from tests.oracles import simulate

X = np.linspace(0, 1, 60)
DESIGNS = {
    "tall": br.Design.from_arrays(*simulate(40, 5)),
    "wide": br.Design.from_arrays(*simulate(12, 30)),
    "powers": br.Design.from_arrays(X[:, None] ** np.arange(1, 10), np.sin(6 * X)),
}


def pymc_map(design, prior, family):
    model = describe_model(design, prior, family)
    theta = pymc_mode(model, br.find_map(design, prior=prior, family=family).values)
    return pd.Series(model.mean.coefficients(theta), design.coef_names)


def relative_gap(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize(("name", "sigma_w"), [("tall", 0.2), ("wide", 0.2), ("powers", 300.0)])
def test_pymcs_map_is_the_closed_form_at_the_squared_ratio(name, sigma_w):
    found = pymc_map(DESIGNS[name], priors.Ridge(sigma_w=sigma_w), families.Gaussian(0.6))
    closed = br.ridge(DESIGNS[name], penalty=(0.6 / sigma_w) ** 2).coef
    assert found.to_numpy() == pytest.approx(closed.to_numpy(), rel=1e-8, abs=0)
    assert relative_gap(found, br.ridge(DESIGNS[name], penalty=0.6 / sigma_w).coef) > 1e-3


@pytest.mark.parametrize(
    "name",
    ["beta, weights, free", "robust lasso", "logistic, wide", "counts, grouped", "overdispersed"],
)
def test_pymcs_map_is_find_maps_for_every_family(name):
    design, prior, family = case(name)
    expected = br.find_map(design, prior=prior, family=family).coef
    assert relative_gap(pymc_map(design, prior, family), expected) < 1e-7


def test_pymcs_map_is_find_maps_with_smooths_groups_and_a_model_for_the_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 3)), columns=["x", "z", "u"]).assign(g=[*"abcd"] * 20)
    table["y"] = rng.normal(np.sin(table["x"]) + table["z"], np.exp(table["u"] / 3))
    formula, options = "y ~ s(x, k=4) + z + u + (1 | g)", {"noise": "~ u", "unpenalized": "z"}
    design = br.Design.from_formula(formula, table, **options)
    model, expected = describe_model(design), br.find_map(design)
    assert relative_gap(pymc_mode(model, expected.values), expected.theta) < 1e-6
