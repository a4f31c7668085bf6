"""Predictions as CSV or JSON, a chunk at a time, with users' text kept as text."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

import bayesreg as br
from bayesreg.cli.options import Reading
from bayesreg.cli.outputs import PredictionOutput
from bayesreg.cli.terminal import plain, show, tell
from bayesreg.design.columns import pick
from bayesreg.errors import quietly, warn
from bayesreg.files import replacing
from bayesreg.results.prediction import total_scores

_ROWS_BETWEEN_REPORTS = 1_000_000
# A spreadsheet would run a cell that starts so, unless it is a number or follows an apostrophe.
_FORMULA = re.compile(r"^(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)(?=\s*[=+\-@])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OPENING = re.compile(rb'row,.*_lower,.*,lower,upper(,mean)?\n|\[\n\{"row": 0, .*_lower"')


def write_predictions(
    fit: br.Fit, source: str, output: PredictionOutput, columns: dict[str, Any], reading: Reading
) -> None:
    """`columns` names those of the weights and the offset, where they were given."""
    response, keep = fit.design.response, list(dict.fromkeys(output.keep or []))
    if not output.original_scale and response.transform not in ("identity", "unknown"):
        tell(f"These are values of {response.name}. For {response.column}, add --original-scale.")
    # Columns that are only copied stay as written, so that 007 does not become 7.
    table = fit.design.sample.table
    used = {*(() if table is None else table), *fit.design.encoder.columns, *columns.values()}
    text = [*set(keep) - used - {response.column, *(reading.numeric or ())}, *(reading.text or ())]
    keywords: dict[str, Any] = reading.keywords() | {"text": text}
    chunks = br.read_chunks(source, like=fit, **keywords)
    method = fit.score_rows if output.score else fit.predict
    method = partial(method, prob=output.prob, original_scale=output.original_scale, **columns)
    tables = _results(chunks, partial(method, groups=not output.population), keep)
    if output.score:
        totals = total_scores(pd.concat(tables))
        headline = (
            f"On {totals['n']:,.0f} labelled rows. elpd is the summed log predictive density, and "
            f"coverage is the share inside their {100 * output.prob:g}% interval."
        )
        document = {**totals, "n": int(totals["n"])}
        show(document if output.json else [headline, totals.drop("n").to_frame()])
    elif output.out is None:
        (_write_json if output.json else _write_csv)(tables, sys.stdout.buffer)
    else:
        as_json = output.json or output.out.suffix.lower() == ".json"
        with replacing(output.out) as draft, draft.open("wb") as file:
            (_write_json if as_json else _write_csv)(tables, file)
        tell(f"Wrote {output.out}")


def _results(
    chunks: Iterable[pd.DataFrame], compute: Callable[..., pd.DataFrame], keep: list[str]
) -> Iterator[pd.DataFrame]:
    """Each chunk's `keep` columns and results. Missing values get one warning, at the end."""
    rows = incomplete = 0
    first, warned = None, ""
    for chunk in chunks:
        with quietly() as notes:
            table = compute(chunk)
        for note in notes:
            if "missing values" not in note and not warned:
                warn(warned := note)
        empty = table.index[table.isna().all(axis=1)]
        rows, incomplete = rows + len(table), incomplete + len(empty)
        first = empty[0] if first is None and len(empty) else first
        renamed = {name: f"{name}_given" for name in ("row", *table)}
        if keep:  # As floats, long identifiers would be written like 1e+11.
            kept = pick(chunk, keep)
            kept = kept.astype(kept.select_dtypes(float).convert_dtypes().dtypes)
            table = kept.rename(columns=renamed).join(table)
        yield table
        if rows % _ROWS_BETWEEN_REPORTS < len(chunk) < rows:
            tell(f"{rows:,} rows done")
    if incomplete:
        warn(
            f"{incomplete:,} of {rows:,} new rows have missing values, the first being row "
            f"{first}, so they have no results. Fill in the values to get results for them."
        )


def is_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_OPENING.match(file.read(4096)))


def _inert(text: str) -> str:
    return _FORMULA.sub("'", _CONTROL.sub("?", text))


def _write_csv(tables: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for count, table in enumerate(it.reset_index(names="row") for it in tables):
        if not count:
            header = table.head(0).rename(columns=_inert)  # Arrow would quote every name
            file.write(header.to_csv(index=False, lineterminator="\n").encode())
        for name in table.select_dtypes("str"):
            table[name] = table[name].map(_inert, na_action="ignore").astype("str")
        body, settings = pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), body, settings)
        file.write(body.getvalue())


def _write_json(tables: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    encode = json.JSONEncoder(allow_nan=False, default=plain).encode
    for count, table in enumerate(it.reset_index(names="row") for it in tables):
        finite, names = table.notna() & ~table.isin([math.inf, -math.inf]), list(table)
        cells = table.astype(object).where(finite, None).to_numpy().tolist()
        lines = ",\n".join(encode(dict(zip(names, row, strict=True))) for row in cells)
        file.write(f"{',' if count else '['}\n{lines}".encode())
    file.write(b"\n]\n")
