"""New rows are read as the training table was."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

AREAS = "area\trooms\ty\n950\t2\t1\n1.400\t3\t3\n2.100\t4\t4\n1.800\t2\t2\n1.100\t4\t3\n"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").write_text(text)
        return path

    return write


@pytest.fixture(params=["whole", "streamed"])
def trained(request, file, tmp_path):
    def fit(text, **options):
        if request.param == "whole":
            fitted = br.fit("y ~ .", br.read_table(file(text), **options))
        else:
            fitted = br.fit_stream("y ~ .", file(text), reading=options)
        fitted.save(tmp_path / "fit.nc")
        return br.load(tmp_path / "fit.nc")

    return fit


@pytest.mark.parametrize("proved", [False, True])
def test_the_decimal_mark_is_remembered(trained, file, proved):
    fit = trained(AREAS.replace("\t1\n", "\t1,5\n")) if proved else trained(AREAS, decimal=",")
    new = file("area\trooms\n1.250\t3\n")
    assert fit.predict(new).equals(fit.predict({"area": 1250, "rooms": 3}))
    assert br.read_table(new, like=fit)["area"].tolist() == [1250]
    with pytest.raises(br.InputError, match=r"column 'area'.*decimal="):
        fit.predict(br.read_table(new))
    clean = file("area,rooms\n1250.5,3\n")
    assert fit.predict(clean).equals(fit.predict({"area": 1250.5, "rooms": 3}))


@pytest.mark.parametrize(("old", "new"), [("{}%", "12"), ("{}", "12%"), ("${}", "€12")])
def test_another_unit_is_refused(trained, file, old, new):
    fit = trained("x,y\n" + "".join(f"{old.format(k)},{k % 3}\n" for k in range(0, 40, 4)))
    path = file(f"x,z\n{new},1\n")
    for rows in path, br.read_table(path):
        with pytest.raises(br.InputError, match=r"Column 'x' was .*numeric="):
            fit.predict(rows)
    assert fit.predict(file(f"x,z\n{old.format(12)},1\n")).notna().all().all()


def test_shares_may_stand_for_percentages_on_request(trained, file):
    fit = trained("x,y\n" + "".join(f"{k}%,{k % 3}\n" for k in range(0, 40, 4)))
    shares = br.read_table(file("x,z\n0.12,1\n"), numeric="x")
    assert fit.predict(shares).equals(fit.predict({"x": 0.12}))


def test_labels_and_missing_values_are_remembered(trained, file):
    rows = "g,x,y\n007,1,1\n-,2,3\n+,3,2\n1.10,4,5\n007,2,2\n-,3,1\n+,1,2\n1.10,2,4\n"
    rows += "a,1,1\nb,2,2\nb,3,1\n"
    fit = trained(rows, missing=-999)
    with pytest.warns(br.BayesregWarning, match="2 of 5 new rows have missing"):
        found = fit.predict(file("g,x\n007,1\n-,1\n1.10,1\nNA,1\n007,-999\n"))["mean"]
    expected = fit.predict({"g": ["007", "-", "1.10"], "x": [1, 1, 1]})["mean"]
    np.testing.assert_allclose(found, [*expected, np.nan, np.nan])


def test_a_note_on_dropped_rows_names_the_spelling(trained):
    with pytest.warns(br.BayesregWarning, match="1 in 'x' written '-'"):
        trained("x,y\n1,1\n-,2\n3,2\n4,5\n5,4\n6,7\n")


def test_rows_far_outside_the_training_range_are_named(trained):
    fit = trained(AREAS, decimal=",")
    fit.predict({"area": 3000, "rooms": 6})
    with pytest.warns(br.BayesregWarning, match="'rooms' reaches 30, against 2 to 4"):
        fit.predict({"area": [1000, 1200], "rooms": [3, 30]})


def test_the_columns_of_a_matrix_have_ranges_too():
    X = np.random.default_rng(0).normal(size=(1001, 3))
    fit = br.fit(br.Design.from_arrays(X, X[:, 0] + np.cos(X[:, 1])))
    assert fit.design.ranges["x2"] == (X[:, 2].min(), X[:, 2].max())
    with pytest.warns(br.BayesregWarning, match="'x1' reaches -50"):
        fit.predict(np.vstack([X, [0, -50, 0]]))


@pytest.mark.parametrize("how", [br.fit, br.fit_stream])
def test_scores_repeat_the_test_rows_by_their_counts(how, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    table = table.assign(times=np.arange(30) % 4, w=np.linspace(1, 2, 30))
    repeated = table.loc[table.index.repeat(table.times)].drop(columns="times")
    how("y ~ x", table, counts="times", weights="w").save(tmp_path / "fit.nc")
    fit = br.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(fit.score_rows(table), fit.score_rows(repeated))
    assert (fit.score(table)["n"], len(fit.predict(table))) == (table.times.sum(), 30)
    with pytest.warns(br.BayesregWarning, match="1 in 'times'"):
        assert fit.score(table.assign(times=table.times.mask(table.index == 3)))["n"] == 40


def test_a_selections_test_table_is_repeated_by_its_counts():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    table["times"] = np.arange(30) % 4
    first, second = (
        br.select_model(["y ~ x", "y ~ 1"], table, counts="times", test=it, folds=2, seed=1).test
        for it in (table, table.loc[table.index.repeat(table.times), ["x", "y"]])
    )
    assert first.equals(second)
