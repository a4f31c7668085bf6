import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """y > 0 depends on a, b and g. c and d are noise, and each site has six rows."""
    rng = np.random.default_rng(11)
    n = 120
    a, b, c, d = rng.normal(size=(4, n)) * [[1], [30], [0.01], [2]] + [[0], [500], [1], [-4]]
    g = rng.choice(["p", "q", "r"], n)
    y = 20 + 2 * a + 0.05 * (b - 500) + 1.5 * (g == "q") + rng.normal(size=n)
    columns = {"a": a, "b": b, "c": c, "d": d, "g": g, "y": y}
    columns |= {"v": rng.uniform(0.3, 3, n), "site": rng.permutation(n) % 20}
    return pd.DataFrame(columns, [f"row{i}" for i in range(n)])
