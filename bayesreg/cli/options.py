"""The options, in the groups that `--help` shows, and the library's arguments that they mean."""

import ast
import csv
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import Field, asdict, dataclass, field, fields
from inspect import Parameter
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

import typer

import bayesreg as br
from bayesreg.cli.terminal import working
from bayesreg.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMULA_HELP = 'Such as "log(y) ~ x + s(z) + (1 | g)", or "y ~ .".'
PRIOR_HELP = (
    "Ridge (the default), Flat, Lasso, Horseshoe or GroupedRidge. Settings go in brackets: "
    '"Ridge(penalty=10)", "Ridge(sigma_w=HalfNormal(1))".'
)
FAMILY_HELP = (
    "Gaussian, StudentT, Gamma, Bernoulli, Binomial, Poisson or NegativeBinomial; by default "
    'Gaussian, or Bernoulli for two labels. Settings go in brackets: "StudentT(nu=7)".'
)
MODEL_HELP = "Run this Python file, and use its build(design) -> pm.Model."
_SHORT_FLAGS = {"formula": ["-f"], "out": ["-o"]}
_OPTION_NAMES: set[str] = set()

Texts = list[str] | None


def option(help: str, metavar: str | None = None, *, default: Any = None) -> Any:
    """A field of a `Group`. With `default=...` the option is required."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass_transform(frozen_default=True)
class Group:
    """A subclass is a frozen dataclass whose fields are options, under the heading `panel`."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    panel: ClassVar[str]

    def __init_subclass__(cls, panel: str = "") -> None:
        cls.panel = panel or cls.panel
        _OPTION_NAMES.update(it.name for it in fields(dataclass(frozen=True)(cls)))

    @classmethod
    def parameters(cls) -> Iterator[Parameter]:
        """The fields, as typer expects them in a command's signature."""
        for it in fields(cls):
            flag, settings = it.name.replace("_", "-"), dict(it.metadata)
            if "list[" in str(it.type):
                settings["help"] += " Repeatable."
            negatable = it.type in (bool, bool | None) and it.default is not False
            flags = [f"--{flag}/--no-{flag}" if negatable else f"--{flag}"]
            flags += _SHORT_FLAGS.get(it.name, [])
            settings.update(rich_help_panel=cls.panel, case_sensitive=False, show_default=False)
            info = typer.Option(it.default, *flags, **settings)
            yield Parameter(it.name, Parameter.KEYWORD_ONLY, default=info, annotation=it.type)

    def given(self, *without: str) -> dict[str, Any]:
        return {k: v for k, v in asdict(self).items() if v is not None and k not in without}


class Reading(Group, panel="Reading the table"):
    separator: str | None = option('One character, "tab" or "space".')
    decimal: str | None = option("The decimal mark: . or ,")
    thousands: str | None = option("The mark between thousands.")
    quote: str | None = option('The quotation mark, or "" for none.')
    encoding: str | None = option("If not UTF-8, UTF-16 or Windows-1252.")
    sheet: str | None = option("A sheet's name, or its number from 1.")
    header: int | None = option("The line of the names, from 1; 0 if none.")
    skip: int | None = option("Rows to leave out under the header.")
    footer: int | None = option("Rows to leave out at the end.")
    short_rows: bool = option("Rows may lack last cells.", default=False)
    missing: Texts = option("Another spelling of a missing value.", "TEXT")
    text: Texts = option("Keep as written.", "COLUMN")
    numeric: Texts = option("Read as numbers.", "COLUMN")
    lowercase: Texts = option("Put in lower case.", "COLUMN")

    def keywords(self) -> dict[str, Any]:
        if self.sheet and self.sheet.isdecimal():
            return self.given() | {"sheet": int(self.sheet)}
        return self.given()

    def table(self, source: str) -> pd.DataFrame:
        with working("Reading the table"):
            return br.read_table(source, **self.keywords())


class Shaping(Group, panel="Design"):
    standardize: bool = option("Priors act on columns scaled to SD 1, by default.", default=True)
    weights: str | None = option("Each row's precision.", "COLUMN")
    counts: str | None = option("Times a row occurs.", "COLUMN")
    offset: str | None = option("Added to the predictor: log(exposure).", "COLUMN")
    unpenalized: Texts = option("Predict with it unshrunk.", "TERM")
    levels: Texts = option("All of a column's levels, in order.", "COLUMN=A,B")
    noise: str | None = option('What the noise depends on, such as "~ x".', "FORMULA")

    def keywords(self, table: Any) -> dict[str, Any]:
        """For `Design.from_formula`. `table` tells whether a column's levels are numbers."""
        keywords = self.given("levels")
        for text in self.levels or ():
            name, _, listed = text.partition("=")
            (levels,) = csv.reader([listed], skipinitialspace=True)
            if not levels:
                raise InputError(f"--levels {text!r} lists none. Write it as --levels size=S,M,L.")
            keywords.setdefault("levels", {})[name] = _typed(levels, table.get(name), "--levels")
        return keywords


