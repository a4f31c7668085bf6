"""Options that several commands share, in the groups that `--help` shows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesreg.cli.terminal import working
from bayesreg.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from bayesreg.engines import Engine
    from bayesreg.results.fit import Fit


def panel(title: str) -> Callable[..., Any]:
    return partial(typer.Option, rich_help_panel=title, show_default=False)


model_option, output_option = panel("Model"), panel("Output")
_design, _engine, _reading = panel("Design"), panel("Engine"), panel("Reading the table")
_large, _effect = panel("Large tables"), panel("Effects")

PRIOR_HELP = (
    "Ridge (the default), Flat, Lasso, Horseshoe or GroupedRidge. Settings go in brackets: "
    '"Ridge(penalty=10)", "Ridge(sigma_w=HalfNormal(1))".'
)
FAMILY_HELP = (
    "Gaussian, StudentT, Gamma, Bernoulli, Binomial, Poisson or NegativeBinomial; by default "
    'Gaussian, or Bernoulli for two labels. Settings go in brackets: "StudentT(nu=7)".'
)
DATA_HELP = "A CSV, TSV, Excel or Parquet table, a folder of them, or - for standard input."

Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=False)]
SavedFit = Annotated[Path, typer.Argument(metavar="FIT", help="A fit.nc, or the folder it is in.")]
Formula = Annotated[
    str,
    model_option("--formula", "-f", help='Such as "log(y) ~ x + s(z) + (1 | g)", or "y ~ .".'),
]
PriorText = Annotated[str | None, model_option(help=PRIOR_HELP)]
FamilyText = Annotated[str | None, model_option(help=FAMILY_HELP)]
ModelFile = Annotated[
    Path | None,
    model_option(
        metavar="FILE", help="Run this Python file, and use its build(design) -> pm.Model."
    ),
]
ReportFolder = Annotated[
    Path | None, output_option("--out", "-o", metavar="DIR", help="Write report.html here.")
]
AsJson = Annotated[bool, output_option("--json", help="Print JSON instead of text.")]
Overwrite = Annotated[
    bool, output_option("--overwrite", help="Replace files that bayesreg did not write.")
]
Prob = Annotated[float, output_option(help="The probability of an interval; by default 0.95.")]


@dataclass(frozen=True)
class Reading:
    """The options of `read_table`."""

    separator: Annotated[str | None, _reading(help='One character, "tab" or "space".')] = None
    decimal: Annotated[str | None, _reading(help="The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, _reading(help="The mark between thousands.")] = None
    quote: Annotated[str | None, _reading(help='The quotation mark, or "" for none.')] = None
    encoding: Annotated[str | None, _reading(help="If not UTF-8, UTF-16 or Windows-1252.")] = None
    sheet: Annotated[str | None, _reading(help="A sheet's name, or its number from 1.")] = None
    header: Annotated[int | None, _reading(help="The line of the names, from 1; 0 if none.")] = None
    skip: Annotated[int | None, _reading(help="Rows to leave out under the header.")] = None
    footer: Annotated[int | None, _reading(help="Rows to leave out at the end.")] = None
    short_rows: Annotated[bool, _reading("--short-rows", help="Rows may lack last cells.")] = False
    missing: Annotated[
        list[str] | None,
        _reading(metavar="TEXT", help="Another spelling of a missing value. Repeatable."),
    ] = None
    text: Annotated[
        list[str] | None, _reading(metavar="COLUMN", help="Keep as written. Repeatable.")
    ] = None
    numeric: Annotated[
        list[str] | None, _reading(metavar="COLUMN", help="Read as numbers. Repeatable.")
    ] = None
    lowercase: Annotated[
        list[str] | None, _reading(metavar="COLUMN", help="Put in lower case. Repeatable.")
    ] = None

    @property
    def keywords(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.sheet and self.sheet.isdecimal():
            given["sheet"] = int(self.sheet)
        return given

    def table(self, source: str) -> "pd.DataFrame":
        from bayesreg.io.reading import read_table

        with working("Reading the table"):
            return read_table(source, **self.keywords)


@dataclass(frozen=True)
class Shaping:
    """The options of `Design.from_formula`."""

    standardize: Annotated[
        bool, _design(help="Whether priors act on columns scaled to SD 1, as by default.")
    ] = True
    weights: Annotated[str | None, _design(metavar="COLUMN", help="Each row's precision.")] = None
    counts: Annotated[str | None, _design(metavar="COLUMN", help="Times a row occurs.")] = None
    offset: Annotated[
        str | None, _design(metavar="COLUMN", help="Added to the predictor: log(exposure).")
    ] = None
    unpenalized: Annotated[
        list[str] | None, _design(metavar="TERM", help="Predict with it unshrunk. Repeatable.")
    ] = None
    levels: Annotated[
        list[str] | None,
        _design(metavar="COLUMN=A,B", help="All of a column's levels, in order. Repeatable."),
    ] = None
    noise: Annotated[
        str | None, _design(metavar="FORMULA", help='What the noise depends on, such as "~ x".')
    ] = None

    def keywords(self, table: "pd.DataFrame | None" = None) -> dict[str, Any]:
        """`table` tells whether a column's levels are numbers or text."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.levels:
            given["levels"] = dict(_levels(text, table) for text in self.levels)
        return given


