"""Each training row as the other rows predict it, for any fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.families import Family
from bayesreg.glm.likelihoods import Likelihood
from bayesreg.results.alignment import is_discrete
from bayesreg.results.fit import Fit
from bayesreg.workflow.sensitivity import exact_posterior

MOST_ROWS = 2000


@dataclass(frozen=True)
class HeldOut:
    """For the rows at `positions`: y, its predicted mean, and its predictive CDF (the PIT).

    `method` says how they were found.
    """

    positions: np.ndarray
    y: np.ndarray
    mean: np.ndarray
    pit: np.ndarray
    method: str


def family_of(fit: Fit) -> Family | None:
    """The fit's family, or the one that a model file's likelihood turned out to follow."""
    return fit.family or getattr(fit.posterior, "family", None)


def is_streamed(fit: Fit) -> bool:
    return getattr(fit.design, "streamed", False)


def some_rows(count: int, most: int = MOST_ROWS) -> np.ndarray:
    """All the positions, or the same random ones every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def held_out(fit: Fit) -> HeldOut:
    exact = exact_posterior(fit)
    if is_streamed(fit):
        found = _from_sample(fit)
    elif exact is not None and exact.prior.intercept is None:
        found = _closed_form(exact)
    else:
        found = _from_draws(fit)
    positions, mean, pit, method = found
    defined = np.isfinite(mean) & np.isfinite(pit)
    positions = positions[defined]
    return HeldOut(positions, fit.design.y[positions], mean[defined], pit[defined], method)


type _Found = tuple[np.ndarray, np.ndarray, np.ndarray, str]


def _closed_form(posterior: ExactPosterior) -> _Found:
    closed, spectrum = posterior.closed_form, posterior.model.spectrum
    errors = closed.loo_residuals.to_numpy()
    weights = posterior.decomposition.root_weights**2
    squares = np.abs(errors * closed.residuals.to_numpy()) * weights
    with np.errstate(divide="ignore", invalid="ignore"):
        if closed.known_sigma_eps is not None:
            pit = special.ndtr(np.sign(errors) * np.sqrt(squares) / closed.known_sigma_eps)
        else:
            degrees = posterior.model.likelihood.m - 1
            total = spectrum.rss0 + spectrum.evidence_terms(np.array([closed.penalty]))[1][0]
            t = np.sqrt(squares * degrees / np.maximum(total - squares, 0))
            pit = special.stdtr(degrees, np.sign(errors) * t)
    method = "in closed form" + ", at the most probable λ" * (posterior.model.fixed_ratio is None)
    return np.arange(len(errors)), posterior.design.y - errors, pit, method


def _from_sample(fit: Fit) -> _Found:
    positions = np.arange(len(fit.design.y))
    rows = _rows(fit, positions)
    mean = fit.posterior.predict(rows, 0.95)["mean"]
    pit = fit.posterior.predictive_cdf(rows, fit.design.y)
    return positions, mean, pit, "from the full fit, for a sample of the streamed rows"


def _from_draws(fit: Fit) -> _Found:
    """By importance sampling, with each row's weights cut at √draws times their mean."""
    positions, rng, parts = some_rows(fit.design.n), np.random.default_rng(0), []
    discrete = is_discrete(fit)
    for y, at in _likelihoods(fit, positions):
        density = at.log_density(y)
        weights = np.exp(density.min(axis=1, keepdims=True) - density)
        weights = np.minimum(weights, weights.sum(axis=1, keepdims=True) / weights.shape[1] ** 0.5)
        below = at.cdf(y)
        if discrete:
            share = rng.random(y.shape)
            below = share * below + (1 - share) * at.cdf(y - 1)
        parts.append([np.average(each, axis=1, weights=weights) for each in (at.mean(), below)])
    mean, pit = np.hstack(parts)
    return positions, mean, pit, "by importance sampling"


def replicates(fit: Fit, positions: np.ndarray, count: int) -> np.ndarray:
    """Responses for those rows, simulated under about `count` posterior draws: (draws, rows)."""
    rng, step = np.random.default_rng(0), max(fit.engine.draws * fit.engine.chains // count, 1)
    return np.vstack([at.simulate(rng) for _, at in _likelihoods(fit, positions, step)]).T


def _rows(fit: Fit, positions: np.ndarray) -> Rows:
    design = fit.design
    parts = (None if it is None else it[positions] for it in (design.weights, design.offset))
    complete, y = np.ones(len(positions), dtype=bool), design.y[positions]
    return Rows(design.basis[positions], design.index[positions], complete, y, *parts)


def _likelihoods(fit: Fit, positions: np.ndarray, step: int = 1) -> Iterator[tuple[np.ndarray, Likelihood]]:
    """Blocks of those rows: y as a column, and its distribution under every `step`th draw."""
    from bayesreg.sampling.responses import Tabulated, linear_blocks

    family, y = family_of(fit), fit.design.y[positions, None]
    if family is None:
        table = vars(fit.posterior.response.training)  # type: ignore[attr-defined]
        yield y, Tabulated(**{name: values[positions, ::step] for name, values in table.items()})
        return
    posterior = fit.posterior.draws()["posterior"]
    draws = {
        str(name): each.values.reshape(-1, *each.shape[2:])[::step]
        for name, each in posterior.data_vars.items()
    }
    for block, at in linear_blocks(fit.design, family, draws, _rows(fit, positions)):
        yield y[block], at
