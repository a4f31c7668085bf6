"""`forward_select`: adding terms one at a time, by exact LOO."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.assembly import find_terms
from bayesreg.data.design import Design
from bayesreg.data.encoders import FormulaEncoder
from bayesreg.data.formulas import term_name
from bayesreg.data.rows import Rows
from bayesreg.engines import Exact
from bayesreg.errors import InputError, warn
from bayesreg.families import Family
from bayesreg.priors import Prior
from bayesreg.results.criteria import sum_error
from bayesreg.results.fit import Fit
from bayesreg.results.selections import ForwardSelection
from bayesreg.selection.choosing import in_outer_folds
from bayesreg.selection.contests import Contest
from bayesreg.selection.recipes import BayesRecipe, quietly
from bayesreg.selection.splits import as_splitter, require_count
from bayesreg.workflow.fitting import as_design


def forward_select(
    design: Design | str,
    table: Any = None,
    *,
    keep: Any = (),
    most: int | None = None,
    folds: Any = 5,
    prior: Prior | None = None,
    family: Family | None = None,
    seed: int | None = None,
    **design_options: Any,
) -> ForwardSelection:
    """Add the term that raises exact LOO most, until none does or `most` have been added.

    The candidates are the terms of a design, or of a formula on a table. An interaction waits
    until its lower-order terms are in.

    keep: the terms to start from.
    folds: the outer folds in which the search is repeated, to measure its optimism; None for none.
    """
    if most is not None:
        require_count(most, "most", 1)
    splitter = None if folds is None else as_splitter(folds)
    if not isinstance(design, str):
        design = as_design(design, table, **design_options)
    contest = Contest.of(
        [design], table, by="elpd", prior=prior, family=family, seed=seed, **design_options
    )
    full = contest.origin.design
    search = _Search(
        BayesRecipe(prior, family, Exact(), None, contest.seed), find_terms(keep, full.terms), most
    )
    with quietly():
        fitted, path = search.run(full)
    for note in fitted.posterior.notes:
        warn(note)

    def choose(train: np.ndarray, test: np.ndarray) -> tuple[list[str], float, Fit, Rows]:
        found, steps = search.run(full.subset(train))
        rows = full.select(found.design.terms).held_out(found.design, test)
        return steps["term"].iloc[1:].tolist(), steps["elpd_loo"].iloc[-1] / len(train), found, rows

    return ForwardSelection(fitted, path, splitter and in_outer_folds(contest, splitter, choose))


@dataclass(frozen=True)
class _Search:
    recipe: BayesRecipe
    keep: Sequence[str]
    most: int | None

    def run(self, design: Design) -> tuple[Fit, pd.DataFrame]:
        terms, needs = list(self.keep), _lower_terms(design)
        if not terms and not design.intercept:
            raise InputError("With no intercept there is no model to start from. Give keep=.")
        current = self.recipe.fit(design.select(terms))
        if np.isnan((loo := current.criterion("loo")).elpd).any():
            raise InputError(f"The search has nothing to start from. {loo.note}")
        steps = [("(start)", loo.elpd.sum(), np.nan, np.nan)]
        while self.most is None or len(steps) <= self.most:
            best, added = current, None
            for term in (t for t in design.terms if t not in terms and needs[t] <= set(terms)):
                # A term that leaves no proper posterior, or no LOO, is not a candidate.
                with suppress(InputError):
                    trial = self.recipe.fit(design.select([*terms, term]))
                    if _loo(trial).sum() > _loo(best).sum() + 1e-8:
                        best, added = trial, term
            if added is None:
                break
            gain = _loo(best) - _loo(current)
            steps.append((added, _loo(best).sum(), gain.sum(), sum_error(gain)))
            current, terms = best, [*terms, added]
        path = pd.DataFrame(steps, columns=["term", "elpd_loo", "gain", "dse"])
        return current, path.rename_axis("step")


def _loo(fit: Fit) -> np.ndarray:
    return fit.criterion("loo").elpd


def _lower_terms(design: Design) -> dict[str, set[str]]:
    """For each term, the design's terms that it contains."""
    if not isinstance(design.encoder, FormulaEncoder):
        return {name: set() for name in design.terms}
    factors = {term_name(term): set(term) for term in design.encoder.terms}
    return {name: {b for b in factors if factors[b] < factors[name]} for name in design.terms}
