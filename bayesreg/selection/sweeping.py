"""`sweep` and `vc_bound`: estimates of the error against a model's complexity."""

import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.design.design import Design
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError, quietly
from bayesreg.families import Gaussian
from bayesreg.linear.closed_form import RidgeFit, default_penalties
from bayesreg.linear.decomposition import decompose, require_linear
from bayesreg.posterior import sum_error
from bayesreg.priors import Flat, Prior, Ridge
from bayesreg.progress import tracked
from bayesreg.results.alignment import Alignment
from bayesreg.results.evidence import comparable_evidence
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.results.sweeps import COLUMNS, Sweep
from bayesreg.results.verdicts import criterion_notes, gathered
from bayesreg.selection.arguments import blaming
from bayesreg.selection.candidates import checked_rules
from bayesreg.selection.splits import as_splitter
from bayesreg.selection.validating import CrossValidator
from bayesreg.workflow.fitting import as_design, fit

_BLANK = re.compile(r"\{(\w*)\}")


def vc_bound(
    fitted: RidgeFit | Fit, *, prob: float = 0.95, dimension: float | None = None
) -> float:
    """A bound, holding with probability `prob`, on the mean squared error at new rows.

    It is train_mse/(1 − √ε), where ε = (h·(log(n/h) + 1) − log((1 − prob)/4))/n and h is the VC
    dimension (Vapnik, 1998), and is infinite if ε ≥ 1. The rows must be independent and from one
    distribution, and the squared errors light-tailed. The constants, all 1, are those that
    Cherkassky and Mulier (2007) recommend for regression, not the worst case.
    A Bayesian fit stands for ridge at its modal penalty.

    dimension: the VC dimension. By default `df`, which is exact for least squares, and the
        customary estimate under a penalty.
    """
    if isinstance(fitted, Fit) and isinstance(fitted.posterior, ExactPosterior):
        fitted = fitted.posterior.closed_form
    if not isinstance(fitted, RidgeFit):
        raise InputError("The VC bound needs the result of ridge(), or a fit by the exact engine.")
    if dimension is not None and not (isinstance(dimension, numbers.Real) and dimension > 0):
        raise InputError(f"dimension={dimension!r}: give a number above 0, or leave it out.")
    n = fitted.design.n
    h = np.clip(dimension or fitted.df, 1e-300, n)
    epsilon = (h * (np.log(n) - np.log(h) + 1) - np.log((1 - checked_prob(prob)) / 4)) / n
    return float(fitted.train_mse / (1 - np.sqrt(epsilon))) if epsilon < 1 else np.inf


def sweep(
    models: str | Design | Callable[[Any], Any],
    table: Any = None,
    *,
    values: Iterable[Any] | None = None,
    penalty: Any = None,
    folds: Any = None,
    seed: int | None = None,
    **options: Any,
) -> Sweep:
    """Training error and every criterion, over the `values` of one setting or over penalties.

    models: with `values`, a formula with a blank, such as "y ~ poly(x, {degree})", or a function
        from a value to a formula, design or fit. Without them, one formula or design.
    penalty: with `values`, one number (0 is least squares) or rule; by default it is learned, as
        in `fit`. Without them, the numbers to sweep; by default those of `ridge_path`.
    folds: if given, the folds of `cross_validate`, which add `cv_mse` and `elpd_cv`.
    options: with `values`, those of `fit`. Without them, those of `Design.from_formula`.
    """
    splitter = None if folds is None else as_splitter(folds)
    parameter, settings, given = _models(models, values)
    if values is None:
        penalty = settings = _penalties(models, table, penalty, options)
    elif penalty is not None and len(checked_rules(penalty)) > 1:
        raise InputError("A sweep varies one thing. With values=, give a single penalty.")
    validator = CrossValidator.of(given, table, penalty=penalty, seed=seed, **options)
    if validator.alignment.rescaled:
        raise InputError("The models of a sweep need one response. Use compare for transforms.")

    keys = {name: key for key, each in validator.candidates.items() for name in each.names}
    swept = {}
    for name in tracked(keys, "Model"):
        with blaming(show(name)), quietly():
            swept[name] = _SweptModel.of(validator.fit(name, validator.rows))
    scores, gaps = _scores(swept, validator.alignment.renamed(keys))
    notes = [
        *validator.notes,
        *gathered({name: each.notes for name, each in swept.items()}),
        *gaps,
    ]
    if any(each.learned for each in swept.values()):
        notes.append(
            "The penalty is learned from the data, which flatters loo_mse, gcv, cp and AIC. "
            "Cross-validation allows for that, and so does elpd_loo unless a rule chose it."
        )
    if splitter is not None:
        validation = validator.warned(validator.validate(splitter, validator.rows))
        scores[["cv_mse", "elpd_cv"]] = validation.table[["mse", "elpd"]].to_numpy()
        notes += validation.notes
    scores.index = pd.Index(settings, name=parameter, tupleize_cols=False)
    scores = scores.drop(columns="penalty") if values is None else scores
    return Sweep(parameter, scores.filter(COLUMNS), tuple(dict.fromkeys(notes)))


