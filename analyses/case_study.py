"""How does a real analysis go, from the table to held-out predictions?

At most 3,000 rows are used, and a quarter of them are set aside. On the rest, build_model
gives a PyMC model, which is sampled, checked and used to predict with PyMC's and ArviZ's own
functions. The exact engine then answers the same questions, as a check. Smaller models are compared
by LOO, and only then are the held-out rows opened.

A quick run compiles nothing: PyMC's own sampler takes short chains.
"""

import logging
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from kit.drawing import level, points
from kit.estimates import Estimate, array
from kit.study import Study, main
from matplotlib import pyplot

import bayesreg as br
from bayesreg.builders import build_model, set_rows
from bayesreg.report.page import Picture, Table
from bayesreg.report.style import BLUE, GREY, RED, SKY, WIDTH, label

SCALES = ["sigma_eps", "sigma_w"]


def sample(study: Study, design: br.Design, new: pd.DataFrame) -> tuple[xr.DataTree, xr.DataArray]:
    """PyMC's draws, and its simulated responses at the new rows."""
    common = {"random_seed": study.seed, "progressbar": False}
    with build_model(design) as model:
        options = short_chains(model, design) if study.quick else {"chains": 4}
        idata = pm.sample(**options, **common, quiet=True)
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, **common)
        set_rows(model, new)
        return idata, pm.sample_posterior_predictive(
            idata, predictions=True, **common
        ).predictions.y


def short_chains(model: pm.Model, design: br.Design) -> dict[str, Any]:
    """A quick run has no time to tune, so it is told where the scales are, and how narrow."""
    mode = br.find_map(design)
    narrow = {"sigma_eps_log__": 0.5 / (design.n - mode.df), "sigma_w_log__": 0.5 / mode.df}
    start = model.initial_point()
    variances = np.concatenate([np.full(x.size, narrow.get(name, 1)) for name, x in start.items()])
    step = pm.NUTS(scaling=variances, is_cov=True, step_scale=0.9, adapt_step_size=False)
    return {"draws": 200, "tune": 5, "chains": 2, "cores": 1, "step": step, "initvals": mode.scales}


def check_sampler(study: Study, idata: xr.DataTree, exact: br.Fit) -> pd.DataFrame:
    summary = az.summary(
        idata, var_names=["intercept", "w", *SCALES], ci_prob=0.95, round_to="none"
    )
    study.below("R-hat shows that the chains agree", summary.r_hat, study.size(1.01, quick=1.1))
    study.above("There are enough effective draws", summary.ess_bulk, study.size(400, quick=40))
    study.equal("No transition diverged", idata.sample_stats.diverging.sum(), 0)
    summary["exact mean"] = exact.summary()["mean"][[*exact.design.coef_names, *SCALES]].to_numpy()
    columns = summary.rename_axis("parameter").to_xarray()
    means = study.record("posterior mean by NUTS", Estimate(columns["mean"], columns.mcse_mean))
    study.record("exact posterior mean", columns["exact mean"])
    study.equal("NUTS finds the exact posterior means", means, columns["exact mean"])
    shown = summary[
        ["exact mean", "mean", "mcse_mean", "eti95_lb", "eti95_ub", "ess_bulk", "r_hat"]
    ]
    formats = {"ess_bulk": ".0f", "r_hat": ".3f", "mcse_mean": ".2g"}
    study.tables.append(Table(shown, "az.summary, beside the exact engine's means.", formats))
    return summary


def compare_models(study: Study, design: br.Design, loo: Any) -> pd.DataFrame:
    terms = list(design.terms)
    few = 2 * len(terms) // 5
    smaller = {f"first {few} terms" if k else "intercept only": terms[:k] for k in (few, 0)}
    others = {name: br.fit(design.select(kept)).elpd_data() for name, kept in smaller.items()}
    ranking = az.compare({"all terms": loo} | others, round_to="none").rename_axis("model")
    shown = ranking[["elpd", "se", "p", "elpd_diff", "dse", "weight"]].astype(float)
    caption = "az.compare: PSIS-LOO from the draws for all terms, and exact LOO for the others."
    study.tables.append(Table(shown, caption, dict.fromkeys(shown, ".1f") | {"weight": ".2f"}))
    study.record("elpd by LOO", shown.elpd.to_xarray())
    return ranking


