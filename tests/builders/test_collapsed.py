import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import bayesreg as br
from bayesreg import priors
from bayesreg.builders import build_model
from bayesreg.engines.laplace.collapsed import draw_coefficients
from bayesreg.engines.laplace.start import rough_start
from bayesreg.engines.nuts import compiled
from bayesreg.model.model import describe_model
from tests.builders.densities import (
    CASES,
    case,
    evaluator,
    joint_density,
    random_point,
    scale_terms,
    slopes,
)
from tests.oracles import precisions, with_ones

INTEGRATED = ["grouped", "grouped, wide", "horseshoe", "horseshoe, wide"]


def collapsed(name, *others):
    model = build_model(*case(name), form="collapsed")
    shapes = {rv.name: rv.shape.eval(mode="FAST_COMPILE") for rv in model.free_RVs}
    return model, evaluator(model, list(dict.fromkeys([*shapes, *others]))), shapes


def dense_posterior(design, prior, family, values):
    """The mean and covariance of the intercept and weights, given the scales."""
    _, given, sd = scale_terms(design, prior, family, values)
    (A, shrunk), v = with_ones(design), precisions(design) / given["sigma_eps"] ** 2
    tight, center = np.zeros((2, len(shrunk)))
    tight[shrunk] = sd**-2.0
    if prior.intercept:
        tight[0], center[0] = prior.intercept.sigma**-2, prior.intercept.mu
    covariance = np.linalg.inv((A.T * v) @ A + np.diag(tight))
    return covariance @ ((A.T * v) @ (design.y - design.offset) + tight * center), covariance


@pytest.mark.parametrize(
    "name", [k for k, it in CASES.items() if k not in INTEGRATED and it[1].quadratic]
)
def test_the_collapsed_density_is_scipys_up_to_a_constant(name):
    design, prior, family = case(name)
    _, evaluate, shapes = collapsed(name, *["w_std"] * bool(design.p))
    gaps = []
    for seed in range(2):
        point = random_point(shapes, seed)
        height, values = evaluate(point)
        jacobian = slopes(lambda at: np.hstack([evaluate(at)[1][k] for k in shapes]), point)
        expected = joint_density(design, prior, family, values) + np.linalg.slogdet(jacobian)[1]
        gaps.append(height - expected)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-5)


@pytest.mark.parametrize("name", INTEGRATED)
def test_the_scales_density_has_the_weights_integrated_out(name):
    (model, evaluate, shapes), described = collapsed(name), case(name)
    assert [*shapes] == [scale.name for scale in describe_model(*described).learned]

    def marginal(point):
        values = {key: np.exp(value) for key, value in point.items()}
        mean, covariance = dense_posterior(*described, values)
        joint = joint_density(*described, values | {"intercept_std": mean[0], "w_std": mean[1:]})
        return joint + np.linalg.slogdet(covariance)[1] / 2 + np.hstack(list(point.values())).sum()

    first, second = (random_point(shapes, seed) for seed in range(2))
    rise = evaluate(first)[0] - evaluate(second)[0]
    assert rise == pytest.approx(marginal(first) - marginal(second), rel=1e-9)
    gradient = pytensor.function(
        model.value_vars, pt.grad(model.logp(), model.value_vars), mode="FAST_COMPILE"
    )
    assert np.hstack(gradient(*first.values())) == pytest.approx(slopes(marginal, first), abs=1e-6)


@pytest.mark.parametrize("name", INTEGRATED)
def test_the_weights_are_then_drawn_from_their_dense_posterior(name):
    (_, evaluate, shapes), model = collapsed(name), describe_model(*case(name))
    values, count = evaluate(random_point(shapes, 0))[1], 3000
    draws = {key: np.repeat(value[None], count, axis=0) for key, value in values.items()}
    theta = draw_coefficients(model, rough_start(model).quadratic, draws, np.random.default_rng(1))
    theta = np.column_stack([*model.unpack(theta).values()])
    mean, covariance = dense_posterior(*case(name), values)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (theta - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(len(mean))).max() < 4 * np.sqrt(2 / count)


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_folds_and_refits_compile_nothing(monkeypatch):
    design, _, family = case("overdispersed")
    options = {"family": family, "engine": br.NUTS(draws=50, chains=1), "seed": 0}
    br.fit(design, **options)
    monkeypatch.setattr(compiled, "rewrite_graph", None)
    other = br.fit(design.subset(slice(20)).select(["x0", "x2"]), **options)
    assert other.coef.index.tolist() == ["Intercept", "x0", "x2"]
    assert np.isfinite(other.posterior.refitter.run(3)).all()
    with pytest.raises(TypeError, match="not callable"):
        br.fit(design, prior=priors.Ridge(sigma_w=priors.HalfStudentT(7, 1)), **options)
