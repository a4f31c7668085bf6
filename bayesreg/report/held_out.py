"""Each training row as the other rows predict it, and replicates of the response, for any fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
from scipy import special

from bayesreg.design.design import Design
from bayesreg.engines import Exact
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.psis import log_mean_exp
from bayesreg.families import Family
from bayesreg.families.base import Given
from bayesreg.results.alignment import is_discrete
from bayesreg.results.fit import Fit

if TYPE_CHECKING:
    from bayesreg.engines.sampled import SampledPosterior

MOST_ROWS = 2000
# Rows times draws in importance sampling, which bounds its time to about a second.
_MOST_CELLS = 1_000_000
# Importance sampling has failed if it beats the fit's own LOO by this many nats a row.
_MOST_OPTIMISM = 0.05


@dataclass(frozen=True)
class HeldOut:
    """For some rows: y, its predicted mean, and its predictive CDF (the PIT).

    `method` says how they were found. They are `optimistic` if each row still sways its own.
    """

    y: np.ndarray
    mean: np.ndarray
    pit: np.ndarray
    method: str
    optimistic: bool = False


def family_of(fit: Fit) -> Family | None:
    """The fit's family, or the one that a model file's likelihood turned out to follow."""
    return fit.family or getattr(fit.posterior, "family", None)


def can_simulate(fit: Fit) -> bool:
    """False for a fit that was loaded without the model file that holds its likelihood."""
    return fit.family is not None or cast("SampledPosterior", fit.posterior).response is not None


def rows_at_hand(fit: Fit) -> Design:
    """The design, or the sample of rows that a streamed fit keeps."""
    return getattr(fit.design, "sample", fit.design)


def some_rows(count: int, most: int = MOST_ROWS) -> np.ndarray:
    """All the positions, or the same random ones every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def held_out(fit: Fit) -> HeldOut:
    exact = fit.posterior.exact
    if fit.design.streamed:
        found = _from_sample(fit)
    elif exact is not None and exact.prior.intercept is None:
        found = _closed_form(exact)
    elif can_simulate(fit):
        found = _from_draws(fit)
    else:
        found = HeldOut(np.zeros(0), np.zeros(0), np.zeros(0), "")
    defined = np.isfinite(found.mean) & np.isfinite(found.pit)
    return replace(found, y=found.y[defined], mean=found.mean[defined], pit=found.pit[defined])


def _closed_form(posterior: ExactPosterior) -> HeldOut:
    closed, spectrum = posterior.closed_form, posterior.model.spectrum
    errors = closed.loo_residuals.to_numpy()
    weights = posterior.decomposition.root_weights**2
    squares = np.abs(errors * closed.residuals.to_numpy()) * weights
    with np.errstate(divide="ignore", invalid="ignore"):
        if closed.known_sigma_eps is not None:
            pit = special.ndtr(np.sign(errors) * np.sqrt(squares) / closed.known_sigma_eps)
        else:
            degrees, total = posterior.model.likelihood.m - 1, spectrum.rss0
            if posterior.model.ridge:
                total += spectrum.evidence_terms(np.array([closed.penalty]))[1][0]
            t = np.sqrt(squares * degrees / np.maximum(total - squares, 0))
            pit = special.stdtr(degrees, np.sign(errors) * t)
    method = "in closed form" + ", at the most probable λ" * (posterior.model.fixed_ratio is None)
    return HeldOut(posterior.design.y, posterior.design.y - errors, pit, method)


def _from_sample(fit: Fit) -> HeldOut:
    sample = rows_at_hand(fit)
    rows = sample.rows
    errors = sample.y - fit.posterior.predict(rows, 0.95)["mean"]
    # As in GCV, each row is taken to have the mean leverage.
    errors /= 1 - cast(ExactPosterior, fit.posterior).closed_form.df / fit.design.n
    pit = fit.posterior.predictive_cdf(rows, sample.y)
    return HeldOut(sample.y, sample.y - errors, pit, "as in GCV, for a sample of the streamed rows")


def _from_draws(fit: Fit) -> HeldOut:
    """By importance sampling, with each row's weights cut at √draws times their mean."""
    positions, rng, parts = some_rows(fit.design.n), np.random.default_rng(0), []
    discrete = is_discrete(fit)
    for y, at in _likelihoods(fit, positions, min(_MOST_CELLS // len(positions), 4000)):
        density = at.log_density(y)
        weights = np.exp(density.min(axis=1, keepdims=True) - density)
        weights = np.minimum(weights, weights.sum(axis=1, keepdims=True) / weights.shape[1] ** 0.5)
        weights /= weights.mean(axis=1, keepdims=True)
        below = at.cdf(y)
        if discrete:
            share = rng.random(y.shape)
            below = share * below + (1 - share) * at.cdf(y - 1)
        elpd = log_mean_exp(density + np.log(weights + 1e-300))
        parts.append([(at.mean() * weights).mean(axis=1), (below * weights).mean(axis=1), elpd])
    mean, pit, elpd = np.hstack(parts)
    optimistic = np.mean(elpd - fit.criterion("loo").elpd[positions]) > _MOST_OPTIMISM
    return HeldOut(fit.design.y[positions], mean, pit, "by importance sampling", bool(optimistic))


def replicates(fit: Fit, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows' responses, and simulations of them under about `count` draws: (draws, rows)."""
    design, rng = rows_at_hand(fit), np.random.default_rng(0)
    positions = some_rows(design.n)
    simulated = [at.simulate(rng) for _, at in _likelihoods(fit, positions, count)]
    return design.y[positions], np.vstack(simulated).T


def _likelihoods(fit: Fit, positions: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, Given]]:
    """Blocks of those rows: y as a column, and its distribution under about `count` draws."""
    from bayesreg.engines.responses import linear_blocks

    design, family, posterior = rows_at_hand(fit), family_of(fit), fit.posterior
    rows, step = design.rows, max(fit.engine.draws * fit.engine.chains // count, 1)
    if family is None:
        chosen = np.isin(np.arange(design.n), positions)
        for block, at in cast("SampledPosterior", posterior).blocks(rows):
            table = {name: values[chosen[block], ::step] for name, values in vars(at).items()}
            yield design.y[block][chosen[block], None], type(at)(**table)
        return
    if isinstance(posterior, ExactPosterior):
        posterior, step = replace(posterior, engine=Exact(draws=count, chains=1)), 1
    draws = {
        str(name): each.values.reshape(-1, *each.shape[2:])[::step]
        for name, each in posterior.draws()["posterior"].data_vars.items()
    }
    for block, at in linear_blocks(fit.design, family, draws, rows[positions]):
        yield design.y[positions[block], None], at