def analyse(study: Study) -> None:
    table = study.design()
    rows = study.rng.permutation(table.n)[:3000]
    test, train = np.split(rows, [len(rows) // 4])
    design = table.subset(np.sort(train))
    new, exact = table.held_out(design, test), br.fit(design, seed=study.seed)
    logging.getLogger("pymc").setLevel(logging.WARNING)
    with pytensor.config.change_flags(**study.size({}, quick={"mode": "FAST_COMPILE"})):
        idata, simulated = sample(study, design, table.table.take(test))
    summary, loo = check_sampler(study, idata, exact), az.loo(idata)
    exact_loo = exact.pointwise("loo")
    study.equal(
        "PSIS-LOO finds exact LOO", loo.elpd, exact_loo.sum(), within=study.size(1, quick=2)
    )
    ranking = compare_models(study, design, loo)

    lower, upper = simulated.quantile([0.025, 0.975], ["chain", "draw"]).values
    mean, covered = simulated.mean(["chain", "draw"]).values, (lower <= new.y) & (new.y <= upper)
    coverage = study.record("held-out coverage", array(covered, replicate=range(len(test))))
    binomial = Estimate(coverage.value, xr.DataArray((0.95 * 0.05 / len(test)) ** 0.5))
    study.equal("The 95% intervals cover 95% of held-out rows", binomial, 0.95)
    densities = array(exact.posterior.log_predictive(new), replicate=range(len(test)))
    held = study.record("mean log density of held-out rows", densities)
    both = Estimate(held.value, np.hypot(held.error, exact_loo.sem()), held.dof)
    study.equal("LOO foretold their mean log density", both, exact_loo.mean())

    weights, models, future = study.figure(
        "case_study",
        "Left: the largest standardised weights, with 95% intervals. Middle: each model's LOO "
        "less the best one's, with two standard errors. Right: 95% predictive intervals; red "
        "points fall outside theirs.",
        1,
        3,
        height=3.6,
        width_ratios=[1.1, 0.8, 1.2],
    )
    draw_weights(weights, idata, exact)
    names = [name.replace(" ", "\n", 1) for name in ranking.index]
    points(models, Estimate(*(xr.DataArray(ranking[k]) for k in ("elpd_diff", "dse"))), x=names)
    level(models, 0)
    models.set(title="Models", ylabel="elpd less the best", xlim=(-0.5, len(names) - 0.5))
    future.vlines(mean, lower, upper, color=SKY, alpha=0.45, linewidth=0.8)
    future.scatter(mean, new.y, 8, np.where(covered, BLUE, RED), zorder=3)
    future.axline((mean[0], mean[0]), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    future.set(title="Held-out rows", xlabel="predicted", ylabel="observed")
    draw_with_arviz(study, idata)

    study.conclusion = (
        f"NUTS gave R-hat of at most {summary.r_hat.max():.3f} and at least "
        f"{summary.ess_bulk.min():,.0f} effective draws. PSIS-LOO is {loo.elpd:.1f} and exact LOO "
        f"{exact_loo.sum():.1f}; the best model is that with {ranking.index[0]}. On {len(test)} "
        f"held-out rows the RMSE is {np.mean((new.y - mean) ** 2) ** 0.5:.3g}, against "
        f"{np.mean((new.y - design.y.mean()) ** 2) ** 0.5:.3g} for the training mean, and the 95% "
        f"intervals cover {coverage:.0%}."
    ).replace(" -", " −")


def draw_weights(axes: Any, idata: xr.DataTree, exact: br.Fit) -> None:
    largest = np.sort(np.argsort(-abs(idata.posterior.w_std.mean(["chain", "draw"]).values))[:12])
    for shift, color, name, draws in [
        (-0.15, BLUE, "NUTS", idata),
        (0.15, RED, "exact", exact.idata),
    ]:
        w = draws.posterior.w_std.isel(feature=largest)
        lower, median, upper = w.quantile([0.025, 0.5, 0.975], ["chain", "draw"]).values
        y, style = np.arange(len(largest)), {"color": color, "linewidth": 1, "markersize": 3}
        axes.errorbar(median, y + shift, None, [median - lower, upper - median], "o", **style)
        axes.plot([], [], "o-", label=name, **style)
    axes.axvline(0, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    axes.set_yticks(y, [label(name, 16) for name in w.feature.values])
    axes.set(title="Weights", xlabel="change in y per SD", ylim=(len(y) - 0.5, -0.5))
    axes.legend(loc="upper right", handlelength=1.2, borderaxespad=0)


def draw_with_arviz(study: Study, idata: xr.DataTree) -> None:
    options = {
        "backend": "matplotlib",
        "figure_kwargs": {"figsize": (WIDTH, 3.2), "layout": "constrained"},
    }
    thin = {"trace": {"linewidth": 0.4}}
    plots = {
        "traces": (
            az.plot_trace_dist(idata, var_names=SCALES, compact=False, visuals=thin, **options),
            "az.plot_trace_dist: the density and the path of each chain, for the two scales.",
        ),
        "predictive_check": (
            az.plot_ppc_dist(idata, kind="ecdf", num_samples=30, **options),
            "az.plot_ppc_dist: the distribution of the response (black), over 30 simulated ones.",
        ),
    }
    for name, (plot, caption) in plots.items():
        pyplot.close(drawn := plot.viz["figure"].item())
        study.pictures[name] = Picture(drawn, caption)
    (axes,) = study.pictures["predictive_check"].figure.axes
    axes.yaxis.set_visible(True)
    axes.spines.left.set_visible(True)
    axes.set(title="", xlabel="response", ylabel="share of rows below", yticks=[0, 0.5, 1])


if __name__ == "__main__":
    main(analyse, table=True)
