"""The draws of a sampled fit: traces and ranks, the energy, and pairs."""

from itertools import combinations
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesreg.engines import NUTS, Laplace
from bayesreg.report import style
from bayesreg.report.findings import SYMBOLS, Findings, Source
from bayesreg.report.style import RED, NothingToDraw, figure, label, styled
from bayesreg.workflow.monte_carlo import draws_by_name

_MOST_RANKED, _MOST_POINTS = 250, 1000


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
