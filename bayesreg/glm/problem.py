"""A design, prior and family, laid out as arrays and scales for estimators and builders."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.data.design import Design
from bayesreg.distributions import Beta, HalfCauchy, InverseGamma, Scale
from bayesreg.families import Family
from bayesreg.glm.defaults import group_columns, resolve, total_variance
from bayesreg.glm.likelihoods import Likelihood, likelihood
from bayesreg.priors import Flat, GroupedRidge, Horseshoe, Lasso, Prior, ScaledPrior

type Values = Mapping[str, Any]  # scales by name, as NumPy arrays or as PyTensor variables


@dataclass(frozen=True)
class Hyperparameter:
    """A positive parameter and its law. A `Beta` law is on the R² that this σw implies.

    `labels` name the entries of a vector along `dim`. A `relative` law is that of the ratio to σε.
    """

    name: str
    law: Scale | Beta
    dim: str | None = None
    labels: tuple[str, ...] = ()
    relative: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.dim is None else (len(self.labels),)


@dataclass(frozen=True, eq=False)
class Problem:
    """The coefficients θ multiply `columns`: the intercept, the free columns, the shrunk columns.

    `free` and `shrunk` are positions in `Design.X`; a constant column is in neither. `groups`
    gives each shrunk column's position in a vector σw, and `total_variance` is the R² prior's c.
    """

    design: Design
    prior: Prior
    family: Family
    columns: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray
    free: np.ndarray
    shrunk: np.ndarray
    groups: np.ndarray
    total_variance: float
    hyperparameters: tuple[Hyperparameter, ...]

    @property
    def n_flat(self) -> int:
        """The number of columns that are not shrunk, the intercept among them."""
        return self.design.intercept + len(self.free)

    @property
    def learned(self) -> tuple[Hyperparameter, ...]:
        return tuple(h for h in self.hyperparameters if not isinstance(h.law, float))

    @property
    def fixed(self) -> dict[str, np.ndarray]:
        return {h.name: np.asarray(h.law) for h in self.hyperparameters if isinstance(h.law, float)}

    def without(self, row: int) -> "Problem":
        """The same model with one row left out. The scaling and the prior stay as they are."""
        return dataclasses.replace(
            self,
            columns=np.delete(self.columns, row, axis=0),
            y=np.delete(self.y, row),
            weights=None if self.weights is None else np.delete(self.weights, row),
            offset=np.delete(self.offset, row),
        )

    def likelihood(self, theta: np.ndarray, values: Values) -> Likelihood:
        return likelihood(self.family, self.offset + self.columns @ theta, values, self.weights)

    def unpack(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercept and the weights of `Design.X`, from θ along the last axis."""
        start = int(self.design.intercept)
        w = np.zeros((*theta.shape[:-1], self.design.p))
        w[..., np.concatenate([self.free, self.shrunk])] = theta[..., start:]
        return theta[..., :start].sum(axis=-1), w

    def prior_sd(self, values: Values, penalty: Any = None) -> Any:
        """Prior SD of the shrunk weights, along a last axis of length 1 if they share one.

        `penalty` stands in for the prior's own, so that a builder can pass it as data.
        """
        prior = self.prior
        if isinstance(prior, Horseshoe) and len(self.shrunk):
            spike = values["tau"][..., None] * values["local"]
            return (spike**-2.0 + 1 / values["slab_variance"][..., None]) ** -0.5
        if isinstance(prior, GroupedRidge) and len(self.shrunk):
            return values["sigma_w"][..., self.groups]
        if "sigma_w" in values:
            return values["sigma_w"][..., None]
        noise = noise_scale(values)[..., None]
        if not isinstance(prior, ScaledPrior) or prior.penalty is None:
            return noise
        penalty = prior.penalty if penalty is None else penalty
        return (
            math.sqrt(8) * noise**2 / penalty if isinstance(prior, Lasso) else noise / penalty**0.5
        )

    def log_hyperprior(self, values: Values) -> np.ndarray:
        """Log density of the logs of the learned scales. Leading axes of `values` are kept."""
        total = np.zeros(())
        log_noise = np.log(noise_scale(values))[..., None]
        for h in self.learned:
            log_value = np.log(values[h.name] if h.dim else values[h.name][..., None])
            if isinstance(h.law, Beta):
                log_value = log_noise - log_value - math.log(self.total_variance) / 2
            elif h.relative:
                log_value = log_value - log_noise
            assert not isinstance(h.law, float)
            if isinstance(h.law, Beta) or h.law.proper:
                total = total + h.law.log_density(log_value).sum(axis=-1)
        return total


def noise_scale(values: Values) -> Any:
    """σε, which is 1 in a family that has none."""
    return values.get("sigma_eps", np.ones(()))


def pose(design: Design, prior: Prior | None = None, family: Family | None = None) -> Problem:
    """Check that the three suit one another, and lay them out."""
    prior, family = resolve(design, prior, family)
    varies = ~design.scaling.constant
    is_shrunk = varies & design.penalized & (not isinstance(prior, Flat))
    free, shrunk = np.flatnonzero(varies & ~is_shrunk), np.flatnonzero(is_shrunk)
    ones = np.ones((design.n, int(design.intercept)))
    groups = np.zeros(len(shrunk), dtype=int)
    scales = [Hyperparameter(name, law) for name, law in family.parameters.items()]
    if isinstance(prior, Horseshoe) and len(shrunk):
        assert prior.global_scale is not None
        assert prior.slab_scale is not None
        slab = InverseGamma(prior.slab_df / 2, prior.slab_df * prior.slab_scale**2 / 2)
        dim = "feature" if len(shrunk) == design.p else "shrunk_feature"
        scales += [
            Hyperparameter("tau", HalfCauchy(prior.global_scale), relative=True),
            Hyperparameter("local", HalfCauchy(1), dim, tuple(design.features[j] for j in shrunk)),
            Hyperparameter("slab_variance", slab),
        ]
    elif (
        isinstance(prior, ScaledPrior) and len(shrunk) and (law := prior.sigma_w or prior.r2_prior)
    ):
        if isinstance(prior, GroupedRidge):
            names, groups = group_columns(design, prior, shrunk)
            scales.append(Hyperparameter("sigma_w", law, "group", names))
        else:
            scales.append(Hyperparameter("sigma_w", law))
    return Problem(
        design,
        prior,
        family,
        np.hstack([ones, design.X[:, free], design.X[:, shrunk]]),
        design.y,
        design.weights,
        np.zeros(design.n) if design.offset is None else design.offset,
        free,
        shrunk,
        groups,
        total_variance(design) if len(shrunk) else 0.0,
        tuple(scales),
    )
