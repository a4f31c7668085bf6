"""`Expansion`: a model's log-likelihood as a quadratic in the coefficients, from one pass.

Taken at a point, it is Laplace's approximation. Averaged over a Gaussian posterior, it is the
quadratic nearest to the log-likelihood where the mass lies, which allows for skewness.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
from scipy import sparse

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.elimination import Conditional, Elimination
from bayesreg.engines.laplace.gram import Gram
from bayesreg.model.model import Model, Observations

_STEP = 1e-3


def hermite_rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes and weights for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(size)
    return nodes, weights / weights.sum()


_NODES, _WEIGHTS = hermite_rule(5)


def stencil(size: int) -> np.ndarray:
    """The points at which `differences` needs a function of so many numbers."""
    unit = np.eye(size)
    pairs = np.reshape([a + b for a, b in combinations(unit, 2)], (size * (size - 1) // 2, size))
    return np.vstack([np.zeros(size), unit, -unit, pairs])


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


@dataclass(frozen=True)
class Sites:
    """Each row's quadratic. The lists have an entry for each predictor.

    nodes, weights: the predictors at which a row's terms were averaged, (rows, K), and how, (K,).
    """

    etas: list[np.ndarray]
    variances: list[np.ndarray]
    scores: list[np.ndarray]
    curvatures: list[np.ndarray]
    nodes: list[np.ndarray]
    weights: np.ndarray

    @classmethod
    def of(cls, model: Model, data: Observations, anchor: Anchor) -> "Sites":
        etas, y = model.etas(data, anchor.theta), data.y[:, None]
        variances = [
            it.variance(C)[0] for it, C in zip(anchor.posteriors, data.matrices, strict=False)
        ]
        grid, weights = np.zeros((len(etas), 1)), np.ones(1)
        if variances:
            grid = np.array([*product(_NODES, repeat=len(etas))]).T
            weights = np.array([*product(_WEIGHTS, repeat=len(etas))]).prod(axis=1)
        sds = [np.sqrt(it) for it in variances] or [0 * eta for eta in etas]
        nodes = [eta[:, None] + np.outer(sd, z) for eta, sd, z in zip(etas, sds, grid, strict=True)]
        at = model.given(data, nodes, anchor.values)
        scores = [score := at.score(y), *([(y - at.eta) * score - 1] if len(etas) > 1 else [])]
        if variances:
            # Stein's identity gives the mean curvature from the scores alone.
            triples = zip(scores, grid, sds, strict=True)
            curvatures = [-(it @ (weights * z)) / (sd + 1e-300) for it, z, sd in triples]
        else:
            curvatures = [at.curvature(y)[:, 0], np.maximum(2 * scores[-1][:, 0] + 2, 2)]
        means = [it @ weights for it in scores]
        return cls(etas, variances, means, curvatures[: len(etas)], nodes, weights)


@dataclass(frozen=True)
class _Sums:
    """`heights` are the log-likelihood on a stencil of the family's learned parameters.

    misfit: Σ (y − η)·score, which for a Gaussian is RSS/σε².
    sag: by how much averaging lowers each predictor's quadratic.
    """

    grams: list[Gram]
    heights: np.ndarray
    misfit: float
    sag: np.ndarray

    def __add__(self, other: "_Sums") -> "_Sums":
        grams = [a + b for a, b in zip(self.grams, other.grams, strict=True)]
        return _Sums(
            grams, self.heights + other.heights, self.misfit + other.misfit, self.sag + other.sag
        )


def _family_names(model: Model) -> list[str]:
    return [h.name for h in model.learned if h.name in model.family.parameters]


def _sums(model: Model, data: Observations, anchor: Anchor) -> _Sums:
    names = [] if model.family.quadratic else _family_names(model)
    moves = np.exp(_STEP * stencil(len(names)))
    near = [
        {**anchor.values, **{k: anchor.values[k] * x for k, x in zip(names, move, strict=True)}}
        for move in moves
    ]
    heights, misfit, sag, parts = np.zeros(len(moves)), 0.0, np.zeros(len(data.matrices)), []
    for rows in row_blocks(len(data), 1, cells=1 << 14):
        some = data if len(data) <= 1 << 14 else data[rows]
        sites, y = Sites.of(model, some, anchor), some.y[:, None]
        for j, values in reversed(list(enumerate(near))):
            at = model.given(some, sites.nodes, values)
            heights[j] += np.sum(at.log_density(y) @ sites.weights)
        if model.family.quadratic:
            misfit += np.sum((y - at.eta) * at.score(y) @ sites.weights)
        for k, variance in enumerate(sites.variances):
            sag[k] += variance @ sites.curvatures[k] / 2
        parts.append([sites.scores, sites.curvatures])
    scores, curvatures = np.concatenate(parts, axis=-1)
    return _Sums([*map(Gram.of, data.matrices, scores, curvatures)], heights, misfit, sag)


class Expansion:
    """log p(y | θ, scales) ≈ base(scales) + precision(scales)·q(θ), plus any q of the noise's θ.

    For a Gaussian family with constant noise, that is exact.
    """

    def __init__(self, model: Model, anchor: Anchor, sums: _Sums | None = None) -> None:
        self.model, self.anchor = model, anchor
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            self.sums = sums or model.total(_sums, anchor)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """For `from_arrays`, which needs no rows. The noise must be constant."""
        (gram,), sums = self.sums.grams, self.sums
        entries = sparse.coo_array(gram.sparse if len(gram.mixed) else (0, 0))
        return vars(gram) | {
            "sparse": np.array([entries.data, *entries.coords]),
            "theta": self.anchor.theta,
            "point": self.model.to_point(self.anchor.values),
            "totals": np.hstack([sums.misfit, sums.sag, sums.heights]),
        }

    @classmethod
    def from_arrays(cls, model: Model, saved: dict[str, np.ndarray]) -> "Expansion":
        entries, totals, size = saved["sparse"], saved["totals"], len(saved["mixed"])
        matrix = size and sparse.csr_array((entries[0], entries[1:].astype(int)), (size, size))
        gram = Gram(saved["slopes"], saved["dense"], saved["mixed"], matrix)
        anchor = Anchor(saved["theta"], model.from_point(saved["point"]))
        return cls(model, anchor, _Sums([gram], totals[2:], totals[0], totals[1:2]))

    @property
    def height(self) -> float:
        """The log-likelihood at the anchor, or its average about it."""
        return float(self.sums.heights[0])

    @cached_property
    def parts(self) -> list[Elimination]:
        origins = self.model.split(self.anchor.theta)
        return [*map(Elimination, self.model.predictors, self.sums.grams, origins)]

    @cached_property
    def _typical(self) -> np.ndarray:
        """A value of η at which to measure how the family's parameters change its information."""
        offset = self.model.design.sample.offset
        return self.model.first_guess()[0][:1] + (0 if offset is None else np.median(offset))

    def precision(self, values: Values, count: int) -> np.ndarray:
        """(count,) a row's information at these scales, over that at the anchor."""
        if not _family_names(self.model):
            return np.ones(count)
        eta, family = np.resize(np.append(self._typical, 0.0)[:1], count), self.model.family
        return (
            family.at(eta, values).information() / family.at(eta, self.anchor.values).information()
        )

    def base(self, values: Values, precision: np.ndarray) -> np.ndarray:
        sums, names = self.sums, _family_names(self.model)
        total = self.height + precision * sums.sag[0] + sums.sag[1:].sum()
        if self.model.family.quadratic:
            rows = self.model.design.n - np.size(
                [] if self.model.left_out is None else self.model.left_out
            )
            return total + (rows * np.log(precision) - sums.misfit * (precision - 1)) / 2
        if not names:
            return total
        moves = np.stack([np.log(values[k] / self.anchor.values[k]) for k in names], axis=-1)
        gradient, hessian = differences(sums.heights, len(names), _STEP)
        # Where the log-likelihood is convex, it is surely not so far away.
        curvatures, axes = np.linalg.eigh(hessian)
        return total + moves @ gradient + (moves @ axes) ** 2 @ np.minimum(curvatures, 0) / 2

    def given(self, values: Values, count: int = 1) -> "Approximation":
        """At `count` values of the scales, along the first axis of those that vary."""
        precision = self.precision(values, count)
        factors = precision, np.ones(count)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            posteriors = [it.given(values, f) for it, f in zip(self.parts, factors, strict=False)]
        return Approximation(self, values, precision, posteriors)

    def log_likelihood(self, theta: np.ndarray, values: Values) -> np.ndarray:
        """The approximation, at draws along the first axis."""
        precision, deltas = (
            self.precision(values, len(theta)),
            self.model.split(theta - self.anchor.theta),
        )
        heights = [gram.height(delta) for gram, delta in zip(self.sums.grams, deltas, strict=True)]
        return self.base(values, precision) + precision * heights[0] + sum(heights[1:])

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

    def tangent(self, values: Values, count: int) -> np.ndarray:
        """See `Conditional.tangent`."""
        precision = self.expansion.precision(values, count)
        pairs = zip(self.posteriors, (precision, np.ones(count)), strict=False)
        return sum(
            (it.tangent(values, f) for it, f in pairs), self.expansion.base(values, precision)
        )

    def deviations(self, white: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Draws less the mean, from a row of `white` for each True in `used`, (J, draws)."""
        parts = []
        for posterior, own in zip(self.posteriors, self.expansion.model.split(white), strict=True):
            padded = np.zeros((*used.shape, own.shape[1]))
            padded[used] = own
            parts.append(posterior.deviations(padded)[used])
        return np.hstack(parts) if len(parts) > 1 else parts[0]
