import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.report.comparison_page import comparison_page


@pytest.fixture
def table():
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, 30)
    y = np.sin(3 * x) + 0.2 * rng.normal(size=30)
    return pd.DataFrame({"x": x, "y": y}, [f"<i>${k}$" for k in range(30)])


def test_a_comparisons_page_shows_its_table_and_rows_with_names_as_text(report, table):
    result = br.compare({"<script>$a$": "y ~ poly(x, 3)", "line": "y ~ x"}, table)
    page, row = report(result), result.influential_rows().index[0]
    assert result.verdict in page.text
    for value in (*result.table["elpd_waic"], result.table["dse"].iloc[1]):
        assert f"{abs(value):.1f}" in page.text
    assert {"script", "i"}.isdisjoint(page.tags)
    assert row in page.text
    assert {"1. <script>$a$", row} <= page.labels


def test_a_validation_of_other_models_is_refused(report, table):
    with pytest.raises(br.InputError, match="same models"):
        report(br.compare(["y ~ x", "y ~ 1"], table), validation=br.cross_validate("y ~ x", table))


def test_the_plot_draws_each_criterions_differences_and_errors(table):
    result = br.compare(["y ~ x", "y ~ poly(x, 3)", "y ~ poly(x, 8)"], table)
    axes = br.plot_comparison(result).axes[0]
    points = {line.get_label(): line.get_xdata() for line in axes.lines}
    np.testing.assert_allclose(points["LOO"], result.table["elpd_diff"])
    aic = result.table["elpd_aic"]
    np.testing.assert_allclose(points["AIC"], aic - aic.max())
    widths = [np.ptp(bar[:, 0]) for bar in axes.collections[0].get_segments()]
    np.testing.assert_allclose(widths, 4 * result.table["dse"])


def test_a_page_copes_with_undefined_and_with_equal_models(table):
    table["lone"] = np.arange(30) == 0
    undefined = br.compare(["y ~ lone", "y ~ x + lone"], table, prior=br.priors.Flat())
    assert "No model wins" in comparison_page(undefined).html()
    twins = comparison_page(br.compare(["y ~ x", "y ~ x"], table))
    assert "predict every row alike" in twins.sections[2].blocks[0]


@pytest.mark.parametrize(
    "options",
    [
        {"models": "y ~ poly(x, {degree})", "values": [12, 1, 3, 6], "penalty": 0},
        {"models": "y ~ poly(x, 9)", "penalty": [0, 0.1, 1e3, np.inf]},
        {"models": "y ~ {term}", "values": ["x", "sin(3 * x)"]},
    ],
    ids=["degrees", "penalties", "labels"],
)
def test_a_sweeps_plot_marks_each_choice_within_view(table, options):
    result = br.sweep(table=table, folds=3, seed=0, **options)
    errors, densities, *_ = br.plot_sweep(result).axes
    for axes, name, best in (
        (errors, "LOO", result.table["loo_mse"].min()),
        (errors, "cross-validation", result.table["cv_mse"].min()),
        (densities, "AIC", result.table["elpd_aic"].max()),
    ):
        (line,) = (each for each in axes.lines if each.get_label() == name)
        assert line.get_ydata()[line.get_markevery()] == [best]
        assert axes.get_ylim()[0] < best < axes.get_ylim()[1]


def test_a_sweep_has_a_report(report, table):
    result = br.sweep("y ~ poly(x, {degree})", table, values=[1, 3, 5])
    page = report(result)
    assert result.verdict in page.text
    assert {"degree", "VC bound", "WAIC"} <= page.labels
