import json
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.interpolate import CubicSpline

from bayesreg import Design, InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 5, (40, 3)), columns=["y", "x", "z"]).assign(
    g=list("abcd") * 10
)
x, z = TABLE.x.to_numpy(), TABLE.z.to_numpy()


def columns(right, table=TABLE, new=None):
    design = Design.from_formula(f"y ~ {right}", table, standardize=False)
    return design.basis if new is None else next(design.new_rows(new)).basis


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("x^2", [x**2]),
        ("x + x**2", [x, x**2]),
        ("I(x^2)", [x**2]),
        ("x^0.5", [x**0.5]),
        ("log(x)^2", [np.log(x) ** 2]),
        ("I(z + 2*x^2)", [z + 2 * x**2]),
        ("I((z + x)^2)", [(z + x) ** 2]),
        ("I(-x^2)", [-(x**2)]),
        ("{x / z}", [x / z]),
        ("(x + z)^2", [x, z, x * z]),
        ("np.log(x) + log(z, 2) + log(x, base=10)", [np.log(x), np.log2(z), np.log10(x)]),
        ("poly(x, 2, raw=TRUE)", [x, x**2]),
        ("poly(x, degree=2, raw=T)", [x, x**2]),
        ("I(x > 2 & z < 3)", [(x > 2) & (z < 3)]),
        ("I(g == 'b') + ifelse(g != \"c\", x, 0)", [TABLE.g == "b", x * (TABLE.g != "c")]),
        ("sin(2 * pi * x) + pmax(x - 3, 0)", [np.sin(2 * np.pi * x), np.maximum(x - 3, 0)]),
        ("scale(x) + Q('z')", [(x - x.mean()) / x.std(ddof=1), z]),
        (". - g", [x, z]),
        (". - g - x + log(x)", [z, np.log(x)]),
        ("(. - g)^2", [x, z, x * z]),
        ("x +\n z", [x, z]),
        ("C(g, Treatment('c'))", [TABLE.g == k for k in "abd"]),
        ("factor(g, levels=c('d', 'c', 'b', 'a'))", [TABLE.g == k for k in "cba"]),
    ],
)
def test_what_people_type_by_habit_does_what_they_mean(right, expected):
    np.testing.assert_allclose(columns(right), np.array(expected, dtype=float).T, rtol=1e-13)


@pytest.mark.parametrize("right", ["0 + x", "x + 0", "x - 1", "-1 + x"])
def test_the_intercept_can_be_removed(right):
    assert Design.from_formula(f"y ~ {right}", TABLE).coef_names == ("x",)


def test_an_intercept_alone_is_a_design():
    design = Design.from_formula("y ~ 1", TABLE)
    assert (design.coef_names, design.X.shape) == (("Intercept",), (40, 0))
    assert next(design.new_rows(TABLE[:3])).basis.shape == (3, 0)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x/z", r"I\(a / b\)"),
        ("y ~ x - z", r"I\(a - b\)"),
        ("y ~ 2*x", r"I\(2 \* x\)"),
        ("y ~ 1/x", r"I\(1 / x\)"),
        ("y ~ x^-1", r"I\("),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ . - zz", "Did you mean 'z'"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        ("y ~ x + log(y)", "also among the predictors"),
        ("y + z ~ x", "one response"),
        ("y = x", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~ x +", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ (x + z", "Cannot read"),
        ("y ~ x z", "Cannot read"),
        ("y ~ 0", "no intercept and no predictors"),
        ("y ~ log(g)", "'g' should hold numbers, but row 0 holds 'a'"),
        ("y ~ log(x - 2)", r"'log\(x - 2\)' is nan in row"),
        ("y ~ I(log(x - 2) > 0)", "is nan in row"),
        ("log(y * 0) ~ x", "is -inf in row 0"),
        ("y ~ log(x, z, x)", r"write it as log\(x, base\)"),
        ("y ~ sqrt(x, z)", r"write it as sqrt\(x\)"),
        ("y ~ poly(x, z)", "one column"),
        ("y ~ poly(x, 40)", "distinct values, 40"),
        ("y ~ log(poly(x, 2))", "whole basis"),
        ("y ~ C(poly(x, 2))", "whole basis"),
        ("y ~ fourier(x, 2)", "period=12"),
        ("y ~ bs(x, knots=[9])", "must lie between"),
        ("y ~ C(g, reference='e')", "no level 'e'"),
        ("y ~ C(g, Sum)", "Write C"),
        ("y ~ mean(x)", "a value for each row"),
        ("y ~ x:offset(z)", "offset"),
        ("g ~ x", "two labels"),
    ],
)
def test_anything_else_says_what_to_write(formula, advice):
    with pytest.raises(InputError, match=advice):
        Design.from_formula(formula, TABLE)


