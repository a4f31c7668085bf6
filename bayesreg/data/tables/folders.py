"""A folder of files that together are one table."""

import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd

from bayesreg.data.tables.sources import NoRowsError
from bayesreg.errors import InputError

_PARQUET = re.compile(r"(?i).*\.(parquet|parq|pq)")
_TEXT = re.compile(r"(?i).*\.(csv|tsv)(\.(gz|bz2|zst|lz4))?")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Member(NamedTuple):
    """A file, with the columns that subfolders such as `year=2024` give to all its rows."""

    path: Any
    constants: dict[str, Any]
    alone: bool = False

    def may_be_empty(self) -> AbstractContextManager[None]:
        """Programs that write a folder leave files without rows in it."""
        return nullcontext() if self.alone else suppress(NoRowsError)

    def completed(self, frame: pd.DataFrame, wanted: Any) -> pd.DataFrame:
        for name, value in self.constants.items():
            if name in wanted or not wanted:
                codes = np.full(len(frame), -1 if value is None else 0, dtype=np.int8)
                frame[name] = pd.Categorical.from_codes(codes, [] if value is None else [value])
        return frame


def is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))


def members(source: Any) -> list[Member]:
    """The source itself, or a folder's Parquet, CSV and TSV files, with part-2 before part-10."""
    if not is_folder(source):
        return [Member(source, {}, alone=True)]
    folder = Path(source).expanduser()
    found = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    kinds = [[path for path in found if kind.fullmatch(path.name)] for kind in (_PARQUET, _TEXT)]
    if all(kinds):
        raise InputError(
            f"The folder {source} holds both {kinds[0][0].name} and {kinds[1][0].name}, which may "
            "be the same rows twice. Keep Parquet and text files in separate folders."
        )
    if not any(kinds):
        raise InputError(f"The folder {source} holds no .parquet, .csv or .tsv file. Name a file.")
    paths = sorted(kinds[0] or kinds[1], key=_natural)
    return [Member(path, _constants(path.relative_to(folder))) for path in paths]


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]


def _constants(path: Path) -> dict[str, Any]:
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part)
    return {name: _value(text) for name, text in pairs}


def _value(text: str) -> Any:
    if text == _NO_VALUE:
        return None
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
