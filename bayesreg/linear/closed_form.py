"""`ridge` and `ridge_path`: the frequentist answers."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.display import Displayed, Part
from bayesreg.errors import InputError, listing, warn
from bayesreg.families import Gaussian
from bayesreg.linear.conventions import checked_penalties
from bayesreg.linear.decomposing import decompose
from bayesreg.linear.decomposition import Decomposition, require_linear
from bayesreg.linear.refinement import least_squares
from bayesreg.linear.scores import loo_mse, noise_variance, reml, residuals, scores
from bayesreg.linear.selection import best_penalty
from bayesreg.linear.spectrum import Spectrum

if TYPE_CHECKING:
    import xarray as xr

MOST_HAT_ROWS = 20_000


def ridge(
    design: Design, *, penalty: float | str = "loo", sigma_eps: float | None = None
) -> RidgeFit:
    """`bayesreg.ridge` for plain columns."""
    decomposition = _checked(design, sigma_eps)
    rule = penalty.lower() if isinstance(penalty, str) else None
    if rule is None:
        value = float(checked_penalties([penalty], "penalty")[0])
    else:
        value = best_penalty(decomposition, rule, sigma_eps)
    closed = RidgeFit(decomposition, value, rule, sigma_eps)
    for note in closed.cautions:
        warn(note)
    return closed


def ridge_path(
    design: Design, penalties: Any = None, *, sigma_eps: float | None = None
) -> xr.Dataset:
    """Coefficients and scores over "penalty". By default, 50 penalties that span the spectrum."""
    import xarray as xr

    decomposition = _checked(design, sigma_eps)
    spectrum = decomposition.spectrum
    a = (
        default_penalties(spectrum)
        if penalties is None
        else checked_penalties(penalties, "penalties")
    )
    columns = scores(spectrum, a, sigma_eps) | {
        "loo_mse": loo_mse(decomposition, a),
        "reml": np.where(a > 0, reml(spectrum, a, sigma_eps), np.nan),
        "sigma_ratio": np.sqrt(a),
    }
    variables: dict[str, Any] = {"coef": (("penalty", "term"), _coef(decomposition, a).T)}
    return xr.Dataset(
        variables | {name: ("penalty", values) for name, values in columns.items()},
        coords={"penalty": a, "term": pd.Index(design.coef_names, dtype=object)},
        attrs={"cp_variance": noise_variance(spectrum, sigma_eps)},
    )


def default_penalties(spectrum: Spectrum) -> np.ndarray:
    """50 penalties that span the spectrum."""
    small, large = spectrum.s[[-1, 0]] ** 2 if spectrum.r else (1.0, 1.0)
    return np.geomspace(small / max(100, spectrum.n), large * 100, 50)


def _checked(design: Design, sigma_eps: float | None) -> Decomposition:
    require_linear(design, "The closed form with one penalty")
    if sigma_eps is not None and not isinstance(Gaussian(sigma_eps).sigma_eps, float):
        raise InputError(f"sigma_eps={sigma_eps!r}: give a number, or use fit() for a prior.")
    return decompose(design)


def _coef(decomposition: Decomposition, penalties: np.ndarray) -> np.ndarray:
    spectrum = decomposition.spectrum
    w = decomposition.slopes((spectrum.shrinkage(penalties) * spectrum.coordinates).T)
    return decomposition.design.coefficients(np.full(len(penalties), spectrum.intercept), w)


def aliased_terms(decomposition: Decomposition) -> list[str]:
    """The coefficients that least squares cannot determine."""
    if not decomposition.deficient:
        return []
    names = decomposition.design.coef_names
    null = np.concatenate([block.null for block in decomposition.coefficient_blocks()])
    return [names[j] for j in np.flatnonzero(null)]


def _score(name: str, doc: str) -> Any:
    return property(lambda self: float(self._scores[name][0]), doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(Displayed):
    """A ridge estimate. `rule` names what chose the penalty, if it was not given."""

    decomposition: Decomposition
    penalty: float
    rule: str | None = None
    known_sigma_eps: float | None = None

    df = _score("df", "Trace of the hat matrix, intercept included.")
    train_mse = _score("train_mse", "RSS/n.")
    gcv = _score("gcv", "n·RSS/(n − df)².")
    cp = _score("cp", "RSS/n + 2σ²·df/n, where σ² is `cp_variance`.")
    log_likelihood = _score("log_likelihood", "At the fitted values, with σε² = RSS/n if unknown.")
    aic = _score("aic", "2·NLL + 2K, where K is df, plus 1 if σε is estimated.")
    aicc = _score("aicc", "AIC + 2K(K + 1)/(n − K − 1).")
    bic = _score("bic", "2·NLL + K·log n.")

    @property
    def design(self) -> Design:
        return self.decomposition.design

    @property
    def sigma_ratio(self) -> float:
        """λ = σε/σw."""
        return self.penalty**0.5

    @property
    def on_boundary(self) -> bool:
        """Whether the rule chose a penalty of 0 or infinity."""
        chosen = self.rule is not None and self.decomposition.spectrum.r > 0
        return chosen and self.penalty in (0, np.inf)

    @property
    def n_parameters(self) -> float:
        """AIC's K: df, plus 1 if σε is estimated."""
        return self.df + (self.known_sigma_eps is None)

    @property
    def likelihood_variance(self) -> float:
        """The σε² of `log_likelihood`: the known one, or else RSS/n."""
        return self.train_mse if self.known_sigma_eps is None else self.known_sigma_eps**2

    @property
    def cp_variance(self) -> float:
        """The known σε², or else the unbiased estimate from least squares."""
        return noise_variance(self.decomposition.spectrum, self.known_sigma_eps)

    @cached_property
    def sigma_eps(self) -> float:
        """The known noise SD, or else √(RSS/(n − df))."""
        spare = self.decomposition.spectrum.residual_df(self._at)[0]
        estimate = (self.train_mse * self.design.n / spare) ** 0.5 if spare > 1e-20 else np.nan
        return self.known_sigma_eps or float(estimate)

    @cached_property
    def coef(self) -> pd.Series:
        """Coefficients in the user's units."""
        if self.penalty == 0:
            values, to_coef = least_squares(self.decomposition), self.design.to_coef
            values = (values if to_coef is None else to_coef @ values)[1 - self.design.intercept :]
        else:
            values = _coef(self.decomposition, self._at)[:, 0]
        return self._by_term(values, "coef")

    @cached_property
    def se(self) -> pd.Series:
        """SD of `coef` over repeated samples, at this penalty. It leaves out the shrinkage bias."""
        return self._sds(2, np.nan if self.penalty == 0 else 0.0, "se")

    @cached_property
    def posterior_sd(self) -> pd.Series:
        """SD of the coefficients under the posterior whose scales are fixed at these values."""
        return self._sds(1, 1 / self.penalty if self.penalty else np.inf, "posterior_sd")

    @property
    def residuals(self) -> pd.Series:
        return pd.Series(self._by_row[0], self.design.index, name="residual")

    @property
    def fitted(self) -> pd.Series:
        return (self.design.y - self.residuals).rename("fitted")

    @property
    def hat_diagonal(self) -> pd.Series:
        return pd.Series(1 - self._by_row[1], self.design.index, name="leverage")

    @property
    def loo_residuals(self) -> pd.Series:
        """y less its prediction from the other rows, with the scaling and the penalty held."""
        return pd.Series(self._by_row[2], self.design.index, name="loo_residual")

    @property
    def loo_mse(self) -> float:
        return float(np.mean((self._by_row[2] * self.decomposition.root_weights) ** 2))

    def hat_matrix(self) -> np.ndarray:
        """The (n, n) matrix H for which fitted = H·y."""
        if (n := self.design.n) > MOST_HAT_ROWS:
            raise InputError(
                f"The hat matrix of {n:,} rows would take {8e-9 * n * n:.0f} GB; the limit is "
                f"{MOST_HAT_ROWS:,} rows. Use hat_diagonal."
            )
        spectrum, root = self.decomposition.spectrum, self.decomposition.root_weights
        U = self.decomposition.U(slice(None))
        hat = (U * spectrum.shrinkage(self._at) / root[:, None]) @ (U.T * root)
        hat += spectrum.intercept_variance * root**2
        return hat

    def predict(self, new: Any, *, offset: Any = None) -> pd.Series:
        """The fitted mean at each row of `new`, and NaN at a row with a gap."""
        spectrum, parts = self.decomposition.spectrum, []
        w = self.decomposition.slopes((spectrum.shrinkage(self._at) * spectrum.coordinates).T)
        for rows in self.design.new_rows(new, offset=offset):
            mean = np.full(len(rows.index), np.nan)
            intercept = (
                spectrum.intercept if rows.offset is None else spectrum.intercept + rows.offset
            )
            mean[rows.complete] = intercept + self.design.scaling.product(rows.basis, w)[:, 0]
            parts.append(pd.Series(mean, rows.index, name="mean"))
        return pd.concat(parts)

    def summary(self) -> pd.DataFrame:
        return pd.concat([self.coef, self.se, self.posterior_sd], axis=1)

    @cached_property
    def cautions(self) -> tuple[str, ...]:
        """The notes that are also issued as warnings."""
        found = []
        if self.on_boundary:
            limit = (
                "0, on the boundary: no shrinkage helps, and this is least squares"
                if self.penalty == 0
                else "infinite, on the boundary: every penalised weight is 0"
            )
            found.append(
                f"The best penalty by {str(self.rule).upper()} is {limit}. "
                "fit() averages over the penalty instead of picking one."
            )
        if self.penalty == 0 and not self.rule and (aliased := aliased_terms(self.decomposition)):
            found.append(
                f"With no penalty the data cannot tell apart {listing(aliased)}: they are aliased, "
                "and this is the solution of least norm. Remove a column, or use a penalty."
            )
        return tuple(found)

    @property
    def notes(self) -> tuple[str, ...]:
        """The cautions, and the reason for each score that is NaN."""
        reasons = {
            "aic": "AIC and BIC are undefined, because the fit is exact.",
            "aicc": "AICc is undefined unless the rows exceed the parameters by more than 1.",
            "cp": "Cp is undefined: least squares leaves nothing to estimate σ². Give sigma_eps.",
        }
        undefined = (reason for name, reason in reasons.items() if np.isnan(getattr(self, name)))
        return (*self.design.notes, *self.cautions, *undefined)

    @property
    def _at(self) -> np.ndarray:
        return np.array([self.penalty])

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        return scores(self.decomposition.spectrum, self._at, self.known_sigma_eps)

    @cached_property
    def _by_row(self) -> np.ndarray:
        """Residuals, 1 − H_ii and leave-one-out residuals: (3, n)."""
        at_penalty = partial(residuals, self.decomposition.spectrum, penalties=self._at)
        result = np.concatenate(self.decomposition.map_blocks(at_penalty), axis=-1)[:, 0]
        result[[0, 2]] /= self.decomposition.root_weights
        return result

    def _by_term(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, pd.Index(self.design.coef_names, name="term"), name=name)

    def _sds(self, power: int, null: float, name: str) -> pd.Series:
        """SDs where each direction has the variance σε²·shrinkage^power."""
        spectrum, parts = self.decomposition.spectrum, [np.zeros(0)]
        factors = spectrum.shrinkage(self._at)[0] ** power
        for terms in self.decomposition.coefficient_blocks():
            parts.append(terms.variance(spectrum.intercept_variance, factors, null))
        return self._by_term(self.sigma_eps * np.sqrt(np.concatenate(parts)), name)

    def _parts(self) -> list[Part]:
        rule = f", chosen by {self.rule.upper()}" if self.rule else ""
        headline = (
            f"Ridge on {self.design.n:,} rows: penalty = λ² = {self.penalty:.4g}{rule}; "
            f"df {self.df:.4g}; σε {self.sigma_eps:.4g}; AIC {self.aic:.1f}"
        )
        return [headline, self.summary(), *self.notes]
