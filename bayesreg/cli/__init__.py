"""The `bayesreg` command."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line as a process of its own, and exit."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def unraisable(details: Any) -> None:
        # Python would print and then ignore a Ctrl-C that lands in a compiler's callback.
        if interrupted:
            os._exit(INTERRUPTED)
        sys.__unraisablehook__(details)

    # Imports make a million objects that stay. Left alone, the collector would go through them
    # again and again, and once more at exit: a fifth of a small job's time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = unraisable
    try:
        for stream in (sys.stdout, sys.stderr):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
        from bayesreg.cli.app import app

        app(args=arguments, prog_name="bayesreg")
    except BaseException:
        # Libraries turn an interruption into all sorts of errors.
        if not interrupted:
            raise
    sys.exit(INTERRUPTED)
