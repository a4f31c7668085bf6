"""The response's distribution under each posterior draw, and the predictions that follow."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from bayesreg.data.design import Design
from bayesreg.data.rows import Rows, row_blocks
from bayesreg.families import Family
from bayesreg.glm import likelihoods
from bayesreg.glm.likelihoods import Likelihood, likelihood

# Blocks of rows, each with a distribution whose arrays have the shape (rows, draws).
type Blocks = Iterator[tuple[slice, Any]]
# Quantiles of a count come from the mixture of this many draws, evenly spread over the means.
_COUNT_DRAWS = 200


def training_rows(design: Design) -> Rows:
    complete = np.ones(design.n, dtype=bool)
    return Rows(design.basis, design.index, complete, design.y, design.weights, design.offset)


def take_rows(rows: Rows, which: slice | np.ndarray) -> Rows:
    """Some of the complete rows."""
    parts = (None if part is None else part[which] for part in (rows.y, rows.weights, rows.offset))
    index = rows.index[rows.complete][which]
    return Rows(rows.basis[which], index, np.ones(len(index), dtype=bool), *parts)


def linear_blocks(
    design: Design, family: Family, draws: Mapping[str, np.ndarray], rows: Rows
) -> Blocks:
    """A built-in family around `intercept_std` + X `w_std`. `draws` are along the first axis."""
    count = len(next(iter(draws.values())))
    w = draws.get("w_std", np.zeros((count, 0))).T
    values = {name: draws[name] for name in family.parameters if name in draws}
    for block in row_blocks(rows.basis.shape[0], count):
        eta = design.scaling.apply(rows.basis[block]) @ w
        eta += draws.get("intercept_std", 0.0)
        if rows.offset is not None:
            eta += rows.offset[block, None]
        weights = None if rows.weights is None else rows.weights[block, None]
        yield block, likelihood(family, eta, values, weights)


class Simulated:
    """Any distribution, known by its mean, the density of y, and a replicate under each draw."""

    @property
    def replicates(self) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.replicates <= y

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.replicates


class Response(Protocol):
    """The likelihood of a user's model that is none of the built-in families."""

    def blocks(self, rows: Rows) -> Blocks: ...


def describe(at: Any, prob: float) -> np.ndarray:
    """`PREDICTION_COLUMNS`, stacked, for the mixture over the draws."""
    levels = np.array([1 - prob, 1 + prob]) / 2
    mean = at.mean()
    if isinstance(at, Simulated):
        variance = at.replicates.var(axis=1)
        interval = np.quantile(at.replicates, levels, axis=1, method="inverted_cdf")
    else:
        variance = at.variance().mean(axis=1) + mean.var(axis=1)
        continuous = isinstance(at, likelihoods.Gaussian)
        interval = (_continuous_quantiles if continuous else _count_quantiles)(at, levels)
    bounds = np.quantile(mean, levels, axis=1)
    return np.vstack([mean.mean(axis=1), bounds, np.sqrt(variance), interval])


def _continuous_quantiles(at: Likelihood, levels: np.ndarray) -> np.ndarray:
    """All rows get the same evenly spread noise, so no interval depends on the other rows."""
    assert isinstance(at, likelihoods.Gaussian)
    count = at.eta.shape[1]
    noise = at.standard_quantile((np.random.default_rng(0).permutation(count) + 0.5) / count)
    return np.quantile(at.eta + at.sigma_eps * noise, levels, axis=1, method="hazen")


def _count_quantiles(at: Likelihood, levels: np.ndarray) -> np.ndarray:
    """The least counts at which the mixture's distribution function reaches `levels`."""
    count = at.eta.shape[1]
    ranks = ((np.arange(_COUNT_DRAWS) + 0.5) * count / _COUNT_DRAWS).astype(int)
    chosen = np.argsort(at.eta, axis=1)[:, ranks]
    fields = {field.name: getattr(at, field.name) for field in dataclasses.fields(at)}
    few = type(at)(
        **{
            name: np.take_along_axis(np.broadcast_to(value, at.eta.shape), chosen, axis=1)
            for name, value in fields.items()
        }
    )
    # Markov's inequality bounds the quantile. Beyond 2⁵² the counts are not all floats.
    high = np.minimum(np.ceil(few.mean().mean(axis=1) / (1 - levels[:, None])), 2.0**52)
    if isinstance(at, likelihoods.Bernoulli):
        high = np.ones_like(high)
    low = np.full_like(high, -1)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        reached = few.cdf(middle[..., None]).mean(axis=-1) >= levels[:, None]
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
