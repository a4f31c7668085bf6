"""Is prediction error the sum of noise, squared bias and variance?

A ridge fit of the whole table stands for the truth, and for the noise SD σ. Four rows for each
column, and at most half the table or 200 rows, are the training inputs; up to 1,000 others are the
new x. Training and test responses are then simulated, with five shapes of noise, and fitted
through the hat matrix. Errors are in units of σ².
"""

import numpy as np
import xarray as xr
from kit.drawing import curve, level, points, shared_legend
from kit.estimates import array, over
from kit.study import Study, main

import bayesreg as br

NOISES = {
    "Gaussian": lambda rng, size: rng.standard_normal(size),
    "uniform": lambda rng, size: rng.uniform(-(3**0.5), 3**0.5, size),
    "Laplace": lambda rng, size: rng.laplace(0, 0.5**0.5, size),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
    "coin flip": lambda rng, size: rng.choice([-1.0, 1.0], size),
}


def analyse(study: Study) -> None:
    rng, table, count = study.rng, study.design(), study.size(10_000, quick=500)
    whole = br.fit(table, seed=study.seed).posterior.closed_form
    truth, n = whole.fitted.to_numpy() / whole.sigma_eps, min(4 * table.p, table.n // 2, 200)
    train, other = np.split(rng.permutation(table.n)[: n + 1000], [n])
    design, f = br.Design.from_arrays(table.X[train], truth[train]), truth[train]
    penalties = n * np.geomspace(1e-3, 1e2, 11)
    known = {"sigma_eps": 1, "new": (table.X[other], truth[other])}
    theory = br.expected_errors(design, f, penalties=penalties, **known)
    hats = [br.ridge(design, penalty=a).hat_matrix() for a in penalties]

    def simulate(y: np.ndarray, u: np.ndarray) -> xr.DataArray:
        fits = [P @ y for P in hats]
        errors = [[((each - fit) ** 2).mean(axis=0) for fit in fits] for each in (y, u)]
        return array(errors, on=["train", "test"], penalty=penalties, replicate=range(count))

    def draw(noise: str) -> np.ndarray:
        return f[:, None] + NOISES[noise](rng, (n, count))

    errors = over("noise", NOISES, lambda noise: simulate(draw(noise), draw(noise)))
    training, test = errors.sel(on="train", drop=True), errors.sel(on="test", drop=True)
    for name, values in theory.items():
        study.record(f"{name} by formula", values)
    study.record("training error", training)
    study.record("prediction error", test)
    optimism = study.record("optimism", test - training)
    study.equal("Prediction error = σ² + bias² + variance", test, theory.prediction_error)
    study.equal("Optimism = 2σ²Tr(P)/n, whatever the noise's shape", optimism, theory.optimism)

    plain = br.expected_errors(design, f, sigma_eps=1, penalties=0).squeeze(drop=True)
    study.above("A larger penalty adds bias", theory.squared_bias.diff("penalty"), 0)
    study.below("It removes variance", theory.variance.diff("penalty"), 0)
    ceiling = theory.optimism - 2 * plain.df / n
    study.below("Optimism stays under that of least squares, 2σ²·rank/n", ceiling, 0)

    y = draw("Gaussian")
    each = br.realised_errors(design, f, y, penalties=penalties, **known)
    one = simulate(y[:, :1].repeat(count, axis=1), draw("Gaussian")).sel(on="test")
    study.record("prediction error of one training set", one)
    study.equal("For one training set it is σ² + ‖f − Py‖²/n", one, each.prediction_error[:, 0])
    study.record("error at new x", each.new_error)
    study.equal("The same sum holds at new x", each.new_error, theory.new_error)

    chosen = (each.training_error / (1 - theory.df / n) ** 2).argmin("penalty")
    missed = (each.prediction_error - each.training_error - theory.optimism).isel(penalty=chosen)
    missed = study.record("optimism beyond the formula, penalty chosen by GCV", missed)
    study.above("The formula is too small once y has chosen the penalty", missed, 0)

    fine = br.expected_errors(design, f, penalties=n * np.geomspace(1e-3, 1e2, 101), **known)
    draw_errors(study, fine, training, test, each)
    loose, best = theory.isel(penalty=0), fine.isel(penalty=fine.new_error.argmin("penalty"))
    study.conclusion = (
        f"Yes, for all {len(NOISES)} shapes of noise. With {n} rows and almost no penalty, the "
        f"training error is {loose.training_error:.2f}σ², the in-sample error "
        f"{loose.prediction_error:.2f}σ², and the error at new x {loose.new_error:.2f}σ². A "
        f"penalty of {best.penalty:.3g} brings the last to {best.new_error:.2f}σ². The formula "
        f"for optimism needs a penalty fixed in advance: choosing it by GCV adds {missed:.3f} σ²."
    )


def draw_errors(
    study: Study, theory: xr.Dataset, training: xr.DataArray, test: xr.DataArray, each: xr.Dataset
) -> None:
    parts, gap, single = study.figure(
        "decomposition",
        "Lines are formulas, and points are simulations with two Monte Carlo errors. Right: the "
        "in-sample prediction error of each of 20 training sets, and its mean over all of them.",
        1,
        3,
        height=3.7,
        sharex=True,
    )
    stack = [theory.intrinsic_error, theory.squared_bias, theory.variance]
    names, shades = ["noise", "bias²", "variance"], ["#eef1f4", "#fbe3c0", "#c9e4f5"]
    parts.stackplot(theory.penalty, *stack, labels=names, colors=shades)
    shown = {
        "in-sample": (theory.prediction_error, test.sel(noise="Gaussian")),
        "training": (theory.training_error, training.sel(noise="Gaussian")),
        "at new x": (theory.new_error, each.new_error),
    }
    for k, (name, (formula, simulated)) in enumerate(shown.items()):
        curve(parts, formula, k)
        points(parts, simulated, k, label=name)
    parts.set(xscale="log", ylabel="mean squared error / σ²", title="The three errors")
    shared_legend(parts, 6)
    curve(gap, theory.optimism, 6, label="2σ²Tr(P)/n", linewidth=1)
    for k, noise in enumerate(NOISES):
        x = test.penalty * 1.17 ** (k - 2)
        points(gap, (test - training).sel(noise=noise), k, x=x, label=noise, markersize=3.5)
    gap.set(ylabel="in-sample less training error", title="Optimism", xlabel="penalty = λ²")
    gap.legend(fontsize=8, loc="lower left")
    single.plot(each.penalty, each.prediction_error[:, :20], color="#9ccbe8", linewidth=0.7)
    curve(single, theory.prediction_error, linewidth=2)
    level(single, 1)
    single.set(ylabel="in-sample error / σ²", title="One training set", xlabel="penalty = λ²")
    parts.set_xlabel("penalty = λ²")


if __name__ == "__main__":
    main(analyse, table=True)
