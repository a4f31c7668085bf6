import os
import re
import subprocess
import sys

import pandas as pd
from gallery import ANALYSES
from kit.study import FOLDER

WARNINGS = "error,ignore::FutureWarning"


def test_the_gallery_lists_every_script():
    assert {path.stem for path in FOLDER.glob("*.py")} == {*ANALYSES, "gallery"}


def test_a_quick_gallery_upholds_its_claims_and_has_every_page(tmp_path):
    out, images = tmp_path / "out", tmp_path / "images"
    options = ["--quick", "--jobs", "1", "--out", out, "--images", images]
    done = subprocess.run(
        [sys.executable, FOLDER / "gallery.py", *options],
        env=os.environ | {"PYTHONWARNINGS": WARNINGS},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")

    index = (out / "index.html").read_text(encoding="utf-8")
    links = set(re.findall(r'(?:href|src)="(\w+/[^"]+)"', index))
    assert len(links) == 4 * len(ANALYSES)
    assert all((out / link).is_file() for link in links)
    assert not re.search(r"\b(nan|inf)\b", index)
    for name in ANALYSES:
        numbers, claims = (pd.read_csv(out / name / f"{k}.csv") for k in ("numbers", "claims"))
        assert numbers[["value", "mc_error"]].notna().mean().min() > 0.8, name
        assert len(claims) > 1, name
        page = (out / name / "index.html").read_text(encoding="utf-8")
        assert page.count("<img") == len(list((out / name).glob("*.pdf"))) > 0, name

    docs = FOLDER.parent / "docs"
    shown = re.findall(r"\(images/(.+?)\)", (docs / "analyses.md").read_text(encoding="utf-8"))
    assert sorted(shown) == sorted(path.name for path in images.iterdir())
    assert all((docs / "images" / name).is_file() for name in shown)
