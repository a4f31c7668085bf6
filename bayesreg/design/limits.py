"""How large a design may grow. Each limit is checked before the memory is asked for."""

from bayesreg.errors import InputError
from bayesreg.memory import require_memory

MAX_CELLS = 500_000_000  # 4 GB of float64
MAX_COLUMNS = 1_000_000
MAX_TERMS = 100_000  # made by one `*`, `:` or `^`
MAX_FACTORS = 8  # in one interaction
MAX_MAP_ENTRIES = 6_000_000  # in the map from contrasts to reported coefficients
MAX_BASIS = 2_000  # columns of one spline, radial or Fourier basis
MAX_DEGREE = 100
MAX_REPEATED_ROWS = 20_000_000
# The decomposition needs time in the cube of this, and memory in its square: minutes, and 9 GB.
MAX_DIRECTIONS = 15_000
MAX_STREAMED_COLUMNS = 3_000  # a summary holds their square


def check_size(rows: int, columns: int, *, stored: int | None = None) -> None:
    """Refuse a matrix past the limits. `stored` counts a sparse row's entries."""
    cells = rows * (columns if stored is None else stored)
    if columns > MAX_COLUMNS or cells > MAX_CELLS:
        raise InputError(
            f"The design would have {rows:,} rows and {columns:,} columns "
            f"({cells * 8 / 1e9:,.1f} GB). The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_CELLS:,} cells. Use fewer interactions, levels, basis functions or rows."
        )
    require_memory(16 * cells, "The design", "Use fewer interactions, basis functions or rows.")


def check_directions(n: int, p: int) -> None:
    """Refuse a design that is too large both ways to decompose."""
    remedy = "Merge rare levels, drop columns, or fit a sample of the rows."
    if min(n, p) > MAX_DIRECTIONS:
        raise InputError(
            f"The design has {n:,} rows and {p:,} columns, and one of the two must be at most "
            f"{MAX_DIRECTIONS:,}. {remedy}"
        )
    require_memory(56 * min(n, p) ** 2, f"Decomposing {n:,} rows by {p:,} columns", remedy)
