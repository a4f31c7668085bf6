"""Which principal components carry the variance, the bias and the training error?

Ahmadian's Eq. 58, 60 and 55 are sums over the principal components of the design. A component with
singular value s keeps the share k = s²/(s² + λ²) of its fit, and the truth has the coordinate f
along it. It adds σ²k² to the variance, (1 − k)²f² to the squared bias, and (1 − k)²(f² + σ²) to the
training error, each divided by n. Outside the span of the columns k is 0.

The design has 8 correlated columns on 30 rows, and σ is 1. The truth is linear in the columns, plus
a product of two of them, which lies partly outside their span. Simulated fits are projected on each
component and compared with its term.
"""

import numpy as np
import xarray as xr
from kit.drawing import curve, points, shared_legend
from kit.estimates import array, axis, over
from kit.study import Study, main
from kit.worlds import correlated, literal

import bayesreg as br

ROWS, COLUMNS = 30, 8
RATIOS = axis("λ", [0.5, 2, 6])
TITLES = {
    "variance": "Variance (Eq. 58)",
    "squared_bias": "Squared bias (Eq. 60)",
    "training_error": "Training error (Eq. 55)",
}


def formulas(s: xr.DataArray, f: xr.DataArray) -> xr.Dataset:
    """n times each direction's term, from its singular value and the truth's coordinate."""
    shrinkage = s**2 / (s**2 + RATIOS**2)
    terms = [shrinkage**2, (1 - shrinkage) ** 2 * f**2, (1 - shrinkage) ** 2 * (f**2 + 1)]
    return xr.Dataset(dict(zip(TITLES, terms, strict=True)))


def simulate(study: Study, P: np.ndarray, U: np.ndarray, truth: np.ndarray) -> xr.Dataset:
    """The same terms from pairs of independent training sets, fitted by the hat matrix P."""
    count = study.size(10_000, quick=300)
    y = truth + study.rng.standard_normal((2, count, ROWS))
    first, second = (y @ P - truth) @ U
    # The two errors share their mean and nothing else, so their product estimates its square.
    terms = [(first - second) ** 2 / 2, first * second, ((y[0] - y[0] @ P) @ U) ** 2]
    labels = {"replicate": range(count), "component": range(1, ROWS + 1)}
    return xr.Dataset({k: array(each, **labels) for k, each in zip(TITLES, terms, strict=True)})


def pooled(terms: xr.Dataset) -> xr.Dataset:
    """The directions outside the span have no order, so their mean stands for them."""
    return terms.groupby(np.minimum(terms.component, COLUMNS + 1)).mean("component")


def analyse(study: Study) -> None:
    X = correlated(study.rng, ROWS, COLUMNS, 0.8)
    truth = X @ study.rng.standard_normal(COLUMNS) + 0.7 * X[:, 0] * X[:, -1]
    design, (U, s, _) = literal(X), np.linalg.svd(X)
    s, f = (
        array(each, component=range(1, ROWS + 1))
        for each in (np.pad(s, (0, ROWS - COLUMNS)), truth @ U)
    )
    terms = formulas(s, f)
    hats = {ratio: br.ridge(design, penalty=ratio**2).hat_matrix() for ratio in RATIOS.values}
    theory, found = (
        pooled(terms),
        pooled(over("λ", RATIOS, lambda r: simulate(study, hats[r], U, truth))),
    )
    totals = br.expected_errors(design, truth, sigma_eps=1, penalties=RATIOS.values**2)

    panels = study.figure(
        "components",
        "Lines are formulas, and points are simulations with two Monte Carlo errors. Components "
        f"run from the strongest to the weakest. “Rest” is the mean of the {ROWS - COLUMNS} "
        "directions outside the span of the columns, where no λ makes a difference.",
        1, 3, height=3.5, sharex=True,
    )  # fmt: skip
    for axes, (name, title) in zip(panels, TITLES.items(), strict=True):
        study.record(f"n × {name} by formula", theory[name])
        result = study.record(f"n × {name}", found[name])
        study.equal(f"{title} holds term by term", result, theory[name], within=1e-10)
        total = terms[name].mean("component").values
        study.equal(
            f"{title} sums to that of expected_errors", total, totals[name].values, within=1e-10
        )
        for k, ratio in enumerate(RATIOS.values):
            curve(axes, theory[name].sel(λ=ratio)[:COLUMNS], k, linewidth=1)
            points(axes, result.sel(λ=ratio), k, label=f"λ = {ratio:g}")
        axes.plot(COLUMNS + np.array([0.6, 1.4]), 2 * [theory[name][-1, 0]], "k", linewidth=1)
        axes.set_xticks(range(1, COLUMNS + 2), [*range(1, COLUMNS + 1), "rest"])
        axes.set(title=title, xlabel="principal component")
    panels[0].set_ylabel("n × the component's term / σ²")
    shared_legend(panels[0], 3)

    middle, floor = terms.isel(λ=1), (f[COLUMNS:] ** 2).sum() / ROWS
    study.above("No λ takes the bias below the part outside the span", totals.squared_bias, floor)
    study.conclusion = (
        f"At λ = {middle.λ:g} the strongest component has {middle.variance[0]:.0%} of its "
        f"least-squares variance, and the weakest {middle.variance[COLUMNS - 1]:.0%}. In all, the "
        f"variance falls from {COLUMNS / ROWS:.2f}σ² to {middle.variance.mean():.2f}σ². The "
        f"squared bias rises to {middle.squared_bias.mean():.2f}σ², from the {floor:.2f}σ² that "
        "lies outside the span."
    )


if __name__ == "__main__":
    main(analyse)