def _typed(values: list[str], column: pd.Series | None, flag: str) -> list[Any]:
    """Numbers or truth values, if the column holds them."""
    if column is None or column.dtype.kind not in "iufb":
        return values
    truths = {"true": True, "false": False}
    if column.dtype.kind == "b":
        return [truths.get(text.lower(), text) for text in values]
    try:
        numbers = [float(it[:-1] + "e-2" if it.endswith("%") else it) for it in values]
    except ValueError:
        raise InputError(f"{flag}: {column.name!r} holds numbers, so give numbers.") from None
    return [int(x) if x.is_integer() else x for x in numbers]


class Effects(Group, panel="Effects"):
    effect: Texts = option("Say what it does.", "COLUMN")
    at: Texts = option("Compare two or more of these values.", "VALUE")
    by: str | None = option("For each of its values.", "COLUMN")
    cluster: str | None = option("Rows that share it may err together.", "COLUMN")
    scale: str | None = option("response (the default), link or ratio.")

    def __post_init__(self) -> None:
        if not self.effect and (settings := self.given("effect", "cluster")):
            raise InputError(f"--{min(settings)} is a setting of an effect. Add --effect COLUMN.")

    def tables(self, fit: br.Fit, prob: float) -> dict[str, pd.DataFrame]:
        from bayesreg.results.inputs import checked_input, column_at

        found, design = {}, fit.design.sample
        for name in self.effect or ():
            at = self.at and _typed(self.at, column_at(design, checked_input(design, name)), "--at")
            found[name] = fit.effect(name, at=at, prob=prob, **self.given("effect", "at"))
        return found


class Streaming(Group, panel="Large tables"):
    stream: bool | None = option("Fit in chunks, in little memory. By default for a large table.")
    scheduler: str | None = option("Share the chunks among this Dask cluster.", "ADDRESS")

    def applies(self, source: str, *, possible: bool) -> bool:
        from bayesreg.streaming.pieces import is_large

        if not self.given():
            return possible and is_large(source)
        if self.stream is False and self.scheduler is not None:
            raise InputError("--scheduler works in chunks. Leave out --no-stream.")
        if self.stream is not False and not possible:
            raise InputError(
                "A fit in chunks takes no lasso or horseshoe, and no --model, --noise, --effect "
                "or NUTS. Leave out --stream and --scheduler."
            )
        return self.stream is not False


class Sampling(Group, panel="Engine"):
    draws: int | None = option("Draws in each chain; by default 1000.")
    chains: int | None = option("By default 4.")
    tune: int | None = option("NUTS's warm-up steps in each chain.")
    target_accept: float | None = option("NUTS's acceptance rate. Nearer 1 means smaller steps.")
    refits: int | None = option("The most rows that LOO may refit; by default 20.")
    seed: int | None = option("Makes the draws repeatable.")


class EngineChoice(Sampling):
    engine: Literal["exact", "laplace", "nuts"] | None = option("By default the first accurate.")

    def resolved(self, *, has_exact: bool) -> Any:
        from bayesreg.engines import Engine

        given = self.given("seed", "engine")
        own = given.keys() - {"draws", "chains"}
        if self.engine == "laplace" and own <= {"refits"}:
            return br.Laplace(**given)
        if self.engine == "nuts" or (self.engine is None and own and not has_exact):
            return br.NUTS(**given)
        if own == {"refits"}:
            raise InputError("--refits needs --engine laplace or nuts. Add one, or leave it out.")
        if own:
            raise InputError(
                f"--{min(own).replace('_', '-')} is a setting of NUTS, which this fit does not "
                "use. Add --engine nuts, or leave it out."
            )
        return br.Exact(**given) if self.engine else Engine(**given)


class Specification(Group, panel="Model"):
    formula: str = option(FORMULA_HELP, default=...)
    prior: str | None = option(PRIOR_HELP)
    family: str | None = option(FAMILY_HELP)
    model: Path | None = option(MODEL_HELP, "FILE")

    def parsed(self) -> dict[str, Any]:
        from bayesreg.cli.parsing import parse_family, parse_prior

        return {"prior": parse_prior(self.prior), "family": parse_family(self.family)}

    def is_exact(self) -> bool:
        """Whether the exact engine takes it, given plain columns."""
        parsed = self.parsed()
        prior = parsed["prior"] or br.priors.Ridge()
        family = parsed["family"] or br.families.Gaussian()
        return self.model is None and prior.spectral and family.quadratic

    def keywords(self, sampling: EngineChoice) -> dict[str, Any]:
        """The prior, family, engine and any model file, for `fit`."""
        if self.model and (self.prior or self.family):
            raise InputError(
                "--model sets its own prior and family. Leave out --prior and --family."
            )
        engine = sampling.resolved(has_exact=self.is_exact())
        return self.given("formula") | self.parsed() | {"engine": engine}


