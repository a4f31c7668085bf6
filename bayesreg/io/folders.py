"""A folder of files that together are one table."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd

from bayesreg.errors import InputError

_PARQUET = re.compile(r"(?i).*\.(parquet|parq|pq)")
_TEXT = re.compile(r"(?i).*\.(csv|tsv)(\.(gz|bz2|zst|lz4))?")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


class Member(NamedTuple):
    """A file, with the columns that subfolders such as `year=2024` give to all its rows."""

    path: Any
    constants: dict[str, Any]
    alone: bool = False

    def completed(self, frame: pd.DataFrame, wanted: Any) -> pd.DataFrame:
        for name, value in self.constants.items():
            if name in wanted or not wanted:
                codes = np.full(len(frame), -1 if value is None else 0, dtype=np.int8)
                frame[name] = pd.Categorical.from_codes(codes, [] if value is None else [value])
        return frame


def members(source: Any) -> list[Member]:
    """The source itself, or a folder's Parquet, CSV and TSV files, with part-2 before part-10."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(os.path.expanduser(source)):
        return [Member(source, {}, alone=True)]
    folder, found, seen = Path(source).expanduser(), [], dict[str, str]()
    for place, subfolders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        if (other := seen.setdefault(os.path.realpath(place), place)) != place:
            raise InputError(f"{place} and {other} are one folder. Remove the link between them.")
        subfolders[:] = [name for name in subfolders if name[0] not in "._"]
        found += [Path(place, name) for name in names if name[0] not in "._"]
    kinds = [[path for path in found if kind.fullmatch(path.name)] for kind in (_PARQUET, _TEXT)]
    if all(kinds):
        raise InputError(
            f"The folder {source} holds both {kinds[0][0].name} and {kinds[1][0].name}, which may "
            "be the same rows twice. Keep Parquet and text files in separate folders."
        )
    if not any(kinds):
        raise InputError(f"The folder {source} holds no .parquet, .csv or .tsv file. Name a file.")
    keys = {path: _keys(path, folder) for path in sorted(max(kinds), key=_natural)}
    columns = {name for own in keys.values() for name in own}
    typed = {name: _typed({it[name] for it in keys.values() if name in it}) for name in columns}
    return [Member(path, {k: typed[k].get(v) for k, v in it.items()}) for path, it in keys.items()]


def _unreadable(error: OSError) -> None:
    raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.")


def _natural(path: Path) -> list[Any]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]


def _keys(path: Path, folder: Path) -> dict[str, Any]:
    parts = (part.split("=", 1) for part in path.parent.relative_to(folder).parts if "=" in part)
    return {unquote(name): unquote(text) for name, text in parts}


def _typed(texts: set[str]) -> dict[str, Any]:
    """The values of one key, all of one type. They are numbers only if they stay distinct."""
    texts = texts - {_NO_VALUE}
    if not all(map(_NUMBER.fullmatch, texts)) or len(set(map(float, texts))) < len(texts):
        return {text: text for text in texts}
    kind = float if any("." in text for text in texts) else int
    return {text: kind(text) for text in texts}
