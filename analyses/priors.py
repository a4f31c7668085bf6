"""Which prior suits dense, sparse and grouped weights?

Each data set has 50 rows and 32 independent Gaussian columns, in four groups of eight. The noise
SD is 1 and the signal's is 2. The weights that are not zero have one size and random signs: all 32
in the dense truth, one in each of three groups in the sparse, and one whole group in the grouped.

Every prior has its default settings, and is fitted to the same data sets. The estimate is the
posterior mean: exact for ridge, and from one short NUTS chain for the rest. Its excess error at
new rows, beyond the noise, is the squared distance from the true coefficients. A quick run
compiles nothing, and takes the MAP instead.
"""

import numpy as np
import xarray as xr
from kit.drawing import level, points, shared_legend
from kit.estimates import array, over
from kit.fitting import coefficients
from kit.study import Study, main

import bayesreg as br
from bayesreg.report.style import COLORS, MARKERS, PALE

ROWS, COLUMNS = 50, 32
TRUTHS = {"dense": range(COLUMNS), "sparse": [3, 12, 28], "grouped": range(8, 16)}
PRIORS = {
    "ridge": br.priors.Ridge(),
    "lasso": br.priors.Lasso(),
    "horseshoe": br.priors.Horseshoe(),
    "grouped ridge": br.priors.GroupedRidge({k: range(8 * k, 8 * k + 8) for k in range(4)}),
}


def experiment(study: Study, truth: str) -> xr.Dataset:
    """True and estimated coefficients. Column 0 is the intercept."""
    rng, count, used = study.rng, study.size(30, quick=3), np.add(TRUTHS[truth], 1)
    W, found = np.zeros((count, COLUMNS + 1)), []
    W[:, used] = rng.choice([-2, 2], (count, len(used))) / len(used) ** 0.5
    for w in W:
        X = rng.standard_normal((ROWS, COLUMNS))
        design = br.Design.from_arrays(X, X @ w[1:] + rng.standard_normal(ROWS))
        found.append([coefficients(study, design, prior=prior) for prior in PRIORS.values()])
    replicate, column = range(count), range(COLUMNS + 1)
    found = array(found, replicate=replicate, prior=PRIORS, column=column)
    return xr.Dataset({"true": array(W, replicate=replicate, column=column), "fitted": found})


def analyse(study: Study) -> None:
    found = over("truth", TRUTHS, lambda truth: experiment(study, truth))
    error = ((found.fitted - found.true) ** 2).sum("column")
    result = study.record("excess error", error)
    # On the log scale a few hard data sets do not decide the comparison.
    gain = np.log(error / error.sel(prior="ridge", drop=True))
    study.record("log of the excess error over ridge's", gain)
    dense, sparse, grouped = (gain.sel(truth=truth) for truth in TRUTHS)
    study.above("On dense weights the horseshoe is worse than ridge", dense[:, 2], 0)
    study.below("On sparse weights the lasso beats ridge", sparse[:, 1], 0)
    study.below("There the horseshoe beats the lasso", sparse[:, 2] - sparse[:, 1], 0)
    study.below(
        "On grouped weights grouped ridge beats the rest", grouped[:, 3] - grouped[:, :3], 0
    )

    top, bottom = study.figure(
        "priors",
        "Top: the estimates on the first data set, over the true weights as bars. Bottom: means "
        "over data sets, with two Monte Carlo errors. The dashed line is ridge.",
        2,
        3,
        height=5.2,
        sharey="row",
    )
    for example, summary, truth in zip(top, bottom, TRUTHS, strict=True):
        one = found.sel(truth=truth, replicate=0, column=slice(1, None))
        example.bar(one.column, one.true, 0.9, color=PALE)
        for k, prior in enumerate(PRIORS):
            style = {"color": COLORS[k], "markersize": 2.6, "alpha": 0.85}
            example.plot(one.column, one.fitted.sel(prior=prior), MARKERS[k], **style)
            points(summary, result.sel(truth=truth, prior=prior), k, x=k, label=prior, markersize=6)
        example.set(title=f"{truth.capitalize()} truth", xlabel="column", xticks=[1, 9, 17, 25, 32])
        level(summary, result.value.sel(truth=truth, prior="ridge"))
        summary.set_xticks(range(4), [name.replace(" ", "\n") for name in PRIORS], fontsize=8)
        summary.set_xlim(-0.5, 3.5)
    top[0].set_ylabel("weight")
    bottom[0].set(ylabel="excess error / σε²", ylim=(0, None))
    shared_legend(bottom[0], 4)

    def verdict(truth: str) -> str:
        ranked = result.value.sel(truth=truth).to_series().sort_values().index
        best, worst = (f"{k} ({result.sel(truth=truth, prior=k):.2f})" for k in ranked[[0, -1]])
        return f"On {truth} weights the excess error is least for {best} and most for {worst}."

    study.conclusion = " ".join(map(verdict, TRUTHS))


if __name__ == "__main__":
    main(analyse)
