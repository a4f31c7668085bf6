"""`compare`: fits, or formulas on one table, in one table of criteria."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesreg.design.columns import factorize, quoted, show
from bayesreg.display import Displayed, Part, series
from bayesreg.errors import InputError
from bayesreg.posterior import DOUBTFUL
from bayesreg.results import verdicts
from bayesreg.results.alignment import Alignment, align, comparable_evidence
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.results.stacking import Predictive, mixture_predictions, stacking_weights
from bayesreg.selection.candidates import (
    blaming,
    candidates_of,
    named,
    on_shared_rows,
    require_one_measure,
)
from bayesreg.workflow.fitting import checked_seed

CRITERIA = ("loo", "waic", "aicc", "aic")
_LONGEST_NAME = 40
_NO_WINNER = "No model wins: LOO is undefined for all of them. Use proper priors, or more rows."
# Burnham and Anderson's bound on rows per parameter, below which AIC undercharges.
_ROWS_PER_PARAMETER = 40
# Below this, the standard error of a difference in LOO is poor (Sivula and others, 2020).
_FEW_ROWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Made by `compare`. Scores are elpd, the expected log predictive density: higher is better."""

    fits: Mapping[str, Fit]
    alignment: Alignment
    data_notes: tuple[str, ...] = ()

    @property
    def n(self) -> int:
        return len(self.alignment.index)

    @property
    def response(self) -> str:
        """What the scores and the averaged predictions refer to."""
        return self.alignment.response

    @cached_property
    def table(self) -> pd.DataFrame:
        """By model, best first by LOO. A criterion that is undefined is NaN, and comes last.

        `se`, `elpd_diff` (0 or less), its paired error `dse` and the stacking `weight` are LOO's.
        `p_loo`, `p_waic` and `p_aic` count effective parameters; `df` leaves out σε.
        """
        sums = {kind: self._sums(kind) for kind in CRITERIA}
        columns = {
            "elpd_loo": sums["loo"]["elpd"],
            **{name: sums["loo"][name] for name in ("se", "elpd_diff", "dse")},
            "weight": self._weights("loo"),
            **{f"elpd_{kind}": sums[kind]["elpd"] for kind in ("waic", "aic", "aicc")},
            "akaike_weight": self._weights("aic"),
            **{f"p_{kind}": sums[kind]["p"] for kind in ("loo", "waic", "aic")},
            "df": [fit.plug_in.df for fit in self.fits.values()],
        }
        return self._by_model(columns).sort_values("elpd_loo", ascending=False, kind="stable")

    def ranking(self, kind: str = "loo") -> pd.DataFrame:
        """One criterion, best first, in the columns that `az.plot_compare` takes.

        Differences are from that criterion's own best. `weight` is Akaike's for "aic" and "aicc",
        and by stacking for "loo" and "waic".
        """
        columns = self._sums(kind) | {"weight": self._weights(kind)}
        table = self._by_model(columns).sort_values("elpd", ascending=False, kind="stable")
        table.insert(0, "rank", np.arange(len(table)))
        return table

    @property
    def differences(self) -> pd.DataFrame:
        """`elpd_diff` and its paired error `dse`, by criterion and model."""
        parts = {kind: self._by_model(self._sums(kind)).loc[self.table.index] for kind in CRITERIA}
        return pd.concat(parts, names=["criterion"])[["elpd_diff", "dse"]]

    @property
    def _observed(self) -> np.ndarray:
        """The response on the common scale, in the first model's order of the rows."""
        design = next(iter(self.fits.values())).design
        return design.response.original if self.alignment.rescaled else design.y

    def _densities(self, kind: str) -> np.ndarray:
        """(models, rows), on the common scale and in the first model's order of the rows."""
        fits = self.fits.items()
        return np.array([self.alignment.densities(k, fit.criterion(kind).elpd) for k, fit in fits])

    def _sums(self, kind: str) -> dict[str, np.ndarray]:
        p = np.array([fit.criterion(kind).p_eff.sum() for fit in self.fits.values()])
        return verdicts.paired_sums(self._densities(kind)) | {"p": p}

    def _weights(self, kind: str) -> np.ndarray:
        terms, weights = self._densities(kind), np.zeros(len(self.fits))
        if (defined := np.isfinite(terms).all(axis=1)).any():
            terms, stack = terms[defined], kind in ("loo", "waic")
            weights[defined] = stacking_weights(terms.T) if stack else softmax(terms.sum(axis=1))
        return weights

    def _by_model(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(columns, pd.Index(self.fits, name="model"))

    def pointwise(self, kind: str = "loo") -> pd.DataFrame:
        """Each row's log predictive density, with a column for each model, best first."""
        table = pd.DataFrame(self._densities(kind).T, self.alignment.index, list(self.fits))
        return table[list(self.table.index)]

    def influential_rows(self, against: str | None = None, *, most: int = 10) -> pd.DataFrame:
        """The rows that weigh most in the LOO difference between the best model and another.

        That is the runner-up unless named. `difference` is positive where the best does better.
        """
        densities, names = self.pointwise(), list(self.table.index)
        if against not in (None, *names[1:]):
            raise InputError(f"against={against!r}: give one of {names[1:]}.")
        best, other = (densities[name].to_numpy() for name in (names[0], against or names[1]))
        columns = {"observed": self._observed, "elpd_best": best, "elpd_other": other}
        table = pd.DataFrame(columns | {"difference": best - other}, densities.index).dropna()
        return table.sort_values("difference", key=abs, ascending=False, kind="stable").head(most)

    @property
    def evidence(self) -> pd.DataFrame:
        """BIC (lower is better), and the log evidence of the models between which it holds."""
        return self._evidence[0].copy()

    @cached_property
    def _evidence(self) -> tuple[pd.DataFrame, list[str]]:
        fits = {name: self.fits[name] for name in self.table.index}
        jacobians = self.alignment.jacobians
        bic = pd.Series({name: fit.bic - 2 * jacobians[name].sum() for name, fit in fits.items()})
        evidence, notes = comparable_evidence(fits, self.alignment)
        columns = {"bic": bic, "bic_diff": bic - bic.min(), "log_evidence": evidence}
        columns["log_bayes_factor"] = evidence - evidence.max()
        return pd.DataFrame(columns).rename_axis("model"), notes

    @property
    def best(self) -> str | None:
        """The model with the highest LOO, or None if LOO is undefined for all."""
        return self.winners.get("loo")

    @cached_property
    def winners(self) -> dict[str, str]:
        """The choice of each criterion that is defined for some model."""
        scores = {kind: self.table[f"elpd_{kind}"] for kind in CRITERIA}
        scores |= {"bic": -self.evidence["bic"], "evidence": self.evidence["log_evidence"]}
        return verdicts.highest(scores)

    @property
    def decisive(self) -> bool:
        """Whether the best leads the runner-up by 4 or more, and by over two standard errors."""
        return verdicts.is_decisive(*self.table[["elpd_diff", "dse"]].iloc[1])

    @property
    def verdict(self) -> str:
        """Which model wins, whether that is clear, and where the criteria disagree and why."""
        if (best := self.best) is None:
            return _NO_WINNER
        runner_up = self.table.index[1]
        difference, error = self.table.loc[runner_up, ["elpd_diff", "dse"]]
        if np.isnan(difference):
            return f"{best!r} is the only model whose LOO is defined, so it has no rival."
        # A criterion is ignored if only one model has it, and the evidence if the best has none.
        aic, aicc = self.table[["elpd_aic", "elpd_aicc"]].count() > 1
        evidence = not np.isnan(self.evidence.loc[best, "log_evidence"])
        contested = {"aic": aic, "aicc": aicc, "bic": aic, "evidence": evidence}
        dissent = defaultdict(list)
        for kind, name in self.winners.items():
            if name != best and contested.get(kind, True):
                dissent[name, kind in CRITERIA].append(kind)
        sentences = [verdicts.elpd_lead(best, runner_up, "LOO", difference, error)]
        for (name, _), kinds in dissent.items():
            verb, why = "prefer" if kinds[1:] else "prefers", self._reasons(best, name, kinds)
            text = f"{_joined(kinds)} {verb} {name!r}: {'; '.join(why)}."
            sentences.append(text[0].upper() + text[1:])
        if not dissent:
            sentences.append("No other criterion prefers another model.")
        return " ".join(sentences)

    def _reasons(self, best: str, rival: str, kinds: list[str]) -> list[str]:
        """Why these criteria might prefer the rival to LOO's best."""
        pair = self.table.loc[[best, rival]]
        if kinds[0] not in CRITERIA:
            return ["that answers which model is most probable, not which predicts best"]
        if np.isnan(pair.loc[rival, "elpd_loo"]):
            return ["its LOO is undefined"]
        if lacking := [kind for kind in kinds if np.isnan(pair.loc[best, f"elpd_{kind}"])]:
            return [f"{best!r} has no {_joined(lacking)}"]
        reasons = []
        if kinds != ["waic"] and self.n < _ROWS_PER_PARAMETER * (count := pair["p_aic"].max()):
            reasons.append(f"{self.n:,} rows are few for {count:.1f} effective parameters")
        orders = self.alignment.orders
        p_waic = [self.fits[name].criterion("waic").p_eff[orders[name]] for name in pair.index]
        if "waic" in kinds and (flagged := np.count_nonzero(np.fmax(*p_waic) > DOUBTFUL)):
            reasons.append(
                f"p_waic exceeds {DOUBTFUL} in {flagged:,} of the rows, where WAIC is unreliable"
            )
        loo, other = self.pointwise(), self.pointwise(kinds[0])
        missed = (loo[best] - loo[rival]) - (other[best] - other[rival])
        if len(rows := missed[missed > max(0.5, missed.sum() / 5)].nlargest(3).index):
            subject = f"rows {quoted(rows)} are" if len(rows) > 1 else f"row {quoted(rows)} is"
            reasons.append(f"{subject} influential, which only LOO sees in full")
        if not verdicts.is_decisive(*pair.loc[rival, ["elpd_diff", "dse"]]):
            reasons.append("the two are so close that either order can come up")
        return reasons or ["it rests on an approximation that LOO does not need"]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know besides: rows left out, and scores that are not to be trusted."""
        own = {k: verdicts.criterion_notes(self.fits[k], CRITERIA) for k in self.table.index}
        notes = [*self.data_notes, *self.alignment.notes, *verdicts.merged_notes(own)]
        if self.n < _FEW_ROWS:
            notes.append(f"With under {_FEW_ROWS} rows, the standard errors tend to be too small.")
        return (*notes, *self._evidence[1])

    def elpd_data(self, kind: str = "loo") -> dict[str, Any]:
        """The models whose criterion is defined, in the form that `az.compare` takes."""
        from bayesreg.results.inference_data import elpd_data

        found = {}
        for name, elpd in zip(self.fits, self._densities(kind), strict=True):
            own, order = self.fits[name].criterion(kind), self.alignment.orders[name]
            if np.isfinite(elpd).all():
                pareto_k = None if own.pareto_k is None else own.pareto_k[order]
                terms = replace(own, elpd=elpd, p_eff=own.p_eff[order], pareto_k=pareto_k)
                found[name] = elpd_data(terms, kind, self.alignment.index, self._observed)
        return found

    def predict(
        self,
        new: Any,
        *,
        prob: float = 0.95,
        original_scale: bool = False,
        weights: Any = None,
        offset: Any = None,
        groups: bool = True,
    ) -> pd.DataFrame:
        """`mean`, `sd`, `median`, `lower` and `upper` of a new observation, under stacking.

        If the responses differ, or with `original_scale`, they are turned back into their column.
        Only the quantiles survive that. The other options are those of `Fit.predict`.
        """
        if self.best is None:
            raise InputError(f"There are no stacking weights. {self.verdict}")
        shares = self.table["weight"][lambda weight: weight > 0]
        options = {"weights": weights, "offset": offset, "groups": groups}
        fits = [self.fits[name] for name in shares.index]
        undo = (original_scale or self.alignment.rescaled) and not fits[0].posterior.discrete
        parts = [Predictive(fit, list(fit.design.new_rows(new, **options)), undo) for fit in fits]
        return mixture_predictions(parts, shares.to_numpy(), checked_prob(prob))

    @property
    def short_names(self) -> dict[str, str]:
        """What text tables call the models: their ranks, if some name is too long to fit."""
        long = max(map(len, self.fits)) > _LONGEST_NAME
        return {name: str(k) if long else name for k, name in enumerate(self.table.index, 1)}

    def _parts(self) -> list[Part]:
        headline = f"{len(self.fits)} models of {self.response} on {self.n:,} rows. {self.verdict}"
        short = self.short_names
        table = self.table.join(self.evidence[["bic", "log_evidence"]]).round(2).rename(index=short)
        return [
            headline,
            *(f"Model {short[name]} is {name!r}." for name in short if short[name] != name),
            "Expected log predictive density (higher is better), with LOO's differences:",
            table.loc[:, :"elpd_aicc"],
            "Akaike weights and effective parameters; then BIC and the evidence, not elpd:",
            table.loc[:, "akaike_weight":],
            *self.notes,
        ]


def _joined(kinds: Sequence[str]) -> str:
    return series([verdicts.LABELS[kind] for kind in kinds])


def compare(
    models: Any,
    table: Any = None,
    *,
    prior: Any = None,
    family: Any = None,
    engine: Any = None,
    model: Any = None,
    seed: int | None = None,
    progress: bool = False,
    leave_out: Any = None,
    **design_options: Any,
) -> Any:
    """Compare a list or dict of fits, designs, or formulas on `table`.

    Formulas are fitted on the rows that all of them can use. The other arguments are those of
    `fit`, for the models that are not fitted yet. `prior`, `family`, `engine` and `model` may each
    be a dict, which gives some of the models their own by name.

    leave_out: a column, or a label for each row, to compare the models on a new group. The result
        is then a `GroupComparison` in place of a `Comparison`.
    """
    options = {"prior": prior, "family": family, "engine": engine, "model": model}
    options |= {"seed": checked_seed(seed), "progress": progress, **design_options}
    candidates, notes = candidates_of(named(models, 2), table, False, **options)
    for name, candidate in candidates.items():
        if "penalty" in candidate.settings:
            raise InputError(
                f"{show(name)} comes from ridge(), and has no posterior for LOO and WAIC. Use "
                "fit(design, prior=priors.Ridge(penalty=...)), or cross_validate."
            )
    # What can be refused is refused before fitting, which can take minutes.
    alignment = align({name: it.design for name, it in candidates.items()})
    candidates = on_shared_rows(candidates, alignment)
    require_one_measure(candidates.values(), alignment)
    fits = {name: it.fitted for name, it in candidates.items()}
    if any(fit.design.n < len(alignment.index) for fit in fits.values()):
        alignment = align({name: fit.design for name, fit in fits.items()})
    if leave_out is None:
        return Comparison(fits, alignment, notes)
    return _by_group(fits, alignment, leave_out, notes)


def _by_group(
    fits: dict[str, Fit], alignment: Alignment, leave_out: Any, notes: tuple[str, ...]
) -> Any:
    from bayesreg.results.groups import GroupComparison, group_labels, group_terms

    def has_column(name: str) -> bool:
        tables = fits[name].design.table, fits[name].design.whole_table
        return isinstance(leave_out, str) and any(t is not None and leave_out in t for t in tables)

    source = max(fits, key=has_column)
    labels = group_labels(fits[source].design, leave_out)[alignment.orders[source]]
    (codes, groups), terms = factorize(labels), {}
    for name, fit in fits.items():
        with blaming(name):
            own = group_terms(fit, labels[np.argsort(alignment.orders[name])])
        jacobian = np.bincount(codes, alignment.densities(name, np.zeros(len(codes))))
        terms[name] = {kind: replace(it, elpd=it.elpd + jacobian) for kind, it in own.items()}
    return GroupComparison(fits, terms, pd.Index(groups, name="group"), notes)
