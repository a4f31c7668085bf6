"""One analysis as a command: its options, and the page, figures and tables that it writes."""

import argparse
import importlib
import io
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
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
        self.command = ["python", f"analyses/{self.name}.py", "--seed", str(self.seed)]
        self.command += ["--quick"] * self.quick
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
        used = f"The table is {source}, with {design.formula} on {design.n:,} rows."
        self.method.append(" ".join([used, *design.notes]))
        if self.data:
            self.command += ["--data", self.data.name]
        if self.formula:
            self.command += ["--formula", self.formula]
        return design

    def rows(self, table: br.Design, most: int) -> br.Design:
        """Rows drawn at random, whose standardised columns stand as the predictors."""
        part = table.subset(self.rng.permutation(table.n)[:most])
        X = part.X[:, part.X.any(axis=0)]
        return br.Design.from_arrays(X / X.std(axis=0, ddof=1), part.y)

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
    def tone(self) -> str:
        """The banner is green only if every claim holds, and amber while some are undecided."""
        if self.failed:
            return "bad"
        return "good" if {claim.verdict for claim in self.claims} == {HOLDS} else "note"

    @property
    def tally(self) -> str:
        verdicts = [claim.verdict for claim in self.claims]
        text = f"{verdicts.count(HOLDS)} of {len(verdicts)} claims hold"
        for verdict, word in {UNDECIDED: "undecided", FAILS: "failed"}.items():
            text += f", {verdicts.count(verdict)} {word}" * (verdict in verdicts)
        return text

    def write(self, folder: Path) -> None:
        numbers = pd.concat(self.numbers, ignore_index=True)
        labels = numbers.columns.difference(["quantity", "value", "mc_error"], sort=False)
        numbers[labels] = numbers[labels].convert_dtypes()
        verdicts = pd.DataFrame(self.claims).set_index("statement")
        numbers = numbers[["quantity", *labels, "value", "mc_error"]].set_index("quantity")
        for name, table in {"numbers": numbers, "claims": verdicts}.items():
            with replacing(folder / f"{name}.csv") as draft:
                table.to_csv(draft, encoding="utf-8-sig")
        for name, picture in self.pictures.items():
            _write_png(picture, folder / f"{name}.png")
            with replacing(folder / f"{name}.pdf") as draft:
                picture.figure.savefig(draft)
        reading = (
            "Each row shows the case that comes closest to refuting the claim. Where a value "
            "should be at or near its target, about four Monte Carlo errors are allowed besides. "
            "numbers.csv, beside this page, has every number."
        )
        formats = {"mc_error": ".2g"}
        banner = Banner(self.conclusion, f"{self.tally}.", self.tone)
        sections = [
            Section("", [banner, *self.method]),
            Section("Results", [*self.pictures.values(), *self.tables]),
            Section("Claims", [Table(verdicts, reading, formats)]),
        ]
        page = Page(self.question, sections, footer=shlex.join(self.command))
        page.write(folder / "index.html")

    def complain(self) -> None:
        for claim in self.failed:
            print(
                f"{self.name}: {claim.verdict}: {claim.statement} (found {claim.found:.4g} ± "
                f"{claim.mc_error:.2g}, wanted {claim.relation} {claim.target:.4g})",
                file=sys.stderr,
            )


def _write_png(picture: Picture, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    picture.figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
    image = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT)
    with replacing(path) as draft:
        image.save(draft)


def perform(study: Study, analyse: Callable[[Study], None], out: Path) -> None:
    with threadpool_limits(1), styled():
        analyse(study)
        study.write(out / study.name)


def parser(description: str | None, *, table: bool) -> argparse.ArgumentParser:
    """The options that every analysis and the gallery have."""
    made = argparse.ArgumentParser(description=description)
    made.formatter_class = argparse.RawDescriptionHelpFormatter
    made.add_argument("--quick", action="store_true", help="few replicates, and nothing compiled")
    made.add_argument("--seed", type=_seed, default=SEED, help="default: %(default)s")
    where = "default: analyses/output, or analyses/output/quick"
    made.add_argument("--out", type=Path, metavar="DIR", help=where)
    if table:
        made.add_argument("--data", type=Path, metavar="FILE", help="your own table")
        made.add_argument("--formula", help='default: "y ~ ."')
    return made


def parse(options: argparse.ArgumentParser, argv: Sequence[str] | None) -> dict[str, Any]:
    """A quick run has its own folder, so that it does not replace a full one."""
    given = vars(options.parse_args(argv))
    usual = FOLDER / "output" / ("quick" if given["quick"] else "")
    return given | {"out": (given["out"] or usual).expanduser()}


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def main(
    analyse: Callable[[Study], None], argv: Sequence[str] | None = None, *, table: bool = False
) -> None:
    """Run an analysis as a command. Exit 1 if a claim does not hold, and 2 for bad input."""
    script = importlib.import_module(analyse.__module__)
    options = parser(script.__doc__, table=table)
    given = parse(options, argv)
    out = given.pop("out")
    study = Study(Path(str(script.__file__)).stem, str(script.__doc__), **given)
    try:
        perform(study, analyse, out)
    except br.InputError as error:
        options.exit(2, f"{error}\n")
    print(f"{study.question}\n{study.conclusion}\n{study.tally}.", flush=True)
    study.complain()
    print(out / study.name / "index.html")
    if study.failed:
        sys.exit(1)
