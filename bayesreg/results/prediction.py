"""What a fit predicts, for new rows and for its own, and the scores of those predictions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design.response import Response
from bayesreg.design.rows import Rows
from bayesreg.engines import Exact
from bayesreg.engines.responses import Blocks, linear_blocks, linear_predictor
from bayesreg.errors import InputError, warn
from bayesreg.memory import require_memory
from bayesreg.posterior import PREDICTION_COLUMNS, Posterior, sum_error

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

ORIGINAL_COLUMNS = ("median", "median_lower", "median_upper", "lower", "upper", "mean")


def checked_prob(prob: float) -> float:
    if not isinstance(prob, float | np.floating) or not 0 < prob < 1:
        raise InputError(
            f"prob={prob!r}: give an interval's probability between 0 and 1, like 0.95."
        )
    return float(prob)


def predict(
    fit: Fit,
    new: Any,
    *,
    prob: float = 0.95,
    original_scale: bool = False,
    weights: Any = None,
    offset: Any = None,
    groups: bool = True,
) -> pd.DataFrame:
    """On `new`'s index: the mean with its interval, and a new observation's sd and interval.

    With `original_scale`, a response such as log(y) is turned back into y. The columns are
    then `median`, `median_lower`, `median_upper`, `lower`, `upper` and `mean`.
    An unseen level of a group term is a new group, and `groups=False` gives the population.
    """
    chunks = _new_rows(fit, new, weights=weights, offset=offset, groups=groups)
    response = fit.design.response if original_scale else None
    return predictions(fit.posterior, chunks, checked_prob(prob), response)


def _new_rows(fit: Fit, new: Any, **options: Any) -> Iterator[Rows]:
    """With a warning if they are left at a weight of 1, and no training row is near that."""
    design, weights = fit.design, fit.design.sample.weights
    for count, rows in enumerate(design.new_rows(new, **options)):
        unweighted = rows.weights is None and not (count or design.size or design.response.trials)
        if unweighted and weights is not None and not weights.min() / 4 < 1 < 4 * weights.max():
            warn(
                f"The new rows have weight 1, against {weights.min():g} to {weights.max():g} in "
                "training, which sets the noise in their intervals. Give them weights=."
            )
        yield rows


def predictions(
    posterior: Posterior, chunks: Iterable[Rows], prob: float, response: Response | None = None
) -> pd.DataFrame:
    """`predict` for encoded rows. Given `response`, it is on that one's original scale."""

    def compute(rows: Rows) -> list[np.ndarray]:
        values = posterior.predict(rows, prob)
        if response is None:
            return [values[name] for name in PREDICTION_COLUMNS]
        low, high = ("lower", "upper") if response.increasing else ("upper", "lower")
        ends = [values[name] for name in (f"mean_{low}", f"mean_{high}", low, high)]
        if posterior.discrete or (posterior.family and not posterior.family.has_noise):
            ends[:2] = np.full((2, len(rows)), np.nan)  # The median is not the mean.
        quantiles = [response.inverse(it) for it in (_median(posterior, rows), *ends)]
        return [*quantiles, _original_mean(posterior, response, values["mean"], values["sd"])]

    return _by_row(chunks, PREDICTION_COLUMNS if response is None else ORIGINAL_COLUMNS, compute)


def _original_mean(
    posterior: Posterior, response: Response, mean: np.ndarray, sd: np.ndarray
) -> np.ndarray:
    """With the predictive taken as normal, since its t tails make every mean of exp(·) infinite.

    It is NaN for other noise, unless the transform's mean depends on two moments only.
    """
    gaussian = posterior.family is not None and posterior.family.quadratic
    if not gaussian and response.transform not in ("identity", "affine", "sqrt"):
        return np.full(len(mean), np.nan)
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    with np.errstate(invalid="ignore"):
        total = sum(
            w * response.inverse(mean + x * sd) for x, w in zip(nodes, weights, strict=True)
        )
    return np.where(np.isfinite(total), total / weights.sum(), np.nan)


def _median(posterior: Posterior, rows: Rows) -> np.ndarray:
    return posterior.predict(rows, 0.0)["lower"]


