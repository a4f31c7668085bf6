"""A regressor and a classifier for scikit-learn."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.design import Design
from bayesreg.design.limits import MAX_CELLS, MAX_REPEATED_ROWS, check_directions
from bayesreg.errors import InputError, quietly
from bayesreg.families import Binomial, Gaussian
from bayesreg.model.model import Model
from bayesreg.priors import Flat, Prior, Ridge
from bayesreg.workflow.exact_models import exact_model
from bayesreg.workflow.outputs import Outputs

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "bayesreg.estimators needs scikit-learn. In a clone of bayesreg, run: "
        "pip install '.[sklearn]'"
    ) from error

_WEIGHTINGS = ("auto", "counts", "precisions")


class _Estimator(BaseEstimator):
    fit_intercept: bool
    standardize: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _design(self, X: Any, y: Any, index: Any, sample_weight: Any, weighting: str) -> Design:
        """Constant columns and weights of 0 are everyday events in folds: they are only noted."""
        weights = _weights(sample_weight, X, weighting)
        names = getattr(self, "feature_names_in_", None)
        if names is not None and isinstance(X, np.ndarray) and "Intercept" not in names:
            X = pd.DataFrame(X, index, names, copy=False)
        with quietly():
            design = Design.from_arrays(
                X, y, intercept=self.fit_intercept, standardize=self.standardize, **weights
            )
        if weights.keys() == {"counts", "weights"}:
            return replace(design, size=float(weights["counts"] @ weights["weights"]))
        return design


def _lazy(read: Callable[[Outputs], Any]) -> Any:
    """A fitted attribute that is computed only if it is asked for."""

    def attribute(estimator: BayesianRidgeRegressor) -> Any:
        check_is_fitted(estimator, "coef_")
        return read(estimator._outputs)

    return property(attribute)


class BayesianRidgeRegressor(MultiOutputMixin, RegressorMixin, _Estimator):
    """Ridge regression that averages over the penalty, so that there is nothing to tune.

    Parameters
    ----------
    prior : `priors.Ridge` or `priors.Flat`, default=None
        As for `bayesreg.fit`. `priors.Ridge(penalty=2)` fixes scikit-learn's `alpha` at 2.
    family : `families.Gaussian`, default=None
        Sets the noise SD, or its prior.
    fit_intercept : bool, default=True
        Whether to fit an unpenalised intercept.
    standardize : bool, default=True
        Whether the prior acts on columns scaled to SD 1. `coef_` is in X's own units either way.
    weighting : {"auto", "counts", "precisions"}, default="auto"
        What `sample_weight` means. A count of 2 repeats a row, as in scikit-learn, and one of 2.5
        lies between two and three repeats. "auto" takes counts, but scales up weights that add up
        to less than their effective sample size, (Σw)²/Σw². Precisions are inverse noise
        variances, relative to their mean.

    Attributes
    ----------
    coef_, coef_sd_ : ndarray of shape (n_features,)
        Posterior means and SDs of the weights.
    intercept_, sigma_eps_, df_ : float
        Posterior means of the intercept, the noise SD and the effective number of parameters.
    penalty_ : float
        Posterior median of the penalty.
    fit_ : `bayesreg.Fit`
        For intervals, LOO, draws and reports. It holds the training data.

    With a 2-D y each output has its own posterior: `fit_` is a list, and the others gain a
    first dimension.
    """

    fit_ = _lazy(lambda outputs: outputs.fits if outputs.listed else outputs.fits[0])
    coef_sd_ = _lazy(lambda outputs: outputs.coefficient_sds)
    penalty_ = _lazy(lambda outputs: outputs.scalars["penalty"])
    sigma_eps_ = _lazy(lambda outputs: outputs.scalars["sigma_eps"])
    df_ = _lazy(lambda outputs: outputs.scalars["df"])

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
        index = X.index if isinstance(X, pd.DataFrame) else None
        X, y = validate_data(
            self, X, y, accept_sparse="csr", y_numeric=True, multi_output=True, ensure_min_samples=2
        )
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y, dtype=float)
        design = self._design(X, y, index, sample_weight, self.weighting)
        self._outputs = Outputs(design, prior, family, listed=y.ndim == 2)
        means = self._outputs.coefficient_means()
        self.coef_ = means[..., int(design.intercept) :]
        self.intercept_ = means[..., 0] * design.intercept
        return self

    def predict(self, X: Any, return_std: bool = False, *, interval: float | None = None) -> Any:
        """Posterior predictive means, or a tuple of them and what else is asked for.

        `return_std` adds the SDs of new observations, noise included. `interval=0.95` adds the
        lower and upper ends of their equal-tailed intervals.
        """
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        outputs, results = self._outputs, [X @ self.coef_.T + self.intercept_]
        if return_std:
            results.append(outputs.predictive_sds(X).T)
        if interval is not None:
            if not isinstance(interval, float) or not 0 < interval < 1:
                raise InputError(f"interval={interval!r}: give a probability, such as 0.95.")
            tables = [each.predict(X, prob=interval) for each in outputs.fits]
            results += [outputs.shaped([t[end] for t in tables]).T for end in ("lower", "upper")]
        return tuple(results) if len(results) > 1 else results[0]


class BayesianLogisticClassifier(ClassifierMixin, _Estimator):
    """Logistic regression that averages over the penalty, so that there is nothing to tune.

    It uses a Gaussian approximation of the posterior, with no draws, so it is fast and repeatable
    even on separable data. With over two classes, each pair is fitted, as by `SVC`.

    Parameters
    ----------
    prior : `priors.Ridge` or `priors.Flat`, default=None
        As for `bayesreg.fit`. `priors.Ridge(penalty=2)` fixes scikit-learn's `C` at 1/2.
    fit_intercept, standardize : bool, default=True
        As for `BayesianRidgeRegressor`, whose `weighting="auto"` applies to `sample_weight`.

    Attributes
    ----------
    coef_, coef_sd_ : ndarray of shape (n_pairs, n_features)
        Posterior means and SDs of the weights, as log odds of the later class of each pair. The
        pairs are (0, 1), (0, 2), ..., (1, 2), ..., so two classes give one row.
    intercept_ : ndarray of shape (n_pairs,)
    classes_ : ndarray of shape (n_classes,)
    """

    def __init__(
        self, *, prior: Prior | None = None, fit_intercept: bool = True, standardize: bool = True
    ) -> None:
        self.prior = prior
        self.fit_intercept = fit_intercept
        self.standardize = standardize

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the posterior. Rows of weight 0 are left out."""
        from bayesreg.engines.laplace.moments import posterior_moments

        if not isinstance(prior := self.prior or Ridge(), Ridge | Flat):
            raise InputError(f"prior={prior!r}: give Ridge or Flat. For others, use br.fit.")
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        labels, codes = np.unique(y, return_inverse=True)
        design = self._design(X, codes, None, sample_weight, "auto")
        present = np.unique(design.y).astype(int)
        if len(present) < 2:
            raise InputError(f"y has only one class, {labels[present[0]]}. Add rows of another.")
        check_directions(design.p, design.p)
        self.classes_, self._posteriors = labels[present], []
        for pair in combinations(present, 2):
            # A row of weight w is w trials with one outcome.
            own = design.with_response((design.y == pair[1]) / design.rows.variances)
            model = Model(own, prior.resolved(own, Binomial()), Binomial())
            others = np.flatnonzero(~np.isin(design.y, pair))
            self._posteriors.append(
                posterior_moments(model.without(others) if len(others) else model)
            )
        self._model = replace(model)  # without the matrix that it has cached
        means, roots = map(np.array, zip(*self._posteriors, strict=True))
        means, first = model.mean.coefficients(means).T, int(design.intercept)
        self.coef_, self.intercept_ = means[:, first:], means[:, 0] * first
        self.coef_sd_ = np.linalg.norm(model.mean.coefficients(roots), axis=-1).T[:, first:]
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """A class's probability is 1/(1 + Σ the odds of each other against it), normalised."""
        check_is_fitted(self)
        X, parts = validate_data(self, X, accept_sparse="csr", reset=False), []
        with quietly():
            for rows in self._model.design.new_rows(X):
                columns = self._model.mean.matrix(rows).dense
                parts.append([_log_odds(columns, *each) for each in self._posteriors])
        count, odds = len(self.classes_), np.hstack(parts)
        logs = np.zeros((count, X.shape[0]))
        for (i, j), own in zip(combinations(range(count), 2), odds, strict=True):
            logs[[i, j]] = np.logaddexp(logs[[i, j]], [own, -own])
        return special.log_softmax(-logs.T, axis=1)

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second class, or with over two classes the log probabilities."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict_proba(self, X: Any) -> np.ndarray:
        """Averaged over the posterior, so they are less extreme where the data say little."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _log_odds(columns: np.ndarray, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Of the probability's mean, by Gauss's rule, for coefficients of covariance rootᵀ·root."""
    from bayesreg.engines.laplace.expansion import hermite_rule

    nodes, weights = hermite_rule(40)
    center, sd = columns @ mean, np.linalg.norm(columns @ root.T, axis=1)
    rarer = special.expit(np.outer(sd, nodes) - np.abs(center)[:, None]) @ weights
    return -np.sign(center) * special.logit(np.maximum(rarer, 1e-300))


