"""`write_report`: a result as one self-contained HTML page."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bayesreg.errors import InputError
from bayesreg.report.comparison_page import comparison_page
from bayesreg.report.findings import Findings
from bayesreg.report.fit_page import fit_page
from bayesreg.report.sweep_page import sweep_page
from bayesreg.results.agreement import Crosscheck
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.selection.comparing import Comparison
from bayesreg.selection.sweeping import Sweep


def write_report(
    result: Any,
    path: str | PathLike[str],
    *,
    prob: float = 0.95,
    effects: Iterable[pd.DataFrame] = (),
    cluster: Any = None,
    validation: Any = None,
) -> Path:
    """Write the findings, tables and figures of a fit, crosscheck, comparison or sweep to `path`.

    The page needs no network and no other file.

    prob: for a fit, the probability of its intervals.
    effects: for a fit, a list of tables from its `effect`, to show on the first screen.
    cluster: for a fit, as in `effect`. The coefficients' robust intervals and tests allow for it.
    validation: for a comparison, the result of `cross_validate` on the same models.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"A report is written to a path, not to a {type(path).__name__}.")
    effects = (effects,) if isinstance(effects, pd.DataFrame) else tuple(effects)
    if not all(isinstance(it, pd.DataFrame) for it in effects):
        raise InputError('effects= takes tables, as in effects=[fit.effect("x")].')
    if validation is not None and not isinstance(result, Comparison):
        raise InputError("Only the report of a comparison takes a validation. Leave it out.")
    if isinstance(result, Fit):
        page = fit_page(Findings(result, checked_prob(prob), None, effects, cluster))
    elif effects or cluster is not None:
        raise InputError("Only the report of a fit takes effects= or cluster=. Leave them out.")
    elif checked_prob(prob) != 0.95:
        raise InputError(f"prob={prob!r}: only the report of a fit takes one. Leave it out.")
    elif isinstance(result, Crosscheck):
        page = fit_page(Findings.of(result))
    elif isinstance(result, Comparison):
        page = comparison_page(result, validation)
    elif isinstance(result, Sweep):
        page = sweep_page(result)
    else:
        raise InputError(
            f"There is no report for a {type(result).__name__}. "
            "Give the result of fit, crosscheck, compare or sweep."
        )
    page.write(path)
    return Path(path).expanduser()
