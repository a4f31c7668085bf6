"""The VC bound on the squared error of a regression at new rows."""

import numpy as np


def vc_factor(dimension: np.ndarray | float, n: int, prob: float = 0.95) -> np.ndarray:
    """1/(1 − √ε)₊, with ε = (h·(log(n/h) + 1) − log((1 − prob)/4))/n: infinite where vacuous.

    With probability `prob`, the error at new rows is at most this times the training error, for
    all functions of a class of VC dimension h at once (Vapnik, 1998). The rows must be independent
    and from one distribution, and the squared errors light-tailed. The constants, all 1, are those
    that Cherkassky and Mulier (2007) recommend for regression, not the worst case.
    """
    h = np.clip(dimension, 1e-300, n)
    epsilon = (h * (np.log(n) - np.log(h) + 1) - np.log((1 - prob) / 4)) / n
    with np.errstate(divide="ignore"):
        return 1 / np.maximum(1 - np.sqrt(epsilon), 0)
