"""The Laplace engine: importance sampling over the scales, and over the coefficients given them.

The scales are spread evenly under a multivariate t. At each value the coefficients come from the
Gaussian of an `Expansion`, and weights by the true likelihood both remove its error and measure it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from bayesreg.blocks import Values
from bayesreg.design.rows import row_blocks
from bayesreg.distributions import Beta
from bayesreg.engines.laplace.collapsed import can_redraw_mean, redraw_mean
from bayesreg.engines.laplace.expansion import (
    Approximation,
    Expansion,
    differences,
    stencil,
)
from bayesreg.engines.laplace.proposal import Proposal, effective_size, t_log_density
from bayesreg.engines.laplace.skewness import require_gaussian
from bayesreg.engines.psis import smoothed
from bayesreg.errors import Inaccurate
from bayesreg.model.model import Model, Observations
from bayesreg.progress import tracked
from bayesreg.threads import serial_blas, thread_map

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

    @property
    def uneven(self) -> bool:
        """Whether the posterior given the scales is noticeably not Gaussian."""
        return self.rough or self.effective_draws < 0.8 * self.proposals

    def __repr__(self) -> str:
        tail = "" if math.isnan(self.pareto_k) else f", Pareto k {self.pareto_k:.2f}"
        return (
            f"{self.effective_draws:,.0f} effective draws of {self.proposals:,}, at "
            f"{self.effective_points:,.0f} effective values of the scales of {self.points:,}{tail}"
        )


class _Round:
    """Draws of θ, in batches, each at the point `owners` of `x`, with the log of its weight.

    weights: cut at √draws times their mean, so that no one draw can swamp the rest.
    widening: the largest factor by which they change a scale's SD, up or down, from that under
        `log_shares`, the points' log weights by the expansions alone.
    """

    def __init__(
        self,
        x: np.ndarray,
        owners: np.ndarray,
        theta: Sequence[np.ndarray],
        log_weights: np.ndarray,
        log_shares: np.ndarray,
    ) -> None:
        self.x, self.owners, self.theta, self.log_weights = x, owners, theta, log_weights
        weights = special.softmax(log_weights)
        self._even = effective_size(weights) > len(weights) / 2
        weights = np.minimum(weights, len(weights) ** -0.5)
        self.weights = weights / weights.sum()
        self.point_weights = np.bincount(owners, self.weights, len(x))
        pair = self.point_weights, special.softmax(log_shares)
        true, rough = (np.log(it @ (x - it @ x) ** 2 + 1e-300) for it in pair)
        self.widening = math.exp(np.abs(true - rough).max(initial=0) / 2)

    @cached_property
    def pareto_k(self) -> float:
        return math.nan if self._even else smoothed(self.log_weights)[1]


class Sampler:
    """`exact_part` counts the leading coefficients that `redraw_mean` draws."""

    def __init__(self, best: Approximation, rng: np.random.Generator) -> None:
        self.best, self.rng, self.model = best, rng, best.expansion.model
        self.expansions, self.centers = [best.expansion], np.zeros((1, self.model.n_scales))
        self.exact_part = self.model.mean.size if can_redraw_mean(self.model) else 0
        self.weighs = not self.model.is_gaussian

    @serial_blas()
    def run(self, draws: int) -> tuple[np.ndarray, Values, Accuracy]:
        """Equally weighted draws of θ and the scales, along the first axis."""
        affordable = _BUDGET / sum(it.work for it in self.best.expansion.parts)
        count = int(np.clip(affordable, _FEWEST_POINTS, _MOST_POINTS)) if self.model.learned else 1
        proposal, wanted = self._first_proposal(count), max(draws, 4000)
        proposals, most = wanted, max(min(_MOST_DRAWS, _MOST_CELLS / self.best.mean.size), wanted)
        # With the mean exact, few dimensions are left to the weights, which then reach further.
        too_wide = _TOO_WIDE + (0.15 if self.exact_part else 0)
        for attempt in range(_ROUNDS):
            latest = self._round(proposal, count, proposals, heavy=self.weighs and attempt > 0)
            points, effective = map(effective_size, (latest.point_weights, latest.weights))
            enough = points >= min(max(count / 5, LEAST_POINTS), 300) or not self.model.learned
            local, widening = len(self.expansions) > 1, latest.widening if self.weighs else 1.0
            needed = wanted if local else 0.6 * wanted
            wide = widening > (too_wide if local else _WIDE + 0.7 / effective**0.5)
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
                proposal = replace(proposal, root=1.15 * proposal.root)
                self._add_expansions(proposal)
            else:
                growth = max(1.3 * needed / effective, 1 + attempt / 2)
                proposals, count = int(min(proposals * growth, most)), count * (1 if enough else 2)
        k, logs = latest.pareto_k, proposal.logs(latest.x)[0]
        accuracy = Accuracy(len(logs), points, len(latest.weights), effective, k, attempt > 0)
        if widening > too_wide:
            raise Inaccurate("Laplace's approximation misses the tails of the scales here.")
        if effective < LEAST_DRAWS or k > MOST_K or (points < LEAST_POINTS and count > 1):
            raise Inaccurate(f"Laplace's approximation is too rough here, with {accuracy!r}.")
        # Systematic resampling keeps each pair of opposite draws, if their weights are equal.
        marks = (np.arange(draws) + self.rng.random()) / draws
        chosen = np.searchsorted(latest.weights.cumsum()[:-1], self.rng.permutation(marks))
        values = self.model.from_point(logs[latest.owners[chosen]])
        return _take(latest.theta, chosen), values, accuracy

    def _add_expansions(self, proposal: Proposal) -> None:
        """At values of the scales all over the proposal."""
        x = proposal.center + 1.3 * (proposal.points(_REGIONS, self.rng)[0] - proposal.center)
        for center, logs, jacobian in zip(x, *proposal.logs(x), strict=True):
            at = first = self.best.expansion.at(logs)
            for _ in range(3):
                if sound := np.isfinite(at.log_evidence + jacobian).all():
                    at = at.expanded().at(logs)
            # One that has run away from the first expansion has not converged.
            if sound and abs(at.log_evidence - first.log_evidence) < 10:
                self.expansions.append(at.expansion)
                self.centers = np.vstack([self.centers, center])

    def _first_proposal(self, count: int) -> Proposal:
        """From the curvature at the mode, and then from a trial if `count` points allow one."""
        model, step, d, few = self.model, 0.02, self.model.n_scales, count < 2 * _FEWEST_POINTS
        mode, own = model.to_point(self.best.values), model.family.parameters
        rooted = model.by_scale(lambda h: h.name not in own and not isinstance(h.prior, Beta))
        # Scales have long tails, unless the data are so many that few points are affordable.
        # Under Student-t or varying noise, the expansion is no guide that far out in σε.
        dof = 8.0 if few or (self.weighs and model.family.has_noise) else 3.0
        proposal = Proposal(mode, rooted.astype(bool), np.zeros(d), np.eye(d), 0.0, dof)
        heights = self._log_marginal(proposal, self.best.expansion, step * stencil(d))[0]
        if not np.isfinite(heights).all():
            raise Inaccurate("The posterior of the scales has no clear mode.")
        gradient, hessian = differences(heights, d, step)
        curvatures, axes = np.linalg.eigh(-hessian)
        root = axes / np.sqrt(np.maximum(curvatures, np.where(curvatures > 0, 0.25, 1)))
        white = (gradient @ root).clip(-1, 1)
        log_mass = heights[0] + (white @ white + d * math.log(2 * math.pi)) / 2
        log_mass += np.linalg.slogdet(root)[1]
        proposal = replace(proposal, center=root @ white, root=root, log_mass=log_mass)
        if few:
            return proposal
        x, density = proposal.points(count // 4, self.rng)
        heights = self._log_marginal(proposal, self.best.expansion, x)[0]
        return proposal.refitted(x, heights - density)

    def _log_marginal(
        self, proposal: Proposal, expansion: Expansion, x: np.ndarray
    ) -> tuple[np.ndarray, Approximation]:
        """The log density of x under the expansion, and the last batch's approximation."""
        logs, heights = proposal.logs(x)
        for batch in expansion.batches(len(x)):
            at = expansion.at(logs[batch])
            with np.errstate(all="ignore"):
                heights[batch] += at.log_evidence + self.model.log_hyperprior(at.values)
                heights[batch] += sum(h.improper_part(at.values) for h in self.model.learned)
        return np.where(np.isfinite(heights), heights, -np.inf), at

    def _round(self, proposal: Proposal, count: int, proposals: int, *, heavy: bool) -> _Round:
        """Each point gets pairs of opposite draws by its weight.

        With `heavy` tails it gets at least `_FLOOR` times the usual number. The true posterior of
        the scales has longer tails than the expansion's, and only draws that go there can show it.
        """
        (x, density), usual = proposal.points(count, self.rng), proposals / (2 * count)
        logs, log_shares, carried = proposal.logs(x)[0], np.empty(count), self.rng.random()
        distances = (x[:, None] - self.centers) @ np.linalg.inv(proposal.root).T
        nearest, parts = np.vecdot(distances, distances).argmin(axis=1), []
        for k, expansion in enumerate(self.expansions):
            points = np.flatnonzero(nearest == k)
            batches = [points[run] for run in expansion.batches(len(points))]
            marginal = partial(self._log_marginal, proposal, expansion)
            found = thread_map(marginal, (x[it] for it in batches), worthwhile=len(batches) > 4)
            for batch, (heights, at) in zip(tracked(batches, "Scales: batch"), found, strict=True):
                log_shares[batch] = heights - density[batch] - proposal.log_mass
                shares = np.exp(log_shares[batch].clip(max=2)).clip(_FLOOR if heavy else 0)
                shares *= np.isfinite(heights)
                ends = carried + np.append(0, usual * shares.cumsum())
                pairs, carried = np.diff(np.floor(ends)).astype(int), ends[-1] % 1
                if len(owners := np.repeat(batch, pairs)):
                    log_weights = log_shares[owners] - np.log(np.repeat(shares, pairs))
                    for theta, tails, rough in self._pairs(at, pairs, logs[owners], heavy):
                        parts.append((theta, owners, log_weights + tails, rough))
        if not parts:
            raise Inaccurate("The posterior of the scales lies far from their mode.")
        batched, *others = zip(*parts, strict=True)
        owners, log_weights, rough = map(np.concatenate, others)
        if self.weighs:
            log_weights += self._log_ratios(batched, logs[owners], rough)
        return _Round(x, owners, batched, log_weights, log_shares)

    def _pairs(
        self, at: Approximation, pairs: np.ndarray, logs: np.ndarray, heavy: bool
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each sign: θ, the log weights of heavy tails, and the approximate log-likelihood."""
        exact, means = self.exact_part, np.repeat(at.mean, pairs, axis=0)
        count, size = len(means), means.shape[1] - exact
        white, tails, dof = self.rng.standard_normal((count, size)), np.zeros(count), 5 + 3 * size
        if heavy:
            white *= np.sqrt(dof / self.rng.chisquare(dof, (count, 1)))
            tails -= (np.vecdot(white, white) + size * math.log(2 * math.pi)) / 2
            tails -= t_log_density(white, dof)
        if exact:
            white = np.hstack([self.rng.standard_normal((count, exact)), white])
        deviations, values = at.deviations(white, pairs), self.model.from_point(logs)
        for sign, theta in (1, means + deviations), (-1, np.subtract(means, deviations, out=means)):
            theta[:, :exact], rough = at.expansion.anchor.theta[:exact], np.zeros(count)
            if self.weighs:
                rough += at.expansion.log_likelihood(theta, values)
            if exact:
                with np.errstate(all="ignore"):
                    rough += np.repeat(at.posteriors[0].log_evidence, pairs)
                    rough -= redraw_mean(self.model, theta, values, sign * white[:, :exact])
            yield theta, tails, rough

    def _log_ratios(
        self, theta: Sequence[np.ndarray], logs: np.ndarray, rough: np.ndarray
    ) -> np.ndarray | float:
        """The log of the true likelihood over the `rough` one of the expansions."""

        def at(draws: np.ndarray) -> np.ndarray:
            work = _take(theta, draws), self.model.from_point(logs[draws])
            ratios = self.model.total(_log_likelihood, work) - rough[draws]
            return np.where(np.isfinite(ratios), ratios, -1e300)

        cells = self.model.design.n * len(logs)
        if cells > _LONG and at(self.rng.choice(len(logs), _PROBES, False)).std() < _NEGLIGIBLE:
            return 0.0
        if self.model.stream and cells > _MOST_STREAMED:
            require_gaussian(self.best)
            return 0.0
        return at(np.arange(len(logs)))


def _take(batches: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """np.concatenate(batches)[rows], without a copy of all the draws."""
    result = np.empty((len(rows), batches[0].shape[1]))
    for batch in batches:
        inside = (rows >= 0) & (rows < len(batch))
        result[inside], rows = batch[rows[inside]], rows - len(batch)
    return result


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
