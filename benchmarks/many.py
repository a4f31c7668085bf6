"""Thousands of responses, and tables larger than memory."""

import numpy as np

import bayesreg as br
from benchmarks.harness import Result, main, seconds, simulate


def encoding_problem(n: int, p: int, k: int):
    """Training and test rows for k responses, whose R² runs from 0 to 0.8."""
    rng = np.random.default_rng(1)
    X, _ = simulate(n + 1_000, p)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    r2 = rng.uniform(-0.1, 0.8, k).clip(0)
    Y = X @ rng.standard_normal((p, k)) * np.sqrt(r2 / p)
    Y += rng.standard_normal(Y.shape) * np.sqrt(1 - r2)
    return X[:n], Y[:n], X[n:], Y[n:]


def many_responses():
    """Ours gives SDs and the penalty's interval too. The peers pick one of 20 penalties."""
    from himalaya.ridge import RidgeCV as HimalayaCV
    from sklearn.linear_model import RidgeCV

    X, Y, X_test, Y_test = encoding_problem(3_000, 500, 2_000)
    size, penalties = "3,000×500, 2,000 responses", np.logspace(1, 6, 20)
    ours = seconds(lambda: br.fit_many(br.Design.from_arrays(X, Y)))
    predicted = br.fit_many(br.Design.from_arrays(X, Y), new=X_test).prediction.values.T
    error = np.mean((Y_test - predicted) ** 2)
    single = X.astype(np.float32), Y.astype(np.float32)
    for name, peer, data in [
        ("RidgeCV", RidgeCV(penalties, alpha_per_target=True), (X, Y)),
        ("himalaya, float32", HimalayaCV(penalties, fit_intercept=True), single),
    ]:
        theirs = seconds(lambda peer=peer, data=data: peer.fit(*data))
        yield Result("fit_many", size, ours, name, theirs, 10)
        missed = np.mean((Y_test - peer.predict(X_test.astype(data[0].dtype))) ** 2)
        yield Result("fit_many: test error", size, error, name, float(missed), 1, "MSE")


if __name__ == "__main__":
    main([many_responses])
