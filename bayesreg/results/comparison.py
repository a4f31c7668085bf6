"""`Comparison`: several fits of one response, with every criterion on one scale."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesreg.display import Displayed, Part
from bayesreg.errors import InputError
from bayesreg.posterior import Pointwise, sum_error
from bayesreg.results import verdicts
from bayesreg.results.alignment import Alignment
from bayesreg.results.criteria import KINDS
from bayesreg.results.evidence import evidence_table
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.results.stacking import mixture_predictions, stacking_weights

_LONGEST_NAME = 40


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """Made by `compare`. Scores are elpd, the expected log predictive density: higher is better."""

    fits: Mapping[str, Fit]
    alignment: Alignment
    discrete: bool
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
        loo = self.ranking()
        elpd, p = {}, {}
        for kind in ("waic", "aic", "aicc"):
            terms = self.terms(kind)
            ranked = [terms[name] for name in loo.index]
            elpd[kind] = _defined(ranked).sum(axis=1)
            p[kind] = [each.p_eff.sum() for each in ranked]
        columns = {
            "elpd_loo": loo["elpd"].to_numpy(),
            **{name: loo[name].to_numpy() for name in ("se", "elpd_diff", "dse", "weight")},
            **{f"elpd_{kind}": values for kind, values in elpd.items()},
            "akaike_weight": _akaike_weights(elpd["aic"]),
            "p_loo": loo["p"].to_numpy(),
            "p_waic": p["waic"],
            "p_aic": p["aic"],
            "df": [self.fits[name].plug_in.df for name in loo.index],
        }
        return pd.DataFrame(columns, loo.index)

    def ranking(self, kind: str = "loo") -> pd.DataFrame:
        """One criterion, best first, in the columns that `az.plot_compare` takes.

        Differences are from that criterion's own best. `weight` is Akaike's for "aic" and "aicc",
        and by stacking for "loo" and "waic".
        """
        if kind not in self._rankings:
            self._rankings[kind] = _ranked(self.terms(kind), stack=kind in ("loo", "waic"))
        return self._rankings[kind].copy()

    @cached_property
    def _rankings(self) -> dict[str, pd.DataFrame]:
        return {}

    @property
    def differences(self) -> pd.DataFrame:
        """`elpd_diff` and its paired error `dse`, by criterion and model."""
        parts = {kind: self.ranking(kind).loc[self.table.index] for kind in reversed(KINDS)}
        return pd.concat(parts, names=["criterion"])[["elpd_diff", "dse"]]

    def terms(self, kind: str = "loo") -> dict[str, Pointwise]:
        """Each model's terms of a criterion, on the common scale and in one order of the rows."""
        found = {}
        for name, fit in self.fits.items():
            own, order = fit.criterion(kind), self.alignment.orders[name]
            found[name] = replace(
                own,
                elpd=self.alignment.densities(name, own.elpd),
                p_eff=own.p_eff[order],
                pareto_k=None if own.pareto_k is None else own.pareto_k[order],
            )
        return found

    def pointwise(self, kind: str = "loo") -> pd.DataFrame:
        """Each row's log predictive density, with a column for each model, best first."""
        terms = self.terms(kind)
        columns = {name: terms[name].elpd for name in self.table.index}
        return pd.DataFrame(columns, self.alignment.index)

    def influential_rows(self, against: str | None = None, *, most: int = 10) -> pd.DataFrame:
        """The rows that weigh most in the LOO difference between the best model and another.

        That is the runner-up unless named. `difference` is positive where the best does better.
        """
        densities, names = self.pointwise(), list(self.table.index)
        if against not in (None, *names[1:]):
            raise InputError(f"against={against!r}: give one of {names[1:]}.")
        best, other = (densities[name].to_numpy() for name in (names[0], against or names[1]))
        design = next(iter(self.fits.values())).design
        observed = design.response.original if self.alignment.rescaled else design.y
        columns = {"observed": observed, "elpd_best": best, "elpd_other": other}
        table = pd.DataFrame(columns | {"difference": best - other}, densities.index).dropna()
        return table.sort_values("difference", key=abs, ascending=False, kind="stable").head(most)

    @property
    def evidence(self) -> pd.DataFrame:
        """BIC (lower is better), and the log evidence of the models between which it holds."""
        return self._evidence[0].copy()

    @cached_property
    def _evidence(self) -> tuple[pd.DataFrame, list[str]]:
        return evidence_table(self._best_first, self.alignment)

    @property
    def _best_first(self) -> dict[str, Fit]:
        return {name: self.fits[name] for name in self.table.index}

    @property
    def best(self) -> str | None:
        """The model with the highest LOO, or None if LOO is undefined for all."""
        return self.winners.get("loo")

    @cached_property
    def winners(self) -> dict[str, str]:
        """The choice of each criterion that is defined for some model."""
        scores = {kind: self.table[f"elpd_{kind}"] for kind in reversed(KINDS)}
        scores |= {"bic": -self.evidence["bic"], "evidence": self.evidence["log_evidence"]}
        defined = {kind: score[np.isfinite(score)] for kind, score in scores.items()}
        return {kind: str(score.idxmax()) for kind, score in defined.items() if len(score)}

    @property
    def decisive(self) -> bool:
        """Whether the best leads the runner-up by 4 or more, and by over two standard errors."""
        return verdicts.is_decisive(*self.table[["elpd_diff", "dse"]].iloc[1])

    @property
    def verdict(self) -> str:
        """Which model wins, whether that is clear, and where the criteria disagree and why."""
        winners = dict(self.winners)
        if self.best is not None and np.isnan(self.evidence.loc[self.best, "log_evidence"]):
            winners.pop("evidence", None)
        # A criterion that only one model has prefers nothing.
        for kind, column in {"aic": "aic", "aicc": "aicc", "bic": "aic"}.items():
            if self.table[f"elpd_{column}"].count() < 2:
                winners.pop(kind, None)
        return verdicts.verdict(self.table, winners, self.terms, self.alignment.index)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know besides: rows left out, and scores that are not to be trusted."""
        return (
            *self.data_notes,
            *self.alignment.notes,
            *verdicts.cautions(self._best_first, self.n),
            *self._evidence[1],
        )

    def elpd_data(self, kind: str = "loo") -> dict[str, Any]:
        """The models whose criterion is defined, in the form that `az.compare` takes."""
        from bayesreg.results.inference_data import elpd_data

        return {
            name: elpd_data(terms, kind, self.alignment.index)
            for name, terms in self.terms(kind).items()
            if np.isfinite(terms.elpd).all()
        }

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
        return mixture_predictions(
            [self.fits[name] for name in shares.index],
            shares.to_numpy(),
            new,
            prob=checked_prob(prob),
            undo=(original_scale or self.alignment.rescaled) and not self.discrete,
            discrete=self.discrete,
            weights=weights,
            offset=offset,
            groups=groups,
        )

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


def _defined(terms: Iterable[Pointwise]) -> np.ndarray:
    """(models, rows), and all NaN for a model that has any term that is not finite."""
    values = np.array([each.elpd for each in terms])
    values[~np.isfinite(values).all(axis=1)] = np.nan
    return values


def _akaike_weights(elpd: np.ndarray) -> np.ndarray:
    undefined = np.isnan(elpd)
    return np.zeros(len(elpd)) if undefined.all() else softmax(np.where(undefined, -np.inf, elpd))


def _ranked(terms: Mapping[str, Pointwise], *, stack: bool) -> pd.DataFrame:
    values = _defined(terms.values())
    elpd = values.sum(axis=1)
    order, defined, weight = (
        np.argsort(-elpd, kind="stable"),
        ~np.isnan(elpd),
        _akaike_weights(elpd),
    )
    if stack and defined.any():
        weight[defined] = stacking_weights(values[defined].T)
    columns = {
        "rank": np.argsort(order),
        "elpd": elpd,
        "se": sum_error(values),
        "elpd_diff": elpd - elpd[order[0]],
        "dse": sum_error(values - values[order[0]]),
        "p": [each.p_eff.sum() for each in terms.values()],
        "weight": weight,
    }
    return pd.DataFrame(columns, pd.Index(terms, name="model")).iloc[order]
