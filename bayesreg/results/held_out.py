"""Each training row as the other rows predict it, and replicates of the response, for any fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines import Exact
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.psis import log_mean_exp
from bayesreg.engines.responses import Simulated, linear_blocks
from bayesreg.errors import InputError
from bayesreg.families import Family
from bayesreg.memory import require_memory
from bayesreg.results.inputs import rows_at_hand, some_rows
from bayesreg.results.prediction import by_row

if TYPE_CHECKING:
    from bayesreg.engines.sampled import SampledPosterior
    from bayesreg.results.fit import Fit

# Rows times draws in importance sampling, unless that leaves under `_FEWEST_DRAWS`.
_MOST_CELLS, _FEWEST_DRAWS = 1_000_000, 200
# Importance sampling has failed if it beats the fit's own LOO by this many nats a row.
_MOST_OPTIMISM = 0.05
# Not 0, with which users simulate their columns.
_SEED = 0x10071


@dataclass(frozen=True)
class HeldOut:
    """For each row that the others can predict: y, and its mean, SD and CDF under their posterior.

    positions: among `rows_at_hand`.
    pit: the CDF at y. For a count it is drawn at random from the step there, to be uniform.
    leverage: the share of the variance that is the mean's uncertainty, as in the hat matrix.
    fitted: about the mean that the row has when it is not left out.
    zero: the probability of 0, which is 0 for a continuous response.
    method: how they were found. They are `optimistic` if each row still sways its own.
    """

    positions: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    pit: np.ndarray
    leverage: np.ndarray
    fitted: np.ndarray
    zero: np.ndarray
    method: str = ""
    optimistic: bool = False

    def __getitem__(self, which: np.ndarray) -> "HeldOut":
        arrays: Any = {k: it[which] for k, it in vars(self).items() if isinstance(it, np.ndarray)}
        return replace(self, **arrays)

    @property
    def z(self) -> np.ndarray:
        """Quantile residuals, which are standard normal under the model in every family."""
        return special.ndtri(self.pit.clip(1e-16, 1 - 1e-16))


def family_of(fit: "Fit") -> Family | None:
    """The fit's family, or the one that a model file's likelihood turned out to follow."""
    return fit.family or fit.posterior.family


def can_simulate(fit: "Fit") -> bool:
    """False for a fit that was loaded without the model file that holds its likelihood."""
    return fit.family is not None or cast("SampledPosterior", fit.posterior).response is not None


def held_out(fit: "Fit") -> HeldOut:
    """`Fit.held_out` keeps the result."""
    posterior: Any = fit.posterior
    exact, y, optimistic = posterior.exact, rows_at_hand(fit).y, False
    if not can_simulate(fit):
        table, method = np.full((6, len(y)), np.nan), ""
    elif fit.design.streamed:
        table, method = _from_sample(fit), "as in GCV, for a sample of the streamed rows"
    elif exact is not None and exact.prior.intercept is None:
        table = _closed_form(exact)
        method = "in closed form, at the most probable scales"
    elif posterior is not exact and posterior.has_cavities:
        table, method = _from_cavities(posterior), "from the Gaussian approximation"
    else:
        *table, elpd = _from_draws(fit)
        method = "by importance sampling"
        optimistic = bool(np.mean(elpd - fit.criterion("loo").elpd) > _MOST_OPTIMISM)
    found = HeldOut(np.arange(len(y)), y, *table, method, optimistic)  # type: ignore[call-arg]
    defined = np.isfinite(found.mean + found.pit)
    return found if defined.all() else found[defined]


def _closed_form(posterior: ExactPosterior) -> Any:
    """σε is estimated without the row, too, so that an outlier does not hide itself."""
    closed, y = posterior.closed_form, posterior.design.y
    errors, leverage = closed.loo_residuals.to_numpy(), closed.hat_diagonal.to_numpy()
    residuals, weights = closed.residuals.to_numpy(), 1 / posterior.design.rows.variances
    squares = np.abs(errors * residuals) * weights
    with np.errstate(divide="ignore", invalid="ignore"):
        if closed.known_sigma_eps is not None:
            variance: Any = closed.known_sigma_eps**2
            pit = special.ndtr(np.sign(errors) * np.sqrt(squares / variance))
        else:
            # The penalised sum of squares is the residuals' product with y, about any constant.
            target = y if posterior.design.offset is None else y - posterior.design.offset
            total = (residuals * weights) @ (target - target.mean() * posterior.design.intercept)
            degrees = posterior.model.likelihood.m - 1
            variance = np.maximum(total - squares, 0) / degrees
            t = np.sign(errors) * np.sqrt(squares / variance)
            pit = special.stdtr(degrees, t) if degrees < 20_000 else special.ndtr(t)
        sd = np.sqrt(variance * errors / (residuals * weights))
    return y - errors, sd, pit, leverage, y - residuals, np.zeros(len(y))


def _from_sample(fit: "Fit") -> Any:
    """Each row is taken to have the mean leverage."""
    rows, posterior = fit.design.sample.rows, fit.posterior
    y, predicted = rows.response, posterior.predict(rows, 0.95)
    df = posterior.exact.closed_form.df if posterior.exact else fit.plug_in.df
    leverage, fitted = np.full(len(y), df / fit.design.n), predicted["mean"]
    pit, zero = posterior.predictive_cdf(rows, y), 0 * y
    if posterior.discrete:
        pit -= np.random.default_rng(_SEED).random(len(y)) * np.exp(posterior.log_predictive(rows))
        zero = posterior.predictive_cdf(rows, zero)
    return y - (y - fitted) / (1 - leverage), predicted["sd"], pit, leverage, fitted, zero


def _from_cavities(posterior: "SampledPosterior") -> np.ndarray:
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
    return np.hstack(parts)


def _from_draws(fit: "Fit") -> Any:
    """With each row's importance weights cut at √draws times their mean. The last row is elpd."""
    rows, rng, parts = fit.design.rows, np.random.default_rng(_SEED), []
    for block, at in distributions(fit, rows, affordable_draws(len(rows))):
        y = rows.response[block]
        density = at.log_density(y[:, None])
        weights = np.exp(density.min(axis=1, keepdims=True) - density)
        weights = np.minimum(weights, weights.sum(axis=1, keepdims=True) / weights.shape[1] ** 0.5)
        weights /= weights.sum(axis=1, keepdims=True)
        elpd = log_mean_exp(density + np.log(weights * weights.shape[1] + 1e-300))
        parts.append([*_mixture(at, weights, y, fit.posterior.discrete, rng), elpd])
    return np.hstack(parts)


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


