"""A design as JSON's types and arrays of numbers, and back. What is read back is not trusted."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from bayesreg.design.arrays import ArrayEncoder
from bayesreg.design.assembly import Fields, encoded_fields, term_fields
from bayesreg.design.columns import Columns
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.response import Response
from bayesreg.design.rows import Matrix
from bayesreg.design.samples import Sources
from bayesreg.design.saved_tables import read_index, read_table, write_index, write_table
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.learning import KINDS
from bayesreg.design.untrusted import read_factor, read_learned, read_numbers, require

type _Arrays = dict[str, np.ndarray]

_PER_ROW = ("y", "weights", "offset", "positions")


def write_state(design: Fields) -> tuple[dict[str, Any], _Arrays]:
    basis, encoder, response = design["basis"], design["encoder"], design["response"]
    arrays = {name: design[name] for name in _PER_ROW if design[name] is not None}
    arrays |= {"original": response.original, "penalized": design["penalized"].astype(np.uint8)}
    if isinstance(basis, np.ndarray):
        arrays["basis"] = basis
    else:
        arrays |= {f"basis_{part}": getattr(basis, part) for part in ("data", "indices", "indptr")}
    table = design["table"]
    state = {
        **{name: design[name] for name in ("formula", "intercept", "standardize", "notes")},
        **{name: design[name] for name in ("aliased", "size")},
        "encoder": {name: getattr(encoder, name) for name in encoder.__dataclass_fields__},
        "penalized_terms": write_terms(design["penalized_terms"]),
        "response": write_response(response),
        "sources": asdict(design["sources"]),
        "index": write_index(design["index"], "index", arrays),
        "dropped": write_index(design["dropped"], "dropped", arrays),
        "table": None if table is None else write_table(table, "table", arrays),
    }
    return json.loads(json.dumps(state)), arrays


def write_terms(terms: tuple[Term, ...]) -> list[Any]:
    return [[type(it).__name__, it.to_state()] for it in terms]


def read_terms(saved: list[Any]) -> tuple[Term, ...]:
    return tuple(KINDS[kind].from_state(state) for kind, state in saved)


def write_response(response: Response) -> dict[str, Any]:
    return {name: value for name, value in vars(response).items() if name != "original"}


def read_response(saved: Mapping[str, Any], original: np.ndarray) -> Response:
    levels, names = (None if saved[k] is None else tuple(saved[k]) for k in ("levels", "names"))
    factor, learned = read_factor(saved["factor"]), read_learned(saved["learned"])
    return Response(
        factor, original, levels, names, learned, saved["trials"] and read_factor(saved["trials"])
    )


def read_sources(saved: dict[str, Any]) -> Sources:
    offsets = tuple(map(read_factor, saved["offset_terms"]))
    read: dict[str, Any] = {"offset_terms": offsets, "learned": read_learned(saved["learned"])}
    return Sources(**saved | read)


def _read_basis(arrays: Mapping[str, np.ndarray], shape: tuple[int, int]) -> Matrix:
    if "basis" in arrays:
        return read_numbers(arrays["basis"], shape, "the basis")
    from scipy import sparse

    data = read_numbers(arrays["basis_data"], arrays["basis_indices"].shape, "the basis")
    basis = sparse.csr_array((data, arrays["basis_indices"], arrays["basis_indptr"]), shape)
    basis.check_format(full_check=True)
    return basis


def _read_encoder(saved: dict[str, Any], arrays: Mapping[str, np.ndarray], n: int) -> Fields:
    if "terms" not in saved:
        kept = None if saved["kept"] is None else tuple(saved["kept"])
        columns = tuple(map(str, saved["columns"]))
        origins = tuple((str(name), float(origin)) for name, origin in saved["origins"])
        matrix = ArrayEncoder(columns, saved["named"], kept, origins)
        return encoded_fields(matrix, _read_basis(arrays, (n, len(matrix.features))))
    encoder = FormulaEncoder.from_state(saved)
    return encoded_fields(encoder, _read_basis(arrays, (n, encoder.layout.width)))


def read_state(state: Mapping[str, Any], arrays: _Arrays) -> Fields:
    """Raises one of Python's own errors if the parts do not fit together."""
    index = read_index(state["index"], "index", arrays)
    n = len(index)
    require(n == len(arrays["y"]) > 0, "the index")
    made = _read_encoder(state["encoder"], arrays, n)
    names = state["response"]["names"]
    shape = (n,) if names is None else (n, len(names))
    original = read_numbers(arrays["original"], shape, "the response")
    response, sources = read_response(state["response"], original), read_sources(state["sources"])
    for name in ("weights", "offset"):
        made[name] = read_numbers(arrays[name], (n,), name) if name in arrays else None
    require(made["weights"] is None or made["weights"].min() > 0, "a weight")
    terms = read_terms(state["penalized_terms"])
    table = None
    if (saved := state["table"]) is not None:
        table = read_table(saved, "table", arrays, index)
    if isinstance(made["encoder"], FormulaEncoder):
        require(isinstance(state["formula"], str) and table is not None, "the formula")
        # Whatever the formula cannot compute is refused now, and not at the first prediction.
        first = Columns(table.iloc[:1])  # type: ignore[union-attr]
        require(made["encoder"].encode(first).shape == made["basis"][:1].shape, "the formula")
        sources.total_offset(None, first)
        if response.factor.computed:
            response.encode(first)
    return made | {
        "y": read_numbers(arrays["y"], shape, "the response"),
        "index": index,
        "positions": read_numbers(arrays["positions"], (n,), "the positions").astype(int),
        "dropped": read_index(state["dropped"], "dropped", arrays),
        "penalized": read_numbers(arrays["penalized"], (len(made["features"]),), "a penalty") != 0,
        "response": response,
        "sources": sources,
        **term_fields(terms, table),
        "table": table,
        "formula": state["formula"],
        "intercept": bool(state["intercept"]),
        "standardize": bool(state["standardize"]),
        "notes": tuple(map(str, state["notes"])),
        "aliased": tuple(map(str, state["aliased"])),
        "size": state["size"] and float(state["size"]),
    }
