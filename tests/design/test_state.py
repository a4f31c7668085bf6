import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from bayesreg import BayesregWarning, Design, InputError
from bayesreg.results.netcdf import FAULTS

N = 12
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.uniform(1, 2, N),
        "a/b": RNG.normal(size=N),
        "k": pd.array(np.arange(N) % 3, dtype="Int64"),
        "g": pd.Categorical(list("<b>") * 4, categories=list(">b<")),
        "o": pd.Series(["u", 1] * 6, dtype=object),
        "s": pd.Series(["é", "f", "f"] * 4, dtype=object),
        "day": pd.date_range("2020-01-01", periods=N, tz="Europe/Oslo"),
        "w": RNG.uniform(1, 2, N).astype("float32"),
    }
)
FORMULA = "log(y) ~ poly(`a/b`, 2) * g + C(k) + C(o) + s + ns(days(day), 2) + offset(log(w))"


def through_json(design):
    state, arrays = design.to_state()
    assert all(type(a) is np.ndarray and a.dtype.kind in "fiu" for a in arrays.values())
    return Design.from_state(json.loads(json.dumps(state, allow_nan=False)), arrays)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def assert_same(a, b, new):
    for name in ("basis", "y", "weights", "offset", "penalized", "positions", "to_coef"):
        np.testing.assert_array_equal(dense(getattr(a, name)), dense(getattr(b, name)), strict=True)
    assert (a.terms, a.shared_scales, a.sources) == (b.terms, b.shared_scales, b.sources)
    assert (repr(a), a.coef_names) == (repr(b), b.coef_names)
    assert a.response.transform == b.response.transform
    pd.testing.assert_index_equal(a.index, b.index)
    pd.testing.assert_index_equal(a.dropped, b.dropped)
    (first,), (second,) = a.new_rows(new), b.new_rows(new)
    np.testing.assert_array_equal(dense(first.basis), dense(second.basis))
    np.testing.assert_array_equal(first.offset, second.offset)


@pytest.mark.parametrize("copy", [through_json, lambda d: pickle.loads(pickle.dumps(d))])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 5 + 2 * N, 2, name="row"),
        pd.Index([f"ré/{i}" for i in range(N)]),
        pd.Index([f"r{i}" for i in range(N)], dtype=object),
        pd.Index(np.arange(N) / 2),
        pd.Index([*range(N - 2), "last", ("a", 1)], tupleize_cols=False),
        pd.Index([datetime.date(2020, 1, 1 + i) for i in range(N)]),
        pd.date_range("2021-03-01", periods=N, tz="UTC", name="when"),
        pd.period_range("2021-03", periods=N, freq="M"),
        pd.CategoricalIndex(list("ab") * 6),
        pd.MultiIndex.from_product([["a", "b"], range(6)], names=["site", None]),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_a_formula_design_comes_back_whole(index, copy):
    table = TABLE.set_axis(index)
    design = Design.from_formula(FORMULA, table, weights="w", unpenalized="g")
    restored = copy(design)
    assert_same(design, restored, table.iloc[3:6])
    pd.testing.assert_frame_equal(restored.table, design.table)
    np.testing.assert_array_equal(restored.subset(range(8)).basis, design.subset(range(8)).basis)


def test_a_sparse_design_with_many_responses_and_a_dropped_row_comes_back_whole():
    X, Y = sparse.random_array((N, 5), density=0.6, rng=1), np.arange(2.0 * N).reshape(N, 2)
    Y[3, 1] = np.nan
    with pytest.warns(BayesregWarning, match="Dropped 1 of 12"):
        design = Design.from_arrays(X, Y).select(["x1", "x4"])
    assert_same(design, through_json(design), X)


@pytest.mark.parametrize(
    "code", ["open('made', 'w')", "y.to_csv('made')", "np.save('made', y)", "(lambda: y)()"]
)
@pytest.mark.parametrize("place", ["term", "response", "offset"])
def test_loading_refuses_code_and_runs_none(code, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state, arrays = Design.from_formula("y ~ log(w) + offset(w)", TABLE).to_state()
    factors = {
        "term": state["encoder"]["terms"][0][0],
        "response": state["response"]["factor"],
        "offset": state["sources"]["offset_terms"][0],
    }
    factors[place][:] = [code, True]
    with pytest.raises(InputError, match=r"cannot call|Cannot read"):
        Design.from_state(state, arrays)
    assert not list(tmp_path.iterdir())


def test_any_missing_or_cut_part_is_one_of_the_faults_that_load_reports():
    state, arrays = Design.from_formula(FORMULA, TABLE).to_state()
    for key in state:
        with pytest.raises(FAULTS):
            Design.from_state({k: v for k, v in state.items() if k != key}, arrays)
    for key in (key for key, values in arrays.items() if values.size):
        with pytest.raises(FAULTS):
            Design.from_state(state, arrays | {key: arrays[key][: len(arrays[key]) // 2]})
