"""One look for every figure, without pyplot and without changing anyone else's settings.

Draw inside `with styled():`, or in a function decorated with `@styled()`.
"""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from bayesreg.display import printable
from bayesreg.errors import InputError

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLORS
INK, GREY, PALE = "#1f2933", "#7b8794", "#d9dee3"
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
WIDTH = 8.6

_SETTINGS = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "errorbar.capsize": 0,
    "figure.constrained_layout.wspace": 0.05,
    "figure.dpi": 150,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    # Text stays text, so a browser finds glyphs for any script and a reader can edit it.
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesreg",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}
# Matplotlib's settings belong to the process, so only one thread at a time may change them.
_DRAWING = RLock()
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class NothingToDraw(InputError):
    """The plot does not apply to this fit. A report leaves it out."""


def require(result: object, kind: Any, maker: str) -> None:
    if not isinstance(result, kind):
        raise InputError(f"Expected the result of {maker}(), not {type(result).__name__}.")


@contextmanager
def styled() -> Iterator[None]:
    """Matplotlib's defaults with ours on top. Dollar signs in names are not mathematics."""
    with _DRAWING, matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does")
        yield


class StyledFigure(Figure):
    """A figure that keeps the style wherever it is saved. `caption` says how to read it."""

    caption = ""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with styled():
            _write_log_ticks_plainly(self)
            super().savefig(*args, **kwargs)

    def _repr_html_(self) -> str:
        return f'<img src="{inline_image(self)}" alt="figure">'


def figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.2, width: float = WIDTH, **options: Any
) -> tuple[StyledFigure, Any]:
    """A figure and its axes, as from `plt.subplots`. Sizes are in inches."""
    made = StyledFigure(figsize=(width, height), layout="constrained")
    return made, made.subplots(rows, columns, **options)


def label(name: object, most: int = 32) -> str:
    """A user's name for an axis or a legend: printable, and shortened in the middle."""
    text = printable(name)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def intervals(axes: Axes, table: Any, shift: float = 0, color: str = BLUE, **look: Any) -> None:
    """The k-th row at y = k: a dot at the first of three columns, and a line between the others."""
    middle, lower, upper = np.asarray(table, dtype=float).T
    rows = np.arange(len(middle)) + shift
    axes.hlines(rows, lower, upper, color, lw=1.3)
    axes.plot(middle, rows, "o", color=color, **look)


def name_rows(panels: Sequence[Axes], names: Sequence[object]) -> None:
    """Rows from the top down, named beside the first panel."""
    rows = range(len(names))
    for axes in panels:
        axes.hlines(rows, 0, 1, PALE, lw=0.5, zorder=0, transform=axes.get_yaxis_transform())
        axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
    panels[0].set_yticks(rows, [label(name, 34) for name in names])


def name_points(axes: Axes, names: Sequence[object], x: np.ndarray, y: np.ndarray) -> None:
    """Name the points in turn, but for any whose name would fall on an earlier one's."""
    width, height, placed = np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim()), list[int]()
    for i, name in enumerate(names):
        near = (abs(x[placed] - x[i]) <= width / 7) & (abs(y[placed] - y[i]) <= height / 16)
        if not near.any():
            placed.append(i)
            look: Any = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
            axes.annotate(label(name, 16), (x[i], y[i]), (0, 4 if y[i] >= 0 else -11), **look)


def excess_over_uniform(
    axes: Axes, x: np.ndarray, excess: np.ndarray, to_blame: np.ndarray, p_value: float
) -> None:
    """Empirical CDFs less x, a column each. Below a p-value of 0.01, red marks those `to_blame`."""
    axes.axhline(0, color=GREY, ls="--", lw=0.7)
    axes.plot(x, excess, lw=1)
    if p_value < 0.01:
        axes.plot(x[np.nonzero(to_blame)[0]], excess[to_blame], "o", color=RED, ms=2.5)
    if not np.isnan(p_value):
        text = "p < 0.01" if p_value < 0.01 else f"p = {p_value:.2f}"
        axes.text(1, 1.02, text, transform=axes.transAxes, ha="right", va="bottom")
    # Wider than Dvoretzky, Kiefer and Wolfowitz's 99% band, so that chance looks small.
    reach = max(1.3 * np.sqrt(np.log(200) / (2 * len(x))), 1.05 * np.abs(excess).max())
    axes.set_ylim(-reach, reach)


def log_axis(axes: Axes) -> None:
    """Few ticks, as plain numbers. Minor ones would take longer to lay out than all the rest."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    steps = (1.0,) if high > 300 * low else (1.0, 3.0) if high > 40 * low else (1.0, 2.0, 5.0)
    if high < 12 * low:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
    axes.xaxis.minorticks_off()
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}")


def inline_image(drawn: Figure) -> str:
    """An SVG as a `data:` address. Give artists with many thousands of points `rasterized=True`."""
    buffer = io.BytesIO()
    with styled():
        _write_log_ticks_plainly(drawn)
        # `savefig` would draw everything twice.
        FigureCanvasSVG(drawn).print_svg(buffer, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


class _PlainLogFormatter(ticker.LogFormatterSciNotation):
    """Labels the ticks that Matplotlib would, without the mathtext that the style turns off."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().__call__(x, pos):
            return ""
        if x == 0 or 1e-3 <= abs(x) < 1e5:
            return self.fix_minus(f"{x:g}")
        digits, power = f"{x:.2e}".split("e")
        factor = f"{float(digits):g}×".removeprefix("1×")
        return f"{self.fix_minus(factor)}10{str(int(power)).translate(_SUPERSCRIPTS)}"


def _write_log_ticks_plainly(drawn: Figure) -> None:
    for axes in [each for it in drawn.axes for each in (it, *it.child_axes)]:
        for axis in (axes.xaxis, axes.yaxis):
            if type(axis.get_major_formatter()) is ticker.LogFormatterSciNotation:
                axis.set_major_formatter(_PlainLogFormatter())
            if type(axis.get_minor_formatter()) is ticker.LogFormatterSciNotation:
                axis.set_minor_formatter(_PlainLogFormatter(minor_thresholds=(1, 0.4)))
