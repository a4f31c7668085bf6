"""What does the hat matrix do to the response?

The fitted values are Py, with P = Φ(ΦᵀΦ + λ²)⁻¹Φᵀ. This checks the package's decomposition
against that dense formula and against the pseudo-inverse, on the centred and scaled columns of a
table. It uses at most 500 rows, drawn at random. Nothing else here is simulated.
"""

import numpy as np
from kit.drawing import curve
from kit.estimates import array, over
from kit.study import Study, main
from kit.worlds import literal

import bayesreg as br
from bayesreg.report.style import COLORS, MARKERS


def analyse(study: Study) -> None:
    design = study.design()
    rows = np.sort(study.rng.permutation(design.n)[:500])
    # A repeated column makes ΦᵀΦ singular, so that only the limit λ → 0 is defined.
    X, y = np.c_[design.X, design.X[:, 0]][rows], design.y[rows] - design.y[rows].mean()
    design, rank = literal(X, y), np.linalg.matrix_rank(X)
    U, s, _ = np.linalg.svd(X, full_matrices=False)
    U, s = U[:, :rank], s[:rank]

    def hat(penalty: float) -> np.ndarray:
        return br.ridge(design, penalty=penalty).hat_matrix()

    P = hat(1e-14 * s[-1] ** 2)
    study.equal("As λ → 0, P is a projection: P² = P", abs(P @ P - P).max(), 0, within=1e-8)
    study.equal("It projects on the columns: P = UUᵀ", abs(P - U @ U.T).max(), 0, within=1e-8)
    study.equal("Its trace is the rank, not the number of columns", P.trace(), rank, within=1e-8)

    penalties = [float(f"{a:.1g}") for a in np.geomspace(s[-1] ** 2 / 3, 3 * s[0] ** 2, 4)]
    dense = [X @ np.linalg.solve(X.T @ X + a * np.eye(design.p), X.T) for a in penalties]
    gaps = [abs(hat(a) - each).max() for a, each in zip(penalties, dense, strict=True)]
    study.equal("P equals the dense formula", gaps, 0, within=1e-8)
    variances = s**2 / len(X)
    kept = over(
        "penalty", penalties, lambda a: array(np.diag(U.T @ hat(a) @ U), component=range(rank))
    )
    formula = array(s**2 / np.add.outer(penalties, s**2), penalty=penalties, component=range(rank))
    study.record("share kept", kept)
    study.equal("Each principal component keeps s²/(s² + λ²)", kept, formula, within=1e-8)

    small = s[-1] ** 2 * np.geomspace(1e-6, 1e3, 19)
    shortest = np.linalg.pinv(X, rtol=None) @ y
    gap = np.linalg.norm(br.ridge_path(design, small).coef.values - shortest, axis=1)
    gap = array(gap / np.linalg.norm(shortest), penalty=small)
    study.record("relative distance from the pseudo-inverse solution", gap)
    bound = gap.penalty / s[-1] ** 2
    study.below("The weights tend to the pseudo-inverse's, within λ²/min s²", gap / bound, 1.001)

    left, right = study.figure(
        "shrinkage",
        "Left: points are uᵀPu for each principal component u, and lines are s²/(s² + λ²). "
        "Right: with one column repeated, ridge tends to the solution of least norm.",
        1,
        2,
    )
    grid = np.geomspace(variances[-1] / 3, variances[0] * 3, 100)
    for a, each, color, marker in zip(penalties, kept, COLORS, MARKERS, strict=False):
        left.plot(grid, grid / (grid + a / len(X)), color=color, linewidth=1)
        left.plot(variances, each, marker, color=color, label=f"λ² = {a:g}, df {each.sum():.1f}")
    left.set(xscale="log", xlabel="variance of the principal component, s²/n", ylabel="share kept")
    left.set_title("Weak components shrink first")
    left.figure.legend(loc="outside lower center", ncols=4)
    curve(right, bound, 6, label="λ²/min s²", linestyle="--", linewidth=0.8)
    curve(right, gap, 6, label="‖ŵ − Φ⁺y‖/‖Φ⁺y‖")
    right.set(xscale="log", yscale="log", xlabel="penalty = λ²", ylabel="relative distance")
    right.set(title="The pseudo-inverse is the limit", ylim=(None, 3))
    right.legend()

    middle = kept.isel(penalty=1)
    study.conclusion = (
        f"With no penalty P projects on {rank} directions, although there are {design.p} columns. "
        f"At λ² = {penalties[1]:g} the strongest component keeps {middle[0]:.1%} of its fit and "
        f"the weakest {middle[-1]:.1%}, which leaves {middle.sum():.1f} degrees of freedom."
    )


if __name__ == "__main__":
    main(analyse, table=True)
