"""Is the MAP of the Bayesian model the ridge estimate at λ = σε/σw?

On at most 200 rows of a table, with standardised columns, both scales are fixed at each point of a
grid. PyMC's density is maximised numerically from zero weights, and compared with the closed form
at the penalty λ². The grid is in multiples of the scales that the data suggest.

For the cost of a mix-up, weights are drawn from the prior and σε is 1, on four rows for each
column. One mistake passes λ where the penalty is wanted. The other passes λ² where λ is wanted,
so that the penalty is λ⁴.
"""

import numpy as np
import xarray as xr
from kit.drawing import level, series
from kit.estimates import array, axis, over
from kit.study import Study, main

import bayesreg as br
from bayesreg.engines.nuts.optimum import pymc_mode
from bayesreg.model.model import describe_model
from bayesreg.report.style import COLORS, MARKERS

POWERS = {"λ² (right)": 2, "λ": 1, "λ⁴": 4}


def answers(design: br.Design, sigma_eps: float, sigma_w: float) -> xr.Dataset:
    model = {"prior": br.priors.Ridge(sigma_w=sigma_w), "family": br.families.Gaussian(sigma_eps)}
    precision = design.X.T @ design.X / sigma_eps**2 + np.eye(design.p) / sigma_w**2
    described = describe_model(design, **model)
    weights = {
        "pymc": described.mean.coefficients(pymc_mode(described, {}))[1:],
        "ridge": br.ridge(design, penalty=(sigma_eps / sigma_w) ** 2).coef.iloc[1:],
        "sd": br.fit(design, **model).summary().sd.iloc[1 : design.p + 1],
        "dense_sd": np.diag(np.linalg.inv(precision)) ** 0.5,
    }
    found = xr.Dataset({name: array(w, column=range(design.p)) for name, w in weights.items()})
    return found.assign(ratio=sigma_eps / sigma_w)


def excess_errors(study: Study, design: br.Design, ratio: float) -> xr.Dataset:
    """In-sample error less the noise, under the right penalty and the two wrong ones."""
    rng, count = study.rng, study.size(20_000, quick=500)
    f = design.X @ rng.normal(0, 1 / ratio, (design.p, count))
    y, penalties = f + rng.standard_normal(f.shape), [ratio**k for k in POWERS.values()]
    found = br.realised_errors(design, f, y, sigma_eps=1, penalties=penalties).prediction_error
    formula = br.ridge(design, penalty=ratio**2).df / design.n
    return xr.Dataset({"found": found.assign_coords(penalty=list(POWERS)) - 1, "formula": formula})


def analyse(study: Study) -> None:
    design = study.rows(table := study.design(), 200)
    usual, steps = br.find_map(design), study.size([0.25, 0.5, 1, 2, 4], quick=[1, 2])

    def row(k: float) -> xr.Dataset:
        return over(
            "σw ×", steps, lambda j: answers(design, k * usual.sigma_eps, j * usual.sigma_w)
        )

    grid = over("σε ×", steps, row)
    study.record("λ", grid.ratio)
    study.record("PyMC's MAP", grid.pymc)
    study.record("ridge estimate", grid.ridge)
    study.record("posterior SD", grid.sd)
    size = abs(grid.ridge).max("column")
    gap = study.record("relative gap", abs(grid.pymc - grid.ridge).max("column") / size)
    study.equal("PyMC's MAP is ridge at the penalty (σε/σw)²", gap, 0, within=1e-8)
    doubled = grid.shift({"σε ×": -1, "σw ×": -1})
    moved, wider = ((doubled.pymc - grid.pymc) / size)[:-1, :-1], (doubled.sd / grid.sd)[:-1, :-1]
    study.equal("Doubling both scales leaves the MAP where it was", moved, 0, within=1e-8)
    study.equal("It doubles the posterior SD of every weight", wider, 2, within=1e-8)
    study.equal("That SD equals the dense formula's", grid.sd / grid.dense_sd, 1, within=1e-8)

    few = study.rows(table, min(4 * table.p, 200))
    costs = over(
        "λ", [0.1, 0.3, 0.6, 1, 1.5, 2, 3, 5, 7, 10], lambda r: excess_errors(study, few, r)
    )
    study.record("excess error", costs.found)
    right = costs.found.sel(penalty="λ² (right)", drop=True)
    study.equal("At the right penalty the excess error is σε²·df/n", right, costs.formula)
    added = study.record("share added to the excess error", (costs.found - right) / costs.formula)
    wrong = added.sel(penalty=["λ", "λ⁴"])
    study.above("Either mix-up raises the error", wrong.sel(λ=[3, 5, 10]), 0)
    study.equal("A test at λ = 1 cannot reveal it", wrong.sel(λ=1), 0, within=1e-12)

    path, width, cost = study.figure(
        "mapping",
        "Left: each line is one of the largest weights along the ridge path, and the points are "
        "PyMC's MAP over the whole grid; equal ratios coincide. Middle: the mean posterior SD of "
        "the weights. Right: the rise in error beyond the noise, with two Monte Carlo errors.",
        1,
        3,
    )
    fine = axis("λ", np.geomspace(grid.ratio.min().item() / 1.3, grid.ratio.max().item() * 1.3))
    ridge = br.ridge_path(design, fine.values**2).coef.values[:, 1:]
    for j in np.argsort(-abs(ridge).mean(axis=0))[:10]:
        path.plot(fine, ridge[:, j], color="black", linewidth=0.7)
        path.plot(grid.ratio, grid.pymc[..., j], "o", color=COLORS[0], markersize=3.5)
    path.set(ylabel="standardised weight", title="The ratio sets the MAP")
    for k, step in enumerate(steps):
        line = grid.sel({"σε ×": step})
        style = {"color": COLORS[k], "marker": MARKERS[k], "label": f"{step * usual.sigma_eps:.3g}"}
        width.plot(line.ratio, line.sd.mean("column"), linewidth=1, **style)
    width.set(yscale="log", ylabel="posterior SD", title="Both scales set the width")
    width.legend(
        title="σε", reverse=True, loc="upper left", bbox_to_anchor=(0.9, 1), handlelength=1
    )
    series(cost, 100 * (costs.found - right)[:, 1:] / costs.formula, "penalty")
    level(cost, 0)
    cost.set(ylabel="excess error added (%)", title="Confusing λ with λ²")
    cost.legend(title="penalty used")
    for axes in (path, width, cost):
        axes.set(xscale="log", xlabel="λ = σε/σw")

    study.conclusion = (
        f"Over {gap.value.size} pairs of scales, PyMC's MAP and ridge differ by at most "
        f"{gap.value.max():.0e} of the largest weight. Doubling both scales multiplies the "
        f"posterior SD by {wider.mean():.3f}. At λ = 5, a penalty of λ adds "
        f"{wrong.sel(λ=5, penalty='λ'):.0%} to the error beyond the noise, and one of λ⁴ adds "
        f"{wrong.sel(λ=5, penalty='λ⁴'):.0%}."
    )


if __name__ == "__main__":
    main(analyse, table=True)
