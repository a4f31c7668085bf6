"""The distribution from which the Laplace engine draws values of the scales."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

_PRIMES = np.array([n for n in range(2, 200) if all(n % k for k in range(2, n))])


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def t_log_density(z: np.ndarray, dof: float) -> np.ndarray:
    """Of the standard multivariate t, along the last axis."""
    d = z.shape[-1]
    peak = math.lgamma((dof + d) / 2) - math.lgamma(dof / 2) - d / 2 * math.log(dof * math.pi)
    return peak - (dof + d) / 2 * np.log1p(np.vecdot(z, z) / dof)


@dataclass(frozen=True)
class Proposal:
    """A multivariate t for the scales, as distances x from the logs `mode`.

    A scale that may be 0 has a long tail in its log, so where `rooted` it is e^mode·(1 + x/2)².
    `log_mass` is a guess at the log of the mean weight.
    """

    mode: np.ndarray
    rooted: np.ndarray
    center: np.ndarray
    root: np.ndarray
    log_mass: float
    dof: float

    def logs(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log scales, and the log of their Jacobian, which is −∞ where x is out of range."""
        half = np.log(np.maximum(1 + x / 2, 1e-6))
        possible = ((x > -2) | ~self.rooted).all(axis=-1) & (np.abs(x) < 200).all(axis=-1)
        logs = self.mode + np.where(self.rooted, 2 * half, x.clip(-40, 40))
        return logs, np.where(possible, -half @ self.rooted, -np.inf)

    def points(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """x at a shifted Kronecker sequence, and the log density there."""
        d, golden = len(self.mode), 2.0
        for _ in range(40):
            golden = (1 + golden) ** (1 / (d + 2))
        steps = np.sqrt(_PRIMES[: d + 1]) if d > 2 else golden ** -np.arange(1.0, d + 2)
        u = (np.outer(np.arange(count), steps) + rng.random(d + 1)) % 1
        precision = special.gammaincinv(self.dof / 2, u[:, d:]) / (self.dof / 2)
        z = special.ndtri(u[:, :d]) / np.sqrt(precision)
        density = t_log_density(z, self.dof) - np.linalg.slogdet(self.root)[1]
        return self.center + z @ self.root.T, density

    def refitted(self, x: np.ndarray, log_weights: np.ndarray) -> Proposal:
        """To weighted points, as far as they are many enough to be trusted."""
        weights, log_mass = special.softmax(log_weights), special.logsumexp(log_weights)
        share = (size := effective_size(weights)) / (size + 2 * len(self.mode) + 2)
        center = share * (weights @ x) + (1 - share) * self.center
        covariance = share * ((x - center).T * weights) @ (x - center)
        root = np.linalg.cholesky(covariance + (1 - share) * self.root @ self.root.T)
        return replace(self, center=center, root=root, log_mass=log_mass - math.log(len(x)))