def _penalties(design: Any, table: Any, penalty: Any, options: dict[str, Any]) -> list[Any]:
    if options.keys() & {"prior", "family", "engine", "model"} or isinstance(
        design, Fit | RidgeFit
    ):
        raise InputError(
            "Without values=, a sweep is over the penalty of Gaussian ridge, on a formula or a "
            "design. For another model, give values= and a function from a value to its fit."
        )
    if penalty is None:
        with quietly():
            design = as_design(design, table, **options)
        require_linear(design, "A sweep over penalties")
        if not (spectrum := decompose(design).spectrum).r:
            raise InputError("The model has no column that a penalty could shrink. Add one.")
        return default_penalties(spectrum).tolist()
    if len(found := checked_rules(penalty)) < 2 or any(isinstance(a, str) for a in found):
        raise InputError(f"penalty={penalty!r}: give two or more numbers, or values= to sweep.")
    return list(found)


def _models(models: Any, values: Any) -> tuple[str, list[Any], dict[str, Any]]:
    """What varies, its values, and the models by name."""
    if values is None:
        if callable(models) or (isinstance(models, str) and _BLANK.search(models)):
            raise InputError("Give the values to fill in, as in values=range(1, 10).")
        return "penalty", [], {"the model": models}
    settings = list(values) if isinstance(values, Iterable) else []
    if len(set(map(str, settings))) < max(len(settings), 2):
        raise InputError(f"values={show(values)}: give two or more, all different.")
    if callable(models):
        return "value", settings, {f"value={value}": models(value) for value in settings}
    blanks = set(_BLANK.findall(models)) if isinstance(models, str) else set()
    if len(blanks) != 1:
        raise InputError(
            'With values=, give a formula with one blank, such as "y ~ poly(x, {degree})", or a '
            "function from a value to a formula, design or fit."
        )
    (blank,) = blanks
    parameter = blank or "value"
    filled = {f"{parameter}={v}": models.replace(f"{{{blank}}}", str(v)) for v in settings}
    return parameter, settings, filled


@dataclass(frozen=True)
class _SweptModel:
    """One model: in closed form if it has one, and its posterior or the reason why it has none."""

    closed: RidgeFit | None
    fit: Fit | None
    learned: bool
    refusal: str = ""

    @classmethod
    def of(cls, fitted: Fit | RidgeFit) -> "_SweptModel":
        if isinstance(fitted, Fit):
            if not isinstance(exact := fitted.posterior, ExactPosterior):
                return cls(None, fitted, False)
            return cls(exact.closed_form, fitted, exact.model.fixed_ratio is None)
        # A prior needs a finite penalty, and beyond this one nothing changes.
        largest = 1e16 * float(fitted.decomposition.s.max(initial=1.0)) ** 2
        prior: Prior = Ridge(penalty=min(fitted.penalty, largest)) if fitted.penalty else Flat()
        sigma, learned = fitted.known_sigma_eps, fitted.rule is not None
        family = Gaussian() if sigma is None else Gaussian(sigma)
        try:
            return cls(fitted, fit(fitted.design, prior=prior, family=family), learned)
        except InputError as error:
            return cls(fitted, None, learned, f"There is no WAIC or LOO. {error}")

    @property
    def interpolates(self) -> bool:
        """Whether the columns can fit y exactly, so that AIC and BIC have no minimum."""
        closed = self.closed
        return closed is not None and len(closed.decomposition.s) == closed.decomposition.m

    @property
    def scores(self) -> dict[str, float]:
        """Those that need no other model beside them."""
        if (closed := self.closed) is not None:
            # Least squares that fits every row has no one prediction of a row that is left out.
            predicts = closed.penalty > 0 or not self.interpolates
            plain = ("df", "penalty", "train_mse", "cp", *("loo_mse", "gcv") * predicts)
            return {score: getattr(closed, score) for score in plain} | {
                "vc_bound": vc_bound(closed),
                "elpd_train": closed.log_likelihood,
                "elpd_aic": np.nan if self.interpolates else -closed.aic / 2,
                "elpd_aicc": -closed.aicc / 2,
                "bic": np.nan if self.interpolates else closed.bic,
            }
        assert self.fit is not None
        fitted, design = self.fit, self.fit.design
        mean = fitted.posterior.predictive_mean(design.held_out(design, slice(None)))
        weights = 1 if design.weights is None or design.response.trials else design.weights
        return {
            "df": fitted.plug_in.df,
            "train_mse": np.mean(weights * (design.y - mean) ** 2),
            "elpd_train": fitted.plug_in.log_likelihood.sum(),
            "bic": fitted.bic,
            **{f"elpd_{kind}": fitted.criterion(kind).elpd.sum() for kind in ("aic", "aicc")},
        }

    @property
    def notes(self) -> list[str]:
        found = [self.refusal, *(self.closed.notes if self.closed else ())]
        if self.fit:
            found += criterion_notes(self.fit, ("loo", "waic"))
        exact = "AIC and BIC are left out, because the columns can fit y exactly."
        return [*found, exact] if self.interpolates else found


def _scores(swept: dict[str, _SweptModel], alignment: Alignment) -> tuple[pd.DataFrame, list[str]]:
    """The table, and notes on the gaps in its evidence."""
    scores = pd.DataFrame([each.scores for each in swept.values()], list(swept))
    fits = {name: each.fit for name, each in swept.items() if each.fit}
    for kind in ("waic", "loo"):
        terms = np.full((len(swept), len(alignment.index)), np.nan)
        for name, each in fits.items():
            terms[scores.index.get_loc(name)] = alignment.densities(name, each.criterion(kind).elpd)
        scores[f"elpd_{kind}"] = terms.sum(axis=1)
    scores["dse"] = sum_error(terms - terms[scores["elpd_loo"].fillna(-np.inf).argmax()])
    scores["log_evidence"], notes = comparable_evidence(fits, alignment)
    return scores, notes
