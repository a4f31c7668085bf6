import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import bayesreg as br
from tests import rigs

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.uniform(0, 3, 200), "z": rng.normal(size=200)})
TABLE["g"] = np.repeat(list("abcd"), [90, 90, 16, 4])
TABLE["y"] = TABLE.g.map(dict(zip("abcd", range(4), strict=True))) + TABLE.x + 3 * TABLE.z
TABLE["y"] += 0.2 * rng.normal(size=200)


def line(axes, name):
    (found,) = (it for it in axes.lines if it.get_label() == name)
    return found


def test_the_forest_shows_a_factors_levels_unscaled_beside_least_squares():
    fit = br.fit("y ~ g + x + z", TABLE)
    axes = br.plot_coefficients(fit).axes[0]
    X = np.column_stack([np.ones(200), *(TABLE.g == it for it in "bcd"), TABLE.x, TABLE.z])
    least_squares = np.linalg.lstsq(X, TABLE.y)[0][1:]
    steps = [1, 1, 1, TABLE.x.std(ddof=0), TABLE.z.std(ddof=0)]
    np.testing.assert_allclose(line(axes, "unshrunk").get_xdata(), least_squares * steps)
    np.testing.assert_allclose(
        line(axes, "posterior").get_xdata()[:3], fit.summary()["median"][1:4]
    )


def test_the_ridge_paths_legend_is_clear_of_its_curves():
    drawn = br.plot_shrinkage(br.fit("y ~ .", pd.read_csv(rigs.DIABETES)))
    FigureCanvasAgg(drawn).draw()
    axes = drawn.axes[1]
    assert axes.get_legend().get_window_extent().x0 >= axes.get_window_extent().x1


def test_a_curve_is_the_fits_and_the_dots_lie_about_it():
    fit = br.fit("y ~ x + z + g", TABLE)
    axes = br.plot_curve(fit, "x", prob=0.8).axes[0]
    (mean, _, upper, dots), table = axes.lines, fit.curve("x", prob=0.8)
    np.testing.assert_allclose(mean.get_ydata(), table["mean"])
    np.testing.assert_allclose(upper.get_ydata(), table["upper"])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (table["mean_lower"].min(), table["mean_upper"].max())
    gaps = dots.get_ydata() - np.interp(dots.get_xdata(), table["x"], table["mean"])
    np.testing.assert_allclose(gaps, fit.residuals, atol=0.01)


def test_a_curve_of_probabilities_has_the_shares_of_each_level():
    table = TABLE.assign(up=TABLE.y > 2)
    mean, dots = br.plot_curve(br.fit("up ~ g", table, seed=1), "g").axes[0].lines
    # A dot is the mean plus the share's gap from the fit, which is approximate.
    np.testing.assert_allclose(dots.get_ydata(), table.groupby("g")["up"].mean(), atol=0.02)
    assert len(mean.get_ydata()) == 4


def test_group_effects_are_sorted_under_their_own_names():
    fit = br.fit("y ~ x + z + (x | g)", TABLE, seed=1)
    first, second = br.plot_group_effects(fit, "g").axes
    names = [it.get_text() for it in first.get_yticklabels()]
    assert names == list("dcba")
    slopes = fit.group_effects("g").xs("x", level="term")["median"]
    np.testing.assert_allclose(second.lines[0].get_xdata(), slopes[names])


@pytest.mark.parametrize("name", [it for it in br.__all__ if it.startswith("plot_")])
def test_a_plot_of_something_else_is_refused(name):
    with pytest.raises(br.InputError, match="not DataFrame"):
        getattr(br, name)(TABLE, *["x"] * (name in ("plot_curve", "plot_group_effects")))


def test_a_plot_that_does_not_apply_says_what_it_needs():
    with pytest.raises(br.InputError, match="NUTS"):
        br.plot_chains(br.fit("y ~ x", TABLE))
