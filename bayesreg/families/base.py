"""`Family`: all that the package knows of a likelihood. See docs/architecture.md to add one."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesreg.descriptions import Description
from bayesreg.distributions import Scale, ScaleDistribution
from bayesreg.errors import InputError


@dataclass(frozen=True, repr=False)
class Family(Description):
    """The distribution of the response, given the linear predictor η. By default log E[y] = η.

    discrete: whether it gives probabilities of whole numbers, not densities.
    quadratic: whether the log density is exactly quadratic in η.
    weights_are: "precisions" or "trials", if rows may have weights.
    support: the values that y may take, in words.
    ratio: what exp(coefficient) is called, if anything.
    eta_scale: the prior scale of η's SD, in a family that has no σε.
    starts: a first guess at each parameter other than σε.
    """

    aliases: ClassVar[tuple[str, ...]] = ()
    discrete: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    weights_are: ClassVar[str] = ""
    support: ClassVar[str] = ""
    ratio: ClassVar[str] = ""
    eta_scale: ClassVar[float] = 1.0
    starts: ClassVar[Mapping[str, float]] = {}

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            if not isinstance(value, ScaleDistribution):
                self._require_number(name)

    @property
    def parameters(self) -> dict[str, Scale]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def has_noise(self) -> bool:
        """Whether it has a σε, in the units of y."""
        return "sigma_eps" in self.parameters

    def at(self, eta: Any, values: Mapping[str, Any], weights: Any = None) -> Given:
        """The distribution of y. `values` holds the parameters that are not fixed."""
        own = {name: values.get(name, fixed) for name, fixed in self.parameters.items()}
        return Given(self, eta, own, 1.0 if weights is None else weights)

    def check(self, y: np.ndarray, weights: np.ndarray | None, labels: Any) -> None:
        """Refuse values that the family cannot produce. `labels` names the rows."""
        if len(bad := np.flatnonzero(~self.allows(y, weights))):
            raise InputError(
                f"The response is {y[bad[0]]:g} in row {np.asarray(labels)[bad[0]]}, but "
                f"{type(self).__name__} needs {self.support}."
            )

    def allows(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.isfinite(y)

    def at_limit(self, y: np.ndarray, weights: np.ndarray | None) -> bool:
        """Whether the likelihood is highest with η infinite in every row."""
        return False

    def inverse_link(self, eta: Any, xp: Any = np) -> Any:
        """`xp` is NumPy, or PyTensor's `tensor`."""
        return xp.exp(eta)

    def first_guess(
        self, y: np.ndarray, weights: np.ndarray | None, offset: np.ndarray, *, intercept: bool
    ) -> tuple[float, float]:
        """The intercept of a model with no columns, and a rough SD of η."""
        return math.log(y.sum() + 0.5 * self.discrete) - np.logaddexp.reduce(offset), 1.0

    def unit_information(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Roughly what one row says of η, as a precision over 1/σε²."""
        return float(y.mean() ** 2 / max(y.var(), y.mean() * self.discrete, 1e-300))

    def mean(self, at: Given) -> np.ndarray:
        return self.inverse_link(at.eta)

    def variance(self, at: Given) -> np.ndarray:
        raise NotImplementedError

    def log_density(self, at: Given, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def cdf(self, at: Given, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def quantile(self, at: Given, probability: np.ndarray) -> np.ndarray:
        """Only a continuous family needs it."""
        raise NotImplementedError

    def simulate(self, at: Given, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def score(self, at: Given, y: np.ndarray) -> np.ndarray:
        """The derivative of the log density by η."""
        raise NotImplementedError

    def information(self, at: Given) -> np.ndarray:
        """The variance of the score."""
        raise NotImplementedError

    def curvature(self, at: Given, y: np.ndarray) -> np.ndarray:
        """Minus the derivative of the score, or a positive stand-in where that can be negative."""
        return self.information(at)

    def observe(self, pm: Any, at: Given, name: str, **where: Any) -> Any:
        """The variable in PyMC, which is passed in so that nothing here imports it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Given:
    """A family at given η, parameters and weights, which all broadcast.

    One object serves a point estimate, with η of shape (n,), or draws, with η of shape (n, draws).
    """

    family: Family
    eta: Any
    values: Mapping[str, Any]
    weights: Any

    def __getitem__(self, parameter: str) -> Any:
        return self.values[parameter]

    def mean(self) -> np.ndarray:
        return self.family.mean(self)

    def variance(self) -> np.ndarray:
        return self.family.variance(self)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.family.log_density(self, y)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.family.cdf(self, y)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.family.simulate(self, rng)

    def score(self, y: np.ndarray) -> np.ndarray:
        return self.family.score(self, y)

    def information(self) -> np.ndarray:
        return self.family.information(self)

    def curvature(self, y: np.ndarray) -> np.ndarray:
        return self.family.curvature(self, y)


def known_families() -> dict[str, type[Family]]:
    kinds = {name: kind for name, kind in Description.kinds.items() if issubclass(kind, Family)}
    return {name: kind for name, kind in kinds.items() if kind is not Family and name[0] != "_"}


def as_family(family: Family | str) -> Family:
    """The family itself, or the one of that name with its defaults."""
    if isinstance(family, Family):
        return family
    wanted = "".join(filter(str.isalnum, str(family))).lower()
    for name, kind in known_families().items():
        if isinstance(family, str) and wanted in (name.lower(), *kind.aliases):
            return kind()
    raise InputError(f"{family!r} is not a family. Give one of {', '.join(known_families())}.")
