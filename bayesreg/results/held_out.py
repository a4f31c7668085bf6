"""Each training row as the other rows predict it, and replicates of the response, for any fit."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from bayesreg.design.rows import row_blocks
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.psis import log_mean_exp
from bayesreg.engines.responses import Simulated
from bayesreg.results.inputs import some_rows
from bayesreg.results.prediction import affordable_draws, distributions

if TYPE_CHECKING:
    from bayesreg.engines.sampled import SampledPosterior
    from bayesreg.results.fit import Fit

# Importance sampling has failed if it beats the fit's own LOO by this many nats a row.
_MOST_OPTIMISM = 0.05
# Not 0, with which users simulate their columns.
_SEED = 0x10071


@dataclass(frozen=True)
class HeldOut:
    """For each row that the others can predict: y, and its mean, SD and CDF under their posterior.

    method: how they were found. They are `optimistic` if each row still sways its own.
    positions: in `design.sample`.
    pit: the CDF at y. For a count it is drawn at random from the step there, to be uniform.
    leverage: the share of the variance that is the mean's uncertainty, as in the hat matrix.
    fitted: about the mean that the row has when it is not left out.
    zero: the probability of 0, which is 0 for a continuous response.
    """

    method: str
    optimistic: bool
    positions: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    pit: np.ndarray
    leverage: np.ndarray
    fitted: np.ndarray
    zero: np.ndarray

    def __getitem__(self, which: np.ndarray) -> HeldOut:
        arrays = (getattr(self, it.name)[which] for it in fields(self)[2:])
        return HeldOut(self.method, self.optimistic, *arrays)

    @cached_property
    def z(self) -> np.ndarray:
        """Quantile residuals, which are standard normal under the model in every family."""
        return special.ndtri(self.pit.clip(1e-16, 1 - 1e-16))

    def covered(self, prob: float = 0.95) -> np.ndarray:
        """Whether each y lies in its predictive interval."""
        return np.abs(self.pit - 0.5) <= prob / 2


def can_simulate(fit: Fit) -> bool:
    """False for a fit that was loaded without the model file that holds its likelihood."""
    posterior: Any = fit.posterior
    return posterior.family is not None or posterior.response is not None


def held_out_rows(fit: Fit) -> HeldOut:
    """Each training row as the other rows predict it."""
    posterior: Any = fit.posterior
    exact, y, optimistic = posterior.exact, fit.design.sample.y, False
    if not can_simulate(fit):
        table, method = [np.full(len(y), np.nan)] * 6, ""
    elif fit.design.streamed:
        table, method = _from_sample(fit), "as in GCV, for a sample of the streamed rows"
    elif exact is not None and exact.prior.intercept is None:
        table, method = _closed_form(exact), "in closed form, at the most probable scales"
    elif posterior is not exact and posterior.has_cavities:
        table, method = _from_cavities(posterior), "from the Gaussian approximation"
    else:
        (*table, elpd), method = _from_draws(fit), "by importance sampling"
        optimistic = bool(np.mean(elpd - fit.criterion("loo").elpd) > _MOST_OPTIMISM)
    found = HeldOut(method, optimistic, np.arange(len(y)), y, *table)
    defined = np.isfinite(found.mean + found.pit)
    return found if defined.all() else found[defined]


def _closed_form(posterior: ExactPosterior) -> list[np.ndarray]:
    """σε is estimated without the row, too, so that an outlier does not hide itself."""
    closed, design = posterior.closed_form, posterior.design
    errors, residuals = closed.loo_residuals.to_numpy(), closed.residuals.to_numpy()
    weighted = residuals / design.rows.variances
    squares = np.abs(errors * weighted)
    with np.errstate(divide="ignore", invalid="ignore"):
        if closed.known_sigma_eps is not None:
            variance, degrees = closed.known_sigma_eps**2, np.inf
        else:
            # The penalised sum of squares is the residuals' product with y, about any constant.
            target, degrees = design.rows.target, posterior.model.likelihood.m - 1
            total = weighted @ (target - target.mean() * design.intercept)
            variance = np.maximum(total - squares, 0) / degrees
        t, sd = np.sign(errors) * np.sqrt(squares / variance), np.sqrt(variance * errors / weighted)
    pit = special.stdtr(degrees, t) if degrees < 20_000 else special.ndtr(t)
    leverage = closed.hat_diagonal.to_numpy()
    return [design.y - errors, sd, pit, leverage, design.y - residuals, np.zeros(design.n)]


def _from_sample(fit: Fit) -> list[np.ndarray]:
    """Each row is taken to have the mean leverage."""
    rows, posterior = fit.design.sample.rows, fit.posterior
    y, predicted = rows.response, posterior.predict(rows, 0.95)
    df = posterior.exact.closed_form.df if posterior.exact else fit.plug_in.df
    leverage, fitted = np.full(len(y), df / fit.design.n), predicted["mean"]
    pit, zero = posterior.predictive_cdf(rows, y), 0 * y
    if posterior.discrete:
        pit -= np.random.default_rng(_SEED).random(len(y)) * np.exp(posterior.log_predictive(rows))
        zero = posterior.predictive_cdf(rows, zero)
    return [y - (y - fitted) / (1 - leverage), predicted["sd"], pit, leverage, fitted, zero]


def _from_cavities(posterior: SampledPosterior) -> list[np.ndarray]:
    from bayesreg.engines.laplace.leave_out import LeaveOut

    best, rng, parts = posterior.approximation, np.random.default_rng(_SEED), []
    model = best.expansion.model
    leave_out = LeaveOut(best.expansion, model.to_point(best.values)[None])
    for block in row_blocks(len(model.data), 8):
        data = model.data[block]
        ((at, weights),) = leave_out.predictive(data)
        mean, sd, pit, leverage, _, zero = _mixture(at, weights, data.y, posterior.discrete, rng)
        own = model.given(data, model.etas(data, best.mean[0]), best.values)
        if model.family.quadratic:
            leverage = 1 - own.variance() / sd**2
        parts.append([mean, sd, pit, leverage, own.mean(), zero])
    return [*np.hstack(parts)]


def _from_draws(fit: Fit) -> list[np.ndarray]:
    """With each row's importance weights cut at √draws times their mean. The last array is elpd."""
    rows, rng, parts = fit.design.rows, np.random.default_rng(_SEED), []
    for block, at in distributions(fit, rows, affordable_draws(len(rows))):
        y = rows.response[block]
        density = at.log_density(y[:, None])
        weights = np.exp(density.min(axis=1, keepdims=True) - density)
        weights = np.minimum(weights, weights.sum(axis=1, keepdims=True) / weights.shape[1] ** 0.5)
        weights /= weights.sum(axis=1, keepdims=True)
        elpd = log_mean_exp(density + np.log(weights * weights.shape[1] + 1e-300))
        parts.append([*_mixture(at, weights, y, fit.posterior.discrete, rng), elpd])
    return [*np.hstack(parts)]


