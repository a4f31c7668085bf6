"""`sweep` and `vc_bound`: estimates of the error against a model's complexity."""

import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.columns import quoted, show
from bayesreg.data.design import Design
from bayesreg.errors import InputError
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.linear.bounds import vc_factor
from bayesreg.linear.closed_form import RidgeFit, ridge, ridge_path
from bayesreg.priors import Flat, Prior, Ridge
from bayesreg.results.alignment import Alignment, align
from bayesreg.results.criteria import sum_error
from bayesreg.results.evidence import evidence_table
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.results.sweeps import Sweep
from bayesreg.selection.candidates import blaming, design_of, with_designs
from bayesreg.selection.contests import checked_rules
from bayesreg.selection.recipes import quietly
from bayesreg.selection.validating import cross_validate
from bayesreg.workflow.fitting import fit

_BLANK = re.compile(r"\{(\w*)\}")


def vc_bound(
    fitted: RidgeFit | Fit, *, prob: float = 0.95, dimension: float | None = None
) -> float:
    """A bound, holding with probability `prob`, on the mean squared error at new rows.

    It is infinite if the rows are too few to say anything. `linear.bounds.vc_factor` has the
    formula and its assumptions. A Bayesian fit stands for ridge at its modal penalty.

    dimension: the VC dimension. By default `df`, which is exact for least squares, and the
        customary estimate under a penalty.
    """
    if isinstance(fitted, Fit) and isinstance(fitted.posterior, ExactPosterior):
        fitted = fitted.posterior.closed_form
    if not isinstance(fitted, RidgeFit):
        raise InputError("The VC bound needs the result of ridge(), or a fit by the exact engine.")
    if dimension is not None and not (isinstance(dimension, numbers.Real) and dimension > 0):
        raise InputError(f"dimension={dimension!r}: give a number above 0, or leave it out.")
    factor = float(vc_factor(dimension or fitted.df, fitted.design.n, checked_prob(prob)))
    return fitted.train_mse * factor if np.isfinite(factor) else np.inf


def sweep(
    models: str | Design | Callable[[Any], str | Design],
    table: Any = None,
    *,
    values: Iterable[Any] | None = None,
    penalty: Any = None,
    folds: Any = None,
    seed: int | None = None,
    **design_options: Any,
) -> Sweep:
    """Training error and every criterion, over the `values` of one setting or over penalties.

    models: with `values`, a formula with a blank, such as "y ~ poly(x, {degree})", or a function
        from a value to a formula or design. Without them, one formula or design.
    penalty: with `values`, one number (0 is least squares) or rule; by default it is learned, as
        in `fit`. Without them, the numbers to sweep; by default those of `ridge_path`.
    folds: if given, the folds of `cross_validate`, which add `cv_mse` and `elpd_cv`.
    """
    parameter, settings, given = _family(models, values)
    found, notes = with_designs(given, table, **design_options)
    designs = {name: design_of(name, model) for name, model in found.items()}
    rules: tuple[Any, ...] = (None,) if penalty is None else checked_rules(penalty)
    if values is None:
        (design,) = designs.values()
        settings = ridge_path(design)["penalty"].values.tolist() if penalty is None else list(rules)
        if len(settings) < 2 or any(isinstance(a, str) for a in settings):
            raise InputError(f"penalty={penalty!r}: give two or more numbers, or values= to sweep.")
        penalty = rules = tuple(settings)
        designs = {f"penalty={a}": design for a in settings}
    elif len(rules) > 1:
        raise InputError("A sweep varies one thing. With values=, give a single penalty.")
    else:
        rules *= len(designs)
    alignment = align(designs, dict.fromkeys(designs, False))
    if alignment.rescaled:
        raise InputError("The models of a sweep need one response. Use compare for transforms.")

    points = {}
    for (name, design), rule in zip(designs.items(), rules, strict=True):
        with blaming(show(name)), quietly():
            points[name] = _Point.of(design, rule)
    scores = _scores(points, alignment)
    notes += _notes(points, rules[0])
    if folds is not None:
        validation = cross_validate(
            given, table, folds=folds, penalty=penalty, seed=seed, **design_options
        )
        scores[["cv_mse", "elpd_cv"]] = validation.table[["mse", "elpd"]].to_numpy()
        notes += tuple(note for note in validation.notes if note not in notes)
    scores.index = pd.Index(settings, name=parameter, tupleize_cols=False)
    return Sweep(parameter, scores.drop(columns="penalty") if values is None else scores, notes)


