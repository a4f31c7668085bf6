"""`Expansion`: a model's log-likelihood as a quadratic in the coefficients, from one pass.

Taken at a point, it is Laplace's approximation. Averaged over a Gaussian posterior, it is the
quadratic nearest to the log-likelihood where the mass lies, which allows for skewness.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from scipy import sparse

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.elimination import Conditional, Elimination
from bayesreg.engines.laplace.gram import Gram
from bayesreg.model.model import Model, Observations

_STEP, _BLOCK_ROWS = 1e-3, 1 << 14


def hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes, weights / weights.sum()


_NODES, _WEIGHTS = hermite_rule(5)


def stencil(size: int) -> np.ndarray:
    """The points at which `differences` needs a function of so many numbers."""
    unit, (i, j) = np.eye(size), np.triu_indices(size, 1)
    return np.vstack([np.zeros(size), unit, -unit, unit[i] + unit[j]])


def differences(heights: np.ndarray, size: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian, from a function's values at `step` times the `stencil`."""
    up, down, pairs = np.split(heights[1:] - heights[0], [size, 2 * size])
    hessian, (i, j) = np.diag(up + down), np.triu_indices(size, 1)
    hessian[i, j] = hessian[j, i] = pairs - up[i] - up[j]
    return (up - down) / (2 * step), hessian / step**2


@dataclass(frozen=True)
class Anchor:
    """Where an expansion is taken. With `posteriors`, one a predictor, it averages over them."""

    theta: np.ndarray
    values: Values
    posteriors: Sequence[Conditional] = ()


class Sites:
    """Each row's quadratic: its `scores` and `curvatures` at `etas`, all (predictors, rows).

    variances: of the predictors, which are 0 unless the anchor averages.
    nodes, weights: the quadrature of that average, (rows, K) for each predictor, and (K,).
    """

    def __init__(self, model: Model, data: Observations, anchor: Anchor) -> None:
        self.etas, y = np.array(model.etas(data, anchor.theta)), data.y[:, None]
        count, self.variances = len(self.etas), np.zeros_like(self.etas)
        grid, self.weights = np.zeros((count, 1)), np.ones(1)
        if anchor.posteriors:
            pairs = zip(anchor.posteriors, data.matrices, strict=True)
            self.variances = np.vstack([it.variance(C) for it, C in pairs])
            grid = np.array([*product(_NODES, repeat=count)]).T
            self.weights = np.prod([*product(_WEIGHTS, repeat=count)], axis=1)
        sds = np.sqrt(self.variances)
        self.nodes = [*(self.etas[..., None] + sds[..., None] * grid[:, None])]
        at = model.given(data, self.nodes, anchor.values)
        score = at.score(y)
        scores = np.array([score, (y - at.eta) * score - 1]) if count > 1 else score[None]
        self.scores = scores @ self.weights
        if anchor.posteriors:
            # Stein's identity gives the mean curvature from the scores alone.
            self.curvatures = -(scores @ (self.weights * grid)[..., None])[..., 0] / (sds + 1e-300)
        else:
            of_noise = np.maximum(2 * self.scores[1:] + 2, 2)
            self.curvatures = np.vstack([at.curvature(y).T, of_noise])


@dataclass(frozen=True)
class _Sums:
    """Over the rows: a `Gram` for each predictor, and `totals`, which are in this order:

    - Σ (y − η)·score, if the family is Gaussian, where that is RSS/σε²;
    - for each predictor, by how much averaging lowers its quadratic;
    - the log-likelihood, on a stencil of the family's learned parameters.
    """

    grams: list[Gram]
    totals: np.ndarray

    def __add__(self, other: _Sums) -> _Sums:
        grams = [a + b for a, b in zip(self.grams, other.grams, strict=True)]
        return _Sums(grams, self.totals + other.totals)


def _sums(model: Model, data: Observations, anchor: Anchor) -> _Sums:
    names, values = [] if model.family.quadratic else model.family_scales, anchor.values
    near = [
        {**values, **{k: values[k] * x for k, x in zip(names, factors, strict=True)}}
        for factors in np.exp(_STEP * stencil(len(names)))
    ]
    totals, parts = [], []
    for rows in row_blocks(len(data), 1, cells=_BLOCK_ROWS):
        some = data if len(data) <= _BLOCK_ROWS else data[rows]
        sites, y = Sites(model, some, anchor), some.y[:, None]
        at = [model.given(some, sites.nodes, each) for each in near]
        heights = [np.sum(each.log_density(y) @ sites.weights) for each in at]
        misfit = 0.0
        if model.family.quadratic:
            misfit = np.sum((y - at[0].eta) * at[0].score(y) @ sites.weights)
        drops = np.vecdot(sites.variances, sites.curvatures) / 2
        totals.append([misfit, *drops, *heights])
        parts.append([sites.scores, sites.curvatures])
    scores, curvatures = np.concatenate(parts, axis=-1)
    grams = map(Gram.of, data.matrices, scores, curvatures, strict=True)
    return _Sums([*grams], np.sum(totals, axis=0))


