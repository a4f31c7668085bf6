"""Rank-normalised split R-hat and effective sample sizes, for many quantities at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, special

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
                f"{MOST_RHAT}). Raise draws and tune in NUTS()."
            )
        if not self.min_ess >= LEAST_ESS:
            found.append(
                f"{self.min_ess_at} has {self.min_ess:.0f} effective draws, under {LEAST_ESS}. "
                "Raise draws in NUTS()."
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
    total = draws[0].size
    varies = np.flatnonzero(np.ptp(draws, axis=(1, 2)) > 0)
    if not len(varies):
        return Diagnostics(np.inf, 0.0, 0.0, divergences, total, names[0], names[0])
    blocks = np.array_split(varies, 1 + len(varies) * total // 2**17)
    rhat, bulk, tail = np.hstack([convergence(draws[block]) for block in blocks if len(block)])
    worst = (names[varies[j]] for j in (rhat.argmax(), np.minimum(bulk, tail).argmin()))
    return Diagnostics(
        float(rhat.max()), float(bulk.min()), float(tail.min()), divergences, total, *worst
    )


def convergence(draws: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS, stacked, for draws of shape (quantities, chain, draw)."""
    split = _split(draws)
    scores, ordered = _normal_scores(split)
    quantiles = np.quantile(ordered, [0.05, 0.5, 0.95], axis=1)
    low, median, high = quantiles[..., None, None]
    folded = _normal_scores(np.abs(split - median))[0]
    tail = np.minimum(_ess(split <= low), _ess(split <= high))
    return np.stack([np.fmax(_rhat(scores), _rhat(folded)), _ess(scores), tail])


def mean_ess(draws: np.ndarray) -> np.ndarray:
    """The ESS that gives the Monte Carlo error of a mean, for (quantities, chain, draw)."""
    return _ess(_split(draws))


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's normal quantile by its rank, with ties averaged; and the sorted draws."""
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    order = (np.argsort(flat, axis=1) + size * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order]
    fresh = np.append(True, ordered[1:] != ordered[:-1])
    fresh[::size] = True
    starts = np.flatnonzero(fresh)
    lengths = np.diff(starts, append=flat.size)
    by_half_rank = special.ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(flat.size)
    scores[order] = np.repeat(by_half_rank[2 * (starts % size) + lengths - 1], lengths)
    return scores.reshape(draws.shape), ordered.reshape(flat.shape)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    between = draws.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(1 - 1 / draws.shape[2] + between / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """Draws over the autocorrelation time, summed by Geyer's initial monotone sequence."""
    _, chains, length = draws.shape
    means = draws.mean(axis=2, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, padded)[:, : length // 2 * 2] / length
    pooled = covariance[:, :1] + means.var(axis=1, ddof=1)
    within = covariance[:, :1] * length / (length - 1)
    rho = 1 - (within - covariance) / np.where(pooled > 0, pooled, np.nan)
    rho[:, 0] = 1
    pairs = np.minimum.accumulate(rho[:, ::2] + rho[:, 1::2], axis=1)
    kept = (pairs > 0).sum(axis=1)
    last = np.take_along_axis(rho, np.minimum(2 * kept, rho.shape[1] - 1)[:, None], axis=1)[:, 0]
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1 + np.maximum(last, 0)
    total = chains * length
    return np.where(np.isnan(time), total, total / np.maximum(time, 1 / np.log10(total)))
