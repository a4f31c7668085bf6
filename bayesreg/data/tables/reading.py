"""`read_table` and `read_chunks`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from bayesreg.data.tables.options import Options


def read_table(source: Any, columns: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
    """Read a table."""
    given = Options.from_keywords(options)
    if str(source).endswith(".parquet"):
        return pd.read_parquet(source, columns=columns)
    return pd.read_csv(
        sys.stdin if source == "-" else source, sep=given.separator or ",", usecols=columns
    )


def read_chunks(
    source: Any, columns: Sequence[str] | None = None, rows: int = 100_000, **options: Any
) -> Iterator[pd.DataFrame]:
    """Read a table in runs of rows."""
    table = read_table(source, columns, **options)
    for start in range(0, len(table), rows):
        yield table.iloc[start : start + rows]
