"""The posterior of the two scales: its nodes, marginals, mode and draws."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from bayesreg.design.rows import row_blocks
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.engines.exact.quadrature import DEPTH, Grid, Marginal, even, gauss_rule
from bayesreg.linear.peaks import peak


@dataclass(frozen=True)
class Nodes:
    """A quadrature rule for the scales: J penalties, each with L values of σε².

    With finite `dof`, σε is integrated out: L is 1, and σε² given the penalty is
    `variance`·dof/χ²(dof). `log_weights` and `variance` are (J, L).
    """

    penalties: np.ndarray
    variance: np.ndarray
    log_weights: np.ndarray
    dof: float

    @cached_property
    def weights(self) -> np.ndarray:
        """(J·L,), summing to 1."""
        weights = np.exp(self.log_weights - self.log_weights.max()).ravel()
        return weights / weights.sum()

    @cached_property
    def log_shares(self) -> np.ndarray:
        """(J·L, 1) the log of `weights`, which keeps those that underflow."""
        column = self.log_weights.reshape(-1, 1) - self.log_weights.max()
        return column - np.log(np.exp(column).sum())


@dataclass(frozen=True, eq=False)
class ScalePosterior:
    model: ScaleModel

    @cached_property
    def grid(self) -> Grid:
        """The density of u, if that is free."""
        return self.model.ratio_grid()

    @cached_property
    def log_integral(self) -> float:
        if self.model.fixed_ratio is None:
            return float(self.grid.log_integral[0])
        return self.model.log_integral()

    @cached_property
    def log_ratio(self) -> Marginal:
        if self.model.fixed_ratio is not None:
            return Marginal(np.array([self.model.fixed_ratio]), np.ones(1))
        u, (low, high) = self.grid.nodes[0], self.grid.window()
        inside = (low <= u) & (u <= high)
        return Marginal(u[inside], self.grid.weights[0, inside])

    @cached_property
    def nodes(self) -> Nodes:
        """The fewest nodes that integrate smooth functions of the scales."""
        return self.nodes_at(self.sparse_ratios)

    @cached_property
    def sparse_ratios(self) -> np.ndarray:
        u = self.log_ratio.nodes
        if len(u) == 1:
            return u
        # However smooth the density, a CDF given u is analytic only within π/4 of the real line.
        count = max(self.grid.fewest_nodes().shape[1], int((u[-1] - u[0]) / 0.25) + 2)
        return np.linspace(u[0], u[-1], count)

    def nodes_at(self, u: np.ndarray) -> Nodes:
        """Nodes at any values of u, weighted by the density there."""
        model = self.model
        if model.determined or model.conjugate:
            log_weights = model.log_ratio_density(u)[:, None]
            if model.determined:
                return Nodes(
                    np.exp(2 * u), np.exp(2 * model.noise_at(u))[:, None], log_weights, np.inf
                )
            m, Q = model.likelihood.m, model.likelihood.rss0 + model.terms(u).shrinkage
            return Nodes(np.exp(2 * u), Q[:, None] / m, log_weights, m)
        terms = model.terms(u)
        t = model.noise_grid(u, terms).fewest_nodes()
        log_weights = model.log_joint(u, terms, t) + np.log(t[:, -1:] - t[:, :1] + 1e-300)
        return Nodes(np.exp(2 * u), np.exp(2 * t), np.maximum(log_weights, -1e300), np.inf)

    def gauss_nodes(self, size: int) -> Nodes:
        """`size` nodes for each free scale, placed to match the posterior's moments."""
        u, weights = self.log_ratio.nodes, self.log_ratio.weights
        if len(u) > 1:
            # Means are linear in the shrinkage factors, and SDs in their roots. A rule for the
            # 0.4th power of a typical factor needs the fewest nodes, from strong signals to none.
            spectrum, typical = self.model.spectrum, np.exp(2 * u[[weights.argmax()]])
            sensitivity = (spectrum.complement(typical) * spectrum.shrinkage(typical))[
                0, : spectrum.r
            ]
            log_s = np.average(np.log(spectrum.s), weights=sensitivity)
            root, weights = gauss_rule(expit(2 * (log_s - u)) ** 0.4, weights, size)
            u = (log_s - logit(root**2.5) / 2).clip(u[0], u[-1])
        nodes = self.nodes_at(u)
        variance, given = nodes.variance, np.ones((len(u), 1))
        if variance.shape[1] > size:
            inner = Grid(np.log(variance), nodes.log_weights)
            rules = np.array(
                [gauss_rule(*row, size) for row in zip(inner.nodes, inner.weights, strict=True)]
            )
            variance, given = np.exp(rules[:, 0]), rules[:, 1]
        elif variance.shape[1] > 1:
            given = Grid(variance, nodes.log_weights).weights
        return Nodes(
            nodes.penalties, variance, np.log(weights[:, None] * given + 1e-300), nodes.dof
        )

    @cached_property
    def log_scales(self) -> tuple[Marginal, Marginal]:
        """The marginals of log σε and of log σw."""
        model, ratio = self.model, self.log_ratio
        u = ratio.nodes
        if model.fixed_eps is not None:
            point = Marginal(np.array([model.fixed_eps]), np.ones(1))
            return point, Marginal(model.fixed_eps - u[::-1], ratio.weights[::-1])
        if model.fixed_w is not None:
            point = Marginal(np.array([model.fixed_w]), np.ones(1))
            return Marginal(u + model.fixed_w, ratio.weights), point
        if len(u) == 1:
            grid = model.noise_grid(u, model.terms(u))
            return Marginal(grid.nodes[0], grid.weights[0]), Marginal(
                grid.nodes[0] - u, grid.weights[0]
            )
        return self._on_lattice()

    def _on_lattice(self) -> tuple[Marginal, Marginal]:
        """With one step for u and t, t − u falls on the lattice too, and marginals are sums."""
        model, coarse = self.model, self.log_ratio.nodes
        low, high, step = self._noise_windows(coarse)
        step = min(step, coarse[1] - coarse[0])
        u = np.arange(coarse[0], coarse[-1] + step, step)
        first = (np.interp(u, coarse, low) // step).astype(int)
        width = int(np.max(high - low) / step) + 3
        starts = first, first - np.arange(len(u))
        masses = [np.zeros(np.ptp(start) + width) for start in starts]
        for rows in row_blocks(len(u), max(width, model.spectrum.r)):
            t = (first[rows, None] + np.arange(width)) * step
            density = model.log_joint(u[rows], model.terms(u[rows]), t) - self.log_integral
            density = np.exp(density).ravel()
            for start, mass in zip(starts, masses, strict=True):
                cells = (start[rows, None] - start.min() + np.arange(width)).ravel()
                mass += np.bincount(cells, density, len(mass))
        eps, w = (
            Marginal((start.min() + np.arange(len(mass))) * step - shift, mass / mass.sum())
            for start, mass, shift in zip(starts, masses, (0.0, u[0]), strict=True)
        )
        return eps, w

    def _noise_windows(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """For each u, the range of t that holds its mass; and a step fine enough for all."""
        model, terms = self.model, self.model.terms(u)
        if not model.conjugate:
            grid = model.noise_grid(u, terms)
            t = grid.fewest_nodes()
            steps = (t[:, 1] - t[:, 0])[grid.log_integral > grid.log_integral.max() - DEPTH / 2]
            return t[:, 0], t[:, -1], float(steps.min()) / 2
        m = model.likelihood.m
        middle, fall = np.log((model.likelihood.rss0 + terms.shrinkage) / m) / 2, DEPTH / m
        left = math.log(1 + 2 * fall + 2 * math.sqrt(fall)) / 2
        return middle - left, middle + math.sqrt(fall) + fall, min(0.44 / math.sqrt(2 * m), 0.1)

    def moment(self, marginal: Marginal, power: int, of_eps: int, of_ratio: int) -> float:
        """E[x^power], where log x = of_eps·t + of_ratio·u has the marginal `marginal`."""
        tilt_eps, tilt_ratio = power * of_eps, power * of_ratio
        if not self.model.finite(lambda dt, dw: tilt_eps * dt + tilt_ratio * (dt - dw)):
            return math.inf
        with np.errstate(over="ignore"):
            terms = marginal.weights * np.exp(power * marginal.nodes)
            (reach,) = np.nonzero(marginal.weights > 1e-15)
            if len(terms) == 1 or terms[reach[-1]] < 1e-11 * terms.sum():
                return float(terms.sum())
            # The tail counts for more in this moment than in the posterior: it needs its own grid.
            return float(np.exp(self.model.log_integral(tilt_eps, tilt_ratio) - self.log_integral))

    @cached_property
    def mode(self) -> tuple[float, float]:
        """The penalty and σε at which the density of the free log scales is highest."""
        model, u = self.model, self.log_ratio.nodes
        if len(u) > 1:
            u = self.grid.nodes[0]
            heights = self.grid.log_density[0]
            if not (model.conjugate or model.determined):
                heights = peak(model.noise_grid(u, model.terms(u)).log_density)[1]
            u = np.interp(peak(heights[None])[0], np.arange(len(u)), u)
        if model.conjugate or model.determined:
            return math.exp(2 * u[0]), math.sqrt(self.nodes_at(u).variance[0, 0])
        grid = model.noise_grid(u, model.terms(u))
        return math.exp(2 * u[0]), math.exp(
            grid.nodes[0, 0] + (peak(grid.log_density)[0] * grid.step)[0]
        )

    def separate_modes(self) -> list[float]:
        """λ at each mode that holds some mass and is set off from the next by a clear valley."""
        u, w = self.log_ratio.nodes, self.log_ratio.weights
        highest_left, highest_right = np.maximum.accumulate(w), np.maximum.accumulate(w[::-1])[::-1]
        (valleys,) = np.nonzero(2 * w < np.minimum(highest_left, highest_right))
        parts = np.split(np.arange(len(u)), valleys)
        return [
            math.exp(u[part[w[part].argmax()]])
            for part in parts
            if len(part) > 1 and w[part].sum() > 1e-3
        ]

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent draws of u and t."""
        model, u = self.model, self.log_ratio.quantile(rng.random(count))
        if model.determined:
            return u, model.noise_at(u)
        if model.conjugate:
            Q = model.likelihood.rss0 + model.terms(u).shrinkage
            return u, np.log(Q / rng.chisquare(model.likelihood.m, count)) / 2
        if model.fixed_ratio is not None:
            return u, self.log_scales[0].quantile(rng.random(count))
        coarse, t = self.log_ratio.nodes, np.empty(count)
        low, high, step = self._noise_windows(coarse)
        cells = min(int(8 * np.max(high - low) / step), 4096)
        for rows in row_blocks(count, cells):
            at = u[rows]
            nodes = even(np.interp(at, coarse, low), np.interp(at, coarse, high), cells)
            grid = Grid(nodes, np.maximum(model.log_joint(at, model.terms(at), nodes), -1e300))
            cell = (grid.weights.cumsum(axis=1) < rng.random((len(at), 1))).sum(axis=1)
            t[rows] = nodes[:, 0] + (cell + rng.random(len(at)) - 0.5) * grid.step
        return u, t
