import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import families, priors
from bayesreg.builders import build_model
from bayesreg.engines.nuts.chains import interpreted
from tests.builders.densities import CASES, case, evaluator, joint_density, random_point, slopes
from tests.oracles import simulate


@pytest.fixture(autouse=True)
def without_compiling():
    with interpreted():
        yield


@pytest.mark.parametrize("form", ["plain", "whitened"])
@pytest.mark.parametrize("name", CASES)
def test_each_form_has_scipys_density_times_the_jacobian_of_its_transforms(name, form):
    design, prior, family = case(name)
    model = build_model(design, prior, family, form=form)
    free = [rv.name for rv in model.free_RVs]
    evaluate = evaluator(model, list(dict.fromkeys(free + ["w_std"] * bool(design.p))))
    shapes = {rv.name: rv.shape.eval() for rv in model.free_RVs}
    point = random_point(shapes, seed=1)
    height, values = evaluate(point)
    jacobian = slopes(lambda at: np.hstack([evaluate(at)[1][name] for name in free]), point)
    expected = joint_density(design, prior, family, values) + np.linalg.slogdet(jacobian)[1]
    assert height == pytest.approx(expected, abs=1e-6, rel=1e-10)
    start = model.initial_point(0)
    assert np.isfinite(evaluate(start)[0])
    if form == "whitened":
        # Each transform's inverse takes the coefficients' conditional mean to the origin.
        assert all(np.abs(x).max() < 1e-9 for key, x in start.items() if key.endswith("white__"))


def test_reported_coefficients_are_in_the_users_units():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(50, 9, 30), "g": list("abc") * 10, "y": rng.normal(size=30)}
    design = br.Design.from_formula("y ~ x * g", table)
    model = build_model(design)
    evaluate = evaluator(model, ["w", "intercept", "w_std", "intercept_std"])
    values = evaluate(random_point({rv.name: rv.shape.eval() for rv in model.free_RVs}, 0))[1]
    b, c = (np.equal(table["g"], level) for level in "bc")
    columns = np.column_stack([table["x"], b, c, table["x"] * b, table["x"] * c])
    assert values["intercept"] + columns @ values["w"] == pytest.approx(
        values["intercept_std"] + design.X @ values["w_std"]
    )
    assert model.coords["term"] == design.coef_names[1:]


@pytest.mark.parametrize("form", ["plain", "whitened"])
def test_a_proper_model_gives_prior_predictive_draws_from_its_prior(form):
    design = br.Design.from_arrays(*simulate(20, 3))
    prior = priors.Ridge(r2=priors.Beta(2, 5), intercept=priors.Normal(10, 2))
    model = build_model(design, prior, families.Gaussian(priors.HalfNormal(3)), form=form)
    tree = pm.sample_prior_predictive(500, model=model, random_seed=1)
    draws = {name: values.values[0] for name, values in tree["prior"].data_vars.items()}
    mean = draws["intercept_std"] + draws["w_std"] @ design.X[0]
    noise = (tree["prior_predictive"]["y"].values[0, :, 0] - mean) / draws["sigma_eps"]
    for sample, law in [
        (draws["intercept_std"], stats.norm(10, 2)),
        (draws["sigma_eps"], stats.halfnorm(scale=3)),
        (3 / (3 + draws["sigma_ratio"] ** 2), stats.beta(2, 5)),
        (draws["w_std"][:, 1] / draws["sigma_w"], stats.norm()),
        (noise, stats.norm()),
    ]:
        assert stats.kstest(sample, law.cdf).pvalue > 1e-3


def test_an_unknown_form_is_refused():
    with pytest.raises(br.InputError, match='"whitened", "plain" or'):
        build_model(br.Design.from_arrays(*simulate(20, 3)), form="centred")


@pytest.mark.parametrize("family", [families.Poisson(), families.NegativeBinomial(3.0)], ids=repr)
def test_large_counts_have_the_familys_own_density(family):
    y = np.array([0, 7, 2e4, 3e12, 1e14])
    design = br.Design.from_arrays(np.zeros((5, 0)), y, offset=np.log(y + 1))
    model = build_model(design, family=family, form="plain")
    terms = model.compile_logp(model.observed_RVs, sum=False)({"intercept_std": np.array(1e-7)})
    assert terms[0] == pytest.approx(family.at(design.offset + 1e-7, {}).log_density(y), abs=1e-5)
