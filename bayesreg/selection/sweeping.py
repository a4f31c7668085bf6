"""`sweep` and `vc_bound`: estimates of the error against a model's complexity."""

import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.design.design import Design, as_design
from bayesreg.display import Displayed, Part
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError, quietly
from bayesreg.families import Gaussian
from bayesreg.linear.closed_form import RidgeFit, default_penalties
from bayesreg.linear.decomposing import decompose
from bayesreg.linear.decomposition import require_linear
from bayesreg.priors import Flat, Prior, Ridge
from bayesreg.progress import tracked
from bayesreg.results.alignment import align, comparable_evidence
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.results.verdicts import criterion_notes, highest, merged_notes, paired_sums
from bayesreg.selection.candidates import Candidate, checked_rules, on_shared_rows
from bayesreg.selection.splits import as_splitter
from bayesreg.selection.validating import CrossValidator
from bayesreg.workflow.fitting import fit

ERRORS = ("loo_mse", "gcv", "cp", "vc_bound", "cv_mse")
DENSITIES = ("elpd_aic", "elpd_aicc", "elpd_waic", "elpd_loo", "elpd_cv")
_ERROR_COLUMNS = ("df", "penalty", "train_mse", *ERRORS)
_DENSITY_COLUMNS = ("elpd_train", *DENSITIES, "dse", "bic", "log_evidence")
COLUMNS = (*_ERROR_COLUMNS, *_DENSITY_COLUMNS)
_BLANK = re.compile(r"\{(\w*)\}")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayed):
    """Made by `sweep`. `table` is indexed by the values of `parameter`; NaN means undefined.

    df, penalty: those of the ridge estimate, which the squared errors, AIC and BIC describe.
        A sampled model has no `penalty`, and of the squared errors only `train_mse` and `cv_mse`.
    train_mse, loo_mse, gcv, cp, vc_bound, cv_mse: squared errors, lower being better.
    elpd_train, elpd_aic, elpd_aicc, elpd_waic, elpd_loo, elpd_cv: log densities, higher better.
    dse: the paired error of `elpd_loo`'s difference from its best.
    bic, log_evidence: as in `Comparison.evidence`.
    """

    parameter: str
    table: pd.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def winners(self) -> dict[str, Any]:
        """The value that each criterion chooses, if it is defined anywhere."""
        scores = self.table.filter([*ERRORS, *DENSITIES, "bic", "log_evidence"]).items()
        return highest({str(k): -it if k in (*ERRORS, "bic") else it for k, it in scores})

    @property
    def errors(self) -> pd.DataFrame:
        """The size of each model and its squared errors, without those that no model has."""
        return self.table.filter(_ERROR_COLUMNS).dropna(axis=1, how="all")

    @property
    def densities(self) -> pd.DataFrame:
        """The rest of `table`, likewise."""
        return self.table.filter(_DENSITY_COLUMNS).dropna(axis=1, how="all")

    @property
    def verdict(self) -> str:
        """Which value each criterion chooses."""
        choices: dict[str, list[str]] = {}
        for name, value in self.winners.items():
            choices.setdefault(setting(value), []).append(name)
        ranked = sorted(choices.items(), key=lambda choice: -len(choice[1]))
        listed = "; ".join(f"{value} by {', '.join(names)}" for value, names in ranked)
        return f"The best {self.parameter} is {listed or 'undefined'}."

    def _parts(self) -> list[Part]:
        return [
            f"A sweep over {len(self.table)} models. {self.verdict}",
            "Squared errors (lower is better):",
            self.errors.rename(index=setting),
            "Log predictive densities (higher is better), then BIC and the evidence:",
            self.densities.round(2).rename(index=setting),
            *self.notes,
        ]


