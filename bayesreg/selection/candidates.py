"""The models that a user lists: their names, their designs on common rows, and how to fit them."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.design.assembly import complete_rows
from bayesreg.design.columns import Columns, as_table, is_frame, quoted, show
from bayesreg.design.design import Design
from bayesreg.design.samples import describe_missing, row_values
from bayesreg.errors import InputError, warn
from bayesreg.families import Gaussian
from bayesreg.linear.closed_form import RidgeFit, ridge
from bayesreg.linear.conventions import checked_penalties
from bayesreg.linear.selection import RULES
from bayesreg.model.model import describe_model
from bayesreg.priors import Prior
from bayesreg.results.alignment import Alignment
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import fit, fittable

_FIT_OPTIONS = ("prior", "family", "engine", "model")
_DESIGN_OPTIONS = list(inspect.signature(Design.from_formula).parameters)[2:]
_MISPLACED = {
    "groups": "Give it to the folds, as in folds=KFold(5, groups=...).",
    "time": "Give it to the folds, as in folds=ForwardInTime(5, time=...).",
    "repeats": "Give it to the folds, as in folds=KFold(10, repeats=...).",
}
_EXAMPLE = (
    'Give formulas, designs or fits, in a list such as ["y ~ x", "y ~ x + z"] or a dict such as '
    '{"small": fit_a, "full": fit_b}.'
)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A design, and the `settings` with which `fit` fits it, or `ridge` if they have a penalty.

    source: the name of the user's model. A list of penalties makes several candidates of one.
    given: the user's fit, if the model came as one.
    """

    source: str
    design: Design
    settings: dict[str, Any]
    given: Fit | RidgeFit | None = None

    def fit(self, design: Design) -> Any:
        """A `Fit` or `RidgeFit` of some of the design's rows or terms."""
        return (ridge if "penalty" in self.settings else fit)(design, **self.settings)

    @cached_property
    def fitted(self) -> Any:
        """The fit of the whole design."""
        with blaming(self.source):
            return self.given or self.fit(self.design)

    @property
    def prior_and_family(self) -> tuple[Any, Any] | None:
        """None unless this is a built-in Bayesian model that is still to be fitted."""
        if self.given or self.settings.keys() & {"penalty", "model"}:
            return None
        return self.settings.get("prior"), self.settings.get("family")

    @property
    def discrete(self) -> bool:
        """Whether it gives probabilities, not densities. A user's own model is fitted to tell."""
        if self.prior_and_family is None:
            return "penalty" not in self.settings and self.fitted.posterior.discrete
        with blaming(self.source):
            return describe_model(self.design, *self.prior_and_family).family.discrete


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which of several models an `InputError` came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {show(name)}: {error}") from None


def named(models: Any, least: int = 1) -> dict[str, Any]:
    """One model, a list or a dict, by name. Those without one are called by their formulas."""
    if isinstance(models, Mapping):
        found = {str(name): model for name, model in models.items()}
        if len(found) < len(models):
            raise InputError(f"Two of the names {list(models)} read the same. Rename one.")
    elif is_frame(models) or getattr(models, "ndim", 0) > 1:
        raise InputError(f"The models come first, and then the table. {_EXAMPLE}")
    else:
        found, several = {}, isinstance(models, Iterable) and not isinstance(models, str)
        for count, model in enumerate(models if several else [models], 1):
            design = getattr(model, "design", model)
            formula = model if isinstance(model, str) else getattr(design, "formula", None)
            name = " ".join(formula.split()) if formula else f"model {count}"
            found[f"{name} ({count})" if name in found else name] = model
    if len(found) < least:
        raise InputError(f"This needs {least} or more models, not {len(found)}. {_EXAMPLE}")
    return found


