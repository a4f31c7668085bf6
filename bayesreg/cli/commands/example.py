"""`bayesreg example`."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from bayesreg.cli import options
from bayesreg.cli.outputs import claim_file

_Out = Annotated[
    Path, options.output_option("--out", "-o", metavar="DIR", help="By default, this folder.")
]
_TABLE, _CREDIT = "diabetes.csv", "diabetes.txt"


def run(*, out: _Out = Path(), overwrite: options.Overwrite = False) -> None:
    """Write the diabetes table and its credit, to try the other commands on."""
    from bayesreg.files import replacing

    contents = {name: (files("bayesreg.cli") / name).read_bytes() for name in (_TABLE, _CREDIT)}
    for name in contents:
        claim_file(
            out / name, lambda old: old.read_bytes() == contents[old.name], [], overwrite=overwrite
        )
    for name, content in contents.items():
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    print(contents[_CREDIT].decode())
    print(f"Wrote {out / _TABLE} and {out / _CREDIT}. Now try:\n")
    print(
        f'    bayesreg crosscheck {shlex.quote(str(out / _TABLE))} --formula "y ~ ." --out report'
    )
