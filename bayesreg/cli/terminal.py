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


def show(result: Mapping[str, Any] | Iterable[Part]) -> None:
    """Print a document as JSON, or paragraphs and tables as text."""
    if isinstance(result, Mapping):
        print(json.dumps(plain(result), indent=2, allow_nan=False))
    else:
        print("\n\n".join(map(_text, result)))


def _text(part: Part) -> str:
    if isinstance(part, str):
        width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
        return textwrap.fill(printable(part), width, break_on_hyphens=False)
    half, hidden = _MOST_ROWS // 2, len(part) - _MOST_ROWS
    table = part.iloc[[*range(half), *range(-half, 0)]] if hidden > 0 else part
    table = table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    table = table.rename(index=printable, columns=printable)
    lines = table.to_string(float_format=number, na_rep="-", index_names=False).splitlines()
    if hidden > 0:
        lines.insert(-half, f"... {hidden:,} more rows, which --json gives")
    return "\n".join(lines)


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
