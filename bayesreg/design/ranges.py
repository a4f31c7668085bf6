"""The range of each training column, and new rows that lie far outside it."""

from collections.abc import Sequence

import numpy as np

from bayesreg.design.columns import Columns, show
from bayesreg.design.rows import Matrix
from bayesreg.design.scaling import Origins
from bayesreg.errors import listing, warn

type Ranges = dict[str, tuple[float, float]]

# A value is far outside a range if it is further from it than so many times its width.
FAR = 2.0


def matrix_ranges(matrix: Matrix, names: Sequence[str], origins: Origins = ()) -> Ranges:
    """Of columns that are measured from `origins`. Missing values are passed over."""
    n, p = matrix.shape
    if not n or not p:
        return {}
    if not isinstance(matrix, np.ndarray):
        ends = [end(axis=0).toarray() for end in (matrix.min, matrix.max)]
    else:
        # NumPy reduces along long rows many times faster than along short ones.
        fold = min(max(1024 // p, 1), n) if matrix.flags.c_contiguous else 1
        folded, rest = matrix[: n - n % fold].reshape(-1, fold * p), matrix[n - fold :]
        ends = [
            end.reduce(np.vstack([end.reduce(folded).reshape(fold, p), rest]))
            for end in (np.fmin, np.fmax)
        ]
    found = dict(zip(names, zip(ends[0].tolist(), ends[1].tolist(), strict=True), strict=True))
    moved = {k: (found[k][0] + by, found[k][1] + by) for k, by in origins if k in found}
    return found | moved


def column_ranges(columns: Columns) -> Ranges:
    return matrix_ranges(columns.matrix(list(columns.numeric)), list(columns.numeric))


def joined(ours: Ranges, theirs: Ranges) -> Ranges:
    both = {
        name: (min(ours[name][0], theirs[name][0]), max(ours[name][1], theirs[name][1]))
        for name in ours.keys() & theirs.keys()
    }
    return ours | theirs | both


def warn_of_extrapolation(trained: Ranges, new: Ranges) -> None:
    far = []
    for name, (least, most) in new.items():
        low, high = trained.get(name, (0.0, 0.0))
        reach = FAR * (high - low)
        if reach and (least < low - reach or most > high + reach):
            value = least if least < low - reach else most
            far.append(f"{show(name)} reaches {value:g}, against {low:g} to {high:g} in training")
    if far:
        warn(
            f"Some new rows lie far outside the data: {listing(far, 3)}. Check the units. The "
            "intervals there hold only if the model's form does."
        )