class Candidates(Group, panel="Model"):
    """Every formula with every prior and family, and with every model file."""

    formula: Texts = option(FORMULA_HELP)
    prior: Texts = option(PRIOR_HELP)
    family: Texts = option(FAMILY_HELP)
    model: list[Path] | None = option(MODEL_HELP, "FILE")
    name: Texts = option("A name for each formula or fit, in order.")

    def named(self, sources: list[str]) -> dict[str, str]:
        """The formulas, or the paths of fits, by name."""
        names = self.name or [" ".join(source.split()) for source in sources]
        if len(names) != len(sources):
            raise InputError(f"Give --name {len(sources)} times, or not at all.")
        for given in names, *self.given("formula").values():
            if len(set(given)) < len(given):
                raise InputError(f"'{max(given, key=given.count)}' is given twice. Give it once.")
        return dict(zip(names, sources, strict=True))

    def keywords(self, sampling: EngineChoice) -> dict[str, Any]:
        """The models and their settings, each by the model's name, for `compare`."""
        formulas = self.named(self.formula or [])
        variants = [Specification(model=path) for path in self.model or []]
        if self.prior or self.family or not variants:
            default: list[Any] = [None]
            pairs = product(self.prior or default, self.family or default)
            variants[:0] = [Specification(prior=prior, family=family) for prior, family in pairs]
        if len(formulas) * len(variants) < 2:
            raise InputError("That is one model. Repeat --formula, --prior, --family or --model.")
        # NUTS's own settings are for the models that need it, and do not fail the exact ones.
        for_exact = sampling
        if sampling.engine is None and not all(it.is_exact() for it in variants):
            for_exact = EngineChoice(draws=sampling.draws, chains=sampling.chains)
        found: dict[str, Any] = {}
        for (title, formula), variant in product(formulas.items(), variants):
            parts = [title] if len(formulas) > 1 else []
            if len(variants) > 1:
                parts += map(str, variant.given("formula").values())
            settings = variant.keywords(for_exact if variant.is_exact() else sampling)
            for key, value in (settings | {"models": formula}).items():
                found.setdefault(key, {})[", ".join(parts)] = value
        return found


class Folding(Group, panel="Cross-validation"):
    leave_out: str | None = option("Compare on a new group, with no refits.", "COLUMN")
    folds: int | None = option("Also cross-validate, in this many folds.")
    repeats: int | None = option("Deal the folds this many times.")
    groups: str | None = option("Keep each group's rows in one fold.", "COLUMN")
    time: str | None = option("Predict each span from the earlier rows.", "COLUMN")

    def splitter(self) -> Any:
        from bayesreg.selection.splits import require_count

        if self.folds is not None:
            require_count(self.folds, "folds", 1 if self.time else 2)
        if self.time is not None:
            if self.groups is not None or self.repeats is not None:
                raise InputError("--time fixes the folds. Leave out --groups and --repeats.")
            return br.ForwardInTime(self.folds or 5, self.time)
        if self.folds is None and self.repeats is None:
            return None if self.groups is None else br.LeaveOneOut(groups=self.groups)
        return br.KFold(self.folds or 10, **self.given("folds", "leave_out"))


class Loading(Group, panel="Model"):
    model: Path | None = option(MODEL_HELP, "FILE")

    def fit(self, path: Path) -> br.Fit:
        with working("Loading the fit"):
            return br.load(path, model=self.model)


class NewRows(Loading):
    weights: str | None = option("Only if it is not the column that the fit used.", "COLUMN")
    offset: str | None = option("Only if it is not the column that the fit used.", "COLUMN")


def with_flags(message: str) -> str:
    """For example, a message that names `missing=["<5"]` ends by giving `--missing '<5'`."""
    named = (it for it in re.finditer(r"(?<![\w'])(\w+)=", message) if it[1] in _OPTION_NAMES)
    flags = dict.fromkeys(_flag(it[1], message[it.end() :]) for it in named)
    if " as `" in message:
        flags["put the formula in single quotes, or the shell runs what is in backticks"] = None
    return f"{message} (On the command line: {'; '.join(flags)})" if flags else message


def _flag(keyword: str, rest: str) -> str:
    """The flag, with the Python value at the start of `rest`, if there is one."""
    flag = keyword.replace("_", "-")
    for end in re.finditer(r"[,;:.]?(?: |$)|\):", "" if rest.startswith(" ") else rest[:300]):
        with suppress(SyntaxError, ValueError):
            node = ast.parse(text := rest[: end.start()], mode="eval").body
            if isinstance(node, ast.Call):
                text = text.replace("priors.", "").replace("families.", "").removesuffix("()")
                return f"--{flag} {shlex.quote(text.lower() if flag == 'engine' else text)}"
            if isinstance(value := ast.literal_eval(node), bool):
                return f"--{flag}" if value else f"--no-{flag}"
            values = value if isinstance(value, list) else [value]
            return " ".join(f"--{flag} {shlex.quote(str(each))}" for each in values)
    return f"--{flag}"
