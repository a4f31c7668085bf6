"""Which criterion best estimates how well a model will predict?

Each data set has n = 50 rows and p correlated columns. The first third, two thirds or all of them,
at random, have Gaussian weights, scaled so that the signal's SD is twice the usual noise's. Three
ridge models, one on each of those sets of columns, are fitted with the default prior. A model's
true elpd is n times the mean log predictive density of 400 new rows.

With heavy tails, one row in twenty has six times the noise. With high leverage, one row in twenty
lies eight times as far out, in the training and the new rows alike.

Bias and spread are the mean and SD of estimate less truth, for the largest model. Regret is the
true elpd of the best of the three, less that of the one which the criterion picks. AIC and AICc
use the ridge estimate at the posterior mode of the scales, and AICc counts its effective df. PSIS
has 1,000 independent draws, and no row is refitted.

With --data or --formula, each data set is n rows drawn at random from the table, and up to 400
others are the new rows. Their mean log density, times n, stands for the true elpd, so its noise is
part of the spread. The three models take the first third, two thirds and all of the columns.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from kit.drawing import level, series, shared_legend
from kit.estimates import Estimate, array, over, spread
from kit.study import Study, main
from kit.worlds import correlated
from matplotlib.ticker import FixedLocator

import bayesreg as br
from bayesreg.engines.psis import psis_terms

ROWS, NEW_ROWS, FOLDS = 50, 400, 5
# How much larger the noise and the predictors are in one row of twenty.
WORLDS = {"well specified": (1, 1), "heavy tails": (6, 1), "high leverage": (1, 8)}
CRITERIA = ["AIC, columns", "AIC, df", "AICc", "WAIC", "PSIS-LOO", "5-fold CV", "exact LOO"]
QUANTITIES = ["bias (nats)\n← pessimistic  ·  optimistic →", "spread (nats)", "regret (nats)"]
type Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def simulate(rng: np.random.Generator, p: int, wild: float, far: float) -> Rows:
    """X, y, and each row's Gaussian log density about the true mean, less a constant."""
    n = ROWS + NEW_ROWS
    X, w = correlated(rng, n, p, 0.5), rng.standard_normal(p)
    w[p * rng.integers(1, 4) // 3 :] = 0
    w *= 2 / (X[ROWS:] @ w).std()
    X *= np.where(rng.random((n, 1)) < 0.05, far, 1)
    noise = rng.standard_normal(n) * np.where(rng.random(n) < 0.05, wild, 1)
    return X, X @ w + noise, -(noise**2) / (2 * (0.95 + 0.05 * wild**2))


def scores(X: np.ndarray, y: np.ndarray, n: int, seed: int) -> list[float]:
    """For a model of the first n rows: the true elpd, each estimate, and the share of bad k."""
    design = br.Design.from_arrays(X[:n], y[:n])
    fit = br.fit(design, engine=br.Exact(draws=1000, chains=1), seed=seed)
    (new,) = design.new_rows((X[n:], y[n:]), labelled=True)
    psis, k = psis_terms(fit.idata["log_likelihood"]["y"].values[0].T)
    folds = 0
    for j in range(FOLDS):
        out = np.arange(n) % FOLDS == j
        part = design.subset(~out)
        folds += br.fit(part).posterior.log_predictive(design.held_out(part, out)).sum()
    aic, aicc, waic, loo = (
        fit.criterion(kind).elpd.sum() for kind in ("aic", "aicc", "waic", "loo")
    )
    counted = fit.plug_in.log_likelihood.sum() - (design.p + 2)
    truth = n * fit.posterior.log_predictive(new).mean()
    return [truth, counted, aic, aicc, waic, psis.sum(), folds, loo, np.mean(k > 0.7)]


def experiment(study: Study, n: int, source: Callable[..., Rows], *settings: Any) -> xr.Dataset:
    """Score data sets from `source(rng, *settings)`. The first n rows of each are for training."""
    found, luck = [], []
    for seed in range(study.size(140, quick=4)):
        X, y, oracle = source(study.rng, *settings)
        widths = [math.ceil(X.shape[1] * thirds / 3) for thirds in (1, 2, 3)]
        # Among thousands of fits a few have two modes, or a constant column, and warn of it.
        with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
            found.append([scores(X[:, :p], y, n, seed) for p in widths])
        luck.append(oracle[:n].sum() - n * oracle[n:].mean())
    names = ["truth", *CRITERIA, "bad k"]
    found = array(found, replicate=range(len(luck)), model=range(3), criterion=names)
    truth, estimates = found.sel(criterion="truth", drop=True), found.sel(criterion=CRITERIA)
    error = (estimates - truth).sel(model=2, drop=True)
    picked = truth.isel(model=estimates.fillna(-np.inf).argmax("model")).drop_vars("model")
    return xr.Dataset(
        {
            "error": error,
            # The true model's luck on these rows has mean 0. Removing it sharpens the bias.
            "bias": error - xr.DataArray(luck, dims="replicate"),
            "regret": truth.max("model") - picked,
            "bad_k": found.sel(criterion="bad k", model=2, drop=True),
        }
    )


def record(study: Study, found: xr.Dataset) -> tuple[Estimate, Estimate, Estimate, Estimate]:
    """The bias, the spread, the regret and the share of bad Pareto k."""
    study.record("share of data sets where undefined", found.error.isnull())
    return (
        study.record("bias", found.bias),
        study.record("spread", spread(found.error)),
        study.record("regret", found.regret),
        study.record("share of rows with Pareto k over 0.7", found.bad_k),
    )


def beyond_loo(quantity: xr.DataArray, criterion: str | list[str]) -> xr.DataArray:
    return quantity.sel(criterion=criterion) - quantity.sel(criterion="exact LOO", drop=True)


def analyse(study: Study) -> None:
    if study.data or study.formula:
        analyse_table(study)
    else:
        analyse_worlds(study)


def analyse_table(study: Study) -> None:
    study.method = study.method[-2:]  # The paragraphs before these describe the simulated data.
    table = study.design()
    if table.n < 40:
        raise br.InputError(f"The table has {table.n} usable rows. Give criteria 40 or more.")
    sizes = np.geomspace(12, min(table.n // 2, 200), study.size(5, quick=2)).round().astype(int)
    # Any fixed score of the rows serves as the oracle, since their order is random.
    oracle = br.fit(table).pointwise("waic").to_numpy()

    def sample(rng: np.random.Generator, n: int) -> Rows:
        rows = rng.permutation(table.n)[: n + NEW_ROWS]
        return table.X[rows], table.y[rows], oracle[rows]

    found = over("n", sizes.tolist(), lambda n: experiment(study, n, sample, n))
    bias, sd, regret, _ = record(study, found)
    loo = bias.sel(criterion="exact LOO", n=sizes[-1])
    study.equal("With the most rows, exact LOO is all but unbiased", loo, 0, within=1)
    waic = beyond_loo(found.bias, "WAIC").isel(n=0)
    study.above("With the fewest, WAIC is more optimistic than LOO", waic, 0)

    caption = "Bars are two Monte Carlo errors. The bias and spread axes are logarithmic beyond 10."
    panels = study.figure("headline", caption, 1, 3, height=3.8, sharex=True)
    for axes, result, name in zip(panels, (bias, sd, regret), QUANTITIES, strict=True):
        series(axes, result, "criterion", linewidth=1.2, markersize=3.8)
        axes.set(xscale="log", xlabel=f"training rows n, with p = {table.p}", ylabel=name)
        axes.set_xticks(sizes, sizes)
        axes.minorticks_off()
        level(axes, 0)
    ticks = np.array([2, 4, 6, 8, 10, 20, 50, 100, 200, 500, 2000, 10_000])
    for axes in panels[:2]:
        axes.set_yscale("symlog", linthresh=10, linscale=1.2)
        axes.autoscale(axis="y")
        axes.yaxis.set_major_locator(FixedLocator(np.r_[-ticks, 0, ticks]))
        axes.yaxis.set_major_formatter("{x:g}")
    for axes in panels[1:]:
        axes.set_ylim(bottom=0)
    shared_legend(panels[0], 7)

    def biases(n: int) -> str:
        names = ["exact LOO", "WAIC", "AIC, df"]
        return "{:+.1f} nats for exact LOO, {:+.1f} for WAIC and {:+.1f} for AIC by df".format(
            *(bias.sel(n=n, criterion=name) for name in names)
        )

    study.conclusion = (
        f"On {sizes[0]} training rows of this table the bias is {biases(sizes[0])}. On "
        f"{sizes[-1]} it is {biases(sizes[-1])}."
    )


def analyse_worlds(study: Study) -> None:
    columns = study.size([3, 12, 24, 42, 99], quick=[3, 12, 99])

    def world(name: str) -> xr.Dataset:
        return over("p", columns, lambda p: experiment(study, ROWS, simulate, p, *WORLDS[name]))

    found = over("world", WORLDS, world)
    bias, sd, regret, bad = record(study, found)
    easy, wide = found.sel(world="well specified", p=3), found.sel(p=99)
    study.equal(
        "With n ≫ p and the right model all agree", beyond_loo(easy.bias, CRITERIA), 0, within=1
    )
    study.equal(
        "Exact LOO is all but unbiased everywhere", bias.sel(criterion="exact LOO"), 0, within=1
    )
    optimists = beyond_loo(wide.bias, ["AIC, df", "WAIC", "PSIS-LOO"])
    study.above("With p > n, AIC by df, WAIC and PSIS are more optimistic than LOO", optimists, 0)
    study.below(
        "With p > n, counting columns is pessimistic", wide.bias.sel(criterion=CRITERIA[0]), 0
    )
    folds = beyond_loo(found.bias, "5-fold CV").mean(["world", "p"])
    study.below("5-fold CV, which trains on fewer rows, is more pessimistic than LOO", folds, 0)
    waic = beyond_loo(found.bias, "WAIC").sel(p=columns[1])
    extra = waic.sel(world="high leverage") - waic.sel(world="well specified")
    study.above("High leverage makes WAIC optimistic sooner", extra, 0)
    tails = beyond_loo(found.bias, "AIC, df").sel(p=3)
    extra = tails.sel(world="heavy tails") - tails.sel(world="well specified")
    study.above("Heavy tails make AIC optimistic even with n ≫ p", extra, 0)
    lost = beyond_loo(wide.regret, ["AIC, df", "WAIC"]).mean("world")
    study.above("With p > n, AIC by df and WAIC pick worse models than LOO", lost, 0)

    draw(study, bias, sd, regret)
    at = {name: bias.sel(world="well specified", p=99, criterion=name) for name in CRITERIA}
    overall = study.record("regret, all cases", found.regret.mean(["world", "p"]))
    least = overall.value.idxmin().item()
    study.conclusion = (
        f"Over {found.bad_k.size:,} data sets, with 3 columns and the right model the criteria "
        f"are within {abs(beyond_loo(easy.bias, CRITERIA).mean('replicate')).max():.1f} nats of "
        f"exact LOO. With 99 columns the bias is {at['exact LOO']:+.1f} nats for exact LOO, "
        f"{at['5-fold CV']:+.1f} for 5-fold CV, {at['PSIS-LOO']:+.1f} for PSIS, {at['WAIC']:+.1f} "
        f"for WAIC, {at['AIC, df']:+.1f} for AIC by df and {at['AIC, columns']:+.1f} for AIC by "
        f"columns. There {bad.value.sel(world='well specified', p=99):.0%} of rows have a Pareto "
        f"k over 0.7. Over all cases {least} has the least regret, "
        f"{overall.sel(criterion=least):.2f} nats, against {overall.sel(criterion='WAIC'):.2f} "
        f"for WAIC and {overall.sel(criterion='AIC, df'):.2f} for AIC by df."
    )


def draw(study: Study, bias: Estimate, sd: Estimate, regret: Estimate) -> None:
    panels = study.figure(
        "headline",
        "Bars are two Monte Carlo errors, and the shaded region has more columns than rows. The "
        "bias axis is linear within ±10 and logarithmic beyond. At p = 99 the spread of AICc "
        "is off the scale, or undefined.",
        3,
        3,
        height=6.8,
        sharex=True,
        sharey="row",
        height_ratios=[1.6, 1, 1],
    )
    for row, result, name in zip(panels, (bias, sd, regret), QUANTITIES, strict=True):
        for axes, world in zip(row, WORLDS, strict=True):
            axes.axvspan(ROWS, 120, color="#eef1f4", linewidth=0)
            series(axes, result.sel(world=world), "criterion", linewidth=1.2, markersize=3.8)
        row[0].set_ylabel(name)
    for axes, world in zip(panels[0], WORLDS, strict=True):
        level(axes, 0)
        axes.set_yscale("symlog", linthresh=10, linscale=1.2)
        axes.set_yticks([-60, -20, -10, -5, 0, 5, 10, 20])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(title=world.capitalize(), xscale="log", xlim=(2.5, 120), ylim=(-80, 30))
        axes.set_xticks(bias.value.p.values, bias.value.p.values)
        axes.minorticks_off()
    panels[1, 0].set_ylim(0, 30)
    panels[2, 0].set_ylim(bottom=0)
    panels[2, 1].set_xlabel(f"columns p, on n = {ROWS} rows")
    shared_legend(panels[0, 0], 7)


if __name__ == "__main__":
    main(analyse, table=True)
