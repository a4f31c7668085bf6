"""Whether a sampler's draws differ from an exact posterior by more than Monte Carlo error."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.rows import row_blocks
from bayesreg.engines.diagnostics import mean_ess
from bayesreg.results.fit import Fit

FALSE_ALARM_RATE = 0.001
# The columns of a 95% summary that are quantiles, and their levels.
LEVELS = {"lower": 0.025, "median": 0.5, "upper": 0.975}
# An effective sample size is itself an estimate, with about one degree of freedom for this many
# effective draws or fewer. Far out in the tails its error matters.
_DRAWS_PER_DEGREE = 20


def draws_by_name(sampled: Fit) -> dict[str, np.ndarray]:
    """(chain, draw) for each coefficient and each other number, by its row in the summary."""
    posterior = sampled.posterior.draws()["posterior"].dataset
    draws = {str(name): it.values for name, it in posterior.data_vars.items() if it.ndim == 2}
    if "intercept" in draws:
        draws["Intercept"] = draws.pop("intercept")
    if "w" in posterior:
        draws |= zip(sampled.design.features, posterior["w"].values.transpose(2, 0, 1), strict=True)
    return draws


def z_limit(comparisons: int) -> float:
    """The |z| that a right sampler passes in all comparisons, but for `FALSE_ALARM_RATE`.

    This is Bonferroni's bound, which holds however the comparisons depend on one another.
    """
    return float(-special.ndtri(FALSE_ALARM_RATE / (2 * max(comparisons, 1))))


def z_scores(
    exact: pd.DataFrame,
    draws: np.ndarray,
    skewed: Collection[str] = (),
    source: np.ndarray | None = None,
    most_ess: np.ndarray | float = np.inf,
) -> pd.DataFrame:
    """By how many Monte Carlo errors the draws lie above each mean and quantile of `exact`.

    `exact` is a 95% summary, and `draws` has the shape (its rows, chain, draw). A quantile is
    judged by the share of draws below it, which needs no moments. A mean is judged only where the
    SD is finite and the row is not `skewed`. Each z is standard normal, or a little narrower, if
    the sampler is right. `mcse` is the Monte Carlo error of the mean. If `exact` is itself a
    summary of draws, give those as `source`, and their error counts too. `most_ess` caps their
    ESS, by row, for a dependence that their order does not show.
    """
    runs = [draws] if source is None else [draws, source]
    blocks = row_blocks(len(exact), draws[0].size, cells=1 << 20)
    most = np.broadcast_to(most_ess, len(exact))
    parts = (_scores(exact.iloc[rows], [it[rows] for it in runs], most[rows]) for rows in blocks)
    table = pd.concat(parts)
    table.loc[~np.isfinite(exact["sd"].to_numpy()) | table.index.isin(skewed), "mean"] = np.nan
    return table


def _scores(exact: pd.DataFrame, runs: list[np.ndarray], most: np.ndarray) -> pd.DataFrame:
    draws, total = runs[0], runs[0][0].size
    with np.errstate(invalid="ignore"):
        center = exact["median"].to_numpy()[:, None, None]
        errors, ess = draws - center, _joint_ess([run - center for run in runs], most)
        # With the draws' own SD, one far draw cannot make a large z.
        mcse = np.maximum(exact["sd"].to_numpy(), errors.std(axis=(1, 2))) / np.sqrt(ess)
        shift = errors.mean(axis=(1, 2)) - (exact["mean"] - exact["median"]).to_numpy()
        columns = {"mcse": mcse, "mean": _calibrated(shift / mcse, ess, total)}
    for name, level in LEVELS.items():
        quantile = exact[name].to_numpy()[:, None, None]
        below, size = draws < quantile, _joint_ess([(run < quantile) * 1.0 for run in runs], most)
        # Where no draw is in the tail, the tail cannot say how the chains mix.
        size = np.where(np.ptp(below.astype(np.int8), axis=(1, 2)), size, np.minimum(ess, total))
        columns[name] = _calibrated(_binomial_z(below.mean(axis=(1, 2)), level, size), size, total)
    return pd.DataFrame(columns, exact.index)


def _joint_ess(runs: list[np.ndarray], most: np.ndarray) -> np.ndarray:
    """The ESS whose Monte Carlo variance is the sum of the runs'."""
    own, *source = map(mean_ess, runs)
    return 1 / (1 / own + sum(1 / np.minimum(each, most) for each in source))


def _binomial_z(share: np.ndarray, level: float, size: np.ndarray) -> np.ndarray:
    """The signed root of the binomial deviance, which stays normal when a tail holds few draws."""
    divergence = special.rel_entr(share, level) + special.rel_entr(1 - share, 1 - level)
    return np.sign(level - share) * np.sqrt(2 * size * np.maximum(divergence, 0))


def _calibrated(t: np.ndarray, ess: np.ndarray, total: int) -> np.ndarray:
    """The normal deviate with the tail probability of Student's t (Wallace's approximation)."""
    degrees = np.maximum(np.minimum(ess, total) / _DRAWS_PER_DEGREE, 2)
    factor = (8 * degrees + 1) / (8 * degrees + 3)
    return np.sign(t) * factor * np.sqrt(degrees * np.log1p(t**2 / degrees))
