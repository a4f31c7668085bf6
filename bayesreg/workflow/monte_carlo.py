"""Whether a sampler's draws differ from an exact posterior by more than Monte Carlo error."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.rows import row_blocks
from bayesreg.sampling.diagnostics import mean_ess

FALSE_ALARM_RATE = 0.001
# The columns of a 95% summary that are quantiles, and their levels.
LEVELS = {"lower": 0.025, "median": 0.5, "upper": 0.975}
# An effective sample size is itself an estimate, with about one degree of freedom for this many
# effective draws or fewer. Far out in the tails its error matters.
_DRAWS_PER_DEGREE = 20


def z_limit(comparisons: int) -> float:
    """The |z| that a right sampler passes in all comparisons, but for `FALSE_ALARM_RATE`.

    This is Bonferroni's bound, which holds however the comparisons depend on one another.
    """
    return float(-special.ndtri(FALSE_ALARM_RATE / (2 * max(comparisons, 1))))


def z_scores(exact: pd.DataFrame, draws: np.ndarray, skewed: Collection[str] = ()) -> pd.DataFrame:
    """By how many Monte Carlo errors the draws lie above each mean and quantile of `exact`.

    `exact` is a 95% summary, and `draws` has the shape (its rows, chain, draw). A quantile is
    judged by the share of draws below it, which needs no moments. A mean is judged only where the
    SD is finite and the row is not `skewed`. Each z is standard normal, or a little narrower, if
    the sampler is right. `mcse` is the Monte Carlo error of the mean.
    """
    blocks = row_blocks(len(exact), draws[0].size, cells=1 << 20)
    table = pd.concat([_scores(exact.iloc[rows], draws[rows]) for rows in blocks])
    table.loc[~np.isfinite(exact["sd"].to_numpy()) | table.index.isin(skewed), "mean"] = np.nan
    return table


def _scores(exact: pd.DataFrame, draws: np.ndarray) -> pd.DataFrame:
    total = draws[0].size
    with np.errstate(invalid="ignore"):
        gaps = draws - exact["median"].to_numpy()[:, None, None]
        ess = mean_ess(gaps)
        # With the draws' own SD, one far draw cannot make a large z.
        mcse = np.maximum(exact["sd"].to_numpy(), gaps.std(axis=(1, 2))) / np.sqrt(ess)
        shift = gaps.mean(axis=(1, 2)) - (exact["mean"] - exact["median"]).to_numpy()
        columns = {"mcse": mcse, "mean": _calibrated(shift / mcse, ess, total)}
    for name, level in LEVELS.items():
        below = draws < exact[name].to_numpy()[:, None, None]
        size = mean_ess(below.astype(float))
        # Where no draw is in the tail, the tail cannot say how the chains mix.
        size = np.where(np.ptp(below.astype(np.int8), axis=(1, 2)), size, np.minimum(ess, total))
        columns[name] = _calibrated(_binomial_z(below.mean(axis=(1, 2)), level, size), size, total)
    return pd.DataFrame(columns, exact.index)


def _binomial_z(share: np.ndarray, level: float, size: np.ndarray) -> np.ndarray:
    """The signed root of the binomial deviance, which stays normal when a tail holds few draws."""
    divergence = special.rel_entr(share, level) + special.rel_entr(1 - share, 1 - level)
    return np.sign(level - share) * np.sqrt(2 * size * np.maximum(divergence, 0))


def _calibrated(t: np.ndarray, ess: np.ndarray, total: int) -> np.ndarray:
    """The normal deviate with the tail probability of Student's t (Wallace's approximation)."""
    degrees = np.maximum(np.minimum(ess, total) / _DRAWS_PER_DEGREE, 2)
    return np.sign(t) * (8 * degrees + 1) / (8 * degrees + 3) * np.sqrt(degrees * np.log1p(t**2 / degrees))
