"""`find_map`: one best value of the weights, and which of the possible meanings of best it has."""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq

from bayesreg.design.design import Design
from bayesreg.display import number
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import Exact
from bayesreg.engines.exact.mixture import intercept_prior_share
from bayesreg.engines.laplace.estimates import MapEstimate, mode_estimate, penalized
from bayesreg.engines.laplace.marginal import marginal_estimate
from bayesreg.errors import listing, warn
from bayesreg.families import Family
from bayesreg.linear.decomposition import decompose
from bayesreg.linear.selection import best_penalty
from bayesreg.linear.spectrum import Spectrum
from bayesreg.model.model import Model, describe_model
from bayesreg.priors import Prior, Ridge
from bayesreg.workflow.fitting import as_design, fittable


def find_map(
    design: Design | str,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | str | None = None,
    **design_options: Any,
) -> MapEstimate:
    """The most probable weights, for a `Design` or a formula on a table.

    With σw learned, the joint density has no maximum: it grows without bound as σw → 0. The weights
    are then taken at the mode of the scales, which is found with the weights integrated out.
    """
    model = fittable(as_design(design, table, **design_options), prior, family)
    found = (Exact().supports(model) and _closed_form(model)) or mode_estimate(model)
    for note in found.notes:
        warn(note)
    return found


def penalized_estimate(
    design: Design, prior: Prior | None = None, family: Family | str | None = None
) -> MapEstimate:
    """Maximise the likelihood less the prior's penalty. Under `Flat()` this is maximum likelihood.

    A penalty that the prior leaves open is set at the marginal mode of the scales. With group
    terms, all that is shrunk is integrated out and the rest maximised, as in lme4.
    """
    model = describe_model(design, prior, family)
    if model.is_plain:
        return penalized(model)
    gaussian = all(block.gaussian for block in model.blocks) and design.noise is None
    return marginal_estimate(model) if design.groups and gaussian else mode_estimate(model)


def _is_improper(distribution: object) -> bool:
    return isinstance(distribution, ScaleDistribution) and not distribution.proper


def _closed_form(model: Model) -> MapEstimate | None:
    """Gaussian ridge, from the decomposition. None for priors that need a general search."""
    decomposition, prior = decompose(model.design), model.prior
    spectrum, noise = decomposition.spectrum, model.family.parameters["sigma_eps"]
    notes: list[str] = []
    known = None if isinstance(noise, ScaleDistribution) else noise
    sigma_w = prior.sigma_w if isinstance(prior, Ridge) and spectrum.r else None
    if isinstance(sigma_w, float) and known is None:
        assert isinstance(noise, ScaleDistribution)
        kind = "joint"
        sigma_eps, notes = _joint_noise(spectrum, prior, noise, sigma_w)
        penalty = (sigma_eps / sigma_w) ** 2
    elif _is_improper(sigma_w):
        if prior.intercept is not None or not (known or _is_improper(noise)):
            return None
        kind, penalty = "reml", best_penalty(decomposition, "reml", known)
        sigma_eps = known or math.sqrt(
            spectrum.evidence_terms(np.array([penalty]))[1][0] / spectrum.m
        )
    else:
        penalty, sigma_eps = Exact().fit(model, 0).scales.mode
        learned = (
            isinstance(prior, Ridge) and prior.penalty is None and not isinstance(sigma_w, float)
        )
        kind = "marginal" if known is None or (learned and spectrum.r) else "fixed"
    at = np.array([penalty])
    kept = spectrum.shrinkage(at)[0]
    if not isinstance(sigma_w, float):
        # As the penalty vanishes along with σε, their ratio is the SD that the weights show.
        seen = math.sqrt(np.mean((spectrum.z / spectrum.s) ** 2)) if spectrum.r else math.nan
        sigma_w = sigma_eps / math.sqrt(penalty) if penalty else seen
    boundary = kind in ("reml", "joint") and penalty in (0, math.inf)
    if boundary and kind == "reml":
        limit = "σε = 0, so the fit is exact" if penalty == 0 else "σw = 0, so every weight is 0"
        notes.append(
            f"The marginal likelihood is highest on the boundary {limit}. "
            "Use the default prior, whose mode is inside, or fit() to average over the scales."
        )
    level = _level(spectrum, prior, np.array([sigma_eps]))[0]
    w = decomposition.slopes((kept * spectrum.coordinates)[:, None])[:, 0]
    scales: dict[str, Any] = {"sigma_eps": np.asarray(known or sigma_eps)}
    if isinstance(prior, Ridge) and spectrum.r:
        scales["sigma_w"] = np.asarray(sigma_w)
    theta, df = model.mean.pack({"intercept_std": level, "w_std": w}), float(spectrum.df(at)[0])
    return MapEstimate(model, theta, scales, penalty, df, kind, boundary, tuple(notes))


def _level(spectrum: Spectrum, prior: Prior, sigma_eps: np.ndarray) -> np.ndarray:
    """The intercept's mode at each σε."""
    distribution = prior.intercept
    lost = intercept_prior_share(spectrum, distribution, sigma_eps**2 + 1e-300)
    return spectrum.intercept + lost * (
        distribution.mu - spectrum.intercept if distribution else 0.0
    )


def _joint_noise(
    spectrum: Spectrum, prior: Prior, distribution: ScaleDistribution, sigma_w: float
) -> tuple[float, list[str]]:
    """σε at the best fixed point of alternating between the ridge weights and σε.

    The fixed points are the stationary points of the density maximised over the weights, which a
    scan finds all of, where alternating finds the one nearest its start.
    """

    def rise(t: Any) -> np.ndarray:
        """The slope of that profile by t = log σε."""
        t = np.atleast_1d(t)
        rss = spectrum.rss(np.exp(2 * t) / sigma_w**2)
        if prior.intercept is not None:
            rss += (
                _level(spectrum, prior, np.exp(t)) - spectrum.intercept
            ) ** 2 / spectrum.intercept_variance
        own = (
            (distribution.log_density(t + 1e-5) - distribution.log_density(t - 1e-5)) / 2e-5 - 1
            if distribution.proper
            else 0
        )
        return rss * np.exp(-2 * t) - spectrum.n + own

    total = spectrum.rss0 + spectrum.z @ spectrum.z
    grid = math.log(total or 1) / 2 + np.arange(-40, 20, 0.05)
    slopes = rise(grid)
    (peaks,) = np.nonzero((slopes[:-1] > 0) & (slopes[1:] <= 0))
    remedy = "Fix σε, or learn σw too."
    if not len(peaks):
        return 0.0, [
            "The weights can fit y exactly, so the joint density grows without bound as σε → 0. "
            f"This estimate is on that boundary. {remedy}"
        ]
    modes = np.exp([brentq(lambda t: rise(t)[0], grid[j], grid[j + 1], xtol=1e-14) for j in peaks])
    notes = []
    if slopes[0] < 0:
        notes.append(
            "The joint density grows without bound as σε → 0, where the weights fit y exactly. "
            f"This estimate is its best local mode. {remedy}"
        )
    elif len(modes) > 1:
        notes.append(
            f"The joint density has modes at σε = {listing(map(number, modes))}, and this estimate "
            "is the highest. fit() averages over them."
        )
    heights = np.array([slopes[peaks[0] : j].sum() for j in peaks])
    return float(modes[heights.argmax()]), notes
