"""`compare`: fits, or formulas on one table, in one table of criteria."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import factorize, show
from bayesreg.design.design import Design
from bayesreg.errors import InputError
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.results.alignment import Alignment, align, all_discrete, is_discrete
from bayesreg.results.comparison import Comparison
from bayesreg.selection.arguments import blaming, design_of, named, settings_of, with_designs
from bayesreg.selection.specifications import BayesSpecification
from bayesreg.workflow.fitting import checked_seed, fittable


def compare(
    models: Any,
    table: Any = None,
    *,
    prior: Any = None,
    family: Any = None,
    engine: Any = None,
    model: Any = None,
    seed: int | None = None,
    progress: bool = False,
    leave_out: Any = None,
    **design_options: Any,
) -> Any:
    """Compare a list or dict of fits, designs, or formulas on `table`.

    Formulas are fitted on the rows that all of them can use. The other arguments are those of
    `fit`, for the models that are not fitted yet. `prior`, `family`, `engine` and `model` may each
    be a dict, which gives some of the models their own by name.

    leave_out: a column, or a label for each row, to compare the models on a new group. The result
        is then a `GroupComparison` in place of a `Comparison`.
    """
    found, notes = with_designs(named(models, 2), table, **design_options)
    designs = {name: design_of(name, each) for name, each in found.items()}
    for name, each in found.items():
        if isinstance(each, RidgeFit):
            raise InputError(
                f"{show(name)} comes from ridge(), and has no posterior for LOO and WAIC. Use "
                "fit(design, prior=priors.Ridge(penalty=...)), or cross_validate."
            )
    unfitted = [name for name, each in found.items() if isinstance(each, Design)]
    settings = settings_of(unfitted, prior=prior, family=family, engine=engine, model=model)
    seed = checked_seed(seed)
    specifications = {
        k: BayesSpecification(**own, seed=seed, progress=progress) for k, own in settings.items()
    }

    # What can be refused is refused before fitting, which can take minutes.
    alignment = align(designs)
    if len(specifications) == len(designs):
        designs = _on_shared_rows(designs, specifications, alignment)
        alignment = align(designs)
    discrete = {
        name: is_discrete(each) for name, each in found.items() if name not in specifications
    }
    for name, specification in specifications.items():
        with blaming(show(name)):
            if (kind := specification.is_discrete(designs[name])) is not None:
                discrete[name] = kind
    all_discrete(discrete, alignment)
    for name, specification in specifications.items():
        with blaming(show(name)):
            found[name] = specification.fit(designs[name])
        discrete[name] = is_discrete(found[name])
    if any(fit.design.n < len(alignment.index) for fit in found.values()):
        align({name: fit.design for name, fit in found.items()})
    if leave_out is not None:
        all_discrete(discrete, alignment)
        return _by_group(found, alignment, leave_out, table, notes)
    return Comparison(found, alignment, all_discrete(discrete, alignment), notes)


def _by_group(
    fits: dict[str, Any], alignment: Alignment, leave_out: Any, table: Any, notes: tuple[str, ...]
) -> Any:
    from bayesreg.results.groups import GroupComparison, group_labels, group_terms

    name, first = next(iter(fits.items()))
    if isinstance(leave_out, str):
        reads = (
            k
            for k, it in fits.items()
            if it.design.table is not None and leave_out in it.design.table
        )
        if (reader := next(reads, None)) is not None:
            name, first = reader, fits[reader]
        elif table is not None and leave_out in table:
            leave_out = np.asarray(table[leave_out])[first.design.positions]
    labels, terms = group_labels(first.design, leave_out)[alignment.orders[name]], {}
    codes, groups = factorize(labels)
    for name, fit in fits.items():
        with blaming(show(name)):
            own = group_terms(fit, labels[np.argsort(alignment.orders[name])])
        jacobian = np.bincount(codes, alignment.densities(name, np.zeros(len(codes))))
        terms[name] = {kind: replace(it, elpd=it.elpd + jacobian) for kind, it in own.items()}
    return GroupComparison(fits, terms, pd.Index(groups, name="group"), notes)


def _on_shared_rows(
    designs: dict[str, Design], specifications: dict[str, BayesSpecification], alignment: Alignment
) -> dict[str, Design]:
    """Repeated rows that one model must leave out are left out of all."""
    for name, specification in specifications.items():
        if specification.model is None:
            with blaming(show(name)):
                design = fittable(designs[name], specification.prior, specification.family).design
            if design.n < len(alignment.index):
                kept = np.isin(designs[name].positions, design.positions)[alignment.orders[name]]
                rows = {k: np.sort(order[kept]) for k, order in alignment.orders.items()}
                return {k: it.subset(rows[k]) for k, it in designs.items()} | {name: design}
    return designs
