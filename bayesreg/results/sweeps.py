"""`Sweep`: training error and every criterion along a family of models."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesreg.display import Displayed, Part
from bayesreg.results.verdicts import highest

ERRORS = ("loo_mse", "gcv", "cp", "vc_bound", "cv_mse")
DENSITIES = ("elpd_aic", "elpd_aicc", "elpd_waic", "elpd_loo", "elpd_cv")
_ERROR_COLUMNS = ("df", "penalty", "train_mse", *ERRORS)
_DENSITY_COLUMNS = ("elpd_train", *DENSITIES, "dse", "bic", "log_evidence")
COLUMNS = (*_ERROR_COLUMNS, *_DENSITY_COLUMNS)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayed):
    """Made by `sweep`. `table` is indexed by the values of `parameter`; NaN means undefined.

    df, penalty: those of the ridge estimate, which the squared errors, AIC and BIC describe.
        A sampled model has no `penalty`, and of the squared errors only `train_mse` and `cv_mse`.
    train_mse, loo_mse, gcv, cp, vc_bound, cv_mse: squared errors, lower being better.
    elpd_train, elpd_aic, elpd_aicc, elpd_waic, elpd_loo, elpd_cv: log densities, higher better.
    dse: the paired error of `elpd_loo`'s difference from its best.
    bic, log_evidence: as in `Comparison.evidence`.
    """

    parameter: str
    table: pd.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def winners(self) -> dict[str, Any]:
        """The value that each criterion chooses, if it is defined anywhere."""
        scores = self.table.filter([*ERRORS, *DENSITIES, "bic", "log_evidence"]).items()
        return highest({str(k): -it if k in (*ERRORS, "bic") else it for k, it in scores})

    @property
    def errors(self) -> pd.DataFrame:
        """The size of each model and its squared errors, without those that no model has."""
        return self.table.filter(_ERROR_COLUMNS).dropna(axis=1, how="all")

    @property
    def densities(self) -> pd.DataFrame:
        """The rest of `table`, likewise."""
        return self.table.filter(_DENSITY_COLUMNS).dropna(axis=1, how="all")

    @property
    def verdict(self) -> str:
        """Which value each criterion chooses."""
        choices: dict[str, list[str]] = {}
        for name, value in self.winners.items():
            choices.setdefault(setting(value), []).append(name)
        ranked = sorted(choices.items(), key=lambda choice: -len(choice[1]))
        listed = "; ".join(f"{value} by {', '.join(names)}" for value, names in ranked)
        return f"The best {self.parameter} is {listed or 'undefined'}."

    def _parts(self) -> list[Part]:
        return [
            f"A sweep over {len(self.table)} models. {self.verdict}",
            "Squared errors (lower is better):",
            self.errors.rename(index=setting),
            "Log predictive densities (higher is better), then BIC and the evidence:",
            self.densities.round(2).rename(index=setting),
            *self.notes,
        ]


def setting(value: Any) -> str:
    """One of a sweep's values, for reading."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
