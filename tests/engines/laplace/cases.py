"""Simulated data for every family, and SciPy's account of each."""

import numpy as np
from scipy import special, stats

import bayesreg as br
from bayesreg import families

FAMILIES = [
    families.Gaussian(),
    families.StudentT(),
    families.Bernoulli(),
    families.Poisson(),
    families.NegativeBinomial(),
]


def kind(description):
    return type(description).__name__


def scipy_law(family, eta, sigma_eps=0.7, nu=4.0, phi=3.0, shape=2.5):
    match family:
        case families.Gaussian():
            return stats.norm(eta, sigma_eps)
        case families.StudentT():
            return stats.t(nu, eta, sigma_eps)
        case families.Bernoulli():
            return stats.bernoulli(special.expit(eta))
        case families.Binomial():
            return stats.binom(7, special.expit(eta))
        case families.Gamma():
            return stats.gamma(shape, scale=np.exp(eta) / shape)
        case families.Poisson():
            return stats.poisson(np.exp(eta))
    return stats.nbinom(phi, phi / (phi + np.exp(eta)))


def log_density(law, y):
    return law.logpdf(y) if hasattr(law.dist, "logpdf") else law.logpmf(y)


def sample(family, n=80, p=4, seed=0):
    """Correlated columns in assorted units, a response that the last hardly moves, an offset."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    offset = rng.uniform(-0.3, 0.3, n)
    eta = 0.5 + offset + X @ (np.geomspace(0.8, 0.02, p) * (-1) ** np.arange(p))
    y = scipy_law(family, eta).rvs(random_state=rng).astype(float)
    return X * rng.uniform(0.5, 3, p) + rng.normal(size=p), y, offset


def design_for(family, n=80, p=4, seed=0, **options):
    X, y, offset = sample(family, n, p, seed)
    return br.Design.from_arrays(X, y, **{"offset": offset} | options)
