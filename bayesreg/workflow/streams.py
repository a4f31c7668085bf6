"""`fit_stream` and `summarize`: the exact fit of a table that is read in chunks."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.summary import Summary
from bayesreg.engines import Engine, Exact
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError, quietly, warn
from bayesreg.families import Family
from bayesreg.io.options import Options
from bayesreg.io.reading import checked_rows
from bayesreg.linear.condensed import prepare
from bayesreg.priors import Prior
from bayesreg.results.fit import Fit
from bayesreg.results.streamed import Totals
from bayesreg.streaming.criteria import second_pass
from bayesreg.streaming.passes import Passes
from bayesreg.streaming.pieces import Stream
from bayesreg.streaming.planning import make_plan
from bayesreg.streaming.workers import current_client, workers_at
from bayesreg.workflow.exact_models import exact_model
from bayesreg.workflow.fitting import checked_seed


def fit_stream(
    formula: str | Summary,
    data: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | None = None,
    engine: Engine | None = None,
    seed: int | None = None,
    criteria: bool = True,
    scheduler: Any = None,
    rows: int | None = None,
    reading: Mapping[str, Any] | None = None,
    **design_options: Any,
) -> Fit:
    """As `fit`, for a Gaussian family with a Ridge or Flat prior, in memory that ignores the rows.

    formula: or a `Summary`, in which case `data` are its own rows and serve only LOO and WAIC.
    data: a Parquet or CSV file, a folder of them, a pandas or Dask DataFrame, a pair (X, y) of
        NumPy or Dask arrays (whose columns are x0, x1, ... and y), a list of any of those, or a
        function that returns them anew each time it is called.
    criteria: whether to go through the rows a second time, for LOO and WAIC.
    scheduler: a Dask client or its scheduler's address, whose workers then share the chunks.
    rows: the length of a chunk. By default it holds about four million numbers.
    reading: the options of `read_table`.
    design_options: those of `Design.from_formula`. Weights, counts and an offset name columns.
    """
    exact_model(prior, family, "A fit in chunks")
    if type(engine := engine or Exact()) not in (Exact, Engine):
        raise InputError(f"A fit in chunks is exact, so it cannot use {engine!r}. Leave it out.")
    engine, seed = Exact(engine.draws, engine.chains), checked_seed(seed)
    _check(formula, design_options)
    if data is None and isinstance(formula, str):
        raise InputError(f"The formula {formula!r} needs data as the second argument.")
    with _passes(data, scheduler, rows, reading) as passes:
        summary = _summary(formula, passes, design_options) if isinstance(formula, str) else formula
        design = StreamedDesign(summary)
        prior, family = exact_model(prior, family, "a fit in chunks", design.response.levels)
        prepare(design)
        posterior = ExactPosterior(design, prior, family, engine, seed)
        for note in (*design.cautions, *posterior.notes):
            warn(note)
        totals = Totals.skipped()
        if criteria and data is not None:
            with quietly():
                totals, _ = second_pass(posterior, passes)
    return Fit(design, prior, family, engine, seed, posterior, totals)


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
    with _passes(data, scheduler, rows, reading) as passes:
        if isinstance(formula, Summary):
            return formula.merge(passes.summary(formula.plan))
        return _summary(formula, passes, design_options)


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
    with _passes(data, scheduler, rows, reading) as passes, quietly():
        return second_pass(fit.posterior, passes, keep_terms=True)[1]


def _check(formula: Any, options: Mapping[str, Any]) -> None:
    if not isinstance(formula, str | Summary):
        raise InputError(
            f"Expected a formula or a Summary first, not {type(formula).__name__}. "
            'For arrays, use "y ~ ." with the pair (X, y).'
        )
    if isinstance(formula, Summary) and options:
        raise InputError(f"A Summary keeps its options, so it cannot take {', '.join(options)}.")
    known = inspect.getfullargspec(make_plan).kwonlyargs
    for name in options.keys() - known:
        raise InputError(
            f"{name}= is not an option of a design, which are: {', '.join(known)}. "
            "Those for reading a file go in reading={...}."
        )


def _summary(formula: str, passes: Passes, options: Mapping[str, Any]) -> Summary:
    with quietly():
        plan = make_plan(formula, passes, **options)
    return passes.summary(plan)


@contextmanager
def _passes(
    data: Any, scheduler: Any, rows: int | None, reading: Mapping[str, Any] | None
) -> Iterator[Passes]:
    options = Options.from_keywords(dict(reading or {}))
    stream = Stream(data, options, None if rows is None else checked_rows(rows))
    if scheduler is None and stream.is_lazy:
        scheduler = current_client()
    with workers_at(scheduler, threaded=True) as workers:
        yield Passes(stream, workers)
