"""Both engines beside plain PyMC and Bambi, in milliseconds for each effective draw.

The effective draws are the least bulk ESS over the coefficients and learned scales. Both sides run
4 chains of 1,000 draws with nutpie, once to warm the caches and once to be timed. (Our second
run reuses its compiled code; the first in a process spends about a second more.) On small data a
peer runs at both adaptations and the better counts. Two settings that are far worse are left out:
`low_rank` on gasoline (minutes, with hundreds of divergences), and `diag` on the large set, whose
correlated columns cost it several times the gradients.
"""

import logging
import os
import time
import warnings
from functools import cache, partial
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import bayesreg as br
from bayesreg import families, priors
from bayesreg.model.model import describe_model
from benchmarks.harness import Result, main, seconds, simulate

UNIT = "ms/draw"
LARGE = "5,000×100"
IDLE = "5,000×100, one group idle"
FORMULAS = {
    "diabetes": "y ~ .",
    "gasoline": "octane ~ .",
    "pima": "type ~ . - train",
    "quine": "Days ~ .",
    "stackloss": "stack_loss ~ .",
}
ADAPTATIONS = {"gasoline": ["diag"], LARGE: ["low_rank"], IDLE: ["low_rank"]}
SCORED = {"w_std", "intercept_std", "sigma_eps", "sigma_w", "phi", "tau"}
GAUSSIAN, RIDGE = families.Gaussian(), priors.Ridge()
QUARTERS = priors.GroupedRidge({str(j): range(25 * j, 25 * j + 25) for j in range(4)})


def available(*cases):
    """The cases whose data are at hand: all but the large set need the reference folder."""
    found = "BAYESREG_REFERENCE_DIR" in os.environ
    return [case for case in cases if found or case[0] == LARGE]


@cache
def source(data, family):
    """A function that makes the design, so that our times include making it."""
    if data in FORMULAS:
        table = br.read_table(Path(os.environ["BAYESREG_REFERENCE_DIR"], "data", f"{data}.csv"))
        return lambda: br.Design.from_formula(FORMULAS[data], table)
    X, y = simulate(5000, 100, correlation=0.7)
    eta, rng = (y - y.mean()) / y.std(), np.random.default_rng(1)
    if data == IDLE:
        X[:, 75:] = rng.permutation(X[:, 75:])
    match family:
        case families.StudentT():
            y = y + rng.standard_t(4, len(y))
        case families.Bernoulli():
            y = rng.random(len(y)) < 1 / (1 + np.exp(-2 * eta))
        case families.Poisson() | families.NegativeBinomial():
            y = rng.poisson(np.exp(1 + eta / 2))
    return lambda: br.Design.from_arrays(X, y)


def plain_model(design, prior, family):
    """The same model as a PyMC user would write it, with the data as constants."""
    problem = describe_model(design, prior, family)
    prior, y, p = problem.prior, design.y, design.p
    with pm.Model() as model:
        noise, start = 1.0, 0.0
        if "sigma_eps" in family.parameters:
            start = y.mean()
            if isinstance(family.sigma_eps, priors.HalfNormal):
                noise = pm.HalfNormal("sigma_eps", family.sigma_eps.sigma)
            else:
                noise = pm.Deterministic("sigma_eps", y.std() * pm.math.exp(pm.Flat("log_noise")))
        if isinstance(prior, priors.Horseshoe):
            spike = pm.HalfCauchy("tau", prior.global_scale * noise)
            spike *= pm.HalfCauchy("local", 1, shape=p)
            slab = pm.InverseGamma("slab_variance", 2, 2 * prior.slab_scale**2)
            sd = (spike**-2 + 1 / slab) ** -0.5
        elif isinstance(prior.sigma_w, float):
            sd = prior.sigma_w
        elif prior.sigma_w is not None:
            sd = pm.HalfNormal("sigma_w", prior.sigma_w.sigma)
        else:
            r2 = pm.Beta("r2", 1, 1, shape=problem.hyperparameters[-1].shape)
            sd = pm.Deterministic(
                "sigma_w", noise * (r2 / (1 - r2) / problem.total_variance) ** 0.5
            )
            sd = sd[problem.groups] if sd.ndim else sd
        if isinstance(prior, priors.Lasso):
            w = pm.Laplace("w_std", 0, sd / np.sqrt(2), shape=p)
        elif isinstance(prior, priors.Horseshoe) or p > design.n:
            w = pm.Deterministic("w_std", sd * pm.Normal("z", shape=p))
        else:
            w = pm.Normal("w_std", 0, sd, shape=p)
        eta = start + pm.Flat("intercept_std") + design.X @ w
        match family:
            case families.Gaussian():
                pm.Normal("y", eta, noise, observed=y)
            case families.StudentT():
                pm.StudentT("y", nu=family.nu, mu=eta, sigma=noise, observed=y)
            case families.Bernoulli():
                pm.Bernoulli("y", logit_p=eta, observed=y)
            case families.Poisson():
                pm.Poisson("y", pm.math.exp(eta), observed=y)
            case families.NegativeBinomial():
                phi = pm.InverseGamma("phi", family.phi.alpha, family.phi.beta)
                pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=phi, observed=y)
    return model