def _levels(text: str, table: "pd.DataFrame | None") -> tuple[str, list[Any]]:
    import csv

    column, _, listed = text.partition("=")
    (levels,) = csv.reader([listed], skipinitialspace=True)
    if not levels:
        raise InputError(f"--levels {text!r} lists no levels. Write it as --levels size=S,M,L.")
    return column, _typed(levels, None if table is None else table.get(column), "--levels")


def _typed(values: list[str], column: "pd.Series | None", flag: str) -> list[Any]:
    """Numbers, if the column holds them."""
    if column is None or column.dtype.kind not in "iuf":
        return values
    try:
        return [int(x) if x.is_integer() else x for x in map(float, values)]
    except ValueError:
        raise InputError(f"{flag}: {column.name!r} holds numbers, so give numbers.") from None


@dataclass(frozen=True)
class Effects:
    """The arguments of `Fit.effect`."""

    effect: Annotated[
        list[str] | None, _effect(metavar="COLUMN", help="Say what it does. Repeatable.")
    ] = None
    at: Annotated[
        list[str] | None, _effect(metavar="VALUE", help="Compare these values. Give two or more.")
    ] = None
    by: Annotated[str | None, _effect(metavar="COLUMN", help="For each of its values.")] = None
    cluster: Annotated[
        str | None, _effect(metavar="COLUMN", help="Rows that share it may err together.")
    ] = None
    scale: Annotated[str | None, _effect(help="response (the default), link or ratio.")] = None

    def __post_init__(self) -> None:
        if not self.effect and (given := [it for it in ("at", "by", "scale") if vars(self)[it]]):
            raise InputError(f"--{given[0]} is a setting of an effect. Add --effect COLUMN.")

    def tables(self, fit: "Fit", prob: float) -> dict[str, "pd.DataFrame"]:
        from bayesreg.results.inputs import checked_input, column_at, rows_at_hand

        found, design = {}, rows_at_hand(fit)
        for column in self.effect or ():
            at = self.at and _typed(
                self.at, column_at(design, checked_input(design, column)), "--at"
            )
            settings: Any = {"by": self.by, "cluster": self.cluster, "prob": prob}
            found[column] = fit.effect(column, at=at, scale=self.scale or "response", **settings)
        return found


@dataclass(frozen=True)
class Streaming:
    """Whether and where a table is read in chunks."""

    stream: Annotated[
        bool | None,
        _large(help="Fit in chunks, in little memory. By default for a large table."),
    ] = None
    scheduler: Annotated[
        str | None, _large(metavar="ADDRESS", help="Share the chunks among this Dask cluster.")
    ] = None

    def applies(self, source: str, *, possible: bool) -> bool:
        if self.stream is None and self.scheduler is None:
            from bayesreg.streaming.pieces import is_large

            return possible and is_large(source)
        if self.stream is False:
            if self.scheduler is not None:
                raise InputError("--scheduler works in chunks. Leave out --no-stream.")
            return False
        if not possible:
            raise InputError(
                "A fit in chunks takes no lasso or horseshoe, and no --model, --noise, --effect "
                "or NUTS. Leave out --stream and --scheduler."
            )
        return True


class EngineName(StrEnum):
    exact = "exact"
    laplace = "laplace"
    nuts = "nuts"


EngineChoice = Annotated[
    EngineName | None,
    _engine(case_sensitive=False, help="By default the first that is accurate."),
]


@dataclass(frozen=True)
class Sampling:
    """The settings of `Exact` and `NUTS`, and the seed."""

    draws: Annotated[int | None, _engine(help="Draws in each chain; by default 1000.")] = None
    chains: Annotated[int | None, _engine(help="By default 4.")] = None
    tune: Annotated[int | None, _engine(help="NUTS's warm-up steps in each chain.")] = None
    target_accept: Annotated[
        float | None, _engine(help="NUTS's acceptance rate. Nearer 1 means smaller steps.")
    ] = None
    refits: Annotated[
        int | None, _engine(help="The most rows that LOO may refit; by default 20.")
    ] = None
    seed: Annotated[int | None, _engine(help="Makes the draws repeatable.")] = None

    def engine(self, name: EngineName | None, *, has_exact: bool = False) -> "Engine":
        from bayesreg.engines import NUTS, Engine, Exact, Laplace

        given = {k: v for k, v in asdict(self).items() if v is not None and k != "seed"}
        own = given.keys() - {"draws", "chains"}
        if name is EngineName.laplace and own <= {"refits"}:
            return Laplace(**given)
        if name is EngineName.nuts or (name is None and own and not has_exact):
            return NUTS(**given)
        for setting in own:
            raise InputError(
                f"--{setting.replace('_', '-')} is a setting of NUTS, which this fit does not use. "
                "Add --engine nuts, or leave it out."
            )
        return Exact(**given) if name else Engine(**given)
