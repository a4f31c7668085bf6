"""Whatever `fit` accepts, `save` and `load` return whole."""

import datetime as dt
import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_index_equal

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

DAYS = pd.date_range("2020", periods=3)
PARIS, DECIMALS = DAYS.tz_localize("Europe/Paris"), [*map(decimal.Decimal, "123")]
NUMPY = ["f2", "f4", "f8", "g", ">f8", "i1", "u8", ">i4", "?", "D", "m8[s]", "M8[ms]"]
PANDAS = ["Int8", "Float32", "string[python]", "string[pyarrow]", "str"]
OBJECTS = [
    *(["a", "b\0", "é"], [1, "a", 2.5], [2**70, 2**71, 3], [(1, 2), (2, "a"), (3, 4)], DECIMALS),
    *([b"a", b"b", b"\xff"], DAYS.date, [dt.time(k) for k in (1, 2, 3)], DAYS.to_period()),
    *([uuid.UUID(int=k) for k in range(3)], pd.interval_range(0, 3)),
    [*PARIS[:2], PARIS[2].tz_convert("UTC")],
]  # fmt: skip
ARROW = [
    *map(pa.array, ([1, 2, 3], [0.5, 1, 2], [True, False, True], DAYS.date, PARIS, DECIMALS)),
    *(pa.array(list("abc"), kind) for kind in (pa.string(), pa.large_string(), pa.binary())),
    pa.array(list("abc")).dictionary_encode(),
]
KINDS = [
    *(pd.Series(np.array([0, 1, 2]).astype(kind)) for kind in NUMPY),
    *(pd.Series([1, 2, 3]).astype(kind) for kind in PANDAS),
    *(pd.Series(np.fromiter(cells, object), dtype=object) for cells in OBJECTS),
    *(pd.Series(pd.arrays.ArrowExtensionArray(values)) for values in ARROW),
    *map(pd.Series, (PARIS, DAYS.to_period(), pd.interval_range(0, 3), pd.cut([1, 4, 7], 3))),
    *(pd.Series(pd.arrays.SparseArray([0.0, 1, 2], fill_value=it)) for it in (0, np.nan)),
]


@st.composite
def columns(draw):
    kind, rows = draw(st.sampled_from(KINDS)), [0, 1, 2, *draw(st.permutations([0, 1, 2] * 2))]
    if isinstance(kind.dtype, np.dtype):
        values = pd.Series(kind.to_numpy()[rows], dtype=kind.dtype)
    else:
        values = kind.take(rows).reset_index(drop=True)
    if values.dtype.kind not in "fiu" and draw(st.booleans()):
        codes, levels = pd.factorize(values)
        values = pd.Series(pd.Categorical.from_codes(codes, levels, draw(st.booleans())))
    return values


@settings(max_examples=150)
@given(columns(), st.sampled_from(["g", "C(g)"]), st.lists(columns(), max_size=2), st.booleans())
def test_any_column_and_index(tmp_path_factory, column, term, levels, gap):
    table = pd.DataFrame({"y": np.arange(9.0) ** 1.5, "x": np.cos(np.arange(9.0)), "g": column})
    table.loc[8, "x"] = np.nan if gap else 2.0
    try:
        if levels:
            index = pd.Index(levels[0], tupleize_cols=False, name=("a", 1))
            table.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else index
    except ValueError, NotImplementedError, TypeError:
        return  # pandas has no such index
    try:
        fit = br.fit(f"y ~ x + {term}", table, engine=br.Exact(2, 1))
    except br.InputError:
        return
    fit.save(path := tmp_path_factory.getbasetemp() / "any.nc")
    loaded = br.load(path)
    assert_frame_equal(loaded.design.table, fit.design.table)
    assert_index_equal(loaded.design.dropped, fit.design.dropped)
    assert_frame_equal(loaded.summary(), fit.summary())
    assert_frame_equal(loaded.predict(table), fit.predict(table))


def test_a_fit_that_could_not_be_loaded_leaves_the_old_file(tmp_path, monkeypatch):
    fit = br.fit("y ~ g", {"g": list("aabb"), "y": [1, 2, 4, 3]})
    fit.save(path := tmp_path / "fit.nc")
    before = path.read_bytes()
    monkeypatch.setattr("bayesreg.design.saved_tables._write", lambda values, data: {})
    with pytest.raises(br.InputError, match="left as it was"):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