@pytest.mark.parametrize(
    "right",
    ["open('made', 'w')", "I(x.tofile('made'))", "I(x.__class__)", "I([k for k in x])", "I(x[0])"],
)
def test_a_formula_runs_no_code(right, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        columns(right)
    assert not list(tmp_path.iterdir())


def test_a_formula_does_not_see_the_callers_variables():
    with pytest.raises(InputError, match="no column 'x'"):
        Design.from_formula("y ~ log(x)", TABLE.drop(columns="x"))


@pytest.mark.parametrize(
    "name",
    ["a b", "größe", "<script>", "a/b", "$x_1$", "=SUM(A1)", "µg", "m²", "class", "a~b", "1"],
)
def test_any_name_works_in_backticks_and_under_the_dot(name):
    table = pd.DataFrame({"y": z, name: x})
    assert Design.from_formula("y ~ .", table).features == (name,)
    np.testing.assert_allclose(columns(f"`{name}` + log(`{name}`)", table), np.c_[x, np.log(x)])
    assert Design.from_formula(f"`{name}` ~ y", table).response.column == name


@pytest.mark.parametrize("name", ["Sepal.Length", "größe", "µg", "lambda"])
def test_dotted_and_accented_names_need_no_backticks(name):
    table = pd.DataFrame({"y": z, name: x})
    np.testing.assert_allclose(columns(f"{name} + log({name})", table), np.c_[x, np.log(x)])


@pytest.mark.parametrize("name", ["body mass", "a/b", "x-ray"])
def test_a_name_that_needs_backticks_is_shown_with_them(name):
    with pytest.raises(InputError, match=f"`{name}`"):
        Design.from_formula(f"y ~ {name}", pd.DataFrame({"y": z, name: x}))


def test_thousands_of_terms_can_be_written_out():
    table = pd.DataFrame(RNG.normal(size=(3, 2_000))).add_prefix("v")
    design = Design.from_formula("v0 ~ " + " + ".join(table.columns[1:]), table)
    np.testing.assert_array_equal(design.basis, table.iloc[:, 1:])


@pytest.mark.parametrize(
    "right",
    [
        ".^3",
        "C(v1):C(v2):C(v3):C(v4)",
        "C(v1) * C(v2)",
        "poly(v1, 1e9)",
        "bs(v1, df=10**9)",
        "rbf(v1, 2000):rbf(v2, 2000)",
        ":".join(f"v{j}" for j in range(1, 10)),
        "*".join(f"(v{j} + v{j + 20} + v{j + 40} + v{j + 60})" for j in range(1, 20)),
    ],
    ids=lambda right: right[:20],
)
def test_a_formula_past_a_limit_is_refused(right):
    table = pd.DataFrame(RNG.normal(size=(200, 400))).add_prefix("v")
    with pytest.raises(InputError, match=r"limit|whole number from|more than 8"):
        Design.from_formula(f"v0 ~ {right}", table)


@pytest.mark.parametrize(
    "right",
    [
        "poly(x, 4)",
        "bs(x, df=6)",
        "ns(log(x), 4)",
        "cr(x, df=3, constraints='center')",
        "rbf(x, 5)",
        "fourier(x, 2, period=3)",
        "I(x - x.mean()) + I(z / sd(z)) + center(z) + scale(x)",
    ],
)
def test_new_rows_get_the_columns_that_they_had_in_training(right):
    np.testing.assert_allclose(columns(right, new=TABLE[7:8]), columns(right)[7:8], atol=1e-14)


def test_orthogonal_polynomials_are_the_qr_factor_of_the_powers():
    Q, R = np.linalg.qr(np.vander(x - 3, 6, increasing=True))
    expected = (Q * np.sign(np.diag(R)))[:, 1:]
    np.testing.assert_allclose(columns("poly(x, 5)"), expected, atol=1e-12)
    np.testing.assert_allclose(
        columns("poly(x, 5)", TABLE.eval("x = x + 1e6")), expected, atol=1e-8
    )


def test_raw_powers_are_correctly_rounded():
    exact = np.array([[float(Fraction(value) ** k) for k in range(1, 11)] for value in x])
    found = columns("poly(x, 10, raw=True)")
    np.testing.assert_allclose(
        found, exact, rtol=2.3e-16 if np.finfo(np.longdouble).nmant > 52 else 1e-15
    )
    np.testing.assert_array_equal(columns("x^7")[:, 0], found[:, 6])


def test_the_columns_of_filip_hold_seven_digits_of_its_solution(reference):
    table = pd.read_csv(reference / "nist/Filip.csv")
    certified = json.loads((reference / "nist/Filip.json").read_text())["certified"]["coef"]
    X = np.c_[np.ones(len(table)), columns("poly(x, 10, raw=True)", table)]
    with mpmath.workdps(60):
        found = mpmath.lu_solve(mpmath.matrix(X.tolist()), mpmath.matrix(table.y.tolist()))
    np.testing.assert_allclose([*map(float, found)], [*map(float, certified)], rtol=10**-7.5)


@pytest.mark.parametrize("call", ["bs(x, df=7)", "bs(x, knots=[2, 3], degree=2)"])
def test_b_splines_are_those_of_patsy_and_continue_past_the_range(call):
    np.testing.assert_allclose(columns(call), patsy.dmatrix(f"0 + {call}", TABLE), atol=1e-13)
    end = x.max() + np.array([-0.03, -0.02, -0.01, 0, 0.5])
    found = columns(call, new={"x": end})
    cubic = np.polynomial.polynomial.polyfit(end[:4] - end[3], found[:4], 3)
    np.testing.assert_allclose(found[4], np.polynomial.polynomial.polyval(0.5, cubic), atol=1e-7)


def test_natural_splines_span_the_natural_interpolant_and_go_on_straight():
    knots = np.quantile(x, np.linspace(0, 1, 5))
    curve = CubicSpline(knots, [1, -2, 0.5, 3, 1], bc_type="natural")
    coef = np.linalg.lstsq(np.c_[np.ones(40), columns("ns(x, 4)")], curve(x))[0]
    new = np.array([-3, 2.2, 9])
    edge = np.clip(new, knots[0], knots[-1])
    found = coef[0] + columns("ns(x, 4)", new={"x": new}) @ coef[1:]
    np.testing.assert_allclose(found, curve(edge) + curve(edge, 1) * (new - edge), rtol=1e-9)


@pytest.mark.parametrize("call", ["bs(x, df=6)", "ns(x, 5)"])
def test_ties_do_not_stack_knots(call):
    with pytest.warns(UserWarning, match="unlike R's. Give knots="):
        basis = columns(call, TABLE.assign(x=np.maximum(x, 3.5)))
    assert np.linalg.matrix_rank(basis - basis.mean(axis=0)) == basis.shape[1]


def test_radial_and_fourier_bases_follow_their_formulas():
    centers, width = np.linspace(x.min(), x.max(), 5, retstep=True)
    bumps = np.exp(-((x[:, None] - centers) ** 2) / (2 * width**2))
    np.testing.assert_allclose(columns("rbf(x, 5)"), bumps)
    np.testing.assert_allclose(
        columns("rbf(x, centers=[2], width=3)")[:, 0], np.exp(-((x - 2) ** 2) / 18)
    )
    waves = [wave(2 * np.pi * k * x / 3) for k in (1, 2) for wave in (np.sin, np.cos)]
    np.testing.assert_allclose(columns("fourier(x, 2, period=3)"), np.transpose(waves), atol=1e-13)