def least_ess(tree, names=SCORED):
    draws = tree["posterior"].dataset
    varying = [name for name in draws.data_vars if name in names and draws[name].std() > 1e-12]
    return min(float(ess.min()) for ess in az.ess(draws[varying]).data_vars.values())


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def best_run(data, sample, names=SCORED):
    """The draws, seconds, ESS and name of the adaptation at which `sample` does best."""
    runs = []
    quiet = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    sample(draws=2, tune=2, chains=1, **quiet)
    for adaptation in ADAPTATIONS.get(data, ["diag", "low_rank"]):
        options = quiet | {"chains": 4, "nuts": {"adaptation": adaptation}}
        tree, spent = timed(lambda options=options: sample(**options))
        runs.append((tree, spent, least_ess(tree, names), adaptation))
    return min(runs, key=lambda run: run[1] / run[2])


@cache
def plain_run(data, prior, family):
    model = plain_model(source(data, family)(), prior, family)
    # From jittered starts, the chains of a large Poisson model do not converge.
    start = {"compile_kwargs": {"jitter_rvs": set()}} if family == families.Poisson() else {}
    return model, *best_run(data, lambda **options: pm.sample(model=model, **start, **options))


def nuts_cost(make_design, prior, family):
    def run(**settings):
        return br.fit(make_design(), prior=prior, family=family, engine=br.NUTS(**settings), seed=1)

    run(draws=20, tune=20, chains=1, target_accept=0.8)
    fit, spent = timed(run)
    return 1e3 * spent / least_ess(fit.idata)


def job_name(prior, family):
    return f"NUTS, {type(family).__name__}, {type(prior).__name__}"


def beside_pymc(data, prior, family, target):
    _, _, spent, ess, adaptation = plain_run(data, prior, family)
    ours, name = nuts_cost(source(data, family), prior, family), f"PyMC, {adaptation}"
    return Result(job_name(prior, family), data, ours, name, 1e3 * spent / ess, target, UNIT)


def peer_with_loo(data, prior, family):
    """The name, seconds and ESS of plain PyMC followed by `az.loo`."""
    model, tree, spent, ess, adaptation = plain_run(data, prior, family)
    pm.compute_log_likelihood(tree.isel(draw=[0]), model=model, progressbar=False)
    scoring = timed(
        lambda: az.loo(pm.compute_log_likelihood(tree.copy(), model=model, progressbar=False))
    )[1]
    return f"PyMC, {adaptation}, `az.loo`", spent + scoring, ess


def ridge():
    for data, target in available(("diabetes", 100), ("gasoline", 300), (LARGE, 300)):

        def exact(data=data):
            fit = br.fit(source(data, GAUSSIAN)(), seed=1)
            return fit.idata, fit.pointwise("loo"), fit.pointwise("waic")

        name, spent, ess = peer_with_loo(data, RIDGE, GAUSSIAN)
        ours = 1e3 * seconds(exact) / least_ess(exact()[0])
        job = "exact engine: 4,000 draws, LOO, WAIC"
        yield Result(job, data, ours, name, 1e3 * spent / ess, target, UNIT)
        yield beside_pymc(data, RIDGE, GAUSSIAN, 1 if data == "diabetes" else 10)


def quadrature():
    prior, family = (
        priors.Ridge(sigma_w=priors.HalfNormal(1)),
        families.Gaussian(priors.HalfNormal(2)),
    )
    make = source(LARGE, family)
    ours = seconds(lambda: br.fit(make(), prior=prior, family=family).pointwise("loo"))
    name, spent, _ = peer_with_loo(LARGE, prior, family)
    yield Result("fit and LOO, quadrature in two dimensions", LARGE, ours, name, spent, 50)


