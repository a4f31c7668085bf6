"""What the commands print: paragraphs and tables, or a document for JSON."""

from dataclasses import asdict
from typing import Any

import pandas as pd

import bayesreg as br
from bayesreg.cli.options import with_flags
from bayesreg.display import Part
from bayesreg.report.findings import Findings, circumstances, subject_of
from bayesreg.results.criteria import criteria_parts
from bayesreg.results.effects import shown_effect

type Document = dict[str, Any]


def fit_output(
    fit: br.Fit, effects: dict[str, pd.DataFrame], prob: float, cluster: Any, *, as_json: bool
) -> Document | list[Part]:
    findings = Findings(fit, prob, cluster=cluster)
    if as_json:
        rows = {name: it.reset_index().to_dict("records") for name, it in effects.items()}
        return _fit_document(findings) | {"effects": rows}
    return [
        f"Fit of {subject_of(fit)} on {circumstances(fit)}",
        *_failures(findings),
        f"The posterior, and the estimate with no shrinkage, with {findings.interval}s:",
        *findings.estimates.parts(),
        *(it for table, caption in map(shown_effect, effects.values()) for it in (caption, table)),
        *criteria_parts(findings.criteria),
        *_answers(findings),
    ]


def crosscheck_output(
    result: br.Crosscheck, engine: Any, *, as_json: bool
) -> Document | list[Part]:
    findings = Findings(result.fit)
    if not as_json:
        headline = f"Crosscheck of {subject_of(result.fit)} on {circumstances(result)}"
        found = [*_failures(findings), *_answers(findings)]
        return [headline, *result.details(), *found, *map(with_flags, result.conclusion())]
    return {
        **_attributes(result, "agrees", "verdict"),
        **_fit_document(findings),
        "engine": repr(engine),
        "diagnostics": _diagnostics(result.sampled),
        "checks": [asdict(check) | {"passed": check.passed} for check in result.checks],
        **_attributes(result, "coefficients", "scales", "z", "penalties", "criteria", "notes"),
    }


def comparison_parts(comparison: Any, validation: Any) -> list[Part]:
    parts, notes = list(comparison._parts()), list(comparison.notes)
    if validation is not None:
        table = validation.table.loc[comparison.table.index].rename(index=comparison.short_names)
        parts += [validation.headline, table, *(it for it in validation.notes if it not in notes)]
        notes += validation.notes
    return [with_flags(it) if isinstance(it, str) and it in notes else it for it in parts]


def comparison_document(comparison: br.Comparison, validation: Any) -> Document:
    rows = comparison.influential_rows()
    folds = validation and _attributes(validation, "scheme", "seed", "verdict", "table", "notes")
    return {
        **_attributes(comparison, "response", "n", "best", "decisive", "verdict", "winners"),
        **_attributes(comparison, "table", "evidence"),
        "models": {name: _description(comparison.fits[name]) for name in comparison.table.index},
        "influential_rows": [{"row": row, **values} for row, values in rows.iterrows()],
        "cross_validation": folds,
        "notes": comparison.notes,
    }


def _answers(findings: Findings) -> list[str]:
    return [f"{question} {short}. {full}" for question, short, full in findings.answers]


def _failures(findings: Findings) -> list[str]:
    return [f"Check failed. {with_flags(message)}" for message in findings.unremedied]


def _attributes(result: Any, *names: str) -> Document:
    return {name: getattr(result, name) for name in names}


def _description(fit: br.Fit) -> Document:
    parts = _attributes(fit, "prior", "family", "engine")
    described = {name: part and repr(part) for name, part in parts.items()}
    return {"formula": fit.design.formula, **described, "seed": fit.seed}


def _diagnostics(fit: br.Fit) -> Document | None:
    diagnostics = getattr(fit.posterior, "diagnostics", None)
    return diagnostics and asdict(diagnostics)


def _fit_document(findings: Findings) -> Document:
    fit = findings.fit
    return _description(fit) | {
        **_attributes(fit.design, "n", "p"),
        "dropped": fit.design.n_dropped,
        **_attributes(findings, "prob", "summary", "criteria"),
        "estimates": findings.estimates.table,
        "clear": findings.estimates.clear,
        "model_checks": fit.checks(),
        "diagnostics": _diagnostics(fit),
        "answers": [answer._asdict() for answer in findings.answers],
        **_attributes(fit, "bic", "log_evidence", "notes"),
    }
