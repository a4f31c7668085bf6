"""Coordinates ξ in which the coefficients are about standard normal, whatever the scales.

Each coefficient is its conditional mean plus its conditional SD times ξ. That removes the funnel
between weights and scales for weak and strong data alike. It is a change of variables and no more:
a poor choice slows the sampler but leaves the posterior as it is.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.compile import SharedVariable

from bayesreg.blocks import GroupedBlock, Hold
from bayesreg.builders.data import Tensor
from bayesreg.distributions import Beta, Normal
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.families import Gaussian
from bayesreg.model.model import Model

# Beyond this many weights a Cholesky factor at every gradient costs more than it saves.
MOST_COUPLED = 200


class Coordinates(Transform):
    """A map from ξ to coefficients that depends on two tensors, the variable's parameters."""

    name = "white"

    def place(self, xi: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients and the log of the Jacobian determinant."""
        raise NotImplementedError

    def standardize(self, value: Tensor, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def held(self) -> dict[str, Tensor]:
        """Its shared variables, which PyMC lets it see only as further parameters."""
        return {name: it for name, it in vars(self).items() if isinstance(it, SharedVariable)}

    def bound(self, parameters: Sequence[Tensor]) -> Self:
        twin = copy(self)
        for name, value in zip(self.held, parameters[2:], strict=False):
            setattr(twin, name, value)
        return twin

    # PyMC passes the inputs of a `CustomDist`: its size, its parameters and its generators.
    def forward(self, value: Tensor, size: Tensor, *given: Tensor) -> Tensor:
        return self.bound(given).standardize(value, *given[:2])

    def backward(self, value: Tensor, size: Tensor, *given: Tensor) -> Tensor:
        return self.bound(given).place(value, *given[:2])[0]

    def log_jac_det(self, value: Tensor, size: Tensor, *given: Tensor) -> Tensor:
        return self.bound(given).place(value, *given[:2])[1]


@dataclass(eq=False)
class Shifted(Coordinates):
    """center + spread·(mixing ξ), for unshrunk coefficients. `mixing` is upper triangular."""

    mixing: Tensor = None

    def place(self, xi: Tensor, center: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        if self.mixing is None:
            return center + spread * xi, pt.log(spread).sum()
        log_det = pt.log(spread * pt.abs(pt.diagonal(self.mixing))).sum()
        return center + spread * (self.mixing @ xi), log_det

    def standardize(self, value: Tensor, center: Tensor, spread: Tensor) -> Tensor:
        xi = (value - center) / spread
        return xi if self.mixing is None else pt.linalg.solve_triangular(self.mixing, xi)


@dataclass(eq=False)
class Rotated(Coordinates):
    """For weights that share one prior SD: along the principal directions they are independent.

    If `wide`, the data see only some directions and the others keep the prior's SD.
    """

    s: Tensor
    z: Tensor
    V: Tensor
    wide: bool

    def _moments(self, sd: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        variance = 1 / ((self.s / noise) ** 2 + 1 / sd**2)
        return variance * self.s * self.z / noise**2, pt.sqrt(variance)

    def place(self, xi: Tensor, sd: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self._moments(sd, noise)
        log_det = pt.log(spread).sum()
        if self.wide:
            log_det += (xi.size - self.s.size) * pt.log(sd).sum()
            return sd * xi + self.V @ (mean + (spread - sd) * (xi @ self.V)), log_det
        return self.V @ (mean + spread * xi), log_det

    def standardize(self, value: Tensor, sd: Tensor, noise: Tensor) -> Tensor:
        mean, spread = self._moments(sd, noise)
        along = value @ self.V
        xi = (along - mean) / spread
        return value / sd + self.V @ (xi - along / sd) if self.wide else xi


class Pooled(Rotated):
    """For weights whose several prior SDs matter little beside the data: as if they were one."""

    def _moments(self, sd: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return super()._moments(sd.mean(), noise)


@dataclass(eq=False)
class Coupled(Coordinates):
    """For weights with prior SDs of their own: a Cholesky factor of the conditional precision."""

    gram: Tensor
    slopes: Tensor

    def _moments(self, sd: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        ratio = sd / noise
        factor = pt.linalg.cholesky(pt.eye(ratio.size) + pt.outer(ratio, ratio) * self.gram)
        return pt.linalg.solve_triangular(factor, ratio * self.slopes / noise, lower=True), factor

    def place(self, xi: Tensor, sd: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        shift, factor = self._moments(sd, noise)
        w = sd * pt.linalg.solve_triangular(factor.T, shift + xi)
        return w, pt.log(sd / pt.diagonal(factor)).sum()

    def standardize(self, value: Tensor, sd: Tensor, noise: Tensor) -> Tensor:
        shift, factor = self._moments(sd, noise)
        return factor.T @ (value / sd) - shift


@dataclass(eq=False)
class Separate(Coordinates):
    """Each weight scaled as if it were alone: the cheap stand-in for `Coupled`."""

    information: Tensor

    def _spread(self, sd: Tensor, noise: Tensor) -> Tensor:
        return (self.information / noise**2 + 1 / sd**2) ** -0.5

    def place(self, xi: Tensor, sd: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        return self._spread(sd, noise) * xi, pt.log(self._spread(sd, noise)).sum()

    def standardize(self, value: Tensor, sd: Tensor, noise: Tensor) -> Tensor:
        return value / self._spread(sd, noise)


@dataclass(eq=False)
class ByLevel(Coordinates):
    """For a group term: each level's effects over Λ, scaled as in `Separate`."""

    information: Tensor

    def _spread(self, factor: Tensor) -> Tensor:
        return (1 + self.information @ factor**2) ** -0.5

    def place(self, xi: Tensor, factor: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        spread = self._spread(factor)
        return spread * xi @ factor.T, pt.log(spread * pt.diagonal(factor))

    def standardize(self, value: Tensor, factor: Tensor, noise: Tensor) -> Tensor:
        return pt.linalg.solve_triangular(factor, value.T, lower=True).T / self._spread(factor)


def data_outweigh_prior(model: Model, quadratic: Quadratic) -> bool:
    """Whether many grouped weights have priors wider than their errors, at any plausible scales.

    That holds if no group's σw can be as small as the largest least-squares error in any direction.
    """
    if not isinstance(block := model.mean.plain, GroupedBlock):
        return False
    sizes, q, usual = (
        np.bincount(block.groups),
        block.size,
        block.hyperparameters[0].prior == Beta(1, 1),
    )
    if not usual or model.family != Gaussian() or q - sizes.max() < 32 or quadratic.m < 2 * q:
        return False
    U, s, V = quadratic.spectrum
    if not s[-1] > 1e-8 * s[0]:
        return False
    w = V @ (quadratic.z @ U / s)
    error = quadratic.rss0 / (quadratic.m - q) / s[-1] ** 2
    excess = np.maximum(np.bincount(block.groups, w * w) / (2 * error * sizes), 1)
    # The log of how much likelier each group's best σw is than that one.
    return bool(np.min(sizes * (excess - 1 - np.log(excess)) / 2) > 10)


def shrunk_coordinates(model: Model, quadratic: Quadratic, hold: Hold) -> Coordinates:
    root = quadratic.root
    shared = not any(h.dim for h in model.learned)
    if shared or data_outweigh_prior(model, quadratic):
        U, s, V = quadratic.spectrum
        kind = Rotated if shared else Pooled
        return kind(hold(s), hold(quadratic.z @ U), hold(V), len(s) < len(V))
    if root.shape[1] <= MOST_COUPLED:
        return Coupled(hold(root.T @ root), hold(quadratic.z @ root))
    # Only as many weights as there are rows can be pinned down by the data.
    seen = (root.shape[0] / root.shape[1]) ** 2
    return Separate(hold(seen * (root**2).sum(axis=0)))


def free_coordinates(
    model: Model, quadratic: Quadratic, shrunk: Tensor | None, hold: Hold
) -> tuple[Shifted, Tensor]:
    """The map for the unpenalised weights, and their mean given the shrunk ones."""
    rows = slice(int(model.design.intercept), None)
    inverse = np.triu(np.linalg.inv(quadratic.flat[rows, rows]))
    center = hold(inverse @ quadratic.target[rows])
    if shrunk is not None:
        center = center - hold(inverse @ quadratic.cross[rows]) @ shrunk
    return Shifted(hold(inverse)), center


def intercept_moments(
    quadratic: Quadratic, prior: Normal | None, weights: list[Tensor], noise: Tensor, hold: Hold
) -> tuple[Tensor, Tensor]:
    """Mean and SD of the intercept, given `weights`: the free ones and the shrunk ones, if any."""
    pivot = quadratic.flat[0, 0]
    center = hold(quadratic.target[0] / pivot)
    if weights:
        means = np.concatenate([quadratic.flat[0, 1:], quadratic.cross[0]]) / pivot
        center = center - hold(means) @ pt.concatenate(weights)
    spread = noise / hold(abs(pivot))
    if prior is None:
        return center, spread
    share = 1 / (1 + (spread / hold(prior.sigma)) ** 2)
    return share * center + (1 - share) * hold(prior.mu), spread * pt.sqrt(share)
