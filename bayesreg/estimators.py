"""A scikit-learn regressor over the exact posterior."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.data.design import Design
from bayesreg.errors import BayesregWarning, InputError, warn
from bayesreg.exact.marginal import ScaleModel
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.families import Gaussian
from bayesreg.linear.decomposition import decompose
from bayesreg.priors import Prior
from bayesreg.results.fit import Fit
from bayesreg.workflow.exact_models import exact_model
from bayesreg.workflow.fitting import fit

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "bayesreg.estimators needs scikit-learn. In a clone of bayesreg, run: "
        "pip install '.[sklearn]'"
    ) from error

_WEIGHTINGS = ("auto", "counts", "precisions")
# Where the data have no noise at all, σε is held at this share of the response's spread.
_NOISE_FLOOR = 1e-8


class BayesianRidgeRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression that averages over the penalty, so that there is nothing to tune.

    Parameters
    ----------
    prior, family : as for `bayesreg.fit`; `Ridge` or `Flat`, and `Gaussian`.
    fit_intercept : whether to fit an unpenalised intercept.
    standardize : whether the prior acts on columns scaled to SD 1. `coef_` is in X's own units.
    weighting : what `sample_weight` means. "counts" repeat rows. "precisions" are relative
        inverse noise variances. "auto" takes whole numbers as counts, and others as precisions.

    Attributes
    ----------
    coef_, coef_sd_, intercept_ : posterior means, and the SDs of the weights.
    penalty_, sigma_eps_ : posterior medians of λ² and of the noise SD.
    fit_ : the `bayesreg.Fit`.

    With a 2-D y each output has its own posterior: `fit_` is a list, and the others gain a
    first dimension.
    """

    def __init__(
        self,
        *,
        prior: Prior | None = None,
        family: Gaussian | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        weighting: str = "auto",
    ) -> None:
        self.prior = prior
        self.family = family
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.weighting = weighting

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the posterior. Rows of weight 0 are left out."""
        prior, family = exact_model(self.prior, self.family, type(self).__name__)
        X, y = validate_data(
            self, X, y, accept_sparse="csr", y_numeric=True, multi_output=True, ensure_min_samples=2
        )
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y, dtype=float)
        outputs = y.reshape(len(y), -1)
        if hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray):
            X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        design = self._design(X, outputs[:, 0], **self._weights(sample_weight, len(y)))
        decompose(design)
        designs = [design, *(design.with_response(own) for own in outputs[design.positions].T[1:])]
        fits = [self._fit_one(each, prior, family) for each in designs]
        self.fit_ = fits if y.ndim == 2 else fits[0]
        means = self._by_output([_posterior_means(each) for each in fits])
        self.coef_ = means[..., int(design.intercept) :]
        self.intercept_ = means[..., 0] * design.intercept
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Posterior predictive means; with `return_std` also the SDs, noise included."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        mean = X @ self.coef_.T + self.intercept_
        if not return_std:
            return mean
        return mean, self._by_output([_predictive_sd(each, X) for each in self._fits]).T

    @property
    def coef_sd_(self) -> np.ndarray:
        weights = slice(int(self._fits[0].design.intercept), len(self._fits[0].design.coef_names))
        return self._by_output([each.summary()["sd"].iloc[weights] for each in self._fits])

    @property
    def penalty_(self) -> Any:
        return self._median("penalty")

    @property
    def sigma_eps_(self) -> Any:
        return self._median("sigma_eps")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _fits(self) -> list[Fit]:
        check_is_fitted(self)
        return self.fit_ if isinstance(self.fit_, list) else [self.fit_]

    def _by_output(self, values: list[Any]) -> Any:
        return np.array(values) if isinstance(self.fit_, list) else np.array(values)[0]

    def _median(self, name: str) -> Any:
        scales = (each.summary().iloc[len(each.design.coef_names) :] for each in self._fits)
        return self._by_output([table.loc[name, "median"] for table in scales])

    def _weights(self, sample_weight: Any, n: int) -> dict[str, np.ndarray]:
        if self.weighting not in _WEIGHTINGS:
            raise InputError(f"weighting={self.weighting!r}: give one of {', '.join(_WEIGHTINGS)}.")
        if sample_weight is None:
            return {}
        weights = np.asarray(sample_weight, dtype=float)
        weights = np.full(n, weights) if weights.ndim == 0 else weights
        check_non_negative(weights, "sample_weight")
        if not np.isfinite(weights).all() or not weights.any():
            raise InputError("sample_weight must be finite, with at least one non-zero weight.")
        if self.weighting == "counts" or (self.weighting == "auto" and not (weights % 1).any()):
            return {"counts": weights}
        return {"weights": weights / weights[weights > 0].mean()}

    def _design(self, X: Any, y: np.ndarray, **weights: np.ndarray) -> Design:
        """Constant columns and weights of 0 are everyday events in folds: they are only noted."""
        with warnings.catch_warnings(action="ignore", category=BayesregWarning):
            return Design.from_arrays(
                X, y, intercept=self.fit_intercept, standardize=self.standardize, **weights
            )

    def _fit_one(self, design: Design, prior: Prior, family: Gaussian) -> Fit:
        """`fit` refuses data that leave no noise to learn from. In a search, one must go on."""
        if _collapses(design, prior, family):
            design = self._without_repeats(design)
        if _collapses(design, prior, family):
            sigma_eps = _NOISE_FLOOR * float(design.y.std() or abs(design.y[0]) or 1)
            family = Gaussian(sigma_eps)
            warn(
                f"The columns reproduce y with no noise, so σε is held at {sigma_eps:.3g}. Check "
                "for a column derived from y, or give σε with family=Gaussian(sigma_eps=...)."
            )
        return fit(design, prior=prior, family=family, seed=0)

    def _without_repeats(self, design: Design) -> Design:
        """Identical rows become one row of greater precision, so that they cannot imply σε = 0."""
        mixed = (design.basis * np.random.default_rng(0).random(design.p)).sum(axis=1)
        _, first, group = np.unique(mixed + 1j * design.y, return_index=True, return_inverse=True)
        if len(first) == design.n:
            return design
        X = design.basis[first] if design.table is None else design.table.iloc[first]
        return self._design(X, design.y[first], weights=np.bincount(group, design.weights))


def _collapses(design: Design, prior: Prior, family: Gaussian) -> bool:
    spectrum = decompose(design).spectrum
    exact = spectrum.rss0 == 0 and (spectrum.r < spectrum.m or not spectrum.z.any())
    return exact and not ScaleModel.of(spectrum, prior, family).finite()


def _posterior_means(result: Fit) -> np.ndarray:
    assert isinstance(posterior := result.posterior, ExactPosterior)
    return posterior.mixture.mean(posterior.decomposition.coefficients)


def _predictive_sd(result: Fit, X: Any) -> np.ndarray:
    """As `Fit.predict` gives it, without the search for intervals."""
    assert isinstance(posterior := result.posterior, ExactPosterior)
    if not posterior.model.finite(lambda dt, dw: 2 * dt):
        return np.full(X.shape[0], np.inf)
    mixture, parts = posterior.mixture, []
    for rows in result.design.new_rows(X):
        f = posterior.decomposition.at(rows.basis)
        parts.append(mixture.describe(f, mixture, [], np.ones(len(f.level)))[1])
    return np.concatenate(parts)