class Expansion:
    """log p(y | θ, scales) ≈ base(scales) + precision(scales)·q(θ), plus any q of the noise's θ.

    For a Gaussian family with constant noise, that is exact.
    height: the log-likelihood at the anchor, or its average about it.
    """

    def __init__(self, model: Model, anchor: Anchor, sums: _Sums | None = None) -> None:
        with np.errstate(all="ignore"):
            sums = sums or model.total(_sums, anchor)
        self.model, self.anchor, self.grams, self._totals = model, anchor, sums.grams, sums.totals
        self._misfit = sums.totals[0]
        self._drops, self._heights = np.split(sums.totals[1:], [len(sums.grams)])
        self.height = float(self._heights[0])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """For `from_arrays`, which needs no rows. The noise must be constant."""
        (gram,), point = self.grams, self.model.to_point(self.anchor.values)
        entries = sparse.coo_array(gram.sparse if len(gram.mixed) else (0, 0))
        arrays = {"slopes": gram.slopes, "dense": gram.dense, "mixed": gram.mixed}
        arrays["sparse"] = np.array([entries.data, *entries.coords])
        return arrays | {"theta": self.anchor.theta, "point": point, "totals": self._totals}

    @classmethod
    def from_arrays(cls, model: Model, saved: dict[str, np.ndarray]) -> Expansion:
        entries, size = saved["sparse"], len(saved["mixed"])
        matrix = size and sparse.csr_array((entries[0], entries[1:].astype(int)), (size, size))
        gram = Gram(saved["slopes"], saved["dense"], saved["mixed"], matrix)
        anchor = Anchor(saved["theta"], model.from_point(saved["point"]))
        return cls(model, anchor, _Sums([gram], saved["totals"]))

    @cached_property
    def parts(self) -> list[Elimination]:
        origins = self.model.split(self.anchor.theta)
        return [*map(Elimination, self.model.predictors, self.grams, origins, strict=True)]

    def precision(self, values: Values, count: int) -> np.ndarray:
        """(count,) a typical row's information at these scales, over that at the anchor."""
        if not self.model.family_scales:
            return np.ones(count)
        at = partial(self.model.family.at, np.full(count, self.model.typical_eta))
        return at(values).information() / at(self.anchor.values).information()

    def base(self, values: Values, precision: np.ndarray) -> np.ndarray:
        model, names = self.model, self.model.family_scales
        total = self.height + precision * self._drops[0] + self._drops[1:].sum()
        if model.family.quadratic:
            rows = model.design.n - (0 if model.left_out is None else len(model.left_out))
            return total + (rows * np.log(precision) - self._misfit * (precision - 1)) / 2
        if not names:
            return total
        moves = np.stack([np.log(values[k] / self.anchor.values[k]) for k in names], axis=-1)
        gradient, hessian = differences(self._heights, len(names), _STEP)
        # Where the log-likelihood is convex, it is surely not so far away.
        curvatures, axes = np.linalg.eigh(hessian)
        return total + moves @ gradient + (moves @ axes) ** 2 @ np.minimum(curvatures, 0) / 2

    def given(self, values: Values, count: int = 1) -> Approximation:
        """At `count` values of the scales, along the first axis of those that vary."""
        precision = self.precision(values, count)
        pairs = zip(self.parts, (precision, np.ones(count)), strict=False)
        with np.errstate(all="ignore"):
            return Approximation(self, values, precision, [it.given(values, f) for it, f in pairs])

    def at(self, logs: np.ndarray) -> Approximation:
        """At the logs of the learned scales: one point, or a point in each row."""
        return self.given(self.model.from_point(logs), math.prod(logs.shape[:-1]))

    def log_likelihood(self, theta: np.ndarray, values: Values) -> np.ndarray:
        """The approximation, at draws along the first axis."""
        precision = self.precision(values, len(theta))
        steps = self.model.split(theta - self.anchor.theta)
        mean, *noise = map(Gram.height, self.grams, steps, strict=True)
        return self.base(values, precision) + precision * mean + sum(noise)

    def length(self, step: np.ndarray) -> float:
        """Of a step of the coefficients, in units that the likelihood's curvature sets."""
        pairs = zip(self.grams, self.model.split(step), strict=True)
        return math.sqrt(abs(sum(part @ gram.times(part) for gram, part in pairs)))

    def batches(self, count: int) -> list[slice]:
        """Runs of values of the scales that are few enough to take at once."""
        return list(row_blocks(count, sum(it.cells for it in self.parts), cells=1 << 20, least=1))


@dataclass(frozen=True)
class Approximation:
    """The coefficients' Gaussian posterior under an expansion, at some values of the scales."""

    expansion: Expansion
    values: Values
    precision: np.ndarray
    posteriors: list[Conditional]

    @property
    def mean(self) -> np.ndarray:
        return np.hstack([it.mean for it in self.posteriors])

    @property
    def df(self) -> np.ndarray:
        return np.sum([it.df for it in self.posteriors], axis=0)

    @property
    def log_evidence(self) -> np.ndarray:
        """log p(y | scales), up to a constant."""
        own = sum(it.log_evidence for it in self.posteriors)
        return own + self.expansion.base(self.values, self.precision)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Of a single value of the scales. See `Expansion.to_arrays`."""
        return self.expansion.to_arrays() | {"mode": self.expansion.model.to_point(self.values)}

    @staticmethod
    def from_arrays(model: Model, saved: dict[str, np.ndarray]) -> Approximation:
        return Expansion.from_arrays(model, saved).at(saved.get("mode", saved["point"]))

    def expanded(self) -> Expansion:
        """The likelihood again, on average over this posterior at a single value of the scales."""
        return Expansion(self.expansion.model, Anchor(self.mean[0], self.values, self.posteriors))

    def tangent(self, values: Values, count: int) -> np.ndarray:
        """See `Conditional.tangent`."""
        precision = self.expansion.precision(values, count)
        pairs = zip(self.posteriors, (precision, np.ones(count)), strict=False)
        own = sum(it.tangent(values, f) for it, f in pairs)
        return own + self.expansion.base(values, precision)

    def deviations(self, white: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """See `Conditional.deviations`."""
        pairs = zip(self.posteriors, self.expansion.model.split(white), strict=True)
        parts = [it.deviations(own, counts) for it, own in pairs]
        return np.hstack(parts) if len(parts) > 1 else parts[0]
