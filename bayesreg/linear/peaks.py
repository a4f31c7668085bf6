"""The maximum of a smooth function, between the nodes of an even grid."""

import numpy as np

_OFFSETS = np.arange(-4, 5)
_TO_POWERS = np.linalg.inv(np.vander(_OFFSETS, increasing=True))
_POWERS = np.arange(len(_OFFSETS))


def peak(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fractional index and height of the maximum of each row of `values` (k, at least 9).

    Newton's method on the polynomial through the nine nodes around the highest.
    """
    highest = values.argmax(axis=1)
    middle = highest.clip(4, values.shape[1] - 5)
    top = values.max(axis=1)
    near = np.take_along_axis(values, middle[:, None] + _OFFSETS, axis=1) - top[:, None]
    polynomial = near @ _TO_POWERS.T
    slope = polynomial[:, 1:] * _POWERS[1:]
    bend = slope[:, 1:] * _POWERS[1:-1]
    x = start = (highest - middle).astype(float)
    for _ in range(5):
        powers = x[:, None] ** _POWERS
        curvature = np.minimum((bend * powers[:, :-2]).sum(axis=1), -1e-300)
        step = (slope * powers[:, :-1]).sum(axis=1).clip(curvature, -curvature) / curvature
        x = (x - step).clip(start - 1, start + 1)
    return middle + x, top + (polynomial * x[:, None] ** _POWERS).sum(axis=1)
