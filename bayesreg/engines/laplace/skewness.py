"""A check of the Gaussian approximation for streams too long for importance weights."""

import numpy as np

from bayesreg.blocks import noise_scale
from bayesreg.design.rows import row_blocks
from bayesreg.engines.laplace.expansion import (
    Anchor,
    Approximation,
)
from bayesreg.errors import Inaccurate
from bayesreg.model.model import Model, Observations

# The limits on the variance of a coefficient's true log density less the Gaussian one,
# which moves a 95% limit by about 0.1 SD, and on the bias of a group term's log SD, in its SDs.
_MOST_VARIANCE, _MOST_BIAS = 0.2**2 / 6, 0.1


def require_gaussian(best: Approximation) -> None:
    """Raises `Inaccurate` if a coefficient, or a group term's effects on average, are skewed.

    It takes one pass and no draws. Importance weights add up the errors of all the coefficients, so
    with many groups they are uneven even though each effect's posterior is all but Gaussian.
    """
    model, (posterior,) = best.expansion.model, best.posteriors
    k, information = model.mean.n_dense, best.expansion.grams[0].diagonal
    covariance = posterior.covariance(np.arange(k))
    directions = covariance / np.sqrt(covariance.diagonal())[:, None]
    third, fourth = model.total(_derivatives, (Anchor(best.mean[0], best.values), directions))
    if not np.all(third[:k] ** 2 / 6 + fourth[:k] ** 2 / 24 < _MOST_VARIANCE):
        raise Inaccurate("A coefficient's posterior is skewed, as when it rests on a few events.")
    for block in model.mean.groups:
        at, (shares,) = model.mean.places[block], posterior.learning[block][1]
        own = shares / np.maximum(information[at], 1e-300)  # each variance, given the others
        errors = third[at] ** 2 * own**3 / 6 + fourth[at] ** 2 * own**4 / 24
        # The evidence is short by half of each error, which grows as the cube of that variance.
        bias = 3 * errors @ (1 - shares) / np.sqrt(2 * shares @ shares + 1)
        if not (errors.mean() < _MOST_VARIANCE and bias < _MOST_BIAS):
            raise Inaccurate(
                f"The levels of {block.term.group!r} have too few rows or events for a Gaussian "
                "approximation."
            )


def _derivatives(model: Model, data: Observations, work: tuple[Anchor, np.ndarray]) -> np.ndarray:
    """The log-likelihood's third and fourth, along each direction and then each group effect."""
    (anchor, directions), total = work, np.zeros((2, model.mean.size))
    h, k = 0.02 * float(noise_scale(anchor.values)), len(directions)
    rules = np.array([[0, 1, -2, 1, 0], [-1, 2, 0, -2, 1]]) / [[h**2], [2 * h**3]]
    for rows in row_blocks(len(data), k, cells=1 << 19):
        some = data[rows]
        (matrix,), (eta,) = some.matrices, model.etas(some, anchor.theta)
        near = model.given(some, [eta[:, None] + h * np.arange(-2, 3)], anchor.values)
        third, fourth = rules @ near.score(some.y[:, None]).T
        squares = (moves := matrix @ directions.T) * moves
        total[:, :k] += third @ (squares * moves), fourth @ (squares * squares)
        if matrix.sparse is not None:
            total[:, k:] += third @ matrix.sparse**3, fourth @ matrix.sparse**4
    return total
