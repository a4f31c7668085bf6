"""Questions about a column allow for every way in which the formula reads it."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(size=300), "z": RNG.normal(size=300)}).assign(
    k=RNG.integers(1, 5, 300),
    h=RNG.choice(list("abcdefghij"), 300),
    g=RNG.choice(list("uvw"), 300),
    b=RNG.random(300) > 0.5,
    m=RNG.choice(["Yes", "yes", "No"], 300),
    day=pd.date_range("2021-01-01", periods=300, tz="Europe/Berlin"),
)
TABLE["y"] = TABLE.z * (TABLE.m == "Yes") + np.sin(3 * TABLE.x * TABLE.k) + RNG.normal(size=300)


def fit(formula, table=TABLE, **options):
    return br.fit(f"y ~ {formula}", table, seed=1, **options)


def test_text_that_another_term_reads_as_it_is_stays_as_it_is():
    own = fit("lower(m) + z * I(m == 'Yes')")
    change = own.predict(TABLE.assign(z=TABLE.z + 1))["mean"] - own.predict(TABLE)["mean"]
    assert own.effect("z")["posterior_mean"].item() == pytest.approx(change.mean())


def test_times_written_across_a_change_of_the_clocks_are_the_same_dates():
    formula, text = "days(day) + (1 | weekday(day))", TABLE.assign(day=TABLE.day.astype(str))
    written, stored = fit(formula, text), fit(formula)
    np.testing.assert_allclose(written.summary(), stored.summary())
    written, stored = (fit("days(day) + (1 | floor(days(day) / 30))", it) for it in (text, TABLE))
    np.testing.assert_allclose(written.effect("day"), stored.effect("day"), rtol=1e-6)


@pytest.mark.parametrize("term", ["factor(k)", "as.factor(k)"])
def test_every_spelling_of_a_category_has_contrasts(term):
    assert fit(term).effect("k").equals(fit("C(k)").effect("k"))


def test_a_category_of_the_noise_has_a_curve_over_its_levels():
    assert fit("z", noise="~ C(k)").curve("k")["k"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("formula", "levels", "same"),
    [
        ("b + (0 + b | h)", None, "b + (0 + C(b) | h)"),
        ("k + s(x, by=k)", {"k": [1, 2, 3, 4]}, "C(k) + s(x, by=C(k))"),
    ],
)
def test_a_category_is_one_in_smooth_and_group_terms_too(formula, levels, same):
    np.testing.assert_allclose(fit(formula, levels=levels).fitted, fit(same).fitted)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(x, by=poly(z, 2))", "takes one column"),
        ("y ~ (1 | I(x > median(x)))", "depends on the other rows"),
        ("cbind(k, max(k) - k) ~ z", "depends on the other rows"),
        ("y ~ (1 | floor(log(z)))", r"floor\(log\(z\)\).* row \d"),
    ],
)
def test_what_a_term_would_misread_is_refused(formula, message):
    with pytest.raises(br.InputError, match=message):
        br.fit(formula, TABLE)


def test_a_new_group_is_checked_for_lookalikes_in_each_factor_that_is_not_computed():
    with pytest.raises(br.InputError, match="'U'"):
        fit("(1 | h/g)").predict({"h": ["a"], "g": ["U"]})
    assert fit("(1 | C(m))").predict({"m": ["other"]}).notna().all(axis=None)


def test_a_bend_in_a_multiplier_asks_for_a_smooth_of_its_own():
    checks = fit("s(z, by=x)", TABLE.assign(y=TABLE.y + 30 * (TABLE.x - 0.5) ** 2)).checks()
    assert "Try s(x) in" in checks.loc["curvature", "message"]


def test_a_curve_reads_both_the_instant_and_the_local_clock_of_written_times():
    own = fit("z + days(day) + weekday(day)", TABLE.assign(day=TABLE.day.astype(str)))
    curve = own.curve("z", at=[0.0])
    assert curve["mean"][0] == pytest.approx(
        own.predict(pd.DataFrame([curve.attrs["held"] | {"z": 0}]))["mean"][0]
    )
    assert "+0" in curve.attrs["held"]["day"]


def test_a_column_may_be_called_self():
    named, plain = fit("z + self", TABLE.rename(columns={"g": "self"})), fit("z + g")
    assert named.effect("z").equals(plain.effect("z"))
    assert named.curve("z").equals(plain.curve("z"))
    with pytest.raises(br.InputError, match="reads no column None"):
        named.effect(None)