def candidates_of(
    models: Mapping[str, Any], table: Any, refit: bool, /, *, seed: int, **options: Any
) -> tuple[dict[str, Candidate], tuple[str, ...]]:
    """The candidates by name, and any note on rows left out.

    refit: whether they are for folds. Only then can there be penalties, or code for a given fit.
    """
    running = {"seed": seed, "progress": options.pop("progress", False)}
    keys = ("penalty", *_FIT_OPTIONS) if refit else _FIT_OPTIONS
    given = {key: options.pop(key) for key in keys if key in options}
    models, notes = _with_designs(models, table, options)
    designs = {name: _design_of(name, model) for name, model in models.items()}
    unfitted = [name for name, it in models.items() if isinstance(it, Design)]
    custom = [name for name, it in models.items() if refit and isinstance(it, Fit) and not it.prior]
    if custom and len(unfitted + custom) > 1 and not isinstance(given.get("model"), Mapping | None):
        raise InputError(
            f"It is unclear which of {quoted(unfitted + custom)} model= belongs to. Give a dict, "
            "from the name of each model of your own to its code."
        )
    settings = {
        key: _by_name(key, value, unfitted + custom if key == "model" else unfitted)
        for key, value in given.items()
    }
    candidates = {}
    for name, model in models.items():
        own = {key: values[name] for key, values in settings.items() if name in values}
        with blaming(name):
            if name in custom and not own:
                raise InputError("A fit does not keep your model's code. Pass it again as model=.")
            variants = _variants(model, own, running)
        for label, variant in variants.items():
            title = f"{name}, {label}" if len(models) > 1 else label
            candidate = Candidate(name, designs[name], variant, None if name in unfitted else model)
            candidates[title if len(variants) > 1 else name] = candidate
    return candidates, notes


def _design_of(name: str, model: Any) -> Design:
    design = model.design if isinstance(model, Fit | RidgeFit) else model
    if getattr(design, "streamed", False):
        raise InputError(
            f"{show(name)} was streamed, so it holds no rows to pair with another model's or to "
            "divide into folds. Read its criteria(), or fit it in memory."
        )
    if not isinstance(design, Design):
        raise InputError(f"{show(name)} is a {type(model).__name__}, not a model. {_EXAMPLE}")
    if design.y.ndim != 1:
        raise InputError(f"{show(name)} has {design.y.shape[1]} responses. Give it one.")
    return design


def _by_name(key: str, value: Any, names: Sequence[str]) -> dict[str, Any]:
    """A setting for the models that are given one: all of `names`, or some of them by a dict."""
    if value is not None and not names:
        raise InputError(f"The models are fitted already, so none can take {key}=.")
    values = value if isinstance(value, Mapping) else dict.fromkeys(names, value)
    if unknown := [name for name in values if str(name) not in names]:
        raise InputError(f"{key}= names {show(unknown[0])}. Only {quoted(names)} can take it.")
    return {str(name): own for name, own in values.items() if own is not None}


