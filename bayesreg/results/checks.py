"""Whether the model suits the data, from each row's residual when it is left out.

A check fails if its departure is both beyond chance and large enough to matter.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.columns import is_numeric, quoted, show
from bayesreg.design.design import Design
from bayesreg.design.expressions import quote
from bayesreg.errors import InputError
from bayesreg.families import Binomial, Gaussian, Poisson
from bayesreg.priors import Ridge
from bayesreg.results import inputs
from bayesreg.results import residual_tests as tests
from bayesreg.results.held_out import HeldOut, can_simulate, family_of

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

# The level of each check. Together they raise a false alarm in under 5% of fits.
LEVEL = 0.005
_FEWEST_ROWS, _RUN, _MOST_COLUMNS = 12, 5, 30
_PREDICTION = "the prediction"


class Finding(NamedTuple):
    """One test. `p_value` allows for the others of its check, and `message` words a failure."""

    p_value: float
    matters: bool
    message: Callable[[], str]


type Findings = list[Finding] | str


def checks(fit: "Fit") -> pd.DataFrame:
    """See `Fit.checks`."""
    residuals, rows, obstacle = _Residuals(fit), {}, ""
    try:
        if not can_simulate(fit):
            obstacle = "the likelihood is in the model file, so load the fit with model="
        elif len(fit.held_out.y) < _FEWEST_ROWS or not np.ptp(fit.held_out.pit):
            obstacle = "there are too few residuals"
    except InputError:
        obstacle = "the likelihood cannot be simulated"
    for name, (check, passed) in _CHECKS.items():
        found = obstacle or check(residuals)
        if isinstance(found, str):
            rows[name] = True, np.nan, f"Not checked: {found}."
        elif failures := [it for it in found if it.p_value < LEVEL and it.matters]:
            rows[name] = False, float(failures[0].p_value), failures[0].message()
        else:
            least = min([1.0, *(it.p_value for it in found)])
            rows[name] = True, least, passed if least >= LEVEL else "Too small to matter."
    return checks_table([name, *row] for name, row in rows.items())


def checks_table(rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    cells = [(str(name), bool(passed), float(p), str(text)) for name, passed, p, text in rows]
    return pd.DataFrame(cells, columns=["check", "passed", "p_value", "message"]).set_index("check")


@dataclass(frozen=True, eq=False)
class _Residuals:
    """Those of all the rows, or of short runs of them, with the columns that they are held to."""

    fit: "Fit"

    @cached_property
    def design(self) -> Design:
        return inputs.rows_at_hand(self.fit)

    @cached_property
    def rows(self) -> HeldOut:
        rows = self.fit.held_out
        # Enough to see any departure that matters, and few enough to cost less than the fit.
        if len(rows.y) <= (most := min(max(len(rows.y) // 20, 2000), 5000)):
            return rows
        starts = inputs.some_rows(len(rows.y) // _RUN, most // _RUN) * _RUN
        return rows[(starts[:, None] + np.arange(_RUN)).ravel()]

    @cached_property
    def z(self) -> np.ndarray:
        return self.rows.z

    @cached_property
    def slack(self) -> float:
        """No sum of the z has more than 1/slack times the variance that independence gives."""
        return max(1 - float(np.nan_to_num(self.rows.leverage).mean()), 0.05)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The model's inputs as floats, or categories as integer codes.

        Of many, it takes those that go most with the predictions.
        """
        design, positions = self.design, self.rows.positions
        names = inputs.input_names(design)
        if len(names) > _MOST_COLUMNS:
            centred = self.rows.fitted - self.rows.fitted.mean()
            strengths = design.scaling.transposed_product(design.basis[positions], centred[:, None])
            order = np.argsort(-np.abs(strengths[:, 0]))[:_MOST_COLUMNS]
            known = set(names)
            read = [name for term in design.smooths for name in term.columns]
            read += [design.features[j] for j in order if design.features[j] in known]
            names = [*dict.fromkeys([*read, *names])][:_MOST_COLUMNS]
        found = {}
        for name in names:
            values = inputs.column_at(design, name)
            if is_numeric(values.dtype) and not inputs.is_coded(design, name):
                found[name] = values.to_numpy(float)[positions]
            elif values.dtype.kind not in "mM":
                found[name] = pd.factorize(values.iloc[positions])[0]
        return found

    @cached_property
    def predictions(self) -> np.ndarray | None:
        """The fitted or the left-out means, if either is nearly free of the rows' own noise."""
        for mean in (self.rows.fitted, self.rows.mean):
            mean = mean * self.design.rows.variances[self.rows.positions] if self.trials else mean
            span = np.ptp(mean)
            if span <= 1e-9 * np.abs(mean).max():
                return None
            if len(mean) * tests.correlation(mean, self.z) ** 4 < 0.3:
                return np.round((mean - mean.min()) / span, 9)
        return None

    @property
    def trials(self) -> bool:
        return self.design.response.trials is not None

    @property
    def binary(self) -> bool:
        return not self.trials and bool(np.isin(self.rows.y, (0, 1)).all())

    @property
    def log_advice(self) -> str:
        """The formula with a log response, if that can be taken."""
        response, family = self.design.response, family_of(self.fit)
        plain = response.transform == "identity" and family is not None and family.has_noise
        if not plain or response.original.min() < 0:
            return ""
        return f"{'log' if response.original.min() > 0 else 'log1p'}({response.source}) ~ ..."


