"""With rows in groups, which criterion answers which question?

Data sets have 15 groups of 6 rows, with y = x + z + group effect + noise, where z belongs to the
group and all four have SD 1. Two models with (1 | g) are fitted, with z and without it. There are
two truths: the log density of new rows in the same groups, and that of whole new groups.
"""

import warnings

import numpy as np
import xarray as xr
from kit.drawing import shared_legend
from kit.estimates import array
from kit.study import Study, main
from scipy.special import logsumexp

import bayesreg as br

GROUPS, SIZE, REPEATS = 15, 6, 20
MODELS = {"with z": "y ~ x + z + (1 | g)", "without z": "y ~ x + (1 | g)"}
QUESTIONS = {
    "new rows": ["LOO", "WAIC", "conditional AIC"],
    "new groups": ["leave-one-group-out", "marginal AIC"],
}


def rows(rng: np.random.Generator, z: np.ndarray, effects: np.ndarray, size: int) -> dict:
    g = np.repeat(np.arange(len(z)), size)
    x = rng.standard_normal(len(g))
    return {"g": g, "x": x, "z": z[g], "y": x + (z + effects)[g] + rng.standard_normal(len(g))}


def new_group_density(fit: br.Fit, new: dict) -> float:
    """The mean over groups of their joint log density, which is Normal under each draw."""
    draws = fit.idata["posterior"].dataset.isel(chain=0)
    columns = np.column_stack([new[name] for name in fit.design.features])
    errors = new["y"] - draws["intercept"].values[:, None] - draws["w"].values @ columns.T
    errors = errors.reshape(len(errors), -1, SIZE)
    within = draws["sigma_eps"].values[:, None] ** 2
    between = within + SIZE * draws["sd(g: Intercept)"].values[:, None] ** 2
    squares = SIZE * (errors.var(axis=2) / within + errors.mean(axis=2) ** 2 / between)
    volume = (SIZE - 1) * np.log(within) + np.log(between) + SIZE * np.log(2 * np.pi)
    return np.mean(logsumexp(-(squares + volume) / 2, axis=0) - np.log(len(errors)))


def scores(rng: np.random.Generator) -> list[list[float]]:
    """For each model the five criteria, and then the two truths."""
    groups = rng.standard_normal((2, GROUPS))
    train, same = rows(rng, *groups, SIZE), rows(rng, *groups, SIZE * REPEATS)
    others, found = rows(rng, *rng.standard_normal((2, GROUPS * REPEATS)), SIZE), []
    for formula in MODELS.values():
        fit = br.fit(formula, train, prior=br.priors.Flat(), seed=int(rng.integers(2**31)))
        by_row = fit.criteria()["elpd"][["loo", "waic", "aic"]]
        by_group = fit.criteria(leave_out="g")["elpd"][["loo", "aic"]]
        density = sum(
            fit.posterior.log_predictive(it).sum()
            for it in fit.design.new_rows(same, labelled=True)
        )
        found.append(
            [*by_row, *by_group, density / REPEATS, GROUPS * new_group_density(fit, others)]
        )
    return found


def analyse(study: Study) -> None:
    count, names = study.size(100, quick=4), [it for own in QUESTIONS.values() for it in own]
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        found = [scores(study.rng) for _ in range(count)]
    found = array(found, replicate=range(count), model=MODELS, score=[*names, *QUESTIONS])
    gain = found.sel(model="with z", drop=True) - found.sel(model="without z", drop=True)
    gains, fitted = study.record("gain from z", gain), found.sel(model="with z", drop=True)
    panels = study.figure(
        "group_criteria",
        "Each criterion's estimate, with two Monte Carlo errors. The dashed lines are the truths.",
        1,
        2,
        height=3,
    )
    results = study.record("elpd with z", fitted), gains
    for axes, result, title in zip(
        panels, results, ["elpd of the model with z", "Gain from z"], strict=True
    ):
        for k, (question, own) in enumerate(QUESTIONS.items()):
            chosen, color = result.sel(score=own), f"C{k}"
            axes.errorbar(chosen.value, own, xerr=2 * chosen.error, fmt="o", color=color)
            axes.axvline(
                result.sel(score=question).value,
                ls="--",
                color=color,
                label=f"truth for {question}",
            )
        axes.set(title=title, xlabel="nats", ylim=(len(names) - 0.5, -0.5))
    panels[1].set_yticklabels([])
    shared_legend(panels[1], 2)

    def bias(criterion: str, question: str) -> xr.DataArray:
        return fitted.sel(score=criterion, drop=True) - fitted.sel(score=question, drop=True)

    study.equal("LOO estimates new rows, to 3 nats", bias("LOO", "new rows"), 0, within=3)
    by_group = bias("leave-one-group-out", "new groups")
    study.equal("Leaving out a group estimates new groups, to 3 nats", by_group, 0, within=3)
    study.below("LOO is far too hopeful of new groups", -bias("LOO", "new groups"), -5)
    worth = gain.sel(score="new rows", drop=True) - gain.sel(score="new groups", drop=True)
    study.below("A group's own column matters more for new groups", worth, 0)
    study.conclusion = (
        f"The column z gains {gains.sel(score='new groups'):.1f} nats for new groups and "
        f"{gains.sel(score='new rows'):.1f} for new rows. Leave-one-group-out finds "
        f"{gains.sel(score='leave-one-group-out'):.1f}, and LOO {gains.sel(score='LOO'):.1f}."
    )


if __name__ == "__main__":
    main(analyse)
