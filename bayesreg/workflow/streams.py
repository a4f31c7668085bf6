"""`fit_stream` and `summarize`: the fit of a table that is read in chunks."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.summary import Summary, add_up
from bayesreg.engines import Engine, Exact, Laplace
from bayesreg.errors import Inaccurate, InputError, quietly, warn
from bayesreg.families import Family
from bayesreg.io.options import Options
from bayesreg.io.reading import checked_rows
from bayesreg.model.model import describe_model
from bayesreg.priors import Horseshoe, Lasso, Prior
from bayesreg.results.criteria import Totals
from bayesreg.results.fit import Fit
from bayesreg.streaming.criteria import stream_criteria, sum_over
from bayesreg.streaming.pieces import Stream
from bayesreg.streaming.planning import make_plan
from bayesreg.streaming.workers import current_client, is_lazy, workers_at
from bayesreg.workflow.fitting import checked_seed, first_supporting

_IN_MEMORY = "fit in memory, with fit or --no-stream"


def fit_stream(
    formula: str | Summary,
    data: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | str | None = None,
    engine: Engine | None = None,
    seed: int | None = None,
    criteria: bool = True,
    scheduler: Any = None,
    rows: int | None = None,
    reading: Mapping[str, Any] | None = None,
    **design_options: Any,
) -> Fit:
    """As `fit`, by the exact or the Laplace engine, in memory that does not grow with the rows.

    formula: or a `Summary`, in which case `data` are its own rows. An exact fit needs them
        only for LOO and WAIC.
    data: a Parquet or CSV file, a folder of them, a pandas or Dask DataFrame, a pair (X, y) of
        NumPy or Dask arrays (whose columns are x0, x1, ... and y), a list of any of those, or a
        function that returns them anew each time it is called.
    criteria: whether to go through the rows once more, for LOO and WAIC.
    scheduler: a Dask client or its scheduler's address, whose workers then share the chunks.
    rows: the length of a chunk. By default it holds about four million numbers.
    reading: the options of `read_table`.
    design_options: those of `Design.from_formula`. Weights, counts and an offset name columns.
    """
    engine, seed = Engine() if engine is None else engine, checked_seed(seed)
    if not can_stream(prior, engine):
        raise InputError(
            "A fit in chunks takes no lasso or horseshoe, and only the engines Exact() and "
            f"Laplace(). Use priors.Ridge() and leave the engine out, or {_IN_MEMORY}."
        )
    _check(formula, design_options)
    if data is None and isinstance(formula, str):
        raise InputError(f"The formula {formula!r} needs data as the second argument.")
    with _stream(data, scheduler, rows, reading) as stream:
        summary = _summary(formula, stream, design_options) if isinstance(formula, str) else formula
        design = StreamedDesign(summary)
        model = describe_model(design, prior, family)
        if (engine := first_supporting(model, engine)) is None:
            raise _refusal("The model has too many columns or scales for the Laplace engine.")
        if exact := isinstance(engine, Exact):
            posterior: Any = engine.fit(model, seed)
        elif data is None:
            raise InputError("Only an exact fit can be made from a summary alone. Add its rows.")
        else:
            model = replace(model, stream=partial(sum_over, design, stream))
            try:
                posterior = engine.fit(model, seed)
            except Inaccurate as error:
                raise _refusal(str(error)) from None
        for note in (*design.cautions, *posterior.notes):
            warn(note)
        totals = Totals.skipped(exact=exact)
        if criteria and data is not None:
            totals, _ = stream_criteria(posterior, stream)
    if not exact:
        from bayesreg.engines.sampled_state import Found

        expansion = posterior.approximation.to_arrays()
        posterior = replace(posterior, found=Found(expansion=expansion), refitter=None)
    return Fit(design, model.prior, model.family, engine, seed, posterior, totals)


def can_stream(prior: Prior | None, engine: Engine) -> bool:
    return type(engine) in (Engine, Exact, Laplace) and not isinstance(prior, Lasso | Horseshoe)


def _refusal(cause: str) -> InputError:
    return InputError(
        f"{cause} In chunks NUTS cannot take over. Simplify the model, as by merging rare levels, "
        f"or {_IN_MEMORY}."
    )


def summarize(
    formula: str | Summary,
    data: Any,
    *,
    scheduler: Any = None,
    rows: int | None = None,
    reading: Mapping[str, Any] | None = None,
    **design_options: Any,
) -> Summary:
    """What a fit needs of these rows, in one pass. The arguments are those of `fit_stream`.

    Given a `Summary` in place of the formula, it returns that of the old and new rows together.
    """
    _check(formula, design_options)
    with _stream(data, scheduler, rows, reading) as stream:
        return _summary(formula, stream, design_options)


def stream_pointwise(
    fit: Fit,
    data: Any,
    *,
    scheduler: Any = None,
    rows: int | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Columns `loo` and `waic`: the log predictive density of each of a streamed fit's own rows."""
    if getattr(fit, "totals", None) is None:
        raise InputError(f"Expected a streamed fit, not {type(fit).__name__}. Use fit.pointwise().")
    with _stream(data, scheduler, rows, reading) as stream:
        return stream_criteria(fit.posterior, stream, by_row=True)[1]


def _check(formula: Any, options: Mapping[str, Any]) -> None:
    if not isinstance(formula, str | Summary):
        raise InputError(
            f"Expected a formula or a Summary first, not {type(formula).__name__}. "
            'For arrays, use "y ~ ." with the pair (X, y).'
        )
    if isinstance(formula, Summary) and options:
        raise InputError(f"A Summary keeps its options, so it cannot take {', '.join(options)}.")
    if "noise" in options:
        raise InputError(f"A fit in chunks takes no noise=. Leave it out, or {_IN_MEMORY}.")
    known = inspect.getfullargspec(make_plan).kwonlyargs
    for name in options.keys() - known:
        raise InputError(
            f"{name}= is not an option of a design, which are: {', '.join(known)}. "
            "Those for reading a file go in reading={...}."
        )


def _summary(formula: str | Summary, stream: Stream, options: Mapping[str, Any]) -> Summary:
    if isinstance(formula, str):
        with quietly():
            formula = Summary(make_plan(formula, stream, **options))
    return add_up([formula, stream.sum(partial(Summary.of, formula.plan), formula.plan.columns)])


@contextmanager
def _stream(data: Any, scheduler: Any, rows: int | None, reading: Any) -> Iterator[Stream]:
    options = Options.from_keywords(dict(reading or {}))
    rows = None if rows is None else checked_rows(rows)
    if scheduler is None and any(map(is_lazy, data if isinstance(data, list | tuple) else [data])):
        scheduler = current_client()
    with workers_at(scheduler, threaded=True) as workers:
        yield Stream(data, options, rows, workers)
