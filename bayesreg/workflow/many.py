"""`fit_many`: many responses on one design, each with its own posterior."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.design.design import Design
from bayesreg.design.rows import Rows
from bayesreg.display import printable
from bayesreg.engines.exact.many import CRITERIA, SCALARS, Answers, Request, SharedModel
from bayesreg.errors import InputError, listing, warn
from bayesreg.families import Family, Gaussian
from bayesreg.linear.decomposing import decompose
from bayesreg.linear.decomposition import require_linear
from bayesreg.priors import Prior
from bayesreg.progress import tracked
from bayesreg.results.prediction import checked_prob
from bayesreg.streaming.workers import workers_at
from bayesreg.workflow.exact_models import exact_model
from bayesreg.workflow.fitting import as_design

if TYPE_CHECKING:
    import xarray as xr


def fit_many(
    design: Design | str,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | str | None = None,
    new: Any = None,
    sd: bool = True,
    loo: bool = False,
    prob: float = 0.95,
    scheduler: Any = None,
    **new_options: Any,
) -> xr.Dataset:
    """What `fit` would give for each column of the design's y, over the dimension "response".

    Make the design with `Design.from_arrays(X, Y)`. A formula on a table has one response.

    coef, coef_sd: posterior means and SDs, by "term".
    penalty, penalty_lower, penalty_upper: the median of λ² and its interval of probability `prob`.
    sigma_eps, df, log_evidence: two posterior means, and log p(y).
    With `new` rows (and their `weights=` and `offset=`): prediction and prediction_sd, by "row",
        the mean and SD of a new observation.
    With `sd=False`: no coef_sd or prediction_sd, which is faster where there are many of them.
    With `loo`: elpd_loo, elpd_loo_se, p_loo, elpd_waic and p_waic.

    A response with no posterior, such as a constant one, is NaN and is named in a warning.
    `scheduler` is a Dask client or its scheduler's address, whose workers then share the responses.
    """
    import xarray as xr

    design = as_design(design, table)
    require_linear(design, "fit_many")
    prior, family = exact_model(prior, family, "fit_many", design.response.levels)
    chunks = _new_rows(design, new, new_options)
    request = Request(chunks, checked_prob(prob), bool(sd), bool(loo))
    answers = answer_all(design, prior, family, request, scheduler)
    names = design.response.names or (design.response.name,)
    notes = _notes(answers, names)

    coef, predicted = np.split(answers.moments, [len(design.coef_names)], axis=2)
    variables = _named(("coef", "coef_sd"), ("response", "term"), coef)
    variables |= _named(SCALARS + CRITERIA, ("response",), answers.scalars.T)
    coords = {
        "response": pd.Index(names, dtype=object),
        "term": pd.Index(design.coef_names, dtype=object),
    }
    if chunks:
        predicted = _by_row(predicted, chunks)
        variables |= _named(("prediction", "prediction_sd"), ("row", "response"), predicted)
        index = chunks[0].index.append([rows.index for rows in chunks[1:]])
        coords["row"] = index.to_flat_index().rename("row")
    return xr.Dataset(variables, coords, {"notes": " ".join([*design.notes, *notes])})


def answer_all(
    design: Design, prior: Prior, family: Gaussian, request: Request, scheduler: Any = None
) -> Answers:
    """`SharedModel.answer` for all of the design's responses, a block at a time."""
    y = design.y.reshape(design.n, -1)
    k = y.shape[1]
    # Workers get a design that has one response, and then only their own blocks of the rest.
    shared = SharedModel(decompose(design.with_response(y[:, 0])), prior, family, request)
    with workers_at(scheduler, threaded=request.loo) as workers:
        size = math.ceil(k / max(math.ceil(k / shared.block_size), workers.shares))
        blocks, total = [slice(i, i + size) for i in range(0, k, size)], shared.blank(k)
        answers = workers.map(SharedModel.answer, shared, (y[:, block] for block in blocks))
        for block, part in zip(tracked(blocks, "Block of responses"), answers, strict=True):
            if len(blocks) == 1:
                return part
            total.moments[:, block], total.scalars[block] = part.moments, part.scalars
            total.refusals.update({block.start + i: why for i, why in part.refusals.items()})
            total.cautions.update({block.start + i: why for i, why in part.cautions.items()})
    return total


def _named(names: tuple[str, ...], dims: tuple[str, ...], arrays: np.ndarray) -> dict[str, Any]:
    """Variables for as many of the names as there are arrays."""
    return {name: (dims, values) for name, values in zip(names, arrays, strict=False)}


def _new_rows(design: Design, new: Any, options: dict[str, Any]) -> tuple[Rows, ...]:
    if unknown := set(options) - ({"weights", "offset"} if new is not None else set()):
        raise InputError(
            f"fit_many cannot use {listing(sorted(unknown))}. Give the design its options in "
            "Design.from_arrays; weights= and offset= here describe the rows in new=."
        )
    if new is None:
        return ()
    return tuple(replace(rows, table=None) for rows in design.new_rows(new, **options))


def _by_row(moments: np.ndarray, chunks: tuple[Rows, ...]) -> np.ndarray:
    """The complete rows' moments (·, k, rows) as (·, rows, k), with offsets, and NaN for gaps."""
    if chunks[0].offset is not None:
        moments[0] += np.concatenate([np.asarray(rows.offset) for rows in chunks])
    moments, complete = moments.mT, np.concatenate([rows.complete for rows in chunks])
    if complete.all():
        return moments
    result = np.full((len(moments), len(complete), moments.shape[2]), np.nan)
    result[:, complete] = moments
    return result


def _notes(answers: Answers, names: tuple[str, ...]) -> list[str]:
    """One warning for each reason, however many responses it concerns."""
    if len(answers.refusals) == len(names):
        raise InputError(answers.refusals[0])
    concerned: dict[tuple[str, str], list[str]] = {}
    for verdict, reasons in ("are NaN", answers.refusals), ("need care", answers.cautions):
        for position, reason in reasons.items():
            concerned.setdefault((verdict, reason), []).append(names[position])
    notes = [
        printable(f"The results for {listing(each)} {verdict}. {reason}")
        for (verdict, reason), each in concerned.items()
    ]
    for note in notes:
        warn(note)
    return notes
