"""Progress on standard error, for loops that turn out to be long."""

import sys
from collections.abc import Callable, Collection, Iterator
from time import monotonic

# Seconds before the first line, and between lines.
PATIENCE = 5.0


def reporter(label: str, *, always: bool = False) -> Callable[[int, int], None]:
    """Given a count and a total, it prints "Fold 3 of 10" every few seconds, or `always`."""
    start = last = monotonic()

    def report(count: int, total: int) -> None:
        nonlocal last
        if (now := monotonic()) - last > PATIENCE or always:
            line = f"{label} {count:,} of {total:,}, after {now - start:.0f} s"
            print(line, file=sys.stderr, flush=True)
            last = now

    return report


def tracked[T](items: Collection[T], label: str, *, always: bool = False) -> Iterator[T]:
    """The items, each reported as it is taken."""
    report = reporter(label, always=always)
    for count, item in enumerate(items, 1):
        report(count, len(items))
        yield item
