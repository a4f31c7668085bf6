"""Files of format 1, rewritten in memory as format 2."""

import json
import re
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesreg.design.expressions import parse_expression
from bayesreg.design.saved_tables import Arrays, write_index, write_table

# What format 1 meant by a call, in the words that have that meaning now.
_MEANINGS = {
    r"(?<![\w.])cr\(": "ns(",
    r", constraints='center'": "",
    r"(?<![\w.])standardize\(": "scale(",
    r"(?<![\w.])as\.numeric\(": "I(",
    r"contr\.treatment\(": "Treatment(",
    r"(scale\((?:[^()]|\([^()]*\))*), (True|False|\d+)\)": r"\1, ddof=\2)",
}


def from_format_1(part: str, state: dict[str, Any], arrays: Arrays) -> None:
    """Change the state and arrays of one part of a manifest in place."""
    if part == "sampled":
        state["accuracy"] = None
        return
    owner = state["encoder"] if part == "design" else state["plan"]
    response, sources = ((state if part == "design" else owner)[k] for k in ("response", "sources"))
    terms = [*owner.get("terms", ()), [response["factor"]], sources["offset_terms"]]
    for factor in (factor for term in terms for factor in term):
        if factor[1] and (meaning := _meaning(factor[0])) != factor[0]:
            factor.append(meaning)
    for each in (it for it in (owner, response, sources) if "learned" in it):
        each["learned"] = {_meaning(text): value for text, value in each["learned"].items()}
    for key in state.keys() & {"table", "sample", "index", "dropped"}:
        if state[key] is not None:
            state[key] = json.loads(json.dumps(_rewritten(state[key], key, arrays)))
    response["trials"] = None
    if part == "design":
        state.update(aliased=[], size=None, penalized_terms=[], noise=None)
    else:
        owner["attrs"], owner["penalized_terms"], state["ranges"] = {}, [], {}


def _meaning(text: str) -> str:
    for pattern, replacement in _MEANINGS.items():
        text = re.sub(pattern, replacement, text)
    return parse_expression(text)[0]


def _rewritten(state: dict[str, Any], key: str, arrays: Arrays) -> dict[str, Any]:
    names = [*map(_tupled, state["names"])]
    if "range" in state:
        return write_index(pd.RangeIndex(*state["range"], name=names[0]), key, arrays)
    table = _table(state, key, arrays)
    if "length" not in state:
        return write_table(table.set_axis(names, axis=1), key, arrays)
    index = pd.Index(table["0"], dtype=table["0"].dtype, tupleize_cols=False)
    index = (pd.MultiIndex.from_frame(table) if len(names) > 1 else index).set_names(names)
    return write_index(index, key, arrays) | {"freq": state["freq"]}


def _table(state: dict[str, Any], key: str, arrays: Arrays) -> pd.DataFrame:
    """Floats were one matrix, mixed Python objects JSON, and the other columns an Arrow stream."""
    columns = {j: pd.Series([*map(_tupled, it)], dtype=object) for j, it in state["mixed"].items()}
    if state["floats"]:
        columns |= zip(map(str, state["floats"]), arrays[f"{key}_floats"].T, strict=True)
    if f"{key}_arrow" in arrays:
        stream = arrays[f"{key}_arrow"].tobytes()
        # pandas fails on its own types inside categories, so they are renamed and rebuilt here.
        end = 8 + int.from_bytes(stream[4:8], "little")
        schema = re.sub(rb"pandas\.(interval|period)", rb"pandas_\1", stream[:end])
        table = pa.ipc.open_stream(schema + stream[end:]).read_all()
        table.validate(full=True)
        own = [it for it in table.schema if it.metadata or str(it.type)[:4] in ("dict", "list")]
        columns |= {it.name: _rebuilt(table[it.name].combine_chunks(), it) for it in own}
        notes = json.loads(table.schema.metadata[b"pandas"])
        notes["columns"] = [it for it in notes["columns"] if it["name"] not in columns]
        rest = table.drop_columns([it.name for it in own])
        rest = rest.replace_schema_metadata({"pandas": json.dumps(notes)})
        columns |= rest.to_pandas(integer_object_nulls=True).items()
    frame = pd.DataFrame({str(j): columns[str(j)] for j in range(len(state["names"]))})
    return frame.astype({str(j): object for j in state["objects"]})


def _rebuilt(column: pa.Array, field: pa.Field) -> Any:
    if pa.types.is_dictionary(column.type):
        levels = pd.Index(_rebuilt(column.dictionary, field), tupleize_cols=False)
        codes = column.indices.fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, levels, column.type.ordered)
    about = json.loads((field.metadata or {}).get(b"ARROW:extension:metadata") or "{}")
    if "closed" in about:
        ends = (end.to_pandas() for end in column.flatten())
        return pd.arrays.IntervalArray.from_arrays(*ends, about["closed"])
    if "freq" in about:
        ordinals = column.fill_null(pd.NaT.value).to_numpy()
        return pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(about["freq"]))
    values = column.to_pandas()
    return values.map(tuple) if pa.types.is_list(column.type) else values


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
