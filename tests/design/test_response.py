import numpy as np
import pandas as pd
import pytest

from bayesreg import Design, InputError

TABLE = pd.DataFrame({"x": [-1.0, 0, 1], "y": [1.0, 2, 6], "z": [3.0, 1, 2]})


def test_the_jacobian_of_log_subtracts_the_log_of_the_product():
    response = Design.from_formula("log(y) ~ x", TABLE).response
    assert (response.name, response.column) == ("log(y)", "y")
    assert response.log_jacobian(response.original).sum() == pytest.approx(-np.log(12))


@pytest.mark.parametrize(
    ("left", "transform"),
    [
        ("y", "identity"),
        ("np.log(y)", "log"),
        ("log1p(y)", "log1p"),
        ("log2(y)", "log2"),
        ("log10(y)", "log10"),
        ("log(y, 3)", "logarithm"),
        ("sqrt(y)", "sqrt"),
        ("cbrt(y)", "cbrt"),
        ("exp(y)", "exp"),
        ("asinh(y)", "arcsinh"),
        ("1/y", "reciprocal"),
        ("I(-100/y)", "affine of reciprocal"),
        ("I(3 - y/2)", "affine"),
        ("scale(y)", "affine"),
        ("standardize(y)", "affine"),
        ("I(y - y.mean())", "affine"),
        ("y^(1/3)", "power"),
        ("log(y + 1)", "log of affine"),
        ("logit(y/7)", "logit of affine"),
        ("I((y^-0.5 - 1) / -0.5)", "affine of affine of power"),
    ],
)
def test_a_monotone_transform_has_its_inverse_and_its_numerical_derivative(left, transform):
    design = Design.from_formula(f"{left} ~ x", TABLE)
    response = design.response
    assert response.transform == transform
    np.testing.assert_array_equal(response.original, TABLE.y)
    np.testing.assert_allclose(response.inverse(design.y), TABLE.y)
    low, high = (
        next(design.new_rows(TABLE.assign(y=TABLE.y + h), labelled=True)).y for h in (-1e-5, 1e-5)
    )
    slope = (high - low) / 2e-5
    np.testing.assert_allclose(np.exp(response.log_jacobian(TABLE.y)), np.abs(slope), rtol=1e-7)
    assert response.increasing == (slope[0] > 0)


@pytest.mark.parametrize("left", ["sin(y)", "I((y - 3)^2)", "1/(y - 3)", "log(y / z)", "I(y * y)"])
def test_any_other_transform_is_unknown(left):
    response = Design.from_formula(f"{left} ~ x", TABLE).response
    assert response.transform == "unknown"
    assert response.log_jacobian(TABLE.y) is None
    with pytest.raises(InputError, match="cannot be turned back"):
        response.inverse([1.0])


def test_an_interval_that_reaches_past_the_transform_ends_at_its_limit():
    assert Design.from_formula("sqrt(y) ~ x", TABLE).response.inverse([-1, 2]).tolist() == [0, 4]
    assert Design.from_formula("1/y ~ x", TABLE).response.inverse([-1, 2]).tolist() == [np.inf, 0.5]


@pytest.mark.parametrize(
    ("y", "levels"),
    [
        (["Yes", "No", "Yes"], ("No", "Yes")),
        ([True, False, True], (False, True)),
        (pd.array([True, False, True], dtype="boolean"), (False, True)),
        (pd.Series([True, False, True], dtype=object), (False, True)),
        (pd.Categorical(["a", "b", "a"], categories=["b", "a"]), ("b", "a")),
    ],
)
def test_two_labels_become_zero_and_one_in_training_and_new_rows(y, levels):
    table = TABLE.assign(y=y)
    for design in (Design.from_formula("y ~ x", table), Design.from_arrays(table[["x"]], y)):
        assert (design.y.tolist(), design.response.levels) == ([1, 0, 1], levels)
        assert next(design.new_rows(table[:1], labelled=True)).y.tolist() == [1]


def test_the_dot_leaves_out_every_column_of_the_response():
    assert Design.from_formula("log(y / z) ~ .", TABLE).features == ("x",)
