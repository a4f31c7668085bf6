"""The joint density of a regression, written with SciPy, and ways to read PyMC's."""

import numpy as np
import pytensor
from scipy import stats

from bayesreg import families, priors
from bayesreg.model.model import describe_model
from tests.engines.laplace.cases import design_for, log_density, scipy_law
from tests.oracles import scale_law

WEIGHTS = np.random.default_rng(5).uniform(0.3, 3, 30)
NORMAL = priors.Normal(1, 0.5)
GROUPS = {"first": [0, 1]}
WIDE = {"n": 8, "p": 14}
GAUSSIAN = families.Gaussian()
# Each case is a prior, a family and the options of its design.
CASES = {
    "default": (priors.Ridge(), GAUSSIAN, {}),
    "wide": (priors.Ridge(), GAUSSIAN, WIDE),
    "intercept only": (priors.Ridge(), GAUSSIAN, {"p": 0}),
    "fixed, literal": (
        priors.Ridge(sigma_w=0.4),
        families.Gaussian(0.8),
        {"intercept": False, "standardize": False},
    ),
    "fixed ratio": (priors.Ridge(penalty=3), families.Gaussian(priors.HalfFlat()), {}),
    "beta, weights, free": (
        priors.Ridge(r2=priors.Beta(2, 5), intercept=NORMAL),
        families.Gaussian(priors.HalfCauchy(2)),
        {"weights": WEIGHTS, "unpenalized": [1, 3]},
    ),
    "wide, free": (
        priors.Ridge(sigma_w=priors.HalfStudentT(3, 0.5), intercept=NORMAL),
        families.Gaussian(priors.InverseGamma(3, 2)),
        WIDE | {"unpenalized": [2]},
    ),
    "flat, counts": (
        priors.Flat(),
        families.Gaussian(priors.Exponential(2)),
        {"counts": np.arange(30) % 3 + 1},
    ),
    "robust lasso": (
        priors.Lasso(penalty=4),
        families.StudentT(nu=priors.LogNormal(2, 0.5)),
        {"weights": WEIGHTS},
    ),
    "logistic, wide": (priors.Ridge(intercept=NORMAL), families.Bernoulli(), WIDE),
    "counts, grouped": (priors.GroupedRidge(GROUPS), families.Poisson(), {"unpenalized": [3]}),
    "overdispersed": (priors.Ridge(), families.NegativeBinomial(), {}),
    "logistic horseshoe": (priors.Horseshoe(), families.Bernoulli(), WIDE),
    "grouped": (
        priors.GroupedRidge(GROUPS, intercept=NORMAL),
        GAUSSIAN,
        {"weights": WEIGHTS, "unpenalized": [3]},
    ),
    "grouped, wide": (priors.GroupedRidge(GROUPS), GAUSSIAN, WIDE),
    "horseshoe": (priors.Horseshoe(), GAUSSIAN, {}),
    "horseshoe, wide": (priors.Horseshoe(), GAUSSIAN, WIDE),
}


def case(name):
    prior, family, options = CASES[name]
    design = design_for(family, **{"n": 30} | options)
    return design, describe_model(design, prior, family).prior, family


def scale_terms(design, prior, family, values):
    """The scales' log prior, the family's parameters, and the prior SD of each shrunk weight."""
    total, given = 0.0, {}
    for name, law in family.parameters.items():
        given[name] = law if isinstance(law, float) else values[name]
        total += 0 if isinstance(law, float) else scale_law(law)(values[name])
    noise, shrunk = given.get("sigma_eps", 1.0), design.penalized
    if isinstance(prior, priors.Flat) or not design.p:
        return total, given, None
    if isinstance(prior, priors.Horseshoe):
        tau, local, slab = (values[name] for name in ("tau", "local", "slab_variance"))
        total += stats.halfcauchy.logpdf(tau, scale=prior.global_scale * noise)
        total += stats.halfcauchy.logpdf(local).sum()
        total += stats.invgamma.logpdf(slab, 2, scale=2 * prior.slab_scale**2)
        return total, given, tau * local * np.sqrt(slab / (slab + (tau * local) ** 2))
    if prior.penalty and isinstance(prior, priors.Lasso):
        return total, given, np.sqrt(2) * 2 * noise**2 / prior.penalty
    if prior.penalty or isinstance(prior.sigma_w, float):
        return total, given, prior.sigma_w or noise / np.sqrt(prior.penalty)
    sd = values["sigma_w"]
    if prior.sigma_w:
        total += np.sum(scale_law(prior.sigma_w)(sd))
    else:
        root = np.ones((design.n, 1)) if design.weights is None else design.weights[:, None] ** 0.5
        free, Z = root * np.c_[np.ones(design.n), design.X[:, ~shrunk]], root * design.X[:, shrunk]
        c = np.sum((Z - free @ np.linalg.lstsq(free, Z)[0]) ** 2) / (design.n - free.shape[1])
        odds, law = c * (sd / noise) ** 2, prior.r2_prior
        total += np.sum(stats.betaprime.logpdf(odds, law.alpha, law.beta) + np.log(2 * odds / sd))
    return total, given, sd if np.ndim(sd) == 0 else sd[(np.flatnonzero(shrunk) > 1).astype(int)]


def joint_density(design, prior, family, values):
    """At `values`, which hold the scales, `intercept_std` and `w_std`."""
    total, given, sd = scale_terms(design, prior, family, values)
    w, intercept = values.get("w_std", np.zeros(0)), values.get("intercept_std", 0.0)
    if sd is not None:
        lasso = isinstance(prior, priors.Lasso)
        law = stats.laplace(0, sd / np.sqrt(2)) if lasso else stats.norm(0, sd)
        total += law.logpdf(w[design.penalized]).sum()
    if prior.intercept:
        total += stats.norm.logpdf(intercept, prior.intercept.mu, prior.intercept.sigma)
    if design.weights is not None:
        given["sigma_eps"] = given["sigma_eps"] / np.sqrt(design.weights)
    eta = intercept + design.X @ w + (0 if design.offset is None else design.offset)
    return total + log_density(scipy_law(family, eta, **given), design.y).sum()


def evaluator(model, names, *, jacobian=True):
    """A function from a dict of unconstrained values to the log density and the named variables."""
    outputs = [
        model.logp(jacobian=jacobian),
        *model.replace_rvs_by_values([model[n] for n in names]),
    ]
    function = pytensor.function(
        model.value_vars, outputs, mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def evaluate(point):
        height, *values = function(*point.values())
        return float(height), dict(zip(names, values, strict=True))

    return evaluate


def random_point(shapes, seed):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(scale=0.7, size=shape) for name, shape in shapes.items()}


def slopes(function, point, step=1e-6):
    """The derivatives of `function` by each entry of `point`, along the first axis."""
    rows = []
    for name, value in point.items():
        for shift in step * np.eye(np.size(value)):
            above, below = (value + sign * shift.reshape(np.shape(value)) for sign in (1, -1))
            rows.append(function(point | {name: above}) - function(point | {name: below}))
    return np.array(rows) / (2 * step)
