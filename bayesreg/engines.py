"""Settings of the two ways to compute a posterior."""

import numbers
from dataclasses import dataclass

from bayesreg.descriptions import Description
from bayesreg.errors import InputError


@dataclass(frozen=True, repr=False)
class Engine(Description):
    """`draws` is the number in each of `chains` chains."""

    draws: int = 1000
    chains: int = 4

    def __post_init__(self) -> None:
        self._require_count("draws")
        self._require_count("chains")

    def _require_count(self, name: str, *, minimum: int = 1) -> None:
        value = getattr(self, name)
        if not isinstance(value, numbers.Integral) or int(value) < minimum:
            raise InputError(
                f"{type(self).__name__}({name}={value!r}): give a whole number, {minimum} or more."
            )
        object.__setattr__(self, name, int(value))


@dataclass(frozen=True, repr=False)
class Exact(Engine):
    """Quadrature over the scales. Its independent draws are made only for `Fit.idata`."""


@dataclass(frozen=True, repr=False)
class NUTS(Engine):
    """PyMC's model, sampled by nutpie."""
