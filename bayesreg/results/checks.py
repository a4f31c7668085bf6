"""Whether the model suits the data: each check's thresholds, and its message with a remedy.

A check fails if its departure is both beyond chance and large enough to matter.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.design.columns import is_numeric, quoted, show
from bayesreg.design.expressions import as_factor, quote
from bayesreg.errors import InputError
from bayesreg.families import Binomial, Gaussian, Poisson
from bayesreg.priors import Ridge
from bayesreg.results import residual_tests as tests
from bayesreg.results.held_out import can_simulate
from bayesreg.results.inputs import column_at
from bayesreg.results.residual_tests import LEVEL, Residuals
from bayesreg.results.uses import functions_of

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

_FEWEST_ROWS = 12


class _Test(NamedTuple):
    """`p_value` allows for the other tests of the check, and `message` words a failure."""

    p_value: float
    matters: bool
    message: str


# A check's tests, in the order in which failures are reported, or why it does not apply.
type _Tests = list[_Test] | str


def run_checks(fit: Fit) -> pd.DataFrame:
    residuals, rows = _residuals(fit), {}
    for name, (check, passed) in _CHECKS.items():
        found = residuals if isinstance(residuals, str) else check(residuals)
        if isinstance(found, str):
            rows[name] = True, np.nan, f"Not checked: {found}."
        elif failures := [it for it in found if it.p_value < LEVEL and it.matters]:
            rows[name] = False, failures[0].p_value, failures[0].message
        else:
            least = min([1.0, *(it.p_value for it in found)])
            rows[name] = True, least, passed if least >= LEVEL else "Too small to matter."
    return checks_table([name, *row] for name, row in rows.items())


def checks_table(rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    cells = [(str(name), bool(passed), float(p), str(text)) for name, passed, p, text in rows]
    return pd.DataFrame(cells, columns=["check", "passed", "p_value", "message"]).set_index("check")


def _residuals(fit: Fit) -> Residuals | str:
    if not can_simulate(fit):
        return "the likelihood is in the model file, so load the fit with model="
    if fit.design.size:
        return "the counts are fractions"
    try:
        pit = fit.held_out.pit
    except InputError:
        return "the likelihood cannot be simulated"
    enough = len(pit) >= _FEWEST_ROWS and np.ptp(pit)
    return Residuals(fit) if enough else "there are too few residuals"


def _either(*remedies: str) -> str:
    return "Try " + ", or ".join(filter(None, remedies)) + "."


def _log_formula(at: Residuals) -> str:
    """The formula with a log response, if that can be taken."""
    response = at.design.response
    if response.transform != "identity" or at.binary or not (at.family and at.family.has_noise):
        return ""
    least = response.original.min()
    return "" if least < 0 else f"{'log' if least > 0 else 'log1p'}({response.source}) ~ ..."


def _free_term(at: Residuals, name: str) -> str:
    """The term that lets something vary freely with a column."""
    if (x := at.columns[name]).dtype.kind != "f":
        function = max(functions_of(at.design, name) & {"C", "lower"}, default="")
        bare = not (function or is_numeric(column_at(at.design, name).dtype))
        return quote(name) if bare else f"{function or 'C'}({quote(name)})"
    dated = column_at(at.design, name).dtype.kind in "mM"
    number = f"days({quote(name)})" if dated else quote(name)
    return f"s({number})" if ((x.min() < x) & (x < x.max())).any() else number


def _variance(at: Residuals) -> _Tests:
    if at.fit.posterior.discrete:
        return "the family sets the variance, so see dispersion"
    if at.binary:
        return "the response is 0 or 1, so see tails"
    rows, log_formula, noise = at.rows, _log_formula(at), "a model of your own with varying noise"
    spreads = {name: tests.spread(rows.z, x) for name, x in at.columns.items()}
    names = sorted(spreads, key=lambda it: (max(spreads[it].p_value, 1e-12), -spreads[it].ratio))
    if at.family and not at.family.has_noise:
        noise = f'log({at.design.response.source}) ~ ... with noise="~ ."'
    elif at.family and names:
        noise = f'noise="~ {_free_term(at, names[0])}"'
    elif at.family and at.design.groups:
        noise = f'noise="~ (1 | {at.design.groups[0].group})"'

    def test(subject: str, spread: tests.Spread, count: int) -> _Test:
        grows = rows.fitted[spread.widest].mean() > rows.fitted.mean()
        message = (
            f"The noise varies with {subject}: its SD differs {spread.ratio:.1f}-fold, and where "
            f"it is largest the 95% intervals hold {rows.covered()[spread.widest].mean():.0%} of "
            "values. Do not trust the prediction intervals or the posterior's. "
            + _either(log_formula if grows else "", noise)
        )
        return _Test(spread.p_value * count, spread.ratio > 1.5, message)

    found = [test(show(name), spreads[name], 2 * len(names)) for name in names]
    if at.predictions is not None:
        found.insert(0, test("the prediction", tests.spread(rows.z, at.predictions), 2))
    return found


def _curvature(at: Residuals) -> _Tests:
    def test(subject: str, x: np.ndarray, count: float, remedy: str) -> tuple[float, _Test]:
        p_value, share = tests.bend(at.rows.z, x, at.df_share)
        message = (
            f"The residuals bend with {subject}: a curve explains {share:.0%} of their variance. "
            f"Do not trust a single slope, or predictions near the ends. {remedy}"
        )
        return share, _Test(p_value * count, share > 0.02, message)

    def remedy(name: str) -> str:
        for term in at.design.smooths:
            for text, knots in zip(term.inputs, term.knots, strict=True):
                if name in as_factor(text).columns:
                    return f"Try k={2 * len(knots)} in {term.name}."
        place = f"place of {quote(name)}" if name in at.design.terms else "the formula"
        return f"Try {_free_term(at, name)} in {place if at.design.formula else 'a formula'}."

    numbers = {name: x for name, x in at.columns.items() if x.dtype.kind == "f"}
    found = [test(show(name), x, 1.5 * len(numbers), remedy(name)) for name, x in numbers.items()]
    found.sort(key=lambda it: -it[0])
    if at.predictions is not None:
        others = _either("an interaction such as a * b", "s(...) terms", _log_formula(at))
        found.append(test("the prediction", at.predictions, 3, others))
    return [it for _, it in found]


def _tails(at: Residuals) -> _Tests:
    if at.fit.posterior.discrete:
        return "for a discrete response, see dispersion"
    skewness, p_skewed, kurtosis, p_heavy = tests.l_moments(at.rows.z)
    side, log_formula = ("right", _log_formula(at)) if skewness > 0 else ("left", "")
    unweighted = at.design.weights is None
    robust = "family=StudentT(nu=priors.LogNormal(1, 1))"
    robust = 'family="student"' if isinstance(at.family, Gaussian) else robust
    family = 'family="gamma"' if log_formula.startswith("log(") and unweighted else robust
    transform, doubted = log_formula or "a transform of the response", "σε or the"
    if at.family and not at.family.has_noise:
        logged = f"log({at.design.response.source}) ~ ... with family="
        transform, family, robust, doubted = "", f'{logged}"gaussian"', f'{logged}"student"', "the"
    binary = (
        "The response is 0 or 1 in every row, so its noise is not normal. Do not trust the "
        f'prediction intervals. Try family="bernoulli"{"" if unweighted else " without weights"}.'
    )
    skewed = (
        f"The residuals are skewed to the {side} (L-skewness {skewness:.2f}). Do not trust either "
        f"end of a prediction interval. {_either(transform, family)}"
    )
    heavy = (
        f"The residuals have heavy tails (L-kurtosis {kurtosis:.2f}, against the normal's "
        f"0.12). Do not trust {doubted} prediction intervals. {_either(robust)}"
    )
    return [
        _Test(float(not at.binary), True, binary),
        _Test(2 * p_skewed, abs(skewness) > max(0.07, kurtosis - 0.12), skewed),
        _Test(2 * p_heavy, kurtosis > 0.17, heavy),
    ]


def _dispersion(at: Residuals) -> _Tests:
    if not at.fit.posterior.discrete or (at.binary and isinstance(at.family, Binomial)):
        return "it applies to counts"
    rows, n = at.rows, len(at.rows.y)
    ratio, df = np.mean(rows.z**2), n * at.df_share
    zeros, expected = np.mean(rows.y == 0), rows.zero.mean()
    excess = n * (zeros - expected) / np.sqrt(rows.zero @ (1 - rows.zero) + 1)
    negbin = 'family="negbin"' if isinstance(at.family, Poisson) else ""
    apart = f"I({at.design.response.factor.source} > 0) ~ ... for the zeros alone"
    overdispersed = (
        "The counts vary more than the family allows (overdispersion): the 95% intervals hold "
        f"{rows.covered().mean():.0%} of them. Do not trust the posterior's intervals, which are "
        f"too narrow. {_either(negbin or 'a group term with a level for each row')}"
    )
    inflated = (
        f"{zeros:.0%} of the counts are 0, where the model expects {expected:.0%}. Do not trust "
        f"the prediction intervals. {_either(negbin, apart, 'a zero-inflated model of your own')}"
    )
    return [
        _Test(2 * special.chdtrc(df, df * ratio), ratio > 1.25, overdispersed),
        _Test(2 * special.ndtr(-excess), zeros - expected > 0.03, inflated),
    ]


def _reversals(values: np.ndarray) -> float:
    """The share of steps that go against the others: 0 if sorted, and 0.5 if shuffled or level."""
    signs = np.sign(steps := np.diff(values))[np.abs(steps) > 1e-9 * np.abs(values).max()]
    return float(1 - abs(signs.mean())) / 2 if len(signs) else 0.5


def _dependence(at: Residuals) -> _Tests:
    if (np.diff(at.design.positions) == 0).any():
        return "counts= makes copies of rows"
    rows, categories, found = at.rows, at.unused_categories(), []
    for name, (p_value, icc) in sorted(categories.items(), key=lambda it: -it[1][1]):
        # Clusters must hold any groups whole.
        cluster = "" if at.design.groups else f"cluster={show(name)} for an effect"
        remedy = _either(f"adding (1 | {quote(name)})", cluster)
        message = (
            f"Rows with the same {show(name)} err together (correlation {icc:.2f}). Do not trust "
            f"the intervals, or LOO for a new group. {remedy}"
        )
        found.append(_Test(2 * len(categories) * p_value, icc > 0.05, message))
    # Sorting by the response makes neighbours alike under any model. A trend sorts the fit too.
    by_response = _reversals(rows.y) <= 0.05 and _reversals(rows.fitted) > 0.2
    adjacent = np.diff(rows.positions) == 1
    if at.fit.design.streamed or by_response or adjacent.sum() < _FEWEST_ROWS:
        return found or "the rows have no order or category to check"
    lag = tests.correlation(rows.z[1:][adjacent], rows.z[:-1][adjacent])
    p_value = special.ndtr(-lag * np.sqrt(adjacent.sum() * at.df_share))
    message = (
        f"Neighbouring rows err together (correlation {lag:.2f}). Do not trust the intervals "
        "or LOO, which take them as independent. Try terms for what orders the rows, such as "
        "s(time), a season, the previous response or (1 | group)."
    )
    return [*found, _Test(2 * p_value if found else p_value, lag > 0.15, message)]


def _influence(at: Residuals) -> _Tests:
    """Outliers by Bonferroni's rule, with each row's share of the level set by its leverage."""
    rows, whole = at.fit.held_out, at.design.whole_table
    leverage = np.nan_to_num(rows.leverage).clip(1e-300)
    p_values = 2 * np.minimum(rows.pit, 1 - rows.pit) * leverage.sum() / leverage
    far = np.flatnonzero(p_values < LEVEL)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = np.abs(rows.y[far] - rows.mean[far]) / rows.sd[far] * np.sqrt(leverage[far])
    strong = far[np.argsort(-shifts)][: np.count_nonzero(shifts > 1)]
    labels, one = quoted(at.design.index[rows.positions[strong]], 3), len(strong) == 1
    robust = {Gaussian: 'family="student"', Poisson: 'family="negbin"'}.get(type(at.family), "")
    message = (
        f"{f'Row {labels} lies' if one else f'Rows {labels} lie'} far from what the others "
        f"predict, and {'moves' if one else 'move'} the fit by more than its standard error. Do "
        f"not trust the coefficients until you have checked {'it' if one else 'them'}. "
        + _either(robust, "a fit without such rows")
    )
    if whole is not None and whole.index.equals(pd.RangeIndex(len(whole))):
        message += " The first row of data is row 0."
    return [_Test(p_values.min(), len(strong) > 0, message)]


def _prior(at: Residuals) -> _Tests:
    design = at.fit.design
    if not isinstance(at.fit.prior, Ridge) or np.count_nonzero(design.shrinkable) < 10:
        return "it applies to a Ridge prior on ten columns or more"
    if (whitened := tests.whitened(at.fit.posterior)) is None:
        return "there are too many columns"
    positions, columns, target = whitened
    p_value, share, picks = tests.few_large(columns, target)
    names = quoted(design.features[j] for j in positions[picks])
    message = (
        f"A few columns stand out among many idle ones: {names}. One Gaussian prior shrinks those "
        "too much and the rest too little, so do not trust the posterior's coefficients. "
        "Try prior=priors.Horseshoe()."
    )
    return [_Test(p_value, share * len(target) > 0.05 * design.n, message)]


_CHECKS = {
    "variance": (_variance, "No sign of unequal variance."),
    "curvature": (_curvature, "No sign of a missing curve."),
    "tails": (_tails, "No sign of heavy or skewed tails."),
    "dispersion": (_dispersion, "No sign of overdispersion or excess zeros."),
    "dependence": (_dependence, "No sign that rows err together."),
    "influence": (_influence, "No outlier sways the fit."),
    "prior": (_prior, "No sign of a few large coefficients among many idle ones."),
}
