"""The key to the notes covers every equation, and names only things that exist."""

import pkgutil
import re

from kit.study import FOLDER

ROOT = FOLDER.parent
LINES = (ROOT / "docs" / "notes.md").read_text(encoding="utf-8").splitlines()


def column(title):
    """The cells under this heading, in every table that has it."""
    cells, header = [], None
    for line in LINES:
        row = [cell.strip() for cell in line.split("|")[1:-1]]
        if not row or not header:
            header = row
        elif title in header and not row[0].startswith("---"):
            cells.append(row[header.index(title)])
    assert cells
    return cells


def names(title):
    found = [re.findall(r"`(.+?)`", cell) for cell in column(title)]
    assert all(found)
    return {name for cell in found for name in cell}


def test_each_of_the_62_equations_has_one_row():
    spans = re.findall(r"(\d+)(?:–(\d+))?", " ".join(c for c in column("Eq.") if c[0].isdigit()))
    listed = [k for first, last in spans for k in range(int(first), int(last or first) + 1)]
    assert sorted(listed) == list(range(1, 63))


def test_every_function_named_exists():
    def exists(name):
        path, _, member = f"bayesreg.{name}".rpartition(".")
        owner = pkgutil.resolve_name(path)
        return hasattr(owner, member) or member in getattr(owner, "__dataclass_fields__", ())

    assert [name for name in names("Function") if not exists(name)] == []


def test_every_test_named_exists():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert names("Test") - set(re.findall(r"^def (test_\w+)", source, re.MULTILINE)) == set()


def test_every_figure_named_is_drawn_by_its_script():
    drawn = {
        f"{path.stem}/{name}"
        for path in FOLDER.glob("*.py")
        for name in re.findall(r'study\.figure\(\s*"(\w+)"', path.read_text(encoding="utf-8"))
    }
    assert names("Figure") - drawn == set()
