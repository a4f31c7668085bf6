"""The criteria of a streamed fit by the Laplace engine, in one more pass."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.design.rows import Rows
from bayesreg.engines.laplace.expansion import differences, stencil
from bayesreg.engines.laplace.leave_out import MOST_ERROR, LeaveOut
from bayesreg.engines.sampled import SampledPosterior
from bayesreg.posterior import waic_caution
from bayesreg.results.streamed import Total, Totals
from bayesreg.streaming.sums import LOO, P_LOO, PLUG_IN, WAIC, Scores

_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class _Scorer:
    """`theta` is AIC's estimate, and `near` its scales on a stencil of the family's own."""

    leave_out: LeaveOut
    theta: np.ndarray
    near: list[dict[str, np.ndarray]]
    keep_terms: bool

    def score(self, rows: Rows) -> Scores:
        """The further sums are the rows whose LOO is rough, WAIC, p_waic, and those of `near`."""
        model = self.leave_out.expansion.model
        data = model.observe(rows)
        loo, error, lppd, p_waic = self.leave_out.terms(data)
        etas = model.etas(data, self.theta)
        plug_in = [model.given(data, etas, values).log_density(data.y) for values in self.near]
        others = np.sum([error > MOST_ERROR, lppd - p_waic, p_waic, *plug_in], axis=1)
        terms = np.array([loo, lppd - p_waic, lppd - loo, p_waic, plug_in[0]])
        return Scores.of(terms, rows, self.keep_terms, others)


def laplace_criteria(
    posterior: SampledPosterior, *, keep_terms: bool = False
) -> tuple[Totals, pd.DataFrame | None]:
    """The criteria's totals and, if asked, each row's terms. Its approximation has the stream."""
    best, n = posterior.approximation, posterior.design.n
    model, values = best.expansion.model, dict(best.values)
    names = [h.name for h in model.learned if h.name in model.family.parameters]
    moves = np.exp(_STEP * stencil(len(names)))
    near = [values | {k: values[k] * x for k, x in zip(names, it, strict=True)} for it in moves]
    assert model.stream is not None
    scorer = _Scorer(posterior.leave_out(), best.mean[0], near, keep_terms)
    scores = model.stream(_Scorer.score, scorer)
    (rough, elpd_waic, p_waic), heights = scores.others[:3], scores.others[3:]
    sums, errors = scores.qr.sums, scores.qr.lengths

    # AIC has the family's parameters at their best for the fitted values: one step of Newton's.
    slope, hessian = differences(heights, len(names), _STEP)
    step = np.linalg.lstsq(-hessian, slope)[0].clip(-1, 1)
    height = heights[0] + max(step @ (slope + hessian @ step / 2), 0)
    plug_in = Total(height, errors[PLUG_IN], float(best.df[0]) + len(names))

    loo = Total(sums[LOO], errors[LOO], sums[P_LOO])
    if scores.missing:
        loo = Total(
            note=f"LOO is undefined for {scores.missing:,} of {n:,} rows: without one of them, an "
            "unpenalised weight is not determined. Shrink that term, or drop the row."
        )
    elif rough:
        note = (
            f"LOO is only rough for {rough:,.0f} of {n:,} rows, which sway the scales. Look for "
            "outliers with stream_pointwise(fit, data)."
        )
        loo = Total(loo.elpd, loo.se, loo.p_eff, note)
    waic = Total(elpd_waic, errors[WAIC], p_waic, waic_caution(scores.doubtful, n))
    table = pd.concat(scores.tables) if keep_terms else None
    return Totals(loo, waic, plug_in.se, plug_in), table
