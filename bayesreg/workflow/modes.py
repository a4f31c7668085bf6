"""`find_map`: one best value of the weights, and which of the possible meanings of best it has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from bayesreg.data.design import Design
from bayesreg.display import Displayed, Part, number
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines import Exact
from bayesreg.errors import listing, warn
from bayesreg.exact.existence import has_exact_posterior
from bayesreg.exact.mixture import intercept_lost
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.families import Family, Gaussian
from bayesreg.glm.estimates import mode_estimate
from bayesreg.glm.problem import pose
from bayesreg.linear.decomposition import decompose
from bayesreg.linear.selection import best_penalty
from bayesreg.linear.spectrum import Spectrum
from bayesreg.priors import Lasso, Prior, Ridge
from bayesreg.workflow.fitting import as_design, fittable

MEANINGS = {
    "fixed": "the posterior mode of the weights at the fixed scales",
    "joint": "the joint mode of the weights and σε, where σε² = RSS/n if its prior is flat",
    "marginal": "the weights at the mode of the marginal posterior of the log scales",
    "reml": "the weights at the scales of highest marginal likelihood (REML)",
    "laplace": "the weights at the marginal mode of the log scales, by a Gaussian approximation",
}


@dataclass(frozen=True, eq=False, repr=False)
class MapEstimate(Displayed):
    """`coef` is in the user's units, and `kind` is a key of `MEANINGS`.

    `scales` holds every scale by its name in the model. `penalty` is the factor on ‖w‖², or on
    ‖w‖₁ for the lasso, beside the RSS or the deviance. A number that the model lacks is NaN.
    """

    coef: pd.Series
    scales: dict[str, Any]
    penalty: float
    df: float
    kind: str
    on_boundary: bool = False
    notes: tuple[str, ...] = ()

    @property
    def sigma_eps(self) -> float:
        return self.scales.get("sigma_eps", math.nan)

    @property
    def sigma_w(self) -> Any:
        """A Series by group under `GroupedRidge`."""
        return self.scales.get("sigma_w", math.nan)

    @property
    def sigma_ratio(self) -> Any:
        """λ = σε/σw."""
        with np.errstate(all="ignore"):
            return np.divide(self.sigma_eps, self.sigma_w)

    @property
    def meaning(self) -> str:
        return MEANINGS[self.kind]

    def _parts(self) -> Sequence[Part]:
        numbers = self.scales | {"penalty": self.penalty, "df": self.df}
        scalars = (
            f"{k} {number(x)}" for k, x in numbers.items() if np.ndim(x) == 0 and not np.isnan(x)
        )
        groups = [self.sigma_w.to_frame()] if np.ndim(self.sigma_w) else []
        return [
            f"MAP: {self.meaning}",
            "; ".join(scalars),
            self.coef.to_frame(),
            *groups,
            *self.notes,
        ]


def find_map(
    design: Design | str,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | None = None,
    **design_options: Any,
) -> MapEstimate:
    """The most probable weights, for a `Design` or a formula on a table.

    With σw learned, the joint density has no maximum: it grows without bound as σw → 0. The weights
    are then taken at the mode of the scales, which is found with the weights integrated out.
    """
    design = as_design(design, table, **design_options)
    design, prior, family = fittable(design, prior, family)
    found = None
    if has_exact_posterior(prior, family):
        assert isinstance(family, Gaussian)
        found = _closed_form(design, prior, family)
    found = found or _iterated(design, prior, family)
    for note in found.notes:
        warn(note)
    return found


def _is_improper(law: object) -> bool:
    return isinstance(law, ScaleDistribution) and not law.proper


def _closed_form(design: Design, prior: Prior, family: Gaussian) -> MapEstimate | None:
    """Gaussian ridge, from the decomposition. None for priors that need a general search."""
    decomposition = decompose(design)
    spectrum, noise = decomposition.spectrum, family.sigma_eps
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
        penalty, sigma_eps = ExactPosterior(design, prior, family, Exact(), 0).scales.mode
        learned = (
            isinstance(prior, Ridge) and prior.penalty is None and not isinstance(sigma_w, float)
        )
        kind = "marginal" if known is None or (learned and spectrum.r) else "fixed"
    at = np.array([penalty])
    kept = spectrum.kept(at)[0]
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
    w = decomposition.weights((kept * spectrum.coordinates)[:, None])[:, 0]
    coef = pd.Series(
        design.coefficients(level, w), pd.Index(design.coef_names, name="term"), name="coef"
    )
    scales = {"sigma_eps": known or sigma_eps}
    if isinstance(prior, Ridge) and spectrum.r:
        scales["sigma_w"] = sigma_w
    return MapEstimate(
        coef, scales, penalty, float(spectrum.df(at)[0]), kind, boundary, tuple(notes)
    )


def _level(spectrum: Spectrum, prior: Prior, sigma_eps: np.ndarray) -> np.ndarray:
    """The intercept's mode at each σε."""
    law = prior.intercept
    lost = intercept_lost(spectrum, law, sigma_eps**2 + 1e-300)
    return spectrum.level + lost * (law.mu - spectrum.level if law else 0.0)


def _joint_noise(
    spectrum: Spectrum, prior: Prior, law: ScaleDistribution, sigma_w: float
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
                _level(spectrum, prior, np.exp(t)) - spectrum.level
            ) ** 2 / spectrum.level_variance
        own = (
            (law.log_density(t + 1e-5) - law.log_density(t - 1e-5)) / 2e-5 - 1 if law.proper else 0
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


def _iterated(design: Design, prior: Prior, family: Family) -> MapEstimate:
    problem = pose(design, prior, family)
    estimate = mode_estimate(problem)
    scales: dict[str, Any] = {
        h.name: pd.Series(estimate.values[h.name], pd.Index(h.labels, name=h.dim), name=h.name)
        if h.dim
        else float(estimate.values[h.name])
        for h in problem.hyperparameters
    }
    if isinstance(prior, Ridge | Lasso) and len(problem.shrunk):
        scales["sigma_w"] = problem.prior_sd(estimate.values).item()
    exact = isinstance(family, Gaussian) and not isinstance(prior, Lasso)
    kind = "fixed" if not problem.learned else "marginal" if exact else "laplace"
    notes = tuple(
        f"The density of {name} is highest on a boundary, at 0 or infinity. "
        "Fix it, or give it a proper prior."
        for name in estimate.unbounded
    )
    return MapEstimate(
        estimate.coef, scales, estimate.penalty, estimate.df, kind, bool(notes), notes
    )
