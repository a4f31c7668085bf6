import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br


@pytest.fixture
def table(run):
    return pd.read_csv("diabetes.csv")


def saved(formula, table):
    (fit := br.fit(formula, table)).save("fit.nc")
    return fit


def read(outcome, **options):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out), index_col="row", **options)


def test_csv_and_json_hold_the_librarys_predictions(run, table):
    expected = saved("y ~ .", table).predict(table, prob=0.5)
    command = ("predict", "fit.nc", "diabetes.csv", "--prob", 0.5)
    pd.testing.assert_frame_equal(read(run(*command)), expected, check_names=False, rtol=1e-12)
    as_json = pd.DataFrame(run(*command, "--json").json).set_index("row")
    pd.testing.assert_frame_equal(as_json, expected, check_names=False, rtol=1e-12)


def test_a_gap_keeps_its_row_and_is_told_once(run, table):
    saved("y ~ bmi + bp", table)
    Path("new.csv").write_text("bmi,bp\n20,80\n,90\n30,100\n")
    outcome = run("predict", "fit.nc", "new.csv", "--json")
    assert [row["mean"] is None for row in outcome.json] == [False, True, False]
    assert outcome.err.count("Warning:") == 1


def test_many_chunks_make_one_table(run, table):
    fit, new = saved("y ~ bmi", table), pd.DataFrame({"bmi": np.linspace(15, 45, 100_003)})
    new.to_parquet("new.parquet")
    assert run("predict", "fit.nc", "new.parquet", "--out", "out.csv").code == 0
    written = pd.read_csv("out.csv", index_col="row")
    assert list(written.index) == list(new.index)
    np.testing.assert_allclose(written["mean"], fit.predict(new)["mean"], rtol=1e-12)


def test_a_log_response_is_named_and_can_be_turned_back(run, table):
    fit = saved("log(y) ~ bmi", table)
    logs = run("predict", "fit.nc", "diabetes.csv")
    assert "--original-scale" in logs.err
    original = read(run("predict", "fit.nc", "diabetes.csv", "--original-scale"))
    np.testing.assert_allclose(original["upper"], np.exp(read(logs)["upper"]))
    score = run("predict", "fit.nc", "diabetes.csv", "--score", "--original-scale", "--json").json
    assert score == pytest.approx(fit.score(table, original_scale=True).to_dict())


def test_labels_that_look_like_numbers_stay_labels(run, table):
    fit = saved("y ~ C(site)", table.assign(site=np.resize(["007", "7", "x"], len(table))))
    Path("new.csv").write_text("id,site\n0012,007\n0013,7\n")
    found = read(run("predict", "fit.nc", "new.csv", "--keep", "id"), dtype={"id": str})
    assert list(found["id"]) == ["0012", "0013"]
    np.testing.assert_allclose(found["mean"], fit.predict({"site": ["007", "7"]})["mean"])


def test_a_failure_leaves_the_old_output_and_the_inputs_whole(run, table):
    saved("y ~ g", table.assign(g=np.resize(["a", "b"], len(table))))
    Path("good.csv").write_text("g\na\n")
    Path("bad.csv").write_text("g\nz\n")
    assert run("predict", "fit.nc", "good.csv", "--out", "out.csv").code == 0
    before = Path("out.csv").read_text()
    outcome = run("predict", "fit.nc", "bad.csv", "--out", "out.csv")
    assert (outcome.code, "'z'" in outcome.err) == (2, True)
    assert Path("out.csv").read_text() == before
    assert run("predict", "fit.nc", "good.csv", "--out", "good.csv", "--overwrite").code == 2
    assert run("predict", "fit.nc", "good.csv", "--out", "diabetes.csv").code == 2
    assert Path("good.csv").read_text() == "g\na\n"


def test_odd_names_stay_text_in_the_terminal_the_saved_file_and_csv(run):
    names, rng = ["<script>", "$x_1$", "a/b", "=SUM(A1)", "[bold]x"], np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 6)), columns=[*names, "y"])
    table["g"] = np.resize(["=1+1", "@cmd", "\x1b[2J"], 60)
    table.to_csv("odd.csv", index=False)
    fitted = run("fit", "odd.csv", "-f", "y ~ .", "--out", "o", "--no-report")
    assert all(name in fitted.out for name in names)
    assert list(br.load("o/fit.nc").coef.index[1:6]) == names
    predicted = run("predict", "o", "odd.csv", "--keep", "=SUM(A1)", "--keep", "g")
    assert "\x1b" not in fitted.out + fitted.err + predicted.out
    found = read(predicted)
    np.testing.assert_allclose(found["'=SUM(A1)"], table["=SUM(A1)"])
    assert list(found["g"][:2]) == ["'=1+1", "'@cmd"]


def test_values_are_asked_for_and_kept_as_the_file_writes_them(run):
    rows = (f"{k * k % 7},{k}%,{k % 3 == 0},{10**11 * (1 + k % 4)}" for k in range(30))
    Path("t.csv").write_text("\n".join(["y,share,flag,store", *rows]))
    assert run("fit", "t.csv", "-f", "y ~ share + flag + store", "-o", "o", "--no-report").code == 0
    for name, *spellings in [("share", "5% 20%", "0.05 0.2"), ("flag", "FALSE TRUE", "False True")]:
        first, second = (
            run("report", "o", "--json", "--effect", name, *(f"--at={x}" for x in it.split())).json
            for it in spellings
        )
        assert first["effects"] == second["effects"]
    assert (
        run("predict", "o", "t.csv", "--keep", "store").out.split()[1].startswith("0,100000000000,")
    )
