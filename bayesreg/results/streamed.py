"""`StreamedFit`: a fit of a table that was never in memory, with totals in place of rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import pandas as pd

from bayesreg.data.summaries.design import StreamedDesign
from bayesreg.errors import InputError
from bayesreg.exact.posterior import ExactPosterior
from bayesreg.results.criteria import parameter_charge
from bayesreg.results.fit import Fit

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Total:
    """A criterion over all the rows."""

    elpd: float = math.nan
    se: float = math.nan
    p_eff: float = math.nan
    note: str = ""


@dataclass(frozen=True)
class Totals:
    """What the second pass adds. `aic_se` is the standard error of the plug-in log-likelihood."""

    loo: Total
    waic: Total
    aic_se: float

    @classmethod
    def skipped(cls) -> "Totals":
        note = (
            "LOO and WAIC need a second pass over the rows: fit_stream(fit.design.summary, data)."
        )
        return cls(Total(note=note), Total(note=note), math.nan)


@dataclass(frozen=True, eq=False, repr=False)
class StreamedFit(Fit):
    """Made by `fit_stream` or `load`. It does all that a `Fit` does, except row by row."""

    design: StreamedDesign
    posterior: ExactPosterior
    totals: Totals

    def criteria(self) -> pd.DataFrame:
        closed, rows = self.posterior.closed_form, {}
        count = closed.n_parameters
        for kind in ("aic", "aicc"):
            charge, note = parameter_charge(count, self.design.n, kind, self.posterior.plug_in_note)
            elpd = closed.log_likelihood - charge
            se = math.nan if math.isnan(elpd) else self.totals.aic_se
            rows[kind] = Total(elpd, se, charge, note)
        rows |= {"waic": self.totals.waic, "loo": self.totals.loo}
        table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="criterion"))
        table.insert(3, "deviance", -2 * table["elpd"])
        return table

    def criterion(self, kind: str = "loo") -> NoReturn:
        raise InputError(
            "A streamed fit keeps the totals of its criteria, in criteria(), and no terms by row. "
            "stream_pointwise(fit, data) computes those."
        )

    @property
    def bic(self) -> float:
        return self.posterior.closed_form.bic

    @cached_property
    def idata(self) -> "xr.DataTree":
        """Draws for ArviZ. The groups that have a value for every row are left out."""
        return self.posterior.draws()
