"""`Crosscheck`: one model answered by independent routes, and whether they agree."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from bayesreg.display import Displayed, Part
from bayesreg.results.criteria import criteria_table
from bayesreg.results.fit import Fit

if TYPE_CHECKING:
    from bayesreg.sampling.posterior import SampledPosterior

_HEADINGS = {
    "closed_form": "closed form",
    "pymc_map": "PyMC MAP",
    "map_difference": "MAP − closed",
    "exact_mean": "exact mean",
    "nuts_mean": "NUTS mean",
    "nuts_difference": "NUTS − exact",
    "mcse": "MC error",
    "exact_sd": "exact SD",
    "nuts_sd": "NUTS SD",
    "sigma_ratio": "λ = σε/σw",
    "penalty": "penalty = λ²",
    "loo_mse": "LOO MSE",
    "posterior_below": "posterior below",
}
CRITERION_NAMES = {
    "aic": "AIC",
    "aicc": "AICc",
    "waic": "WAIC, exact",
    "waic_draws": "WAIC, from draws",
    "loo": "LOO, exact",
    "loo_draws": "LOO, from draws",
}


@dataclass(frozen=True)
class Check:
    """One part of the verdict. It passes if `value` is at most `limit`, so NaN fails."""

    name: str
    value: float
    limit: float
    sentence: str

    @property
    def passed(self) -> bool:
        return bool(self.value <= self.limit)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crosscheck(Displayed):
    """Made by `crosscheck`. Without an exact posterior, `exact` is None and its parts are absent.

    coefficients: by term, `closed_form` (the penalised likelihood estimate), `pymc_map` and
        `map_difference`; `exact_mean`, `nuts_mean`, `nuts_difference` and its Monte Carlo error
        `mcse`; `exact_sd` and `nuts_sd`.
    z: by parameter, how many Monte Carlo errors NUTS lies above the exact `mean`, `lower` end,
        `median` and `upper` end. NaN where there is no comparison.
    penalties: the choices of LOO, GCV and REML beside the posterior, under a ridge prior.
    """

    exact: Fit | None
    sampled: Fit
    checks: tuple[Check, ...]
    coefficients: pd.DataFrame
    z: pd.DataFrame | None = None
    penalties: pd.DataFrame | None = None

    @property
    def agrees(self) -> bool:
        """Whether every check passes."""
        return all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        if not self.agrees:
            failed = " and ".join(check.name for check in self.checks if not check.passed)
            return f"The answers do not agree. Failed: {failed}."
        if self.exact is None:
            return "The penalised likelihood estimate and PyMC's MAP agree, and NUTS has converged."
        return "The closed form, PyMC's MAP, the exact posterior and NUTS agree."

    @property
    def fit(self) -> Fit:
        """The exact fit if there is one, and otherwise the sampled one."""
        return self.exact or self.sampled

    @cached_property
    def scales(self) -> pd.DataFrame:
        """Each engine's median and 95% interval for the parameters other than coefficients."""
        fits = {"exact": self.exact, "nuts": self.sampled}
        parts = [
            fit.summary()[["median", "lower", "upper"]]
            .iloc[len(self.coefficients) :]
            .add_prefix(f"{name}_")
            for name, fit in fits.items()
            if fit is not None
        ]
        return pd.concat(parts, axis=1, join="inner")

    @cached_property
    def criteria(self) -> pd.DataFrame:
        """As `Fit.criteria`, with the rows "waic_draws" and "loo_draws" from NUTS.

        Beside an exact LOO, "loo_draws" is plain PSIS-LOO, with no row repaired.
        """
        from bayesreg.sampling.psis import reliable_k

        terms = {kind: self.fit.criterion(kind) for kind in ("aic", "aicc")}
        posterior = cast("SampledPosterior", self.sampled.posterior)
        if self.exact is None:
            terms |= {f"{kind}_draws": self.sampled.criterion(kind) for kind in ("waic", "loo")}
            return criteria_table(terms)
        terms |= {"waic": self.exact.criterion("waic"), "waic_draws": posterior.pointwise("waic")}
        terms |= {"loo": self.exact.criterion("loo"), "loo_draws": posterior.psis_loo()}
        table, limit = criteria_table(terms), reliable_k(posterior.diagnostics.draws)
        if high := np.count_nonzero(np.asarray(terms["loo_draws"].pareto_k) > limit):
            table.loc["loo_draws", "note"] = (
                f"Pareto k is above {limit:.2g} in {high:,} of the rows, so LOO from draws is "
                "unreliable here. The exact LOO is not affected."
            )
        return table

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know about the data, the posterior and the sampler."""
        return tuple(dict.fromkeys((*self.fit.notes, *self.sampled.notes)))

    def headed(self, table: pd.DataFrame) -> pd.DataFrame:
        """One of the tables above, with headings for a reader."""
        headings = {name: name.replace("_", " ").replace("nuts", "NUTS") for name in table}
        headings |= _HEADINGS
        if self.exact is None:
            headings |= {"closed_form": "estimate", "map_difference": "MAP − estimate"}
        return table.rename(columns=headings)

    def conclusion(self) -> list[Part]:
        """Each check in a sentence, and the verdict."""
        sentences = [f"[{'ok' if it.passed else 'FAILED'}] {it.sentence}" for it in self.checks]
        return [*sentences, self.verdict]

    def details(self) -> list[Part]:
        """The main tables, each after a line that says what it is."""
        criteria = self.criteria.rename(index=CRITERION_NAMES)
        shown = self.coefficients.drop(columns=["exact_sd", "nuts_sd"] * bool(self.exact))
        parts: list[Part] = ["Point estimates and posterior means:", self.headed(shown)]
        if self.penalties is not None:
            parts += ["The penalty that each rule picks:", self.headed(self.penalties)]
        return [
            *parts,
            "Expected log predictive density (higher is better), with effective parameters:",
            criteria.drop(columns="note").round(2),
            *dict.fromkeys(filter(None, criteria["note"])),
        ]

    def _parts(self) -> list[Part]:
        return [*self.conclusion(), *self.details(), *self.notes]
