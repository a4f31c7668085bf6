"""`bayesreg fit`."""

from pathlib import Path
from typing import Annotated

from bayesreg.cli import options
from bayesreg.cli.outputs import FIT, REPORT, claim_folder, publish
from bayesreg.cli.terminal import show, show_json, tell, working

_Out = Annotated[
    Path | None,
    options.output_option("--out", "-o", metavar="DIR", help="Write fit.nc and report.html here."),
]
_Report = Annotated[bool, options.output_option(help="With --no-report, --out gets only fit.nc.")]


def run(
    data: options.Data,
    *,
    formula: options.Formula,
    prior: options.PriorText = None,
    family: options.FamilyText = None,
    model: options.ModelFile = None,
    out: _Out = None,
    report: _Report = True,
    as_json: options.AsJson = False,
    prob: options.Prob = 0.95,
    overwrite: options.Overwrite = False,
    effects: options.Effects,
    shaping: options.Shaping,
    engine: options.EngineChoice = None,
    sampling: options.Sampling,
    streaming: options.Streaming,
    reading: options.Reading,
) -> None:
    """Fit a regression, check it, and say what its columns do and how well it will predict."""
    from bayesreg.cli.parsing import model_keywords
    from bayesreg.cli.summaries import fit_output
    from bayesreg.report.findings import Findings
    from bayesreg.results.fit import Fit
    from bayesreg.results.prediction import checked_prob
    from bayesreg.workflow.fitting import fit
    from bayesreg.workflow.streams import can_stream, fit_stream

    keywords, prob = model_keywords(prior, family, model, engine, sampling), checked_prob(prob)
    claim_folder(out, [FIT, REPORT] if report else [FIT], [data, model], overwrite=overwrite)
    fitted: Fit
    possible = model is None and can_stream(keywords["prior"], keywords["engine"])
    possible = possible and not (shaping.noise or effects.effect or effects.cluster)
    if streaming.applies(data, possible=possible):
        keywords |= shaping.keywords() | {"scheduler": streaming.scheduler}
        with working("Fitting in chunks"):
            fitted = fit_stream(formula, data, reading=reading.keywords, **keywords)
    else:
        table = reading.table(data)
        with working("Fitting"):
            fitted = fit(formula, table, progress=True, **keywords, **shaping.keywords(table))
    with working("Leaving out each row"):
        tables, findings = (
            effects.tables(fitted, prob),
            Findings(fitted, prob, cluster=effects.cluster),
        )
        output = fit_output(findings, tables, as_json=as_json)
    if out is not None:
        with working("Saving"):
            fitted.save(out / FIT)
        tell(f"Wrote {out / FIT}")
    publish(
        fitted, out if report else None, prob=prob, effects=tables.values(), cluster=effects.cluster
    )
    (show_json if as_json else show)(output)
