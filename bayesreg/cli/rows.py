"""Predictions as CSV or JSON, a chunk at a time, with users' text kept as text."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesreg.cli.terminal import plain

# A spreadsheet would run a cell that starts so, unless it is a number or follows an apostrophe.
_FORMULA = re.compile(r"^(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)(?=\s*[=+\-@])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write_rows(tables: Iterable[pd.DataFrame], file: BinaryIO, *, as_json: bool) -> None:
    """Write tables with the same columns as one, after a column "row" that holds their index."""
    numbered = (table.reset_index(names="row") for table in tables)
    (_write_json if as_json else _write_csv)(numbered, file)


def is_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(
        re.match(rb'row,.*_lower,.*,lower,upper(,mean)?\n|\[\n\{"row": 0, .*_lower"', start)
    )


def _inert(text: str) -> str:
    return _FORMULA.sub("'", _CONTROL.sub("?", text))


def _write_csv(tables: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for count, table in enumerate(tables):
        if not count:
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow(map(_inert, table.columns))
            file.write(header.getvalue().encode())
        for name in table.select_dtypes("str"):
            table[name] = table[name].map(_inert, na_action="ignore").astype("str")
        body = pa.BufferOutputStream()
        settings = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), body, settings)
        file.write(body.getvalue())


def _write_json(tables: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    opening, encode = "[\n", json.JSONEncoder(allow_nan=False, default=plain).encode
    for table in tables:
        finite = table.notna() & ~table.isin([math.inf, -math.inf])
        cells = table.astype(object).where(finite, None).to_numpy().tolist()
        names = list(table.columns)
        lines = (encode(dict(zip(names, row, strict=True))) for row in cells)
        file.write((opening + ",\n".join(lines)).encode())
        opening = ",\n"
    file.write(b"\n]\n")
