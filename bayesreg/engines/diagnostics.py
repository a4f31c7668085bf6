"""Whether chains have converged: the worst of ArviZ's R-hat and effective sample sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_RHAT = 1.01
LEAST_ESS = 400


@dataclass(frozen=True)
class Diagnostics:
    """The worst value of each check over all parameters, and the parameters that have it."""

    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    divergences: int
    draws: int
    max_rhat_at: str
    min_ess_at: str

    @property
    def min_ess(self) -> float:
        return min(self.min_ess_bulk, self.min_ess_tail)

    @property
    def problems(self) -> tuple[str, ...]:
        """Each failed check with its remedy."""
        found = []
        if self.divergences:
            found.append(
                f"{self.divergences} of {self.draws} draws diverged, so part of the posterior may "
                "be missing. Try NUTS(target_accept=0.999), or tighter priors on the scales."
            )
        if not self.max_rhat <= MOST_RHAT:
            found.append(
                f"The chains disagree on {self.max_rhat_at} (R-hat {self.max_rhat:.3f}, above "
                f"{MOST_RHAT}). Raise draws and tune in NUTS() or pm.sample."
            )
        if not self.min_ess >= LEAST_ESS:
            found.append(
                f"{self.min_ess_at} has {self.min_ess:.0f} effective draws, under {LEAST_ESS}. "
                "Raise draws in NUTS() or pm.sample."
            )
        return tuple(found)

    def __repr__(self) -> str:
        return (
            f"{self.draws} draws: largest R-hat {self.max_rhat:.3f}, least ESS "
            f"{self.min_ess_bulk:.0f} (bulk) and {self.min_ess_tail:.0f} (tail), "
            f"{self.divergences} divergences"
        )


def diagnose(names: Sequence[str], draws: np.ndarray, divergences: int) -> Diagnostics:
    """Check `draws`, of shape (names, chain, draw). Quantities that never vary are passed over."""
    from arviz_stats.base import array_stats

    total, varies = draws[0].size, np.flatnonzero(np.ptp(draws, axis=(1, 2)) > 0)
    if not len(varies):
        return Diagnostics(np.inf, 0.0, 0.0, divergences, total, names[0], names[0])
    # ArviZ has no R-hat for one chain, so its halves stand in.
    draws, half = draws[varies], draws.shape[2] // 2
    chains = draws if draws.shape[1] > 1 else draws[..., : 2 * half].reshape(-1, 2, half)
    with np.errstate(all="ignore"):
        rhat, bulk = array_stats.rhat(chains), array_stats.ess(draws)
        tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    worst = float(rhat.max()), float(bulk.min()), float(tail.min())
    where = (names[varies[j]] for j in (rhat.argmax(), np.minimum(bulk, tail).argmin()))
    return Diagnostics(*worst, divergences, total, *where)


def mean_ess(draws: np.ndarray) -> np.ndarray:
    """The ESS that gives the Monte Carlo error of a mean, for (quantities, chain, draw)."""
    from arviz_stats.base import array_stats

    return array_stats.ess(draws, method="mean")
