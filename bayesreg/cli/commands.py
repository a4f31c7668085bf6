"""The commands. Each imports the library only once it runs, so that `--help` answers at once."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import bayesreg as br
from bayesreg.cli import options, outputs
from bayesreg.cli.outputs import saved_fit
from bayesreg.cli.terminal import show, working
from bayesreg.errors import InputError
from bayesreg.files import replacing

DISAGREEMENT = 1
_DATA_HELP = "A CSV, TSV, Excel or Parquet table, a folder of them, or - for standard input."
_SOURCES_HELP = f"{_DATA_HELP} Or, with no --formula, two or more saved fits."
Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA_HELP)]
SavedFit = Annotated[Path, typer.Argument(metavar="FIT", help="A fit.nc, or the folder it is in.")]


def crosscheck(
    data: Data,
    model: options.Specification,
    output: outputs.Output,
    shaping: options.Shaping,
    sampling: options.Sampling,
    reading: options.Reading,
) -> None:
    """Answer one model by the closed form, PyMC's MAP, the exact posterior and NUTS.

    The exit status is 1 if they disagree. With --model, NUTS samples your own PyMC model, which is
    held against the one that --prior and --family describe.
    """
    from bayesreg.cli.summaries import crosscheck_output

    keywords, engine = model.parsed(), br.NUTS(**sampling.given("seed"))
    output.prepare(data, model.model)
    table = reading.table(data)
    keywords |= shaping.keywords(table) | {"model": model.model, "seed": sampling.seed}
    with working("Compiling and sampling the PyMC model"):
        result = br.crosscheck(model.formula, table, engine=engine, progress=True, **keywords)
    with working("Computing WAIC and LOO from the draws"):
        summary = crosscheck_output(result, engine, as_json=output.json)
    output.write(result)
    show(summary)
    if not result.agrees:
        raise typer.Exit(DISAGREEMENT)


def fit(
    data: Data,
    model: options.Specification,
    output: outputs.FitOutput,
    effects: options.Effects,
    shaping: options.Shaping,
    sampling: options.EngineChoice,
    streaming: options.Streaming,
    reading: options.Reading,
) -> None:
    """Fit a regression, check it, and say what its columns do and how well it will predict."""
    from bayesreg.results.prediction import checked_prob
    from bayesreg.workflow.streams import can_stream

    keywords = model.keywords(sampling) | {"seed": sampling.seed}
    checked_prob(output.prob)
    output.prepare(data, model.model)
    needs_rows = model.model or shaping.noise or effects.effect or effects.cluster
    possible = not needs_rows and can_stream(keywords["prior"], keywords["engine"])
    if streaming.applies(data, possible=possible):
        keywords |= shaping.keywords({}) | {"scheduler": streaming.scheduler}
        with working("Fitting in chunks"):
            fitted: br.Fit = br.fit_stream(
                model.formula, data, reading=reading.keywords(), **keywords
            )
    else:
        table = reading.table(data)
        keywords |= shaping.keywords(table)
        with working("Fitting"):
            fitted = br.fit(model.formula, table, progress=True, **keywords)
    _present(fitted, output, effects)


def report(
    fit: SavedFit,
    loading: options.Loading,
    output: outputs.IntervalOutput,
    effects: options.Effects,
) -> None:
    """Summarise a saved fit, and with --out write its report."""
    output.prepare(saved_fit(fit), loading.model)
    _present(loading.fit(saved_fit(fit)), output, effects)


def _present(fit: "br.Fit", output: outputs.IntervalOutput, effects: options.Effects) -> None:
    from bayesreg.cli.summaries import fit_output

    with working("Leaving out each row"):
        tables = effects.tables(fit, output.prob)
        summary = fit_output(fit, tables, output.prob, effects.cluster, as_json=output.json)
    output.write(fit, prob=output.prob, effects=tables.values(), cluster=effects.cluster)
    show(summary)


def compare(
    sources: Annotated[list[str], typer.Argument(metavar="DATA | FIT...", help=_SOURCES_HELP)],
    candidates: options.Candidates,
    output: outputs.Output,
    folding: options.Folding,
    shaping: options.Shaping,
    sampling: options.EngineChoice,
    reading: options.Reading,
) -> None:
    """Compare models by LOO, WAIC and AIC, and say whether the data can tell them apart."""
    from bayesreg.cli.summaries import comparison_document, comparison_parts

    splitter, validation = folding.splitter(), None
    if folding.leave_out and (splitter or output.out):
        raise InputError("--leave-out prints one table. It takes no --out or cross-validation.")
    output.prepare(*sources, *(candidates.model or []))
    keywords: dict[str, Any] = {"seed": sampling.seed, "progress": True}
    if candidates.formula:
        if len(sources) > 1:
            raise InputError(f"Formulas take one table, not {len(sources)}. Quote each formula.")
        keywords |= candidates.keywords(sampling)
        table = reading.table(sources[0])
        keywords |= {"table": table, **shaping.keywords(table)}
    else:
        fitting = candidates.given("name") or sampling.given("seed")
        tabular = (shaping, reading) != (options.Shaping(), options.Reading())
        if len(sources) < 2 or fitting or tabular or folding.groups or folding.time:
            raise InputError(
                "Give a table and --formula, or else two or more saved fits. Those keep their own "
                "settings, and take only --name, --folds, --repeats, --seed and the output options."
            )
        paths = candidates.named(sources)
        keywords["models"] = {name: br.load(saved_fit(path)) for name, path in paths.items()}
    with working("Fitting and leaving out each row"):
        found = br.compare(**keywords, leave_out=folding.leave_out)
    if splitter is not None:
        with working("Cross-validating"):
            validation = br.cross_validate(**keywords, folds=splitter, by="elpd")
    output.write(found, validation=validation)
    if not output.json:
        show(comparison_parts(found, validation))
    elif folding.leave_out:
        show({key: getattr(found, key) for key in ("best", "verdict", "table", "notes")})
    else:
        show(comparison_document(found, validation))


def predict(
    fit: SavedFit,
    new: Annotated[str, typer.Argument(metavar="NEWDATA", help=_DATA_HELP)],
    output: outputs.PredictionOutput,
    rows: options.NewRows,
    reading: options.Reading,
) -> None:
    """Predict any number of new rows from a saved fit, as CSV.

    Each row gets its mean with an interval (mean_lower, mean_upper), and the SD and interval
    (lower, upper) of a new observation.
    """
    from bayesreg.cli.predictions import write_predictions

    output.prepare(saved_fit(fit), new, rows.model)
    fitted = rows.fit(saved_fit(fit))
    with working("Predicting"):
        write_predictions(fitted, new, output, rows.given("model"), reading)


def example(destination: outputs.Destination) -> None:
    """Write the diabetes table and its credit, to try the other commands on."""
    names = "diabetes.csv", "diabetes.txt"
    contents = {name: (files("bayesreg.cli") / name).read_bytes() for name in names}
    for name in names:
        destination.claim(name, lambda old: old.read_bytes() == contents[old.name])
    table, credit = (Path(destination.out or "", name) for name in names)
    for path in table, credit:
        with replacing(path) as draft:
            draft.write_bytes(contents[path.name])
    print(f"{contents[credit.name].decode()}\nWrote {table} and {credit}. Now try:\n")
    print(f'    bayesreg crosscheck {shlex.quote(str(table))} --formula "y ~ ." --out report')
