"""A self-contained HTML page of paragraphs, tables and figures. All text is escaped."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesreg.display import number, printable
from bayesreg.files import replacing
from bayesreg.report.style import inline_image

# A longer table scrolls inside its box.
_ROWS_IN_VIEW = 25


@dataclass(frozen=True)
class Table:
    """A DataFrame with its index. `formats` gives some columns a format such as ".1f"."""

    frame: pd.DataFrame
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)

    @property
    def header(self) -> list[tuple[str, str]]:
        """Each column's title and CSS class, the index first."""
        names = [("" if name is None else str(name), "") for name in self.frame.index.names]
        return names + [
            (" ".join(map(str, _levels(name))), "number" if dtype.kind in "iuf" else "")
            for name, dtype in self.frame.dtypes.items()
        ]

    @property
    def rows(self) -> list[list[str]]:
        formats = [self.formats.get(name) for name in self.frame.columns]
        return [
            [*map(_cell, _levels(label)), *map(_cell, values, formats, strict=True)]
            for label, *values in self.frame.itertuples(name=None)
        ]

    @property
    def long(self) -> bool:
        return len(self.frame) > _ROWS_IN_VIEW


class Picture(NamedTuple):
    """A figure, with a caption that says how to read it."""

    figure: Figure
    caption: str = ""

    @property
    def source(self) -> str:
        return inline_image(self.figure)


class Banner(NamedTuple):
    """A boxed statement. `tone` is "good", "bad" or "note"."""

    text: str
    heading: str = ""
    tone: str = "note"


class Cards(NamedTuple):
    """Side by side: a question, its answer in a few words, and the answer in full."""

    cards: Sequence[tuple[str, str, str]]


type Block = str | Table | Picture | Banner | Cards


class Section(NamedTuple):
    """Blocks under a heading. A string is a paragraph. With no title there is no heading."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    sections: Sequence[Section]
    subtitle: str = ""
    footer: str = ""

    def html(self) -> str:
        """An empty table is left out, and so is a section with nothing else."""
        sections = [Section(it.title, [*filter(_is_shown, it.blocks)]) for it in self.sections]
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("bayesreg.report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"kind": lambda block: type(block).__name__, "text": printable}
        page = replace(self, sections=[it for it in sections if it.blocks])
        return environment.get_template("page.html").render(page=page)

    def write(self, path: str | PathLike[str]) -> None:
        text = self.html()
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")


def _is_shown(block: Block) -> bool:
    return not (isinstance(block, Table) and block.frame.empty)


def _levels(label: Any) -> tuple[Any, ...]:
    return label if isinstance(label, tuple) else (label,)


def _cell(value: Any, form: str | None = None) -> str:
    if pd.isna(value) is True:
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, numbers.Real) or (not form and isinstance(value, numbers.Integral)):
        return str(value)
    text = number(float(value)) if form is None else format(value, form)
    return text.replace("inf", "∞").replace("-", "−")
