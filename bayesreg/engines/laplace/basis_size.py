"""Whether a smooth has too few knots: the residuals then follow its input between them."""

import numpy as np
from scipy import special

from bayesreg.blocks import Values
from bayesreg.design.columns import Columns, show
from bayesreg.model.model import Model

# A pattern counts if chance gives it this rarely, and it is this share of the residual variance.
_LEVEL, _LEAST_SHARE = 1e-3, 0.01


def basis_notes(model: Model, theta: np.ndarray, values: Values) -> list[str]:
    """A score test of each smooth, against a step between and at each of its knots."""
    design, notes = model.design, []
    if not design.smooths or design.streamed or design.table is None:
        return []
    columns, scores = Columns(design.table), model.likelihood(theta, values).score(model.data.y)
    for term in design.smooths:
        own, cells = scores * term.multiplier(columns)[:, 0], np.zeros(design.n, dtype=int)
        for x, knots in zip(term.positions(columns).T, term.knots, strict=True):
            places = np.arange(0, len(knots), 1 / 3 if len(term.knots) == 1 else 1 / 2)
            edges = np.interp(places, np.arange(len(knots)), knots)
            cells = cells * (len(edges) + 1) + np.searchsorted(edges, x)
        sums, squares = np.bincount(cells, own), np.bincount(cells, own * own)
        statistic, count = np.sum(sums**2 / np.maximum(squares, 1e-300)), np.count_nonzero(squares)
        large = statistic - count > _LEAST_SHARE * np.count_nonzero(own)
        if large and special.chdtrc(max(count - len(term.kept) / 2, 1), statistic) < _LEVEL:
            k = max(map(len, term.knots))
            notes.append(
                f"The residuals follow the input of {show(term.name)} in a pattern that its "
                f"k={k} cannot take. Try k={2 * k}."
            )
    return notes