def _either(*remedies: str) -> str:
    return "Try " + ", or ".join(filter(None, remedies)) + "."


def _variance(at: _Residuals) -> Findings:
    if at.fit.posterior.discrete:
        return "the family sets the variance, so see dispersion"
    found = {
        name: tests.spread(at.z, tests.bins_of(x), ordered=True)
        if x.dtype.kind == "f"
        else tests.spread(at.z, x, ordered=False)
        for name, x in at.columns.items()
    }
    names = sorted(found, key=lambda name: (max(found[name].p_value, 1e-12), -found[name].ratio))
    overall = None
    if at.predictions is not None:
        overall = tests.spread(at.z, tests.bins_of(at.predictions), ordered=True)

    def finding(name: str, spread: tests.Spread, count: int) -> Finding:
        def message() -> str:
            covered = np.mean(np.abs(at.rows.pit[spread.widest] - 0.5) <= 0.475)
            grows = at.rows.fitted[spread.widest].mean() > at.rows.fitted.mean()
            family, noise = family_of(at.fit), "a model of your own with varying noise"
            if family is not None and family.has_noise and names:
                noise = f'noise="~ {_curved(at, names[0])}"'
            elif family is not None and not family.has_noise:
                noise = f'log({at.design.response.source}) ~ ... with noise="~ ."'
            return (
                f"The noise varies with {name}: its SD differs {spread.ratio:.1f}-fold, and where "
                f"it is largest the 95% intervals hold {covered:.0%} of values. Do not trust the "
                "prediction intervals or the posterior's. "
                + _either(at.log_advice if grows else "", noise)
            )

        return Finding(spread.p_value * count, spread.ratio > 1.5, message)

    by_column = [finding(show(name), found[name], 2 * len(found)) for name in names]
    return [finding(_PREDICTION, overall, 2), *by_column] if overall else by_column


def _curved(at: _Residuals, name: str) -> str:
    """The term that lets something vary freely with a column."""
    x = at.columns[name]
    if x.dtype.kind != "f":
        return f"C({quote(name)})" if inputs.is_coded(at.design, name) else quote(name)
    return f"s({quote(name)})" if len(np.unique(x)) > 2 else quote(name)


def _curvature(at: _Residuals) -> Findings:
    numbers = {name: x for name, x in at.columns.items() if x.dtype.kind == "f"}
    found = {name: tests.bend(at.z, x, at.slack) for name, x in numbers.items()}

    def finding(name: str | None, p_value: float, share: float) -> Finding:
        def message() -> str:
            if name is None:
                remedy = _either("an interaction such as a * b", "s(...) terms", at.log_advice)
            elif own := [it for it in at.design.smooths if name in it.columns]:
                remedy = f"Try k={2 * len(own[0].knots[0])} in {own[0].name}."
            else:
                place = f"place of {quote(name)}" if name in at.design.terms else "the formula"
                remedy = (
                    f"Try {_curved(at, name)} in {place if at.design.formula else 'a formula'}."
                )
            return (
                f"The residuals bend with {_PREDICTION if name is None else show(name)}: a curve "
                f"explains {share:.0%} of their variance. Do not trust a single slope, or "
                f"predictions near the ends. {remedy}"
            )

        return Finding(p_value, share > 0.02, message)

    names = sorted(found, key=lambda name: -found[name][1])
    findings = [finding(it, found[it][0] * 1.5 * len(found), found[it][1]) for it in names]
    if at.predictions is not None:
        p_value, share = tests.bend(at.z, at.predictions, at.slack)
        findings.append(finding(None, 3 * p_value, share))
    return findings


