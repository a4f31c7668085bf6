"""`forward_select`: adding terms one at a time, by LOO."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.assembly import find_terms
from bayesreg.design.columns import quoted
from bayesreg.design.design import Design, as_design
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.formulas import term_name
from bayesreg.design.rows import Rows
from bayesreg.display import Displayed, Part
from bayesreg.engines import Engine
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.exact.student import log_peak
from bayesreg.errors import InputError, quietly, warn
from bayesreg.families import Family
from bayesreg.linear.decomposition import CANCELS, Decomposition, TrainingBlock
from bayesreg.model.model import describe_model
from bayesreg.posterior import sum_error
from bayesreg.priors import GroupedRidge, Prior, Ridge
from bayesreg.progress import tracked
from bayesreg.results.fit import Fit
from bayesreg.selection.candidates import Candidate
from bayesreg.selection.choosing import OuterFolds, in_outer_folds, score_in_words
from bayesreg.selection.splits import as_splitter, require_count
from bayesreg.selection.validating import CrossValidator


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
    validator = CrossValidator([design], table, by="elpd", seed=seed, **settings, **design_options)
    (candidate,), full = validator.candidates.values(), validator.locator.design
    if "penalty" in candidate.settings:
        raise InputError("For a fixed penalty, give prior=priors.Ridge(penalty=...).")
    start = find_terms(keep, dict.fromkeys(full.term_names, slice(0)))
    if not start and not full.intercept:
        raise InputError("With no intercept there is no model to start from. Give keep=.")
    if described := candidate.prior_and_family:
        _ = describe_model(full, *described).blocks  # The search would pass over their faults.
    with quietly():
        fitted, path = _search(candidate, full, start, most)
    for note in fitted.posterior.notes:
        warn(note)

    def choose(train: np.ndarray, test: np.ndarray) -> tuple[list[str], float, Fit, Rows]:
        found, steps = _search(candidate, full.subset(train), start, most)
        rows = full.select(found.design.term_names).held_out(found.design, test)
        return steps["term"].iloc[1:].tolist(), _loo(found).mean(), found, rows

    outer = None if splitter is None else in_outer_folds(validator, splitter, choose)
    return ForwardSelection(fitted, path, outer)


def _search(
    candidate: Candidate, design: Design, terms: list[str], most: int | None
) -> tuple[Fit, pd.DataFrame]:
    """The last fit and the path to it, starting from `terms`."""

    def fit(terms: list[str]) -> Fit:
        part, settings = design.select(terms), candidate.settings
        if isinstance(prior := settings.get("prior"), GroupedRidge):
            settings = settings | {"prior": prior.without(design, part)}
        return replace(candidate, settings=settings).fit(part)

    current, needs = fit(terms), _lower_terms(design)
    if np.isnan((loo := current.criterion("loo")).elpd).any():
        raise InputError(f"The search has nothing to start from. {loo.note}")
    steps = [("(start)", loo.elpd.sum(), np.nan, np.nan)]
    while most is None or len(steps) <= most:
        best, added = current, None
        waiting = [t for t in design.term_names if t not in terms and needs[t] <= set(terms)]
        ceilings = _ceilings(design, current, waiting, needs)
        waiting.sort(key=lambda term: -ceilings[term])
        for term in tracked(waiting, f"Step {len(steps)}: term"):
            if ceilings[term] < _loo(best).sum():
                break
            # A term that leaves no proper posterior, or no LOO of these rows, is not a candidate.
            with suppress(InputError):
                trial = fit([*terms, term])
                if trial.design.n == best.design.n and _loo(trial).sum() > _loo(best).sum() + 1e-8:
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
    needs = {name: set[str]() for name in design.term_names}
    if isinstance(design.encoder, FormulaEncoder):
        factors = {term_name(term): set(term) for term in design.encoder.terms}
        for name, own in factors.items():
            if len(own) > 1:
                needs[name] = {other for other in factors if factors[other] < own}
    return needs


def loo_ceilings(decomposition: Decomposition, columns: np.ndarray) -> np.ndarray:
    """For each of the prepared (n, K) `columns`, a number that LOO cannot pass if it is added.

    A row's LOO density is the harmonic mean, over the posterior of the penalty a, of its density
    given a. By Jensen's inequality LOO is therefore at most the highest LOO(a). This holds for the
    default prior on σε, with σw a multiple of σε. A bound that rounding could spoil is infinite.
    """
    spectrum, root = decomposition.spectrum, decomposition.root_weights
    ceilings = np.full(columns.shape[1], np.inf)
    if spectrum.m - spectrum.r < 3:
        return ceilings
    columns = columns * root[:, None]
    inside = decomposition.coordinates(columns)
    outside = columns - decomposition.combination(inside)
    lengths, fresh = (np.einsum("ij,ij->j", part, part) for part in (columns, outside))
    if not (usable := fresh > CANCELS * lengths).any():
        return ceilings
    inside, outside, fresh = inside[:, usable], outside[:, usable], fresh[usable]

    # The trace of the inverse cross-product bounds the least s² of each enlarged model.
    inverse = 1 / spectrum.squares
    least = 1 / (inverse.max(initial=0) + ((1 + inverse @ inside**2) / fresh).max())
    greatest = spectrum.s.max(initial=0) ** 2 + lengths.max()
    # In log(penalty), the grid has a step of 1 and runs 5 past each end of the spectrum.
    grid = np.arange(np.log(least) - 5, np.log(greatest) + 5)
    penalties = np.exp(np.concatenate([[grid[0] - 25], grid, [grid[-1] + 25]]))
    scores = _fixed_loo(decomposition, inside, outside, penalties)
    # Twice the most by which a parabola passes its nodes, and a share for the grid's ends.
    scores[1:-1] += np.abs(np.diff(scores, 2, axis=0)) / 4
    found = scores.max(axis=0) + 0.02 * (spectrum.r + 2)
    ceilings[usable] = np.where(np.isnan(found), np.inf, found)
    return ceilings


def _fixed_loo(
    decomposition: Decomposition, inside: np.ndarray, outside: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """LOO(a) by penalty and new column c = U·`inside` + `outside`, or NaN.

    c changes M = I − H by rank one: with δ = cᵀMc + a, M loses (Mc)(Mc)ᵀ/δ.
    """
    spectrum, fresh = decomposition.spectrum, np.einsum("ij,ij->j", outside, outside)
    m, z, complement = spectrum.m, spectrum.coordinates, spectrum.complement(penalties)
    delta = fresh + complement @ inside**2 + penalties[:, None]
    y = decomposition.centred(decomposition.response[:, None])[1][:, 0]
    slope = (y @ outside + (complement * z) @ inside) / delta
    before = (spectrum.rss0 + complement @ z**2)[:, None]
    Q = before - slope**2 * delta
    Q[CANCELS * before >= Q] = np.nan

    def of_rows(block: TrainingBlock) -> np.ndarray:
        total = np.empty_like(Q)
        for j, (e, d) in enumerate(zip(*block.ridge_residuals(complement, z), strict=True)):
            moved = (inside.T * complement[j]) @ block.U.T
            moved += outside[block.rows].T
            one_minus_h = d - moved * moved / delta[j, :, None]
            share = (e - moved * slope[j, :, None]) ** 2
            with np.errstate(all="ignore"):
                share /= one_minus_h * Q[j, :, None]
                terms = np.log(one_minus_h).sum(axis=1) + (m - 1) * np.log(1 - share).sum(axis=1)
                sound = (one_minus_h.min(axis=1) > CANCELS) & (share.max(axis=1) < 1 - CANCELS)
            total[j] = np.where(sound, terms / 2, np.nan)
        return total

    peak = spectrum.n * (log_peak(m - 1) + np.log((m - 1) / Q) / 2) + spectrum.log_weights / 2
    return sum(decomposition.map_blocks(of_rows, 2 * len(fresh)), peak)
