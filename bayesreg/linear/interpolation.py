"""Maxima and crossings of smooth functions, between the nodes of an even grid."""

import numpy as np

# From values at nine nodes to the powers of the distance from the middle one.
_FROM_VALUES = np.linalg.inv(np.vander(np.arange(-4, 5), increasing=True)).T
# The same from values and then slopes at eight nodes.
_POWERS = np.vander(np.arange(8) - 3.5, 16, increasing=True)
_FROM_SLOPES = np.linalg.inv(np.vstack([_POWERS, np.roll(_POWERS, 1, axis=1) * np.arange(16)])).T


def peak(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fractional index and height of the maximum of each row of `values` (k, at least 9)."""
    highest, top = values.argmax(axis=1), values.max(axis=1)
    middle = highest.clip(4, values.shape[1] - 5)
    near = np.take_along_axis(values, middle[:, None] + np.arange(-4, 5), axis=1)
    polynomials = (near - top[:, None]) @ _FROM_VALUES
    x = _rising_root(-polynomials[:, 1:] * np.arange(1, 9), highest - middle, 1)
    return middle + x, top + np.vecdot(polynomials, np.vander(x, 9, increasing=True))


def crossing(values: np.ndarray, slopes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(k, P) fractional indices where k rising rows of `values` reach `targets`, (P,) or (k, P)."""
    k, count = values.shape
    targets = np.broadcast_to(targets, (k, targets.shape[-1]))
    rising = np.maximum.accumulate(values, axis=1)
    after = np.array([*map(np.searchsorted, rising, targets, strict=True)]).clip(1, count - 1)
    near = np.arange(k)[:, None, None], (after[..., None] + np.arange(-4, 4)).clip(0, count - 1)
    known = np.concatenate([values[near] - targets[..., None], slopes[near]], axis=-1)
    x = _rising_root(known.reshape(-1, 16) @ _FROM_SLOPES, np.zeros(after.size), 0.5)
    return after - 0.5 + x.reshape(after.shape)


def _rising_root(polynomials: np.ndarray, start: np.ndarray, reach: float) -> np.ndarray:
    """Where each row of coefficients rises through 0 within `reach` of `start` (Newton)."""
    x, size = start, polynomials.shape[1]
    derivatives = polynomials[:, 1:] * np.arange(1, size)
    for _ in range(5):
        powers = np.vander(x, size, increasing=True)
        slope = np.maximum(np.vecdot(derivatives, powers[:, :-1]), 1e-300)
        step = np.vecdot(polynomials, powers).clip(-slope, slope) / slope
        x = (x - step).clip(start - reach, start + reach)
    return x
