"""A small table with labelled rows, the same as arrays, and a way to put gaps in it."""

import numpy as np
import pandas as pd

N = 24
TABLE = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 3, (N, 4)), [f"r{i}" for i in range(N)], list("yxzw")
).assign(g=list("abc") * 8)
X, y = TABLE[["x", "z"]].to_numpy(), TABLE.y.to_numpy()


def with_gaps(table, **rows):
    return table.assign(**{k: table[k].mask(np.arange(N) == row) for k, row in rows.items()})