def _mixture(
    at: Any, weights: np.ndarray, y: np.ndarray, discrete: bool, rng: np.random.Generator
) -> list[np.ndarray]:
    """The arrays of `HeldOut` from `mean` on, for distributions along the last axis."""

    def average(values: np.ndarray) -> np.ndarray:
        return (values * weights).sum(axis=1)

    y, means = y[:, None], at.mean()
    mean, pit, zero = average(means), average(at.cdf(y)), np.zeros(len(y))
    if discrete:
        pit -= rng.random(len(y)) * (pit - average(at.cdf(y - 1)))
        zero = average(at.cdf(0 * y))
    within = (at.replicates - means) ** 2 if isinstance(at, Simulated) else at.variance()
    between = average((means - mean[:, None]) ** 2)
    with np.errstate(invalid="ignore"):
        variance = between + average(within)
        return [mean, np.sqrt(variance), pit, between / variance, means.mean(axis=1), zero]


def replicates(fit: Fit, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' responses, and simulations of them under about `count` draws: (draws, rows)."""
    rows, rng = fit.design.sample.rows, np.random.default_rng(_SEED)
    some = some_rows(len(rows))
    # A user's likelihood may be tied to the training rows, all together.
    rows, shown = (rows[some], slice(None)) if fit.posterior.family else (rows, some)
    simulated = np.vstack([at.simulate(rng) for _, at in distributions(fit, rows, count)])
    return rows.response[shown], simulated[shown][:, :: max(simulated.shape[1] // count, 1)].T
