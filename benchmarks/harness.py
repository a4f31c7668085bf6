"""Timing, shared inputs and the row that every benchmark yields.

A benchmark module lists its jobs, each a function that yields `Result`s, and passes them
to `main`. `python -m benchmarks.TOPIC [JOB ...]` runs some or all of them.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "benchmarks" / "output"
DIABETES = ROOT / "analyses" / "data" / "diabetes.csv"
PENALTIES = np.geomspace(1e-2, 1e6, 50)


@dataclass(frozen=True)
class Result:
    """Our cost beside a peer's, in `unit`, lower being better. `target` is the least ratio."""

    job: str
    size: str
    ours: float
    peer_name: str
    peer: float
    target: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    def __str__(self) -> str:
        goal = "" if self.target is None else f"{self.target:.3g}×"
        goal += " **missed**" if self.target and self.ratio < self.target else ""
        cells = [
            self.job,
            self.size,
            f"{self.ours:.3g} {self.unit}",
            self.peer_name,
            f"{self.peer:.3g} {self.unit}",
            f"{self.ratio:,.0f}×" if self.ratio >= 100 else f"{self.ratio:.3g}×",
            goal,
        ]
        return f"| {' | '.join(cells)} |"


def seconds(call: Callable[[], object], *, budget: float = 1.0, most: int = 50) -> float:
    """The fastest of the runs that fit in `budget` seconds, and of at least one."""
    # NumPy and SciPy each bring a BLAS whose threads spin for a while after the last job.
    time.sleep(0.2)
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < most):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def race(job, size, ours, peer_name, peer, target) -> Result:
    return Result(job, size, seconds(ours), peer_name, seconds(peer), target)


def simulate(n: int, p: int, *, correlation: float = 0.3, seed: int = 0):
    """Equicorrelated columns in assorted units, and a response with R² near one half."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    X *= np.sqrt(1 - correlation)
    X += np.sqrt(correlation) * rng.standard_normal((n, 1))
    y = 5 + X @ rng.standard_normal(p) / np.sqrt(p) + rng.standard_normal(n)
    X *= rng.uniform(0.5, 2, p)
    X += rng.normal(size=p)
    return X, y


def table_of(X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def main(jobs: Sequence[Callable[[], Iterable[Result]]]) -> None:
    """Run the jobs named on the command line, or all; print their rows and keep them as JSON."""
    OUTPUT.mkdir(exist_ok=True)
    topic = Path(sys.argv[0]).stem
    names = [job.__name__ for job in jobs]
    if unknown := set(sys.argv[1:]) - set(names):
        sys.exit(f"No job called {', '.join(sorted(unknown))}. Jobs: {', '.join(names)}")
    for stale in OUTPUT.glob(f"{topic}.*.json"):
        if stale.suffixes[0][1:] not in names:
            stale.unlink()
    for job in jobs:
        if job.__name__ in (sys.argv[1:] or names):
            results = []
            for result in job():
                print(result, flush=True)
                results.append(asdict(result))
            (OUTPUT / f"{topic}.{job.__name__}.json").write_text(json.dumps(results))
