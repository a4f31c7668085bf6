"""`compare`: fits, or formulas on one table, in one table of criteria."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import factorize, show
from bayesreg.errors import InputError
from bayesreg.results.alignment import Alignment, align
from bayesreg.results.comparison import Comparison
from bayesreg.results.fit import Fit
from bayesreg.selection.candidates import (
    blaming,
    candidates_of,
    named,
    on_shared_rows,
    require_one_measure,
)
from bayesreg.workflow.fitting import checked_seed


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
    options = {"prior": prior, "family": family, "engine": engine, "model": model}
    options |= {"seed": checked_seed(seed), "progress": progress, **design_options}
    candidates, notes = candidates_of(named(models, 2), table, False, **options)
    for name, candidate in candidates.items():
        if "penalty" in candidate.settings:
            raise InputError(
                f"{show(name)} comes from ridge(), and has no posterior for LOO and WAIC. Use "
                "fit(design, prior=priors.Ridge(penalty=...)), or cross_validate."
            )
    # What can be refused is refused before fitting, which can take minutes.
    alignment = align({name: it.design for name, it in candidates.items()})
    candidates = on_shared_rows(candidates, alignment)
    require_one_measure(candidates.values(), alignment)
    fits = {name: it.fitted for name, it in candidates.items()}
    if any(fit.design.n < len(alignment.index) for fit in fits.values()):
        alignment = align({name: fit.design for name, fit in fits.items()})
    if leave_out is None:
        return Comparison(fits, alignment, notes)
    return _by_group(fits, alignment, leave_out, notes)


def _by_group(
    fits: dict[str, Fit], alignment: Alignment, leave_out: Any, notes: tuple[str, ...]
) -> Any:
    from bayesreg.results.groups import GroupComparison, group_labels, group_terms

    def has_column(name: str) -> bool:
        tables = fits[name].design.table, fits[name].design.whole_table
        return isinstance(leave_out, str) and any(t is not None and leave_out in t for t in tables)

    source = max(fits, key=has_column)
    labels = group_labels(fits[source].design, leave_out)[alignment.orders[source]]
    (codes, groups), terms = factorize(labels), {}
    for name, fit in fits.items():
        with blaming(name):
            own = group_terms(fit, labels[np.argsort(alignment.orders[name])])
        jacobian = np.bincount(codes, alignment.densities(name, np.zeros(len(codes))))
        terms[name] = {kind: replace(it, elpd=it.elpd + jacobian) for kind, it in own.items()}
    return GroupComparison(fits, terms, pd.Index(groups, name="group"), notes)