def predict_draws(
    fit: Fit,
    new: Any,
    *,
    draws: int = 1000,
    noise: bool = True,
    original_scale: bool = False,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """On `new`'s index, a column for each joint draw of new observations.

    noise: False gives draws of their means.
    options: `weights`, `offset` and `groups`, as for `predict`.
    """
    total = fit.engine.draws * fit.engine.chains
    if not isinstance(draws, int | np.integer) or not 0 < draws <= total:
        raise InputError(f"draws={draws!r}: give a whole number from 1 to the fit's {total:,}.")
    rng = np.random.default_rng([fit.seed, 1] if seed is None else seed)

    def compute(rows: Rows) -> np.ndarray:
        require_memory(24 * draws * len(rows), f"{draws:,} draws a row", "Lower draws=.")
        blocks = distributions(fit, rows, draws)
        parts = (at.simulate(rng) if noise else at.mean() for _, at in blocks)
        return np.vstack([it[:, np.arange(draws) * it.shape[1] // draws] for it in parts]).T

    table = _by_row(_new_rows(fit, new, **options), range(draws), compute)
    table = table.rename_axis(columns="draw")
    if original_scale:
        table.loc[:] = fit.design.response.inverse(table)
    return table


def score_rows(
    fit: Fit,
    test: Any,
    *,
    prob: float = 0.95,
    original_scale: bool = False,
    weights: Any = None,
    offset: Any = None,
    groups: bool = True,
) -> pd.DataFrame:
    """`log_density`, `error` and `covered` for each row of a labelled table, or of (X, y)."""
    posterior, response, prob = fit.posterior, fit.design.response, checked_prob(prob)

    def compute(rows: Rows) -> list[np.ndarray]:
        y, values = rows.response, posterior.predict(rows, prob)
        density, error = posterior.log_predictive(rows), y - values["mean"]
        if original_scale and response.transform != "identity":
            original = response.inverse(y)
            density = density + response.log_jacobian(original)
            error = original - response.inverse(_median(posterior, rows))
        return [density, error, (values["lower"] <= y) & (y <= values["upper"])]

    chunks = _new_rows(fit, test, labelled=True, weights=weights, offset=offset, groups=groups)
    return _by_row(chunks, ("log_density", "error", "covered"), compute)


def score(fit: Fit, test: Any, **options: Any) -> pd.Series:
    """The totals of `score_rows`: n, elpd, se, mean_log_density, mse, rmse, mae, coverage."""
    return total_scores(score_rows(fit, test, **options))


def total_scores(scores: pd.DataFrame) -> pd.Series:
    density, error, covered = scores.dropna(how="all").to_numpy().T
    if not len(density):
        raise InputError("No row of the test table is complete, so there is nothing to score.")
    totals = {
        "n": len(density),
        "elpd": density.sum(),
        "se": sum_error(density),
        "mean_log_density": density.mean(),
        "mse": np.mean(error**2),
        "rmse": np.sqrt(np.mean(error**2)),
        "mae": np.abs(error).mean(),
        "coverage": covered.mean(),
    }
    return pd.Series(totals, name="score")


def _by_row(
    chunks: Iterable[Rows], columns: Sequence[Any], compute: Callable[[Rows], Any]
) -> pd.DataFrame:
    """A table of the arrays from `compute`, with NaN in the rows that have a missing value."""
    parts, indexes = [], []
    for rows in chunks:
        part = compute(rows) if len(rows) else np.empty((len(columns), 0))
        if len(rows) < len(rows.index):
            part, values = np.full((len(columns), len(rows.index)), np.nan), part
            part[:, rows.complete] = values
        parts.append(part)
        indexes.append(rows.index)
    table = np.empty((len(columns), sum(map(len, indexes))))
    for column, *pieces in zip(table, *parts, strict=True):
        np.concatenate(pieces, out=column)
    return pd.DataFrame(table.T, indexes[0].append(indexes[1:]), list(columns), copy=False)


def fitted(fit: Fit) -> pd.Series:
    """The posterior mean of each training row's expected response."""
    rows, family = _training_rows(fit), fit.posterior.family
    if fit.posterior.exact is fit.posterior:
        mean = fit.posterior.predictive_mean(rows)
    elif family is not None and family.has_noise:
        mean = linear_predictor(fit.design, mean_draw(thinned(fit, 1 << 30)), rows)[:, 0]
    else:
        blocks = distributions(fit, rows, affordable_draws(len(rows) // 100 + 1))
        mean = np.concatenate([at.mean().mean(axis=1) for _, at in blocks])
    return pd.Series(mean, fit.design.index, name="fitted")


def r2(fit: Fit) -> pd.Series:
    """`bayesian` and `loo` R².

    The first is the posterior mean of var(μ)/(var(μ) + var(y − μ)). The second is
    1 − MSE/var(y) with each row predicted by the others, so it can be negative.
    """
    rows, held_out = _training_rows(fit), fit.held_out
    if held_out.optimistic:
        warn("LOO R² is too high here, as rows sway their own predictions. Use cross_validate.")
    # Trials are weights too, but of the share of successes.
    unit = rows.variances if fit.design.response.trials else np.ones(len(rows))
    y, weights = rows.response * unit, 1 / rows.variances / np.sum(1 / rows.variances)
    center, moments, own = weights @ y, np.zeros((4, 1)), held_out.positions
    for block, at in distributions(fit, rows, 4 * affordable_draws(len(rows))):
        mean = at.mean() * unit[block, None] - center
        error = y[block, None] - center - mean
        moments = moments + [weights[block] @ it for it in (mean, error, mean**2, error**2)]
    explained, residual = moments[2:] - moments[:2] ** 2
    squares = weights[own] @ (y[own] - held_out.mean * unit[own]) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        loo = 1 - squares / (weights[own] @ (y[own] - center) ** 2)
        bayesian = np.mean(explained / (explained + residual))
    return pd.Series({"bayesian": bayesian, "loo": loo}, name="r2")


def _training_rows(fit: Fit) -> Rows:
    if fit.design.streamed:
        raise InputError(
            "A streamed fit does not keep its rows. Use predict or score on a table or a file."
        )
    return fit.design.rows


def affordable_draws(rows: int) -> int:
    """A million over the number of rows, and at least 200."""
    return max(1_000_000 // rows, 200)


def thinned(fit: Fit, count: int) -> dict[str, np.ndarray]:
    """The variables under about `count` of the draws, or all, along the first axis."""
    posterior: Any = fit.posterior
    total = fit.engine.draws * fit.engine.chains
    if posterior.exact is posterior:
        draws = replace(posterior, engine=Exact(min(count, total), 1)).draws()["posterior"]
        return {str(name): each.values[0] for name, each in draws.data_vars.items()}
    return {name: each[:: max(total // count, 1)] for name, each in posterior.flat.items()}


def mean_draw(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values.mean(axis=0, keepdims=True) for name, values in draws.items()}


def distributions(fit: Fit, rows: Rows, count: int) -> Blocks:
    """Blocks of rows, with the response's distribution under at least about `count` draws."""
    posterior: Any = fit.posterior
    if posterior.family is None:
        return posterior.blocks(rows)
    return linear_blocks(fit.design, posterior.family, thinned(fit, count), rows)