def _weights(sample_weight: Any, X: Any, weighting: str) -> dict[str, np.ndarray]:
    if weighting not in _WEIGHTINGS:
        raise InputError(f"weighting={weighting!r}: give one of {', '.join(_WEIGHTINGS)}.")
    if sample_weight is None:
        return {}
    n, weights = X.shape[0], np.asarray(sample_weight, dtype=float)
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape != (n,):
        raise InputError(
            f"sample_weight has shape {weights.shape}. Give one for each of {n:,} rows."
        )
    check_non_negative(weights, "sample_weight")
    if not np.isfinite(weights).all() or not weights.any():
        raise InputError("sample_weight must be finite, with at least one non-zero weight.")
    if weighting == "precisions":
        return {"weights": weights / weights[weights > 0].mean()}
    if weighting == "auto":
        weights = weights * max(1, weights.sum() / (weights @ weights))
    most = min(MAX_REPEATED_ROWS, MAX_CELLS * n // max(X.size, 1))
    if weights.sum() > most:
        raise InputError(
            f"As counts, sample_weight must add up to at most {most:,}, not "
            f'{weights.sum():,.10g}. Scale it down, or for regression use weighting="precisions".'
        )
    counts = np.maximum(weights.round(), weights > 0)
    if (counts == weights).all():
        return {"counts": counts}
    return {"counts": counts, "weights": weights / np.maximum(counts, 1)}
