"""Where `--out` may write: never over an input, and not unasked over another program's file."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import bayesreg as br
from bayesreg.cli.options import Group, Texts, option
from bayesreg.cli.terminal import tell, working
from bayesreg.errors import InputError

REPORT, FIT = "report.html", "fit.nc"


class Destination(Group, panel="Output"):
    out: Path | None = option("By default, this folder.", "DIR")
    overwrite: bool = option("Replace files that bayesreg did not write.", default=False)

    def claim(self, name: str, is_ours: Callable[[Path], bool], *inputs: str | Path | None) -> None:
        """Refuse now, before the work, what could not or should not be written after it."""
        path, remedy = (self.out or Path()).expanduser() / name, "Give another --out"
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
        if nearest != path:
            if not nearest.is_dir():
                raise InputError(f"Cannot write {path}: {nearest} is a file. {remedy}.")
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise InputError(f"Cannot write in {nearest}: permission denied. {remedy}.")
        elif not path.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. {remedy}.")
        elif any(_is_input(path, source) for source in inputs if source):
            raise InputError(f"Writing {path} would destroy an input. {remedy}.")
        elif not self.overwrite and path.stat().st_size and not is_ours(path):
            raise InputError(
                f"{path} exists, and bayesreg did not write it. {remedy}, or --overwrite."
            )


class Output(Destination):
    out: Path | None = option("Write report.html here.", "DIR")
    json: bool = option("Print JSON instead of text.", default=False)

    def prepare(self, *inputs: str | Path | None) -> None:
        if self.out:
            self.claim(REPORT, _is_report, *inputs)

    def write(self, result: Any, **options: Any) -> None:
        if self.out:
            with working("Drawing the report"):
                br.write_report(result, self.out / REPORT, **options)
            tell(f"Wrote {self.out / REPORT}")


class IntervalOutput(Output):
    prob: float = option("The probability of an interval; by default 0.95.", default=0.95)


class FitOutput(IntervalOutput):
    out: Path | None = option("Write fit.nc and report.html here.", "DIR")
    report: bool = option("With --no-report, --out gets only fit.nc.", default=True)

    def prepare(self, *inputs: str | Path | None) -> None:
        if self.out:
            self.claim(FIT, _is_fit, *inputs)
        if self.report:
            super().prepare(*inputs)

    def write(self, result: Any, **options: Any) -> None:
        if self.out:
            with working("Saving"):
                result.save(self.out / FIT)
            tell(f"Wrote {self.out / FIT}")
        if self.report:
            super().write(result, **options)
        elif self.out and (self.out / REPORT).is_file():
            tell(f"{self.out / REPORT} is from before. To renew it, run bayesreg report.")


class PredictionOutput(IntervalOutput):
    out: Path | None = option("Write here, and not to the screen.", "FILE")
    keep: Texts = option("Copy this column of NEWDATA.", "COLUMN")
    original_scale: bool = option("Turn a response such as log(y) back into y.", default=False)
    population: bool = option("Leave out the group terms, and their columns.", default=False)
    score: bool = option("Print how well NEWDATA's own response is predicted.", default=False)

    def prepare(self, *inputs: str | Path | None) -> None:
        from bayesreg.cli.predictions import is_predictions

        if self.score and (self.out or self.keep):
            raise InputError("--score prints totals. Leave out --out and --keep, or --score.")
        if self.out and self.out.suffix.lower() in (".parquet", ".xlsx", ".xls"):
            raise InputError(f"Predictions are CSV or JSON, so {self.out} needs another ending.")
        if self.out:
            self.claim("", is_predictions, *inputs)


def saved_fit(path: str | Path) -> Path:
    return Path(path, FIT) if os.path.isdir(path) else Path(path)


def _is_input(path: Path, source: str | Path) -> bool:
    with suppress(OSError):
        found = os.fstat(0) if source == "-" else Path(source).expanduser().stat()
        return os.path.samestat(path.stat(), found)
    return False


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="bayesreg">' in file.read(1024)


def _is_fit(path: Path) -> bool:
    from bayesreg.results.netcdf import opened

    with suppress(InputError), opened(path):
        return True
    return False
