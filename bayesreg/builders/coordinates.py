"""Coordinates ξ in which the coefficients are about standard normal, whatever the scales.

Each coefficient is its conditional mean plus its conditional SD times ξ. That removes the funnel
between weights and scales for weak and strong data alike. It is only a change of variables: a poor
choice slows the sampler but leaves the posterior as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesreg.blocks import GroupedBlock, Hold
from bayesreg.builders.data import Tensor
from bayesreg.distributions import Beta
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.families import Gaussian
from bayesreg.model.model import Model

# Beyond this many weights a Cholesky factor at every gradient costs more than it saves.
MOST_COUPLED = 200


@dataclass(eq=False)
class Coordinates(Transform):
    """An affine map from ξ to coefficients.

    PyMC shows a transform only the inputs of its variable: the size, the parameters and the
    generators. So the variable takes the fields as parameters, after its prior SD.
    """

    name = "white"
    spread: Tensor
    shift: Tensor

    def place(self, xi: Tensor) -> Tensor:
        return self.shift + self.spread * xi

    def standardize(self, value: Tensor) -> Tensor:
        return (value - self.shift) / self.spread

    def log_det(self) -> Tensor:
        return pt.log(self.spread).sum()

    @property
    def parameters(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def _at(self, inputs: Sequence[Tensor]) -> Self:
        return type(self)(*inputs[2 : 2 + len(self.parameters)])

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._at(inputs).place(value)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._at(inputs).standardize(value)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._at(inputs).log_det()


@dataclass(eq=False)
class Mixed(Coordinates):
    """mixing·(shift + spread·ξ) along the last axis. The product of `stretch` is |det mixing|."""

    mixing: Tensor
    stretch: Tensor

    def place(self, xi: Tensor) -> Tensor:
        return super().place(xi) @ self.mixing.T

    def standardize(self, value: Tensor) -> Tensor:
        return super().standardize(pt.linalg.solve(self.mixing, value.T).T)

    def log_det(self) -> Tensor:
        return pt.log(self.spread * self.stretch).sum()


@dataclass(eq=False)
class Wide(Coordinates):
    """Shifted and scaled along the orthonormal columns of V. Other directions keep the prior SD."""

    V: Tensor
    sd: Tensor

    def place(self, xi: Tensor) -> Tensor:
        return self.sd * xi + self.V @ (self.shift + (self.spread - self.sd) * (xi @ self.V))

    def standardize(self, value: Tensor) -> Tensor:
        along = value @ self.V
        return value / self.sd + self.V @ (super().standardize(along) - along / self.sd)

    def log_det(self) -> Tensor:
        return super().log_det() + (self.V.shape[0] - self.V.shape[1]) * pt.log(self.sd).sum()


@dataclass(eq=False)
class Coupled(Coordinates):
    """spread·factor⁻ᵀ(shift + ξ), for a lower Cholesky factor of the scaled precision."""

    factor: Tensor

    def place(self, xi: Tensor) -> Tensor:
        return self.spread * pt.linalg.solve_triangular(self.factor.T, self.shift + xi)

    def standardize(self, value: Tensor) -> Tensor:
        return self.factor.T @ (value / self.spread) - self.shift

    def log_det(self) -> Tensor:
        return pt.log(self.spread / pt.diagonal(self.factor)).sum()


@dataclass(frozen=True)
class Separate:
    """Chooses coordinates for each coefficient alone, from its `information` and prior SD.

    The arrays follow θ, and `at` are positions in it. Only unshrunk coefficients are centred.
    """

    center: np.ndarray
    information: np.ndarray
    hold: Hold

    def shrunk(self, at: np.ndarray, sd: Tensor) -> Coordinates:
        """For a group term, `at` is (levels, effects) and `sd` is the factor Λ."""
        information = self.hold(self.information[at].clip(0))
        if at.ndim == 2:
            return Mixed((1 + information @ sd**2) ** -0.5, 0.0, sd, pt.diagonal(sd))
        return Coordinates((information + 1 / sd**2) ** -0.5, 0.0)

    def flat(self, at: np.ndarray, weights: list[Tensor]) -> Coordinates:
        return Coordinates(self.hold(self.information[at] ** -0.5), self.hold(self.center[at]))


@dataclass(frozen=True)
class Whitened:
    """Chooses coordinates for plain columns that are standard normal under `quadratic`.

    `noise` is σε or a number near it. The intercept is centred on `intercept` if that is given,
    and else on its mean given the weights.
    """

    model: Model
    quadratic: Quadratic
    noise: Tensor
    hold: Hold
    intercept: float | None = None

    def shrunk(self, at: np.ndarray, sd: Tensor) -> Coordinates:
        root, z, noise, hold = self.quadratic.root, self.quadratic.z, self.noise, self.hold
        several = any(scale.dim for scale in self.model.learned)
        if not several or data_outweigh_prior(self.model, self.quadratic):
            # Under one prior SD, the weights are independent along the principal directions.
            U, singular, V = self.quadratic.spectrum
            s, sd = hold(singular), sd.mean() if several else sd
            variance = 1 / ((s / noise) ** 2 + 1 / sd**2)
            moments = pt.sqrt(variance), variance * s * hold(z @ U) / noise**2
            return Wide(*moments, hold(V), sd) if len(U) < len(V) else Mixed(*moments, hold(V), 1.0)
        if len(at) <= MOST_COUPLED:
            ratio, gram, slopes = sd / noise, hold(root.T @ root), hold(z @ root)
            factor = pt.linalg.cholesky(pt.eye(ratio.size) + pt.outer(ratio, ratio) * gram)
            shift = pt.linalg.solve_triangular(factor, ratio * slopes / noise, lower=True)
            return Coupled(sd, shift, factor)
        # The data can determine only as many weights as there are rows.
        information = hold((len(root) / len(at)) ** 2 * (root**2).sum(axis=0))
        return Coordinates((information / noise**2 + 1 / sd**2) ** -0.5, 0.0)

    def flat(self, at: np.ndarray, weights: list[Tensor]) -> Coordinates:
        """For the intercept or the unshrunk weights, given the `weights` that follow them in θ."""
        quadratic, hold = self.quadratic, self.hold
        if at.ndim:
            shift = hold(quadratic.target[at])
            if weights:
                shift -= hold(quadratic.cross[at]) @ weights[0]
            inverse = np.triu(np.linalg.inv(quadratic.flat[np.ix_(at, at)]))
            return Mixed(self.noise, shift, hold(inverse), hold(np.abs(np.diagonal(inverse))))
        pivot = quadratic.flat[0, 0]
        center = hold(quadratic.target[0] / pivot if self.intercept is None else self.intercept)
        if weights and self.intercept is None:
            means = np.append(quadratic.flat[0, 1:], quadratic.cross[0]) / pivot
            center -= hold(means) @ pt.concatenate(weights)
        spread = self.noise / hold(abs(pivot))
        if (prior := self.model.prior.intercept) is None:
            return Coordinates(spread, center)
        share = 1 / (1 + (spread / hold(prior.sigma)) ** 2)
        return Coordinates(spread * pt.sqrt(share), share * center + (1 - share) * hold(prior.mu))


def data_outweigh_prior(model: Model, quadratic: Quadratic) -> bool:
    """Whether many grouped weights have priors wider than their errors, at any plausible scales.

    That holds if no group's σw can be as small as the largest least-squares error in any direction.
    """
    if not isinstance(block := model.mean.plain, GroupedBlock):
        return False
    sizes, q = np.bincount(block.groups), block.size
    defaults = block.hyperparameters[0].prior == Beta(1, 1) and model.family == Gaussian()
    if not defaults or q - sizes.max() < 32 or quadratic.m < 2 * q:
        return False
    U, s, V = quadratic.spectrum
    if not s[-1] > 1e-8 * s[0]:
        return False
    w = V @ (quadratic.z @ U / s)
    error = quadratic.rss0 / (quadratic.m - q) / s[-1] ** 2
    excess = np.maximum(np.bincount(block.groups, w * w) / (2 * error * sizes), 1)
    # The log of how much likelier each group's best σw is than that one.
    return bool(np.min(sizes * (excess - 1 - np.log(excess)) / 2) > 10)
