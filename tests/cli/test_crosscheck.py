from pathlib import Path

import pytest

from bayesreg.linear.closed_form import RidgeFit

CROSSCHECK = ("crosscheck", "diabetes.csv", "--formula", "y ~ .", "--seed", 1)


def test_the_main_job_prints_a_summary_and_writes_a_report(run):
    outcome = run(*CROSSCHECK, "--out", "report")
    assert (outcome.code, "Warning" in outcome.err) == (0, False)
    for words in ("PyMC MAP", "NUTS mean", "REML", "exact WAIC", "PSIS-LOO", "How much to shrink?"):
        assert words in outcome.out
    assert outcome.out.endswith("the exact posterior and NUTS agree.\n")
    assert "NUTS agree." in Path("report/report.html").read_text(encoding="utf-8")


def test_json_holds_the_verdict_and_the_tables(run):
    document = run(*CROSSCHECK, "--json", "--draws", 500).json
    assert document["agrees"] is True
    assert document["diagnostics"]["draws"] == 2000
    bmi = document["coefficients"]["bmi"]
    assert bmi["pymc_map"] == pytest.approx(bmi["closed_form"], rel=1e-8)


def test_disagreement_shows_in_the_exit_status(run, monkeypatch):
    right = RidgeFit.coef.func
    monkeypatch.setattr(RidgeFit, "coef", property(lambda self: 1.01 * right(self)))
    outcome = run(*CROSSCHECK, "--draws", 500)
    assert outcome.code == 1
    assert "[FAILED] PyMC's MAP differs" in outcome.out


CONFUSED = """
import pymc as pm

def build(design, sigma_eps=54.0, penalty=16.0):
    with pm.Model(coords=design.coords) as model:
        w = pm.Normal("w", 0, sigma_eps / penalty, dims="feature")  # not over its root
        pm.Normal("y", pm.Flat("intercept") + design.X @ w, sigma_eps, observed=design.y)
    return model
"""


def test_a_model_file_that_takes_the_penalty_for_the_ratio_fails(run):
    Path("confused.py").write_text(CONFUSED)
    meant = ("--prior", "Ridge(penalty=16)", "--family", "Gaussian(sigma_eps=54)")
    outcome = run(*CROSSCHECK, "--model", "confused.py", *meant, "--out", "report")
    assert outcome.code == 1
    assert outcome.out.endswith("The answers do not agree. Failed: the posterior.\n")
    assert "(On the command line: --prior; --family)" in outcome.out
    assert "NUTS on your model differs" in Path("report/report.html").read_text(encoding="utf-8")