def small():
    for case in available(
        ("pima", RIDGE, families.Bernoulli()),
        ("quine", RIDGE, families.NegativeBinomial()),
        ("stackloss", RIDGE, families.StudentT()),
        ("diabetes", priors.Horseshoe(), GAUSSIAN),
    ):
        yield beside_pymc(*case, 1)


def large_families():
    for kind in (
        families.Bernoulli,
        families.Poisson,
        families.NegativeBinomial,
        families.StudentT,
    ):
        yield beside_pymc(LARGE, RIDGE, kind(), 3)


def large_priors():
    yield beside_pymc(LARGE, QUARTERS, GAUSSIAN, 10)
    yield beside_pymc(IDLE, QUARTERS, GAUSSIAN, 10)
    yield beside_pymc(LARGE, priors.Lasso(), GAUSSIAN, 3)


def varying_intercepts():
    """The peer indexes its weights by level, and so needs no matrix of dummies."""
    rng = np.random.default_rng(2)
    level, x = rng.integers(300, size=5000), rng.normal(size=5000)
    y = x + 0.5 * rng.normal(size=300)[level] + rng.normal(size=5000)
    table = pd.DataFrame({"g": pd.Series(level).map("level {}".format), "x": x, "y": y})
    with pm.Model() as model:
        w = pm.Normal("w_std", 0, pm.HalfNormal("sigma_w"), shape=300)
        eta = pm.Flat("intercept_std") + pm.Normal("slope") * x + w[level]
        pm.Normal("y", eta, pm.HalfNormal("sigma_eps", 2), observed=y)
    size, prior = "5,000 rows, 300 levels", priors.GroupedRidge()
    _, spent, ess, adaptation = best_run(size, partial(pm.sample, model=model))
    ours = nuts_cost(lambda: br.Design.from_formula("y ~ x + g", table), prior, GAUSSIAN)
    name = f"PyMC, {adaptation}"
    yield Result(job_name(prior, GAUSSIAN), size, ours, name, 1e3 * spent / ess, 2, UNIT)


def large_horseshoe():
    """Plain PyMC is slow here. If stopped, it is credited with 4,000 effective draws."""
    prior = priors.Horseshoe()
    compiled = nutpie.compile_pymc_model(plain_model(source(LARGE, GAUSSIAN)(), prior, GAUSSIAN))
    start = time.perf_counter()
    sampler = nutpie.sample(
        compiled, chains=4, seed=1, adaptation="low_rank", progress_bar=False, blocking=False
    )
    try:
        tree = sampler.wait(timeout=40)
        spent, name, ess = time.perf_counter() - start, "PyMC, low_rank", least_ess(tree)
    except TimeoutError:
        spent, name, ess = time.perf_counter() - start, "PyMC, stopped unfinished", 4000
        sampler.abort()
    ours = nuts_cost(source(LARGE, GAUSSIAN), prior, GAUSSIAN)
    yield Result(job_name(prior, GAUSSIAN), LARGE, ours, name, 1e3 * spent / ess, 3, UNIT)


def bambi():
    """Bambi cannot learn a scale that its common terms share, so here both sides fix σw."""
    import bambi as bmb

    prior = priors.Ridge(sigma_w=0.5)
    for data, family, target in available(
        ("pima", families.Bernoulli(), 1),
        ("quine", families.Poisson(), 1),
        (LARGE, families.Bernoulli(), 3),
    ):
        design = source(data, family)()
        table = pd.DataFrame(design.X).add_prefix("x").assign(y=design.y.astype(int))
        columns = list(table.columns[:-1])
        laws = {"common": bmb.Prior("Normal", mu=0, sigma=0.5), "Intercept": bmb.Prior("Flat")}
        formula = f"y ~ {' + '.join(columns)}"
        model = bmb.Model(formula, table, family=type(family).__name__.lower(), priors=laws)
        sample = partial(model.fit, inference_method="nutpie", tune=400)
        _, spent, ess, adaptation = best_run(data, sample, {*columns, "Intercept"})
        ours, name = nuts_cost(source(data, family), prior, family), f"Bambi, {adaptation}"
        yield Result(job_name(prior, family), data, ours, name, 1e3 * spent / ess, target, UNIT)


JOBS = [
    ridge,
    quadrature,
    small,
    large_families,
    large_priors,
    varying_intercepts,
    large_horseshoe,
    bambi,
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the warm-up runs are too short to converge
    logging.disable(logging.WARNING)
    main(JOBS)
