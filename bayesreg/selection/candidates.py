"""The candidates of a cross-validation: each design, with the way to fit it in every fold."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.design.columns import quoted, show
from bayesreg.design.design import Design
from bayesreg.errors import InputError
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.linear.conventions import checked_penalties
from bayesreg.linear.selection import RULES
from bayesreg.results.fit import Fit
from bayesreg.selection.arguments import blaming, design_of, settings_of
from bayesreg.selection.specifications import BayesSpecification, RidgeSpecification, Specification


@dataclass(frozen=True, eq=False)
class Candidate:
    """One model, or one for each of several penalties. `given` is the fit, if it came as one."""

    design: Design
    specification: Specification
    names: tuple[str, ...]
    given: Fit | RidgeFit | None

    def fit(self, name: str, rows: np.ndarray) -> Fit | RidgeFit:
        """One of the models, fitted to these rows alone."""
        if len(rows) < self.design.n:
            return self.specification.fit(self.design.subset(rows), self.names.index(name))
        return self.given or self.specification.fit(self.design, self.names.index(name))


def candidates_of(
    models: Mapping[str, Any], *, penalty: Any, model: Any, seed: int, progress: bool, **given: Any
) -> dict[str, Candidate]:
    """`models` are designs and fits, and `given` holds `prior`, `family` and `engine`."""
    designs = {name: design_of(name, each) for name, each in models.items()}
    unfitted = [name for name, each in models.items() if isinstance(each, Design)]
    custom = [name for name, each in models.items() if isinstance(each, Fit) and each.prior is None]
    settings = settings_of(unfitted, penalty=penalty, **given)
    code = settings_of(unfitted + custom, model=model)
    if custom and len(code) > 1 and not isinstance(model, Mapping | None):
        raise InputError(
            f"It is unclear which of {quoted(code)} model= belongs to. Give a dict, from the name "
            "of each model of your own to its code."
        )
    candidates = {}
    for name, each in models.items():
        own = settings.get(name, {}) | code.get(name, {})
        with blaming(show(name)):
            specification = _specification(each, own, seed=seed, progress=progress)
        fitted = None if name in unfitted else each
        candidates[name] = Candidate(
            designs[name], specification, _names(name, specification, len(models)), fitted
        )
    return candidates


def discrete_candidates(candidates: Mapping[str, Candidate]) -> dict[str, bool]:
    """Whether each gives probabilities. A user's model is fitted to tell only if it has a rival."""
    found = {}
    for name, candidate in candidates.items():
        specification = candidate.specification
        with blaming(show(name)):
            if isinstance(candidate.given, Fit):
                found[name] = candidate.given.posterior.discrete
            elif (known := specification.is_discrete(candidate.design)) is not None:
                found[name] = known
            elif any(other.specification != specification for other in candidates.values()):
                assert isinstance(specification, BayesSpecification)
                found[name] = specification.fit(candidate.design).posterior.discrete
    return found


def checked_rules(penalty: Any) -> tuple[float | str, ...]:
    """One or more penalties, each a number or the name of a rule."""
    single = isinstance(penalty, str | numbers.Real) or np.ndim(penalty) == 0
    found: list[float | str] = []
    for each in [penalty] if single else list(penalty) or [[]]:
        if isinstance(each, str) and each.lower() not in RULES:
            raise InputError(f"penalty={each!r}: give a number, or one of {', '.join(RULES)}.")
        is_rule = isinstance(each, str)
        found.append(each.lower() if is_rule else float(checked_penalties([each], "penalty")[0]))
    if len(set(found)) < len(found):
        raise InputError(f"penalty has {show(max(found, key=found.count))} twice. Give it once.")
    return tuple(found)


def _specification(
    each: Design | Fit | RidgeFit, settings: dict[str, Any], **running: Any
) -> Specification:
    settings = {key: value for key, value in settings.items() if value is not None}
    if isinstance(each, RidgeFit):
        return RidgeSpecification((each.rule or each.penalty,), each.known_sigma_eps)
    if isinstance(each, Fit):
        if each.prior is None and not settings:
            raise InputError("A fit does not keep your model's code. Pass it again as model=.")
        return BayesSpecification.like(each, **settings, **running)
    if "penalty" not in settings:
        return BayesSpecification(**settings, **running)
    if len(settings) > 1:
        raise InputError(
            "penalty= asks for the closed form, which has no prior, family, engine or model. "
            "Leave those out, or give prior=priors.Ridge(penalty=...) instead."
        )
    if not each.is_plain or each.response.trials is not None:
        raise InputError(
            "penalty= asks for the closed form with one penalty, which takes no smooth or group "
            "term, no noise= and no cbind(...) response. Leave it out, for a Bayesian fit."
        )
    return RidgeSpecification(checked_rules(settings["penalty"]))


def _names(name: str, specification: Specification, designs: int) -> tuple[str, ...]:
    if isinstance(specification, BayesSpecification) or len(specification.penalties) == 1:
        return (name,)
    labels = [a if isinstance(a, str) else f"{a:.4g}" for a in specification.penalties]
    if len(set(labels)) < len(labels):
        labels = list(map(str, specification.penalties))
    return tuple(f"{name}, " * (designs > 1) + f"penalty={label}" for label in labels)
