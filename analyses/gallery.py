"""Run every analysis, and write an index of their pages.

The exit status is 1 if a claim does not hold or an analysis stops, and 2 for bad input. With
--data, the analyses that take a table use yours.
"""

import importlib
import multiprocessing
import shutil
import signal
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
    "complexity": 15,
    "mapping": 2,
    "textbook_prior": 3,
    "unknown_noise": 4,
    "hat_matrix": 1,
    "bias_variance": 1,
    "components": 1,
    "no_penalty": 3,
    "polynomials": 4,
    "three_way_split": 4,
    "vc_bound": 3,
    "interval_coverage": 4,
    "group_criteria": 40,
    "effects": 30,
    "checks": 30,
    "priors": 30,
    "outliers": 6,
    "case_study": 8,
}


@dataclass(frozen=True)
class Entry:
    """What the index shows of one analysis. One that stopped has no figure and no page."""

    name: str
    question: str
    conclusion: str
    tally: str
    tone: str = "bad"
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
    return Entry(name, study.question, study.conclusion, study.tally, study.tone, figure)


def run_all(jobs: int, **settings: Any) -> list[Entry]:
    # Ctrl-C ends a worker outright, or it would go on to its next analysis.
    interrupt = (signal.SIGINT, signal.SIG_DFL)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, spawn, signal.signal, interrupt) as pool:
        longest_first = sorted(ANALYSES, key=lambda name: -ANALYSES[name])
        found = {entry.name: entry for entry in pool.map(partial(run, **settings), longest_first)}
    return [found[name] for name in ANALYSES]


def index(entries: Sequence[Entry], *, quick: bool) -> str:
    loaders = [jinja2.FileSystemLoader(FOLDER / "kit"), jinja2.PackageLoader("bayesreg.report")]
    environment = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True)
    return environment.get_template("gallery.html").render(entries=entries, quick=quick)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, table=True)
    options.add_argument(
        "--jobs", type=int, choices=range(1, 13), default=2, metavar="N", help="default: 2 at once"
    )
    options.add_argument("--images", type=Path, metavar="DIR", help="copy each main figure here")
    given = parse(options, argv)
    jobs, images, out = given.pop("jobs"), given.pop("images"), given["out"]
    try:
        # A bad table or folder is refused now, and not after minutes.
        Study("gallery", __doc__, data=given["data"], formula=given["formula"]).design()
        with replacing(out / "index.html") as draft:
            entries = run_all(jobs, **given)
            draft.write_text(index(entries, quick=given["quick"]), encoding="utf-8")
        for figure in (out / entry.figure for entry in entries if images and entry.figure):
            with replacing(images / figure.name) as draft:
                shutil.copyfile(figure, draft)
    except br.InputError as error:
        options.exit(2, f"{error}\n")
    print(out / "index.html")
    if any(entry.tone == "bad" for entry in entries):
        sys.exit(1)


if __name__ == "__main__":
    main()
