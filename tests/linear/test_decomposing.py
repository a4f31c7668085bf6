"""A design is decomposed once, and only for as long as it lives."""

import gc
import weakref
from dataclasses import replace

import numpy as np

from bayesreg import Design
from bayesreg.linear.decomposing import decompose

X, Y = np.split(np.random.default_rng(0).normal(size=(30, 6)), [4], axis=1)


def test_other_responses_share_the_factors_whichever_asks_first():
    design = Design.from_arrays(X, Y[:, 0])
    other = design.with_response(Y[:, 0] + 1).with_response(Y[:, 1])
    assert decompose(other).factors is decompose(design).factors
    alone = decompose(Design.from_arrays(X, Y[:, 1])).spectrum
    assert decompose(other).spectrum.rss0 == alone.rss0 != decompose(design).spectrum.rss0


def test_a_design_with_other_weights_inherits_nothing():
    other = Design.from_arrays(X, Y[:, 0]).with_response(Y[:, 1])
    weights = np.linspace(0.5, 2, 30)
    decompose(other)
    fresh = Design.from_arrays(X, Y[:, 1], weights=weights)
    np.testing.assert_allclose(decompose(replace(other, weights=weights)).s, decompose(fresh).s)


def test_the_factors_are_freed_with_the_design():
    design = Design.from_arrays(X, Y[:, 0])
    factors = weakref.ref(decompose(design).factors)
    assert factors() is not None
    del design
    gc.collect()
    assert factors() is None
