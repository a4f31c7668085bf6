from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.cli.options import Candidates, EngineChoice
from bayesreg.engines import Engine

FORMULAS = ["y ~ bmi", "log(y) ~ bmi + s5"]
TWO = ["diabetes.csv", "-f", FORMULAS[0], "-f", FORMULAS[1]]


def assert_same_table(found, expected):
    found = pd.DataFrame.from_dict(found, orient="index", dtype=float)
    pd.testing.assert_frame_equal(found, expected, check_names=False)


def test_json_holds_the_librarys_comparison(run):
    document = run("compare", *TWO, "--json").json
    expected = br.compare(FORMULAS, br.read_table("diabetes.csv"))
    assert_same_table(document["table"], expected.table)
    assert_same_table(document["evidence"], expected.evidence)
    assert (document["best"], document["verdict"]) == (expected.best, expected.verdict)
    assert [each["row"] for each in document["influential_rows"]] == list(
        expected.influential_rows().index
    )
    assert document["cross_validation"] is None


def test_text_and_report_carry_the_verdict_and_the_folds(run):
    names = ["--name", "small", "--name", "logged"]
    outcome = run("compare", *TWO, *names, "--folds", 3, "--out", "out")
    assert outcome.code == 0
    assert "'logged' predicts best by LOO" in outcome.out
    assert "3 folds of rows" in outcome.out
    assert "Warning" not in outcome.err
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "predicts best by LOO" in page
    assert "3 folds of rows" in page


@pytest.mark.parametrize(
    ("flags", "folds"),
    [
        (["--folds", 4, "--repeats", 2], br.KFold(4, 2)),
        (["--folds", 4, "--groups", "age"], br.KFold(4, groups="age")),
        (["--groups", "sex"], br.LeaveOneOut(groups="sex")),
        (["--time", "age"], br.ForwardInTime(5, "age")),
    ],
)
def test_flags_choose_the_folds(run, flags, folds):
    document = run("compare", *TWO, *flags, "--seed", 3, "--json").json
    expected = br.cross_validate(FORMULAS, br.read_table("diabetes.csv"), folds=folds, seed=3)
    assert_same_table(document["cross_validation"]["table"], expected.table)


def test_one_formula_is_crossed_with_several_priors(run):
    priors = ["--prior", "flat", "--prior", "Ridge(penalty=500)"]
    table = run("compare", "diabetes.csv", "-f", "y ~ .", *priors, "--json").json["table"]
    assert table["flat"]["df"] == pytest.approx(11)
    assert table["Ridge(penalty=500)"]["df"] < 6


def test_settings_of_nuts_reach_only_the_models_that_are_sampled():
    candidates = Candidates(["y ~ a"], family=["gaussian", "t"], model=[Path("own.py")])
    found = candidates.keywords(EngineChoice(tune=50))
    sampled = br.NUTS(tune=50)
    assert found["engine"] == {"gaussian": Engine(), "t": sampled, "own.py": sampled}
    assert found["model"] == {"own.py": Path("own.py")}


def test_saved_fits_are_compared(run):
    table = br.read_table("diabetes.csv")
    for name, formula in zip(("a.nc", "b.nc"), FORMULAS, strict=True):
        br.fit(formula, table).save(name)
    document = run("compare", "a.nc", "b.nc", "--folds", 2, "--json").json
    expected = br.compare({"a.nc": FORMULAS[0], "b.nc": FORMULAS[1]}, table)
    assert_same_table(document["table"], expected.table)
    assert document["cross_validation"]["table"].keys() == {"a.nc", "b.nc"}


def test_gaps_are_reported_once(run):
    table = br.read_table("diabetes.csv")
    table.loc[:4, "s5"] = np.nan
    table.to_csv("diabetes.csv", index=False)
    outcome = run("compare", *TWO, "--folds", 2)
    assert outcome.out.count("same 437 rows") == outcome.err.count("same 437 rows") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (TWO[:1], "Give a table and --formula"),
        (TWO[:3], "That is one model"),
        ([*TWO[:3], *TWO[1:3]], "given twice"),
        ([*TWO[:3], "-f", "bp ~ bmi"], "same response"),
        ([*TWO, "extra.csv"], "one table"),
        ([*TWO, "--name", "a"], "--name 2 times"),
        ([*TWO, "--folds", 1], "--folds 1"),
        ([*TWO, "--groups", "sexx"], "Did you mean 'sex'"),
        ([*TWO, "--time", "age", "--groups", "sex"], "--time fixes the folds"),
        ([*TWO, "--tune", 50], "setting of NUTS"),
        (["a.nc", "b.nc", "--prior", "flat"], "keep their own settings"),
        (["a.nc", "b.nc"], "a.nc"),
    ],
)
def test_a_mistake_ends_in_one_message(run, arguments, message):
    outcome = run("compare", *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
