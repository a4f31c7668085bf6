"""A design as JSON's types and arrays of numbers, and back. What is read back is not trusted."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.design.arrays import ArrayEncoder
from bayesreg.design.assembly import Fields, encoded_fields, term_fields
from bayesreg.design.columns import Columns
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.limits import check_size
from bayesreg.design.response import Response
from bayesreg.design.rows import Matrix
from bayesreg.design.samples import Sources
from bayesreg.design.saved_tables import Arrays, read_index, read_table, write_index, write_table
from bayesreg.design.terms.base import Term
from bayesreg.design.terms.groups import Groups
from bayesreg.design.terms.smooths import Smooth
from bayesreg.design.untrusted import (
    read_factor,
    read_learned,
    read_numbers,
    read_products,
    require,
)

if TYPE_CHECKING:
    from bayesreg.design.design import Design

_KINDS: dict[str, type[Term]] = {"Smooth": Smooth, "Groups": Groups}
_PLAIN = ("formula", "intercept", "standardize", "notes", "aliased", "size")


def write_state(design: Design) -> tuple[dict[str, Any], Arrays]:
    per_row = {name: getattr(design, name) for name in ("y", "weights", "offset", "positions")}
    arrays = {name: values for name, values in per_row.items() if values is not None}
    arrays.update(original=design.response.original, penalized=design.penalized.astype(np.uint8))
    if isinstance(basis := design.basis, np.ndarray):
        arrays["basis"] = basis
    else:
        arrays.update(basis_data=basis.data, basis_indices=basis.indices, basis_indptr=basis.indptr)
    state = {name: getattr(design, name) for name in _PLAIN} | {
        "encoder": asdict(design.encoder),
        "penalized_terms": write_terms(design.penalized_terms),
        "response": write_response(design.response),
        "sources": asdict(design.sources),
        "index": write_index(design.index, "index", arrays),
        "dropped": write_index(design.dropped, "dropped", arrays),
        "table": None if design.table is None else write_table(design.table, "table", arrays),
    }
    state["noise"], own = write_state(design.noise) if design.noise else (None, {})
    return json.loads(json.dumps(state)), arrays | {f"noise_{k}": it for k, it in own.items()}


def write_terms(terms: tuple[Term, ...]) -> list[Any]:
    return [[type(it).__name__, it.to_state()] for it in terms]


def read_terms(saved: list[Any]) -> tuple[Term, ...]:
    terms = []
    for kind, state in saved:
        own = {"encoder": _read_encoder(state["encoder"])} if "encoder" in state else {}
        terms.append(_KINDS[kind](**state | own | {"notes": tuple(state["notes"])}))
    return tuple(terms)


def write_response(response: Response) -> dict[str, Any]:
    names = ("factor", "levels", "names", "learned", "trials")
    return {name: getattr(response, name) for name in names}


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


def _read_encoder(saved: dict[str, Any]) -> FormulaEncoder | ArrayEncoder:
    origins = tuple((str(name), float(origin)) for name, origin in saved["origins"])
    if "terms" not in saved:
        kept = None if saved["kept"] is None else tuple(saved["kept"])
        return ArrayEncoder(tuple(map(str, saved["columns"])), saved["named"], kept, origins)
    read: dict[str, Any] = {"terms": read_products(saved["terms"]), "origins": origins}
    encoder = FormulaEncoder(**saved | read)
    read_learned(encoder.learned)
    check_size(0, encoder.layout.width)
    return encoder


def read_state(state: Mapping[str, Any], arrays: Arrays) -> Fields:
    """Raises one of Python's own errors if the parts do not fit together."""
    index, encoder = read_index(state["index"], "index", arrays), _read_encoder(state["encoder"])
    n, p, names = len(index), len(encoder.features), state["response"]["names"]
    require(n == len(arrays["y"]) > 0, "the index")
    made = encoded_fields(encoder, _read_basis(arrays, (n, p)))
    shape = (n,) if names is None else (n, len(names))
    original = read_numbers(arrays["original"], shape, "the response")
    response, sources = read_response(state["response"], original), read_sources(state["sources"])
    for name in ("weights", "offset"):
        made[name] = read_numbers(arrays[name], (n,), name) if name in arrays else None
    require(made["weights"] is None or made["weights"].min() > 0, "a weight")
    table = state["table"] and read_table(state["table"], "table", arrays, index)
    if isinstance(encoder, FormulaEncoder):
        require(isinstance(state["formula"], str) and table is not None, "the formula")
        # Whatever the formula cannot compute is refused now, and not at the first prediction.
        first = Columns(table.iloc[:1])
        require(encoder.encode(first).shape == (1, p), "the formula")
        sources.total_offset(None, first)
        if response.factor.computed:
            response.encode(first)
    return made | {
        "y": read_numbers(arrays["y"], shape, "the response"),
        "index": index,
        "positions": read_numbers(arrays["positions"], (n,), "the positions").astype(int),
        "dropped": read_index(state["dropped"], "dropped", arrays),
        "penalized": read_numbers(arrays["penalized"], (p,), "a penalty") != 0,
        "response": response,
        "sources": sources,
        **term_fields(read_terms(state["penalized_terms"]), table),
        "table": table,
        "formula": state["formula"],
        "intercept": bool(state["intercept"]),
        "standardize": bool(state["standardize"]),
        "notes": tuple(map(str, state["notes"])),
        "aliased": tuple(map(str, state["aliased"])),
        "size": state["size"] and float(state["size"]),
    }
