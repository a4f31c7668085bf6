"""Figures that check a fit: against the data, against its prior, and by its draws."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesreg.engines import NUTS, Exact, Laplace
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.psis import reliable_k
from bayesreg.families import Binomial
from bayesreg.report import style
from bayesreg.report.findings import SYMBOLS, Findings, Source
from bayesreg.report.style import BLUE, GREY, INK, RED, SKY, NothingToDraw, figure, label, styled
from bayesreg.results.fit import Fit
from bayesreg.results.held_out import HeldOut, replicates
from bayesreg.results.inputs import some_rows
from bayesreg.results.prior_draws import prior_draws
from bayesreg.workflow.monte_carlo import draws_by_name

_DOTS: Any = {"marker": "o", "ls": "", "ms": 3, "mew": 0, "alpha": 0.6, "color": BLUE}
_DIAGONAL: Any = {"slope": 1, "color": GREY, "ls": "--", "lw": 1}
_MOST_PRIOR_CELLS = 5_000_000
_MOST_RANKED, _MOST_POINTS = 250, 1000


def _held_out(result: Source, fewest: int) -> tuple[Fit, HeldOut, np.ndarray]:
    """The fit, its rows as the others predict them, and their trials."""
    fit = Findings.of(result).fit
    design, rows = fit.design.sample, fit.held_out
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
        captions = _calibration(left, rows, trials, name), _rootogram(right, fit, name)
    else:
        check = _rootogram if discrete else _distribution
        captions = check(left, fit, name), _predictions(right, rows, name)
        left.locator_params(axis="x", nbins=5)
    made.caption = "Left: {} Right: {} Predictions are found {}.".format(*captions, rows.method)
    if rows.optimistic:
        made.caption += " Rows sway their own predictions here, so these look too good."
    return made


@styled()
def plot_residuals(result: Source) -> Figure:
    """Each row's quantile residual when it is left out, by prediction, by order and by size."""
    _, rows, trials = _held_out(result, 5)
    made, (first, second, third) = figure(1, 3, height=2.6, sharey=True)
    z, shown = rows.z, _with_largest(np.abs(rows.z))
    for axes, x, name in (first, rows.mean / trials, "predicted"), (second, rows.positions, "row"):
        axes.plot(x[shown], z[shown], **_DOTS | {"color": SKY})
        bins = np.array_split(np.argsort(x, kind="stable"), np.clip(len(z) // 18, 2, 12))
        middle, mean, sd = np.transpose([(np.median(x[i]), z[i].mean(), z[i].std()) for i in bins])
        axes.plot(middle, mean, color=INK)
        axes.plot(middle, mean - 2 * sd, middle, mean + 2 * sd, color=INK, lw=0.7)
        axes.hlines([-2, 0, 2], 0, 1, GREY, "--", lw=0.7, transform=axes.get_yaxis_transform())
        axes.set_xlabel(name)
        axes.locator_params(axis="x", nbins=4)
    expected = special.ndtri((z.argsort().argsort() + 0.5) / len(z))
    third.plot(expected[shown], z[shown], **_DOTS)
    third.axline((0, 0), **_DIAGONAL)
    third.set_xlabel("normal quantile")
    first.set(title="Residuals", ylabel="quantile residual")
    made.caption = (
        "Under the model these residuals are standard normal, in every family. The dark lines are "
        "their running mean and two SDs each way, and should follow the dashes. A bend means a "
        "missing curve, a fan unequal variance, and a curl on the right the wrong tails."
    )
    return made


def _distribution(axes: Axes, fit: Fit, name: str) -> str:
    y, simulated = replicates(fit, 20)
    low, high = np.quantile(y, [0.1, 0.9])
    bounds = low - 2 * (high - low), high + 2 * (high - low)
    # A density estimate needs many values, and far ones would squeeze it into a spike.
    far = high > low and np.ptp(np.append(y, simulated)) > 2 * np.ptp(bounds)
    smooth = len(np.unique(y)) >= 30 and high > low and not far
    if far:
        y, simulated = y.clip(*bounds), simulated.clip(*bounds)
    for values in (*simulated, y):
        look: Any = {"color": INK} if values is y else {"color": SKY, "lw": 0.8, "alpha": 0.6}
        if smooth:
            axes.plot(*array_stats.kde(values, grid_len=128)[:2], **look)
        else:
            axes.ecdf(values, compress=True, **look)
    axes.yaxis.set_visible(not smooth)
    axes.spines["left"].set_visible(not smooth)
    axes.set(title="Posterior predictive check", xlabel=name, ylabel="share at or below")
    return (
        f"the response (dark) should look like the {len(simulated)} copies that the model "
        f"simulates (light).{' Far values are drawn at the edges.' if far else ''}"
    )


def _rootogram(axes: Axes, fit: Fit, name: str) -> str:
    y, simulated = replicates(fit, 200)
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
    axes.set(title="Posterior predictive rootogram", xlabel=name, ylabel="rows", ylim=(0, None))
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
    axes.axline((0, 0), **_DIAGONAL)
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
    axes.axline((rows.mean[0], rows.mean[0]), **_DIAGONAL)
    axes.set(title="Observed against predicted", xlabel="predicted", ylabel=name)
    return "a bend away from the diagonal means that a term or a transform is missing."


@styled()
def plot_loo(result: Source) -> Figure:
    """LOO-PIT, beside each row's Pareto k or, where LOO needs no draws, its influence."""
    findings = Findings.of(result)
    (fit, rows, _), sampled = _held_out(findings, 5), findings.sampled
    made, (panels,) = figure(1, 1 if fit.design.streamed else 2, height=2.7, squeeze=False)
    pit = np.sort(rows.pit[some_rows(len(rows.pit))]).clip(1e-12, 1 - 1e-12)
    p_value, shapley, _ = array_stats.uniformity_test(pit)
    excess = np.arange(1, len(pit) + 1) / len(pit) - pit
    style.excess_over_uniform(panels[0], pit, excess, shapley > 0, p_value)
    title = "PIT" if fit.design.streamed else "LOO-PIT"
    panels[0].set(title=title, xlabel="predictive quantile", ylabel="excess over uniform")
    made.caption = (
        "If the predictive intervals are honest, the line stays near 0; where p < 0.01, red marks "
        "the values to blame. Down then up means that the intervals are too wide, and up then down "
        "too narrow."
    )
    if fit.design.streamed:
        return made
    # Beside an exact LOO, the point of Pareto k is to show whether plain PSIS can be trusted.
    posterior: Any = sampled.posterior
    plain = findings.crosscheck and findings.crosscheck.exact
    terms, axes = posterior.psis_loo() if plain else sampled.criterion("loo"), panels[1]
    if terms.pareto_k is None:
        values = np.nan_to_num(terms.p_eff, posinf=0, neginf=0)
        shown, limit = _with_largest(values), 5 * values.mean()
        axes.set(title="Influence", xlabel="row", ylabel="share of p_loo")
        made.caption += " Right: how much each row sways its own prediction."
    else:
        values, shown = np.nan_to_num(terms.pareto_k).clip(-1, 3), np.arange(fit.design.n)
        limit = reliable_k(sampled.engine.draws * sampled.engine.chains)
        axes.axhline(limit, color=RED, ls="--", lw=1)
        axes.set(title="Pareto k", xlabel="row", ylabel="k")
        made.caption += (
            f" Right: LOO from draws can be trusted for the rows below the line at {limit:.2g}."
        )
    axes.plot(shown, values[shown], rasterized=len(shown) > 2000, **_DOTS)
    worst = np.argsort(-values)[: min(3, np.count_nonzero(values > limit))]
    style.name_points(axes, fit.design.index[worst], worst, values[worst])
    axes.locator_params(axis="x", integer=True, nbins=5)
    return made


def _with_largest(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw: a sample, and those of the largest values."""
    count = min(len(values), 20)
    return np.union1d(some_rows(len(values), 1000), np.argpartition(-values, count - 1)[:count])


@styled()
def plot_prior_posterior(result: Source) -> Figure:
    """The prior and the posterior of the learned scales and the clearest coefficient."""
    findings = Findings.of(result)
    fit, names = findings.fit, [*findings.learned[:5], *findings.strength.index[:1]]
    count = int(np.clip(_MOST_PRIOR_CELLS // (fit.design.p + 1), 100, 4000))
    if (prior := prior_draws(fit, count)) is None:
        raise NothingToDraw("The prior is improper, or in a model file that was not loaded.")
    if isinstance(fit.posterior, ExactPosterior):
        fit = replace(fit, posterior=replace(fit.posterior, engine=Exact(count, 1)))
    before, after = draws_by_name(replace(fit, posterior=prior)), draws_by_name(fit)
    names = [it for it in dict.fromkeys(names) if it in before and it in after]
    if not (names := [it for it in names if 0 < np.ptp(after[it]) < np.inf]):
        raise NothingToDraw("This fit has no learned scale and no coefficient.")
    columns = len(names) if len(names) < 5 else 3
    rows = -(-len(names) // columns)
    made, panels = figure(rows, columns, height=0.4 + 1.6 * rows, squeeze=False)
    for axes, name in zip(panels.flat, names, strict=False):
        logs = name in findings.learned and before[name].min() > 0
        for draws, color, title in (before, GREY, "prior"), (after, BLUE, "posterior"):
            values = np.log(draws[name].ravel()) if logs else draws[name].ravel()
            low, high = np.quantile(values, [0.01, 0.99] if draws is before else [0.001, 0.999])
            inside = values[(low <= values) & (values <= high)]
            x, density, _ = array_stats.kde(inside, grid_len=128)
            look = {"color": color, "alpha": 0.4, "lw": 0.8, "label": title}
            axes.fill_between(np.exp(x) if logs else x, density / density.max(), **look)
        axes.set(title=label(SYMBOLS.get(name, name), 30), yticks=[], ylim=(0, 1.05))
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=4)
        if logs:
            style.log_axis(axes)
    for axes in panels.flat[len(names) :]:
        axes.remove()
    made.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    made.caption = (
        "Prior against posterior, each scaled to the same height. Where they look alike, the data "
        "say little. Any improper prior has a stand-in on the scale of the response."
    )
    return made


def _watched(findings: Findings, count: int) -> dict[str, np.ndarray]:
    """The draws of the parameter that mixes worst, a coefficient, the scales, and others."""
    draws, terms = draws_by_name(findings.sampled), findings.strength.index
    worst = getattr(getattr(findings.sampled.posterior, "diagnostics", None), "min_ess_at", "")
    wanted = dict.fromkeys((worst, *terms[:1], *findings.learned, *terms[:count], "Intercept"))
    names = [name for name in wanted if name in draws and np.ptp(draws[name])]
    return {label(SYMBOLS.get(name, name), 28): draws[name] for name in names[:count]}


def _chains_of(findings: Findings) -> Any:
    if not isinstance(findings.sampled.engine, NUTS):
        raise NothingToDraw("Only NUTS has chains, so fit with engine=NUTS() for this plot.")
    return findings.sampled.posterior


@styled()
def plot_chains(result: Source) -> Figure:
    """Trace and rank plots of three parameters of a NUTS fit, the one that mixes worst first."""
    findings = Findings.of(result)
    posterior, draws = _chains_of(findings), _watched(findings, 3)
    found, (chains, count) = posterior.diagnostics, posterior.shape
    if not draws or chains < 2:
        raise NothingToDraw("This plot needs two chains or more, and a scalar parameter.")
    made, (traces, ranks) = figure(2, len(draws), height=3.9, squeeze=False)
    # The rank plot's test takes the draws to be independent.
    step = int(np.clip(found.draws / max(found.min_ess, 1) + 1, 1, max(count // 20, 1)))
    step = max(step, count // _MOST_RANKED)
    for trace, rank, name in zip(traces, ranks, draws, strict=True):
        trace.plot(draws[name].T, lw=0.4, alpha=0.7, rasterized=True)
        trace.set(title=name, xlabel="draw")
        _ranks(rank, draws[name][:, ::step])
    made.caption = (
        "A colour for each chain. Above: traces, which should overlap with no drift. Below: ranks "
        "of thinned draws. Chains that agree stay near the middle, with p seldom under 0.01."
    )
    return made


def _ranks(axes: Axes, draws: np.ndarray) -> None:
    ranks, count = array_stats.compute_ranks(draws, axis=(0, 1), relative=True), draws.shape[1]
    p_value, by_chain, by_rank = array_stats.mchain_uniformity_test(ranks)
    x = np.arange(1, count + 1) / (count + 1)
    excess = np.mean(ranks <= x[:, None, None], axis=2) - x[:, None]
    style.excess_over_uniform(axes, x, excess, (by_chain > 0) & (by_rank[:, None] > 0), p_value)
    axes.set(xlabel="fractional rank", xticks=[0, 0.5, 1], yticks=[])


@styled()
def plot_energy(result: Source) -> Figure:
    """The energies that NUTS visited, against the changes in energy that it could make."""
    energy = _chains_of(Findings.of(result)).stats.get("energy")
    if energy is None or not np.isfinite(energy).all():
        raise NothingToDraw("The sampler kept no energies.")
    made, axes = figure(height=2.0)
    for name, values in ("marginal", energy - energy.mean()), ("transition", np.diff(energy)):
        x, density, _ = array_stats.kde(values.ravel(), grid_len=128)
        axes.fill_between(x, density, alpha=0.4, lw=0, label=name)
    axes.set(title="Energy", xlabel="energy less its mean", yticks=[], ylim=(0, None))
    axes.legend()
    made.caption = (
        "Transitions much narrower than the marginal mean that NUTS may miss the tails. The least "
        f"BFMI of a chain is {array_stats.bfmi(energy).min():.2f}, and under 0.3 is a concern."
    )
    return made


@styled()
def plot_pairs(result: Source) -> Figure:
    """The joint posterior of each pair among four parameters, with any divergences in red."""
    findings = Findings.of(result)
    draws = {name: values.ravel() for name, values in _watched(findings, 4).items()}
    if not (pairs := [*combinations(draws, 2)]):
        raise NothingToDraw("This plot needs two scalar parameters.")
    rows, step = (len(pairs) + 2) // 3, len(draws[pairs[0][0]]) // _MOST_POINTS or 1
    made, panels = figure(rows, len(pairs) // rows, height=2.3 * rows, squeeze=False)
    stats = getattr(findings.sampled.posterior, "stats", {})
    diverged = np.flatnonzero(stats.get("diverging", False))
    for axes, (x, y) in zip(panels.flat, pairs, strict=True):
        axes.plot(draws[x][::step], draws[y][::step], "o", ms=2, mew=0, alpha=0.4, rasterized=True)
        axes.plot(draws[x][diverged], draws[y][diverged], "o", c=RED, ms=3, rasterized=True)
        axes.set(xlabel=x, ylabel=y)
        axes.locator_params(nbins=4)
    made.caption = "Pairs of parameters. A ridge or a funnel means that the data tie two together."
    if isinstance(findings.sampled.engine, Laplace):
        made.caption += " Stripes come from this engine's evenly spread scales, and are harmless."
    if len(diverged):
        made.caption += " Divergent draws are red: where they gather, NUTS is unreliable."
    return made
