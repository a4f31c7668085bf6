"""What the commands print about a fit."""

from typing import Any

from bayesreg.display import Part
from bayesreg.report.findings import Findings, circumstances, subject_of
from bayesreg.results.criteria import criteria_parts
from bayesreg.results.fit import Fit


def answer_parts(findings: Findings) -> list[Part]:
    return [f"{question} {short}. {full}" for question, short, full in findings.answers]


def fit_parts(findings: Findings) -> list[Part]:
    fit, criteria = findings.fit, findings.criteria
    return [
        f"Fit of {subject_of(fit)} on {circumstances(fit)}",
        f"The posterior, with {findings.interval}s:",
        findings.summary.dropna(how="all"),
        *criteria_parts(criteria),
        *answer_parts(findings),
    ]


def diagnostics_of(fit: Fit) -> dict[str, Any] | None:
    diagnostics = getattr(fit.posterior, "diagnostics", None)
    return diagnostics and vars(diagnostics)


def fit_document(findings: Findings) -> dict[str, Any]:
    fit, design = findings.fit, findings.fit.design
    return {
        "formula": design.formula,
        "n": design.n,
        "p": design.p,
        "dropped": design.n_dropped,
        "prior": fit.prior and repr(fit.prior),
        "family": fit.family and repr(fit.family),
        "engine": repr(fit.engine),
        "seed": fit.seed,
        "prob": findings.prob,
        "summary": findings.summary,
        "criteria": findings.criteria,
        "bic": fit.bic,
        "log_evidence": fit.log_evidence,
        "diagnostics": diagnostics_of(fit),
        "answers": [answer._asdict() for answer in findings.answers],
        "notes": fit.notes,
    }
