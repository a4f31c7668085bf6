"""A nearer origin for the columns of a sparse basis that lie far from 0.

A sparse basis is centred after its products are formed, which cancels every digit of a column
such as a timestamp. Such a column has no zeros to lose, so it is moved beforehand.
"""

from collections.abc import Sequence

import numpy as np

from bayesreg.design.rows import Matrix
from bayesreg.design.scaling import CONSTANT_TOLERANCE

type Origins = Sequence[tuple[str, float]]


def move_far_columns(basis: Matrix, features: Sequence[str]) -> Origins:
    """Move such columns of a CSR basis in place, and return their new origins."""
    n, p = basis.shape
    filled = np.flatnonzero(np.bincount(basis.indices, minlength=p) == n)
    stored = np.flatnonzero(np.isin(basis.indices, filled)).reshape(n, len(filled))
    values = basis.data[stored]
    first, spread = values[0], (values - values[0]).std(axis=0)
    far = 8 * spread < np.abs(first)
    varies = spread > CONSTANT_TOLERANCE * np.abs(first)
    basis.data[stored[:, far]] = ((values - first) * varies)[:, far]
    return tuple((features[j], x) for j, x in zip(filled[far], first[far].tolist(), strict=True))


def _rows(origins: Origins, features: Sequence[str], n: int, *, first: int = 0) -> Matrix:
    """n sparse rows that each hold the origins, from column `first` on."""
    from scipy import sparse

    position = {name: first + j for j, name in enumerate(features)}
    row = np.zeros((1, first + len(features)))
    for name, origin in origins:
        if name in position:
            row[0, position[name]] = origin
    return sparse.csr_array(row)[np.zeros(n, dtype=int)]


def from_origins(basis: Matrix, origins: Origins, features: Sequence[str]) -> Matrix:
    """New rows, measured from the same origins."""
    return basis - _rows(origins, features, basis.shape[0]) if origins else basis


def undo_origins(to_coef: Matrix | None, origins: Origins, features: Sequence[str]) -> Matrix:
    """`to_coef`, preceded by the step that takes the intercept back to the user's origin."""
    if not origins:
        return to_coef
    from scipy import sparse

    size = len(features) + 1
    change = _rows(origins, features, 1, first=1)
    change.resize((size, size))
    step = sparse.eye_array(size, format="csr") - change
    return step if to_coef is None else to_coef @ step
