"""Imports point one way, and heavy libraries stay where they belong."""

import ast
from pathlib import Path

import pytest

import bayesreg as br

PACKAGE = Path(br.__file__).parent
# A module may import from its own row and from the rows above it.
LAYERS = [
    {"errors", "descriptions", "distributions", "display", "files", "memory", "threads"},
    {"progress"},
    {"families", "blocks"},
    {"io"},
    {"design"},
    {"posterior"},
    {"linear"},
    {"priors"},
    {"model"},
    {"engines", "builders"},
    {"results"},
    {"streaming"},
    {"workflow"},
    {"selection"},
    {"report"},
    {"estimators", "cli", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
HOMES = {
    "pymc": {"builders", "engines/nuts"},
    "pytensor": {"builders", "engines/nuts"},
    "nutpie": {"engines/nuts"},
    "matplotlib": {"report"},
    "sklearn": {"estimators"},
    "dask": {"streaming"},
    "distributed": {"streaming"},
    "typer": {"cli"},
}


def imports():
    """(file, its layer, imported module) for every import, those inside functions too."""
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        name = path.relative_to(PACKAGE)
        layer = name.parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((str(name), layer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                yield from ((str(name), layer, f"{node.module}.{a.name}") for a in node.names)


def test_imports_point_one_way():
    wrong = []
    for file, layer, module in imports():
        library, _, inner = module.partition(".")
        # The package's own names, such as `br.fit`, are for the front ends alone.
        rank = RANK.get(inner.partition(".")[0], len(LAYERS) - 1)
        if library == "bayesreg" and rank > RANK[layer]:
            wrong.append((file, module))
    assert wrong == []


@pytest.mark.parametrize("library", HOMES)
def test_a_heavy_library_stays_in_its_layer(library):
    users = {file for file, _, module in imports() if module.partition(".")[0] == library}
    assert [file for file in users if not file.startswith(tuple(HOMES[library]))] == []


@pytest.mark.parametrize("name", br.__all__)
def test_every_public_name_loads_and_is_documented(name):
    assert getattr(br, name).__doc__
