"""The report on a comparison."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg.errors import InputError
from bayesreg.report import style
from bayesreg.report.page import Banner, Block, Page, Picture, Section, Table
from bayesreg.report.style import figure, label, require, styled
from bayesreg.results.verdicts import LABELS
from bayesreg.selection.comparing import CRITERIA, Comparison
from bayesreg.selection.validating import Validation

MOST_MODELS = 20
_NAMED_ROWS, _VECTOR_POINTS = 4, 2000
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


def numbered(ranked: pd.DataFrame) -> pd.DataFrame:
    """With each name behind its rank, which tells apart those that read alike when shortened."""
    return ranked.rename(index={name: f"{k}. {name}" for k, name in enumerate(ranked.index, 1)})


@styled()
def plot_comparison(comparison: Comparison) -> Figure:
    """Each criterion's differences from its best model, with paired errors, and the weights.

    It shows the best 20 models.
    """
    require(comparison, Comparison, "compare")
    table = comparison.table.head(MOST_MODELS)
    places, differences = np.arange(len(table)), comparison.differences
    drawn, (left, right) = figure(
        1, 2, height=1.3 + 0.6 * len(table), sharey=True, width_ratios=[3.2, 1]
    )
    for k, kind in enumerate(CRITERIA):
        ranked = differences.loc[kind].head(MOST_MODELS)
        x, error, y = ranked["elpd_diff"], ranked["dse"], places + 0.18 * (k - 1.5)
        if x.notna().any():
            left.hlines(y, x - 2 * error, x + 2 * error, style.COLORS[k], linewidth=0.7)
            left.hlines(y, x - error, x + error, style.COLORS[k], linewidth=2)
            left.plot(x, y, style.MARKERS[k], color=style.COLORS[k], label=LABELS[kind])
    left.axvline(0, color=style.GREY, linewidth=0.7, zorder=0)
    left.set_yticks(places, [label(name, 38) for name in numbered(table).index])
    left.set_yticks(places[1:] - 0.5, minor=True)
    left.set(ylim=(len(table) - 0.5, -0.5), xlabel="elpd less the best model's (right is better)")
    left.set_title("Differences")

    for column, name, shift, color in (
        ("weight", "stacking", -0.15, style.INK),
        ("akaike_weight", "Akaike", 0.15, style.GREY),
    ):
        bars = right.barh(places + shift, table[column], 0.27, color=color, label=f"{name} weight")
        right.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    right.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], title="Weights")
    for axes in (left, right):
        axes.grid(axis="y", which="minor")
        axes.tick_params(axis="y", which="both", length=0)
    drawn.legend(loc="outside lower right", ncols=6, columnspacing=1.2, handletextpad=0.4)
    return drawn


@styled()
def plot_comparison_rows(comparison: Comparison) -> Figure:
    """Each row's part in the LOO difference between the two best models, and their running sum."""
    require(comparison, Comparison, "compare")
    rows = comparison.influential_rows(most=comparison.n)
    observed, difference = rows["observed"].to_numpy(), rows["difference"].to_numpy()
    drawn, (each, total) = figure(1, 2, height=3.3, width_ratios=[3, 2])
    first, *_ = comparison.fits.values()
    if first.posterior.discrete and set(observed) == {0, 1}:
        each.set_xticks([0, 1], [label(it) for it in first.design.response.levels or (0, 1)])
        observed = observed + np.random.default_rng(0).uniform(-0.3, 0.3, len(observed))
    many = len(rows) > _VECTOR_POINTS
    look = {"s": 5 if many else 14, "alpha": 0.6, "linewidths": 0, "rasterized": many}
    for side, color, rank in ((difference >= 0, style.BLUE, 1), (difference < 0, style.RED, 2)):
        name = f"favours model {rank}"
        each.scatter(observed[side], difference[side], color=color, label=name, **look)
    each.margins(0.1)
    style.name_points(each, rows.index[:_NAMED_ROWS], observed, difference)
    each.set(xlabel=f"observed {label(comparison.response)}", ylabel="difference in log density")
    each.set_title("Row by row")
    total.plot(np.arange(1, len(rows) + 1), difference.cumsum(), color=style.INK)
    total.set(xscale="log", xlabel="rows counted, largest first", ylabel="lead of model 1")
    total.set_title("Running total")
    for axes in (each, total):
        axes.axhline(0, color=style.GREY, linewidth=0.7, zorder=0)
    drawn.legend(loc="outside lower left", ncols=2)
    return drawn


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
