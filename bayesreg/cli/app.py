"""The application, and what its commands share: grouped options, warnings and exit statuses."""

import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Annotated, Any

import typer

from bayesreg.cli.commands import compare, crosscheck, example, fit, predict, report
from bayesreg.cli.options import with_flags
from bayesreg.cli.terminal import tell
from bayesreg.errors import BayesregWarning, InputError

MISTAKE, CLOSED_PIPE = 2, 141

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"bayesreg {version('bayesreg')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Regularised linear regression with honest uncertainty. To try it:

    bayesreg example

    bayesreg crosscheck diabetes.csv --formula "y ~ ." --out report
    """


def _register(run: Callable[..., None]) -> None:
    """Add a command. A parameter that is a `Group` becomes one option for each field."""
    own = inspect.signature(run).parameters.values()
    groups: dict[str, Any] = {it.name: it.annotation for it in own if is_dataclass(it.annotation)}

    def command(**given: Any) -> None:
        with _guarded():
            values = {
                name: group(**{it.name: given.pop(it.name) for it in fields(group)})
                for name, group in groups.items()
            }
            run(**given, **values)

    parameters = [it for it in own if it.name not in groups]
    parameters += [it for group in groups.values() for it in group.parameters()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {it.name: it.annotation for it in parameters}
    app.command(run.__name__, help=inspect.getdoc(run))(command)


@contextmanager
def _guarded() -> Iterator[None]:
    """Run a command so that a user's mistake ends in one message, and each warning shows once."""
    tell_once = cache(tell)
    try:
        with warnings.catch_warnings(action="always", category=BayesregWarning):
            warnings.showwarning = lambda it, *_, **__: tell_once(f"Warning: {with_flags(str(it))}")
            try:
                yield
            finally:
                sys.stdout.flush()
        return
    except InputError as error:
        problem = with_flags(str(error))
    except MemoryError:
        problem = "There is not enough memory. Use fewer rows, columns or draws."
    except OSError as error:
        # Python flushes standard output once more on its way out, which would fail again.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(CLOSED_PIPE) from None
        problem = f"{error.filename or 'Cannot write the output'}: {error.strerror or error}."
    tell(f"Error: {problem}")
    raise typer.Exit(MISTAKE)


for _command in (crosscheck, fit, compare, predict, report, example):
    _register(_command)
