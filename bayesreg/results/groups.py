"""Criteria for a new group: leave-one-group-out, and the marginal AIC that corresponds to it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import factorize
from bayesreg.design.design import Design
from bayesreg.display import Displayed, Part
from bayesreg.engines import Laplace
from bayesreg.engines.laplace.importance import Sampler
from bayesreg.engines.laplace.leave_out import MOST_ERROR, LeaveOut, harmonic_mean
from bayesreg.engines.laplace.marginal import marginal_estimate
from bayesreg.engines.laplace.search import approximation
from bayesreg.engines.repair import bridge
from bayesreg.errors import InputError, listing
from bayesreg.model.model import describe_model
from bayesreg.posterior import Pointwise
from bayesreg.progress import tracked
from bayesreg.results.fit import Fit
from bayesreg.results.inputs import labels_at, rows_by_code
from bayesreg.results.verdicts import elpd_lead, highest, merged_notes, paired_sums
from bayesreg.threads import serial_blas

# A group's weights have long tails, so its Monte Carlo error can be several times the estimate.
_REFIT_FROM = 0.02


def group_labels(design: Design, leave_out: Any) -> np.ndarray:
    """A label for each row, from any column of the table or from labels as such."""
    labels = labels_at(design, leave_out, "leave_out")
    if labels.nunique() < 2:
        raise InputError("leave_out= needs two groups or more.")
    return labels.to_numpy()


def group_terms(fit: Fit, labels: np.ndarray) -> dict[str, Pointwise]:
    """By group, in the order of `factorize`: −AIC/2 by its share of the rows, and "loo"."""
    model = fit.prior and describe_model(fit.design, fit.prior, fit.family)
    if not model or fit.design.noise or fit.design.streamed or not Laplace().supports(model):
        raise InputError(
            "leave_out= needs rows in memory, constant noise, and a model that the Laplace engine "
            "takes. For others use cross_validate with KFold(groups=...)."
        )
    (codes, names), rng = factorize(labels), np.random.default_rng(fit.seed)
    members = rows_by_code(codes)
    draws, count = fit.posterior.draws()["posterior"], fit.engine.draws * fit.engine.chains
    logs = model.to_point({h.name: draws[h.name].values for h in model.learned}, (count,))
    with serial_blas():
        best = approximation(model)
        full = LeaveOut.within_budget(best.expansion, rng.permutation(logs), 4)
        given = np.array(
            [full.together(model.data[rows], rng) for rows in tracked(members, "Group")]
        )
        elpd, error = harmonic_mean(given)
        # A group moves the scales far more than a row does. Where too far, they are drawn again.
        for j in np.argsort(-error)[: min(np.sum(error > _REFIT_FROM), Laplace.refits)]:
            with suppress(InputError):
                again = approximation(
                    model.without(members[j]), replace(best.expansion.anchor, posteriors=())
                )
                values = Sampler(again, rng).run(len(full.logs))[1]
                without = LeaveOut(best.expansion, model.to_point(values, (len(full.logs),)))
                elpd[j], shared = bridge(given[j], without.together(model.data[members[j]], rng))
                error[j] = 0 if shared >= 10 else error[j]
    notes = [
        f"Leaving out a group {verdict} for {listing(np.array(names, dtype=object)[where])}: {why}."
        for where, verdict, why in [
            (np.isnan(elpd), "is undefined", "an unpenalised weight rests on that group alone"),
            (error > MOST_ERROR, "is only rough", "each moves the scales too far to measure"),
        ]
        if where.any()
    ]
    point, shares = marginal_estimate(model).plug_in, np.bincount(codes) / len(codes)
    total = point.log_likelihood.sum() - point.n_parameters
    return {
        "aic": Pointwise(total * shares, point.n_parameters * shares),
        "loo": Pointwise(elpd, np.full(len(elpd), np.nan), note=" ".join(notes)),
    }


@dataclass(frozen=True, eq=False, repr=False)
class GroupComparison(Displayed):
    """Made by `compare(leave_out=...)`. `terms` are each model's `group_terms`, on one scale."""

    fits: Mapping[str, Fit]
    terms: Mapping[str, Mapping[str, Pointwise]]
    groups: pd.Index
    data_notes: tuple[str, ...] = ()

    def pointwise(self) -> pd.DataFrame:
        """The log density of each group's rows together, given the other groups."""
        return pd.DataFrame({k: it["loo"].elpd for k, it in self.terms.items()}, self.groups)

    @cached_property
    def table(self) -> pd.DataFrame:
        """By model, best first. `elpd_aic` is −½ of the marginal AIC."""
        columns: dict[str, Any] = paired_sums(self.pointwise().to_numpy().T)
        columns["elpd_aic"] = [it["aic"].elpd.sum() for it in self.terms.values()]
        table = pd.DataFrame(columns, pd.Index(self.terms, name="model"))
        table = table.sort_values("elpd", ascending=False, kind="stable")
        return table.rename(columns={"elpd": "elpd_loo"})

    @property
    def best(self) -> str | None:
        return highest({"loo": self.table["elpd_loo"]}).get("loo")

    @property
    def verdict(self) -> str:
        first, second = self.table.index[:2]
        lead, error = self.table.loc[second, ["elpd_diff", "dse"]]
        if np.isnan(lead):
            return "There is no verdict: under two of the models can predict every group."
        by = f"LOO over {len(self.groups):,} groups"
        return f"For a new group, {elpd_lead(first, second, by, lead, error)}"

    @property
    def notes(self) -> tuple[str, ...]:
        own = merged_notes({name: [it["loo"].note] for name, it in self.terms.items()})
        return (*self.data_notes, *own)

    def _parts(self) -> list[Part]:
        return [self.verdict, self.table.round(2), *self.notes]
