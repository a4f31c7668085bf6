"""`bayesreg crosscheck`."""

from dataclasses import asdict

import typer

from bayesreg.cli import options
from bayesreg.cli.outputs import REPORT, claim_folder, publish
from bayesreg.cli.spelling import with_flags
from bayesreg.cli.terminal import show, show_json, working

DISAGREEMENT = 1


def run(
    data: options.Data,
    *,
    formula: options.Formula,
    prior: options.PriorText = None,
    family: options.FamilyText = None,
    model: options.ModelFile = None,
    out: options.ReportFolder = None,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
    shaping: options.Shaping,
    sampling: options.Sampling,
    reading: options.Reading,
) -> None:
    """Answer one model by the closed form, PyMC's MAP, the exact posterior and NUTS.

    The exit status is 1 if they disagree. With --model, NUTS samples your own PyMC model, which is
    held against the one that --prior and --family describe.
    """
    from bayesreg.cli.parsing import parse_family, parse_prior
    from bayesreg.cli.summaries import answer_parts, diagnostics_of, failure_parts, fit_document
    from bayesreg.report.findings import Findings, circumstances, subject_of
    from bayesreg.workflow.crosschecking import crosscheck

    described = {"prior": parse_prior(prior), "family": parse_family(family)}
    engine = sampling.engine(options.EngineName.nuts)
    claim_folder(out, [REPORT], [data, model], overwrite=overwrite)
    table = reading.table(data)
    keywords = shaping.keywords(table) | described
    keywords |= {"engine": engine, "model": model, "seed": sampling.seed}
    with working("Compiling and sampling the PyMC model"):
        result = crosscheck(formula, table, progress=True, **keywords)
    with working("Computing WAIC and LOO from the draws"):
        findings, criteria = Findings(result.fit), result.criteria
    publish(result, out)
    if as_json:
        show_json(
            {"agrees": result.agrees, "verdict": result.verdict}
            | fit_document(findings)
            | {
                "engine": repr(engine),
                "diagnostics": diagnostics_of(result.sampled),
                "checks": [asdict(check) | {"passed": check.passed} for check in result.checks],
                "coefficients": result.coefficients,
                "scales": result.scales,
                "z": result.z,
                "penalties": result.penalties,
                "criteria": criteria,
                "notes": result.notes,
            }
        )
    else:
        headline = f"Crosscheck of {subject_of(result.fit)} on {circumstances(result)}"
        found = [*failure_parts(result.fit), *answer_parts(findings)]
        show([headline, *result.details(), *found, *map(with_flags, result.conclusion())])
    if not result.agrees:
        raise typer.Exit(DISAGREEMENT)
