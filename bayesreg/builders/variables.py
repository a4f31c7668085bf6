"""A model's scales and coefficients as variables of the PyMC model in context."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.special import betaln

from bayesreg.blocks import Block, Hold, Hyperparameter, Values, noise_scale
from bayesreg.builders.coordinates import Coordinates, Separate, Whitened
from bayesreg.builders.data import Tensor, dimension
from bayesreg.design.terms.groups import GroupBlock
from bayesreg.distributions import Beta, Exponential
from bayesreg.model.predictor import Predictor


def add_scales(scales: Iterable[Hyperparameter], known: Values, hold: Hold) -> dict[str, Tensor]:
    """All the scales by name. Those that are neither fixed nor `known` become variables."""
    values = dict(known)
    for scale in scales:
        if scale.name not in known:
            values[scale.name] = _scale(scale, noise_scale(values), hold)
    return values


def _scale(scale: Hyperparameter, noise: Tensor, hold: Hold) -> Tensor:
    if isinstance(prior := scale.prior, float):
        return hold(prior)
    given = {key: hold(value) for key, value in asdict(prior).items()}
    dims = scale.dim and dimension(scale.dim, scale.labels)
    unit = hold(scale.unit) * noise if scale.relative else hold(scale.unit)
    positive = {
        "dims": dims,
        "default_transform": pm.distributions.transforms.log,
        "support_point": lambda rv, size, first, *_: pt.full(rv.shape, first),
    }
    if isinstance(prior, Beta):
        kind = "BetaOnR2" if scale.relative or scale.unit != 1 else "LKJ"
        options = {"dist": _r2_draw, "logp": _r2_logp, "class_name": kind}
        return pm.CustomDist(scale.name, unit, given["alpha"], given["beta"], **options, **positive)
    if not prior.proper:
        power = prior.decay[0] - 1
        return pm.CustomDist(
            scale.name,
            hold(scale.start),
            dist=lambda start, size: pm.HalfNormal.dist(start, size=size),
            logp=lambda value, start: power * pt.log(value),
            class_name=type(prior).__name__,
            **positive,
        )
    if isinstance(prior, Exponential):
        given = {"lam": given["rate"]}
    if scale.relative:
        given["beta"] *= unit
    return getattr(pm, type(prior).__name__)(scale.name, **given, dims=dims)


def _r2_draw(unit: Tensor, alpha: Tensor, beta: Tensor, size: Tensor) -> Tensor:
    r2 = pm.Beta.dist(alpha, beta, size=size)
    return unit * pt.sqrt(r2 / (1 - r2))


def _r2_logp(sigma_w: Tensor, unit: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """The density of σw when R² ~ Beta(alpha, beta) has odds (σw/unit)².

    Sampling σw rather than R² keeps it nearly independent of σε, and keeps every digit as R² → 1.
    """
    log_odds = 2 * (pt.log(sigma_w) - pt.log(unit))
    density = alpha * log_odds - (alpha + beta) * pt.softplus(log_odds) - betaln(alpha, beta)
    return density + np.log(2) - pt.log(sigma_w)


@dataclass(frozen=True)
class Coefficients:
    """Builds one predictor's coefficients, given the scales. `form` chooses any transforms."""

    predictor: Predictor
    values: Values
    hold: Hold
    form: Separate | Whitened | None

    def add(self) -> dict[str, Tensor]:
        """The variables of `Predictor.positions`. The model also gets what summaries show."""
        predictor, design = self.predictor, self.predictor.design
        found = self._columns()
        for term, block in zip(design.smooths[::-1], predictor.blocks[::-1], strict=False):
            ((dim, labels),), name, k = term.coords.items(), term.variable, term.n_flat
            at, curves = predictor.positions[name], dimension(f"{dim}_curve", labels[k:])
            parts = [self._shrunk(f"{name}_curves", at[k:], [curves], block)]
            if k:
                lines = dimension(f"{dim}_line", labels[:k])
                parts.insert(0, self._flat(f"{name}_lines", at[:k], [lines], []))
            found[name] = pm.Deterministic(name, pt.concatenate(parts), dims=dimension(dim, labels))
        found |= {group.term.variable: self._effects(group) for group in predictor.groups}
        derived = [block.derived(self.values, self.hold) for block in predictor.blocks]
        derived += [group.derived(self.values, self.hold, pt.stack) for group in predictor.groups]
        for name, value in (pair for each in derived for pair in each.items()):
            if name != "penalty":
                pm.Deterministic(name, value)
        if not design.prefix:
            self._in_users_units(found.get("intercept_std", 0.0), found.get("w_std", pt.zeros(0)))
        return found

    def _columns(self) -> dict[str, Tensor]:
        """The weights of the plain columns, and the intercept."""
        predictor, design = self.predictor, self.predictor.design
        free, shrunk, w_std = predictor.free, predictor.shrunk, f"{design.prefix}w_std"

        def variable(columns: np.ndarray, kind: str) -> tuple[str, np.ndarray, list[str]]:
            name, dim = f"w_{kind}", f"{kind}_feature"
            if len(columns) == design.p:
                name, dim = "w_std", "feature"
            dim = dimension(design.prefix + dim, [design.features[j] for j in columns])
            return design.prefix + name, predictor.positions[w_std][columns], [dim]

        found, weights = {}, []
        if predictor.plain is not None:
            weights = [self._shrunk(*variable(shrunk, "shrunk"), predictor.plain)]
        if len(free):
            weights = [self._flat(*variable(free, "free"), weights), *weights]
        if weights and design.p in (len(free), len(shrunk)):
            found[w_std] = weights[0]
        elif design.p:
            order = np.full(design.p, -1)  # a constant column takes the 0 at the end
            order[np.append(free, shrunk)] = np.arange(len(free) + len(shrunk))
            w = pt.concatenate([*weights, pt.zeros(1)])[self.hold(order)]
            features = dimension(f"{design.prefix}feature", design.features)
            found[w_std] = pm.Deterministic(w_std, w, dims=features)
        if predictor.intercept:
            found["intercept_std"] = self._flat("intercept_std", np.array(0), [], weights)
        return found

    def _in_users_units(self, intercept: Tensor, w: Tensor) -> None:
        design = self.predictor.design
        slopes = w * design.scaling.factor
        coef = pt.concatenate([[intercept - (slopes * design.scaling.center).sum()], slopes])
        if (matrix := design.to_coef) is not None:
            coef = pt.dot(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), coef)
        if design.intercept:
            pm.Deterministic("intercept", coef[0])
        if design.p:
            pm.Deterministic("w", coef[1:], dims=dimension("term", design.features))

    def _shrunk(self, name: str, at: np.ndarray, dims: list[str], block: Block) -> Tensor:
        kind, factor = (pm.Normal, 1) if block.gaussian else (pm.Laplace, math.sqrt(0.5))
        sd = pt.as_tensor(block.sd(self.values, self.hold))
        if self.form is None:
            return kind(name, 0, factor * sd, dims=dims)

        def dist(sd: Tensor, size: Tensor) -> Tensor:
            return kind.dist(0, factor * sd, size=size)

        return _custom(name, kind.__name__, dims, sd, self.form.shrunk(at, sd), dist)

    def _effects(self, block: GroupBlock) -> Tensor:
        term, factor = block.term, block.factor(self.values, pt.stack)
        dims = [dimension(*pair) for pair in term.coords.items()]
        if self.form is None:
            return pm.MvNormal(term.variable, 0, chol=factor, dims=dims)

        def dist(factor: Tensor, size: Tensor) -> Tensor:
            return pt.dot(pm.Normal.dist(size=size), factor.T)

        def logp(value: Tensor, factor: Tensor, *_: Tensor) -> Tensor:
            # Written out for the few columns, this compiles many times faster than a solver.
            white = list[Tensor]()
            for j in range(term.shape[1]):
                earlier = sum(factor[j, i] * white[i] for i in range(j * term.correlated))
                white.append((value[:, j] - earlier) / factor[j, j])
            return pm.logp(pm.Normal.dist(), pt.stack(white, axis=1)) - pt.log(pt.diagonal(factor))

        coordinates = self.form.shrunk(self.predictor.positions[term.variable], factor)
        kind = "MvNormal" if term.correlated else "Normal"
        return _custom(term.variable, kind, dims, factor, coordinates, dist, logp)

    def _flat(self, name: str, at: np.ndarray, dims: list[str], weights: list[Tensor]) -> Tensor:
        """Its density is flat, unless it is an intercept with a prior. Draws take a stand-in."""
        center, sd = (it[at] for it in self.predictor.stand_in)
        flat = at.ndim or self.predictor.prior.intercept is None
        prior = pm.Flat.dist() if flat else pm.Normal.dist(self.hold(center), self.hold(sd))
        return _custom(
            name,
            "Flat" if flat else "Normal",
            dims,
            sd,
            self.form.flat(at, weights) if self.form else None,
            dist=lambda sd, size: pm.Normal.dist(center, sd, size=size),
            logp=lambda value, *_: pm.logp(prior, value),
        )


def _custom(
    name: str,
    kind: str,
    dims: list[str],
    sd: Tensor,
    coordinates: Coordinates | None,
    dist: Callable[[Tensor, Tensor], Tensor],
    logp: Callable[..., Tensor] | None = None,
) -> Tensor:
    """A variable that follows `dist(sd, size)`, and whose chains start at ξ = 0."""

    def start(rv: Tensor, *inputs: Tensor) -> Tensor:
        zeros = pt.zeros(rv.shape)
        return coordinates.backward(zeros, *inputs) if coordinates else zeros

    return pm.CustomDist(
        name,
        sd,
        *(coordinates.parameters if coordinates else ()),
        dist=lambda sd, *others: dist(sd, others[-1]),
        logp=logp or (lambda value, sd, *_: pm.logp(dist(sd, value.shape), value)),
        support_point=start,
        default_transform=coordinates,
        class_name=kind,
        dims=dims or None,
        shape=[pm.modelcontext(None).dim_lengths[dim] for dim in dims] or None,
    )
