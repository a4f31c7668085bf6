"""`TableFormat`: how a table's cells were read, which a fit keeps so as to read new files alike."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from bayesreg.errors import InputError, listed

# The key in `DataFrame.attrs`. The value is text, since pandas copies it at every operation.
ATTRIBUTE = "bayesreg"
# The options that say what cells mean. The others describe the rows of one file.
REMEMBERED = ("decimal", "encoding", "missing", "text", "numeric", "lowercase")


@dataclass(frozen=True)
class TableFormat:
    """options: those of `REMEMBERED` that were given.

    separator, mark: the file's own, and the decimal mark that its cells proved.
    assumed: the columns of cells like 1.250, read as decimals with nothing to prove it.
    units: the percent sign, currency or unit of each column that has one.
    labels: for each column of labels, those that are spelt like a missing value.
    missing: for each column, the spellings other than a blank that were read as missing.
    """

    options: dict[str, Any] = field(default_factory=dict)
    separator: str = ""
    mark: str | None = None
    assumed: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pd.DataFrame | None) -> TableFormat:
        """Empty for a table that `read_table` did not read."""
        return cls(**json.loads("{}" if table is None else table.attrs.get(ATTRIBUTE, "{}")))

    def to_attrs(self) -> dict[str, str]:
        return {ATTRIBUTE: json.dumps(asdict(self))}

    def require_alike(self, new: TableFormat, columns: Iterable[str]) -> None:
        """Refuse new rows whose file was read to mean something else than the training file."""
        if not self.separator or not new.separator:
            return
        for name in columns:
            ours, theirs = self.units.get(name, ""), new.units.get(name, "")
            differ = ours != theirs and ("%" in (ours, theirs) or (ours and theirs))
            if differ and name not in new.options.get("numeric", ()):
                raise InputError(
                    f"Column {name!r} was {_written(ours)} in training, and is {_written(theirs)} "
                    "in the new rows. Write them alike. If they are on one scale as they stand, "
                    f"12% being 0.12, read the new rows with {listed('numeric', name)}."
                )
            if name in new.assumed and self.options.get("decimal", self.mark) == ",":
                raise InputError(
                    f"The training table had decimal commas, but cells like 1.250 in the new rows' "
                    f'column {name!r} were read as decimals. Read them with decimal="," if that is '
                    '1250, or decimal="." if it is 1.25.'
                )


def _written(unit: str) -> str:
    return f"in {unit!r}" if unit else "plain numbers"
