"""What the commands print about a fit."""

from typing import Any

import pandas as pd

from bayesreg.cli.spelling import with_flags
from bayesreg.display import Part
from bayesreg.report.findings import Findings, circumstances, subject_of
from bayesreg.results.criteria import criteria_parts
from bayesreg.results.effects import shown_effect
from bayesreg.results.fit import Fit


def answer_parts(findings: Findings) -> list[Part]:
    return [f"{question} {short}. {full}" for question, short, full in findings.answers]


def failure_parts(fit: Fit) -> list[Part]:
    return [f"Check failed. {with_flags(message)}" for message in fit.failed_checks]


def fit_output(findings: Findings, effects: dict[str, pd.DataFrame], *, as_json: bool) -> Any:
    """The document for `show_json`, or the parts for `show`."""
    fit, parts = findings.fit, list[Part]()
    if as_json:
        rows = {name: [*it.reset_index().to_dict("records")] for name, it in effects.items()}
        return fit_document(findings) | {"effects": rows}
    for table, caption in map(shown_effect, effects.values()):
        parts += [caption, table]
    return [
        f"Fit of {subject_of(fit)} on {circumstances(fit)}",
        *failure_parts(fit),
        f"The posterior, and the estimate with no shrinkage, with {findings.interval}s:",
        *findings.estimates.parts(),
        *parts,
        *criteria_parts(findings.criteria),
        *answer_parts(findings),
    ]


def description_of(fit: Fit) -> dict[str, Any]:
    return {
        "formula": fit.design.formula,
        "prior": fit.prior and repr(fit.prior),
        "family": fit.family and repr(fit.family),
        "engine": repr(fit.engine),
        "seed": fit.seed,
    }


def diagnostics_of(fit: Fit) -> dict[str, Any] | None:
    diagnostics = getattr(fit.posterior, "diagnostics", None)
    return diagnostics and vars(diagnostics)


def fit_document(findings: Findings) -> dict[str, Any]:
    fit, design = findings.fit, findings.fit.design
    estimates = findings.estimates
    return description_of(fit) | {
        "n": design.n,
        "p": design.p,
        "dropped": design.n_dropped,
        "prob": findings.prob,
        "summary": findings.summary,
        "estimates": estimates.table,
        "clear": estimates.clear,
        "model_checks": fit.checks(),
        "criteria": findings.criteria,
        "bic": fit.bic,
        "log_evidence": fit.log_evidence,
        "diagnostics": diagnostics_of(fit),
        "answers": [answer._asdict() for answer in findings.answers],
        "notes": fit.notes,
    }
