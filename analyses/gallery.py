"""Run every analysis, and write an index of their pages.

The exit status is 1 if a claim does not hold or an analysis stops, and 2 for bad input. With
--data, the analyses that take a table use yours.
"""

import importlib
import multiprocessing
import shutil
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from kit.study import FOLDER, Study, parse, parser, perform

import bayesreg as br
from bayesreg.files import replacing

# In reading order, each with its rough share of the run time: the longest start first.
ANALYSES = {
    "criteria": 40,
    "mapping": 2,
    "unknown_noise": 4,
    "hat_matrix": 1,
    "bias_variance": 1,
    "no_penalty": 3,
    "polynomials": 5,
    "vc_bound": 3,
    "interval_coverage": 5,
    "priors": 30,
    "outliers": 10,
    "case_study": 9,
}


@dataclass(frozen=True)
class Entry:
    """What the index shows of one analysis. One that stopped has no figure and no page."""

    name: str
    question: str
    conclusion: str
    tally: str
    passed: bool = False
    figure: str = ""


def run(name: str, out: Path, **settings: Any) -> Entry:
    start, script = time.perf_counter(), importlib.import_module(name)
    study = Study(name, str(script.__doc__), **settings)
    try:
        perform(study, script.analyse, out)
    except Exception as error:  # The other analyses are still worth having.
        detail = str(error) if isinstance(error, br.InputError) else traceback.format_exc()
        print(f"{name} stopped: {detail}", file=sys.stderr)
        return Entry(name, study.question, str(error), "Stopped")
    study.complain()
    print(f"{name}: {study.tally} ({time.perf_counter() - start:.0f} s)", flush=True)
    figure = f"{name}/{next(iter(study.pictures))}.png"
    return Entry(name, study.question, study.conclusion, study.tally, not study.failed, figure)


def write_index(entries: Sequence[Entry], out: Path, *, quick: bool) -> None:
    loaders = [jinja2.FileSystemLoader(FOLDER / "kit"), jinja2.PackageLoader("bayesreg.report")]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    text = environment.get_template("gallery.html").render(entries=entries, quick=quick)
    with replacing(out / "index.html") as draft:
        draft.write_text(text, encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, table=True)
    options.add_argument(
        "names", nargs="*", choices=list(ANALYSES), metavar="NAME", help="only these: %(choices)s"
    )
    options.add_argument(
        "--jobs", type=int, choices=range(1, 13), default=2, metavar="N", help="default: 2 at once"
    )
    options.add_argument("--images", type=Path, metavar="DIR", help="copy each main figure here")
    given = parse(options, argv)
    wanted, jobs, images = (given.pop(key) for key in ("names", "jobs", "images"))
    names, out = [name for name in ANALYSES if name in (wanted or ANALYSES)], given["out"]
    try:
        # A bad table or folder is refused now, and not after minutes.
        Study("gallery", __doc__, data=given["data"], formula=given["formula"]).design()
        with replacing(out / "index.html") as draft:
            draft.write_text("The analyses are running, or were interrupted.")
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            found = pool.map(partial(run, **given), sorted(names, key=lambda k: -ANALYSES[k]))
            entries = sorted(found, key=lambda entry: names.index(entry.name))
        write_index(entries, out, quick=given["quick"])
        for figure in (out / entry.figure for entry in entries if images and entry.figure):
            with replacing(images / figure.name) as draft:
                shutil.copyfile(figure, draft)
    except br.InputError as error:
        options.exit(2, f"{error}\n")
    print(out / "index.html")
    if not all(entry.passed for entry in entries):
        sys.exit(1)


if __name__ == "__main__":
    main()
