"""The Laplace engine: importance sampling over the scales, and over the coefficients given them.

The scales are spread evenly under a multivariate t. At each value the coefficients come from the
Gaussian of an `Expansion`, and weights by the true likelihood both remove its error and measure it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.distributions import Beta
from bayesreg.engines.laplace import given_noise
from bayesreg.engines.laplace.expansion import (
    Anchor,
    Approximation,
    Expansion,
    differences,
    stencil,
)
from bayesreg.engines.laplace.proposal import Proposal, effective_size
from bayesreg.engines.laplace.skewness import require_gaussian
from bayesreg.engines.psis import smoothed
from bayesreg.errors import Inaccurate
from bayesreg.model.model import Model, Observations
from bayesreg.progress import tracked
from bayesreg.threads import thread_map

# The fewest effective values of the scales, and effective draws, with which the engine answers.
LEAST_POINTS, LEAST_DRAWS = 50, 1500
MOST_K = 0.7
# The true posterior of a scale may be this many times as wide as the expansions make it. Beyond
# the first figure, each of `_REGIONS` regions of the scales gets an expansion of its own.
_WIDE, _TOO_WIDE, _REGIONS, _FLOOR = 1.04, 1.055, 12, 0.5
# Nanoseconds of algebra that a round may take, unless that leaves it under `_FEWEST_POINTS`.
_BUDGET, _FEWEST_POINTS, _MOST_POINTS = 6e7, 96, 1024
_ROUNDS, _MOST_DRAWS, _MOST_CELLS = 5, 64_000, 4e7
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
    rough: whether the first round of draws was not enough.
    """

    points: int
    effective_points: float
    proposals: int
    effective_draws: float
    pareto_k: float
    rough: bool

    problems = ()

    def __repr__(self) -> str:
        tail = "" if math.isnan(self.pareto_k) else f", Pareto k {self.pareto_k:.2f}"
        return (
            f"{self.effective_draws:,.0f} effective draws of {self.proposals:,}, at "
            f"{self.effective_points:,.0f} effective values of the scales of {self.points:,}{tail}"
        )


@dataclass(frozen=True)
class _Round:
    """Draws of θ, each at the point `owners` of `x`, with the log of its weight.

    `log_shares` are the points' log weights under the expansions alone.
    """

    x: np.ndarray
    logs: np.ndarray
    owners: np.ndarray
    theta: np.ndarray
    log_weights: np.ndarray
    log_shares: np.ndarray

    @cached_property
    def weights(self) -> np.ndarray:
        """Cut at √draws times their mean, so that no one draw can swamp the rest."""
        weights = np.minimum(special.softmax(self.log_weights), len(self.log_weights) ** -0.5)
        return weights / weights.sum()

    @property
    def point_weights(self) -> np.ndarray:
        return np.bincount(self.owners, self.weights, len(self.x))

    @cached_property
    def pareto_k(self) -> float:
        even = effective_size(special.softmax(self.log_weights)) > len(self.log_weights) / 2
        return math.nan if even else smoothed(self.log_weights)[1]

    @property
    def widening(self) -> float:
        """The largest factor by which the weights change a scale's SD, up or down."""
        pair = self.point_weights, special.softmax(self.log_shares)
        true, rough = (it @ (self.x - it @ self.x) ** 2 for it in pair)
        return math.exp(np.abs(np.log((true + 1e-300) / (rough + 1e-300))).max(initial=0) / 2)


