"""`find_map`: one best value of the weights, and which of the possible meanings of best it has."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from bayesreg.design.design import Design, as_design, require_design
from bayesreg.display import number
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import Exact
from bayesreg.engines.exact.mixture import intercept_given
from bayesreg.engines.laplace.estimates import MapEstimate, mode_estimate, penalized
from bayesreg.engines.laplace.marginal import marginal_estimate
from bayesreg.errors import listing, warn
from bayesreg.families import Family
from bayesreg.linear.decomposing import decompose
from bayesreg.linear.selection import best_penalty
from bayesreg.linear.spectrum import Spectrum
from bayesreg.model.model import Model, describe_model
from bayesreg.priors import Prior, Ridge
from bayesreg.workflow.fitting import fittable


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
    require_design(design)
    model = describe_model(design, prior, family)
    if model.is_plain:
        return penalized(model)
    if not design.groups:
        return mode_estimate(model)
    if design.noise is None and all(block.gaussian for block in model.blocks):
        return marginal_estimate(model)
    found = mode_estimate(model)
    note = "With noise= or a lasso the groups stay in, so there is no marginal AIC. Use compare."
    return replace(found, marginal_likelihood=math.nan, notes=(*found.notes, note))


def _is_improper(scale: object) -> bool:
    return isinstance(scale, ScaleDistribution) and not scale.proper


def _closed_form(model: Model) -> MapEstimate | None:
    """Gaussian ridge, from the decomposition. None for priors that need a general search."""
    decomposition, prior, notes = decompose(model.design), model.prior, list[str]()
    spectrum, noise = decomposition.spectrum, model.family.parameters["sigma_eps"]
    known = None if isinstance(noise, ScaleDistribution) else noise
    ridge = prior if isinstance(prior, Ridge) and spectrum.r else None
    sigma_w = ridge and ridge.sigma_w
    if isinstance(sigma_w, float) and isinstance(noise, ScaleDistribution):
        sigma_eps, notes = _joint_noise(spectrum, prior, noise, sigma_w)
        kind, penalty = "joint", (sigma_eps / sigma_w) ** 2
    elif _is_improper(sigma_w):
        if prior.intercept is not None or not (known or _is_improper(noise)):
            return None
        kind, penalty = "reml", best_penalty(decomposition, "reml", known)
        misfit = spectrum.rss0 + spectrum.evidence_terms(np.array([penalty]))[1][0]
        sigma_eps = known or math.sqrt(misfit / spectrum.m)
        if penalty in (0, math.inf):
            limit = "σw = 0, so every weight is 0" if penalty else "σε = 0, so the fit is exact"
            notes.append(
                f"The marginal likelihood is highest on the boundary {limit}. "
                "Use the default prior, whose mode is inside, or fit() to average over the scales."
            )
    else:
        kind = "marginal" if known is None or (ridge and model.learned) else "fixed"
        penalty, sigma_eps = Exact().fit(model, 0).scales.mode
    scales = {"sigma_eps": np.asarray(known or sigma_eps)}
    if ridge and not isinstance(sigma_w, float):
        # As the penalty vanishes along with σε, their ratio is the SD that the weights show.
        seen = math.sqrt(np.mean((spectrum.z / spectrum.s) ** 2))
        sigma_w = sigma_eps / math.sqrt(penalty) if penalty else seen
    if ridge:
        scales["sigma_w"] = np.asarray(sigma_w)
    at, intercept = np.array([penalty]), _intercept(spectrum, prior, np.array([sigma_eps]))[0]
    w = decomposition.slopes((spectrum.shrinkage(at) * spectrum.coordinates).T)[:, 0]
    theta, df = model.mean.pack({"intercept_std": intercept, "w_std": w}), spectrum.df(at).item()
    boundary = kind in ("reml", "joint") and penalty in (0, math.inf)
    return MapEstimate(model, theta, scales, penalty, df, kind, boundary, tuple(notes))


def _intercept(spectrum: Spectrum, prior: Prior, sigma_eps: np.ndarray) -> np.ndarray:
    """Its mode at each σε."""
    return spectrum.intercept + intercept_given(spectrum, prior.intercept, sigma_eps**2 + 1e-300)[0]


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
            shift = _intercept(spectrum, prior, np.exp(t)) - spectrum.intercept
            rss += shift**2 / spectrum.intercept_variance
        change = distribution.log_density(t + 1e-5) - distribution.log_density(t - 1e-5)
        return rss * np.exp(-2 * t) - spectrum.n + (change / 2e-5 - 1 if distribution.proper else 0)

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
