"""How a categorical factor becomes columns: each coding lists the few entries of a level's row."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

type Kind = Literal["full", "treatment", "orthonormal"]


class Coding(NamedTuple):
    """Level k has `values[k]` in the `positions[k]` of `width` columns. Rows are padded with 0."""

    positions: np.ndarray
    values: np.ndarray
    width: int

    def dense(self) -> np.ndarray:
        matrix = np.zeros((len(self.values), self.width))
        if self.width:
            np.add.at(matrix, (np.arange(len(matrix))[:, None], self.positions), self.values)
        return matrix


@lru_cache(maxsize=64)
def coding(kind: Kind, levels: int) -> Coding:
    level = np.arange(levels)[:, None]
    if kind == "full":
        return Coding(level, np.ones((levels, 1)), levels)
    if kind == "treatment":
        return Coding(np.maximum(level - 1, 0), (level > 0).astype(float), levels - 1)
    return _haar(levels)


def _haar(levels: int) -> Coding:
    """Orthonormal sum-to-zero contrasts, from halving the levels again and again.

    All such contrasts are rotations of one another, so an isotropic prior on them is the same
    whatever the order of the levels. These have only log₂(levels) entries in a row.
    """
    depth = (levels - 1).bit_length()
    level = np.arange(levels)
    positions, values = np.zeros((levels, depth), dtype=int), np.zeros((levels, depth))
    start, stop = np.zeros(levels, dtype=int), np.full(levels, levels)
    for step in range(depth):
        middle = (start + stop) // 2
        below, above, upper = middle - start, stop - middle, level >= middle
        size = np.sqrt(np.maximum(below * above * (below + above), 1.0))
        positions[:, step] = np.maximum(middle - 1, 0)
        values[:, step] = np.where(upper, below, -above) / size
        start, stop = np.where(upper, middle, start), np.where(upper, stop, middle)
    return Coding(positions, values, levels - 1)
