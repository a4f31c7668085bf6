"""Frequentist scores of a ridge fit, for any number of penalties at once."""

import numpy as np

from bayesreg.linear.decomposition import Decomposition, TrainingBlock
from bayesreg.linear.spectrum import Spectrum


def information_criteria(
    log_likelihood: np.ndarray | float, n_parameters: np.ndarray | float, n: float
) -> dict[str, np.ndarray]:
    """AIC, AICc and BIC in their customary form, lower being better. AICc needs n > K + 1."""
    K = np.asarray(n_parameters, dtype=float)
    deviance = -2 * np.asarray(log_likelihood)
    spare = np.where(n > K + 1, n - K - 1, np.nan)
    return {
        "aic": deviance + 2 * K,
        "aicc": deviance + 2 * K * n / spare,
        "bic": deviance + np.log(n) * K,
    }


def noise_variance(spectrum: Spectrum, sigma_eps: float | None) -> float:
    """The σ² of Cp: the known one, or else the unbiased estimate from least squares."""
    if sigma_eps is not None:
        return sigma_eps**2
    return spectrum.rss0 / (spectrum.m - spectrum.r) if spectrum.m > spectrum.r else np.nan


def gcv(spectrum: Spectrum, penalties: np.ndarray) -> np.ndarray:
    """n·RSS/(n − df)²."""
    spare = spectrum.residual_df(penalties)
    return spectrum.n * spectrum.rss(penalties) / np.where(spare > 0, spare, np.nan) ** 2


def reml(spectrum: Spectrum, penalties: np.ndarray, sigma_eps: float | None = None) -> np.ndarray:
    """−2 log p(y | penalty), at the known or the best σε, with the coefficients integrated out."""
    half_log_det, shrinkage = spectrum.evidence_terms(penalties)
    Q = spectrum.rss0 + shrinkage
    variance = np.where(Q > 0, Q, np.nan) / spectrum.m if sigma_eps is None else sigma_eps**2
    fit = spectrum.m * np.log(2 * np.pi * variance) + Q / variance
    return fit - 2 * (half_log_det + spectrum.log_volume)


def residuals(spectrum: Spectrum, block: TrainingBlock, penalties: np.ndarray) -> list[np.ndarray]:
    """Weighted residuals, 1 − H_ii and weighted leave-one-out residuals, each (penalties, rows)."""
    e, d = block.ridge_residuals(spectrum.complement(penalties), spectrum.coordinates)
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = e / d
    left_out[:, block.unpredictable(spectrum.r)] = np.nan
    return [e, d, left_out]


def loo_mse(decomposition: Decomposition, penalties: np.ndarray) -> np.ndarray:
    """Mean of the squared leave-one-out residuals, each times its weight."""

    def squares(block: TrainingBlock) -> np.ndarray:
        left_out = residuals(decomposition.spectrum, block, penalties)[2]
        return np.vecdot(left_out, left_out)

    return np.sum(decomposition.map_blocks(squares, len(penalties)), 0) / decomposition.spectrum.n


def scores(
    spectrum: Spectrum, penalties: np.ndarray, sigma_eps: float | None = None
) -> dict[str, np.ndarray]:
    """Every score that needs no pass over the rows. A score that is undefined is NaN."""
    n, df = spectrum.n, spectrum.df(penalties)
    rss = np.where(penalties == 0, spectrum.rss0, spectrum.rss(penalties))
    variance = np.where(rss > 0, rss, np.nan) / n if sigma_eps is None else sigma_eps**2
    log_likelihood = (spectrum.log_weights - n * np.log(2 * np.pi * variance) - rss / variance) / 2
    return {
        "df": df,
        "train_mse": rss / n,
        "gcv": gcv(spectrum, penalties),
        "cp": (rss + 2 * noise_variance(spectrum, sigma_eps) * df) / n,
        "log_likelihood": log_likelihood,
        **information_criteria(log_likelihood, df + (sigma_eps is None), n),
    }
