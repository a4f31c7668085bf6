"""A fit in plain words: how much to shrink, which model, and how well it will predict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted
from bayesreg.display import series
from bayesreg.engines import NUTS, Laplace
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError
from bayesreg.families import Binomial
from bayesreg.priors import Flat, GroupedRidge, Lasso, Ridge
from bayesreg.results.agreement import Crosscheck
from bayesreg.results.fit import Fit
from bayesreg.results.prediction import checked_prob
from bayesreg.results.rivals import NO_PREDICTORS, log_losses, loo_leads, typical_errors
from bayesreg.results.side_by_side import SideBySide, side_by_side
from bayesreg.results.steps import typical_steps
from bayesreg.results.verdicts import is_decisive
from bayesreg.workflow.sensitivity import penalty_choices

# What a plot takes. The plots of one page share its `Findings`.
type Source = Fit | Crosscheck | Findings

SHRINK, WHICH, PREDICT = "How much to shrink?", "Which model?", "How well will it predict?"
RATIO = "λ = σε/σw"
SYMBOLS = {"sigma_eps": "σε", "sigma_w": "σw", "sigma_ratio": RATIO}
SYMBOLS |= {"tau": "τ", "nu": "ν", "phi": "φ"}


class Answer(NamedTuple):
    question: str
    short: str
    full: str


def rounded(value: float) -> str:
    """Three significant digits, as a sentence would have them."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return text.replace("inf", "∞").replace("-", "−")


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def subject_of(fit: Fit) -> str:
    return " ".join((fit.design.formula or fit.design.response.name).split())


def circumstances(result: Fit | Crosscheck) -> str:
    """The data, the model and the engine, in one line."""
    fit = result if isinstance(result, Fit) else result.sampled
    design, engine = fit.design, fit.engine
    dropped = f" ({design.n_dropped:,} dropped)" if design.n_dropped else ""
    sizes = {"column": design.p, "smooth": len(design.smooths), "group term": len(design.groups)}
    terms = [_counted(size, noun) for noun, size in sizes.items() if size]
    model = "your own PyMC model" if fit.prior is None else fit.model_in_words
    parts = [series([_counted(design.n, "row") + dropped, *terms]), model]
    if design.noise is not None:
        parts.append(f"the noise varies with {quoted(design.noise.inputs())}")
    if levels := design.response.levels:
        parts.append(f"{quoted(levels[1:])} counts as 1")
    how = f"Laplace engine, seed {fit.seed}." if isinstance(engine, Laplace) else "exact posterior."
    if isinstance(engine, NUTS):
        how = f"NUTS, {_counted(engine.chains, 'chain')} of {engine.draws:,}, seed {fit.seed}."
    if isinstance(result, Crosscheck) and fit.prior is None:
        how += f" It is held against {result.fit.model_in_words}, which the findings describe."
    return "; ".join([*parts, how])


