"""How the amount of shrinkage depends on the rule that picks it, and on the prior on λ."""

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
# A coefficient that moves by less than this many posterior SDs tells the same story.
SMALL_SHIFT = 0.5


def penalty_choices(posterior: ExactPosterior) -> pd.DataFrame:
    """What LOO, GCV and REML pick, and the share of λ's posterior that lies below each pick."""
    decomposition, line = posterior.decomposition, posterior.scales.log_ratio
    picks = {}
    for rule in RULES:
        try:
            best = best_penalty(decomposition, rule, posterior.closed_form.known_sigma_eps)
        except InputError:
            continue  # LOO needs the rows, and none that alone fixes an unpenalised weight
        picks[rule.upper()] = best
    learned = len(line.nodes) > 1
    median = np.exp(2 * line.quantile(np.array([0.5]))[0])
    picks["posterior median" if learned else "as given"] = median
    penalties = np.array(list(picks.values()))
    columns = {
        "sigma_ratio": np.sqrt(penalties),
        "penalty": penalties,
        "df": decomposition.spectrum.df(penalties),
    }
    if not posterior.design.streamed:
        columns["loo_mse"] = loo_mse(decomposition, penalties)
    if learned:
        levels = np.linspace(0, 1, 2001)
        quantiles = np.exp(2 * line.quantile(levels[1:-1]))
        columns["posterior_below"] = levels[np.searchsorted(quantiles, penalties * (1 + 1e-9))]
    return pd.DataFrame(columns, pd.Index(picks, name="rule")).round({"posterior_below": 2})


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
    posteriors = {"this fit's": own} | {
        f"{name}: Beta({r2.alpha:g}, {r2.beta:g})": replace(
            own, prior=Ridge(r2=r2, intercept=ridge.intercept)
        )
        for name, r2 in ALTERNATIVES.items()
        if r2 != ridge.r2_prior
    }
    summaries = {}
    for name, posterior in posteriors.items():
        try:
            summaries[name] = posterior.summary(0.95)
        except InputError:
            continue  # y lies in the span of the columns, and this prior gives no posterior

    def across(column: str) -> pd.DataFrame:
        terms = slice(int(fit.design.intercept), len(fit.design.coef_names))
        return pd.DataFrame({name: each[column].iloc[terms] for name, each in summaries.items()})

    coef, lower, upper = map(across, ("median", "lower", "upper"))
    # From the interval, since the SD itself is infinite in the smallest samples.
    spread = (upper - lower).iloc[:, 0] / 3.92
    shifts = coef.sub(coef.iloc[:, 0], axis=0).abs().div(spread, axis=0).fillna(0.0)
    clear = (lower > 0) | (upper < 0)
    by_row = loo and not fit.design.streamed
    scales = {name: each[len(fit.design.coef_names) :] for name, each in summaries.items()}
    rows = {
        name: {
            "sigma_ratio": scales[name].loc["sigma_ratio", "median"],
            **scales[name].loc["sigma_ratio", ["lower", "upper"]],
            "df": scales[name].loc["df", "mean"],
            "elpd_loo": posteriors[name].pointwise("loo").elpd.sum() if by_row else np.nan,
        }
        for name in summaries
    }
    table = pd.DataFrame.from_dict(rows, "index").assign(shift=shifts.max(), clear=clear.sum())
    fragile = tuple(clear.index[clear.any(axis=1) & ~clear.all(axis=1)])
    return Sensitivity(table.rename_axis("prior"), coef, fragile, shifts.max(axis=1).idxmax())
