"""`Model`: a design, a family and blocks of coefficients."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.blocks import Block, Hyperparameter, Values
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.distributions import ScaleDistribution
from bayesreg.errors import InputError
from bayesreg.families import Bernoulli, Binomial, Gaussian
from bayesreg.families.base import Family, Given, as_family
from bayesreg.model.predictor import ModelMatrix, Predictor
from bayesreg.priors import Prior, Ridge

# How far, in log units, a scale may move from its first guess before it counts as 0 or infinite.
REACH = 30.0


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows as an engine takes them, with a matrix for each predictor."""

    matrices: tuple[ModelMatrix, ...]
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | np.ndarray) -> Observations:
        weights = None if self.weights is None else self.weights[rows]
        matrices = tuple(matrix[rows] for matrix in self.matrices)
        return Observations(matrices, self.y[rows], weights, self.offset[rows])


@dataclass(frozen=True, eq=False)
class Model:
    """The coefficients θ are those of `mean`, then those of any predictor of log σε.

    left_out: rows that the likelihood omits. The scaling and the prior stay as they are.
    stream: for a streamed design, sums function(shared, rows) over the `Rows` of every chunk.
    """

    design: Design
    prior: Prior
    family: Family
    left_out: np.ndarray | None = None
    stream: Callable[[Callable[[Any, Rows], Any], Any], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.design, self.prior, self.family, self.left_out)

    @cached_property
    def _guess(self) -> tuple[float, float]:
        rows = self.design.sample.rows
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        return self.family.first_guess(
            rows.response, rows.weights, offset, intercept=self.design.intercept
        )

    @cached_property
    def typical_eta(self) -> float:
        offset = self.design.sample.offset
        return self._guess[0] * self.design.intercept + (0 if offset is None else np.median(offset))

    @cached_property
    def mean(self) -> Predictor:
        center, spread = self._guess
        return Predictor(self.design, self.prior, spread, self.design.intercept, center)

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        if (design := self.design.noise) is None:
            return (self.mean,)
        # σε is this predictor's intercept, and its prior is that of any log link.
        prior = Ridge().resolved(design, Family())
        return self.mean, Predictor(design, prior, 1.0, intercept=False)

    @property
    def blocks(self) -> list[Block]:
        return [block for each in self.predictors for block in each.places]

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        starts = {"sigma_eps": self._guess[1], **self.family.starts}
        own = (Hyperparameter(k, it, starts[k]) for k, it in self.family.parameters.items())
        return (*own, *(each for block in self.blocks for each in block.hyperparameters))

    @cached_property
    def learned(self) -> tuple[Hyperparameter, ...]:
        return tuple(h for h in self.hyperparameters if not isinstance(h.prior, float))

    @property
    def family_scales(self) -> list[str]:
        """The names of the family's learned parameters, which come first in `learned`."""
        return [h.name for h in self.learned if h.name in self.family.parameters]

    @property
    def fixed(self) -> dict[str, np.ndarray]:
        return {h.name: np.asarray(h.prior) for h in self.hyperparameters if h not in self.learned}

    @property
    def is_plain(self) -> bool:
        """Whether it has no smooth or group term, and constant noise."""
        return self.design.is_plain

    @property
    def is_gaussian(self) -> bool:
        """Whether the coefficients' posterior is Gaussian, given the scales."""
        conjugate = all(block.gaussian for block in self.blocks)
        return conjugate and self.family.quadratic and self.design.noise is None

    def first_guess(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """No effects, and scales at which the columns could explain half of the variation."""
        theta = np.zeros(sum(each.size for each in self.predictors))
        theta[: int(self.design.intercept)] = self._guess[0]
        return theta, self.fixed | {h.name: np.full(h.shape, h.start) for h in self.learned}

    @cached_property
    def first_point(self) -> np.ndarray:
        return self.to_point(self.first_guess()[1])

    @property
    def n_scales(self) -> int:
        return len(self.first_point)

    def trust_region(self, point: np.ndarray, *, exact: bool) -> np.ndarray:
        """(2, scales) the bounds within which a quadratic made at `point` may be maximised."""
        reach, first = REACH if exact else 1.0, self.first_point
        return np.clip([point - reach, point + reach], first - REACH, first + REACH)

    def unbounded_scales(self, values: Values) -> list[str]:
        """The names of those that a search has driven to 0 or infinity."""
        moves = {h.name: np.log(values[h.name] / h.start) for h in self.learned}
        return [name for name, move in moves.items() if np.abs(move).max() > REACH - 1]

    def by_scale(self, function: Callable[[Hyperparameter], Any]) -> np.ndarray:
        """For each entry of a point, the function of its hyperparameter."""
        return np.array([function(h) for h in self.learned for _ in np.ndindex(h.shape)])

    def to_point(self, values: Values, shape: tuple[int, ...] = ()) -> np.ndarray:
        """The logs of the learned scales along one axis, after leading axes of this shape."""
        parts = (np.reshape(values[h.name], (*shape, -1)) for h in self.learned)
        return np.log(np.concatenate([np.zeros((*shape, 0)), *parts], axis=-1))

    def from_point(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """All the scales, from the logs of the learned ones along the last axis."""
        values, start, scales = self.fixed, 0, np.exp(point)
        for h in self.learned:
            size = math.prod(h.shape)
            values[h.name] = scales[..., start : start + size] if h.dim else scales[..., start]
            start += size
        return values

    def log_hyperprior(self, values: Values) -> Any:
        """Log density of the logs of the learned scales."""
        return sum(h.log_prior(values) for h in self.learned)

    def intercept_log_prior(self, theta: np.ndarray) -> float:
        """Up to a constant."""
        prior = self.prior.intercept
        return 0.0 if prior is None else -(((theta[0] - prior.mu) / prior.sigma) ** 2) / 2

    def split(self, theta: np.ndarray) -> list[np.ndarray]:
        """Each predictor's part of θ, along the last axis."""
        return np.split(theta, [self.mean.size][: len(self.predictors) - 1], axis=-1)

    def unpack(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        parts = map(Predictor.unpack, self.predictors, self.split(theta), strict=True)
        return {name: it for part in parts for name, it in part.items()}

    def middle(self, draws: Values) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The mean of θ and the median of the scales, from draws along the first axis."""
        means = {k: draws[k].mean(axis=0) for each in self.predictors for k in each.positions}
        medians = {h.name: np.asarray(np.median(draws[h.name], axis=0)) for h in self.learned}
        return np.hstack([each.pack(means) for each in self.predictors]), self.fixed | medians

    def observe(self, rows: Rows) -> Observations:
        own = zip(self.predictors, (rows, rows.noise), strict=False)
        matrices = tuple(each.matrix(part) for each, part in own if part is not None)
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        return Observations(matrices, rows.response, rows.weights, offset)

    @cached_property
    def data(self) -> Observations:
        """The training rows. A streamed design refuses."""
        data, rows = self.observe(self.design.rows), self.left_out
        return data if rows is None else data[np.delete(np.arange(len(data)), rows)]

    def without(self, rows: Any) -> Model:
        return replace(self, left_out=np.atleast_1d(rows))

    def total[S, T](self, function: Callable[[Model, Observations, S], T], shared: S) -> T:
        """The sum of function(self, rows, shared) over all the training rows, in one pass."""
        if self.stream is None:
            return function(self, self.data, shared)
        return self.stream(_on_rows, (function, self, shared))

    def etas(self, data: Observations, theta: np.ndarray) -> list[np.ndarray]:
        """Each predictor at these rows: (rows,), or (rows, draws) for θ of shape (draws, size)."""
        etas = [C @ part.T for C, part in zip(data.matrices, self.split(theta), strict=True)]
        if data.offset.any():
            etas[0].T[:] += data.offset
        return etas

    def given(self, data: Observations, etas: list[np.ndarray], values: Values) -> Given:
        """The response's distribution at these rows."""
        if len(etas) > 1:
            values = {**values, "sigma_eps": values["sigma_eps"] * np.exp(etas[1])}
        shape = (-1, *[1] * (etas[0].ndim - 1))
        weights = None if data.weights is None else data.weights.reshape(shape)
        return self.family.at(etas[0], values, weights)

    def likelihood(self, theta: np.ndarray, values: Values) -> Given:
        return self.given(self.data, self.etas(self.data, theta), values)

    def variables(
        self, theta: np.ndarray, values: Values, squares: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """All that a fit keeps of some draws, which are along the first axis.

        `squares`, the eigenvalues of the shrunk columns' information, give plain ridge its df.
        """
        scales = {h.name: values[h.name] for h in self.hyperparameters}
        for block in self.blocks:
            scales |= block.derived(values)
        own = {k: np.full(len(theta), it) if np.ndim(it) == 0 else it for k, it in scales.items()}
        if "penalty" in own and squares is not None:
            shrinkage = squares / (squares + own["penalty"][:, None])
            own["df"] = self.mean.n_flat + shrinkage.sum(axis=1)
        return self.unpack(theta) | own

    @property
    def axes(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The dimensions of the variables other than `w_std`, and the labels along them."""
        vectors = [h for h in self.learned if h.dim is not None]
        dims = {h.name: [str(h.dim)] for h in vectors}
        coords = {str(h.dim): [*h.labels] for h in vectors}
        for design in (each.design for each in self.predictors):
            for term in design.penalized_terms:
                dims[term.variable], coords = [*term.coords], coords | term.coords
            if design.prefix and design.p:
                dims["noise_w_std"], coords["noise_feature"] = ["noise_feature"], [*design.features]
        return dims, coords

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """`variables` under the prior, with a proper stand-in for each part that is improper."""
        values: dict[str, np.ndarray] = {}
        for h in self.hyperparameters:
            values[h.name] = h.draw(values, (count,), rng)
        parts = []
        for each in self.predictors:
            parts.append(rng.normal(*each.stand_in, (count, each.n_flat)))
            parts += [block.draw(values, (count,), rng) for block in each.places]
        return self.variables(np.hstack(parts), values)


def _on_rows(work: tuple[Callable[..., Any], Model, Any], rows: Rows) -> Any:
    function, model, shared = work
    model.family.check(rows.response, rows.weights, rows.index)
    return function(model, model.observe(rows), shared)


def describe_model(
    design: Design, prior: Prior | None = None, family: Family | str | None = None
) -> Model:
    """Check that the three suit one another, and make every default a number."""
    prior = Ridge() if prior is None else prior
    if family is None and design.response.trials is not None:
        family = Binomial()
    elif family is None:
        family = Bernoulli() if design.response.levels else Gaussian()
    family = as_family(family)
    if not isinstance(prior, Prior):
        raise InputError(f"prior={prior!r} is not a prior on the weights. Try priors.Ridge().")
    if (names := design.response.names) is not None:
        raise InputError(f"The design has {len(names)} responses. Use fit_many, or give one.")
    if prior.intercept is not None and not design.intercept:
        raise InputError(
            "The prior has an intercept, but the design has none. Drop one or add one."
        )
    _check_family(design, family)
    return Model(design, prior.resolved(design, family), family)


def _check_family(design: Design, family: Family) -> None:
    kind, rows = type(family).__name__, design.sample.rows
    for name, prior in family.parameters.items():
        if name != "sigma_eps" and isinstance(prior, ScaleDistribution) and not prior.proper:
            raise InputError(
                f"With {name}={prior!r} the posterior is improper. Give a number or a proper "
                "distribution, such as priors.LogNormal(2, 1)."
            )
    if design.response.trials is not None and family.weights_are != "trials":
        raise InputError(f"A cbind(...) response needs family=Binomial(), not {kind}.")
    if design.noise is not None and not family.has_noise:
        raise InputError(f"noise= is a model for σε, which {kind} does not have. Leave it out.")
    if family.has_noise:
        learned = not isinstance(family.parameters["sigma_eps"], float)
        for term in design.groups:
            if learned and term.shape == (design.n, 1):
                raise InputError(
                    f"{term.group!r} has a level for every row, so its effects cannot be told from "
                    f"the noise. Leave {term.source} out."
                )
        return
    if rows.weights is not None and design.response.trials is None:
        raise InputError(
            f"weights= are precisions, which {kind} does not have. Use counts= for repeated rows, "
            "offset= for exposure, or cbind(k, n - k) ~ ... for trials."
        )
    if rows.offset is not None and np.ptp(rows.offset) > 100:
        raise InputError(
            f"The offset reaches {np.abs(rows.offset).max():.4g}, but {kind} adds it on a log "
            "scale. For an exposure, write offset(log(exposure)) in the formula instead."
        )
    family.check(rows.response, rows.weights, rows.index)
    # A sample of the rows may lack a rare outcome that the others have.
    whole = len(rows) == design.n or np.ptp(design.response.original) == 0
    if whole and family.at_limit(y := rows.response, rows.weights):
        alike = f"is {y[0]:g}" if np.ptp(y) == 0 else "has no failure"
        raise InputError(
            f"The response {alike} in every row, so {kind} has nothing to learn from. "
            "Check the response, or add rows with another outcome."
        )
