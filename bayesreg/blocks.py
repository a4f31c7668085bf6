"""Blocks of coefficients: their scales, and the prior SDs that those give."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesreg.distributions import Beta, Scale

# Scales by name, as NumPy arrays or as PyTensor variables. Leading axes are kept.
type Values = Mapping[str, Any]
# How a number enters a computation: as it is, or in a builder as a shared variable.
type Hold = Callable[[Any], Any]


def as_is(value: Any) -> Any:
    return value


def noise_scale(values: Values) -> Any:
    """σε, which is 1 in a family that has none."""
    return values.get("sigma_eps", np.ones(()))


@dataclass(frozen=True)
class Hyperparameter:
    """A positive number, or a vector along `dim`, with its prior and a first guess.

    The prior is that of the value over `unit`, and if `relative` over σε too. A `Beta` is the
    prior of x²/(1 + x²), where x is that ratio.
    """

    name: str
    prior: Scale | Beta
    start: float
    dim: str | None = None
    labels: tuple[str, ...] = ()
    unit: float = 1.0
    relative: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.dim is None else (len(self.labels),)

    def log_prior(self, values: Values) -> np.ndarray:
        """The log density of its log. An improper prior counts as none."""
        x = np.log(values[self.name] if self.dim else values[self.name][..., None])
        x = x - np.log(self.unit * noise_scale(values) ** self.relative)[..., None]
        if isinstance(self.prior, Beta):
            return self.prior.log_density(-x).sum(axis=-1)
        assert not isinstance(self.prior, float)
        return (self.prior.log_density(x) if self.prior.proper else 0 * x).sum(axis=-1)

    def improper_part(self, values: Values) -> Any:
        """What `log_prior` leaves out. A mode ignores it, as REML does, but a posterior may not."""
        if isinstance(self.prior, float | Beta) or self.prior.proper:
            return 0.0
        terms = self.prior.log_density(np.log(values[self.name]))
        return terms.sum(axis=-1) if self.dim else terms

    def draw(self, values: Values, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """From the prior, given the `values` of the earlier ones."""
        if isinstance(self.prior, float):
            return np.full(size, self.prior)
        unit = self.unit * noise_scale(values) ** self.relative
        x = self.prior.stand_in(self.start).draw(size + self.shape, rng)
        return x * (unit[..., None] if self.dim else unit)


@dataclass(frozen=True, eq=False)
class Block:
    """`size` coefficients that are independent and have mean 0, given the hyperparameters.

    gaussian: whether they are Normal. If not, they are Laplace.
    few_scales: False if each coefficient has a scale of its own.
    """

    name: str
    size: int
    hyperparameters: tuple[Hyperparameter, ...]

    gaussian: ClassVar[bool] = True
    few_scales: ClassVar[bool] = True

    def scales(self, values: Values) -> list[Any]:
        return [values[each.name] for each in self.hyperparameters]

    def sd(self, values: Values, hold: Hold = as_is) -> Any:
        """The prior SDs, along a last axis that has length 1 if they are all the same."""
        raise NotImplementedError

    @property
    def shared(self) -> np.ndarray:
        """The positions of the most coefficients that share one SD."""
        return np.arange(0)

    @property
    def parts(self) -> dict[str, np.ndarray]:
        """The positions of the coefficients that each σw governs, by the name of their row."""
        return {self.name: np.arange(self.size)}

    def penalty(self, values: Values) -> float:
        """The factor on ‖w‖², or ‖w‖₁, beside the RSS or the deviance. NaN if there is not one."""
        return math.nan

    def derived(self, values: Values, hold: Hold = as_is) -> dict[str, Any]:
        """The quantities, other than its hyperparameters, that a summary shows."""
        return {}

    def log_prior(self, w: np.ndarray, values: Values) -> np.ndarray:
        """The log density of each coefficient, along the last axis."""
        sd = self.sd(values)
        return -((w / sd) ** 2) / 2 - np.log(math.sqrt(2 * math.pi) * sd)

    def draw(self, values: Values, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, self.sd(values), (*size, self.size))


@dataclass(frozen=True, eq=False)
class RidgeBlock(Block):
    """One σw, or if there is no hyperparameter a fixed penalty (σε/σw)²."""

    fixed_penalty: float | None = None

    def sd(self, values: Values, hold: Hold = as_is) -> Any:
        if self.fixed_penalty is None:
            return self.scales(values)[0][..., None]
        return self._tied_sd(noise_scale(values)[..., None], hold(self.fixed_penalty))

    def _tied_sd(self, noise: Any, penalty: Any) -> Any:
        return noise / penalty**0.5

    @property
    def shared(self) -> np.ndarray:
        return np.arange(self.size)

    def penalty(self, values: Values) -> float:
        return (float(noise_scale(values)) / self.sd(values).item()) ** 2

    def derived(self, values: Values, hold: Hold = as_is) -> dict[str, Any]:
        if self.name != "columns":
            return {}
        sigma_w = self.sd(values, hold)[..., 0]
        ratio = noise_scale(values) / sigma_w
        found = {} if self.hyperparameters else {"sigma_w": sigma_w}
        if "sigma_eps" in values:
            found["sigma_ratio"] = ratio
        return found | {"penalty": ratio**2}


@dataclass(frozen=True, eq=False)
class LassoBlock(RidgeBlock):
    """As `RidgeBlock`, with Laplace coefficients. The penalty is √8·σε²/σw."""

    gaussian = False

    def _tied_sd(self, noise: Any, penalty: Any) -> Any:
        return math.sqrt(8) * noise**2 / penalty

    def penalty(self, values: Values) -> float:
        return math.sqrt(8) * float(noise_scale(values)) ** 2 / self.sd(values).item()

    def derived(self, values: Values, hold: Hold = as_is) -> dict[str, Any]:
        return {}

    def log_prior(self, w: np.ndarray, values: Values) -> np.ndarray:
        sd = self.sd(values)
        return -math.sqrt(2) * np.abs(w) / sd - np.log(math.sqrt(2) * sd)

    def draw(self, values: Values, size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.laplace(0, self.sd(values) * 0.5**0.5, (*size, self.size))


@dataclass(frozen=True, eq=False)
class GroupedBlock(Block):
    """A vector σw, and each coefficient's position in it."""

    groups: np.ndarray

    def sd(self, values: Values, hold: Hold = as_is) -> Any:
        return self.scales(values)[0][..., hold(self.groups)]

    @property
    def shared(self) -> np.ndarray:
        return np.flatnonzero(self.groups == np.bincount(self.groups).argmax())

    @property
    def parts(self) -> dict[str, np.ndarray]:
        labels = self.hyperparameters[0].labels
        return {label: np.flatnonzero(self.groups == k) for k, label in enumerate(labels)}


@dataclass(frozen=True, eq=False)
class HorseshoeBlock(Block):
    few_scales = False

    def sd(self, values: Values, hold: Hold = as_is) -> Any:
        tau, local, slab_variance = self.scales(values)
        return ((tau[..., None] * local) ** -2.0 + 1 / slab_variance[..., None]) ** -0.5
