"""Run every speed benchmark, and rewrite the tables of benchmarks/speed.md from the results.

`python -m benchmarks TOPIC ...` reruns some topics, and keeps the last results of the others.
"""

import json
import subprocess
import sys

from benchmarks.harness import OUTPUT, ROOT, Result

TOPICS = {
    "core": "Closed forms and the exact engine",
    "terms": "Smooths, groups and other families",
    "sampling": "Against plain PyMC",
    "selection": "Comparison and cross-validation",
    "streaming": "Tables larger than memory",
    "commands": "The command line",
}
PAGE, MARK = ROOT / "benchmarks" / "speed.md", "## Figures\n"
HEADER = (
    "| Job | Input | bayesreg | Peer | Its cost | Ratio | Target |\n|---|---|--:|---|--:|--:|--:|"
)


def section(topic: str) -> str:
    files = sorted(OUTPUT.glob(f"{topic}.*.json"), key=lambda file: file.stat().st_mtime)
    if not files:
        sys.exit(f"{PAGE.name} is unchanged: there are no results for {topic} yet.")
    rows = [str(Result(**row)) for file in files for row in json.loads(file.read_text())]
    return "\n".join([f"\n### {TOPICS[topic]}\n", HEADER, *rows, ""])


def main(topics: list[str]) -> None:
    if unknown := set(topics) - set(TOPICS):
        sys.exit(f"No topic called {', '.join(sorted(unknown))}. Topics: {', '.join(TOPICS)}")
    for topic in topics or TOPICS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"], cwd=ROOT, check=True)
    text = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    PAGE.write_text(text + MARK + "".join(map(section, TOPICS)), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