def _tails(at: _Residuals) -> Findings:
    if at.fit.posterior.discrete:
        return "for a discrete response, see dispersion"
    skewness, p_skew, kurtosis, p_heavy = tests.l_moments(at.z)
    family, right = family_of(at.fit), bool(skewness > 0)
    robust = 'family="student"'
    if not isinstance(family, Gaussian):
        robust = "family=StudentT(nu=priors.LogNormal(1, 1))"

    def skewed() -> str:
        gamma = 'family="gamma"' * (right and at.log_advice.startswith("log("))
        return (
            f"The residuals are skewed to the {'right' if right else 'left'} (L-skewness "
            f"{skewness:.2f}). Do not trust either end of a prediction interval. "
            + _either(at.log_advice * right or "a transform of the response", gamma or robust)
        )

    def heavy() -> str:
        return (
            f"The residuals have heavy tails (L-kurtosis {kurtosis:.2f}, against the normal's "
            f"0.12). Do not trust σε or the prediction intervals. {_either(robust)}"
        )

    def two_values() -> str:
        return (
            "The response is 0 or 1 in every row, so its noise is not normal. Do not trust the "
            'prediction intervals. Try family="bernoulli".'
        )

    return [
        Finding(float(not at.binary), True, two_values),
        Finding(2 * p_skew, abs(skewness) > max(0.07, kurtosis - 0.12), skewed),
        Finding(2 * p_heavy, kurtosis > 0.17, heavy),
    ]


def _dispersion(at: _Residuals) -> Findings:
    family, rows = family_of(at.fit), at.rows
    if not at.fit.posterior.discrete or (at.binary and isinstance(family, Binomial)):
        return "it applies to counts"
    n, ratio = len(at.z), np.mean(at.z**2)
    # Residuals that share a fit count as fewer.
    count, zeros = n * at.slack, np.sum(rows.y == 0)
    excess = (zeros - rows.zero.sum()) / np.sqrt(rows.zero @ (1 - rows.zero) + 1)
    wider = "a group term with a level for each row"
    if isinstance(family, Poisson):
        wider = 'family="negbin"'

    def spread() -> str:
        covered = np.mean(np.abs(rows.pit - 0.5) <= 0.475)
        return (
            f"The counts vary more than the family allows (overdispersion): the 95% intervals "
            f"hold {covered:.0%} of them. Do not trust the posterior's intervals, which are too "
            f"narrow. {_either(wider)}"
        )

    def too_many_zeros() -> str:
        apart = f"I({at.design.response.factor.source} > 0) ~ ... for the zeros alone"
        return (
            f"{zeros / n:.0%} of the counts are 0, where the model expects {rows.zero.mean():.0%}. "
            "Do not trust the prediction intervals. "
            + _either(
                wider * isinstance(family, Poisson), apart, "a zero-inflated model of your own"
            )
        )

    return [
        Finding(2 * special.chdtrc(count, count * ratio), ratio > 1.25, spread),
        Finding(2 * special.ndtr(-excess), zeros / n - rows.zero.mean() > 0.03, too_many_zeros),
    ]


def _dependence(at: _Residuals) -> Findings:
    design, rows, findings = at.design, at.rows, []
    if (np.diff(design.positions) == 0).any():
        return "counts= makes copies of rows"
    categories = _unused_categories(at)
    for name, (codes, z) in categories.items():
        p_value, icc = tests.anova(z, codes, at.slack)

        def alike(name: str = name, icc: float = icc) -> str:
            # Clusters must hold any groups whole.
            cluster = f"cluster={show(name)} for an effect" * (not design.groups)
            return (
                f"Rows with the same {show(name)} err together (correlation {icc:.2f}). Do not "
                "trust the intervals, or LOO for a new group. "
                + _either(f"adding (1 | {quote(name)})", cluster)
            )

        findings.append((-icc, Finding(2 * len(categories) * p_value, icc > 0.05, alike)))
    found = [finding for _, finding in sorted(findings, key=lambda it: it[0])]
    # Sorting by the response makes neighbours alike under any model.
    steps, adjacent = np.diff(rows.y), np.diff(rows.positions) == 1
    if at.fit.design.streamed or steps.min() * steps.max() >= 0 or adjacent.sum() < _FEWEST_ROWS:
        return found or "the rows have no order or category to check"
    lag = tests.correlation(at.z[1:][adjacent], at.z[:-1][adjacent])

    def serial() -> str:
        return (
            f"Neighbouring rows err together (correlation {lag:.2f}). Do not trust the intervals "
            "or LOO, which take them as independent. Try terms for what orders the rows, such as "
            "s(time), a season, the previous response or (1 | group)."
        )

    p_value = special.ndtr(-lag * np.sqrt(adjacent.sum() * at.slack))
    return [*found, Finding(p_value * (1 + bool(found)), lag > 0.15, serial)]


