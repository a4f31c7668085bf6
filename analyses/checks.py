"""How often do the model checks raise a false alarm, and how often do they catch a fault?

Data come from the model that is fitted, in ten settings, and a false alarm is a fit in which any
of the seven checks fails. Then one fault at a time is added to a table of 200 rows and 5 columns,
or for the prior 100 rows and 1,000 columns, and the check that is meant for it should fail. Last,
every fault of the noise and the mean is added faintly to a million rows, where none should matter.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from kit.estimates import Estimate, array
from kit.study import Study, main
from scipy.signal import lfilter
from scipy.special import expit

import bayesreg as br
from bayesreg.report.style import BLUE, GREY

type Random = np.random.Generator
type Case = Callable[[Random], br.Fit]


def fitted(
    rng: Random, response: Callable[..., Any], n: int = 200, p: int = 5, terms: str = "", **how: Any
) -> br.Fit:
    """`response` takes the linear predictor, the first column, and a standard normal noise."""
    X, g = rng.standard_normal((n, p)), rng.integers(20, size=n)
    eta = X @ rng.standard_normal(p) / np.sqrt(p)
    table = pd.DataFrame(X).add_prefix("x")
    y = response(eta=eta, x=X[:, 0], e=rng.standard_normal(n), u=rng.standard_normal(20)[g], X=X)
    table = pd.concat([table, pd.DataFrame({"y": y, "g": g})], axis=1)
    return br.fit(f"y ~ . - g {terms}", table, seed=int(rng.integers(2**31)), **how)


def gaussian(eta: np.ndarray, e: np.ndarray, **_: Any) -> np.ndarray:
    return eta + e


def negbin(rng: Random, mean: np.ndarray) -> np.ndarray:
    return rng.poisson(rng.gamma(3, mean / 3))


RIGHT: dict[str, Case] = {
    "30 rows": lambda r: fitted(r, gaussian, n=30, p=3),
    "200 rows": lambda r: fitted(r, gaussian),
    "200 × 50": lambda r: fitted(r, gaussian, p=50),
    "100 × 300": lambda r: fitted(r, gaussian, n=100, p=300),
    "Student-t": lambda r: fitted(r, lambda eta, **_: eta + r.standard_t(4, 200), family="student"),
    "logistic": lambda r: fitted(r, lambda eta, **_: r.random(200) < expit(eta)),
    "Poisson": lambda r: fitted(
        r, lambda eta, **_: r.poisson(np.exp(1 + eta / 2)), family="poisson"
    ),
    "negative binomial": lambda r: fitted(
        r, lambda eta, **_: negbin(r, np.exp(1 + eta / 2)), family="negbin"
    ),
    "smooth": lambda r: fitted(r, lambda eta, x, e, **_: eta + np.sin(2 * x) + e, terms="+ s(x0)"),
    "groups": lambda r: fitted(r, lambda eta, u, e, **_: eta + u + e, terms="+ (1 | g)"),
}
WRONG: dict[str, Case] = {
    "variance: SD ∝ exp(0.4x)": lambda r: fitted(
        r, lambda eta, x, e, **_: eta + np.exp(0.4 * x) * e
    ),
    "curvature: 0.35x²": lambda r: fitted(r, lambda eta, x, e, **_: eta + 0.35 * x**2 + e),
    "tails: t with 3 df": lambda r: fitted(r, lambda eta, **_: eta + r.standard_t(3, 200)),
    "tails: gamma of shape 3": lambda r: fitted(r, lambda eta, **_: eta + r.gamma(3, size=200)),
    "dispersion: φ = 3": lambda r: fitted(
        r, lambda eta, **_: negbin(r, np.exp(1 + eta / 2)), family="poisson"
    ),
    "dependence: serial, 0.35": lambda r: fitted(
        r, lambda eta, e, **_: eta + lfilter([1], [1, -0.35], e)
    ),
    "dependence: 20 groups": lambda r: fitted(r, lambda eta, u, e, **_: eta + 0.6 * u + e),
    "influence: one row, 7 SDs": lambda r: fitted(
        r, lambda eta, x, e, **_: eta + e + 7 * (x == x.max())
    ),
    "prior: 5 of 1,000": lambda r: fitted(
        r, lambda X, e, **_: X[:, :5].sum(axis=1) + e, n=100, p=1000
    ),
}


def faint(rng: Random, n: int) -> br.Fit:
    def response(eta: np.ndarray, x: np.ndarray, u: np.ndarray, **_: Any) -> np.ndarray:
        noise = lfilter([1], [1, -0.03], rng.standard_t(30, n)) * np.exp(0.03 * x)
        return eta + 0.03 * x**2 + 0.05 * u + noise

    return fitted(rng, response, n)


def analyse(study: Study) -> None:
    rng, count = study.rng, study.size(200, quick=2)
    alarms = [[not it(rng).checks()["passed"].all() for _ in range(count)] for it in RIGHT.values()]
    false = study.record("false alarms", array(alarms, case=RIGHT, replicate=range(count)))
    caught = [
        [not it(rng).checks().loc[name.partition(":")[0], "passed"] for _ in range(count // 2 + 1)]
        for name, it in WRONG.items()
    ]
    power = study.record("power", array(caught, fault=WRONG, replicate=range(count // 2 + 1)))
    rows = study.size(1_000_000, quick=20_000)
    failures = study.record("checks failed by faint faults", len(faint(rng, rows).failed_checks))

    pooled = study.record("false alarms in all settings", np.mean(alarms))
    pooled = Estimate(pooled.value, pooled.error + np.sqrt(0.05 * 0.95 / np.size(alarms)))
    study.below("Under 5% of right models raise an alarm", pooled, 0.05)
    excess = Estimate((false.value - 0.05).clip(0), 0 * false.error + np.sqrt(0.05 * 0.95 / count))
    study.equal("No setting is above 5%, within Monte Carlo error", excess, 0)
    error = 0 * power.error + 0.5 / np.sqrt(count // 2 + 1)
    study.above("Each fault is caught more often than not", Estimate(power.value, error), 0.5)
    study.equal(f"Faint faults in {rows:,} rows raise none", failures, 0)

    panels = study.figure(
        "checks", "With two Monte Carlo errors. Dashes mark 5%.", 1, 2, height=3.2
    )
    for axes, found, title in zip(
        panels, (false, power), ("Right model", "One fault"), strict=True
    ):
        (labels,) = found.value.coords.values()
        axes.errorbar(
            100 * found.value, labels, xerr=200 * found.error, fmt="o", color=BLUE, lw=0.8
        )
        axes.set(title=title, ylim=(len(labels) - 0.5, -0.5))
    panels[0].axvline(5, color=GREY, linewidth=0.8, linestyle="--")
    panels[0].set(xlabel="any check fails (%)", xlim=(-0.3, None))
    panels[1].set(xlabel="its check fails (%)", xlim=(0, 104))
    study.conclusion = (
        f"{pooled.value:.1%} of right models raise an alarm, and {false.value.max():.1%} in the "
        f"worst setting. The faults are caught {power.value.min():.0%} to {power.value.max():.0%} "
        "of the time."
    )


if __name__ == "__main__":
    main(analyse)
