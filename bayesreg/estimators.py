"""A regressor and a classifier for scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.design import Design
from bayesreg.design.limits import MAX_CELLS, MAX_REPEATED_ROWS, check_directions
from bayesreg.design.rows import row_blocks
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines.exact.many import SCALARS, Answers, Request, scalars_of
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.errors import InputError, quietly, warn
from bayesreg.families import Binomial, Gaussian
from bayesreg.linear.decomposition import decompose
from bayesreg.model.model import Model
from bayesreg.priors import Flat, Prior, Ridge
from bayesreg.results.fit import Fit
from bayesreg.workflow.exact_models import exact_model
from bayesreg.workflow.fitting import fit
from bayesreg.workflow.many import answer_all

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
# Where the data have no noise at all, σε is held at this share of the response's spread.
_NOISE_FLOOR = 1e-8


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


def _lazy(read: Callable[[_Outputs], Any]) -> Any:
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
        self._outputs = _Outputs(design, prior, family, listed=y.ndim == 2)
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


@dataclass(frozen=True, eq=False)
class _Outputs:
    """The posteriors of a design's responses. Results have a row for each.

    Several responses are answered together. One, or one that they refuse, has its own `Fit`.
    """

    design: Design
    prior: Prior
    family: Gaussian
    listed: bool
    _own: dict[int, Fit] = field(default_factory=dict)

    def shaped(self, rows: Any) -> Any:
        return np.asarray(rows) if self.listed else np.asarray(rows)[0]

    @property
    def fits(self) -> list[Fit]:
        return [self._fit(i) for i in range(self.design.y.size // self.design.n)]

    def coefficient_means(self) -> np.ndarray:
        for caution in dict.fromkeys(self._plain.cautions.values() if self._plain else ()):
            warn(caution)
        return self._each(self._plain, lambda it: it.moments[0], _coefficient_means)

    @cached_property
    def scalars(self) -> dict[str, Any]:
        table = self._each(self._plain, lambda it: it.scalars, lambda own: scalars_of(own, 0.95))
        return dict(zip(SCALARS, table.T, strict=True))

    @cached_property
    def coefficient_sds(self) -> np.ndarray:
        sds = self._each(self._together(Request()), lambda it: it.moments[1], _coefficient_sds)
        return sds[..., int(self.design.intercept) :]

    def predictive_sds(self, X: Any) -> np.ndarray:
        new = tuple(self.design.new_rows(X)) if self.design.y.ndim == 2 else ()
        return self._each(
            self._together(Request(new)),
            lambda it: it.moments[1, :, len(self.design.coef_names) :],
            lambda own: _predictive_sds(own, X),
        )

    @cached_property
    def _plain(self) -> Answers | None:
        return self._together(Request(sd=False))

    def _together(self, request: Request) -> Answers | None:
        several = self.design.y.ndim == 2
        return answer_all(self.design, self.prior, self.family, request) if several else None

    def _each(self, answers: Answers | None, of_all: Callable, of_one: Callable) -> np.ndarray:
        """One quantity, from the `answers` where they have it and otherwise from one posterior."""
        if answers is None:
            return self.shaped([of_one(self._fit(0).posterior)])
        rows = of_all(answers).copy()
        # Where a mean does not exist, the centre of the posterior still predicts.
        for i in {*answers.refusals, *np.flatnonzero(np.isnan(answers.moments[0, :, 0])).tolist()}:
            rows[i] = of_one(self._fit(i).posterior)
        return self.shaped(rows)

    def _fit(self, i: int) -> Fit:
        if i not in self._own:
            design = self.design
            if design.y.ndim == 2:
                decompose(design)
                design = design.with_response(design.y[:, i])
            self._own[i] = _fit_anyway(design, self.prior, self.family)
        return self._own[i]


def _fit_anyway(design: Design, prior: Prior, family: Gaussian) -> Fit:
    """`fit` refuses data that leave no noise to learn from. In a search, one must go on."""
    spectrum, learned = decompose(design).spectrum, isinstance(family.sigma_eps, ScaleDistribution)
    if learned and spectrum.rss0 == 0 and spectrum.r != spectrum.m:
        design = _without_repeats(design)
        spectrum = decompose(design).spectrum
    noiseless = spectrum.rss0 == 0 and (spectrum.r < spectrum.m or not spectrum.z.any())
    if noiseless and not ScaleModel.of(spectrum, prior, family).finite():
        sigma_eps = _NOISE_FLOOR * float(design.y.std() or abs(design.y[0]) or 1)
        family = Gaussian(sigma_eps)
        warn(
            f"The columns reproduce y with no noise, so σε is held at {sigma_eps:.3g}. Check "
            "for a column derived from y, or give σε with family=Gaussian(sigma_eps=...)."
        )
    return fit(design, prior=prior, family=family, seed=0)


def _without_repeats(design: Design) -> Design:
    """Identical rows become one row of greater precision, so that they cannot imply σε = 0."""
    mixed = (design.basis * np.random.default_rng(0).random(design.p)).sum(axis=1)
    _, first, group = np.unique(mixed + 1j * design.y, return_index=True, return_inverse=True)
    if len(first) == design.n and design.size is None:
        return design
    weights = np.bincount(group, design.weights)
    return replace(design.subset(first), weights=weights / weights.mean())


def _coefficient_means(posterior: Any) -> np.ndarray:
    """By one product with the design, where a summary would take one for each direction."""
    (intercept, shrinkage), spectrum = posterior.mixture.center, posterior.model.spectrum
    w = posterior.decomposition.slopes((shrinkage * spectrum.coordinates)[:, None])[:, 0]
    return posterior.design.coefficients(np.array(spectrum.intercept + intercept), w)


def _coefficient_sds(posterior: Any) -> np.ndarray:
    blocks = posterior.decomposition.coefficient_blocks()
    return np.concatenate([posterior.moments(f)[1] for f in blocks])


def _predictive_sds(posterior: Any, X: Any) -> np.ndarray:
    parts = []
    for rows in posterior.design.new_rows(X):
        for block in row_blocks(len(rows), len(posterior.decomposition.s)):
            f = posterior.decomposition.at(rows.basis[block])
            parts.append(posterior.moments(f, np.ones(len(f)))[1])
    return np.concatenate(parts)
