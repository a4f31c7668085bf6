"""One analysis as a command: its options, and the page, figures and tables that it writes."""

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayesreg as br
from bayesreg.files import replacing
from bayesreg.report.page import Banner, Page, Picture, Section, Table
from bayesreg.report.style import figure, styled
from kit.claims import FAILS, HOLDS, UNDECIDED, Claim, equal, ordered
from kit.estimates import Estimate, estimate

FOLDER = Path(__file__).resolve().parents[1]
SEED = 1


@dataclass
class Study:
    """What an analysis reads its settings from, and hands its results to."""

    name: str
    description: str
    quick: bool = False
    seed: int = SEED
    data: Path | None = None
    formula: str | None = None
    conclusion: str = ""
    claims: list[Claim] = field(default_factory=list)
    numbers: list[pd.DataFrame] = field(default_factory=list)
    pictures: dict[str, Picture] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)
        self.question, *self.method = (
            " ".join(paragraph.split()) for paragraph in self.description.split("\n\n")
        )

    def size(self, full: Any, *, quick: Any) -> Any:
        return quick if self.quick else full

    def design(self) -> br.Design:
        """The user's table and formula, or the diabetes data."""
        table = br.read_table(self.data or FOLDER / "data" / "diabetes.csv")
        design = br.Design.from_formula(self.formula or "y ~ .", table)
        if design.offset is not None or design.y.ndim > 1 or not design.intercept or not design.p:
            raise br.InputError(
                f"The analyses cannot use {design.formula!r}. Give a formula with one response, "
                "an intercept, at least one predictor, and no offset."
            )
        source = self.data.name if self.data else "diabetes.csv (Efron and others, 2004)"
        self.method.append(f"The table is {source}, with {design.formula} on {design.n:,} rows.")
        return design

    def record(self, quantity: str, values: Any) -> Estimate:
        """Put a quantity in the CSV, averaged over any replicates."""
        result = estimate(values)
        self.numbers.append(result.frame().assign(quantity=quantity))
        return result

    def equal(self, statement: str, found: Any, target: Any, *, within: float = 0.0) -> None:
        self.claims.append(equal(statement, found, target, within))

    def above(self, statement: str, found: Any, bound: Any) -> None:
        self.claims.append(ordered(statement, found, ">", bound))

    def below(self, statement: str, found: Any, bound: Any) -> None:
        self.claims.append(ordered(statement, found, "<", bound))

    def figure(self, name: str, caption: str, rows: int, columns: int, **options: Any) -> Any:
        """The axes of a new figure. The first figure is the main one."""
        drawn, axes = figure(rows, columns, **options)
        self.pictures[name] = Picture(drawn, caption)
        return axes

    @property
    def failed(self) -> list[Claim]:
        """Only a quick run, which has few replicates, may leave a claim undecided."""
        accepted = (HOLDS, UNDECIDED) if self.quick else (HOLDS,)
        return [claim for claim in self.claims if claim.verdict not in accepted]

    @property
    def tally(self) -> str:
        counts = pd.Series([claim.verdict for claim in self.claims]).value_counts()
        words = {HOLDS: "hold", UNDECIDED: "undecided", FAILS: "fail"}
        found = (f"{counts[verdict]} {word}" for verdict, word in words.items() if verdict in counts)
        return f"Claims: {', '.join(found)}"

    def write(self, folder: Path) -> None:
        numbers = pd.concat(self.numbers, ignore_index=True)
        labels = numbers.columns.difference(["quantity", "value", "mc_error"], sort=False)
        verdicts = pd.DataFrame(self.claims).set_index("statement")
        numbers = numbers[["quantity", *labels, "value", "mc_error"]].set_index("quantity")
        for name, table in {"numbers": numbers, "claims": verdicts}.items():
            with replacing(folder / f"{name}.csv") as draft:
                table.to_csv(draft, encoding="utf-8-sig")
        for name, picture in self.pictures.items():
            if not self.quick:
                with replacing(folder / f"{name}.pdf") as draft:
                    picture.figure.savefig(draft)
        reading = (
            "Each row shows the case that comes closest to refuting the claim. numbers.csv, beside "
            "this page, has every number with its Monte Carlo error."
        )
        formats = {"mc_error": ".2g"}
        sections = [
            Section("", [self.banner(), *self.method]),
            Section("Results", [*self.pictures.values(), *self.tables]),
            Section("Claims", [Table(verdicts, reading, formats)]),
        ]
        command = f"python analyses/{self.name}.py --seed {self.seed}" + " --quick" * self.quick
        Page(self.question, sections, footer=command).write(folder / "index.html")

    def banner(self) -> Banner:
        return Banner(self.conclusion, self.tally, "bad" if self.failed else "good")

    def report(self) -> None:
        print(f"{self.question}\n{self.conclusion}\n{self.tally}.\n", flush=True)
        for claim in self.failed:
            print(
                f"{self.name}: {claim.verdict}: {claim.statement} (found {claim.found:.4g} ± "
                f"{claim.mc_error:.2g}, wanted {claim.relation} {claim.target:.4g})",
                file=sys.stderr,
            )


def perform(study: Study, analyse: Callable[[Study], None], out: Path) -> Study:
    with threadpool_limits(1), styled():
        analyse(study)
    study.write(out / study.name)
    return study


def parser(description: str) -> argparse.ArgumentParser:
    """The options that every analysis and the gallery have."""
    made = argparse.ArgumentParser(description=description)
    made.formatter_class = argparse.RawDescriptionHelpFormatter
    made.add_argument("--quick", action="store_true", help="few replicates, and no PDF figures")
    made.add_argument("--seed", type=_seed, default=SEED, help="default: %(default)s")
    made.add_argument(
        "--out", type=Path, default=FOLDER / "output", metavar="DIR", help="default: analyses/output"
    )
    return made


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def main(
    analyse: Callable[[Study], None], argv: Sequence[str] | None = None, *, table: bool = False
) -> None:
    """Run an analysis as a command. Exit 1 if a claim does not hold, and 2 for bad input."""
    script = importlib.import_module(analyse.__module__)
    options = parser(script.__doc__)
    if table:
        options.add_argument("--data", type=Path, metavar="FILE", help="your own table")
        options.add_argument("--formula", help='default: "y ~ ."')
    given = vars(options.parse_args(argv))
    out = given.pop("out")
    try:
        study = perform(Study(Path(script.__file__).stem, script.__doc__, **given), analyse, out)
    except br.InputError as error:
        options.exit(2, f"{error}\n")
    study.report()
    print(out / study.name / "index.html")
    if study.failed:
        sys.exit(1)
