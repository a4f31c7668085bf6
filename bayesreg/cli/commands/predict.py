"""`bayesreg predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesreg.cli import options
from bayesreg.cli.outputs import claim_file, load_fit, saved_fit
from bayesreg.cli.terminal import show, show_json, tell, working
from bayesreg.errors import InputError, quietly, warn

if TYPE_CHECKING:
    import pandas as pd

    from bayesreg.results.fit import Fit

_output = options.output_option
_New = Annotated[str, typer.Argument(metavar="NEWDATA", help=options.DATA_HELP, show_default=False)]
_Out = Annotated[
    Path | None, _output("--out", "-o", metavar="FILE", help="Write here, and not to the screen.")
]
_Keep = Annotated[
    list[str] | None, _output(metavar="COLUMN", help="Copy this column of NEWDATA. Repeatable.")
]
_Original = Annotated[
    bool, _output("--original-scale", help="Turn a response such as log(y) back into y.")
]
_Score = Annotated[
    bool, _output("--score", help="NEWDATA has the response too: print how well it is predicted.")
]
_Population = Annotated[
    bool, _output("--population", help="Leave out the group terms, and their columns.")
]
_Column = Annotated[
    str | None,
    options.model_option(metavar="COLUMN", help="Only if it is not the column that the fit used."),
]
_ROWS_BETWEEN_REPORTS = 1_000_000


def run(
    fit: options.SavedFit,
    new: _New,
    *,
    out: _Out = None,
    keep: _Keep = None,
    original_scale: _Original = False,
    population: _Population = False,
    prob: options.Prob = 0.95,
    score: _Score = False,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
    model: options.ModelFile = None,
    weights: _Column = None,
    offset: _Column = None,
    reading: options.Reading,
) -> None:
    """Predict any number of new rows from a saved fit, as CSV.

    Each row gets its mean with an interval (mean_lower, mean_upper), and the SD and interval
    (lower, upper) of a new observation.
    """
    from bayesreg.cli.rows import is_predictions, write_rows
    from bayesreg.files import replacing

    if score and (out or keep):
        raise InputError("--score prints totals. Leave out --out and --keep, or --score.")
    if out is not None:
        if out.suffix.lower() in (".parquet", ".xlsx", ".xls"):
            raise InputError(f"Predictions are CSV or JSON, so {out.name} needs another ending.")
        claim_file(
            out.expanduser(), is_predictions, [saved_fit(fit), new, model], overwrite=overwrite
        )
    fitted = load_fit(fit, model)
    response = fitted.design.response
    if not original_scale and response.transform not in ("identity", "unknown"):
        tell(f"These are values of {response.name}. For {response.column}, add --original-scale.")
    settings = {
        "prob": prob,
        "original_scale": original_scale,
        "weights": weights,
        "offset": offset,
        "groups": not population,
    }
    chunks = _chunks(fitted, new, reading, keep or [], [weights, offset])
    with working("Predicting"):
        if score:
            _score(fitted, chunks, settings, as_json=as_json)
            return
        tables = _predictions(fitted, chunks, settings, keep or [])
        if out is None:
            write_rows(tables, sys.stdout.buffer, as_json=as_json)
            return
        with replacing(out) as draft, draft.open("wb") as file:
            write_rows(tables, file, as_json=as_json or out.suffix.lower() == ".json")
    tell(f"Wrote {out}")


def _chunks(
    fit: "Fit", source: str, reading: options.Reading, keep: list[str], numeric: list[str | None]
) -> Iterator["pd.DataFrame"]:
    """The new rows. Columns that are only copied stay as written, so that 007 does not become 7."""
    from bayesreg.io.reading import read_chunks
    from bayesreg.results.inputs import rows_at_hand

    table = rows_at_hand(fit).table
    used = {*(() if table is None else table), *fit.design.encoder.columns, *numeric}
    text = set(keep) - used - {fit.design.response.column, *(reading.numeric or ())}
    keywords: dict[str, Any] = reading.keywords | {"text": [*text, *(reading.text or ())]}
    for chunk in read_chunks(source, like=fit, **keywords):
        yield chunk
        if (done := chunk.index[-1] + 1) % _ROWS_BETWEEN_REPORTS < len(chunk) < done:
            tell(f"{done:,} rows done")


def _predictions(
    fit: "Fit", chunks: Iterator["pd.DataFrame"], settings: dict[str, Any], keep: list[str]
) -> Iterator["pd.DataFrame"]:
    from bayesreg.design.columns import pick

    for chunk, table in _with_one_warning(chunks, lambda chunk: fit.predict(chunk, **settings)):
        kept = pick(chunk, list(dict.fromkeys(keep)))
        taken = {"row", *table}
        yield kept.rename(columns={name: f"{name}_given" for name in taken}).join(table)


def _score(
    fit: "Fit", chunks: Iterator["pd.DataFrame"], settings: dict[str, Any], *, as_json: bool
) -> None:
    import pandas as pd

    from bayesreg.results.prediction import total_scores

    scored = _with_one_warning(chunks, lambda chunk: fit.score_rows(chunk, **settings))
    totals = total_scores(pd.concat(table for _, table in scored))
    if as_json:
        show_json({**totals, "n": int(totals["n"])})
        return
    headline = (
        f"On {totals['n']:,.0f} labelled rows. elpd is the summed log predictive density, and "
        f"coverage is the share inside their {100 * settings['prob']:g}% interval."
    )
    show([headline, totals.drop("n").to_frame()])


def _with_one_warning(
    chunks: Iterator["pd.DataFrame"], compute: Any
) -> Iterator[tuple["pd.DataFrame", "pd.DataFrame"]]:
    """Each chunk with its results. Gaps are counted over all chunks, and told once at the end."""
    rows = gaps = 0
    first, warned = None, ""
    for chunk in chunks:
        with quietly() as notes:
            table = compute(chunk)
        for note in notes:
            if "missing values" not in note and not warned:
                warn(warned := note)
        empty = table.index[table.isna().all(axis=1)]
        rows, gaps = rows + len(table), gaps + len(empty)
        first = empty[0] if first is None and len(empty) else first
        yield chunk, table
    if gaps:
        warn(
            f"{gaps:,} of {rows:,} new rows have missing values, the first being row {first}, so "
            "they have no results. Fill the gaps to get results for them."
        )
