"""The commands, and what they share: grouped options, warnings, errors and exit statuses.

Nothing here or in a command's module imports NumPy, so that `--help` answers at once.
"""

import dataclasses
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from bayesreg.cli.commands import compare, crosscheck, example, fit, predict, report
from bayesreg.cli.spelling import with_flags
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


def _register(name: str, run: Callable[..., None]) -> None:
    """Add a command. An argument that is a dataclass becomes one option for each field."""
    own = inspect.signature(run).parameters
    groups: dict[str, Any] = {
        key: p.annotation for key, p in own.items() if dataclasses.is_dataclass(p.annotation)
    }

    def command(**given: Any) -> None:
        with _guarded():
            for key, group in groups.items():
                given[key] = group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
            run(**given)

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for key in own
        for parameter in (
            inspect.signature(groups[key]).parameters.values() if key in groups else [own[key]]
        )
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=inspect.getdoc(run))(command)


@contextmanager
def _guarded() -> Iterator[None]:
    """Run a command so that a user's mistake ends in one message, and each warning shows once."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"Warning: {with_flags(str(message))}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", BayesregWarning)
            warnings.showwarning = show
            try:
                yield
            finally:
                sys.stdout.flush()
    except BrokenPipeError:
        _abandon_output()
        raise typer.Exit(CLOSED_PIPE) from None
    except InputError as error:
        problem = with_flags(str(error))
    except MemoryError:
        problem = "There is not enough memory. Use fewer rows, columns or draws."
    except OSError as error:
        _abandon_output()
        problem = f"{error.filename or 'Cannot write the output'}: {error.strerror or error}."
    else:
        return
    tell(f"Error: {problem}")
    raise typer.Exit(MISTAKE)


def _abandon_output() -> None:
    """Python flushes standard output once more on its way out, which would fail again."""
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115


for _module in (crosscheck, fit, compare, predict, report, example):
    _register(_module.__name__.rpartition(".")[2], _module.run)
