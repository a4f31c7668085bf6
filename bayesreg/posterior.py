"""What an engine hands to the result types: the contract between the two layers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr

    from bayesreg.design.rows import Rows
    from bayesreg.families import Family

SUMMARY_COLUMNS = ("mean", "sd", "median", "lower", "upper")
PREDICTION_COLUMNS = ("mean", "mean_lower", "mean_upper", "sd", "lower", "upper")
# WAIC is not to be trusted on a row whose p_waic is above this.
DOUBTFUL = 0.4


def sum_error(terms: np.ndarray) -> np.ndarray:
    """Standard error of a sum over the last axis, from the terms' variance with divisor n."""
    return np.sqrt(terms.shape[-1] * terms.var(axis=-1))


def waic_caution(flagged: int, n: int) -> str:
    """The note on WAIC when so many of n rows are above `DOUBTFUL`."""
    note = f"p_waic exceeds {DOUBTFUL} in {flagged:,} of {n:,} rows; prefer LOO."
    return note if flagged else ""


@dataclass(frozen=True)
class Pointwise:
    """A criterion's terms, each of shape (n,). `note` says why they are NaN or doubtful."""

    elpd: np.ndarray
    p_eff: np.ndarray
    pareto_k: np.ndarray | None = None
    note: str = ""


@dataclass(frozen=True)
class PlugIn:
    """The penalised likelihood estimate on which AIC and BIC stand.

    `log_likelihood` has shape (n,). `df` counts the mean's effective parameters, intercept
    included; `n_parameters` adds those estimated besides, such as σε. Where the estimate is
    undefined the numbers are NaN and `note` says why.
    """

    log_likelihood: np.ndarray
    df: float
    n_parameters: float
    note: str = ""


class Posterior(Protocol):
    """A posterior from any engine. Densities are those of the response as modelled."""

    @property
    def family(self) -> Family | None:
        """None for a user's likelihood that follows no built-in family."""

    @property
    def discrete(self) -> bool:
        """Whether the likelihood gives probabilities, not densities."""

    @property
    def exact(self) -> Any:
        """The exact engine's posterior of the same model, or None."""

    @property
    def own_model(self) -> Any:
        """The user's `pm.Model`. None for a built-in one, or for a fit loaded without it."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know, each with its remedy. Empty for a healthy fit."""

    def summary(self, prob: float) -> pd.DataFrame:
        """`SUMMARY_COLUMNS` for the coefficients in the user's units, then other parameters."""

    def pointwise(self, kind: Literal["loo", "waic"]) -> Pointwise: ...

    def plug_in(self) -> PlugIn: ...

    def log_evidence(self) -> float:
        """Log marginal likelihood, or NaN where there is none."""

    def predict(self, rows: Rows, prob: float) -> dict[str, np.ndarray]:
        """`PREDICTION_COLUMNS`, with one entry for each row of `rows.basis`."""

    def predictive_mean(self, rows: Rows) -> np.ndarray:
        """The column "mean" of `predict`, without the cost of quantiles."""

    def log_predictive(self, rows: Rows) -> np.ndarray:
        """Log posterior predictive density of `rows.y`."""

    def predictive_cdf(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        """Posterior predictive probability that each row's response is at most its value."""

    def draws(self) -> xr.DataTree:
        """Groups `posterior` and, from a sampler, `sample_stats`.

        `w` (over "term") and `intercept` are in the user's units; `w_std` (over "feature") and
        `intercept_std` multiply `Design.X`.
        """