def _unused_categories(at: _Residuals) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Columns outside the model that may name groups of rows: their codes, and the residuals.

    A smooth trend in a whole number is taken out, since that is a measurement's and not a label's.
    """
    design, found = at.design, {}
    if design.whole_table is None or design.table is None:
        return {}
    whole = design.whole_table
    unused = ~whole.columns.isin(design.table.columns) & ~whole.columns.duplicated(keep=False)
    labels = [k for k in np.flatnonzero(unused) if whole.dtypes.iloc[k].kind != "f"]
    for k in labels[:_MOST_COLUMNS]:
        values = whole.iloc[design.positions[at.rows.positions], k]
        if values.isna().any() or not pd.api.types.is_hashable(values.iloc[0]):
            continue
        codes, levels = pd.factorize(values.astype(str) if values.dtype == object else values)
        if 5 <= len(levels) <= 0.75 * len(codes):
            z = at.z
            if is_numeric(values.dtype):
                basis = tests.spline_basis(values.to_numpy(float))[:, : 2 + len(levels) // 10]
                z = z - basis @ (z @ basis)
            found[str(values.name)] = codes, z
    return found


def _influence(at: _Residuals) -> Findings:
    """Outliers by Bonferroni's rule, with each row's share of the level set by its leverage."""
    rows = at.fit.held_out
    leverage = np.nan_to_num(rows.leverage).clip(1e-300)
    p_values = 2 * np.minimum(rows.pit, 1 - rows.pit) * leverage.sum() / leverage
    found = np.flatnonzero(p_values < LEVEL)
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = np.abs(rows.y - rows.mean)[found] / rows.sd[found] * np.sqrt(leverage[found])
    strong = found[np.argsort(-pulls)][: np.count_nonzero(pulls > 1)]

    def message() -> str:
        labels, one = at.design.index[rows.positions[strong]], len(strong) == 1
        family, whole = family_of(at.fit), at.design.whole_table
        counted = whole is not None and whole.index.equals(pd.RangeIndex(len(whole)))
        robust = {Gaussian: 'family="student"', Poisson: 'family="negbin"'}.get(type(family))
        return (
            f"{'Row' if one else 'Rows'} {quoted(labels, 3)} {'lies' if one else 'lie'} far from "
            f"what the others predict, and {'moves' if one else 'move'} the fit by more than its "
            f"standard error. Do not trust the coefficients until you have checked "
            f"{'it' if one else 'them'}. {_either(robust or '', 'a fit without such rows')}"
        ) + " The first row of data is row 0." * counted

    return [Finding(p_values.min(), len(strong) > 0, message)]


def _prior(at: _Residuals) -> Findings:
    design, posterior = at.fit.design, at.fit.posterior
    if not isinstance(at.fit.prior, Ridge) or np.count_nonzero(design.shrinkable) < 10:
        return "it applies to a Ridge prior on ten columns or more"
    if (whitened := _whitened(posterior)) is None:
        return "there are too many columns"
    positions, columns, target = whitened
    p_value, share, picks = tests.few_large(columns, target)

    def message() -> str:
        names = [design.features[j] for j in positions[picks]]
        return (
            f"A few columns stand out among many idle ones: {quoted(names)}. One Gaussian prior "
            "shrinks those too much and the rest too little, so do not trust the posterior's "
            "coefficients. Try prior=priors.Horseshoe()."
        )

    return [Finding(p_value, share * len(target) > 0.05 * design.n, message)]


def _whitened(posterior: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The shrunk columns' positions, and they and the response over the root of its covariance.

    That is the covariance under the prior, in the r directions that the columns span.
    """
    if (exact := posterior.exact) is not None:
        spectrum, design = exact.model.spectrum, exact.design
        if design.p * spectrum.r > 5e7:
            return None
        spread = np.sqrt(spectrum.s**2 + min(exact.closed_form.penalty, 1e200))
        columns = exact.decomposition.V.T * (spectrum.s / spread)[:, None]
        return np.arange(design.p), columns, spectrum.z / spread
    predictor = posterior.model.mean
    if predictor.n_dense > 2000:
        return None
    best, own = posterior.approximation, predictor.places[predictor.plain]
    sd = predictor.plain.sd(best.values).item()
    covariance = best.posteriors[0].covariance(np.arange(own.start, own.stop))[:, own]
    left, axes = np.linalg.eigh(covariance / sd**2)
    root, axes = np.sqrt(1 - left[left < 1 - 1e-9]), axes[:, left < 1 - 1e-9]
    return predictor.shrunk, (axes * root).T, best.mean[0, own] @ axes / root


_CHECKS: dict[str, tuple[Callable[[_Residuals], Findings], str]] = {
    "variance": (_variance, "No sign of unequal variance."),
    "curvature": (_curvature, "No sign of a missing curve."),
    "tails": (_tails, "No sign of heavy or skewed tails."),
    "dispersion": (_dispersion, "No sign of overdispersion or excess zeros."),
    "dependence": (_dependence, "No sign that rows err together."),
    "influence": (_influence, "No outlier sways the fit."),
    "prior": (_prior, "No sign of a few large coefficients among many idle ones."),
}
