import numpy as np
import pytest
from scipy import signal

from bayesreg.engines.diagnostics import diagnose

NOISE = np.random.default_rng(0).normal(size=(4, 500))
CHAINS = {
    "independent": NOISE,
    "sticky": signal.lfilter([1], [1, -0.9], NOISE),
    "one apart": NOISE + np.array([[0], [0], [0], [1]]),
    "one wider": NOISE * np.array([[1], [1], [1], [3]]),
}


@pytest.mark.parametrize(
    ("name", "divergences", "words"),
    [
        ("independent", 3, "3 of 2000 draws diverged"),
        ("one apart", 0, "disagree on b"),
        ("one wider", 0, "disagree on b"),
        ("sticky", 0, "effective draws, under 400"),
    ],
)
def test_each_failure_is_named(name, divergences, words):
    draws = np.stack([NOISE[::-1], CHAINS[name], np.ones_like(NOISE)])
    assert words in " ".join(diagnose("abc", draws, divergences).problems)


def test_healthy_chains_pass_and_chains_that_never_move_fail():
    assert not diagnose("ab", np.stack([NOISE, np.ones_like(NOISE)]), 0).problems
    assert diagnose("a", np.ones((1, 4, 500)), 0).problems
