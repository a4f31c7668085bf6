"""`Crosscheck`: one model answered by independent routes, and whether they agree."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.display import Displayed, Part
from bayesreg.engines import NUTS, Exact, Laplace
from bayesreg.results.criteria import criteria_parts, criteria_table
from bayesreg.results.fit import Fit

HEADINGS = {
    "closed_form": "closed form",
    "pymc_map": "PyMC MAP",
    "map_difference": "MAP − closed",
    "mcse": "MC error",
    "sigma_ratio": "λ = σε/σw",
    "penalty": "penalty = λ²",
    "loo_mse": "LOO MSE",
    "posterior_below": "posterior below",
}
# For each engine of a reference: the prefix of its columns, and its name in a heading and in prose.
REFERENCES: dict[type, tuple[str, str, str]] = {
    Exact: ("exact", "exact", "the exact posterior"),
    Laplace: ("laplace", "Laplace", "the Laplace engine's posterior"),
    NUTS: ("built_in", "built-in", "NUTS"),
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


@dataclass(frozen=True, eq=False, repr=False)
class Crosscheck(Displayed):
    """Made by `crosscheck`.

    reference: the fit against which `sampled` is held. It is the exact one if there is one, or else
        the Laplace engine's, or else for a user's model the sampled built-in one. Their columns
        start with "exact", "laplace" and "built_in". If it is None, those columns and the
        differences from them are absent.
    coefficients: by term, `closed_form` (the penalised likelihood estimate), `pymc_map` and
        `map_difference`; `exact_mean`, `nuts_mean`, `nuts_difference` and its Monte Carlo error
        `mcse`; `exact_sd` and `nuts_sd`.
    z: by parameter, how many Monte Carlo errors NUTS lies above the exact `mean`, `lower` end,
        `median` and `upper` end. NaN where there is no comparison.
    penalties: the choices of LOO, GCV and REML beside the posterior, under a ridge prior.
    """

    reference: Fit | None
    sampled: Fit
    checks: tuple[Check, ...]
    coefficients: pd.DataFrame
    z: pd.DataFrame | None = None
    penalties: pd.DataFrame | None = None

    @property
    def fit(self) -> Fit:
        """The fit of the built-in model: the reference, if there is one."""
        return self.reference or self.sampled

    @property
    def exact(self) -> Fit | None:
        """The exact fit, if the model has one."""
        return self.reference if isinstance(self.fit.engine, Exact) else None

    @property
    def agrees(self) -> bool:
        """Whether every check passes."""
        return all(check.passed for check in self.checks)

    @property
    def verdict(self) -> str:
        if not self.agrees:
            failed = " and ".join(check.name for check in self.checks if not check.passed)
            return f"The answers do not agree. Failed: {failed}."
        if self.sampled.prior is None:
            return f"Your model agrees with {self.fit.prior!r}, {self.fit.family!r}."
        if self.reference is None:
            return "The penalised likelihood estimate and PyMC's MAP agree, and NUTS has converged."
        if self.exact is None:
            return "The penalised estimate, PyMC's MAP, the Laplace engine and NUTS agree."
        return "The closed form, PyMC's MAP, the exact posterior and NUTS agree."

    @cached_property
    def scales(self) -> pd.DataFrame:
        """Each engine's median and 95% interval for the parameters other than coefficients."""
        fits = {REFERENCES[type(self.fit.engine)][0]: self.reference, "nuts": self.sampled}
        rows, columns = slice(len(self.coefficients), None), ["median", "lower", "upper"]
        parts = [it.summary()[rows][columns].add_prefix(f"{k}_") for k, it in fits.items() if it]
        return pd.concat(parts, axis=1, join="inner").dropna(how="all")

    @cached_property
    def criteria(self) -> pd.DataFrame:
        """As `Fit.criteria`, with the rows "waic_draws" and "loo_draws" from NUTS.

        Beside an exact LOO, "loo_draws" is plain PSIS-LOO, with no row repaired.
        """
        from bayesreg.engines.psis import reliable_k

        terms = {kind: self.fit.criterion(kind) for kind in ("aic", "aicc")}
        posterior: Any = self.sampled.posterior
        for kind in ("waic", "loo"):
            if not isinstance(self.fit.engine, NUTS):
                terms[kind] = self.fit.criterion(kind)
            plain = kind == "loo" and self.exact
            terms[f"{kind}_draws"] = posterior.psis_loo() if plain else posterior.pointwise(kind)
        table, limit = criteria_table(terms), reliable_k(math.prod(posterior.shape))
        if self.exact and (high := np.sum(np.asarray(terms["loo_draws"].pareto_k) > limit)):
            table.loc["loo_draws", "note"] = (
                f"Pareto k is above {limit:.2g} in {high:,} of the rows, so PSIS-LOO is "
                "unreliable here. The exact LOO is not affected."
            )
        return table

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know about the data, the posterior and the sampler."""
        return tuple(dict.fromkeys((*self.fit.notes, *self.sampled.notes)))

    def headed(self, table: pd.DataFrame) -> pd.DataFrame:
        """One of the tables above, with headings for a reader."""
        prefix, word, _ = REFERENCES[type(self.fit.engine)]
        headings = HEADINGS | {"nuts_difference": f"NUTS − {word}"}
        for statistic in ("mean", "SD", "median", "lower", "upper"):
            headings[f"{prefix}_{statistic.lower()}"] = f"{word} {statistic}"
            headings[f"nuts_{statistic.lower()}"] = f"NUTS {statistic}"
        if self.exact is None:
            headings |= {"closed_form": "estimate", "map_difference": "MAP − estimate"}
        return table.rename(columns=headings)

    @property
    def named_criteria(self) -> pd.DataFrame:
        """`criteria`, with its rows named for a reader."""
        word = REFERENCES[type(self.fit.engine)][1]
        names = {"aic": "AIC", "aicc": "AICc", "waic": f"{word} WAIC", "loo": f"{word} LOO"}
        names["waic_draws"] = "WAIC from draws"
        names["loo_draws"] = "PSIS-LOO" if self.exact else "LOO from draws"
        return self.criteria.rename(index=names)

    def conclusion(self) -> list[Part]:
        """Each check in a sentence, and the verdict."""
        sentences = [f"[{'ok' if it.passed else 'FAILED'}] {it.sentence}" for it in self.checks]
        return [*sentences, self.verdict]

    def details(self) -> list[Part]:
        """The main tables, each after a line that says what it is."""
        shown = self.coefficients
        if self.reference is not None:
            shown = shown.drop(columns=[name for name in shown if name.endswith("_sd")])
        parts: list[Part] = ["Point estimates and posterior means:", self.headed(shown)]
        if self.penalties is not None:
            parts += ["The penalty that each rule picks:", self.headed(self.penalties)]
        return parts + criteria_parts(self.named_criteria)

    def _parts(self) -> list[Part]:
        return [*self.conclusion(), *self.details(), *self.notes]
