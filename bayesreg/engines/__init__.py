"""The three ways to compute a posterior. Each imports its code when it first fits."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bayesreg.descriptions import Description
from bayesreg.errors import InputError
from bayesreg.memory import require_memory

if TYPE_CHECKING:
    from bayesreg.engines.exact.posterior import ExactPosterior
    from bayesreg.engines.sampled import SampledPosterior
    from bayesreg.model.model import Model

MOST_DRAWS = 1_000_000
MOST_SCALES = 40


@dataclass(frozen=True, repr=False)
class Engine(Description):
    """`draws` is the number in each of `chains` chains. This base leaves the method to `fit`."""

    draws: int = 1000
    chains: int = 4

    def __post_init__(self) -> None:
        self._require_count("draws")
        self._require_count("chains")
        if self.draws * self.chains > MOST_DRAWS:
            raise InputError(
                f"The limit is {MOST_DRAWS:,} draws over all chains. Lower draws= or chains=."
            )

    def supports(self, model: Model) -> bool:
        return True

    def fit(self, model: Model, seed: int, progress: bool = False) -> Any:
        """The `Posterior`. An engine that fails its own check of accuracy raises `Inaccurate`."""
        raise NotImplementedError

    def require_room(self, numbers: int) -> None:
        """Refuse draws of so many numbers each, if they and their copies would not fit."""
        size = 40 * self.draws * self.chains * numbers
        require_memory(size, f"Draws of {numbers:,} numbers each", "Lower draws= or chains=.")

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

    def supports(self, model: Model) -> bool:
        return model.family.quadratic and model.prior.spectral and model.is_plain

    def fit(self, model: Model, seed: int, progress: bool = False) -> ExactPosterior:
        from bayesreg.engines.exact.posterior import ExactPosterior
        from bayesreg.linear.decomposing import decompose

        family: Any = model.family
        return ExactPosterior(decompose(model.design), model.prior, family, self, seed)


@dataclass(frozen=True, repr=False)
class Laplace(Engine):
    """Independent draws from Laplace's approximation, corrected and checked by importance weights.

    refits: the most rows that LOO may refit because importance sampling fails on them.
    """

    refits: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("refits", minimum=0)

    def supports(self, model: Model) -> bool:
        gaussian = all(block.gaussian and block.few_scales for block in model.blocks)
        narrow = model.mean.n_dense <= max(500, model.design.n)
        return gaussian and narrow and model.n_scales <= MOST_SCALES

    def fit(self, model: Model, seed: int, progress: bool = False) -> SampledPosterior:
        from bayesreg.engines.laplace.laplace import laplace_posterior

        return laplace_posterior(model, self, seed, progress)


@dataclass(frozen=True, repr=False)
class NUTS(Engine):
    """PyMC's model, sampled by nutpie.

    tune: warm-up steps in each chain. By default 200 for the built-in ridge models, which start
        in good coordinates, 250 for a wide horseshoe, and 500 for the rest.
    target_accept: by default 0.8, and the run is repeated with smaller steps if any diverges.
    refits: the most rows that LOO may refit because importance sampling fails on them.
    """

    tune: int | None = None
    target_accept: float | None = None
    refits: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_count("draws", minimum=20)
        self._require_count("refits", minimum=0)
        if self.tune is not None:
            self._require_count("tune", minimum=20)
            if self.tune * self.chains > MOST_DRAWS:
                raise InputError(f"The limit is {MOST_DRAWS:,} steps over all chains. Lower tune=.")
        if self.target_accept is not None:
            self._require_number("target_accept")
            if self.target_accept >= 1:
                raise InputError(
                    f"NUTS(target_accept={self.target_accept:g}): give a number below 1, like 0.95."
                )

    def fit(self, model: Model, seed: int, progress: bool = False) -> SampledPosterior:
        from bayesreg.engines.nuts.built_in import nuts_posterior

        return nuts_posterior(model, self, seed, progress)
