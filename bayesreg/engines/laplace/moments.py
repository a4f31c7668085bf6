"""The coefficients' mean and covariance with no draws, for a model with at most one scale."""

import numpy as np
from scipy import special

from bayesreg.engines.laplace.quadratic import coefficient_mode
from bayesreg.engines.laplace.search import Search, approximation
from bayesreg.model.model import Model

# In rough posterior SDs of the log scale, whose longer tail is toward 0.
_GRID = np.linspace(-10, 5, 31)[:, None]


def posterior_moments(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The mean of θ, and R with the covariance RᵀR. Nothing measures their error.

    The covariance is that at the scale's mean, plus that of the means along a grid of the scale.
    """
    if not model.blocks:
        coefficient_mode(model, model.fixed, model.first_guess()[0])  # refuses separation
    best = approximation(model)
    means, weights = best.mean, np.ones(1)
    if model.learned:
        logs = model.to_point(best.values) + Search(model).units(best) * _GRID
        at = best.expansion.at(logs)
        means, weights = at.mean, special.softmax(at.log_evidence + model.log_hyperprior(at.values))
        best = best.expansion.at(np.log(weights @ np.exp(logs)))
    mean = weights @ means
    root = best.deviations(np.eye(len(mean)), np.array([len(mean)]))
    return mean, np.vstack([root, np.sqrt(weights[:, None]) * (means - mean)])
