"""The Laplace engine: importance sampling over the scales, and over the coefficients given them.

The scales are spread evenly under a multivariate t. At each value the coefficients come from the
Gaussian of an `Expansion`, and weights by the true likelihood both remove its error and measure it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.distributions import Beta
from bayesreg.engines.laplace.expansion import Approximation, differences, stencil
from bayesreg.engines.psis import smoothed
from bayesreg.errors import Inaccurate
from bayesreg.model.model import Model, Observations
from bayesreg.threads import in_threads

# The fewest effective values of the scales, and effective draws, with which the engine answers.
LEAST_POINTS, LEAST_DRAWS = 50, 1500
MOST_K = 0.7
_DOF, _FLOOR = 8.0, 0.5
# Nanoseconds of algebra that a round may take, unless that leaves it under `_FEWEST_POINTS`.
_BUDGET, _FEWEST_POINTS, _MOST_POINTS = 6e7, 96, 1024
_MOST_DRAWS, _MOST_CELLS = 64_000, 4e7
# Beyond this many rows times draws, a few draws test whether the weights are all but equal.
_LONG, _PROBES, _NEGLIGIBLE = 3e7, 48, 0.1
# The most rows times draws that one pass over a stream may weigh.
_MOST_STREAMED = 2e9


@dataclass(frozen=True)
class Accuracy:
    """How far the importance weights are from equal.

    points, effective_points: the values of the scales.
    proposals, effective_draws: the draws of the coefficients, before they were resampled.
    pareto_k: of the weights' tail. NaN if they are too even for that to matter.
    """

    points: int
    effective_points: float
    proposals: int
    effective_draws: float
    pareto_k: float

    problems = ()

    def __repr__(self) -> str:
        tail = "" if math.isnan(self.pareto_k) else f", Pareto k {self.pareto_k:.2f}"
        return (
            f"{self.effective_draws:,.0f} effective draws of {self.proposals:,}, at "
            f"{self.effective_points:,.0f} effective values of the scales of {self.points:,}{tail}"
        )


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


@dataclass(frozen=True)
class Proposal:
    """A multivariate t for the scales, as distances x from the logs `mode`.

    A scale that may be 0 has a long tail in its log, so where `rooted` it is e^mode·(1 + x/2)².
    `log_mass` is a guess at the log of the mean weight.
    """

    mode: np.ndarray
    rooted: np.ndarray
    center: np.ndarray
    root: np.ndarray
    log_mass: float

    def logs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log scales, and the log of their Jacobian, which is −∞ where x is out of range."""
        half = np.log(np.maximum(1 + x / 2, 1e-6))
        possible = ((x > -2) | ~self.rooted).all(axis=-1) & (np.abs(x) < 200).all(axis=-1)
        logs = self.mode + np.where(self.rooted, 2 * half, x.clip(-40, 40))
        return logs, np.where(possible, -half @ self.rooted, -np.inf)

    def points(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """x at a shifted Kronecker sequence, and the log density there."""
        d, golden = len(self.mode), 2.0
        for _ in range(40):
            golden = (1 + golden) ** (1 / (d + 2))
        steps = np.sqrt(_PRIMES[: d + 1]) if d > 2 else golden ** -np.arange(1.0, d + 2)
        u = (np.outer(np.arange(count), steps) + rng.random(d + 1)) % 1
        z = special.ndtri(u[:, :d]) * np.sqrt(_DOF / 2 / special.gammaincinv(_DOF / 2, u[:, d:]))
        peak = (
            math.lgamma((_DOF + d) / 2) - math.lgamma(_DOF / 2) - d / 2 * math.log(_DOF * math.pi)
        )
        density = peak - (_DOF + d) / 2 * np.log1p(np.vecdot(z, z) / _DOF)
        return self.center + z @ self.root.T, density - np.linalg.slogdet(self.root)[1]

    def refitted(self, x: np.ndarray, log_weights: np.ndarray) -> "Proposal":
        """To weighted points, as far as they are many enough to be trusted."""
        weights, log_mass = special.softmax(log_weights), special.logsumexp(log_weights)
        share = (size := effective_size(weights)) / (size + 2 * len(self.mode) + 2)
        center = share * (weights @ x) + (1 - share) * self.center
        covariance = share * ((x - center).T * weights) @ (x - center)
        root = np.linalg.cholesky(covariance + (1 - share) * self.root @ self.root.T)
        return replace(self, center=center, root=root, log_mass=log_mass - math.log(len(x)))


_PRIMES = np.array([n for n in range(2, 200) if all(n % k for k in range(2, n))])


@dataclass(frozen=True)
class _Round:
    """Draws of θ, each at the point `owners` of `x`, with the log of its weight."""

    x: np.ndarray
    logs: np.ndarray
    owners: np.ndarray
    theta: np.ndarray
    log_weights: np.ndarray

    @cached_property
    def weights(self) -> np.ndarray:
        """Cut at √draws times their mean, so that no one draw can swamp the rest."""
        weights = np.minimum(special.softmax(self.log_weights), len(self.log_weights) ** -0.5)
        return weights / weights.sum()

    @property
    def point_weights(self) -> np.ndarray:
        return np.bincount(self.owners, self.weights, len(self.x))


class Sampler:
    def __init__(self, best: Approximation, rng: np.random.Generator) -> None:
        self.best, self.rng = best, rng
        self.expansion, self.model = best.expansion, best.expansion.model
        self.weighs = not self.model.is_gaussian
        affordable = _BUDGET / sum(it.work for it in self.expansion.parts)
        self.count = (
            int(np.clip(affordable, _FEWEST_POINTS, _MOST_POINTS)) if self.model.learned else 1
        )

    def run(self, draws: int) -> tuple[np.ndarray, Values, Accuracy]:
        """Equally weighted draws of θ and the scales, along the first axis."""
        proposal, wanted, size = self._first_proposal(), max(draws, 4000), self.best.mean.size
        if self.count >= 2 * _FEWEST_POINTS:
            x, density = proposal.points(self.count // 4, self.rng)
            proposal = proposal.refitted(x, self._log_marginal(proposal, x)[0] - density)
        count, proposals = self.count, wanted
        for attempt in range(4):
            latest = self._round(proposal, count, proposals, _FLOOR * self.weighs * (attempt > 0))
            points, effective = map(effective_size, (latest.point_weights, latest.weights))
            enough = points >= min(max(count / 5, LEAST_POINTS), 300) or not self.model.learned
            if (enough and effective >= 0.6 * wanted) or attempt == 3:
                break
            hopeless = effective / proposals < LEAST_DRAWS / _MOST_DRAWS / 2
            if hopeless and attempt:
                break
            with np.errstate(divide="ignore"):
                shares = np.log(latest.point_weights)
            refitted = proposal.refitted(latest.x, shares)
            # The mass of the expansion, by which draws are shared out, is still the same.
            proposal = replace(refitted, log_mass=proposal.log_mass)
            most = max(min(_MOST_DRAWS, _MOST_CELLS / size), wanted)
            more = int(min(proposals * max(0.8 * wanted / effective, 1), most))
            if enough and more == proposals and attempt:
                break
            count, proposals = count if enough or count == 1 else 2 * count, more
        uneven = effective_size(special.softmax(latest.log_weights)) < len(latest.weights) / 2
        k = smoothed(latest.log_weights)[1] if uneven else math.nan
        accuracy = Accuracy(count, points, len(latest.weights), effective, k)
        if effective < LEAST_DRAWS or k > MOST_K or (points < LEAST_POINTS and count > 1):
            raise Inaccurate(f"Laplace's approximation is too rough here, with {accuracy!r}.")
        # Systematic resampling keeps each pair of opposite draws, if their weights are equal.
        marks = (np.arange(draws) + self.rng.random()) / draws
        chosen = np.searchsorted(latest.weights.cumsum()[:-1], self.rng.permutation(marks))
        values = self.model.from_point(latest.logs[latest.owners[chosen]])
        return latest.theta[chosen], values, accuracy

    def _first_proposal(self) -> Proposal:
        """From the curvature at the mode."""
        model, step = self.model, 0.02
        own, mode = model.family.parameters, model.to_point(self.best.values)
        rooted = [
            np.full(h.shape, h.name not in own and not isinstance(h.prior, Beta))
            for h in model.learned
        ]
        d = len(mode)
        proposal = Proposal(mode, np.hstack([[], *rooted]) > 0, np.zeros(d), np.eye(d), 0.0)
        heights = self._log_marginal(proposal, step * stencil(d))[0]
        if not np.isfinite(heights).all():
            raise Inaccurate("The posterior of the scales has no clear mode.")
        gradient, hessian = differences(heights, d, step)
        curvatures, axes = np.linalg.eigh(-hessian)
        root = axes / np.sqrt(np.maximum(curvatures, np.where(curvatures > 0, 0.25, 1)))
        white = (gradient @ root).clip(-1, 1)
        log_mass = heights[0] + (white @ white + d * math.log(2 * math.pi)) / 2
        return replace(
            proposal, center=root @ white, root=root, log_mass=log_mass + np.linalg.slogdet(root)[1]
        )

    def _log_marginal(self, proposal: Proposal, x: np.ndarray) -> tuple[np.ndarray, Approximation]:
        """The log density of x under the expansion, and the last batch's approximation."""
        logs, heights = proposal.logs(x)
        for batch in self.expansion.batches(len(x)):
            values = self.model.from_point(logs[batch])
            at = self.expansion.given(values, len(logs[batch]))
            with np.errstate(all="ignore"):
                heights[batch] += at.log_evidence + self.model.log_hyperprior(values)
                heights[batch] += sum(h.improper_part(values) for h in self.model.learned)
        return np.where(np.isfinite(heights), heights, -np.inf), at

    def _round(self, proposal: Proposal, count: int, proposals: int, floor: float) -> _Round:
        """Each point gets pairs of opposite draws by its weight, or `floor` times the usual number.

        The true posterior of the scales has longer tails than the expansion's, and only draws
        that go there can show it.
        """
        (x, density), usual = proposal.points(count, self.rng), proposals / (2 * count)
        owners, means, deviations, log_weights, carried = [], [], [], [], self.rng.random()
        for batch in self.expansion.batches(count):
            heights, at = self._log_marginal(proposal, x[batch])
            log_shares = heights - density[batch] - proposal.log_mass
            shares = np.exp(np.minimum(log_shares, math.log(6))).clip(floor) * np.isfinite(heights)
            expected = usual * shares
            ends = carried + np.append(0, expected.cumsum())
            pairs, carried = np.diff(np.floor(ends)).astype(int), ends[-1] % 1
            if pairs.any():
                own = np.repeat(np.arange(len(pairs)), pairs)
                used = np.arange(pairs.max()) < pairs[:, None]
                deviations.append(at.deviations(self.rng, used))
                owners.append(batch.start + own)
                means.append(at.mean[own])
                log_weights.append(log_shares[own] - np.log(shares[own]))
        if not owners:
            raise Inaccurate("The posterior of the scales lies far from their mode.")
        theta = np.concatenate(means + means)
        half, spread = len(theta) // 2, np.concatenate(deviations)
        theta[:half] += spread
        theta[half:] -= spread
        at_point, logs = np.concatenate(owners + owners), proposal.logs(x)[0]
        weights = np.concatenate(log_weights + log_weights)
        if self.weighs:
            weights += self._log_ratios(theta, logs[at_point])
        return _Round(x, logs, at_point, theta, weights)

    def _log_ratios(self, theta: np.ndarray, logs: np.ndarray) -> np.ndarray | float:
        """The log of the true likelihood over the expansion's."""

        def at(draws: np.ndarray | slice) -> np.ndarray:
            values = self.model.from_point(logs[draws])
            true = self.model.total(_log_likelihood, (theta[draws], values))
            ratios = true - self.expansion.log_likelihood(theta[draws], values)
            return np.where(np.isfinite(ratios), ratios, -1e300)

        long = self.model.design.n * len(theta) > _LONG
        if (
            long
            and at(self.rng.choice(len(theta) // 2, _PROBES, replace=False)).std() < _NEGLIGIBLE
        ):
            return 0.0
        if self.model.stream and self.model.design.n * len(theta) > _MOST_STREAMED:
            raise Inaccurate("Laplace's approximation needs a correction that would take too long.")
        return at(slice(None))


def _log_likelihood(
    model: Model, data: Observations, draws: tuple[np.ndarray, Values]
) -> np.ndarray:
    theta, values = np.asfortranarray(draws[0]), draws[1]

    def total(thread: int, run: slice) -> np.ndarray:
        sums = np.zeros(len(theta))
        for rows in row_blocks(run, len(theta), cells=1 << 16, least=16):
            some = data[rows]
            with np.errstate(all="ignore"):
                at = model.given(some, model.etas(some, theta), values)
                sums += at.log_density(some.y[:, None]).sum(axis=0)
        return sums

    return np.sum(in_threads(total, len(data), least=1 + (1 << 18) // len(theta)), axis=0)
