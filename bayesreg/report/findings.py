"""A fit in plain words: how much to shrink, which model, and how well it will predict."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd

from bayesreg.design.columns import quoted
from bayesreg.engines import NUTS, Exact
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError
from bayesreg.families import Bernoulli, Gaussian
from bayesreg.posterior import Pointwise, sum_error
from bayesreg.priors import Flat, GroupedRidge, Horseshoe, Lasso, Prior, Ridge
from bayesreg.results.agreement import Crosscheck
from bayesreg.results.alignment import is_discrete
from bayesreg.results.criteria import plug_in_terms
from bayesreg.results.fit import Fit
from bayesreg.results.held_out import HeldOut, can_simulate, family_of
from bayesreg.results.inputs import rows_at_hand, some_rows
from bayesreg.results.verdicts import is_decisive

if TYPE_CHECKING:
    from bayesreg.design.summaries.design import StreamedDesign

SHRINK, WHICH, PREDICT = "How much to shrink?", "Which model?", "How well will it predict?"
_MOST_CELLS = 5_000_000
_NO_PREDICTORS = "the model with no predictors"


class Answer(NamedTuple):
    question: str
    short: str
    full: str


def rounded(value: float) -> str:
    """Three significant digits, as a sentence would have them."""
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return text.replace("inf", "∞").replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def model_of(fit: Fit) -> str:
    if fit.prior is None:
        return "your own PyMC model"
    return re.sub(
        r"(?<==)\d+\.\d{7,}", lambda it: f"{float(it[0]):.4g}", f"{fit.prior!r}, {fit.family!r}"
    )


def subject_of(fit: Fit) -> str:
    return " ".join((fit.design.formula or fit.design.response.name).split())


def setting_of(fit: Fit) -> str:
    """The data and the model, in one line."""
    design = fit.design
    dropped = f" ({design.n_dropped:,} dropped)" * bool(design.n_dropped)
    text = f"{counted(design.n, 'row')}{dropped} and {counted(design.p, 'column')}; {model_of(fit)}"
    if levels := design.response.levels:
        text += f"; {quoted(levels[1:])} counts as 1"
    return text


def engine_of(fit: Fit) -> str:
    if not isinstance(fit.engine, NUTS):
        return "exact posterior"
    return f"NUTS, {counted(fit.engine.chains, 'chain')} of {fit.engine.draws:,}, seed {fit.seed}"


def circumstances(result: Fit | Crosscheck) -> str:
    """The data, the model and the engine."""
    fit = result if isinstance(result, Fit) else result.sampled
    text = f"{setting_of(fit)}; {engine_of(fit)}."
    if isinstance(result, Crosscheck) and fit.prior is None:
        text += f" It is held against {model_of(result.fit)}, which the findings describe."
    return text


@dataclass(frozen=True, eq=False)
class Findings:
    """What the summary in the terminal and the report both say about a fit."""

    fit: Fit
    prob: float = 0.95

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self.fit.summary(self.prob)

    @property
    def coefficients(self) -> pd.DataFrame:
        names = self.fit.design.coef_names
        return self.summary.iloc[: len(names) * (tuple(self.summary.index[: len(names)]) == names)]

    @property
    def scales(self) -> pd.DataFrame:
        """The other parameters, without those that this model lacks."""
        scales = self.summary.iloc[len(self.coefficients) :].dropna(how="all")
        return scales.rename(index=lambda name: name.removesuffix(" (parameter)"))

    @cached_property
    def strength(self) -> pd.Series:
        """Each weight's distance from 0 in half-widths of its interval, the strongest first."""
        weights = self.coefficients.iloc[int(self.fit.design.intercept) :]
        width = weights["upper"] - weights["lower"]
        distance = ((weights["upper"] + weights["lower"]).abs() / width).fillna(0.0)
        return distance.sort_values(ascending=False, kind="stable")

    @cached_property
    def criteria(self) -> pd.DataFrame:
        return self.fit.criteria()

    @cached_property
    def exact(self) -> ExactPosterior | None:
        return self.fit.posterior.exact

    @property
    def ridge(self) -> ExactPosterior | None:
        """The exact posterior, if it has a λ."""
        return self.exact if self.exact and self.exact.model.ridge else None

    @property
    def df(self) -> float:
        """The effective parameters of the mean, at the estimate on which AIC stands."""
        return self.exact.closed_form.df if self.exact else self.fit.plug_in.df

    @cached_property
    def spreads(self) -> pd.Series:
        """By term, the SD of the column that the reported weight multiplies."""
        design = self.fit.design
        if design.to_coef is None:
            values = np.sqrt(design.moments.squares / design.moments.total_weight)
        else:
            from scipy import sparse
            from scipy.sparse.linalg import splu

            basis = rows_at_hand(self.fit).basis
            rows = sparse.csr_array(basis[some_rows(basis.shape[0], _MOST_CELLS // design.p)])
            rows = np.column_stack([np.ones(rows.shape[0]), rows.toarray()])
            values = splu(sparse.csc_array(design.to_coef)).solve(rows.T, "T")[1:].std(axis=1)
        return pd.Series(values, design.features)

    @cached_property
    def held_out(self) -> HeldOut:
        return self.fit.held_out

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
        if not (design.penalized & ~design.scaling.constant).any():
            return "Nothing to shrink", "No column is penalised, so there is no λ."
        if isinstance(prior, Flat):
            return "Not at all", "The prior is flat. A Ridge prior would let the data choose."
        if isinstance(prior, Ridge) and "penalty" in scales.index:
            return self._ridge_shrinkage()
        df = self.df
        short = f"Keep {rounded(df)} of {len(design.coef_names):,} parameters"
        if isinstance(prior, Lasso):
            kept = round(df) - design.intercept
            text = f"The lasso's point estimate leaves {kept:,} of {counted(design.p, 'weight')} "
            text += "nonzero. Posterior means are shrunk, but never to 0."
            if "sigma_w" in scales.index:
                text += f" The weights' SD σw is {self._estimate('sigma_w')}."
            return short, text
        if isinstance(prior, Horseshoe):
            return short, (
                "The horseshoe shrinks weak weights hard and strong ones hardly at all. Its global "
                f"scale τ is {self._estimate('tau')}."
            )
        groups = scales["median"].filter(regex=r"^sigma_w\[").sort_values(ascending=False)
        if not isinstance(prior, GroupedRidge) or groups.empty:
            return "Nothing to shrink", "The unpenalised columns explain all the others."
        named = [f"{rounded(sd)} for {quoted([name[8:-1]])}" for name, sd in groups.items()]
        span = named[0] if len(named) == 1 else f"largest at {named[0]} and least at {named[-1]}"
        return short, f"Each group has its own σw, and a smaller one shrinks more. It is {span}."

    def _ridge_shrinkage(self) -> tuple[str, str]:
        scales, count = self.scales, len(self.fit.design.coef_names)
        penalty, df = (rounded(scales.loc[name, "median"]) for name in ("penalty", "df"))
        learned = scales.loc["penalty", "upper"] > scales.loc["penalty", "lower"] * (1 + 1e-9)
        opening = "The data put" if learned else "The prior fixes"
        kept = f"leaves {df} effective parameters out of {count:,}."
        if "sigma_ratio" not in scales.index:
            text = f"{opening} the penalty 1/σw² at {self._estimate('penalty')}, which {kept}"
            return f"Penalty {'≈' if learned else '='} {penalty}", text
        sign, ratio = "≈" if learned else "=", rounded(scales.loc["sigma_ratio", "median"])
        return f"λ {sign} {ratio}, penalty {penalty}", (
            f"{opening} λ = σε/σw at {self._estimate('sigma_ratio')}. The penalty is λ², and {kept}"
        )

    def _choice(self) -> tuple[str, str]:
        if not self.fit.design.p:
            return "No predictors", "Add some to the formula, and compare the two fits."
        by, leads = self._leads()
        short, clauses = "Compare it with others", []
        for rival, (lead, error) in leads.items():
            relation = "better than" if lead > 0 else "worse than"
            if not is_decisive(lead, error):
                relation = f"perhaps {relation}" if is_decisive(lead, 0) else "about as well as"
            clauses.append(f"{relation} {rival} ({lead:+z,.1f} ± {error:,.1f})".replace("-", "−"))
        if _NO_PREDICTORS in leads:
            lead, error = leads[_NO_PREDICTORS]
            helps = lead > 0 and is_decisive(lead, error)
            short = "The predictors help" if helps else "No clear gain from predictors"
        losses = {rival: it[0] for rival, it in leads.items() if it[0] < 0 and is_decisive(*it)}
        if losses:
            short = f"Prefer {min(losses, key=losses.__getitem__)}"
        listed = " and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))
        sentences = [f"By {by}, in elpd, it predicts {listed}."] * bool(clauses)
        if len(self.strength):
            clear = self.strength.index[self.strength > 1]
            sentences.append(
                f"The {self.interval} excludes 0 for {quoted(clear, 5)}."
                if len(clear)
                else f"No weight's {self.interval} excludes 0."
            )
        return short, " ".join(sentences) or "One fit cannot say. Use compare on several."

    def _leads(self) -> tuple[str, dict[str, tuple[float, float]]]:
        """The criterion, and the fit's lead over each quick rival, with its paired error."""
        fit, design = self.fit, self.fit.design
        if design.streamed or not (can_simulate(fit) or (design.y % 1).any()):
            return "LOO", {}

        def gaussian(prior: Prior, *, empty: bool = False) -> Callable[[], Pointwise]:
            noise = fit.family if isinstance(fit.family, Gaussian) else Gaussian()
            return lambda: ExactPosterior(
                design.select([]) if empty else design, prior, noise, Exact(), 0
            ).pointwise("loo")

        def without_predictors() -> Pointwise:
            from bayesreg.workflow.modes import penalized_estimate

            estimate = penalized_estimate(design.select([]), Flat(), family_of(fit))
            return plug_in_terms(estimate.plug_in, "aic")

        rivals: dict[str, Callable[[], Pointwise]] = {}
        if discrete := is_discrete(fit):
            rivals = {_NO_PREDICTORS: without_predictors} if family_of(fit) else {}
        elif self.ridge is not None:
            rivals = {
                _NO_PREDICTORS: gaussian(Flat(), empty=True),
                "least squares": gaussian(Flat()),
            }
        else:
            rivals = {
                _NO_PREDICTORS: gaussian(Flat(), empty=True),
                "Gaussian ridge": gaussian(Ridge()),
            }
        own, leads = fit.criterion("aic" if discrete else "loo").elpd, {}
        for name, terms in rivals.items():
            # Such as least squares with more columns than rows: a rival without a posterior.
            with suppress(InputError):
                if np.isfinite(difference := own - terms().elpd).all():
                    leads[name] = float(difference.sum()), float(sum_error(difference))
        return "AIC" if discrete else "LOO", leads

    def _accuracy(self) -> tuple[str, str]:
        fit, loo = self.fit, self.criteria.loc["loo"]
        score = f"LOO's elpd is {loo['elpd']:,.1f} ± {loo['se']:,.1f}.".replace("-", "−")
        if not np.isfinite(loo["elpd"]):
            return "Cannot be told", loo["note"] or "LOO is undefined on these rows."
        if isinstance(family_of(fit), Bernoulli):
            right = np.mean(fit.criterion("loo").elpd > np.log(0.5))
            commoner = max(fit.design.y.mean(), 1 - fit.design.y.mean())
            return f"{right:.0%} of outcomes right", (
                f"With each row left out in turn, the likelier outcome is right {right:.0%} of the "
                f"time. Always guessing the commoner one gets {commoner:.0%}. {score}"
            )
        rows = self.held_out
        if len(rows.y) < 2:
            return f"elpd {rounded(loo['elpd'] / fit.design.n)} a row", score
        error, spread = np.sqrt(np.mean((rows.y - rows.mean) ** 2)), rows.y.std()
        covered = np.mean(np.abs(rows.pit - 0.5) <= self.prob / 2)
        which = "With each row left out in turn"
        if fit.design.streamed:
            which, sample = f"By GCV on a sample of {len(rows.y):,} rows", rows_at_hand(fit)
            if self.exact and sample.weights is None and sample.offset is None:
                root, which = cast("StreamedDesign", fit.design).qr, "By GCV"
                error, spread = self.exact.closed_form.gcv**0.5, root.lengths[-1] / root.weight**0.5
        elif len(rows.y) < fit.design.n:
            which = f"With each of {len(rows.y):,} rows left out in turn"
        share = f" (R² {1 - (error / spread) ** 2:z.2f})".replace("-", "−") if spread else ""
        if rows.optimistic:
            return f"Typical error above {rounded(error)}", (
                f"{score} The root mean squared error is above {rounded(error)}: that figure comes "
                "from draws that the rows sway too much. cross_validate measures it by refitting."
            )
        return f"Typical error {rounded(error)}", (
            f"{which}, the root mean squared error is {rounded(error)}, where "
            f"{fit.design.response.name} has SD {rounded(spread)}{share}, and {covered:.0%} of "
            f"values fall in their {self.interval}. {score}"
        )