def replicates(fit: "Fit", count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' responses, and simulations of them under about `count` draws: (draws, rows)."""
    rows, rng = fit.design.sample.rows, np.random.default_rng(_SEED)
    positions = some_rows(len(rows))
    # A user's likelihood may be tied to the training rows, all together.
    rows, kept = (rows[positions], slice(None)) if family_of(fit) else (rows, positions)
    simulated = np.vstack([at.simulate(rng) for _, at in distributions(fit, rows, count)])
    return rows.response[kept], simulated[kept][:, :: max(simulated.shape[1] // count, 1)].T


def predictive_draws(
    fit: "Fit", chunks: Iterable[Rows], count: int, noise: bool, rng: np.random.Generator
) -> pd.DataFrame:
    """See `Fit.predict_draws`."""
    total = fit.engine.draws * fit.engine.chains
    if not isinstance(count, int | np.integer) or not 0 < count <= total:
        raise InputError(f"draws={count!r}: give a whole number from 1 to the fit's {total:,}.")

    def compute(rows: Rows) -> Any:
        require_memory(24 * count * len(rows), f"{count:,} draws a row", "Lower draws=.")
        parts = []
        for _, at in distributions(fit, rows, count):
            values = at.simulate(rng) if noise else at.mean()
            parts.append(values[:, np.arange(count) * values.shape[1] // count])
        return np.vstack(parts).T

    return by_row(chunks, range(count), compute).rename_axis(columns="draw")


def affordable_draws(rows: int) -> int:
    return max(_MOST_CELLS // rows, _FEWEST_DRAWS)


def thinned(fit: "Fit", count: int) -> dict[str, np.ndarray]:
    """The variables under about `count` of the draws, or all, along the first axis."""
    posterior: Any = fit.posterior
    total = fit.engine.draws * fit.engine.chains
    if isinstance(posterior, ExactPosterior):
        draws = replace(posterior, engine=Exact(min(count, total), 1)).draws()["posterior"]
        return {str(name): each.values[0] for name, each in draws.data_vars.items()}
    return {name: each[:: max(total // count, 1)] for name, each in posterior.flat.items()}


def distributions(fit: "Fit", rows: Rows, count: int) -> Iterator[tuple[slice, Any]]:
    """Blocks of rows, with the response's distribution under at least about `count` draws."""
    if (family := family_of(fit)) is None:
        return cast("SampledPosterior", fit.posterior).blocks(rows)
    return linear_blocks(fit.design, family, thinned(fit, count), rows)
