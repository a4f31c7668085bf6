"""What does least squares cost, and when does a penalty stop mattering?

The truth lies in the span of p Gaussian columns, on n = 40 rows, and the noise SD σ is 1. In the
deficient designs each column appears twice. For the second question the weights are drawn from the
prior, the penalty is (σε/σw)², and the five principal SDs of the columns run from σφ to 3σφ.
"""

import numpy as np
import xarray as xr
from kit.drawing import curve, level, points, series
from kit.estimates import array, axis, over
from kit.study import Study, main
from kit.worlds import literal

import bayesreg as br

ROWS = 40
SIGMA_W = 0.5


def least_squares(study: Study, p: int, copies: int) -> xr.DataArray:
    """Training, in-sample and new-x error, on a fresh design for each replicate."""
    rng, errors = study.rng, []
    for _ in range(study.size(200, quick=25)):
        X, w = rng.standard_normal((ROWS + 50, p // copies)), rng.standard_normal(p // copies)
        f, X = X @ w, np.tile(X, copies)
        y = f[:ROWS, None] + rng.standard_normal((ROWS, 10))
        found = br.realised_errors(
            literal(X[:ROWS]), f[:ROWS], y, sigma_eps=1, penalties=0, new=(X[ROWS:], f[ROWS:])
        )
        errors.append([each.values.mean() for each in found.values()])
    return array(errors, replicate=range(len(errors)), error=["training", "in-sample", "new x"])


def fading(study: Study, sigma_phi: float, multiple: float) -> xr.Dataset:
    """What the penalty saves at `multiple` times the threshold, as a share of the variance."""
    rng, count = study.rng, study.size(2000, quick=50)
    n, sds = round(multiple / (SIGMA_W * sigma_phi) ** 2), sigma_phi * np.geomspace(1, 3, 5)
    X = np.linalg.qr(rng.standard_normal((n, 5)))[0] * sds * n**0.5
    # The noise outside the span of X changes no fit, so five rows stand for all n.
    design, root = literal(R := np.linalg.qr(X, mode="r")), R @ rng.normal(0, SIGMA_W, (5, count))
    y, penalties = root + rng.standard_normal(root.shape), [0, SIGMA_W**-2]
    error = br.realised_errors(design, root, y, sigma_eps=1, penalties=penalties).prediction_error
    df = br.ridge(literal(X), penalty=penalties[1]).df
    return xr.Dataset(
        {"saved": error[0].drop_vars("penalty") - error[1].values, "lost": 1 - df / 5}
    )


def analyse(study: Study) -> None:
    p = axis("p", [2, 6, 10, 14, 18, 22, 26, 30])
    full, deficient = (over("p", p, lambda p, k=k: least_squares(study, p, k)) for k in (1, 2))
    study.record("error, full rank", full)
    study.record("error, rank p/2", deficient)

    def formulas(r: xr.DataArray) -> xr.DataArray:
        terms = [1 - r / ROWS, 1 + r / ROWS, 1 + r / (ROWS - r - 1)]
        return xr.concat(terms, full.error)

    statements = ["Training error is (1 − p/n)σ²", "In-sample error is (1 + p/n)σ²"]
    statements.append("At new Gaussian x it is (1 + p/(n − p − 1))σ², which is more")
    for statement, kind in zip(statements, full.error.values, strict=True):
        study.equal(statement, full.sel(error=kind), formulas(p).sel(error=kind))
    study.equal("With repeated columns the rank takes the place of p", deficient, formulas(p / 2))

    added = ROWS / 2 * (full.sel(error="in-sample", drop=True) - full.sel(error="training"))
    study.equal("So AIC is right: new responses add p to the negative log-likelihood", added, p)

    multiples = [0.1, 0.3, 1, 3, 10, 30, 100]
    faded = over(
        "σφ", [0.2, 0.1], lambda s: over("n / n*", multiples, lambda k: fading(study, s, k))
    )
    saved, lost = study.record("share of variance saved", faded.saved), faded.lost
    study.record("share of df lost", lost)
    study.equal("The penalty saves the share 1 − df/p of least squares' excess error", saved, lost)
    study.below(
        "That is under 1/(1 + n/n*), with n* = (σε/(σw σφ))²", lost, 1 / (1 + lost["n / n*"])
    )

    caption = "Lines are formulas, and points are simulations with two Monte Carlo errors."
    left, middle, right = study.figure("least_squares", caption, 1, 3)
    fine = axis("p", np.linspace(0, 30.5))
    for axes, errors, copies in [(left, full, 1), (middle, deficient, 2)]:
        series(axes, errors, "error", linestyle="")
        for k, formula in enumerate(formulas(fine / copies)):
            curve(axes, formula, k, linewidth=1)
        level(axes, 1)
        axes.set(xlabel=f"columns p, on n = {ROWS} rows", ylim=(0, 4.8))
    left.set(title="Full rank", ylabel="mean squared error / σ²")
    middle.set_title("Rank p/2")
    left.legend(reverse=True)
    fine = axis("n", np.geomspace(0.1, 100))
    curve(right, 1 / (1 + fine), 6, linestyle="--", linewidth=0.8, label="1/(1 + n/n*)")
    curve(right, lost[0], 6, linewidth=1, label="1 − df/p")
    for k, s in enumerate(lost["σφ"].values):
        x = lost["n / n*"] * 1.12 ** (2 * k - 1)
        points(right, saved.sel(σφ=s), 3 + k, x=x, label=f"n* = {(SIGMA_W * s) ** -2:.0f}")
    right.set(xscale="log", xlabel="n / n*", ylabel="share of excess error saved")
    right.set_title("The penalty fades")
    right.legend()

    last = study.record("error at the largest p", full.sel(p=30))
    at = {k: saved.sel(**{"σφ": 0.2, "n / n*": k}) for k in (0.1, 1, 10)}
    study.conclusion = (
        f"With 30 columns on {ROWS} rows, least squares has a training error of "
        f"{last.sel(error='training'):.3f} σ² and an in-sample error of "
        f"{last.sel(error='in-sample'):.3f} σ², as (1 ∓ p/n)σ² says. At new x the error is far "
        f"larger: {last.sel(error='new x'):.2f} σ². The right penalty saves {at[0.1]:.0%} of the "
        f"excess error at a tenth of n* = (σε/(σw σφ))² rows, {at[1]:.0%} at n*, and {at[10]:.1%} "
        "at ten times n*."
    )


if __name__ == "__main__":
    main(analyse)
