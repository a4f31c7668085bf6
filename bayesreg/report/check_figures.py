"""Whether the model suits the data, by figures that suit its family; and whether LOO holds."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesreg.engines.psis import reliable_k
from bayesreg.families import Binomial
from bayesreg.posterior import Pointwise
from bayesreg.report import arviz_panels
from bayesreg.report.findings import Findings, Source
from bayesreg.report.style import (
    BLUE,
    GREY,
    INK,
    RED,
    SKY,
    NothingToDraw,
    figure,
    label,
    name_points,
    styled,
)
from bayesreg.results.fit import Fit
from bayesreg.results.held_out import HeldOut, replicates
from bayesreg.results.inputs import rows_at_hand, some_rows

_COPIES, _COUNT_COPIES = 20, 200
_MOST_POINTS = 1000
_DOTS: Any = {"marker": "o", "ls": "", "ms": 3, "mew": 0, "alpha": 0.6, "color": BLUE}


def _held_out(result: Source, fewest: int) -> tuple[Fit, HeldOut, np.ndarray]:
    """The fit, its rows as the others predict them, and their trials."""
    fit = Findings.of(result).fit
    design, rows = rows_at_hand(fit), fit.held_out
    if len(rows.y) < fewest:
        raise NothingToDraw(f"This plot needs {fewest} rows, and any model file to be loaded.")
    trials = design.weights if design.response.trials else None
    return fit, rows, np.ones(len(rows.y)) if trials is None else trials[rows.positions]


@styled()
def plot_predictive(result: Source) -> Figure:
    """The predictive check that suits the family: densities, a rootogram or a calibration plot."""
    fit, rows, trials = _held_out(result, 2)
    made, (left, right) = figure(1, 2, height=2.9)
    response, discrete = fit.design.response, fit.posterior.discrete
    name = label(response.name)
    if discrete and rows.y.max() == 1 == trials.max():
        levels = [label(level, 20) for level in response.levels or (0, 1)]
        captions = _calibration(left, rows, trials, levels[1]), _separation(right, rows, levels)
    elif isinstance(fit.posterior.family, Binomial):
        captions = (
            _calibration(left, rows, trials, name),
            _rootogram(right, *replicates(fit, _COUNT_COPIES)),
        )
        right.set_xlabel(name)
    else:
        check, copies = (_rootogram, _COUNT_COPIES) if discrete else (_distribution, _COPIES)
        captions = check(left, *replicates(fit, copies)), _predictions(right, rows, name)
        left.set_xlabel(name)
        left.locator_params(axis="x", nbins=5)
    made.caption = "Left: {} Right: {} Predictions are found {}.".format(*captions, rows.method)
    if rows.optimistic:
        made.caption += " Rows sway their own predictions here, so these look too good."
    return made


@styled()
def plot_residuals(result: Source) -> Figure:
    """Each row's quantile residual when it is left out, by prediction, by order and by size."""
    _, rows, trials = _held_out(result, 5)
    made, panels = figure(1, 3, height=2.6, sharey=True)
    z, shown = rows.z, _with_largest(np.abs(rows.z))
    for axes, x, name in zip(
        panels, (rows.mean / trials, rows.positions), ("predicted", "row"), strict=False
    ):
        axes.plot(x[shown], z[shown], **_DOTS | {"color": SKY})
        bins = np.array_split(np.argsort(x, kind="stable"), np.clip(len(z) // 18, 2, 12))
        middle, mean, sd = np.array(
            [(np.median(x[at]), z[at].mean(), z[at].std()) for at in bins]
        ).T
        axes.plot(middle, mean, color=INK)
        axes.plot(middle, mean - 2 * sd, middle, mean + 2 * sd, color=INK, lw=0.7)
        axes.hlines([-2, 0, 2], 0, 1, GREY, "--", lw=0.7, transform=axes.get_yaxis_transform())
        axes.set_xlabel(name)
        axes.locator_params(axis="x", nbins=4)
    expected = special.ndtri((z.argsort().argsort() + 0.5) / len(z))
    panels[2].plot(expected[shown], z[shown], **_DOTS)
    panels[2].axline((0, 0), slope=1, color=GREY, ls="--", lw=1)
    panels[2].set_xlabel("normal quantile")
    panels[0].set(title="Residuals", ylabel="quantile residual")
    made.caption = (
        "Under the model these residuals are standard normal, in every family. The dark lines are "
        "their running mean and two SDs each way, and should follow the dashes. A bend means a "
        "missing curve, a fan unequal variance, and a curl on the right the wrong tails."
    )
    return made


def _distribution(axes: Axes, y: np.ndarray, simulated: np.ndarray) -> str:
    low, high = np.quantile(y, [0.1, 0.9])
    bounds = low - 2 * (high - low), high + 2 * (high - low)
    both = np.append(y, simulated)
    # A density estimate needs many values, and far ones would squeeze it into a spike.
    far = high > low and np.ptp(both) > 2 * np.ptp(bounds)
    smooth = len(np.unique(y)) >= 30 and high > low and not far
    if far:
        y, simulated = y.clip(*bounds), simulated.clip(*bounds)
    arviz_panels.predictive(axes, y, simulated, "kde" if smooth else "ecdf")
    axes.set(title="Posterior predictive check", ylabel="" if smooth else "share at or below")
    return (
        f"the response (dark) should look like the {len(simulated)} copies that the model "
        "simulates (light)." + " Far values are drawn at the edges." * bool(far)
    )


def _rootogram(axes: Axes, y: np.ndarray, simulated: np.ndarray) -> str:
    width = int(np.quantile(y, 0.99) // 30 + 1)
    cells = int(np.quantile(y, 0.99) // width + 2)

    def tally(values: np.ndarray) -> np.ndarray:
        return np.bincount((values // width).clip(0, cells - 1).astype(int), minlength=cells)

    low, high = np.quantile([tally(copy) for copy in simulated], [0.025, 0.975], axis=0)
    starts, seen = np.arange(cells) * width, tally(y)
    axes.vlines(starts, low, high, color=SKY, lw=4)
    colors = np.where((seen < low) | (seen > high), RED, INK)
    axes.scatter(starts, seen, s=12, c=colors, zorder=3, clip_on=False)
    axes.set_yscale("function", functions=(lambda x: np.sqrt(np.maximum(x, 0)), np.square))
    axes.set(title="Posterior predictive rootogram", ylabel="rows", ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    return (
        "how often each count occurs (dots) and the range in 95% of simulated copies (bars), on a "
        "square-root scale. The last dot gathers all larger counts. Many red dots mean that the "
        "family is wrong."
    )


def _calibration(axes: Axes, rows: HeldOut, trials: np.ndarray, event: str) -> str:
    count = min(int(np.clip(trials.sum() // 25, 2, 10)), len(trials))
    groups = np.array_split(np.argsort(rows.mean / trials), count)
    table = np.column_stack([rows.mean, rows.y, trials])
    expected, events, sizes = np.array([table[group].sum(axis=0) for group in groups]).T
    predicted = expected / sizes
    low, high = special.betaincinv(events + 0.5, sizes - events + 0.5, [[0.025], [0.975]])
    axes.axline((0, 0), slope=1, color=GREY, ls="--", lw=1)
    axes.vlines(predicted, low, high, color=BLUE, lw=1.2)
    axes.plot(predicted, events / sizes, "o", color=BLUE)
    axes.set(title="Calibration", xlabel=f"predicted probability of {event}", ylabel="share seen")
    return (
        "rows in groups by their left-out probability, with 95% intervals. If the probabilities "
        "are honest, the intervals cross the diagonal."
    )


def _separation(axes: Axes, rows: HeldOut, levels: list[str]) -> str:
    edges = np.linspace(0, 1, 21)
    handles = [
        axes.stairs(np.histogram(rows.mean[rows.y == y], edges)[0], edges, fill=True, alpha=0.5)
        for y in (0, 1)
    ]
    axes.legend(handles, [f"was {level}" for level in levels], loc="upper center")
    axes.set(title="Separation", xlabel=f"predicted probability of {levels[1]}", ylabel="rows")
    return "the less the two outcomes overlap, the better the model tells them apart."


def _predictions(axes: Axes, rows: HeldOut, name: str) -> str:
    shown = _with_largest(np.abs(rows.y - rows.mean))
    axes.plot(rows.mean[shown], rows.y[shown], **_DOTS)
    axes.axline((rows.mean[0], rows.mean[0]), slope=1, color=GREY, ls="--", lw=1)
    axes.set(title="Observed against predicted", xlabel="predicted", ylabel=name)
    return "a bend away from the diagonal means that a term or a transform is missing."


@styled()
def plot_loo(result: Source) -> Figure:
    """LOO-PIT, beside each row's Pareto k or, where LOO needs no draws, its influence."""
    findings = Findings.of(result)
    (fit, rows, _), sampled = _held_out(findings, 5), findings.sampled
    made, (panels,) = figure(1, 1 if fit.design.streamed else 2, height=2.7, squeeze=False)
    arviz_panels.uniformity(panels[0], rows.pit[some_rows(len(rows.pit))])
    title = "PIT" if fit.design.streamed else "LOO-PIT"
    panels[0].set(title=title, xlabel="predictive quantile", ylabel="excess over uniform")
    made.caption = (
        "If the predictive intervals are honest, the line stays near 0; where p < 0.01, red marks "
        "the values to blame. Down then up means that the intervals are too wide, and up then down "
        "too narrow."
    )
    if not fit.design.streamed:
        # Beside an exact LOO, the point of Pareto k is to show whether plain PSIS can be trusted.
        posterior: Any = sampled.posterior
        plain = findings.crosscheck and findings.crosscheck.exact
        terms = posterior.psis_loo() if plain else sampled.criterion("loo")
        made.caption += f" Right: {_by_row(panels[1], sampled, terms)}"
    return made


def _by_row(axes: Axes, fit: Fit, terms: Pointwise) -> str:
    if terms.pareto_k is None:
        values = np.nan_to_num(terms.p_eff, posinf=0, neginf=0)
        shown, limit = _with_largest(values), 5 * values.mean()
        axes.plot(shown, values[shown], **_DOTS)
        axes.set(title="Influence", ylabel="share of p_loo")
        caption = "how much each row sways its own prediction."
    else:
        values, limit = (
            np.nan_to_num(terms.pareto_k).clip(-1, 3),
            reliable_k(fit.engine.draws * fit.engine.chains),
        )
        arviz_panels.pareto_k(axes, values, limit)
        axes.axhline(limit, color=RED, ls="--", lw=1)
        axes.set(title="Pareto k", ylabel="k")
        caption = f"LOO from draws can be trusted for the rows below the line at {limit:.2g}."
    worst = np.argsort(-values)[: min(3, np.count_nonzero(values > limit))]
    name_points(axes, fit.design.index[worst], worst, values[worst])
    axes.set_xlabel("row")
    axes.locator_params(axis="x", integer=True, nbins=5)
    return caption


def _with_largest(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw: a sample, and those of the largest values."""
    count = min(len(values), 20)
    return np.union1d(
        some_rows(len(values), _MOST_POINTS), np.argpartition(-values, count - 1)[:count]
    )
