import numpy as np
import pandas as pd
import pytest

import bayesreg as br

SIGMA = 0.7
PENALTIES = [0.03, 2.5, 400.0]
CASES = {
    "tall": (30, 4, {}),
    "wide": (8, 20, {}),
    "literal": (15, 5, {"intercept": False, "standardize": False}),
    "weighted": (25, 6, {"weights": np.linspace(0.2, 4, 25)}),
    "unpenalised": (20, 5, {"unpenalized": [1, 3]}),
}


def curve(X):
    return 3 + np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


@pytest.fixture(params=CASES)
def case(request):
    n, p, options = CASES[request.param]
    rng = np.random.default_rng(5)
    X, new = rng.normal(1, 2, (n, p)), rng.normal(1, 3, (11, p))
    return br.Design.from_arrays(X, rng.normal(size=n), **options), X, new


def dense_smoothers(design, new, penalty):
    """The matrices that take y to the predictions at the training and the new rows."""
    skip = int(not design.intercept)
    A, B = (np.c_[np.ones(len(Z)), Z][:, skip:] for Z in (design.X, design.scaling.apply(new)))
    v = np.ones(design.n) if design.weights is None else design.weights
    ridge = penalty * np.diag(np.r_[0, design.penalized][skip:])
    solved = np.linalg.solve(A.T * v @ A + ridge, A.T * v)
    return A @ solved, B @ solved, v


def test_expected_errors_equal_dense_algebra(case):
    design, X, new = case
    f, n = curve(X), design.n
    found = br.expected_errors(
        design, f, sigma_eps=SIGMA, penalties=PENALTIES, new=(new, curve(new))
    )
    for penalty in PENALTIES:
        P, L, v = dense_smoothers(design, new, penalty)
        bias, noise = v @ (f - P @ f) ** 2 / n, SIGMA**2 / v
        variance, new_variance = v @ P**2 @ noise / n, np.mean(L**2 @ noise)
        training = bias + v @ (np.eye(n) - P) ** 2 @ noise / n
        new_bias = np.mean((L @ f - curve(new)) ** 2)
        wanted = {
            "df": np.trace(P),
            "intrinsic_error": SIGMA**2,
            "squared_bias": bias,
            "variance": variance,
            "prediction_error": SIGMA**2 + bias + variance,
            "training_error": training,
            "optimism": SIGMA**2 + bias + variance - training,
            "new_squared_bias": new_bias,
            "new_variance": new_variance,
            "new_error": SIGMA**2 + new_bias + new_variance,
        }
        row = found.sel(penalty=penalty)
        assert {name: float(row[name]) for name in row} == pytest.approx(wanted, rel=1e-8)


def test_realised_errors_equal_dense_algebra_with_a_truth_for_each_replicate(case):
    design, X, new = case
    F, G = np.outer(curve(X), [1, -2, 0]), np.outer(curve(new), [1, -2, 0])
    Y = F + np.random.default_rng(6).normal(size=F.shape)
    found = br.realised_errors(design, F, Y, sigma_eps=SIGMA, penalties=PENALTIES, new=(new, G))
    for penalty in PENALTIES:
        P, L, v = dense_smoothers(design, new, penalty)
        row, close = found.sel(penalty=penalty), np.testing.assert_allclose
        close(row.training_error, v @ (Y - P @ Y) ** 2 / design.n, rtol=1e-8)
        close(row.prediction_error, SIGMA**2 + v @ (F - P @ Y) ** 2 / design.n, rtol=1e-8)
        close(row.new_error, SIGMA**2 + np.mean((G - L @ Y) ** 2, axis=0), rtol=1e-8)


def test_expected_errors_are_the_means_of_simulated_ones_under_skewed_noise(case):
    design, X, new = case
    sd = SIGMA / np.sqrt(np.ones(design.n) if design.weights is None else design.weights)
    noise = np.random.default_rng(7).exponential(size=(design.n, 20_000)) - 1
    options = {"sigma_eps": SIGMA, "penalties": PENALTIES, "new": (new, curve(new))}
    f = curve(X)
    simulated = br.realised_errors(design, f, f[:, None] + sd[:, None] * noise, **options)
    expected = br.expected_errors(design, f, **options)
    for name, values in simulated.items():
        error = values.std("replicate") / np.sqrt(noise.shape[1])
        assert (abs(values.mean("replicate") - expected[name]) < 4 * error).all(), name


def test_least_squares_pays_for_the_rank_and_an_infinite_penalty_for_the_intercept():
    X = np.random.default_rng(8).normal(size=(20, 3))
    f = X @ [1.0, 2.0, 3.0]
    design = br.Design.from_arrays(np.c_[X, X[:, 0] + X[:, 1]], f)
    found = br.expected_errors(design, f, sigma_eps=2, penalties=[0, np.inf])
    np.testing.assert_allclose(found.training_error, [4 * (1 - 4 / 20), f.var() + 4 * (1 - 1 / 20)])
    np.testing.assert_allclose(found.variance, [4 * 4 / 20, 4 / 20])


def test_an_infinite_penalty_leaves_least_squares_on_the_unpenalised_columns():
    X = np.random.default_rng(9).normal(size=(20, 4))
    f = curve(X)
    both, alone = (
        br.expected_errors(design, f, sigma_eps=SIGMA, penalties=penalty).to_dataframe()
        for design, penalty in [
            (br.Design.from_arrays(X, f, unpenalized=[0]), np.inf),
            (br.Design.from_arrays(X[:, :1], f), 0),
        ]
    )
    np.testing.assert_allclose(both, alone, rtol=1e-10)


def test_a_formula_with_weights_and_an_offset_scores_like_its_real_fit():
    rng = np.random.default_rng(10)
    table = pd.DataFrame(rng.uniform(0.5, 2, (40, 4)), columns=["x", "v", "base", "y"])
    table["g"] = np.tile(list("abcd"), 10)
    train, test = table[:28], table[28:]
    design = br.Design.from_formula("y ~ poly(x, 3) + g", train, weights="v", offset="base")
    closed = br.ridge(design, penalty=2.5)
    found = br.realised_errors(
        design, train.y, train.y, sigma_eps=0, penalties=2.5, new=(test, test.y)
    )
    assert found.training_error.item() == pytest.approx(closed.train_mse)
    wanted = np.mean(test.v * (test.y - closed.predict(test)) ** 2)
    assert found.new_error.item() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": np.ones(4)}, r"truth has shape \(4,\)"),
        ({"truth": np.ones((5, 2))}, r"shape \(5,\)\."),
        ({"truth": [1, 2, np.nan, 4, 5]}, "not finite at position 2"),
        ({"truth": np.sin}, "value at each row"),
        ({"sigma_eps": -1}, "sigma_eps=-1"),
        ({"penalties": [-2]}, "0 or more"),
        ({"new": np.ones((3, 1))}, r"new=\(rows, truth\)"),
        ({"new": (np.ones((3, 1)), [1, 2])}, "truth at the new rows has shape"),
        ({"design": np.ones((5, 1))}, "Expected a Design"),
    ],
)
def test_bad_input_is_named(change, message):
    design = br.Design.from_arrays(np.arange(5.0), np.arange(5.0) ** 2)
    good = {"design": design, "truth": np.ones(5), "sigma_eps": 1, "penalties": 2}
    with pytest.raises(br.InputError, match=message):
        br.expected_errors(**good | change)
