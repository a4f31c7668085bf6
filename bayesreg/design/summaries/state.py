"""A summary as JSON's types and arrays of numbers, and back. What is read back is not trusted."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from bayesreg.design import saved_tables
from bayesreg.design import state as saving
from bayesreg.design.samples import Losses
from bayesreg.design.summaries.frames import Frame
from bayesreg.design.summaries.plans import Plan
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.design.summaries.summary import Summary, Sums
from bayesreg.design.untrusted import read_learned, read_numbers, read_products, require


def write_summary(summary: Summary) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    plan, sums = summary.plan, summary.sums
    assert sums is not None
    frame, qr = sums.frame, sums.qr
    arrays = {
        "origin": frame.origin,
        "center": qr.center,
        "center_error": qr.center_error,
        "factor": qr.factor,
        "extremes": sums.extremes,
        "keys": sums.keys,
    }
    state = {
        "plan": {each.name: getattr(plan, each.name) for each in fields(plan)}
        | {"response": saving.write_response(plan.response), "sources": asdict(plan.sources)}
        | {"attrs": saved_tables.our_attrs(plan.attrs)}
        | {"penalized_terms": saving.write_terms(plan.penalized_terms)},
        "ranges": sums.ranges,
        "losses": asdict(summary.losses),
        "n": sums.n,
        "log_weights": sums.log_weights,
        "weight": qr.weight,
        "levels": frame.levels,
        "origins": {name: origin.tolist() for name, origin in frame.origins.items()},
        "index": saved_tables.write_index(sums.sample.index, "index", arrays),
        "sample": saved_tables.write_table(sums.sample, "sample", arrays),
    }
    return json.loads(json.dumps(state)), arrays


def read_summary(state: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> Summary:
    """Raises one of Python's own errors if the parts do not fit together."""
    extremes = read_numbers(arrays["extremes"], (2,), "the response's range")
    plan = _read_plan(state["plan"], extremes)
    origin = read_numbers(arrays["origin"], (len(plan.plain) + 1,), "the origin")
    origins = {name: np.array(it, dtype=float) for name, it in state["origins"].items()}
    frame = Frame(plan, origin, state["levels"], origins)
    center, error = (
        read_numbers(arrays[name], (frame.width,), "a mean") for name in ("center", "center_error")
    )
    factor = read_numbers(arrays["factor"], (len(arrays["factor"]), frame.width), "the factor")
    n, qr = int(state["n"]), RFactor(float(state["weight"]), center, error, factor)
    index = saved_tables.read_index(state["index"], "index", arrays)
    require(qr.weight > 0 and n >= len(index) > 0, "the number of rows")
    sample = saved_tables.read_table(state["sample"], "sample", arrays, index)
    keys = read_numbers(arrays["keys"], (len(index),), "the sample")
    ranges = {name: (float(low), float(high)) for name, (low, high) in state["ranges"].items()}
    sums = Sums(n, float(state["log_weights"]), frame, qr, extremes, sample, keys, ranges)
    return Summary(plan, Losses(**state["losses"]), sums)


def _read_plan(saved: dict[str, Any], extremes: np.ndarray) -> Plan:
    texts = ("unpenalized", "cautions", "remarks")
    checked: dict[str, Any] = {name: tuple(map(str, saved[name])) for name in texts} | {
        "formula": str(saved["formula"]),
        "terms": read_products(saved["terms"]),
        "response": saving.read_response(saved["response"], extremes),
        "sources": saving.read_sources(saved["sources"]),
        "learned": read_learned(saved["learned"]),
        "penalized_terms": saving.read_terms(saved["penalized_terms"]),
    }
    return Plan(**saved | checked)
