"""The report on a comparison."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayesreg.errors import InputError
from bayesreg.report.comparison_figures import (
    MOST_MODELS,
    numbered,
    plot_comparison,
    plot_comparison_rows,
)
from bayesreg.report.page import Banner, Block, Page, Picture, Section, Table
from bayesreg.results.comparison import Comparison
from bayesreg.selection.validating import Validation

_SCORES = {
    "elpd_loo": "LOO",
    "se": "SE",
    "elpd_diff": "difference",
    "dse": "paired SE",
    "weight": "stacking weight",
    "elpd_waic": "WAIC",
    "elpd_aic": "AIC",
    "elpd_aicc": "AICc",
    "akaike_weight": "Akaike weight",
}
_SIZES = {"p_loo": "by LOO", "p_waic": "by WAIC", "p_aic": "by AIC", "df": "df"}
_EVIDENCE = {
    "bic": "BIC",
    "bic_diff": "above the best",
    "log_evidence": "log evidence",
    "log_bayes_factor": "log Bayes factor",
}
_FOLDS = {
    "mse": "squared error",
    "mse_se": "SE",
    "mse_diff": "above the best",
    "mse_dse": "paired SE",
    "elpd": "elpd",
    "elpd_diff": "difference",
    "dse": "its paired SE",
}


def comparison_page(comparison: Comparison, validation: Validation | None = None) -> Page:
    """With `validation`, the page also shows how the same models did in cross-validation."""
    same = isinstance(validation, Validation) and set(validation.names) == set(comparison.fits)
    if validation is not None and not same:
        raise InputError("validation= takes the result of cross_validate on the same models.")
    notes = dict.fromkeys((*comparison.notes, *(validation.notes if validation else ())))
    sizes = (
        "What each criterion charges for fitting the rows. AIC's count is df, the effective number "
        "of coefficients, plus any estimated noise parameters. A count by LOO far above it points "
        "to influential rows or to the wrong family."
    )
    evidence = (
        "These ask which model is most probable, not which predicts best, and they favour smaller "
        "models. A lower BIC is better, and a higher evidence."
    )
    defined = comparison.evidence.dropna(axis=1, how="all")
    sections = [
        Section("", [Banner(comparison.verdict, tone="good" if comparison.decisive else "note")]),
        Section("Which model predicts best", _scores(comparison)),
        Section("The rows that drive the difference", _rows(comparison)),
        Section("Cross-validation", _folds(comparison, validation) if validation else []),
        Section("Effective parameters", [_table(comparison.table, _SIZES, sizes)]),
        Section("BIC and the evidence", [_table(defined, _EVIDENCE, evidence)]),
        Section("Notes", list(notes)),
    ]
    title = f"Comparing {len(comparison.fits)} models of {comparison.response}"
    return Page(title, sections, f"Every model is scored on the same {comparison.n:,} rows.")


def _table(by_model: pd.DataFrame, titles: Mapping[str, str], caption: str) -> Table:
    """Some columns under their titles. The models come best first, and squared errors unrounded."""
    formats = {titles[k]: ".2f" if "weight" in k else ".1f" for k in titles if "mse" not in k}
    return Table(numbered(by_model).filter(titles).rename(columns=titles), caption, formats)


def _scores(comparison: Comparison) -> list[Block]:
    caption = (
        "Every criterion is given as elpd, the expected log predictive density of as many new "
        "rows: higher is better, and the customary AIC is −2 times it. Differences are LOO's. "
        "Stacking weights make the mixture that predicts best; they are not probabilities."
    )
    reading = (
        "Thick bars span one paired standard error each way, and thin bars two. Where a thin bar "
        "crosses 0, or the difference is under 4, the data cannot tell that model from the best."
    )
    if len(comparison.fits) > MOST_MODELS:
        reading += f" Only the best {MOST_MODELS} models are drawn."
    table = _table(comparison.table, _SCORES, caption)
    if comparison.best is None:
        return [table]
    return [table, Picture(plot_comparison(comparison), reading)]


def _rows(comparison: Comparison) -> list[Block]:
    difference, error = comparison.table[["elpd_diff", "dse"]].iloc[1]
    if np.isnan(lead := -difference):
        return []
    if lead < 1e-6 and error < 1e-6:
        return ["The two best models predict every row alike."]
    rows = comparison.influential_rows()
    rows = rows.rename(columns={"elpd_best": "model 1", "elpd_other": "model 2"})
    total = rows["difference"].sum()
    summary = (
        f"Model 1 leads model 2 by {lead:.1f} in LOO. The {len(rows)} rows on which they differ "
        f"most add up to {total:+.1f}, and all the others to {lead - total:+.1f}."
    )
    return [
        summary.replace("-", "−"),
        Picture(
            plot_comparison_rows(comparison),
            "A lead that builds up over many rows is a general one. If the running total is "
            "settled by the first few, check those rows before trusting the order.",
        ),
        Table(
            rows.rename_axis([name or "row" for name in rows.index.names]),
            "The log density of each of those rows when it is left out, under each model.",
            dict.fromkeys(rows, ".2f") | {"observed": ".6g"},
        ),
    ]


def _folds(comparison: Comparison, validation: Validation) -> list[Block]:
    caption = (
        f"On {len(validation.index):,} test rows: {validation.scheme}, with seed "
        f"{validation.seed}. Each fold learned everything from its own training rows."
    )
    ranked = validation.table.loc[comparison.table.index]
    return [validation.verdict, _table(ranked, _FOLDS, caption)]
