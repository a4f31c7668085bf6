"""`Term`: a part of the linear predictor that has its own block of coefficients."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg.blocks import Block, Values
from bayesreg.design.columns import Columns, Level
from bayesreg.design.rows import TermRows
from bayesreg.distributions import ScaleDistribution


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    """What a term learned from the training rows, as plain data.

    source: as the formula has it. One source may give several terms, such as a curve a level.
    name: as results show it.
    """

    source: str
    name: str
    notes: tuple[str, ...] = ()

    @property
    def variable(self) -> str:
        """The name of its coefficients in draws and in PyMC."""
        return variable_name(f"b{self.name}" if self.name[0] == "(" else f"b({self.name})")

    @property
    def columns(self) -> list[str]:
        """The columns of the table that it reads."""
        raise NotImplementedError

    @property
    def coords(self) -> dict[str, list[str]]:
        """The dimensions of `variable`, with their labels."""
        raise NotImplementedError

    @property
    def known_levels(self) -> dict[str, list[Level]]:
        """Of its categorical factors, which a subset of the rows keeps."""
        raise NotImplementedError

    def encode(self, columns: Columns) -> TermRows:
        raise NotImplementedError

    def block(self, prior: ScaleDistribution, spread: float) -> Block:
        """`prior` is that of its SD, and `spread` a rough SD of the whole predictor."""
        raise NotImplementedError

    def contribution(self, rows: TermRows, draws: Values) -> np.ndarray:
        """What it adds to the predictor: (rows, draws), for draws along the first axis."""
        raise NotImplementedError

    def of_noise(self) -> Self:
        """The same term, under the name that it has in a model for the noise."""
        return replace(self, name=f"noise: {self.name}")

    def to_state(self) -> dict[str, Any]:
        return asdict(self)


def variable_name(text: str) -> str:
    """netCDF and xarray take / for a path, and PyMC takes :: for one."""
    return text.replace("/", "∕").replace("::", ":")


def dim_name(text: str) -> str:
    """nutpie splits the name of a dimension at a comma."""
    return variable_name(text).replace(",", ";")
