"""The commands. Each imports the library only once it runs, so that `--help` answers at once."""

import inspect
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import bayesreg as br
from bayesreg.cli import options, outputs
from bayesreg.cli.options import with_flags
from bayesreg.cli.outputs import saved_fit
from bayesreg.cli.terminal import show, tell, working
from bayesreg.errors import BayesregWarning, InputError
from bayesreg.files import replacing

DISAGREEMENT, MISTAKE, CLOSED_PIPE = 1, 2, 141
_DATA_HELP = "A CSV, TSV, Excel or Parquet table, a folder of them, or - for standard input."
_SOURCES_HELP = f"{_DATA_HELP} Or, with no --formula, two or more saved fits."
Data = Annotated[str, typer.Argument(metavar="DATA", help=_DATA_HELP)]
SavedFit = Annotated[Path, typer.Argument(metavar="FIT", help="A fit.nc, or the folder it is in.")]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bayesreg {version('bayesreg')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Regularised linear regression with honest uncertainty. To try it:

    bayesreg example

    bayesreg crosscheck diabetes.csv --formula "y ~ ." --out report
    """


def _command(run: Callable[..., None]) -> None:
    """Add a command. A parameter that is a `Group` becomes one option for each field."""
    own = inspect.signature(run).parameters.values()
    groups: dict[str, Any] = {it.name: it.annotation for it in own if is_dataclass(it.annotation)}

    def command(**given: Any) -> None:
        with _guarded():
            values = {
                name: group(**{it.name: given.pop(it.name) for it in fields(group)})
                for name, group in groups.items()
            }
            run(**given, **values)

    parameters = [it for it in own if it.name not in groups]
    parameters += [it for group in groups.values() for it in group.parameters()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {it.name: it.annotation for it in parameters}
    app.command(run.__name__, help=inspect.getdoc(run))(command)


@contextmanager
def _guarded() -> Iterator[None]:
    """Run a command so that a user's mistake ends in one message, and each warning shows once."""
    tell_once = cache(tell)
    try:
        with warnings.catch_warnings(action="always", category=BayesregWarning):
            warnings.showwarning = lambda it, *_, **__: tell_once(f"Warning: {with_flags(str(it))}")
            try:
                yield
            finally:
                sys.stdout.flush()
        return
    except InputError as error:
        problem = with_flags(str(error))
    except MemoryError:
        problem = "There is not enough memory. Use fewer rows, columns or draws."
    except OSError as error:
        # Python flushes standard output once more on its way out, which would fail again.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(CLOSED_PIPE) from None
        problem = f"{error.filename or 'Cannot write the output'}: {error.strerror or error}."
    tell(f"Error: {problem}")
    raise typer.Exit(MISTAKE)


@_command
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


@_command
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

    keywords: dict[str, Any] = model.keywords(sampling) | {"seed": sampling.seed}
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


def _present(fit: br.Fit, output: outputs.IntervalOutput, effects: options.Effects) -> None:
    from bayesreg.cli.summaries import fit_output

    with working("Leaving out each row"):
        tables = effects.tables(fit, output.prob)
        summary = fit_output(fit, tables, output.prob, effects.cluster, as_json=output.json)
    output.write(fit, prob=output.prob, effects=tables.values(), cluster=effects.cluster)
    show(summary)


@_command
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


@_command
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


@_command
def report(
    fit: SavedFit,
    loading: options.Loading,
    output: outputs.IntervalOutput,
    effects: options.Effects,
) -> None:
    """Summarise a saved fit, and with --out write its report."""
    output.prepare(saved_fit(fit), loading.model)
    _present(loading.fit(saved_fit(fit)), output, effects)


@_command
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
