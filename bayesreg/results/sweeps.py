"""`Sweep`: training error and every criterion along a family of models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.display import Displayed, Part, number

ERRORS = ("loo_mse", "gcv", "cp", "vc_bound", "cv_mse")
DENSITIES = ("elpd_aic", "elpd_aicc", "elpd_waic", "elpd_loo", "elpd_cv")


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayed):
    """Made by `sweep`. `table` is indexed by the values of `parameter`; NaN means undefined.

    df, penalty: those of the ridge estimate, which the squared errors, AIC and BIC describe.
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
        found = {}
        for name in self.table.columns.intersection([*ERRORS, *DENSITIES, "bic", "log_evidence"]):
            scores = self.table[name][np.isfinite(self.table[name])]
            if len(scores):
                best = scores.argmin() if name in (*ERRORS, "bic") else scores.argmax()
                found[name] = scores.index.tolist()[best]
        return found

    def _parts(self) -> list[Part]:
        choices: dict[Any, list[str]] = {}
        for name, value in self.winners.items():
            choices.setdefault(value, []).append(name)
        listed = "; ".join(
            f"{number(value) if isinstance(value, float) else value} by {', '.join(names)}"
            for value, names in choices.items()
        )
        return [
            f"A sweep over {self.parameter}. The best is {listed or 'undefined'}.",
            "Squared errors (lower is better):",
            self.table.filter(["df", "penalty", "train_mse", *ERRORS]),
            "Log predictive densities (higher is better), then BIC and the evidence:",
            self.table.filter(["elpd_train", *DENSITIES, "dse", "bic", "log_evidence"]).round(2),
            *self.notes,
        ]
