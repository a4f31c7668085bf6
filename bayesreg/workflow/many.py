"""`fit_many`: many responses on one design, each with its own posterior."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.data.design import Design
from bayesreg.errors import InputError, listing, warn
from bayesreg.exact.many import CRITERIA, SCALARS, SharedModel
from bayesreg.families import Family
from bayesreg.linear.decomposition import Decomposition, Functionals, decompose
from bayesreg.priors import Prior
from bayesreg.results.prediction import checked_prob
from bayesreg.streaming.workers import workers_at
from bayesreg.workflow.exact_models import exact_model

if TYPE_CHECKING:
    import xarray as xr

# A block of responses has about this many numbers in each of its working arrays.
_BLOCK_CELLS = 1 << 21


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
    names = design.response.names or (design.response.name,)
    y = design.y.reshape(design.n, -1)
    _ = design.scaling
    decomposition = decompose(design.with_response(y[:, 0]))
    shared = SharedModel(
        decomposition,
        *exact_model(prior, family, "fit_many"),
        *(asked := _functionals(decomposition, new, new_options))[:2],
        checked_prob(prob),
        bool(loo),
    )
    index, shift = asked[2:]
    columns = SCALARS + CRITERIA * shared.loo
    mean, sd = np.empty((2, len(names), len(shared.noise)))
    scalars, refusals = np.empty((len(names), len(columns))), {}
    with workers_at(scheduler) as workers:
        size = max(_BLOCK_CELLS // max(len(decomposition.s), len(shared.noise), 1024), 16)
        size = min(size, -(-len(names) // workers.shares))
        blocks = [slice(start, start + size) for start in range(0, len(names), size)]
        answers = workers.map(SharedModel.answer, shared, (y[:, block] for block in blocks))
        for block, answer in zip(blocks, answers, strict=True):
            mean[block], sd[block], scalars[block] = answer.mean, answer.sd, answer.scalars
            refusals |= {block.start + i: reason for i, reason in answer.refusals.items()}
    notes = _refusal_notes(refusals, names)

    terms = len(design.coef_names)
    variables: dict[str, Any] = {
        "coef": (("response", "term"), mean[:, :terms]),
        "coef_sd": (("response", "term"), sd[:, :terms]),
        **{name: ("response", values) for name, values in zip(columns, scalars.T, strict=True)},
    }
    coords: dict[str, Any] = {
        "response": pd.Index(names, dtype=object),
        "term": pd.Index(design.coef_names, dtype=object),
    }
    if new is not None:
        mean[:, terms:] += shift
        sd[:, terms:][:, np.isnan(shift)] = np.nan
        variables["prediction"] = ("response", "row"), mean[:, terms:]
        variables["prediction_sd"] = ("response", "row"), sd[:, terms:]
        coords["row"] = index.to_flat_index().rename("row")
    return xr.Dataset(variables, coords, {"notes": " ".join([*design.notes, *notes])})


def _functionals(
    decomposition: Decomposition, new: Any, options: dict[str, Any]
) -> tuple[Functionals, np.ndarray, pd.Index, np.ndarray]:
    """The coefficients and then the new rows, with their noise; those rows' labels and offsets.

    The offset of a row with a gap is NaN.
    """
    parts, indexes = [decomposition.coefficients], []
    noise, shifts = [np.zeros(len(parts[0].level))], [np.zeros(0)]
    if unknown := set(options) - ({"weights", "offset"} if new is not None else set()):
        raise InputError(
            f"fit_many cannot use {listing(sorted(unknown))}. Give the design its options in "
            "Design.from_arrays; weights= and offset= here describe the rows in new=."
        )
    for rows in () if new is None else decomposition.design.new_rows(new, **options):
        f = decomposition.at(rows.basis)
        fields = f.level, f.scores, f.null
        parts.append(Functionals(*(_spread(each, rows.complete, 0.0) for each in fields)))
        ones = np.ones(len(f.level))
        noise.append(_spread(ones if rows.weights is None else 1 / rows.weights, rows.complete, 0))
        offset = 0 * ones if rows.offset is None else rows.offset
        shifts.append(_spread(offset, rows.complete, np.nan))
        indexes.append(rows.index)
    joined = (np.concatenate([vars(f)[name] for f in parts]) for name in vars(parts[0]))
    index = indexes[0].append(indexes[1:]) if indexes else pd.RangeIndex(0)
    return Functionals(*joined), np.concatenate(noise), index, np.concatenate(shifts)


def _spread(values: np.ndarray, complete: np.ndarray, filler: float) -> np.ndarray:
    result = np.full((len(complete), *values.shape[1:]), float(filler))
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
