"""Progress on standard error, for loops that turn out to be long."""

import sys
from collections.abc import Collection, Iterator
from time import monotonic

# Seconds before the first line, and between lines.
PATIENCE = 5.0


def tracked[T](items: Collection[T], label: str, *, always: bool = False) -> Iterator[T]:
    """The items, with a line such as "Fold 3 of 10" every few seconds, or `always` for each."""
    start = last = monotonic()
    for count, item in enumerate(items, 1):
        if (now := monotonic()) - last > PATIENCE or always:
            line = f"{label} {count:,} of {len(items):,}, after {now - start:.0f} s"
            print(line, file=sys.stderr, flush=True)
            last = now
        yield item
