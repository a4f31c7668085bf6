import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayesreg import priors
from bayesreg.builders.compact import build_compact
from bayesreg.glm.laplace import working_quadratic
from bayesreg.glm.problem import pose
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


def compact_case(name):
    problem = pose(*case(name))
    compact = build_compact(problem, working_quadratic(problem))
    shapes = {rv.name: compact.shapes[rv.name] for rv in compact.model.free_RVs}
    return compact, evaluator(compact.model, compact.kept), shapes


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


@pytest.mark.parametrize("name", [name for name in CASES if name not in INTEGRATED])
def test_the_sampled_density_is_scipys_up_to_a_constant(name):
    compact, evaluate, shapes = compact_case(name)
    design, prior, family = case(name)
    gaps = []
    for seed in range(2):
        point = random_point(shapes, seed)
        height, values = evaluate(point)
        jacobian = slopes(lambda at: np.hstack(list(evaluate(at)[1].values())), point)
        draws = {key: value[None] for key, value in values.items()}
        theta = compact.coefficients(draws, np.random.default_rng(seed))[0]
        values["intercept_std"], values["w_std"] = compact.problem.unpack(theta)
        expected = joint_density(design, prior, family, values) + np.linalg.slogdet(jacobian)[1]
        if unseen := len(theta) - len(values["theta"]):
            # These directions were drawn from their prior afterwards, and not by the sampler.
            w, V = values["w_std"][design.penalized], compact.quadratic.spectrum[2]
            squares = np.sum((w - V @ (w @ V)) ** 2) / values["sigma_w"] ** 2
            assert stats.chi2.cdf(squares, unseen) == pytest.approx(0.5, abs=0.499)
            expected += unseen * np.log(values["sigma_w"]) + squares / 2
        gaps.append(height - expected)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-5)


@pytest.mark.parametrize("name", INTEGRATED)
def test_the_scales_density_has_the_weights_integrated_out(name):
    compact, evaluate, shapes = compact_case(name)
    model, described = compact.model, case(name)
    assert {rv.name for rv in model.free_RVs} == {scale.name for scale in compact.problem.learned}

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
    compact, evaluate, shapes = compact_case(name)
    values, count = evaluate(random_point(shapes, 0))[1], 3000
    draws = {key: np.repeat(value[None], count, axis=0) for key, value in values.items()}
    theta = np.column_stack(
        compact.problem.unpack(compact.coefficients(draws, np.random.default_rng(1)))
    )
    mean, covariance = dense_posterior(*case(name), values)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (theta - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(len(mean))).max() < 4 * np.sqrt(2 / count)


def test_problems_share_code_only_if_they_differ_in_numbers_alone():
    def structure(name, prior):
        design, _, family = case(name)
        problem = pose(design, prior, family)
        return build_compact(problem, working_quadratic(problem)).structure

    tall = structure("default", priors.Ridge(sigma_w=priors.HalfNormal(1)))
    assert tall == structure("wide", priors.Ridge(sigma_w=priors.HalfNormal(7)))
    assert tall != structure("default", priors.Ridge(sigma_w=priors.HalfCauchy(1)))
    assert tall != structure("default", priors.Lasso(sigma_w=priors.HalfNormal(1)))
