"""How the amount of shrinkage depends on the rule that picks it, and on the prior on λ."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.display import Displayed, Part
from bayesreg.distributions import Beta
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError
from bayesreg.linear.scores import loo_mse
from bayesreg.linear.selection import RULES, best_penalty
from bayesreg.priors import Ridge
from bayesreg.results.fit import Fit

ALTERNATIVES = {
    "any R² alike": Beta(1, 1),
    "R² near 0 or 1": Beta(0.5, 0.5),
    "R² about 0.2": Beta(1, 4),
    "R² about 0.8": Beta(4, 1),
}
# The prior matters if a coefficient moves by this many posterior SDs.
SMALL_SHIFT = 0.5


def penalty_choices(posterior: ExactPosterior) -> pd.DataFrame:
    """What LOO, GCV and REML pick, and the share of λ's posterior that lies below each pick."""
    decomposition, line, picks = posterior.decomposition, posterior.scales.log_ratio, {}
    known, learned = posterior.closed_form.known_sigma_eps, len(line.nodes) > 1
    for rule in RULES:
        # LOO needs the rows, and none that alone fixes an unpenalised weight.
        with suppress(InputError):
            picks[rule.upper()] = best_penalty(decomposition, rule, known)
    median = np.exp(2 * line.quantile(np.array([0.5]))[0])
    picks["posterior median" if learned else "as given"] = median
    penalties, table = np.array([*picks.values()]), pd.DataFrame(index=pd.Index(picks, name="rule"))
    table["sigma_ratio"], table["penalty"] = np.sqrt(penalties), penalties
    table["df"] = decomposition.spectrum.df(penalties)
    if not posterior.design.streamed:
        table["loo_mse"] = loo_mse(decomposition, penalties)
    if learned:
        levels = np.linspace(0, 1, 2001)
        quantiles = np.exp(2 * line.quantile(levels[1:-1]))
        table["posterior_below"] = levels[quantiles.searchsorted(penalties * (1 + 1e-9))].round(2)
    return table


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayed):
    """Made by `prior_sensitivity`. The fit's own prior comes first in `table` and `coef`.

    table: by prior, λ's median `sigma_ratio` with `lower` and `upper`, the mean `df`, `elpd_loo`,
        the largest `shift` of a coefficient in posterior SDs, and how many intervals are `clear`
        of 0.
    coef: the posterior medians under each prior.
    fragile: the coefficients whose 95% interval excludes 0 under only some of the priors.
    """

    table: pd.DataFrame
    coef: pd.DataFrame
    fragile: tuple[str, ...]
    most_moved: str

    @property
    def verdict(self) -> str:
        shift, elpd = self.table["shift"].max(), self.table["elpd_loo"].dropna()
        verb = "hardly matters" if shift < SMALL_SHIFT else "matters"
        text = (
            f"The prior on λ {verb}: under {len(self.table) - 1} others, coefficients move by at "
            f"most {shift:.2f} posterior SD ({show(self.most_moved)})"
        )
        return text + (f" and LOO varies by {np.ptp(elpd):.1f} in elpd." if len(elpd) > 1 else ".")

    def _parts(self) -> list[Part]:
        return [self.verdict, self.table]


def prior_sensitivity(fit: Fit, *, loo: bool = True) -> Sensitivity:
    """Refit a Gaussian ridge model exactly, under priors on λ that expect weak and strong signals.

    loo: whether to compute LOO under each, which takes a pass over the rows.
    """
    own = fit.posterior.exact if isinstance(fit, Fit) else None
    if own is None or (ridge := own.model.ridge) is None:
        raise InputError(
            "prior_sensitivity needs a Gaussian family, a Ridge prior and a penalised column, with "
            "no smooth or group term and no noise=. For other models, fit under several priors "
            "and use compare."
        )
    posteriors = {"this fit's": own}
    for name, r2 in ALTERNATIVES.items():
        if r2 != ridge.r2_prior:
            prior = Ridge(r2=r2, intercept=ridge.intercept)
            posteriors[f"{name}: Beta({r2.alpha:g}, {r2.beta:g})"] = replace(own, prior=prior)
    terms, rows, count = {}, {}, len(fit.design.coef_names)
    for name, posterior in posteriors.items():
        try:
            summary = posterior.summary(0.95)
        except InputError:
            continue  # y lies in the span of the columns, and this prior gives no posterior
        terms[name], scales = summary[int(fit.design.intercept) : count], summary[count:]
        ratio = scales.loc["sigma_ratio", ["median", "lower", "upper"]]
        elpd = posterior.pointwise("loo").elpd.sum() if loo and not fit.design.streamed else np.nan
        rows[name] = [*ratio, scales.loc["df", "mean"], elpd]
    across = pd.concat(terms, axis=1).swaplevel(axis=1)
    coef, lower, upper = across["median"], across["lower"], across["upper"]
    # From the interval, since the SD itself is infinite in the smallest samples.
    spread = (upper - lower).iloc[:, 0] / 3.92
    shifts = coef.sub(coef.iloc[:, 0], axis=0).abs().div(spread, axis=0).fillna(0.0)
    clear = (lower > 0) | (upper < 0)
    table = pd.DataFrame(rows, ["sigma_ratio", "lower", "upper", "df", "elpd_loo"]).T
    table = table.assign(shift=shifts.max(), clear=clear.sum()).rename_axis("prior")
    fragile = tuple(clear.index[clear.any(axis=1) & ~clear.all(axis=1)])
    return Sensitivity(table, coef, fragile, shifts.max(axis=1).idxmax())
