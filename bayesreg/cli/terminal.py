"""Results on standard output, as text or JSON, and everything else on standard error."""

import json
import math
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bayesreg.display import Part, number, printable

# Work is announced once it has lasted this many seconds, and again after this many.
_PATIENCE, _REMINDER = 1.5, 15.0
_MOST_ROWS = 60


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def working(step: str) -> Iterator[None]:
    """Name a step if it turns out to be a long one, and say now and then that it goes on."""
    done, start = threading.Event(), time.monotonic()

    def announce() -> None:
        if not done.wait(_PATIENCE):
            tell(f"{step} ...")
        while not done.wait(_REMINDER):
            tell(f"{step}, {time.monotonic() - start:.0f} s so far ...")

    threading.Thread(target=announce, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def show(parts: Iterable[Part]) -> None:
    """Print paragraphs and tables. A paragraph is wrapped only for a terminal."""
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
    texts = []
    for part in parts:
        if isinstance(part, str):
            texts.append(textwrap.fill(printable(part), width, break_on_hyphens=False))
            continue
        half = _MOST_ROWS // 2
        long = len(part) > _MOST_ROWS
        table = part.iloc[[*range(half), *range(-half, 0)]] if long else part
        table = table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        table = table.rename(index=printable, columns=printable)
        lines = table.to_string(float_format=number, na_rep="-", index_names=False).splitlines()
        if long:
            lines.insert(-half, f"... {len(part) - _MOST_ROWS:,} more rows, which --json gives")
        texts.append("\n".join(lines))
    print("\n\n".join(texts))


def show_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(plain(document), indent=2, allow_nan=False))


def plain(value: Any) -> Any:
    """JSON's types. A table is an object by row, and a number that is not finite is null."""
    match value:
        case float():
            return float(value) if math.isfinite(value) else None
        case None | int() | str():
            return value
        case Mapping():
            return {str(key): plain(each) for key, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
    if hasattr(value, "columns"):
        return plain(value.to_dict("index"))
    return plain(value.item()) if hasattr(value, "item") else str(value)
