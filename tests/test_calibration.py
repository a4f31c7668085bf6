"""A short run of the simulation-based calibration in benchmarks/."""

import pytest

import bayesreg as br
from benchmarks.calibration import EXACT, MODELS, NUTS, SHAPES, calibrated, ranks

FIRST = next(iter(MODELS.values()))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS)
def test_the_exact_engine_is_calibrated(shape, model):
    assert calibrated(ranks(SHAPES[shape], MODELS[model], EXACT, 100))


def test_the_nuts_engine_is_calibrated():
    assert calibrated(ranks(SHAPES["tall"], FIRST, NUTS, 25))


def test_a_wrong_prior_is_caught():
    prior, _, draw_scales = FIRST
    wrong = prior, br.families.Gaussian(br.priors.Exponential(0.5)), draw_scales
    assert not calibrated(ranks(SHAPES["wide"], wrong, EXACT, 100))
