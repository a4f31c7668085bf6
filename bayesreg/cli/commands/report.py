"""`bayesreg report`."""

from bayesreg.cli import options
from bayesreg.cli.outputs import REPORT, claim_folder, load_fit, publish, saved_fit
from bayesreg.cli.terminal import show, show_json


def run(
    fit: options.SavedFit,
    *,
    model: options.ModelFile = None,
    out: options.ReportFolder = None,
    as_json: options.AsJson = False,
    prob: options.Prob = 0.95,
    overwrite: options.Overwrite = False,
    effects: options.Effects,
) -> None:
    """Summarise a saved fit, and with --out write its report."""
    from bayesreg.cli.summaries import fit_output
    from bayesreg.report.findings import Findings

    claim_folder(out, [REPORT], [saved_fit(fit), model], overwrite=overwrite)
    findings = Findings(load_fit(fit, model), prob, cluster=effects.cluster)
    tables = effects.tables(findings.fit, prob)
    output = fit_output(findings, tables, as_json=as_json)
    publish(findings.fit, out, prob=prob, effects=tables.values(), cluster=effects.cluster)
    (show_json if as_json else show)(output)
