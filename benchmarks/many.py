"""`fit_many` beside the ridge solvers that choose a penalty for each response.

Ours gives SDs and the penalty's interval too, unless a row says "means". The peers pick one of
20 penalties. Every timing starts from the arrays.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeCV

import bayesreg as br
from benchmarks.harness import Result, main, peak_bytes, seconds, simulate

TEST_ROWS = 500


@dataclass(frozen=True)
class Model:
    X: np.ndarray
    Y: np.ndarray
    X_test: np.ndarray
    Y_test: np.ndarray
    weights: np.ndarray | None
    size: str

    def ours(self, **options):
        return br.fit_many(br.Design.from_arrays(self.X, self.Y, weights=self.weights), **options)

    @property
    def penalties(self) -> np.ndarray:
        """Five decades that hold the best penalty of every response with any signal."""
        return self.X.shape[1] * np.geomspace(0.02, 2_000, 20)

    def ridge_cv(self):
        return RidgeCV(self.penalties, alpha_per_target=True).fit(self.X, self.Y, self.weights)


def problem(n: int, p: int, k: int, kind: str = "") -> Model:
    """Standardised columns, and k responses whose R² runs from 0 to 0.8."""
    rng = np.random.default_rng(1)
    X, _ = simulate(n + TEST_ROWS, p)
    if kind == "ill-conditioned":  # like the neighbouring wavelengths of a spectrum
        X = np.cumsum(np.cumsum(X - X.mean(axis=0), axis=1), axis=1)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    r2 = rng.uniform(-0.1, 0.8, k).clip(0)
    weights = rng.uniform(0.2, 1.8, len(X)) if kind == "weighted" else np.ones(len(X))
    Y = rng.standard_normal((len(X), k))
    Y *= np.sqrt((1 - r2) / weights[:, None])
    Y += X @ (rng.standard_normal((p, k)) * np.sqrt(r2 / p))
    size = f"{n:,}×{p:,}, {k:,} responses" + f", {kind}" * bool(kind)
    return Model(X[:n], Y[:n], X[n:], Y[n:], weights[:n] if kind == "weighted" else None, size)


def beside(case: Model, peers: dict, target: float):
    """The time of each peer, a function that returns a fitted model, and its test error."""
    ours = seconds(case.ours, budget=1.5)
    means = seconds(lambda: case.ours(sd=False), budget=0.5)
    error = np.mean((case.Y_test - case.ours(new=case.X_test, sd=False).prediction.values) ** 2)
    for name, peer in peers.items():
        fitted = []
        theirs = seconds(lambda peer=peer, fitted=fitted: fitted.append(peer()), budget=0.5)
        predicted = fitted[0].predict(case.X_test.astype(fitted[0].coef_.dtype))
        missed = np.mean((case.Y_test - predicted) ** 2)
        yield Result("fit_many", case.size, ours, name, theirs, target)
        yield Result("fit_many: means", case.size, means, name, theirs, target)
        yield Result("fit_many: test error", case.size, error, name, float(missed), 1, "MSE")


def usual():
    from himalaya.ridge import RidgeCV as HimalayaCV

    case = problem(3_000, 500, 2_000)
    single = case.X.astype(np.float32), case.Y.astype(np.float32)
    himalaya = HimalayaCV(
        case.penalties, fit_intercept=True, solver_params={"n_targets_batch": 500}
    )
    peers = {"RidgeCV": case.ridge_cv, "himalaya, float32": lambda: himalaya.fit(*single)}
    yield from beside(case, peers, 10)


def shapes():
    for arguments in [
        (100, 10, 20),
        (30_000, 100, 200),
        (500, 5_000, 1_000),
        (2_000, 300, 1_000, "ill-conditioned"),
        (2_000, 300, 1_000, "weighted"),
    ]:
        case = problem(*arguments)
        yield from beside(case, {"RidgeCV": case.ridge_cv}, 2)


def large():
    case = problem(3_000, 500, 20_000)
    yield from beside(case, {"RidgeCV": case.ridge_cv}, 2)


def memory():
    """The peak beyond the arrays given. Ours includes the design's copy of them, and the SDs."""
    case = problem(2_000, 200, 4_000)
    case.ours()
    peaks = [peak_bytes(call) / 1e6 for call in (case.ours, case.ridge_cv)]
    yield Result("fit_many: memory", case.size, peaks[0], "RidgeCV", peaks[1], unit="MB")


def leave_one_out():
    """No peer gives LOO densities with the scales refitted, so this is beside our own loop."""
    case = problem(3_000, 500, 40)

    def loop():
        return [br.fit(br.Design.from_arrays(case.X, y)).pointwise("loo") for y in case.Y.T]

    ours = seconds(lambda: case.ours(loo=True))
    yield Result("fit_many with LOO", case.size, ours, "a loop over fit", seconds(loop))


if __name__ == "__main__":
    main([usual, shapes, large, memory, leave_one_out])
