"""How results show themselves: a headline, tables and notes, as text or in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

type Part = str | pd.DataFrame


def printable(text: object) -> str:
    """Text with control characters made harmless, since names come from users' files."""
    return "".join(c if c.isprintable() else "?" for c in str(text))


def number(value: float) -> str:
    """Four significant digits, or one decimal for values such as an elpd in the thousands."""
    return f"{value:.1f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def series(parts: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


class Displayed:
    """Gives a result its `repr` and notebook view, from the parts that `_parts` lists."""

    def _parts(self) -> Sequence[Part]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            printable(part)
            if isinstance(part, str)
            else part.rename(index=printable).to_string(max_rows=60, float_format=number)
            for part in self._parts()
        )

    def _repr_html_(self) -> str:
        parts = (
            f"<p>{escape(part)}</p>"
            if isinstance(part, str)
            else part.to_html(max_rows=60, float_format=number)
            for part in self._parts()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
