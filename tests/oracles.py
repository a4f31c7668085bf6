"""Slow, obvious routes to the answers, which share no mathematics with the package."""

import mpmath as mp
import numpy as np
from scipy import optimize, special, stats

from bayesreg import priors


def simulate(n, p, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    y = 3 + X @ rng.normal(size=p) / np.sqrt(max(p, 1)) + noise * rng.normal(size=n)
    return X * rng.uniform(0.5, 3, p) + rng.normal(size=p), y


def with_ones(design, X=None):
    """The prepared columns behind a column of ones, and which of them are penalised."""
    X = design.X if X is None else X
    ones = np.ones((len(X), int(design.intercept)))
    return np.hstack([ones, X]), np.append([False] * design.intercept, design.penalized) > 0


def precisions(design):
    return np.ones(design.n) if design.weights is None else design.weights


def dense_ridge(design, penalty, rows=slice(None)):
    """The matrix that takes y[rows] to the intercept and weights of the prepared columns."""
    A, shrunk = with_ones(design)
    A, v = A[rows], precisions(design)[rows]
    return np.linalg.solve((A.T * v) @ A + penalty * np.diag(shrunk), A.T * v)


def scale_law(law):
    match law:
        case priors.Jeffreys():
            return lambda s: -np.log(s)
        case priors.HalfFlat():
            return np.zeros_like
        case priors.HalfNormal(sigma):
            return stats.halfnorm(scale=sigma).logpdf
        case priors.HalfCauchy(beta):
            return stats.halfcauchy(scale=beta).logpdf
        case priors.HalfStudentT(nu, sigma):
            return lambda s: np.log(2) + stats.t(nu, scale=sigma).logpdf(s)
        case priors.Exponential(rate):
            return stats.expon(scale=1 / rate).logpdf
        case priors.LogNormal(mu, sigma):
            return stats.lognorm(sigma, scale=np.exp(mu)).logpdf
        case priors.InverseGamma(alpha, beta):
            return stats.invgamma(alpha, scale=beta).logpdf


class DensePosterior:
    """A fixed grid over log σε and log σw, with a dense Gaussian posterior at every node."""

    def __init__(self, design, prior, family, rows=slice(None), eps=(-4, 3), w=(-17, 7)):
        A, shrunk = with_ones(design)
        v, flat = precisions(design), isinstance(prior, priors.Flat)
        weighted = A * np.sqrt(v)[:, None]
        free = weighted[:, ~shrunk]
        rest = weighted[:, shrunk] - free @ np.linalg.lstsq(free, weighted[:, shrunk])[0]
        c = np.sum(rest**2) / (design.n - free.shape[1])

        def axis(law, bounds, step):
            if isinstance(law, float):
                return np.array([law]), np.zeros(1)
            s = np.exp(np.arange(*bounds, step))
            return s, (scale_law(law)(s) if law else -np.log(s)) + np.log(s * step)

        sigma, log_prior = axis(family.sigma_eps, eps, 0.08)
        if flat or prior.penalty:
            sigma_w = np.full_like(sigma, np.inf) if flat else sigma / np.sqrt(prior.penalty)
        else:
            sigma_w, other = axis(prior.sigma_w, w, 0.16)
            log_prior = (log_prior[:, None] + other).ravel()
            sigma, sigma_w = (g.ravel() for g in np.meshgrid(sigma, sigma_w, indexing="ij"))
            if prior.r2_prior:
                odds = c * (sigma_w / sigma) ** 2
                law = stats.betaprime(prior.r2_prior.alpha, prior.r2_prior.beta)
                log_prior += law.logpdf(odds) + np.log(2 * odds)

        A, y, v = A[rows], design.y[rows], v[rows]
        prior_precision, prior_mean = shrunk / sigma_w[:, None] ** 2, np.zeros(len(shrunk))
        if prior.intercept:
            prior_precision[:, 0], prior_mean[0] = prior.intercept.sigma**-2, prior.intercept.mu
        precision = (A.T * v) @ A / sigma[:, None, None] ** 2
        precision += prior_precision[:, :, None] * np.eye(len(shrunk))
        self.cov = np.linalg.inv(precision)
        pull = (A.T * v) @ y / sigma[:, None] ** 2 + prior_precision * prior_mean
        self.mean = np.linalg.solve(precision, pull[..., None])[..., 0]
        proper = prior_precision[0] > 0
        joint = stats.norm.logpdf(y, self.mean @ A.T, sigma[:, None] / np.sqrt(v)).sum(axis=1)
        joint += stats.norm.logpdf(
            self.mean[:, proper], prior_mean[proper], prior_precision[:, proper] ** -0.5
        ).sum(axis=1)
        joint += log_prior - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
        self.log_evidence = special.logsumexp(joint)
        self.log_weights = joint - self.log_evidence
        self.weights = np.exp(self.log_weights)
        self.sigma, self.sigma_w = sigma, sigma_w

    def along(self, a):
        return self.mean @ a, np.einsum("i,kij,j->k", a, self.cov, a)

    def describe(self, a, noise=0.0):
        """Mean, SD, median and 95% interval of a·θ, plus noise of variance noise·σε²."""
        loc, variance = self.along(a)
        variance = variance + noise * self.sigma**2
        mean = self.weights @ loc
        sd = np.sqrt(self.weights @ (variance + (loc - mean) ** 2))

        def excess(x, p):
            return self.weights @ special.ndtr((x - loc) / np.sqrt(variance)) - p

        span = mean - 9 * sd, mean + 9 * sd
        return [mean, sd, *(optimize.brentq(excess, *span, args=p) for p in (0.5, 0.025, 0.975))]

    def log_predictive(self, a, y, weight=1.0):
        loc, variance = self.along(a)
        scale = np.sqrt(variance + self.sigma**2 / weight)
        return special.logsumexp(stats.norm.logpdf(y, loc, scale) + self.log_weights)

    def p_waic(self, a, y, weight=1.0):
        loc, variance = self.along(a)
        x, w = np.polynomial.hermite_e.hermegauss(4)
        means = loc[:, None] + np.sqrt(variance)[:, None] * x
        ell = stats.norm.logpdf(y, means, self.sigma[:, None] / np.sqrt(weight))
        w = self.weights[:, None] * w / w.sum()
        return np.sum(w * (ell - np.sum(w * ell)) ** 2)


def precise_log_evidence(X, y, c, u):
    """The default prior's evidence in 60 digits, by the trapezoid rule on the even nodes u."""
    with mp.workdps(60):
        n, p = X.shape
        centre = mp.eye(n) - mp.ones(n) / n
        Z, y = centre * mp.matrix(X.tolist()), centre * mp.matrix(y.tolist())
        values, vectors = mp.eigsy(Z.T * Z)
        pull, total, k = vectors.T * Z.T * y, 0, mp.mpf(n - 1) / 2
        for node in u:
            a = mp.exp(2 * mp.mpf(node))
            Q = (y.T * y)[0] - sum(pull[j] ** 2 / (values[j] + a) for j in range(p))
            det = mp.fprod(a / (values[j] + a) for j in range(p))
            total += mp.sqrt(det / n) * (mp.pi * Q) ** -k * a * c / (a + c) ** 2
        return float(mp.log(total * mp.gamma(k) * (u[1] - u[0])))
