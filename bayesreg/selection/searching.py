"""`forward_select`: adding terms one at a time, by LOO."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.assembly import find_terms
from bayesreg.design.columns import quoted
from bayesreg.design.design import Design
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.formulas import term_name
from bayesreg.design.rows import Rows
from bayesreg.display import Displayed, Part
from bayesreg.engines import Engine
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError, quietly, warn
from bayesreg.families import Family
from bayesreg.posterior import sum_error
from bayesreg.priors import Prior, Ridge
from bayesreg.progress import tracked
from bayesreg.results.fit import Fit
from bayesreg.selection.ceilings import loo_ceilings
from bayesreg.selection.choosing import OuterFolds, in_outer_folds, score_in_words
from bayesreg.selection.specifications import BayesSpecification
from bayesreg.selection.splits import as_splitter, require_count
from bayesreg.selection.validating import CrossValidator
from bayesreg.workflow.fitting import as_design


@dataclass(frozen=True, eq=False, repr=False)
class ForwardSelection(Displayed):
    """Made by `forward_select`.

    path: by step, the `term` added, then `elpd_loo`, its `gain` and the gain's paired error `dse`.
    outer: the search repeated in outer folds, unless that was turned off.
    """

    fit: Fit
    path: pd.DataFrame
    outer: OuterFolds | None

    @property
    def terms(self) -> list[str]:
        """Those that the search added, in order."""
        return self.path["term"].iloc[1:].tolist()

    @property
    def optimism(self) -> float:
        """By how much the last `elpd_loo` flatters the chosen model. NaN without outer folds."""
        return self.outer.optimism * self.fit.design.n if self.outer else float("nan")

    @property
    def frequencies(self) -> pd.Series:
        """For each term that some outer fold chose, the share of the folds that did."""
        chosen = self.outer.folds["chosen"] if self.outer else pd.Series([], dtype=object)
        return (chosen.explode().value_counts() / len(chosen)).rename_axis("term").rename("share")

    def _parts(self) -> list[Part]:
        headline = f"Forward selection by LOO added {quoted(self.terms, 12) or 'no term'}."
        if self.outer is None:
            caution = "The search makes elpd_loo optimistic. Give folds to measure by how much."
            return [headline, self.path, caution]
        return [
            headline,
            self.path.join(self.frequencies.rename("share_of_folds"), on="term"),
            f"Repeated in {self.outer.validation.scheme}, the search has "
            f"{score_in_words(self.outer.score)} that it never saw. The optimism of its own "
            f"elpd_loo is {self.optimism:.1f}.",
            *self.outer.validation.notes,
        ]


def forward_select(
    design: Design | str,
    table: Any = None,
    *,
    keep: Any = (),
    most: int | None = None,
    folds: Any = 5,
    prior: Prior | None = None,
    family: Family | str | None = None,
    engine: Engine | None = None,
    model: Any = None,
    seed: int | None = None,
    **design_options: Any,
) -> ForwardSelection:
    """Add the term that raises LOO most, until none does or `most` have been added.

    The candidates are the terms of a design, or of a formula on a table. Smooth and group
    terms count too, and `noise=` applies throughout. An interaction waits for its parts.

    keep: the terms to start from.
    folds: the outer folds in which the search is repeated, to measure its optimism; None for none.
    The other arguments are those of `fit`.
    """
    if most is not None:
        require_count(most, "most", 1)
    splitter = None if folds is None else as_splitter(folds)
    if not isinstance(design, str):
        design = as_design(design, table, **design_options)
    settings = {"prior": prior, "family": family, "engine": engine, "model": model}
    validator = CrossValidator.of(
        [design], table, by="elpd", seed=seed, **settings, **design_options
    )
    (candidate,), full = validator.candidates.values(), validator.locator.design
    if not isinstance(candidate.specification, BayesSpecification):
        raise InputError("For a fixed penalty, give prior=priors.Ridge(penalty=...).")
    search = _Search(
        candidate.specification, find_terms(keep, dict.fromkeys(full.term_names, slice(0))), most
    )
    with quietly():
        fitted, path = search.run(full)
    for note in fitted.posterior.notes:
        warn(note)

    def choose(train: np.ndarray, test: np.ndarray) -> tuple[list[str], float, Fit, Rows]:
        found, steps = search.run(full.subset(train))
        rows = full.select(found.design.term_names).held_out(found.design, test)
        return steps["term"].iloc[1:].tolist(), steps["elpd_loo"].iloc[-1] / len(train), found, rows

    outer = None if splitter is None else in_outer_folds(validator, splitter, choose)
    return ForwardSelection(fitted, path, outer)


@dataclass(frozen=True)
class _Search:
    specification: BayesSpecification
    keep: Sequence[str]
    most: int | None

    def run(self, design: Design) -> tuple[Fit, pd.DataFrame]:
        terms, needs = list(self.keep), _lower_terms(design)
        if not terms and not design.intercept:
            raise InputError("With no intercept there is no model to start from. Give keep=.")
        current = self.specification.fit(design.select(terms))
        if np.isnan((loo := current.criterion("loo")).elpd).any():
            raise InputError(f"The search has nothing to start from. {loo.note}")
        steps = [("(start)", loo.elpd.sum(), np.nan, np.nan)]
        while self.most is None or len(steps) <= self.most:
            best, added = current, None
            waiting = [t for t in design.term_names if t not in terms and needs[t] <= set(terms)]
            ceilings = _ceilings(design, current, waiting, needs)
            waiting.sort(key=lambda term: -ceilings[term])
            for term in tracked(waiting, f"Step {len(steps)}: term"):
                if ceilings[term] < _loo(best).sum():
                    break
                # A term that leaves no proper posterior, or no LOO, is not a candidate.
                with suppress(InputError):
                    trial = self.specification.fit(design.select([*terms, term]))
                    if _loo(trial).sum() > _loo(best).sum() + 1e-8:
                        best, added = trial, term
            if added is None:
                break
            gain = _loo(best) - _loo(current)
            steps.append((added, _loo(best).sum(), gain.sum(), float(sum_error(gain))))
            current, terms = best, [*terms, added]
        path = pd.DataFrame(steps, columns=["term", "elpd_loo", "gain", "dse"])
        return current, path.rename_axis("step")


def _loo(fit: Fit) -> np.ndarray:
    return fit.criterion("loo").elpd


def _ceilings(
    design: Design, current: Fit, waiting: Sequence[str], needs: Mapping[str, set[str]]
) -> dict[str, float]:
    """What LOO can reach at most with each term, so that few need to be fitted."""
    ceilings = dict.fromkeys(waiting, np.inf)
    posterior, prior = current.posterior, current.prior
    tied = isinstance(prior, Ridge) and prior.sigma_w is None
    if not (tied and isinstance(posterior, ExactPosterior) and posterior.model.conjugate):
        return ceilings
    # How an interaction or a category is coded can depend on which other terms are in.
    encoder, recoded = design.encoder, set[str]()
    if isinstance(encoder, FormulaEncoder):
        recoded.update(*(needs[term] for term in current.design.terms))
        for term in encoder.terms:
            if len(term) > 1 or (not design.intercept and term[0].name in encoder.levels):
                recoded.add(term_name(term))
    columns = {
        term: at.start
        for term in waiting
        if (at := design.terms.get(term, slice(0, 0))).stop == at.start + 1
        and design.penalized[at.start]
        and term not in recoded
    }
    if len(columns) > 2:
        found = loo_ceilings(posterior.decomposition, design.X[:, list(columns.values())])
        ceilings.update(zip(columns, found, strict=True))
    return ceilings


def _lower_terms(design: Design) -> dict[str, set[str]]:
    """For each term, the design's terms that it contains."""
    none = {name: set[str]() for name in design.term_names}
    if not isinstance(design.encoder, FormulaEncoder):
        return none
    names = {frozenset(term): term_name(term) for term in design.encoder.terms}

    def parts(term: frozenset[Any]) -> set[str]:
        subsets = (some for k in range(1, len(term)) for some in combinations(term, k))
        return {names[some] for some in map(frozenset, subsets) if some in names}

    return none | {name: parts(term) for term, name in names.items()}
