"""Upper bounds on the exact LOO of a model with one more column, for many columns at once.

A row's LOO density is the harmonic mean, over the posterior of the penalty a, of its density given
a. By Jensen's inequality LOO is therefore at most the posterior mean of LOO(a), and so at most the
highest LOO(a). At a fixed a, a new column c changes everything by rank one: with M = I − H and
δ = cᵀMc + a, M loses (Mc)(Mc)ᵀ/δ. This makes a search over 50 columns 10 to 20 times faster.
"""

import numpy as np

from bayesreg.engines.exact.student import log_peak
from bayesreg.linear.decomposition import CANCELS, Decomposition, TrainingBlock

# How far in log(penalty) the grid runs past the spectrum. Its step is 1.
_BELOW, _ABOVE = 5, 4


def loo_ceilings(decomposition: Decomposition, columns: np.ndarray) -> np.ndarray:
    """For each of the prepared (n, K) `columns`, a number that LOO cannot pass if it is added.

    It holds for the default prior on σε, with σw a multiple of σε. Where rounding could spoil it,
    it is infinite.
    """
    spectrum, root = decomposition.spectrum, decomposition.root_weights
    ceilings = np.full(columns.shape[1], np.inf)
    if spectrum.m - spectrum.r < 3:
        return ceilings
    columns = columns * root[:, None]
    inside = decomposition.coordinates(columns)
    outside = columns - decomposition.combination(inside)
    lengths, fresh = (np.einsum("ij,ij->j", part, part) for part in (columns, outside))
    if not (usable := fresh > CANCELS * lengths).any():
        return ceilings
    inside, outside, fresh = inside[:, usable], outside[:, usable], fresh[usable]

    # The trace of the inverse cross-product bounds the least s² of each enlarged model.
    inverse = 1 / spectrum.squares
    least = 1 / (inverse.max(initial=0) + ((1 + inverse @ inside**2) / fresh).max())
    greatest = spectrum.s.max(initial=0) ** 2 + lengths.max()
    grid = np.arange(np.log(least) - _BELOW, np.log(greatest) + _ABOVE + 1)
    penalties = np.exp(np.concatenate([[grid[0] - 25], grid, [grid[-1] + 25]]))
    scores = _fixed_loo(decomposition, inside, outside, penalties)
    # Twice the most by which a parabola passes its nodes, and a share for the grid's ends.
    scores[1:-1] += np.abs(np.diff(scores, 2, axis=0)) / 4
    found = scores.max(axis=0) + 0.02 * (spectrum.r + 2)
    ceilings[usable] = np.where(np.isnan(found), np.inf, found)
    return ceilings


def _fixed_loo(
    decomposition: Decomposition, inside: np.ndarray, outside: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """LOO by penalty and column, or NaN. A column is U·`inside` + `outside`."""
    spectrum, fresh = decomposition.spectrum, np.einsum("ij,ij->j", outside, outside)
    m, z, complement = spectrum.m, spectrum.coordinates, spectrum.complement(penalties)
    delta = fresh + complement @ inside**2 + penalties[:, None]
    y = decomposition.centred(decomposition.response[:, None])[1][:, 0]
    slope = (y @ outside + (complement * z) @ inside) / delta
    before = (spectrum.rss0 + complement @ z**2)[:, None]
    Q = before - slope**2 * delta
    Q[CANCELS * before >= Q] = np.nan

    def of_rows(block: TrainingBlock) -> np.ndarray:
        total = np.empty_like(Q)
        for j, (e, d) in enumerate(zip(*block.ridge_residuals(complement, z), strict=True)):
            moved = (inside.T * complement[j]) @ block.U.T
            moved += outside[block.rows].T
            one_minus_h = d - moved * moved / delta[j, :, None]
            share = (e - moved * slope[j, :, None]) ** 2
            with np.errstate(all="ignore"):
                share /= one_minus_h * Q[j, :, None]
                terms = np.log(one_minus_h).sum(axis=1) + (m - 1) * np.log(1 - share).sum(axis=1)
                sound = (one_minus_h.min(axis=1) > CANCELS) & (share.max(axis=1) < 1 - CANCELS)
            total[j] = np.where(sound, terms / 2, np.nan)
        return total

    peak = spectrum.n * (log_peak(m - 1) + np.log((m - 1) / Q) / 2) + spectrum.log_weights / 2
    return sum(decomposition.map_blocks(of_rows, 2 * len(fresh)), peak)
