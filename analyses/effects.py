"""Does the interval for one column's effect cover the truth?

A binary treatment stands among many controls, which each have a small effect. It is given at
random, or more often to the rows whose controls predict a high response. Each data set gets the
default ridge fit, and `effect` gives two 95% intervals: the posterior's, and that of the unshrunk
estimate. The last four settings have unequal variance, 15 clusters, a logistic response, and a
group term with the treatment given by group.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from kit.drawing import shared_legend
from kit.estimates import Estimate, array
from kit.study import Study, main
from scipy.special import expit

import bayesreg as br
from bayesreg.report.style import COLORS, GREY, MARKERS


@dataclass(frozen=True)
class World:
    """`signal` is the SD of the controls' joint effect, and `confounding` their log odds'."""

    n: int = 200
    controls: int = 50
    effect: float = 0.6
    signal: float = 0.3
    confounding: float = 0.0
    kind: str = ""


WORLDS = {
    "randomised": World(),
    "mildly confounded, no effect": World(effect=0, signal=0.7, confounding=0.5),
    "strongly confounded": World(effect=0, signal=1, confounding=4),
    "the same, 150 controls": World(controls=150, effect=0, signal=1, confounding=4),
    "unequal variance": World(controls=10, kind="variance"),
    "15 clusters": World(n=300, controls=5, kind="clusters"),
    "logistic": World(n=300, controls=10, signal=1, confounding=1, kind="logistic"),
    "group term": World(n=300, controls=5, kind="groups"),
}
INTERVALS = {"posterior": "posterior_", "unshrunk": ""}


def trial(rng: np.random.Generator, world: World) -> list[bool]:
    """Whether each interval covers the truth, on one data set."""
    n, kind = world.n, world.kind
    X, g = rng.standard_normal((n, world.controls)), rng.integers(15, size=n)
    score = X.sum(axis=1) / np.sqrt(world.controls)
    treat = rng.random(n) < expit(world.confounding * score - 1.5 * (kind == "variance"))
    noise, truth = rng.standard_normal(n), world.effect
    if kind in ("clusters", "groups"):
        treat, noise = g < 6, noise + 0.7 * rng.standard_normal(15)[g]
    y = (base := world.signal * score) + world.effect * treat
    if kind == "logistic":
        y, truth = rng.random(n) < expit(y), np.mean(expit(base + truth) - expit(base))
    else:
        y = y + noise * np.where(treat & (kind == "variance"), 3, 1)
    table = pd.DataFrame(X).add_prefix("x").assign(treat=1 * treat, y=y, g=g)
    formula = "y ~ . - g" + (" + (1 | g)" if kind == "groups" else "")
    fit = br.fit(formula, table, seed=int(rng.integers(2**31)))
    row = fit.effect("treat", cluster="g" if kind == "clusters" else None).iloc[0]
    return [row[f"{it}lower"] <= truth <= row[f"{it}upper"] for it in INTERVALS.values()]


def analyse(study: Study) -> None:
    count = study.size(500, quick=3)
    covered = [[trial(study.rng, it) for _ in range(count)] for it in WORLDS.values()]
    covered = array(covered, world=WORLDS, replicate=range(count), interval=INTERVALS)
    found = study.record("coverage", covered)
    robust = found.value.sel(interval="unshrunk", drop=True)
    error = 0 * robust + np.sqrt(0.95 * 0.05 / count)
    study.equal("The unshrunk interval covers 95% of the time", Estimate(robust, error), 0.95)
    shrunk = found.sel(interval="posterior", world="randomised")
    shrunk_error = 0 * shrunk.error + 0.5 / np.sqrt(count)
    study.below(
        "In a randomised trial the posterior's covers under 80%",
        Estimate(shrunk.value, shrunk_error),
        0.8,
    )
    with warnings.catch_warnings(action="ignore", category=br.BayesregWarning):
        X = study.rng.standard_normal((100, 300))
        wide = br.fit(br.Design.from_arrays(X, study.rng.standard_normal(100))).effect("x0")
    said = wide["note"].str.startswith("Rests on the prior").item()
    study.equal("With 300 columns on 100 rows, the result says it rests on the prior", said, 1)

    axes = study.figure(
        "effects", "With two Monte Carlo errors. Dashes mark 95%.", 1, 1, height=3.3
    )
    for k, name in enumerate(INTERVALS):
        own, rows = found.sel(interval=name), np.arange(len(WORLDS)) + 0.24 * k - 0.12
        style = {"color": COLORS[k], "fmt": MARKERS[k], "label": f"{name} interval"}
        axes.errorbar(100 * own.value, rows, xerr=200 * own.error, elinewidth=0.8, **style)
    axes.axvline(95, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    axes.set_yticks(range(len(WORLDS)), list(WORLDS))
    axes.set(xlabel="intervals that cover the treatment's effect (%)", xlim=(0, 101))
    axes.invert_yaxis()
    shared_legend(axes, 2)
    study.conclusion = (
        f"The unshrunk interval covers the truth {robust.min():.0%} to {robust.max():.0%} of the "
        f"time. In the randomised trial the posterior's covers it {shrunk:.0%} of the time."
    )


if __name__ == "__main__":
    main(analyse)
