"""The report on a comparison."""

import numpy as np

from bayesreg.errors import InputError
from bayesreg.report.comparison_figures import (
    MOST_MODELS,
    numbered,
    plot_comparison,
    plot_comparison_rows,
)
from bayesreg.report.page import Banner, Block, Page, Picture, Section, Table
from bayesreg.results.comparison import Comparison
from bayesreg.results.validation import Validation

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
    sections = [
        Section("", [Banner(comparison.verdict, tone="good" if comparison.decisive else "note")]),
        Section("Which model predicts best", _scores(comparison)),
        Section("The rows that drive the difference", _rows(comparison)),
        Section("Cross-validation", _folds(comparison, validation) if validation else []),
        Section("Effective parameters", _sizes(comparison)),
        Section("BIC and the evidence", _evidence(comparison)),
        Section("Notes", list(notes)),
    ]
    return Page(
        f"Comparing {len(comparison.fits)} models of {comparison.response}",
        sections,
        f"Every model is scored on the same {comparison.n:,} rows.",
    )


def _scores(comparison: Comparison) -> list[Block]:
    table = comparison.table[list(_SCORES)].rename(index=numbered(comparison), columns=_SCORES)
    caption = (
        "Every criterion is given as elpd, the expected log predictive density of as many new "
        "rows: higher is better, and the customary AIC is −2 times it. Differences are LOO's. "
        "Stacking weights make the mixture that predicts best; they are not probabilities."
    )
    formats = {name: ".2f" if "weight" in name else ".1f" for name in table}
    blocks: list[Block] = [Table(table, caption, formats)]
    if comparison.best is not None:
        reading = (
            "Thick bars span one paired standard error each way, and thin bars two. Where a thin "
            "bar crosses 0, or the difference is under 4, the data cannot tell that model from "
            "the best."
        )
        shown = f" Only the best {MOST_MODELS} models are drawn." * (len(table) > MOST_MODELS)
        blocks.append(Picture(plot_comparison(comparison), reading + shown))
    return blocks


def _rows(comparison: Comparison) -> list[Block]:
    lead = -comparison.table["elpd_diff"].iloc[1]
    if np.isnan(lead):
        return []
    if lead < 1e-6 and comparison.table["dse"].iloc[1] < 1e-6:
        return ["The two best models predict every row alike."]
    rows = comparison.influential_rows()
    total = rows["difference"].sum()
    titles = {"elpd_best": "model 1", "elpd_other": "model 2"}
    return [
        f"Model 1 leads model 2 by {lead:.1f} in LOO. The {len(rows)} rows on which they differ "
        f"most add up to {_signed(total)}, and all the others to {_signed(lead - total)}.",
        Picture(
            plot_comparison_rows(comparison),
            "A lead that builds up over many rows is a general one. If the running total is "
            "settled by the first few, check those rows before trusting the order.",
        ),
        Table(
            rows.rename(columns=titles).rename_axis(_row_title(comparison)),
            "The log density of each of those rows when it is left out, under each model.",
            {"observed": ".6g", **dict.fromkeys(("model 1", "model 2", "difference"), ".2f")},
        ),
    ]


def _signed(value: float) -> str:
    return f"{value:+.1f}".replace("-", "−")


def _row_title(comparison: Comparison) -> list[object]:
    return [name or "row" for name in comparison.alignment.index.names]


def _folds(comparison: Comparison, validation: Validation) -> list[Block]:
    table = validation.table.loc[comparison.table.index, list(_FOLDS)]
    return [
        validation.verdict,
        Table(
            table.rename(index=numbered(comparison), columns=_FOLDS),
            f"On {len(validation.index):,} test rows: {validation.scheme}, with seed "
            f"{validation.seed}. Each fold learned everything from its own training rows.",
            {_FOLDS[name]: ".1f" for name in ("elpd", "elpd_diff", "dse")},
        ),
    ]


def _sizes(comparison: Comparison) -> list[Block]:
    table = comparison.table[list(_SIZES)].rename(index=numbered(comparison), columns=_SIZES)
    caption = (
        "What each criterion charges for fitting the rows. AIC's count is df, the effective number "
        "of coefficients, plus any estimated noise parameters. A count by LOO far above it points "
        "to influential rows or to the wrong family."
    )
    return [Table(table, caption, dict.fromkeys(table, ".1f"))]


def _evidence(comparison: Comparison) -> list[Block]:
    table = comparison.evidence.dropna(axis=1, how="all")
    table = table.rename(index=numbered(comparison), columns=_EVIDENCE)
    caption = (
        "These ask which model is most probable, not which predicts best, and they favour smaller "
        "models. A lower BIC is better, and a higher evidence."
    )
    return [] if table.empty else [Table(table, caption, dict.fromkeys(table, ".1f"))]
