import importlib
import re

import gallery
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from kit.study import Study, main

import bayesreg as br


def run(name, out, *options):
    main(
        importlib.import_module(name).analyse, ["--quick", "--out", str(out), *options], table=True
    )
    return out / name


@pytest.fixture
def no_files(monkeypatch):
    """Drawing is most of a quick run's time. Gives the studies that would have been written."""
    studies = []
    monkeypatch.setattr(Study, "write", lambda study, folder: studies.append(study))
    return studies


@pytest.fixture
def own_table(tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"<b>size": rng.normal(1e3, 5, 90), "site": np.tile(list("abc"), 30)})
    table["price"] = np.exp(table["<b>size"] / 9 - 110 + rng.normal(size=90))
    table.to_csv(tmp_path / "own.csv", index=False)
    return ["--data", str(tmp_path / "own.csv"), "--formula", "log(price) ~ `<b>size` + site"]


def test_a_wrong_formula_fails_its_claim_and_the_command(tmp_path, monkeypatch, capsys, no_files):
    right = br.expected_errors

    def halved(*arguments, **options):
        found = right(*arguments, **options)
        return found.assign(optimism=found.optimism / 2)

    monkeypatch.setattr(br, "expected_errors", halved)
    with pytest.raises(SystemExit, match="1"):
        run("bias_variance", tmp_path)
    assert "fails: Optimism = 2σ²Tr(P)/n" in capsys.readouterr().err


def test_only_a_quick_run_may_leave_a_claim_undecided():
    for quick in (True, False):
        study = Study("trial", "Is it?", quick=quick)
        study.above("It is", xr.DataArray([-1.0, 1.0, 0.5], dims="replicate"), 0)
        assert bool(study.failed) is not quick


@pytest.mark.parametrize(
    ("values", "tone"), [([9, 9.1, 9.2], "good"), ([-1, 1, 0.5], "note"), ([-9, -9, -9.1], "bad")]
)
def test_a_banner_is_green_only_if_every_claim_holds(values, tone, tmp_path, monkeypatch):
    def analyse(study):
        study.figure("empty", "", 1, 1)
        study.above("This is so", 1, 0)
        study.above("So is this", study.record("it", xr.DataArray(values, dims="replicate")), 0)

    monkeypatch.setattr("hat_matrix.analyse", analyse)
    index = gallery.index([gallery.run("hat_matrix", tmp_path, quick=True)], quick=True)
    page = (tmp_path / "hat_matrix" / "index.html").read_text(encoding="utf-8")
    assert re.findall(r'class="banner (\w+)"', index + page) == [tone, tone]


def test_the_seed_fixes_the_numbers(tmp_path, no_files):
    for seed in "334":
        run("bias_variance", tmp_path, "--seed", seed)
    first, again, other = (pd.concat(study.numbers).value.to_numpy() for study in no_files)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["mapping", "bias_variance", "interval_coverage"])
def test_the_claims_hold_on_a_table_of_the_users(name, tmp_path, own_table, no_files):
    run(name, tmp_path, *own_table)
    (study,) = no_files
    assert "own.csv" in study.method[-1]
    assert len(study.claims) > 5


def test_criteria_scores_the_users_table(tmp_path, own_table, no_files):
    run("criteria", tmp_path, *own_table)
    (study,) = no_files
    numbers = pd.concat(study.numbers).query("quantity == 'bias'")
    assert set(numbers.n) == {12, 90 // 2}
    assert np.isfinite(numbers.value).all()
    assert "own.csv" in study.method[-1]
    assert "heavy tails" not in " ".join(study.method)


def test_criteria_refuses_a_table_too_short_to_split(tmp_path, own_table, capsys):
    pd.read_csv(own_table[1]).head(39).to_csv(own_table[1], index=False)
    with pytest.raises(SystemExit, match="2"):
        run("criteria", tmp_path, *own_table)
    assert "39 usable rows" in capsys.readouterr().err


def test_the_page_names_the_users_table_as_text(tmp_path, own_table):
    page = (run("hat_matrix", tmp_path, *own_table) / "index.html").read_text(encoding="utf-8")
    assert "projects on 3 directions" in page
    assert "--data own.csv" in page
    assert "&lt;b&gt;size" in page
    assert "<b>size" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "absent.csv"], "absent.csv"),
        (["--formula", "y ~ weight"], "weight"),
        (["--formula", "y ~ 1"], "at least one predictor"),
        (["--seed", "-1"], "whole number"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message, tmp_path, capsys):
    for command in (
        lambda: run("hat_matrix", tmp_path, *options),
        lambda: gallery.main(["--out", str(tmp_path), *options]),
    ):
        with pytest.raises(SystemExit, match="2"):
            command()
        assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_analysis_that_stops_is_listed_without_a_link(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hat_matrix.analyse", lambda study: 1 / 0)
    entry = gallery.run("hat_matrix", tmp_path)
    index = gallery.index([entry], quick=False)
    assert "banner bad" in index
    assert "Stopped" in index
    assert "hat_matrix/" not in index
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_help_states_the_question(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        run("hat_matrix", tmp_path, "--help")
    assert "What does the hat matrix do" in capsys.readouterr().out
