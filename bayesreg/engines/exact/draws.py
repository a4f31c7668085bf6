"""Independent draws from the exact posterior: the scales, and then the coefficients."""

import numpy as np

from bayesreg.engines.exact.mixture import intercept_prior_share
from bayesreg.engines.exact.scales import ScalePosterior
from bayesreg.errors import InputError
from bayesreg.linear.decomposition import Decomposition

MOST_CELLS = 200_000_000


def draw(
    decomposition: Decomposition, scales: ScalePosterior, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draws by name, each with `count` as its first dimension."""
    model, design = scales.model, decomposition.design
    spectrum, prior = model.spectrum, model.prior.intercept
    if count * design.p > MOST_CELLS:
        raise InputError(
            f"{count:,} draws of {design.p:,} weights are more than the limit of {MOST_CELLS:,} "
            f"numbers. Fit with engine=Exact(draws={max(MOST_CELLS // design.p // 4, 1)}). "
            "Summaries, criteria and predictions need no draws."
        )
    u, t = scales.draw(count, rng)
    penalty, sigma_eps = np.exp(2 * u), np.exp(t)

    shrinkage = spectrum.shrinkage(penalty)
    coordinates = rng.standard_normal(shrinkage.shape)
    coordinates *= np.sqrt(shrinkage) * sigma_eps[:, None]
    coordinates += shrinkage * spectrum.coordinates
    null: np.ndarray | float = 0.0
    if decomposition.deficient:
        # The null space keeps its prior: draw from the prior, and remove the part outside it.
        noise = rng.standard_normal((design.p, count))
        noise *= np.exp(t - u)
        noise[~decomposition.shrinkable] = 0
        coordinates[:, : spectrum.r] -= decomposition.coordinates_of(noise).T
        null = decomposition.complete(noise)
    w = decomposition.slopes(coordinates.T)
    w += null

    share = intercept_prior_share(spectrum, prior, sigma_eps**2)
    intercept = spectrum.intercept + share * (prior.mu - spectrum.intercept if prior else 0.0)
    intercept += (
        sigma_eps * np.sqrt((1 - share) * spectrum.intercept_variance) * rng.standard_normal(count)
    )

    coefficients = design.coefficients(intercept, w)
    draws = {"w": coefficients[int(design.intercept) :].T, "w_std": w.T} if design.p else {}
    if design.intercept:
        draws |= {"intercept": coefficients[0], "intercept_std": intercept}
    draws["sigma_eps"] = sigma_eps
    if model.ridge:
        df = spectrum.n - spectrum.m + shrinkage[:, : spectrum.r].sum(axis=1)
        draws |= {"sigma_w": np.exp(t - u), "sigma_ratio": np.exp(u), "penalty": penalty, "df": df}
    return draws
