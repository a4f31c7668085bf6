"""A short run of the simulation-based calibration in benchmarks/."""

import pytest

import bayesreg as br
from benchmarks.calibration import (
    EXACT,
    MODELS,
    NUTS,
    SHAPES,
    TERMS,
    calibrated,
    laplace_ranks,
    ranks,
)

FIRST = next(iter(MODELS.values()))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS)
def test_the_exact_engine_is_calibrated(shape, model):
    assert calibrated(ranks(SHAPES[shape], MODELS[model], EXACT, 100))


def test_the_nuts_engine_is_calibrated():
    assert calibrated(ranks(SHAPES["tall"], FIRST, NUTS, 25))


@pytest.mark.parametrize("name", ["smooth and groups", "logistic"])
def test_the_laplace_engine_is_calibrated(name):
    table = laplace_ranks(*TERMS[name], 40)
    assert len(table) > 35
    assert calibrated(table)


def test_a_wrong_prior_is_caught():
    prior, _, draw_scales = FIRST
    wrong = prior, br.families.Gaussian(br.priors.Exponential(0.5)), draw_scales
    assert not calibrated(ranks(SHAPES["wide"], wrong, EXACT, 100))