def setting(value: Any) -> str:
    """One of a sweep's values, for reading."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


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
    if values is None:
        parameter, given = "penalty", {"the model": models}
        settings = penalty = _penalties(models, table, penalty, options)
    else:
        settings = list(values) if isinstance(values, Iterable) else []
        if len(set(map(str, settings))) < max(len(settings), 2):
            raise InputError(f"values={show(values)}: give two or more, all different.")
        if penalty is not None and len(checked_rules(penalty)) > 1:
            raise InputError("A sweep varies one thing. With values=, give a single penalty.")
        parameter, given = _filled_in(models, settings)
    validator = CrossValidator(given, table, penalty=penalty, seed=seed, **options)
    if validator.alignment.rescaled:
        raise InputError("The models of a sweep need one response. Use compare for transforms.")
    with quietly():
        candidates = on_shared_rows(validator.candidates, validator.alignment)
        scores, notes = _scores(candidates)
    if splitter is not None:
        used = next(iter(candidates.values())).design.positions
        rows = np.flatnonzero(np.isin(validator.locator.design.positions, used))
        validation = validator.validate(splitter, rows)
        scores[["cv_mse", "elpd_cv"]] = validation.table[["mse", "elpd"]].to_numpy()
        notes += validation.notes
    scores.index = pd.Index(settings, name=parameter, tupleize_cols=False)
    scores = scores.drop(columns="penalty") if values is None else scores
    notes = [*validator.notes, *notes]
    return Sweep(parameter, scores.filter(COLUMNS), tuple(dict.fromkeys(notes)))


def _penalties(design: Any, table: Any, penalty: Any, options: dict[str, Any]) -> list[Any]:
    if callable(design) or (isinstance(design, str) and _BLANK.search(design)):
        raise InputError("Give the values to fill in, as in values=range(1, 10).")
    bayesian = options.keys() & {"prior", "family", "engine", "model"}
    if bayesian or isinstance(design, Fit | RidgeFit):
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
    return found


def _filled_in(models: Any, values: list[Any]) -> tuple[str, dict[str, Any]]:
    """What varies, and the model at each value by name."""
    if callable(models):
        return "value", {f"value={value}": models(value) for value in values}
    blanks = set(_BLANK.findall(models)) if isinstance(models, str) else set()
    if len(blanks) != 1:
        raise InputError(
            'With values=, give a formula with one blank, such as "y ~ poly(x, {degree})", or a '
            "function from a value to a formula, design or fit."
        )
    (blank,) = blanks
    name = blank or "value"
    return name, {f"{name}={v}": models.replace(f"{{{blank}}}", str(v)) for v in values}


def _scores(candidates: dict[str, Candidate]) -> tuple[pd.DataFrame, list[str]]:
    """The table without cross-validation, and its notes."""
    rows, fits, own, learned = {}, {}, {}, False
    for name in tracked(candidates, "Model"):
        if isinstance(fitted := candidates[name].fitted, RidgeFit):
            rows[name], own[name] = _ridge_scores(fitted)
            learned |= fitted.rule is not None
            try:
                fitted = _posterior_at(fitted)
            except InputError as error:
                own[name].insert(0, f"There is no WAIC or LOO. {error}")
                continue
        elif isinstance(exact := fitted.posterior, ExactPosterior) and not exact.prior.intercept:
            rows[name], own[name] = _ridge_scores(exact.closed_form)
            learned |= exact.model.fixed_ratio is None
        else:
            rows[name], own[name] = _sampled_scores(fitted), []
        fits[name] = fitted
        own[name] += criterion_notes(fitted, ("loo", "waic"))

    scores = pd.DataFrame(list(rows.values()), list(rows))
    alignment = align({name: it.fitted.design for name, it in candidates.items()})
    for kind in ("waic", "loo"):
        terms = np.full((len(scores), len(alignment.index)), np.nan)
        for name, each in fits.items():
            terms[scores.index.get_loc(name)] = alignment.densities(name, each.criterion(kind).elpd)
        sums = paired_sums(terms)
        scores[f"elpd_{kind}"] = sums["elpd"]
    scores["dse"] = sums["dse"]
    scores["log_evidence"], notes = comparable_evidence(fits, alignment)
    if learned:
        notes.append(
            "The penalty is learned from the data, which flatters loo_mse, gcv, cp and AIC. "
            "Cross-validation allows for that, and so does elpd_loo unless a rule chose it."
        )
    return scores, merged_notes(own) + notes


def _posterior_at(closed: RidgeFit) -> Fit:
    """The Bayesian fit at the same penalty."""
    # A prior needs a finite penalty, and beyond this one nothing changes.
    largest = 1e16 * float(closed.decomposition.s.max(initial=1.0)) ** 2
    prior: Prior = Ridge(penalty=min(closed.penalty, largest)) if closed.penalty else Flat()
    sigma = closed.known_sigma_eps
    return fit(closed.design, prior=prior, family=Gaussian() if sigma is None else Gaussian(sigma))


def _ridge_scores(closed: RidgeFit) -> tuple[dict[str, float], list[str]]:
    """The scores that need no posterior, and notes on them."""
    plain = ("df", "penalty", "train_mse", "loo_mse", "gcv", "cp", "bic")
    scores = {name: getattr(closed, name) for name in plain}
    scores |= {"vc_bound": vc_bound(closed), "elpd_train": closed.log_likelihood}
    scores |= {"elpd_aic": -closed.aic / 2, "elpd_aicc": -closed.aicc / 2}
    notes = list(closed.notes)
    if len(closed.decomposition.s) == closed.decomposition.m:
        notes.append("AIC and BIC are left out, because the columns can fit y exactly.")
        scores["elpd_aic"] = scores["bic"] = np.nan
        if not closed.penalty:  # Least squares then has no one prediction of a left-out row.
            del scores["loo_mse"], scores["gcv"]
    return scores, notes


def _sampled_scores(fitted: Fit) -> dict[str, float]:
    design = fitted.design
    mean = fitted.posterior.predictive_mean(design.held_out(design, slice(None)))
    weights = 1 if design.weights is None or design.response.trials else design.weights
    return {
        "df": fitted.plug_in.df,
        "train_mse": np.mean(weights * (design.y - mean) ** 2),
        "elpd_train": fitted.plug_in.log_likelihood.sum(),
        "bic": fitted.bic,
        **{f"elpd_{kind}": fitted.criterion(kind).elpd.sum() for kind in ("aic", "aicc")},
    }