@dataclass(frozen=True, eq=False)
class Findings:
    """What the summary in the terminal and the report both say about a fit."""

    fit: Fit
    prob: float = 0.95
    crosscheck: Crosscheck | None = None
    effects: tuple[pd.DataFrame, ...] = ()
    cluster: Any = None

    @classmethod
    def of(cls, result: Source, prob: float = 0.95) -> Findings:
        if isinstance(result, Crosscheck):
            return cls(result.fit, checked_prob(prob), result)
        if not isinstance(result, Fit | Findings):
            raise InputError(f"Expected a fit or a crosscheck, not {type(result).__name__}.")
        return cls(result, checked_prob(prob)) if isinstance(result, Fit) else result

    @property
    def sampled(self) -> Fit:
        """The fit whose draws are shown."""
        return self.crosscheck.sampled if self.crosscheck else self.fit

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self.fit.summary(self.prob)

    @cached_property
    def estimates(self) -> SideBySide:
        return side_by_side(self.fit, self.prob, self.cluster)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Their rows of the summary. A user's model may have none."""
        names = self.fit.design.coef_names
        first = self.summary[: len(names)]
        return first if tuple(first.index) == names else first[:0]

    @cached_property
    def scales(self) -> pd.DataFrame:
        """The other parameters, without those that this model lacks."""
        return self.estimates.scales.rename(index=lambda name: name.removesuffix(" (parameter)"))

    @property
    def learned(self) -> list[str]:
        """Those of `scales` that are not fixed, and not another form of σw."""
        varies = self.scales["upper"] - self.scales["lower"] > 1e-9 * self.scales["upper"].abs()
        repeats = ("penalty", "df") if self.ridge else ("penalty", "df", "sigma_ratio")
        return [name for name in self.scales.index[varies] if name not in repeats]

    @property
    def has_blocks(self) -> bool:
        """Whether one σw does not describe the prior."""
        prior = self.fit.prior
        return isinstance(prior, GroupedRidge) or bool(prior and not self.fit.design.is_plain)

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """`Fit.shrinkage`, with λ only for the blocks that have a σε to set σw against."""
        table, family = self.fit.shrinkage(self.prob), self.fit.family
        lacking = table.index.str.startswith("noise: ") | (not (family and family.has_noise))
        table.loc[lacking, table.filter(like="sigma_ratio").columns] = np.nan
        return table.dropna(axis=1, how="all")

    @cached_property
    def strength(self) -> pd.Series:
        """Each weight's distance from 0 in half-widths, unshrunk if it can be, largest first."""
        weights = self.coefficients.iloc[int(self.fit.design.intercept) :]
        free, shrunk = (
            (it["upper"] + it["lower"]).abs() / (it["upper"] - it["lower"])
            for it in (self.estimates.table.reindex(weights.index), weights)
        )
        return free.fillna(shrunk).fillna(0.0).sort_values(ascending=False, kind="stable")

    @cached_property
    def criteria(self) -> pd.DataFrame:
        return self.fit.criteria()

    @property
    def ridge(self) -> ExactPosterior | None:
        """The exact posterior, if it has a λ."""
        exact = self.fit.posterior.exact
        return exact if exact and exact.model.ridge else None

    @property
    def df(self) -> float:
        """The effective parameters of the mean, at the estimate on which AIC stands."""
        exact = self.fit.posterior.exact
        return exact.closed_form.df if exact else self.fit.plug_in.df

    @cached_property
    def picks(self) -> pd.DataFrame:
        return penalty_choices(self.ridge) if self.ridge else pd.DataFrame()

    @cached_property
    def steps(self) -> pd.Series:
        return typical_steps(self.fit.design)

    @cached_property
    def failures(self) -> pd.Series:
        """The message of each failed check, by its name."""
        checks = self.fit.checks()
        return checks["message"][~checks["passed"]]

    @property
    def unremedied(self) -> pd.Series:
        """`failures`, but for dependence within the clusters that the estimates allow for."""
        remedied = repr(self.cluster) in self.failures.get("dependence", "")
        return self.failures.drop("dependence") if remedied else self.failures

    @property
    def interval(self) -> str:
        return f"{100 * self.prob:g}% interval"

    @cached_property
    def answers(self) -> tuple[Answer, ...]:
        return (
            Answer(SHRINK, *self._shrinkage()),
            Answer(WHICH, *self._choice()),
            Answer(PREDICT, *self._accuracy()),
        )

    def _estimate(self, name: str) -> str:
        median, lower, upper = map(rounded, self.scales.loc[name, ["median", "lower", "upper"]])
        return median if lower == upper else f"{median} ({self.interval} {lower} to {upper})"

    def _shrinkage(self) -> tuple[str, str]:
        prior, design, scales = self.fit.prior, self.fit.design, self.scales
        if prior is None:
            names = [name for name in ("sigma_ratio", "sigma_w", "tau") if name in scales.index]
            learned = "".join(f" It has {name} = {self._estimate(name)}." for name in names[:1])
            return "As your model says", f"The prior is the one in your model.{learned}"
        if self.has_blocks and len(self.blocks):
            return self._block_shrinkage()
        if not design.shrinkable.any():
            return "Nothing to shrink", "No column is penalised."
        if isinstance(prior, Flat):
            return "Not at all", "The prior is flat. A Ridge prior would let the data choose."
        if isinstance(prior, Ridge) and "penalty" in scales.index:
            return self._ridge_shrinkage()
        if isinstance(prior, Ridge | GroupedRidge):
            return "Nothing to shrink", "The unpenalised columns explain all the others."
        short = f"Keep {rounded(self.df)} of {len(design.coef_names):,} parameters"
        if isinstance(prior, Lasso):
            return short, (
                f"The lasso's point estimate leaves {round(self.df) - design.intercept:,} of "
                f"{_counted(design.p, 'weight')} nonzero. Posterior means are never 0."
            )
        return short, (
            "The horseshoe shrinks weak weights hard and strong ones hardly at all. Its global "
            f"scale τ is {self._estimate('tau')}."
        )

    def _block_shrinkage(self) -> tuple[str, str]:
        table, parts = self.blocks.sort_values("df", ascending=False, kind="stable"), []
        for name, row in table.head(4).rename({"columns": "the columns"}).iterrows():
            ratio = row.get("sigma_ratio", np.nan)
            parts.append(f"{row['df']:,.1f} for {name}")
            parts[-1] += "" if np.isnan(ratio) else f" (λ ≈ {rounded(ratio)})"
        if len(table) > 4:
            parts.append(f"less for {len(table) - 4:,} more")
        return f"Keep {rounded(table['df'].sum())} effective parameters", (
            f"Each block has its own shrinkage, which leaves {series(parts)}. The intercept and "
            "all else that is not shrunk come on top."
        )

    def _ridge_shrinkage(self) -> tuple[str, str]:
        scales, count = self.scales, len(self.fit.design.coef_names)
        penalty, df = (rounded(scales.loc[name, "median"]) for name in ("penalty", "df"))
        learned = scales.loc["penalty", "upper"] > scales.loc["penalty", "lower"] * (1 + 1e-9)
        opening, sign = ("The data put", "≈") if learned else ("The prior fixes", "=")
        rest = f"leaves {df} effective parameters out of {count:,}."
        if "sigma_ratio" not in scales.index:
            text = f"{opening} the penalty 1/σw² at {self._estimate('penalty')}, which {rest}"
            return f"Penalty {sign} {penalty}", text
        ratio = rounded(scales.loc["sigma_ratio", "median"])
        return f"λ {sign} {ratio}, penalty {penalty}", (
            f"{opening} λ = σε/σw at {self._estimate('sigma_ratio')}. The penalty is λ², and {rest}"
        )

    def _choice(self) -> tuple[str, str]:
        if not self.fit.design.term_names:
            return "No predictors", "Add some to the formula, and compare the two fits."
        leads = loo_leads(self.fit)
        short, clauses = "Compare it with others", []
        for rival, (lead, error) in leads.items():
            relation = "better than" if lead > 0 else "worse than"
            if not is_decisive(lead, error):
                relation = f"perhaps {relation}" if is_decisive(lead, 0) else "about as well as"
            clauses.append(f"{relation} {rival} ({lead:+z,.1f} ± {error:,.1f})".replace("-", "−"))
        if NO_PREDICTORS in leads:
            lead, error = leads[NO_PREDICTORS]
            helps = lead > 0 and is_decisive(lead, error)
            short = "The predictors help" if helps else "No clear gain from predictors"
        losses = {rival: it[0] for rival, it in leads.items() if it[0] < 0 and is_decisive(*it)}
        if losses:
            short = f"Prefer {min(losses, key=losses.__getitem__)}"
        sentences = [f"By LOO, in elpd, it predicts {series(clauses)}." if clauses else ""]
        sentences.append(self.estimates.sentence)
        if len(self.failures) and not losses:
            short = "Mend the failed checks first"
        if "dependence" in self.failures:
            what = "All this" if self.cluster is None else "LOO"
            sentences.append(f"{what} takes the rows to be independent, which they are not.")
        return short, " ".join(filter(None, sentences)) or "One fit cannot say. Use compare."

    def _accuracy(self) -> tuple[str, str]:
        fit, loo = self.fit, self.criteria.loc["loo"]
        score = f"LOO's elpd is {loo['elpd']:,.1f} ± {loo['se']:,.1f}.".replace("-", "−")
        if not np.isfinite(loo["elpd"]):
            return "Cannot be told", loo["note"] or "LOO is undefined on these rows."
        if "dependence" in self.failures:
            score += " Rows err together, so these figures may flatter the model."
        which = "By GCV" if fit.design.streamed else "With each row left out in turn"
        if isinstance(fit.posterior.family, Binomial):
            loss, base, rate = log_losses(fit)
            return f"Log loss {loss:#.3g}, against {base:#.3g}", (
                f"By LOO, the log loss is {loss:#.3g} a trial, where lower is better. Always "
                f"predicting the base rate of {100 * rate:.3g}% has {base:#.3g}. {score}"
            )
        if len(fit.held_out.y) < 2:
            return f"elpd {rounded(loo['elpd'] / fit.design.n)} a row", score
        error, spread = typical_errors(fit)
        which += "" if fit.design.sample.weights is None else ", and by the rows' weights"
        if fit.held_out.optimistic:
            return f"Typical error above {rounded(error)}", (
                f"{score} The root mean squared error is above {rounded(error)}: that figure comes "
                "from draws that the rows sway too much. cross_validate measures it by refitting."
            )
        share = f" (R² {1 - (error / spread) ** 2:z.2f})".replace("-", "−") if spread else ""
        covered = fit.held_out.covered(self.prob).mean()
        short = f"Typical error {rounded(error)}"
        intervals = f"{covered:.0%} of values fall in their {self.interval}."
        if {"variance", "curvature", "tails", "dispersion"} & {*self.failures.index}:
            short += ", with doubtful intervals"
            intervals = "A check failed, so do not trust the intervals."
        return short, (
            f"{which}, the root mean squared error is {rounded(error)}, where "
            f"{fit.design.response.name} has SD {rounded(spread)}{share}. {intervals} {score}"
        )
