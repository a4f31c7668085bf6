"""A rough mode and curvature, from which NUTS takes its coordinates and its first points."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesreg.blocks import Values
from bayesreg.engines.laplace.expansion import Anchor, Expansion
from bayesreg.engines.laplace.quadratic import Quadratic, marginal_mode, separation
from bayesreg.engines.laplace.search import Search
from bayesreg.errors import Inaccurate
from bayesreg.model.model import Model

# A linear predictor this far out means that the search was running off to infinity.
_SEPARATED = 25


@dataclass(frozen=True)
class Start:
    """Plain columns have a `quadratic`, and other models each coefficient's `information`."""

    theta: np.ndarray
    values: Values
    quadratic: Quadratic | None = None
    information: tuple[np.ndarray, ...] = ()


def rough_start(model: Model) -> Start:
    theta, values = model.first_guess()
    few_scales = all(block.few_scales for block in model.blocks)
    if model.is_plain and model.family.quadratic and not few_scales:
        return Start(theta, values, Quadratic.at(model, theta, values))
    if model.is_plain:
        theta, best, quadratic = marginal_mode(model, tolerance=0.05)
        return Start(theta, values if model.unbounded_scales(best) else best, quadratic)
    at = Expansion(model, Anchor(theta, values)).given(values)
    with suppress(Inaccurate):
        at = Search(model, tolerance=1e-6).run() if few_scales else at
    k = model.mean.n_flat
    unshrunk = model.data.matrices[0].dense[:, :k] @ (at.mean[0] - theta)[:k]
    if model.family.discrete and np.abs(unshrunk).max(initial=0) > _SEPARATED:
        raise separation(model)
    grams, factors = at.expansion.grams, (at.precision[0], 1)
    information = tuple(np.abs(it.diagonal) * f for it, f in zip(grams, factors, strict=False))
    return Start(at.mean[0], at.values, None, information)