def _variants(model: Any, own: dict[str, Any], running: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit` or `ridge`: one set, or one for each penalty by its label."""
    if isinstance(model, RidgeFit):
        return {"": {"penalty": model.rule or model.penalty, "sigma_eps": model.known_sigma_eps}}
    if isinstance(model, Fit):
        own = own | {"prior": unresolved_prior(model), "family": model.family}
        own["engine"] = model.engine
    if "penalty" not in own:
        return {"": own | running}
    if len(own) > 1:
        raise InputError(
            "penalty= asks for the closed form, which has no prior, family, engine or model. "
            "Leave those out, or give prior=priors.Ridge(penalty=...) instead."
        )
    if not model.is_plain or model.response.trials is not None:
        raise InputError(
            "penalty= asks for the closed form with one penalty, which takes no smooth or group "
            "term, no noise= and no cbind(...) response. Leave it out, for a Bayesian fit."
        )
    penalties = checked_rules(own["penalty"])
    labels = [a if isinstance(a, str) else f"{a:.4g}" for a in penalties]
    if len(set(labels)) < len(labels):
        labels = list(map(str, penalties))
    return {f"penalty={label}": {"penalty": a} for label, a in zip(labels, penalties, strict=True)}


def unresolved_prior(fitted: Fit) -> Prior | None:
    """A fit's prior, less the defaults that it took from rows which a fold must not see."""
    prior = fitted.prior
    for name in ("sigma_w", "global_scale", "slab_scale", "term_sd"):
        if prior is not None and getattr(prior, name, None) is not None:
            unset: dict[str, Any] = {name: None}
            trial = replace(prior, **unset)
            if trial.resolved(fitted.design, fitted.family or Gaussian()) == fitted.prior:
                prior = trial
    return prior


def checked_rules(penalty: Any) -> list[float | str]:
    """One or more penalties, each a number or the name of a rule."""
    found: list[float | str] = []
    for each in np.array(penalty, dtype=object, ndmin=1).tolist() or [penalty]:
        if not isinstance(each, str):
            found.append(float(checked_penalties([each], "penalty")[0]))
        elif each.lower() in RULES:
            found.append(each.lower())
        else:
            raise InputError(f"penalty={each!r}: give a number, or one of {', '.join(RULES)}.")
    if len(set(found)) < len(found):
        raise InputError(f"penalty has {show(max(found, key=found.count))} twice. Give it once.")
    return found


def _with_designs(
    models: Mapping[str, Any], table: Any, options: dict[str, Any]
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The models with each formula made a design on the formulas' common rows, and notes."""
    for key in options.keys() - _DESIGN_OPTIONS:
        remedy = _MISPLACED.get(key, f"Formulas take {', '.join(_DESIGN_OPTIONS)}.")
        raise InputError(f"There is no option {key}= here. {remedy}")
    made, formulas = dict(models), [name for name in models if isinstance(models[name], str)]
    if not formulas:
        if unused := list(options) if table is None else ["a table", *options]:
            extra = ", ".join(unused)
            raise InputError(f"None of the models is a formula, so nothing can use {extra}.")
        return made, ()
    if table is None:
        raise InputError("Formulas need a table as the second argument.")
    table = used = as_table(table)
    noise = _by_name("noise", options.pop("noise", None), formulas)
    by_row = {k: options[k] for k in ("weights", "counts", "offset") if options.get(k) is not None}

    # A lone formula drops its own incomplete rows, and a table of numbers may have none.
    keep, numeric = np.ones(len(table), dtype=bool), all(it.kind in "biuf" for it in table.dtypes)
    if len(formulas) > 1 and (not numeric or table.isna().to_numpy().any()):
        masks = {}
        for name in formulas:
            with blaming(name):
                masks[name] = complete_rows(models[name], table, noise=noise.get(name), **by_row)
            keep &= masks[name]
        if not keep.any():
            worst = min(masks, key=lambda name: masks[name].sum())
            raise InputError(
                f"No row is complete for every formula; {show(worst)} has the most missing "
                "values. Leave out the emptiest columns."
            )
    if not keep.all():
        used = table[keep]
        for key, source in by_row.items():
            if not isinstance(source, str):
                options[key] = np.asarray(row_values(source, key, table, table.index))[keep]
    for name in formulas:
        with blaming(name):
            made[name] = Design.from_formula(models[name], used, noise=noise.get(name), **options)
    if used is table:
        return made, ()

    for name in formulas:
        made[name] = replace(
            made[name],
            positions=np.flatnonzero(keep)[made[name].positions],
            dropped=table.index[~keep].append(made[name].dropped),
            whole_table=table.copy(deep=False),
        )
    read = dict.fromkeys(column for name in formulas for column in made[name].table)
    missing = {name: int(it.sum()) for name, it in Columns(table[list(read)]).missing().items()}
    note = (
        f"All models use the same {keep.sum():,} rows: {(~keep).sum():,} of {len(keep):,} were "
        f"dropped for missing values ({describe_missing(missing)}). To keep them, fill the gaps or "
        "leave those columns out."
    )
    warn(note)
    return made, (note,)


def require_one_measure(candidates: Iterable[Candidate], alignment: Alignment) -> None:
    """Refuse probabilities beside densities, or beside probabilities of another transform."""
    examples: dict[bool, str] = {}
    for candidate in sorted(candidates, key=lambda it: "model" in it.settings):
        examples.setdefault(candidate.discrete, show(candidate.source))
        if len(examples) > 1:
            raise InputError(
                f"{examples[True]} gives probabilities of whole numbers and {examples[False]} "
                "gives densities, which depend on the units, so their scores cannot be compared. "
                "Compare discrete families with one another, and continuous ones likewise."
            )
    if True in examples and alignment.rescaled:
        raise InputError(
            f"The responses are different transforms of {show(alignment.response)}, and "
            "probabilities of whole numbers have no Jacobian. Give every model the same response."
        )


def on_shared_rows(candidates: dict[str, Candidate], alignment: Alignment) -> dict[str, Candidate]:
    """The candidates, all without the repeated rows that any one of them must leave out."""
    if any(it.given for it in candidates.values()):
        return candidates
    for name, candidate in candidates.items():
        if candidate.prior_and_family is None:
            continue
        with blaming(name):
            usable = fittable(candidate.design, *candidate.prior_and_family).design
        if usable.n < candidate.design.n:
            used = np.isin(candidate.design.positions, usable.positions)
            used = used[alignment.orders[candidate.source]]
            rows = {source: np.sort(order[used]) for source, order in alignment.orders.items()}
            return {
                k: replace(it, design=usable if k == name else it.design.subset(rows[it.source]))
                for k, it in candidates.items()
            }
    return candidates
