"""The posterior of the two scales: its nodes, marginals, mode and draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from bayesreg.design.rows import row_blocks
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.engines.exact.quadrature import DEPTH, Grid, gauss_rule, quantiles
from bayesreg.linear.interpolation import peak


@dataclass(frozen=True)
class Marginal:
    """A distribution, as weights that sum to 1 on even nodes. With one node it is a point."""

    nodes: np.ndarray
    weights: np.ndarray

    @staticmethod
    def point(value: float) -> Marginal:
        return Marginal(np.array([value]), np.ones(1))

    def quantile(self, probabilities: np.ndarray) -> np.ndarray:
        if len(self.nodes) == 1:
            return np.full(len(probabilities), self.nodes[0])
        return quantiles(self.nodes[None], self.weights[None], probabilities)[0]


class Nodes:
    """A quadrature rule for the scales: J values of u, each with L values of σε².

    `variance` and `log_weights` are given as (J, L) and kept as columns (J·L, 1). With finite
    `dof`, σε is integrated out: L is 1, and σε² given u is `variance`·dof/χ²(dof).
    """

    def __init__(
        self, u: np.ndarray, variance: np.ndarray, log_weights: np.ndarray, dof: float
    ) -> None:
        self.u, self.penalties, self.dof = u, np.exp(2 * u), dof
        self.variance = variance.reshape(-1, 1)
        self.log_weights = log_softmax(log_weights.reshape(-1, 1))
        self.weights = np.exp(self.log_weights[:, 0])

    def repeat(self, rows: np.ndarray) -> np.ndarray:
        """From a row for each u to a row for each node."""
        count = len(self.weights) // len(self.u)
        return rows.repeat(count, axis=0) if count > 1 else rows


@dataclass(frozen=True, eq=False)
class ScalePosterior:
    model: ScaleModel

    @cached_property
    def grid(self) -> Grid:
        """The density of u, if that is free."""
        return self.model.ratio_grid()

    @cached_property
    def log_integral(self) -> float:
        free = self.model.fixed_ratio is None
        return self.grid.log_integral.item() if free else self.model.log_integral()

    @cached_property
    def log_ratio(self) -> Marginal:
        if self.model.fixed_ratio is not None:
            return Marginal.point(self.model.fixed_ratio)
        u, (low, high) = self.grid.nodes[0], self.grid.window()
        inside = (low <= u) & (u <= high)
        return Marginal(u[inside], self.grid.weights[0, inside])

    @cached_property
    def nodes(self) -> Nodes:
        """The fewest nodes that integrate smooth functions of the scales."""
        if len(u := self.log_ratio.nodes) > 1:
            # However smooth the density, a CDF given u is analytic only within π/4 of real u.
            count = max(self.grid.fewest_nodes().shape[1], int((u[-1] - u[0]) / 0.25) + 2)
            u = np.linspace(u[0], u[-1], count)
        return self.nodes_at(u)

    def nodes_at(self, u: np.ndarray) -> Nodes:
        """Nodes at any values of u, weighted by the density there."""
        model, terms, m = self.model, self.model.terms(u), self.model.likelihood.m
        if model.conjugate:
            return Nodes(u, terms.Q / m, model.log_ratio_density(terms), m)
        if model.determined:
            return Nodes(u, np.exp(2 * model.noise_at(u)), model.log_ratio_density(terms), np.inf)
        t = model.noise_grid(terms).fewest_nodes()
        log_weights = model.log_joint(terms, t) + np.log(t[:, -1:] - t[:, :1] + 1e-300)
        return Nodes(u, np.exp(2 * t), np.maximum(log_weights, -1e300), np.inf)

    @cached_property
    def gauss_nodes(self) -> Callable[[int], Nodes]:
        """So many nodes for each free scale, placed to match the posterior's moments."""
        return cache(self._gauss_nodes)

    def _gauss_nodes(self, size: int) -> Nodes:
        u, weights, s = self.log_ratio.nodes, self.log_ratio.weights, self.model.spectrum.s
        if len(u) > 1:
            # Means are linear in the shrinkage factors, and SDs in their roots. A rule for the
            # 0.4th power of a typical factor needs the fewest nodes, from strong signals to none.
            sensitivity = (s / (s**2 + np.exp(2 * u[weights.argmax()]))) ** 2
            log_s = np.average(np.log(s), weights=sensitivity)
            root, weights = gauss_rule(expit(2 * (log_s - u)) ** 0.4, weights, size)
            u = (log_s - logit(root**2.5) / 2).clip(u[0], u[-1])
        nodes = self.nodes_at(u)
        log_variance = np.log(nodes.variance).reshape(len(u), -1)
        given_u = softmax(nodes.log_weights.reshape(len(u), -1), axis=1)
        if given_u.shape[1] > size:
            rules = [gauss_rule(*row, size) for row in zip(log_variance, given_u, strict=True)]
            log_variance, given_u = np.stack(rules, axis=1)
        log_weights = np.log(weights[:, None] * given_u + 1e-300)
        return Nodes(u, np.exp(log_variance), log_weights, nodes.dof)

    @cached_property
    def log_scales(self) -> tuple[Marginal, Marginal]:
        """The marginals of log σε and of log σw."""
        model, u, weights = self.model, self.log_ratio.nodes, self.log_ratio.weights
        if (t := model.fixed_eps) is not None:
            return Marginal.point(t), Marginal(t - u[::-1], weights[::-1])
        if model.fixed_w is not None:
            return Marginal(u + model.fixed_w, weights), Marginal.point(model.fixed_w)
        if len(u) == 1:
            grid = model.noise_grid(model.terms(u))
            noise = Marginal(grid.nodes[0], grid.weights[0])
            return noise, Marginal(noise.nodes - u, noise.weights)
        return self._on_lattice()

    def _on_lattice(self) -> tuple[Marginal, Marginal]:
        """With one step for u and t, t − u falls on the lattice too, and marginals are sums."""
        model, coarse = self.model, self.log_ratio.nodes
        low, high, step = self._noise_windows(coarse)
        step = min(step, coarse[1] - coarse[0])
        u = np.arange(coarse[0], coarse[-1] + step, step)
        first = (np.interp(u, coarse, low) // step).astype(int)
        across = np.arange(int(np.max(high - low) / step) + 3)
        starts = first, first - np.arange(len(u))
        masses = [np.zeros(np.ptp(start) + len(across)) for start in starts]
        for rows in row_blocks(len(u), max(len(across), model.spectrum.r)):
            t = (first[rows, None] + across) * step
            density = np.exp(model.log_joint(model.terms(u[rows]), t) - self.log_integral).ravel()
            for start, mass in zip(starts, masses, strict=True):
                cells = start[rows, None] - start.min() + across
                mass += np.bincount(cells.ravel(), density, len(mass))
        eps, w = (
            Marginal((start.min() + np.arange(len(mass))) * step - shift, mass / mass.sum())
            for start, mass, shift in zip(starts, masses, (0.0, u[0]), strict=True)
        )
        return eps, w

    def _noise_windows(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """For each u, the range of t that holds its mass; and a step fine enough for all."""
        terms, m = self.model.terms(u), self.model.likelihood.m
        if not self.model.conjugate:
            grid = self.model.noise_grid(terms)
            t = grid.fewest_nodes()
            steps = (t[:, 1] - t[:, 0])[grid.log_integral > grid.log_integral.max() - DEPTH / 2]
            return t[:, 0], t[:, -1], float(steps.min()) / 2
        middle, fall = np.log(terms.Q / m) / 2, DEPTH / m
        left = math.log(1 + 2 * fall + 2 * math.sqrt(fall)) / 2
        return middle - left, middle + math.sqrt(fall) + fall, min(0.44 / math.sqrt(2 * m), 0.1)

    def moment(self, marginal: Marginal, power: int, of_eps: int, of_ratio: int) -> float:
        """E[x^power], where log x = of_eps·t + of_ratio·u has the marginal `marginal`."""
        tilt_eps, tilt_ratio = power * of_eps, power * of_ratio
        if not self.model.finite(lambda dt, dw: tilt_eps * dt + tilt_ratio * (dt - dw)):
            return math.inf
        with np.errstate(over="ignore"):
            terms = marginal.weights * np.exp(power * marginal.nodes)
            if len(terms) == 1 or terms[marginal.weights > 1e-15][-1] < 1e-11 * terms.sum():
                return float(terms.sum())
            # The tail counts for more in this moment than in the posterior: it needs its own grid.
            return float(np.exp(self.model.log_integral(tilt_eps, tilt_ratio) - self.log_integral))

    @cached_property
    def mode(self) -> tuple[float, float]:
        """The penalty and σε at which the density of the free log scales is highest."""
        model, u = self.model, self.log_ratio.nodes
        closed = model.conjugate or model.determined
        if len(u) > 1:
            u, heights = self.grid.nodes[0], self.grid.log_density[0]
            if not closed:
                heights = peak(model.noise_grid(model.terms(u)).log_density)[1]
            u = u[0] + peak(heights[None])[0].clip(0, len(u) - 1) * self.grid.step
        if closed:
            return math.exp(2 * u[0]), math.sqrt(self.nodes_at(u).variance.item())
        grid = model.noise_grid(model.terms(u))
        t = grid.nodes[0, 0] + peak(grid.log_density)[0] * grid.step
        return math.exp(2 * u[0]), math.exp(t[0])

    def separate_modes(self) -> list[float]:
        """λ at each mode that holds some mass and is set off from the next by a clear valley."""
        u, w = self.log_ratio.nodes, self.log_ratio.weights
        highest_left, highest_right = np.maximum.accumulate(w), np.maximum.accumulate(w[::-1])[::-1]
        (valleys,) = np.nonzero(2 * w < np.minimum(highest_left, highest_right))
        parts = (part for part in np.split(np.arange(len(u)), valleys) if len(part) > 1)
        return [math.exp(u[part[w[part].argmax()]]) for part in parts if w[part].sum() > 1e-3]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws of u and t."""
        model, u = self.model, self.log_ratio.quantile(rng.random(count))
        if model.determined:
            return u, model.noise_at(u)
        if model.conjugate:
            return u, np.log(model.terms(u).Q / rng.chisquare(model.likelihood.m, count)) / 2
        if model.fixed_ratio is not None:
            return u, self.log_scales[0].quantile(rng.random(count))
        grids = (model.noise_grid(model.terms(u[rows])) for rows in row_blocks(count, 256))
        t = [quantiles(it.nodes, it.weights, rng.random((len(it.nodes), 1))) for it in grids]
        return u, np.concatenate(t)[:, 0]
