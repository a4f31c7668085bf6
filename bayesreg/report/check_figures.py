"""Whether the model suits the data, by figures that suit its family; and whether LOO holds."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from bayesreg.engines.psis import reliable_k
from bayesreg.posterior import Pointwise
from bayesreg.report import arviz_panels
from bayesreg.report.findings import Findings
from bayesreg.report.page import Picture
from bayesreg.report.style import BLUE, GREY, INK, RED, SKY, figure, label
from bayesreg.results.alignment import is_discrete
from bayesreg.results.held_out import HeldOut, replicates
from bayesreg.results.inputs import some_rows

_COPIES, _COUNT_COPIES = 20, 200
_MOST_POINTS = 1000


def response_picture(findings: Findings) -> Picture:
    fit, rows = findings.fit, findings.held_out
    made, (left, right) = figure(1, 2, height=2.9)
    name, discrete = label(fit.design.response.name), is_discrete(fit)
    if discrete and fit.design.y.max() == 1:
        levels = [label(level, 20) for level in fit.design.response.levels or (0, 1)]
        captions = _calibration(left, rows, levels[1]), _separation(right, rows, levels)
    else:
        check, copies = (_rootogram, _COUNT_COPIES) if discrete else (_distribution, _COPIES)
        captions = check(left, *replicates(fit, copies)), _predictions(right, rows, name)
        left.set_xlabel(name)
    caution = " Rows sway their own predictions here, so these look too good." * rows.optimistic
    text = "Left: {} Right: {} Predictions are found {}.".format(*captions, rows.method)
    return Picture(made, text + caution)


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
        "family is wrong: too many zeros and large counts call for NegativeBinomial."
    )


def _calibration(axes: Axes, rows: HeldOut, event: str) -> str:
    groups = np.array_split(np.argsort(rows.mean), np.clip(len(rows.y) // 25, 2, 10))
    predicted, events, sizes = np.array(
        [(rows.mean[group].mean(), rows.y[group].sum(), len(group)) for group in groups]
    ).T
    low, high = special.betaincinv(events + 0.5, sizes - events + 0.5, [[0.025], [0.975]])
    axes.plot([0, 1], [0, 1], color=GREY, ls="--", lw=1)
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
    axes.plot(rows.mean[shown], rows.y[shown], "o", ms=3, mew=0, alpha=0.6, color=BLUE)
    axes.axline((rows.mean[0], rows.mean[0]), slope=1, color=GREY, ls="--", lw=1)
    axes.set(title="Observed against predicted", xlabel="predicted", ylabel=name)
    return "a bend away from the diagonal means that a term or a transform is missing."


def loo_picture(findings: Findings, terms: Pointwise | None, draws: int) -> Picture | None:
    """LOO-PIT, beside the Pareto k of `terms` or, if they are exact, each row's influence."""
    pit = findings.held_out.pit
    if not (count := (len(pit) >= 5) + (terms is not None)):
        return None
    made, (panels,) = figure(1, count, height=2.7, squeeze=False)
    captions = []
    if len(pit) >= 5:
        arviz_panels.uniformity(panels[0], pit[some_rows(len(pit))])
        title = "PIT" if findings.fit.design.streamed else "LOO-PIT"
        panels[0].set(title=title, xlabel="predictive quantile", ylabel="excess over uniform")
        captions.append(
            "If the predictive intervals are honest, the line stays near 0; where p < 0.01, red "
            "marks the values to blame. Down then up means that the intervals are too wide, and "
            "up then down too narrow."
        )
    if terms is not None:
        captions.append(_by_row(panels[-1], findings, terms, draws))
    return Picture(made, "Left: {} Right: {}".format(*captions) if count == 2 else captions[0])


def _by_row(axes: Axes, findings: Findings, terms: Pointwise, draws: int) -> str:
    if terms.pareto_k is None:
        values = np.nan_to_num(terms.p_eff, posinf=0, neginf=0)
        shown, limit = _with_largest(values), 5 * values.mean()
        axes.plot(shown, values[shown], "o", ms=3, mew=0, alpha=0.7, color=BLUE)
        axes.set(title="Influence", ylabel="share of p_loo")
        caption = "How much each row sways its own prediction. LOO is exact, so it has no Pareto k."
    else:
        values, limit = np.nan_to_num(terms.pareto_k).clip(-1, 3), reliable_k(draws)
        arviz_panels.pareto_k(axes, values, limit)
        axes.axhline(limit, color=RED, ls="--", lw=1)
        axes.set(title="Pareto k", ylabel="k")
        caption = f"LOO from draws can be trusted for the rows below the line at {limit:.2g}."
    for row in np.argsort(-values)[: min(3, np.count_nonzero(values > limit))]:
        text = label(findings.fit.design.index[row], 14)
        axes.annotate(text, (row, values[row]), (3, 1), textcoords="offset points", fontsize=7)
    axes.set_xlabel("row")
    axes.locator_params(axis="x", integer=True, nbins=5)
    return caption


def _with_largest(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw: a sample, and those of the largest values."""
    count = min(len(values), 20)
    return np.union1d(
        some_rows(len(values), _MOST_POINTS), np.argpartition(-values, count - 1)[:count]
    )
