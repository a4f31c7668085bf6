"""`fit_many`: many responses on one design, each with its own posterior."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.data.design import Design
from bayesreg.data.rows import Rows
from bayesreg.errors import InputError, listing, warn
from bayesreg.exact.many import CRITERIA, SCALARS, Answers, SharedModel
from bayesreg.families import Family, Gaussian
from bayesreg.linear.decomposition import decompose
from bayesreg.priors import Prior
from bayesreg.results.prediction import checked_prob
from bayesreg.streaming.workers import workers_at
from bayesreg.workflow.exact_models import exact_model

if TYPE_CHECKING:
    import xarray as xr


def fit_many(
    design: Design,
    *,
    prior: Prior | None = None,
    family: Family | None = None,
    new: Any = None,
    loo: bool = False,
    prob: float = 0.95,
    scheduler: Any = None,
    **new_options: Any,
) -> "xr.Dataset":
    """What `fit` would give for each column of the design's y, over the dimension "response".

    coef, coef_sd: posterior means and SDs, by "term".
    penalty, penalty_lower, penalty_upper: the median of λ² and its interval of probability `prob`.
    sigma_eps, df, log_evidence: two posterior means, and log p(y).
    With `new` rows (and their `weights=` and `offset=`): prediction and prediction_sd, by "row",
        the mean and SD of a new observation.
    With `loo`: elpd_loo, elpd_loo_se, p_loo, elpd_waic and p_waic.

    A response with no posterior, such as a constant one, is NaN and is named in a warning.
    `scheduler` is a Dask client or its scheduler's address, whose workers then share the responses.
    """
    import xarray as xr

    if not isinstance(design, Design):
        raise InputError(
            f"Expected a Design, not {type(design).__name__}. Use Design.from_arrays(X, Y)."
        )
    prior, family = exact_model(prior, family, "fit_many")
    chunks = _new_rows(design, new, new_options)
    names = design.response.names or (design.response.name,)
    answers = answer_all(design, prior, family, chunks, checked_prob(prob), bool(loo), scheduler)
    notes = _refusal_notes(answers.refusals, names)

    terms = len(design.coef_names)
    variables: dict[str, Any] = {
        "coef": (("response", "term"), answers.mean[:, :terms]),
        "coef_sd": (("response", "term"), answers.sd[:, :terms]),
    }
    for name, values in zip(SCALARS + CRITERIA, answers.scalars.T, strict=False):
        variables[name] = "response", values
    coords: dict[str, Any] = {
        "response": pd.Index(names, dtype=object),
        "term": pd.Index(design.coef_names, dtype=object),
    }
    if chunks:
        mean, sd = answers.mean[:, terms:], answers.sd[:, terms:]
        if chunks[0].offset is not None:
            mean += np.concatenate([np.asarray(rows.offset) for rows in chunks])
        complete = np.concatenate([rows.complete for rows in chunks])
        variables["prediction"] = ("row", "response"), _with_gaps(mean.T, complete)
        variables["prediction_sd"] = ("row", "response"), _with_gaps(sd.T, complete)
        index = chunks[0].index.append([rows.index for rows in chunks[1:]])
        coords["row"] = index.to_flat_index().rename("row")
    return xr.Dataset(variables, coords, {"notes": " ".join([*design.notes, *notes])})


def answer_all(
    design: Design,
    prior: Prior,
    family: Gaussian,
    new: tuple[Rows, ...] = (),
    prob: float = 0.95,
    loo: bool = False,
    scheduler: Any = None,
) -> Answers:
    """`SharedModel.answer` for all of the design's responses, a block at a time."""
    y = design.y.reshape(design.n, -1)
    decompose(design)
    # Workers get a design that has one response, and then only their own blocks of the rest.
    shared = SharedModel(decompose(design.with_response(y[:, 0])), prior, family, new, prob, loo)
    k, total = y.shape[1], shared.blank(y.shape[1])
    with workers_at(scheduler) as workers:
        size = math.ceil(k / max(math.ceil(k / shared.block_size), workers.shares))
        blocks = [slice(start, start + size) for start in range(0, k, size)]
        answers = workers.map(SharedModel.answer, shared, (y[:, block] for block in blocks))
        for block, part in zip(blocks, answers, strict=True):
            total.mean[block], total.sd[block] = part.mean, part.sd
            total.scalars[block] = part.scalars
            total.refusals.update({block.start + i: why for i, why in part.refusals.items()})
    return total


def _new_rows(design: Design, new: Any, options: dict[str, Any]) -> tuple[Rows, ...]:
    if unknown := set(options) - ({"weights", "offset"} if new is not None else set()):
        raise InputError(
            f"fit_many cannot use {listing(sorted(unknown))}. Give the design its options in "
            "Design.from_arrays; weights= and offset= here describe the rows in new=."
        )
    if new is None:
        return ()
    return tuple(replace(rows, table=None) for rows in design.new_rows(new, **options))


def _with_gaps(values: np.ndarray, complete: np.ndarray) -> np.ndarray:
    """The complete rows' values, with NaN in the other rows."""
    if complete.all():
        return values
    result = np.full((len(complete), values.shape[1]), np.nan)
    result[complete] = values
    return result


def _refusal_notes(refusals: dict[int, str], names: tuple[str, ...]) -> list[str]:
    if len(refusals) == len(names):
        raise InputError(refusals[0])
    by_reason: dict[str, list[str]] = {}
    for position, reason in refusals.items():
        by_reason.setdefault(reason, []).append(names[position])
    notes = [f"The results for {listing(each)} are NaN. {why}" for why, each in by_reason.items()]
    for note in notes:
        warn(note)
    return notes
