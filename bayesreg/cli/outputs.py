"""Where `--out` may write: never over an input, and not unasked over another program's file."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesreg.cli.terminal import tell, working
from bayesreg.errors import InputError

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

REPORT, FIT = "report.html", "fit.nc"
type Inputs = Iterable[str | Path | None]


def claim_file(
    path: Path, is_ours: Callable[[Path], bool], inputs: Inputs, *, overwrite: bool
) -> None:
    """Refuse now, before the work, what could not or should not be written after it."""
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if nearest != path:
        if not nearest.is_dir():
            raise InputError(f"Cannot write {path}: {nearest} is a file. Give another --out.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write in {nearest}: permission denied. Give another --out.")
        return
    if not path.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give another --out.")
    if any(_is_input(path, source) for source in inputs if source is not None):
        raise InputError(f"Writing {path} would destroy an input. Give another --out.")
    if not overwrite and path.stat().st_size and not is_ours(path):
        raise InputError(
            f"{path} exists, and bayesreg did not write it. Give another --out, or --overwrite."
        )


def claim_folder(
    out: Path | None, names: Iterable[str], inputs: Inputs, *, overwrite: bool
) -> None:
    if out is not None:
        for name in names:
            is_ours = _is_report if name == REPORT else _is_fit
            claim_file(out.expanduser() / name, is_ours, inputs, overwrite=overwrite)


def publish(result: Any, out: Path | None, **options: Any) -> None:
    """Write the report, if a folder was named."""
    if out is not None:
        with working("Drawing the report"):
            from bayesreg.report.writing import write_report

            write_report(result, out / REPORT, **options)
        tell(f"Wrote {out / REPORT}")


def saved_fit(path: Path) -> Path:
    return path / FIT if path.is_dir() else path


def load_fit(path: Path, model: Path | None) -> "Fit":
    from bayesreg.results.loading import load

    with working("Loading the fit"):
        return load(saved_fit(path), model=model)


def _is_input(path: Path, source: str | Path) -> bool:
    try:
        found = os.fstat(0) if source == "-" else Path(source).expanduser().stat()
    except OSError:
        return False
    return os.path.samestat(path.stat(), found)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="bayesreg">' in file.read(1024)


def _is_fit(path: Path) -> bool:
    from bayesreg.results.netcdf import opened

    try:
        with opened(path):
            return True
    except InputError:
        return False