class Sampler:
    def __init__(self, best: Approximation, rng: np.random.Generator) -> None:
        self.best, self.rng = best, rng
        self.expansion, self.model = best.expansion, best.expansion.model
        self.expansions, self.centers = [best.expansion], np.zeros((1, self.model.n_scales))
        self.exact_part = self.model.mean.size * given_noise.applies(self.model)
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
            proposal = proposal.refitted(
                x, self._log_marginal(proposal, x, self.expansion)[0] - density
            )
        count, proposals = self.count, wanted
        most = max(min(_MOST_DRAWS, _MOST_CELLS / size), wanted)
        # With the mean exact, few dimensions are left to the weights, which then reach further.
        too_wide = _TOO_WIDE + 0.15 * bool(self.exact_part)
        for attempt in range(_ROUNDS):
            latest = self._round(proposal, count, proposals, _FLOOR * self.weighs * (attempt > 0))
            points, effective = map(effective_size, (latest.point_weights, latest.weights))
            enough = points >= min(max(count / 5, LEAST_POINTS), 300) or not self.model.learned
            local, widening = len(self.expansions) > 1, latest.widening if self.weighs else 1.0
            needed, wide = (
                wanted * (1 if local else 0.6),
                widening > (too_wide if local else _WIDE + 0.7 / effective**0.5),
            )
            if enough and effective >= needed and not wide and not latest.pareto_k > MOST_K:
                break
            hopeless = effective / proposals < LEAST_DRAWS / _MOST_DRAWS / 2
            if attempt and (hopeless or (enough and proposals >= most)):
                break
            with np.errstate(divide="ignore"):
                refitted = proposal.refitted(latest.x, np.log(latest.point_weights))
            # The mass of the expansion, by which draws are shared out, is still the same.
            # Far out an expansion fails, so a model that needs more rounds gets shorter tails.
            proposal = replace(refitted, log_mass=proposal.log_mass, dof=8.0)
            if wide and not local and not hopeless:
                proposal = self._localised(proposal)
            else:
                proposals = int(
                    min(proposals * max(1.3 * needed / effective, 1 + attempt / 2), most)
                )
                count *= 1 if enough else 2
        accuracy = Accuracy(
            len(latest.x), points, len(latest.weights), effective, latest.pareto_k, attempt > 0
        )
        if widening > too_wide:
            raise Inaccurate("Laplace's approximation misses the tails of the scales here.")
        if (
            effective < LEAST_DRAWS
            or latest.pareto_k > MOST_K
            or (points < LEAST_POINTS and count > 1)
        ):
            raise Inaccurate(f"Laplace's approximation is too rough here, with {accuracy!r}.")
        # Systematic resampling keeps each pair of opposite draws, if their weights are equal.
        marks = (np.arange(draws) + self.rng.random()) / draws
        chosen = np.searchsorted(latest.weights.cumsum()[:-1], self.rng.permutation(marks))
        values = self.model.from_point(latest.logs[latest.owners[chosen]])
        return latest.theta[chosen], values, accuracy

    def _localised(self, proposal: Proposal) -> Proposal:
        """Add expansions at values of the scales all over the proposal, and widen that."""
        proposal = replace(proposal, root=1.15 * proposal.root)
        x = proposal.center + 1.3 * (proposal.points(_REGIONS, self.rng)[0] - proposal.center)
        for center, logs, jacobian in zip(x, *proposal.logs(x), strict=True):
            at = self.expansion.given(values := self.model.from_point(logs))
            for _ in range(3):
                if sound := np.isfinite(at.log_evidence + jacobian).all():
                    at = Expansion(self.model, Anchor(at.mean[0], values, at.posteriors)).given(
                        values
                    )
            # One that has run away from the first expansion has not converged.
            if sound and abs(at.log_evidence - self.expansion.given(values).log_evidence) < 10:
                self.expansions.append(at.expansion)
                self.centers = np.vstack([self.centers, center])
        return proposal

    def _first_proposal(self) -> Proposal:
        """From the curvature at the mode."""
        model, step = self.model, 0.02
        own, mode = model.family.parameters, model.to_point(self.best.values)
        rooted = [
            np.full(h.shape, h.name not in own and not isinstance(h.prior, Beta))
            for h in model.learned
        ]
        d = len(mode)
        # Scales have long tails, unless the data are so many that few points are affordable.
        # Under Student-t or varying noise, the expansion is no guide that far out in σε.
        near = self.count < 2 * _FEWEST_POINTS or (self.weighs and model.family.has_noise)
        dof = 8.0 if near else 3.0
        proposal = Proposal(mode, np.hstack([[], *rooted]) > 0, np.zeros(d), np.eye(d), 0.0, dof)
        heights = self._log_marginal(proposal, step * stencil(d), self.expansion)[0]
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

    def _log_marginal(
        self, proposal: Proposal, x: np.ndarray, expansion: Expansion
    ) -> tuple[np.ndarray, Approximation]:
        """The log density of x under the expansion, and the last batch's approximation."""
        logs, heights = proposal.logs(x)
        for batch in expansion.batches(len(x)):
            values = self.model.from_point(logs[batch])
            at = expansion.given(values, len(logs[batch]))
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
        logs, log_shares, carried = proposal.logs(x)[0], np.empty(count), self.rng.random()
        gaps = (x[:, None] - self.centers) @ np.linalg.inv(proposal.root).T
        nearest, parts = np.vecdot(gaps, gaps).argmin(axis=1), []
        for k, expansion in enumerate(self.expansions):
            points = np.flatnonzero(nearest == k)
            batches = [points[run] for run in expansion.batches(len(points))]
            marginal = partial(self._log_marginal, proposal, expansion=expansion)
            found = thread_map(marginal, (x[it] for it in batches), worthwhile=len(batches) > 4)
            for batch, (heights, at) in zip(tracked(batches, "Scales: batch"), found, strict=True):
                log_shares[batch] = heights - density[batch] - proposal.log_mass
                shares = np.exp(log_shares[batch].clip(max=2)).clip(floor) * np.isfinite(heights)
                ends = carried + np.append(0, usual * shares.cumsum())
                pairs, carried = np.diff(np.floor(ends)).astype(int), ends[-1] % 1
                if pairs.any():
                    logs_and_weights = logs[batch], log_shares[batch] - np.log(shares + 1e-300)
                    for own, *rest in self._pairs(at, pairs, *logs_and_weights, heavy=floor > 0):
                        parts.append((batch[own], *rest))
        if not parts:
            raise Inaccurate("The posterior of the scales lies far from their mode.")
        at_point, theta, weights, rough = map(np.concatenate, zip(*parts, strict=True))
        if self.weighs:
            weights += self._log_ratios(theta, logs[at_point], rough)
        return _Round(x, logs, at_point, theta, weights, log_shares)

    def _pairs(
        self,
        at: Approximation,
        pairs: np.ndarray,
        logs: np.ndarray,
        log_weights: np.ndarray,
        *,
        heavy: bool,
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each sign: the draws' points, θ, log weights, and approximate log-likelihood."""
        model, own = self.model, np.repeat(np.arange(len(pairs)), pairs)
        exact = self.exact_part
        white, log_ratios = _white(self.rng, len(own), at.mean.shape[1] - exact, heavy)
        white = np.hstack([self.rng.standard_normal((len(own), exact)), white]) if exact else white
        spread = at.deviations(white, np.arange(pairs.max()) < pairs[:, None])
        values = model.from_point(logs[own])
        for sign in (1, -1):
            theta, rough = at.mean[own] + sign * spread, np.zeros(len(own))
            theta[:, :exact] = at.expansion.anchor.theta[:exact]
            if self.weighs:
                rough += at.expansion.log_likelihood(theta, values)
            if exact:
                with np.errstate(all="ignore"):
                    rough += at.posteriors[0].log_evidence[own] - given_noise.redraw(
                        model, theta, values, sign * white
                    )
            yield own, theta, log_weights[own] + log_ratios, rough

    def _log_ratios(
        self, theta: np.ndarray, logs: np.ndarray, rough: np.ndarray
    ) -> np.ndarray | float:
        """The log of the true likelihood over the `rough` one of the expansions."""

        def at(draws: np.ndarray | slice) -> np.ndarray:
            values = self.model.from_point(logs[draws])
            ratios = self.model.total(_log_likelihood, (theta[draws], values)) - rough[draws]
            return np.where(np.isfinite(ratios), ratios, -1e300)

        long = self.model.design.n * len(theta) > _LONG
        if long and at(self.rng.choice(len(theta), _PROBES, replace=False)).std() < _NEGLIGIBLE:
            return 0.0
        if self.model.stream and self.model.design.n * len(theta) > _MOST_STREAMED:
            require_gaussian(self.best)
            return 0.0
        return at(slice(None))


def _white(
    rng: np.random.Generator, count: int, size: int, heavy: bool
) -> tuple[np.ndarray, np.ndarray | float]:
    """Standard normal vectors, or if `heavy` multivariate t ones with their log weights."""
    white, dof = rng.standard_normal((count, size)), 5.0 + 3 * size
    if not heavy:
        return white, 0.0
    white *= np.sqrt(dof / rng.chisquare(dof, (count, 1)))
    squares = np.vecdot(white, white)
    peak = math.lgamma((dof + size) / 2) - math.lgamma(dof / 2) - size / 2 * math.log(dof / 2)
    return white, (dof + size) / 2 * np.log1p(squares / dof) - squares / 2 - peak


def _log_likelihood(
    model: Model, data: Observations, draws: tuple[np.ndarray, Values]
) -> np.ndarray:
    theta, values = np.asfortranarray(draws[0]), draws[1]

    def total(rows: slice) -> np.ndarray:
        some = data[rows]
        with np.errstate(all="ignore"):
            at = model.given(some, model.etas(some, theta), values)
            return at.log_density(some.y[:, None]).sum(axis=0)

    blocks = list(row_blocks(len(data), len(theta), cells=1 << 16, least=16))
    return sum(thread_map(total, blocks, worthwhile=len(blocks) > 8), np.zeros(len(theta)))
