"""pandas tables and indexes of any type as JSON and arrays, and back. Nothing is pickled."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesreg.io.formats import ATTRIBUTE

type Arrays = dict[str, np.ndarray]

# Python objects that can be rebuilt from their text. One of any other type is saved as its text.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    **{kind.__name__: kind for kind in (Decimal, Fraction, UUID, complex)},
    **{it.__name__: it.fromisoformat for it in (datetime.date, datetime.time, datetime.datetime)},
    "bytes": bytes.fromhex,
    "NAType": lambda text: pd.NA,
    "NaTType": lambda text: pd.NaT,
}
_PANDAS_SCALARS = (pd.Timestamp, datetime.timedelta, pd.Interval, pd.Period)


def our_attrs(attrs: Mapping[Any, Any]) -> dict[str, str]:
    return {key: value for key, value in attrs.items() if key == ATTRIBUTE}


def write_table(table: pd.DataFrame, key: str, arrays: Arrays) -> dict[str, Any]:
    """Floats go in one matrix, and the other columns' bytes in one run. The index is left out."""
    floats = table.dtypes.to_numpy() == np.dtype(float)
    arrays[f"{key}_floats"], data = table.loc[:, floats].to_numpy(dtype=float), bytearray()
    others = {int(j): _write(table.iloc[:, j], data) for j in np.flatnonzero(~floats)}
    arrays[f"{key}_bytes"] = np.frombuffer(data, np.uint8)
    return {"names": list(table.columns), "others": others, "attrs": our_attrs(table.attrs)}


def read_table(state: Mapping[str, Any], key: str, arrays: Arrays, index: pd.Index) -> pd.DataFrame:
    names, data = [*map(str, state["names"])], memoryview(arrays[f"{key}_bytes"])
    others = {names[int(j)]: _read(saved, data) for j, saved in state["others"].items()}
    floats = pd.DataFrame(arrays[f"{key}_floats"], columns=[it for it in names if it not in others])
    table = pd.concat([floats, pd.DataFrame(others, copy=False)], axis=1)[names]
    if any(len(part) != len(index) for part in (floats, *others.values())):
        raise ValueError(f"the length of its {key} does not fit")
    table.index, table.attrs = index, our_attrs(state["attrs"])
    return table


def write_index(index: pd.Index, key: str, arrays: Arrays) -> dict[str, Any]:
    data = bytearray()
    state: dict[str, Any] = {"names": [_write_cell(name, data) for name in index.names]}
    if isinstance(index, pd.RangeIndex):
        state["range"] = [index.start, index.stop, index.step]
    else:
        state["levels"] = [_write(index.get_level_values(k), data) for k in range(index.nlevels)]
        state["multi"] = isinstance(index, pd.MultiIndex)
        state["freq"] = getattr(getattr(index, "freq", None), "freqstr", None)
    arrays[f"{key}_bytes"] = np.frombuffer(data, np.uint8)
    return state


def read_index(state: Mapping[str, Any], key: str, arrays: Arrays) -> pd.Index:
    data = memoryview(arrays[f"{key}_bytes"])
    names = [_read_cell(name, data) for name in state["names"]]
    if "range" in state:
        return pd.RangeIndex(*state["range"], name=names[0])
    levels = [_as_index(_read(saved, data)) for saved in state["levels"]]
    if state["multi"]:
        return pd.MultiIndex.from_arrays(levels, names=names)
    index = levels[0].set_names(names)
    # A frequency with holidays of its own is more than its name says.
    if state["freq"] and index.dtype.kind in "mM" and "C" not in state["freq"][:3]:
        index.freq = state["freq"]
    return index


def _as_index(values: pd.Series) -> pd.Index:
    return pd.Index(values, dtype=values.dtype, tupleize_cols=False)


