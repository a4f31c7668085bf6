"""The report of a fit, and that of a crosscheck, which adds the other methods to it."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from matplotlib import rc_context

from bayesreg.engines import NUTS
from bayesreg.posterior import Pointwise
from bayesreg.report import arviz_panels
from bayesreg.report.check_figures import loo_picture, response_picture
from bayesreg.report.estimate_figures import (
    MOST_TERMS,
    coefficients_figure,
    criteria_figure,
    overview_figure,
)
from bayesreg.report.findings import Findings, circumstances, subject_of
from bayesreg.report.page import Banner, Block, Cards, Page, Picture, Section, Table
from bayesreg.report.shrinkage_figures import RATIO, SYMBOLS, scales_figure, shrinkage_figure
from bayesreg.report.style import figure, label, styled
from bayesreg.results.agreement import CRITERION_NAMES, HEADINGS, Crosscheck
from bayesreg.results.fit import Fit
from bayesreg.results.held_out import can_simulate
from bayesreg.results.verdicts import LABELS
from bayesreg.workflow.monte_carlo import draws_by_name
from bayesreg.workflow.sensitivity import penalty_choices, prior_sensitivity

if TYPE_CHECKING:
    from bayesreg.engines.sampled import SampledPosterior

_MOST_TABLE_ROWS, _MOST_RANKED = 2000, 250
# Beyond this many rows times directions and nodes, LOO under each other prior takes seconds.
_MOST_REFITTED_CELLS = 5_000_000
_SCALES = "The other parameters. σw and λ refer to the columns as the prior sees them. "
# Titles at a fixed height, since Matplotlib would measure every tick again to place each one.
_LAYOUT: Any = {"axes.titley": 1.0, "axes.titlepad": 13, "figure.constrained_layout.wspace": 0.05}
_EFFECTS = "Each weight is multiplied by the SD of its column, so that their sizes compare."


@styled()
@rc_context(_LAYOUT)
def fit_page(fit: Fit, prob: float) -> Page:
    findings = Findings(fit, prob)
    picks = penalty_choices(findings.ridge) if findings.ridge else None
    table = findings.coefficients.rename(columns={"sd": "SD"})
    caption = f"The posterior in the units of the data, with {findings.interval}s."
    scales = Table(
        findings.scales.rename(columns={"sd": "SD"}), _SCALES + f"With {findings.interval}s."
    )
    terms = None if fit.design.streamed else fit.criterion("loo")
    sections = [
        Section("", [Cards(findings.answers), *_notes(fit.notes), *_shrinkage(findings, picks)]),
        Section("Coefficients", [*_coefficients(findings), *_terms(findings, table, caption)]),
        Section("Shrinkage", [*[scales] * bool(len(findings.scales)), *_rules(picks)]),
        Section("The prior on λ", _sensitivity(findings)),
        Section("Criteria", _criteria(fit, findings.criteria.rename(index=LABELS))),
        Section("Model checks", _model_checks(findings, terms, fit)),
        Section("The sampler", _sampler(findings)),
    ]
    return _page("Fit", subject_of(fit), circumstances(fit), sections)


@styled()
@rc_context(_LAYOUT)
def crosscheck_page(result: Crosscheck) -> Page:
    findings, sampled = Findings(result.fit), Findings(result.sampled)
    failures = " ".join(check.sentence for check in result.checks if not check.passed)
    verdict = Banner(failures, result.verdict, "good" if result.agrees else "bad")
    opening = [verdict, Cards(findings.answers), *_notes(result.notes)]
    checks = [
        Banner(it.sentence, "Passed." if it.passed else "Failed.", "good" if it.passed else "bad")
        for it in result.checks
    ]
    caption = (
        "In the units of the data. The point estimates are at the mode of the scales. The means "
        "average over the scales, so they differ from those."
    )
    coefficients = [
        *_coefficients(sampled, result),
        *_terms(findings, result.headed(result.coefficients), caption),
    ]
    scales = Table(result.headed(result.scales), _SCALES + "Medians and 95% intervals.")
    # Beside an exact LOO, the point of Pareto k is to show whether plain PSIS can be trusted.
    posterior = cast("SampledPosterior", result.sampled.posterior)
    terms = posterior.psis_loo() if result.exact else result.sampled.criterion("loo")
    sections = [
        Section("", [*opening, *_shrinkage(findings, result.penalties)]),
        Section("Agreement", checks),
        Section("Coefficients", coefficients),
        Section("Shrinkage", [*[scales] * bool(len(result.scales)), *_rules(result.penalties)]),
        Section("The prior on λ", _sensitivity(findings)),
        Section("Criteria", _criteria(result.fit, result.criteria.rename(index=CRITERION_NAMES))),
        Section("Model checks", _model_checks(findings, terms, result.sampled)),
        Section("The sampler", _sampler(sampled)),
    ]
    return _page("Crosscheck", subject_of(result.fit), circumstances(result), sections)


def _page(kind: str, subject: str, subtitle: str, sections: Sequence[Section]) -> Page:
    return Page(
        f"{kind} of {label(subject, 90)}",
        sections,
        subtitle,
        f"{subject} · made by bayesreg {version('bayesreg')}",
    )


def _notes(notes: Sequence[str]) -> list[Block]:
    return [Banner(note) for note in notes]


def _shrinkage(findings: Findings, picks: pd.DataFrame | None) -> list[Block]:
    if findings.ridge is not None and picks is not None:
        caption = (
            "Left: the values of λ that the data support, and the one that each rule picks. Right: "
            f"the weights as λ grows, with its median and {findings.interval} in blue."
        )
        return [Picture(shrinkage_figure(findings, findings.ridge, picks), caption)]
    sampled = isinstance(findings.fit.engine, NUTS)
    drawn = scales_figure(findings, draws_by_name(findings.fit)) if sampled else None
    caption = f"The learned scales, with their medians and {findings.interval}s."
    return [] if drawn is None else [Picture(drawn, caption)]


def _coefficients(findings: Findings, result: Crosscheck | None = None) -> list[Block]:
    if not (count := len(findings.strength)):
        return []
    methods, z, limit, blocks = {}, None, np.nan, list[Block]()
    caption = f"The forest plot has the median, the 50% interval and the {findings.interval}."
    if result is not None:
        estimates = result.coefficients.filter(regex="^(closed_form|pymc_map|.*_mean)$")
        methods, z = {str(name): it for name, it in result.headed(estimates).items()}, result.z
    if result is not None and z is not None:
        limit = result.checks[1].limit
        caption += " On the right, dots are means and strokes are quantiles; green is chance."
    if count > MOST_TERMS:
        blocks.append(Picture(overview_figure(findings, methods), _EFFECTS))
        caption = f"The {MOST_TERMS} of {count:,} weights that are clearest of 0. {caption}"
    else:
        caption = f"{_EFFECTS} {caption}"
    return [*blocks, Picture(coefficients_figure(findings, methods, z, limit), caption)]


def _terms(findings: Findings, table: pd.DataFrame, caption: str) -> list[Block]:
    if len(weak := findings.strength.index[_MOST_TABLE_ROWS:]):
        table = table.drop(index=weak)
        caption += f" The {len(weak):,} weights that are least clear of 0 are left out."
    formats = dict.fromkeys(table.filter(regex="^MAP −"), ".0e")
    return [Table(table.rename_axis("term"), caption, formats)] if len(table) else []


def _rules(picks: pd.DataFrame | None) -> list[Block]:
    if picks is None:
        return []
    caption = "The penalty that each rule picks. Its own score flatters the rule that chose it."
    if "posterior_below" in picks:
        caption += " The last column is the share of λ's posterior below the pick."
    return [Table(picks.rename(columns=HEADINGS), caption, {HEADINGS["posterior_below"]: ".0%"})]


def _sensitivity(findings: Findings) -> list[Block]:
    if findings.ridge is None:
        return []
    design = findings.fit.design
    quick = design.n * (min(design.n, design.p) + 20) <= _MOST_REFITTED_CELLS
    found = prior_sensitivity(findings.fit, loo=quick)
    headings = {"sigma_ratio": RATIO, "elpd_loo": "LOO elpd", "shift": "largest shift"}
    table = found.table.dropna(axis=1, how="all").rename(columns=headings | {"clear": "clear of 0"})
    caption = (
        "The model refitted exactly under other priors on R², each of which is a prior on λ: λ's "
        "median and 95% interval, the largest shift of a weight in posterior SDs, and how many "
        "weights have a 95% interval that excludes 0."
    )
    return [found.verdict, Table(table, caption, {"largest shift": ".2f", "LOO elpd": ".1f"})]


def _criteria(fit: Fit, criteria: pd.DataFrame) -> list[Block]:
    defined = criteria[np.isfinite(criteria[["elpd", "se", "p_eff"]]).all(axis=1)]
    blocks: list[Block] = []
    if len(defined) > 1:
        best, worst = defined["elpd"].idxmax(), defined["elpd"].idxmin()
        blocks.append(
            "Each criterion estimates the log predictive density of new data (elpd), where higher "
            f"is better. They span {np.ptp(defined['elpd']):,.1f}, from {worst} up to {best}, "
            f"beside a standard error of {defined['se'].iloc[-1]:,.1f}."
        )
        caption = "AIC's K is df and the family's own parameters. WAIC and LOO estimate theirs."
        blocks.append(Picture(criteria_figure(defined, Findings(fit).df), caption))
    others = {"BIC": fit.bic, "the log evidence": fit.log_evidence}
    apart = [
        f"{name} is {x:,.1f}".replace("-", "−") for name, x in others.items() if np.isfinite(x)
    ]
    caption = "The deviance is −2·elpd, the customary form of AIC."
    caption += f" On other scales, {' and '.join(apart)}." * bool(apart)
    table = criteria.drop(columns="note")
    blocks.append(Table(table, caption, dict.fromkeys(table, ",.2f")))
    return blocks + _notes(list(dict.fromkeys(filter(None, criteria["note"]))))


def _model_checks(findings: Findings, terms: Pointwise | None, drawn: Fit) -> list[Block]:
    blocks: list[Block | None] = []
    if len(findings.held_out.y) > 1:
        blocks.append(response_picture(findings))
    elif not can_simulate(findings.fit):
        blocks.append("For the predictive checks, load this fit together with its model file.")
    blocks.append(loo_picture(findings, terms, drawn.engine.draws * drawn.engine.chains))
    return [block for block in blocks if block is not None]


def _sampler(findings: Findings) -> list[Block]:
    fit = findings.fit
    if not isinstance(fit.engine, NUTS):
        return ["None was needed: this posterior is exact, so it has no chains to trace or rank."]
    found, draws = cast("SampledPosterior", fit.posterior).diagnostics, draws_by_name(fit)
    wanted = (found.min_ess_at, *findings.strength.index[:1], *SYMBOLS)
    names = [name for name in dict.fromkeys(wanted) if name in draws and np.ptp(draws[name])][:3]
    if not names or fit.engine.chains < 2:
        return [f"{found!r}."]
    made, (panels,) = figure(1, len(names), height=2.1, squeeze=False)
    # The plot's test takes the draws to be independent.
    step = int(np.clip(found.draws / max(found.min_ess, 1) + 1, 1, max(fit.engine.draws // 20, 1)))
    step = max(step, fit.engine.draws // _MOST_RANKED)
    arviz_panels.ranks(list(panels), {SYMBOLS.get(it, it): draws[it][:, ::step] for it in names})
    caption = (
        "Rank plots of thinned draws, with a line for each chain, starting with the parameter "
        "that mixes worst. Chains that agree stay near the middle, with p seldom under 0.01."
    )
    return [f"{found!r}.", Picture(made, caption)]
