import re

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import bayesreg as br
from bayesreg.report.findings import SHRINK
from tests import rigs

DIABETES = pd.read_csv(rigs.DIABETES)
SHARED_TITLES = {
    "The posterior of λ over the LOO curve",
    "The ridge path",
    "Predictive accuracy",
    "Effective parameters",
    "Posterior predictive check",
    "LOO-PIT",
}


def test_a_fits_page_opens_with_its_findings_and_stands_alone(report):
    settings, fit = dict(matplotlib.rcParams), br.fit("y ~ .", DIABETES)
    page = report(fit, prob=0.8)
    median, lower, upper = fit.summary(0.8).loc["sigma_ratio", ["median", "lower", "upper"]]
    assert f"at {median:.3g} (80% interval {lower:.3g} to {upper:.3g})" in page.text
    assert page.tags.index("h3") < page.tags.index("img") < page.tags.index("table")
    assert "The prior on λ hardly matters" in page.text
    assert page.labels >= SHARED_TITLES | {"Coefficients", "unshrunk", "Influence", "bmi", "prior"}
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert (plt.get_fignums(), dict(matplotlib.rcParams)) == ([], settings)


def test_a_crosscheck_of_400_predictors_stays_readable(report):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(50, 400)).cumsum(axis=1)
    result = br.crosscheck(br.Design.from_arrays(X, X[:, 99] + rng.normal(size=50)), seed=1)
    page = report(result)
    assert page.text.index(result.verdict) < page.text.index("How much to shrink?")
    own = {
        "Estimates by each method",
        "PyMC MAP",
        "Energy",
        "draw",
        "Pareto k",
        "fractional rank",
    }
    assert page.labels >= SHARED_TITLES | own
    assert 20 <= sum(bool(re.fullmatch(r"x\d+", text)) for text in page.labels) <= 35
    assert max(float(svg.get("height").removesuffix("pt")) for svg in page.figures) < 500
    assert all(f" x{j} " in page.text for j in range(400))
    assert page.path.stat().st_size < 2e6


def test_odd_names_stay_text(report):
    names = ["<script>", "$x_1$", "a/b", "=SUM(A1)", "_first", "$\\frac{$", "年齢", "&amp;"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8)), columns=names)
    table["<i>$y$"] = table.sum(axis=1) + np.arange(40) % 3
    page = report(br.fit("`<i>$y$` ~ .", table))
    assert not {"script", "i"} & set(page.tags)
    assert all(name in page.text for name in names)
    assert page.labels >= {*names, "<i>$y$"}


@pytest.mark.parametrize(
    ("formula", "rows", "options", "words"),
    [
        ("y ~ 1", 50, {}, "Nothing to shrink"),
        ("y ~ bmi", 3, {"family": br.families.Gaussian(50)}, "3 rows and 1 column"),
        ("y ~ bmi * C(sex)", 50, {"prior": br.priors.Flat(), "weights": "age"}, "Not at all"),
        ("y ~ bmi - 1", 50, {"prior": br.priors.Ridge(penalty=4)}, "fixes λ = σε/σw at 2."),
    ],
)
def test_unusual_fits_get_a_page(report, formula, rows, options, words):
    page = report(br.fit(formula, DIABETES[:rows], **options))
    assert words in page.text
    assert not re.search(r"\bnan\b", page.text)


def test_a_logistic_crosscheck_has_its_own_checks_and_figures(report):
    table = DIABETES[:200].assign(y=lambda it: np.where(it.y > 140, "worse", "stable"))
    design = br.Design.from_formula("y ~ bmi + bp + s5", table)
    model = {"family": br.families.Bernoulli(), "prior": br.priors.Ridge(sigma_w=0.5)}
    result = br.crosscheck(design, seed=1, **model)
    assert (result.agrees, result.exact) == (True, None)
    X, precision = np.column_stack([np.ones(200), design.X]), np.array([0, 4, 4, 4])
    mode = optimize.root(
        lambda w: X.T @ (design.y - special.expit(X @ w)) - precision * w, np.zeros(4)
    )
    expected = mode.x[1:] / design.basis.std(axis=0, ddof=1)
    np.testing.assert_allclose(result.coefficients["pymc_map"][1:], expected, rtol=1e-6)
    page = report(result)
    assert page.labels >= {"Calibration", "Separation", "was worse", "LOO-PIT", "Pareto k"}
    assert "the Laplace engine and NUTS agree" in page.text
    assert page.labels >= {"Laplace mean", "Laplace LOO", "odds ratio for a typical step"}
    assert list(result.scales)[::3] == ["laplace_median", "nuts_median"]
    assert "λ" not in page.text + "".join(filter(None, page.labels))
    assert f"{np.exp(result.fit.coef['s5']):.4g}" in page.text


def test_counts_get_a_rootogram_and_a_pit_that_shows_overdispersion(report):
    fit = br.fit("y ~ bmi + bp", DIABETES[:150], family="poisson", seed=1)
    page = report(fit)
    assert page.labels >= {"Posterior predictive rootogram", "Residuals", "σw", "p < 0.01"}
    assert "rate ratio" in page.text
    assert "draw" not in page.labels
    # The failure comes before the headlines, and they no longer vouch for the intervals.
    assert page.text.index(fit.checks().loc["dispersion", "message"]) < page.text.index(SHRINK)
    assert "of values fall in" not in page.text


def test_terms_get_their_curves_effects_and_degrees_of_freedom(report):
    table = DIABETES[:120].assign(g=[f"<b>${k % 6}$" for k in range(120)])
    fit = br.fit("y ~ s(bmi, k=5) + (1 | g)", table, noise="~ bp", seed=1)
    page = report(fit)
    assert page.labels >= {"y against bmi", "y against bp", "<b>$3$"}
    assert "b" not in page.tags
    row = fit.shrinkage().loc["s(bmi)"]
    assert f"{row['df']:.1f} for s(bmi) (λ ≈ {row['sigma_ratio']:.3g})" in page.text
    assert not re.search(r"\bnan\b", page.text)


def test_other_things_are_refused(tmp_path):
    with pytest.raises(br.InputError, match="fit, crosscheck, compare or sweep"):
        br.write_report(DIABETES, tmp_path / "r.html")
    assert not list(tmp_path.iterdir())