def _write(values: pd.Series | pd.Index, data: bytearray) -> dict[str, Any]:
    def inner(part: Any) -> dict[str, Any]:
        return _write(pd.Series(part, dtype=part.dtype), data)

    def placed(content: Any) -> list[int]:
        start = len(data)
        data.extend(content)
        return [start, len(data)]

    array, dtype = values.array, values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = inner(dtype.categories.to_flat_index())
        return {"codes": inner(array.codes), "levels": levels, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.SparseDtype):
        return {"dense": inner(array.to_dense()), "fill": _write_cell(dtype.fill_value, data)}
    if isinstance(dtype, pd.IntervalDtype):
        return {"left": inner(array.left), "right": inner(array.right), "closed": dtype.closed}
    if isinstance(dtype, pd.PeriodDtype):
        return {"ordinals": inner(array.asi8), "dtype": dtype.name}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"numpy": placed(np.asarray(values).tobytes()), "dtype": dtype.str}
    if not type(dtype).__module__.startswith("pandas"):
        return {"cells": [_write_cell(cell, data) for cell in np.asarray(values, dtype=object)]}
    table, sink = pa.table({"values": pa.array(array)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    name = f"string[{array.dtype.storage}]" if dtype.name == "string" else dtype.name
    kind = "arrow" if isinstance(dtype, pd.ArrowDtype) else "" if dtype.kind == "M" else name
    return {"stream": placed(sink.getvalue()), "dtype": kind}


def _read(saved: Mapping[str, Any], data: memoryview) -> pd.Series:
    match saved:
        case {"codes": codes, "levels": levels, "ordered": ordered}:
            levels = _as_index(_read(levels, data))
            values = pd.Categorical.from_codes(_read(codes, data), levels, ordered)
        case {"dense": dense, "fill": fill}:
            values = pd.arrays.SparseArray(_read(dense, data), fill_value=_read_cell(fill, data))
        case {"left": left, "right": right, "closed": closed}:
            values = pd.arrays.IntervalArray.from_arrays(
                _read(left, data), _read(right, data), closed
            )
        case {"ordinals": ordinals, "dtype": name}:
            values = pd.arrays.PeriodArray(
                _read(ordinals, data).to_numpy(), dtype=pd.PeriodDtype(name)
            )
        case {"numpy": [start, stop], "dtype": name}:
            values = np.frombuffer(data[start:stop], name).copy()
        case {"cells": cells}:
            values = np.fromiter((_read_cell(cell, data) for cell in cells), object)
        case {"stream": [start, stop], "dtype": name}:
            column = pa.ipc.open_stream(bytes(data[start:stop])).read_all()["values"]
            column.validate(full=True)
            if name == "arrow":
                values = pd.arrays.ArrowExtensionArray(column)
            else:
                values = (
                    pd.api.types.pandas_dtype(name).__from_arrow__(column)
                    if name
                    else column.to_pandas()
                )
        case _:
            raise ValueError("a column is of no known type")
    return pd.Series(values, dtype=values.dtype, copy=False).rename(None)


def _write_cell(cell: Any, data: bytearray) -> Any:
    cell = cell.item() if isinstance(cell, np.integer | np.float32 | np.bool_) else cell
    if cell is None or type(cell) in (str, int, bool) or isinstance(cell, float):
        return cell
    if isinstance(cell, tuple):
        return [_write_cell(part, data) for part in cell]
    if isinstance(cell, _PANDAS_SCALARS):
        return {"array": _write(pd.Series(pd.array([cell])), data)}
    text, kind = cell.hex() if isinstance(cell, bytes) else str(cell), type(cell).__name__
    return {"type": kind, "text": text} if kind in _FROM_TEXT else text


def _read_cell(saved: Any, data: memoryview) -> Any:
    if isinstance(saved, list):
        return tuple(_read_cell(part, data) for part in saved)
    if not isinstance(saved, dict):
        return saved
    if "array" in saved:
        return _read(saved["array"], data).iloc[0]
    return _FROM_TEXT[saved["type"]](saved["text"])
