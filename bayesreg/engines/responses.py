"""The response's distribution under each posterior draw, and the predictions that follow."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from bayesreg.blocks import Values
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.families.base import Family, Given

# Blocks of rows, each with a distribution whose arrays have the shape (rows, draws).
type Blocks = Iterator[tuple[slice, Any]]
# Quantiles of a count come from the mixture of this many draws, evenly spread over the means.
_COUNT_DRAWS = 200


def linear_predictor(design: Design, draws: Values, rows: Rows) -> np.ndarray:
    """(rows, draws), for variables with their draws along the first axis."""
    count = len(next(iter(draws.values())))
    w = draws.get(f"{design.prefix}w_std", np.zeros((count, design.p)))
    eta = design.scaling.apply(rows.basis) @ w.T
    eta += draws.get(f"{design.prefix}intercept_std", 0.0)
    for term in design.penalized_terms:
        if term.name in rows.terms:
            eta += term.contribution(rows.terms[term.name], draws)
    if rows.offset is not None:
        eta += rows.offset[:, None]
    return eta


def linear_blocks(design: Design, family: Family, draws: Values, rows: Rows) -> Blocks:
    """A built-in family around the design's linear predictor."""
    count = len(next(iter(draws.values())))
    for block in row_blocks(len(rows), count, cells=1 << 19, least=16):
        some, values = rows[block], draws
        if design.noise is not None and some.noise is not None:
            factor = np.exp(linear_predictor(design.noise, draws, some.noise))
            values = {**draws, "sigma_eps": draws["sigma_eps"] * factor}
        weights = None if some.weights is None else some.weights[:, None]
        yield block, family.at(linear_predictor(design, draws, some), values, weights)


class Simulated:
    """Any distribution, known by its mean, the density of y, and a replicate under each draw."""

    @property
    def replicates(self) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.replicates <= y

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.replicates


class Likelihood(Protocol):
    """The likelihood of a user's model that is none of the built-in families."""

    def blocks(self, rows: Rows) -> Blocks: ...


def describe(at: Any, prob: float) -> np.ndarray:
    """`PREDICTION_COLUMNS`, stacked, for the mixture over the draws."""
    probs, mean = np.array([1 - prob, 1 + prob]) / 2, at.mean()
    if isinstance(at, Simulated):
        variance = at.replicates.var(axis=1)
        interval = np.quantile(at.replicates, probs, axis=1, method="inverted_cdf")
    else:
        variance = at.variance().mean(axis=1) + mean.var(axis=1)
        interval = (_count_quantiles if at.family.discrete else _quantiles)(at, probs)
    bounds = _at_ranks(mean, probs * (mean.shape[1] - 1))
    return np.vstack([mean.mean(axis=1), bounds, np.sqrt(variance), interval])


def _quantiles(at: Given, probs: np.ndarray) -> np.ndarray:
    """All rows get the same evenly spread noise, so no interval depends on the other rows."""
    count = at.eta.shape[1]
    spread = (np.random.default_rng(0).permutation(count) + 0.5) / count
    return _at_ranks(at.family.quantile(at, spread), (probs * count - 0.5).clip(0, count - 1))


def _at_ranks(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """(ranks, rows) interpolated order statistics. A sort takes half the time of `np.quantile`."""
    ordered, below, above = np.sort(values).T, np.floor(ranks), np.ceil(ranks)
    low, high = ordered[below.astype(int)], ordered[above.astype(int)]
    return low + (ranks - below)[:, None] * (high - low)


def _count_quantiles(at: Given, probs: np.ndarray) -> np.ndarray:
    """The least counts at which the mixture's distribution function reaches `probs`."""
    ranks = ((np.arange(_COUNT_DRAWS) + 0.5) * at.eta.shape[1] / _COUNT_DRAWS).astype(int)
    chosen = np.argsort(at.eta, axis=1)[:, ranks]

    def taken(values: Any) -> np.ndarray:
        return np.take_along_axis(np.broadcast_to(values, at.eta.shape), chosen, axis=1)

    few = replace(at, eta=taken(at.eta), values={k: taken(it) for k, it in at.values.items()})
    # Cantelli's inequality bounds the quantile. Beyond 2⁵² the counts are not all floats.
    mean, odds = few.mean(), probs[:, None] / (1 - probs[:, None])
    reach = np.sqrt(odds * (few.variance().mean(axis=1) + mean.var(axis=1)))
    high = np.minimum(np.ceil(mean.mean(axis=1) + reach), 2.0**52)
    return count_quantile(
        lambda y: few.cdf(y[..., None]).mean(axis=-1), probs[:, None], np.full_like(high, -1), high
    )


def count_quantile(
    cdf: Callable[[np.ndarray], np.ndarray], prob: Any, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The least whole number above `low` and up to `high` at which `cdf` reaches `prob`."""
    while (high - low > 1).any():
        middle = (low + high + 1) // 2
        reached = cdf(middle) >= prob
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
