"""The report of a fit, and that of a crosscheck, which adds the other methods to it."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import numpy as np
from matplotlib import rc_context

from bayesreg.engines import NUTS, Laplace
from bayesreg.errors import InputError
from bayesreg.report import check_figures, estimate_figures
from bayesreg.report.check_figures import plot_prior_posterior
from bayesreg.report.estimate_figures import plot_curve, plot_group_effects, plot_shrinkage
from bayesreg.report.findings import RATIO, SYMBOLS, Findings, circumstances, subject_of
from bayesreg.report.page import Banner, Block, Cards, Page, Picture, Section, Table
from bayesreg.report.style import NothingToDraw, label, styled
from bayesreg.results.agreement import HEADINGS
from bayesreg.results.curves import curved_inputs
from bayesreg.results.effects import shown_effect
from bayesreg.results.held_out import can_simulate
from bayesreg.workflow.sensitivity import prior_sensitivity

_MOST_TABLE_ROWS, _MOST_CURVES = 2000, 8
# Beyond this many rows times directions and nodes, LOO under each other prior takes seconds.
_MOST_REFITTED_CELLS = 5_000_000
# Titles at a fixed height, since Matplotlib would measure every tick again to place each one.
_LAYOUT: Any = {"axes.titley": 1.0, "axes.titlepad": 13}
_DRAWS = {NUTS: "NUTS made", Laplace: "The Laplace engine needs no chains. It measures"}


@styled()
@rc_context(_LAYOUT)
def fit_page(findings: Findings) -> Page:
    fit, check = findings.fit, findings.crosscheck
    opening: list[Block] = [
        Banner(message, f"The check of {name} failed.", "bad")
        for name, message in findings.unremedied.items()
    ]
    agreement: list[Block] = []
    if check is not None:
        failures = " ".join(it.sentence for it in check.checks if not it.passed)
        opening.insert(0, Banner(failures, check.verdict, "good" if check.agrees else "bad"))
        agreement = [
            Banner(it.sentence, *(("Passed.", "good") if it.passed else ("Failed.", "bad")))
            for it in check.checks
        ]
    opening += [*map(Banner, (check or fit).notes), Cards(findings.answers)]
    for table, caption in map(shown_effect, findings.effects):
        opening.append(Table(table.rename(columns=lambda it: it.replace("_", " ")), caption))
    sections = [
        Section("", opening + _drawn(findings, plot_shrinkage)),
        Section("Agreement", agreement),
        Section("Curves", _curves(findings)),
        Section("Coefficients", _coefficients(findings)),
        Section("Groups", _groups(findings)),
        Section("Shrinkage", _shrinkage(findings)),
        Section("The prior", _drawn(findings, plot_prior_posterior) + _sensitivity(findings)),
        Section("Criteria", _criteria(findings)),
        Section("Model checks", _model_checks(findings)),
        Section("The computation", _computation(findings)),
    ]
    subject = subject_of(fit)
    title = f"{'Crosscheck' if check else 'Fit'} of {label(subject, 90)}"
    footer = f"{subject} · made by bayesreg {version('bayesreg')}"
    return Page(title, sections, circumstances(check or fit), footer)


def _drawn(findings: Findings, *plots: Callable[..., Any], **options: Any) -> list[Block]:
    """Those of the plots that apply."""
    pictures: list[Block] = []
    for plot in plots:
        with suppress(NothingToDraw):
            drawn = plot(findings, **options)
            pictures.append(Picture(drawn, drawn.caption))
    return pictures


def _curves(findings: Findings) -> list[Block]:
    fit, blocks = findings.fit, list[Block]()
    wanted = curved_inputs(fit.design.sample) if fit.posterior.family else {}
    for name, by in [*wanted.items()][:_MOST_CURVES]:
        # Such as a curve for each of too many levels.
        with suppress(InputError):
            blocks += _drawn(findings, plot_curve, column=name, by=by)
    if len(blocks) < len(wanted):
        blocks.append("plot_curve draws the curves that are not shown.")
    return blocks


def _groups(findings: Findings) -> list[Block]:
    design, drawn = findings.fit.design, getattr(findings.fit.posterior, "variables", ())
    terms = [*design.groups, *(design.noise.groups if design.noise else ())]
    names = dict.fromkeys(term.group for term in terms if term.variable in drawn)
    return [it for name in names for it in _drawn(findings, plot_group_effects, group=name)]


def _coefficients(findings: Findings) -> list[Block]:
    if findings.coefficients.empty:
        return []
    estimates, family = findings.estimates, findings.fit.posterior.family
    blocks = _drawn(findings, estimate_figures.plot_coefficients)
    if len(findings.strength) > estimate_figures.MOST_TERMS:
        blocks += _drawn(findings, estimate_figures.plot_all_coefficients)
    caption = (
        f"In the units of the data, with {findings.interval}s. The posterior predicts best, but "
        f"its interval for one column can miss. {estimates.sentence}"
    )
    if len(estimates.table) > _MOST_TABLE_ROWS:
        caption += f" These are the {_MOST_TABLE_ROWS:,} clearest of {len(estimates.table):,}."
    tables = [("term", estimates, caption)]
    if family and family.ratio and len((ratios := estimates.as_ratios()).table):
        tables.insert(0, (family.ratio, ratios, "For one unit of each column. Below are the logs."))
    for name, table, caption in tables:
        shown = table.shown(_MOST_TABLE_ROWS).replace("-", "−", regex=True)
        blocks.append(Table(shown.rename_axis(name), caption))
    if (check := findings.crosscheck) is not None:
        frame = check.headed(check.coefficients).drop(findings.strength.index[_MOST_TABLE_ROWS:])
        caption = "The point estimates are at the mode of the scales. The means average over them."
        blocks.append(Table(frame, caption, dict.fromkeys(frame.filter(regex="^MAP −"), ".0e")))
    return blocks


def _shrinkage(findings: Findings) -> list[Block]:
    check, blocks = findings.crosscheck, list[Block]()
    if findings.has_blocks:
        names = {it: SYMBOLS.get(it, it.rpartition("_")[2]) for it in findings.blocks}
        caption = f"Each block's prior SD and the df that it leaves: medians, {findings.interval}s."
        blocks.append(Table(findings.blocks.rename(columns=names), caption))
    scales = check.headed(check.scales) if check else findings.scales.rename(columns={"sd": "SD"})
    caption = f"The other parameters, with {findings.interval}s."
    if "sigma_w" in scales.index:
        caption += " σw refers to the columns as the prior sees them."
    blocks.append(Table(scales, caption))
    caption = "The penalty that each rule picks. Its own score flatters the rule that chose it."
    if "posterior_below" in findings.picks:
        caption += " The last column is the share of λ's posterior below the pick."
    formats = {HEADINGS["posterior_below"]: ".0%"}
    return [*blocks, Table(findings.picks.rename(columns=HEADINGS), caption, formats)]


def _sensitivity(findings: Findings) -> list[Block]:
    if findings.ridge is None:
        return []
    design = findings.fit.design
    quick = design.n * (min(design.n, design.p) + 20) <= _MOST_REFITTED_CELLS
    found = prior_sensitivity(findings.fit, loo=quick)
    headings = {"sigma_ratio": RATIO, "elpd_loo": "LOO elpd", "shift": "largest shift"}
    table = found.table.drop(columns="clear").dropna(axis=1, how="all").rename(columns=headings)
    caption = (
        "The model refitted exactly under other priors on R², each of which is a prior on λ: λ's "
        "median and 95% interval, and the largest shift of a weight in posterior SDs."
    )
    return [found.verdict, Table(table, caption, {"largest shift": ".2f", "LOO elpd": ".1f"})]


def _criteria(findings: Findings) -> list[Block]:
    criteria = estimate_figures.named_criteria(findings)
    others = {"BIC": findings.fit.bic, "the log evidence": findings.fit.log_evidence}
    caption = "The deviance is −2·elpd, the customary form of AIC."
    if apart := [f"{name} is {x:,.1f}" for name, x in others.items() if np.isfinite(x)]:
        caption += f" On other scales, {' and '.join(apart)}.".replace("-", "−")
    table = criteria.drop(columns="note")
    return [
        *_drawn(findings, estimate_figures.plot_criteria),
        Table(table, caption, dict.fromkeys(table, ",.2f")),
        *map(Banner, dict.fromkeys(filter(None, criteria["note"]))),
    ]


def _model_checks(findings: Findings) -> list[Block]:
    if not can_simulate(findings.fit):
        return ["For the model checks, load this fit together with its model file."]
    checks = findings.fit.checks().dropna()
    table = checks[["passed", "message"]].rename(columns={"message": "finding"})
    caption = "A check fails if its departure is beyond chance and large enough to matter."
    plots = check_figures.plot_residuals, check_figures.plot_predictive, check_figures.plot_loo
    return [Table(table, caption), *_drawn(findings, *plots)]


def _computation(findings: Findings) -> list[Block]:
    fits: Any = dict.fromkeys((findings.fit, findings.sampled))
    sampled = [fit for fit in fits if type(fit.engine) in _DRAWS]
    if not sampled:
        return ["This posterior is exact, so it has no chains to trace or rank."]
    plots = check_figures.plot_chains, check_figures.plot_energy, check_figures.plot_pairs
    found = [f"{_DRAWS[type(fit.engine)]} {fit.posterior.diagnostics!r}." for fit in sampled]
    return [*found, *_drawn(findings, *plots)]