def _family(models: Any, values: Any) -> tuple[str, list[Any], dict[str, Any]]:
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
            "function from a value to a formula or design."
        )
    (blank,) = blanks
    parameter = blank or "value"
    filled = {f"{parameter}={v}": models.replace(f"{{{blank}}}", str(v)) for v in settings}
    return parameter, settings, filled


@dataclass(frozen=True)
class _Point:
    """One model in closed form, and its posterior or else the reason why it has none."""

    closed: RidgeFit
    fit: Fit | None
    refusal: str = ""

    @classmethod
    def of(cls, design: Design, penalty: float | str | None) -> "_Point":
        if penalty is None:
            learned = fit(design, seed=0)
            assert isinstance(learned.posterior, ExactPosterior)
            return cls(learned.posterior.closed_form, learned)
        closed = ridge(design, penalty=penalty)
        # A prior needs a finite penalty, and beyond this one nothing changes.
        largest = 1e16 * float(closed.decomposition.s.max(initial=1.0)) ** 2
        prior: Prior = Ridge(penalty=min(closed.penalty, largest)) if closed.penalty else Flat()
        try:
            return cls(closed, fit(design, prior=prior, seed=0))
        except InputError as error:
            return cls(closed, None, str(error))


def _scores(points: dict[str, _Point], alignment: Alignment) -> pd.DataFrame:
    records = {}
    for name, point in points.items():
        closed = point.closed
        plain = ("df", "penalty", "train_mse", "loo_mse", "gcv", "cp")
        records[name] = {score: getattr(closed, score) for score in plain} | {
            "vc_bound": vc_bound(closed),
            "elpd_train": closed.log_likelihood,
            "elpd_aic": -closed.aic / 2,
            "elpd_aicc": -closed.aicc / 2,
        }
    scores = pd.DataFrame.from_dict(records, orient="index")
    fits = {name: point.fit for name, point in points.items() if point.fit}
    for kind in ("waic", "loo"):
        terms = np.full((len(points), len(alignment.index)), np.nan)
        for name, each in fits.items():
            terms[scores.index.get_loc(name)] = alignment.densities(name, each.criterion(kind).elpd)
        scores[f"elpd_{kind}"] = terms.sum(axis=1)
    scores["dse"] = sum_error(terms - terms[scores["elpd_loo"].fillna(-np.inf).argmax()])
    scores["bic"] = [point.closed.bic for point in points.values()]
    scores["log_evidence"] = evidence_table(fits, alignment)[0]["log_evidence"] if fits else np.nan
    # Where the columns can fit y exactly, AIC and BIC improve without bound as the penalty falls.
    spectra = [point.closed.decomposition.spectrum for point in points.values()]
    scores.loc[[each.r == each.m for each in spectra], ["elpd_aic", "bic"]] = np.nan
    return scores


def _notes(points: dict[str, _Point], rule: float | str | None) -> tuple[str, ...]:
    reasons: dict[str, list[str]] = {}
    for name, point in points.items():
        found = [point.refusal and f"There is no WAIC or LOO. {point.refusal}"]
        found += [*point.closed.notes, *(point.fit.posterior.notes if point.fit else ())]
        if point.fit:
            found.append(point.fit.criterion("loo").note)
        if (spectrum := point.closed.decomposition.spectrum).r == spectrum.m:
            found.append("AIC and BIC are left out, because the columns can fit y exactly.")
        for note in filter(None, found):
            reasons.setdefault(note, []).append(name)
    notes = [
        note if len(names) == len(points) else f"For {quoted(names)}: {note}"
        for note, names in reasons.items()
    ]
    if rule is None or isinstance(rule, str):
        fair = "cv_mse and elpd_cv" if rule else "elpd_loo, cv_mse and elpd_cv"
        notes.append(f"The penalty is learned from the data, which only {fair} allow for in full.")
    return tuple(notes)
