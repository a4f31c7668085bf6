"""What a column does to the mean response, on average over the rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.design.columns import as_level, show
from bayesreg.design.design import Design
from bayesreg.design.expressions import Call, Node, as_factor, columns_of
from bayesreg.design.formulas import columns_in
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError, warn
from bayesreg.families import Binomial, Family
from bayesreg.results import inputs
from bayesreg.results.held_out import distributions, family_of, thinned
from bayesreg.results.side_by_side import POSTERIOR, UNDETERMINED, UNSHRUNK
from bayesreg.results.unshrunk import Unshrunk, population_coefficients, population_columns

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

SCALES = ("response", "link", "ratio")
_MOST_LINES = 200
# Rows over which each posterior draw is averaged. The posterior mean is averaged over all.
_DRAWN_ROWS = 300
_STEPS = {"<", "<=", ">", ">=", "==", "!=", "//", "%", "floor", "ceil", "round", "sign", "cut", "C"}
_LOG_UNITS = {"log": 1.0, "log2": np.log(2), "log10": np.log(10)}


@dataclass(frozen=True, eq=False)
class _Contrast:
    """A column set to two values in the rows at `positions`, or with none, moved a little."""

    design: Design
    column: str
    values: tuple[Any, Any] | None
    positions: np.ndarray

    @cached_property
    def _step(self) -> tuple[Any, bool]:
        """Half the width of a difference quotient, and whether the column is always positive."""
        x = inputs.column_at(self.design, self.column)
        if x.dtype.kind in "mM":
            return pd.Timedelta(hours=1), False
        return 1e-4 * float(np.std(x.to_numpy(float))), bool(x.min() > 0)

    def sides(self, positions: np.ndarray) -> tuple[Rows, Rows, np.ndarray]:
        """The rows before and after, and the weights that average their difference."""
        table = inputs.input_table(self.design, positions)
        x, weights = table[self.column], np.full(len(positions), 1.0)
        if self.values is not None:
            ends: Any = self.values
        elif x.dtype.kind in "mM":
            ends, weights = (x - self._step[0], x + self._step[0]), 12 * weights
        else:
            x, (step, positive) = x.to_numpy(float), self._step
            step = np.minimum(step, 1e-4 * x) if positive else step
            ends = x - step, x + step
            weights /= ends[1] - ends[0]
        sides = []
        for end in ends:
            table = table.copy(deep=False)
            table[self.column] = end
            try:
                sides.append(inputs.encoded(self.design, table, positions))
            except InputError as error:
                if self.values is not None:
                    raise
                raise InputError(
                    f"{show(self.column)} has no slope at the edge of its range. Give two values "
                    "to compare, with at=."
                ) from error
        return sides[0], sides[1], weights


class _Average(NamedTuple):
    """An effect at J values of the coefficients, (J,), and its gradient in them, (J, columns).

    A ratio is held as its log. `direction` is the effect on the link scale, as a functional.
    """

    value: np.ndarray
    gradient: np.ndarray
    direction: np.ndarray


@dataclass(frozen=True)
class _Measure:
    """How predictors become an effect: through the link or not, as a difference or a log ratio."""

    family: Family
    linear: bool
    ratio: bool

    def average(
        self, contrast: _Contrast, variables: Any, groups: Any, positions: np.ndarray
    ) -> _Average:
        """`variables` has J draws, and `groups` one, at which the group effects are held."""
        design, count = contrast.design, len(next(iter(variables.values())))
        theta = population_coefficients(design, variables, count)
        # Sums over the rows of the change, and of the means before and after; then their gradients.
        sums, gradients = np.zeros((3, count)), np.zeros((3, theta.shape[1]))
        direction = np.zeros(theta.shape[1])
        for block in row_blocks(len(positions), theta.shape[1] + count, cells=1 << 20):
            *sides, weights = contrast.sides(own := positions[block])
            columns = [population_columns(design, rows) for rows in sides]
            direction += weights @ (columns[1] - columns[0]) / len(positions)
            held = sum(
                term.contribution(design.term_rows[term.name][own], groups)
                for term in design.groups
            )
            means, slopes = [], []
            for rows, C in zip(sides, columns, strict=True):
                eta = C @ theta.T + held + (0 if rows.offset is None else rows.offset[:, None])
                means.append(eta if self.linear else self.family.inverse_link(eta))
                slopes.append(self._slope(eta[:, 0]))
            sums += [weights @ (means[1] - means[0]), *(it.sum(axis=0) for it in means)]
            before, after = (
                np.stack([weights * it, it]) @ C for it, C in zip(slopes, columns, strict=True)
            )
            gradients += [after[0] - before[0], before[1], after[1]]
        if not self.ratio:
            gradient = direction if self.linear else gradients[0] / len(positions)
            return _Average(sums[0] / len(positions), gradient, direction)
        if contrast.values is None:
            level, tilt = sums[1:].mean(axis=0), gradients[1:].mean(axis=0)
            value = sums[0] / level
            return _Average(value, (gradients[0] - value[0] * tilt) / level[0], direction)
        with np.errstate(invalid="ignore", divide="ignore"):
            value = np.log(sums[2] / sums[1])
        return _Average(value, gradients[2] / sums[2, 0] - gradients[1] / sums[1, 0], direction)

    def _slope(self, eta: np.ndarray) -> np.ndarray:
        if self.linear:
            return np.ones(len(eta))
        return (self.family.inverse_link(eta + 1e-4) - self.family.inverse_link(eta - 1e-4)) / 2e-4


def effect(
    fit: "Fit", column: Any, at: Any, by: Any, cluster: Any, scale: str, prob: float
) -> pd.DataFrame:
    """See `Fit.effect`."""
    design, family = fit.design, family_of(fit)
    if design.streamed:
        raise InputError(
            "An effect is an average over the rows, which a streamed fit does not keep. Use "
            "curve(), or fit a table that is in memory."
        )
    if scale not in SCALES:
        raise InputError(f'scale={scale!r}: give "response", "link" or "ratio".')
    if family is None and scale != "response":
        raise InputError(f"scale={scale!r} needs a built-in family. Leave it out.")
    column = inputs.checked_input(design, column)
    if design.noise is not None and column not in replace(design, noise=None).inputs(groups=False):
        raise InputError(f"{show(column)} is only in noise=, so it moves no mean. Use curve().")
    pairs, strata = _pairs(design, column, at), _strata(design, by)
    if len(pairs) * len(strata) > _MOST_LINES:
        raise InputError(
            f"That is {len(pairs) * len(strata):,} contrasts; the limit is {_MOST_LINES}. Name two "
            "levels with at=, or give by= a column with few values."
        )
    codes = inputs.cluster_codes(design, cluster)
    contrasts = [
        _Contrast(design, column, values, positions)
        for positions, values in itertools.product(strata.values(), pairs)
    ]
    table = np.full((len(contrasts), 7), np.nan)
    if family is None:
        table[:, 4:] = [_describe(_own_draws(fit, it), prob) for it in contrasts]
    else:
        table = _both_answers(fit, family, contrasts, codes, scale, prob)
    names = [_label(column, values, scale) for values in pairs]
    index = pd.Index(names, name="contrast")
    if by is not None:
        name = by if isinstance(by, str) else "by"
        index = pd.MultiIndex.from_product([[*strata], names], names=[name, "contrast"])
    result = pd.DataFrame(table, index, [*UNSHRUNK, *POSTERIOR])
    allowed = "unequal variance" if cluster is None else inputs.clusters_named(cluster)
    result.attrs["caption"] = (
        f"The effect of {show(column)}, on average over the rows, as {_unit(fit, scale)}. The "
        f"estimate is unshrunk, and its {100 * prob:g}% interval allows for {allowed}."
    )
    if (missing := np.isnan(table[:, 0])).any():
        reason = fit.unshrunk if isinstance(fit.unshrunk, str) else UNDETERMINED
        result["note"] = np.where(missing, f"Rests on the prior: {reason}.", "")
        remedy = "Use fewer columns, or more rows." if family else "Fit a built-in family as well."
        warn(
            f"The effect of {show(column)} rests on the prior: {reason}. Its posterior interval "
            f"may cover the truth far less often than it says. {remedy}"
        )
    return result


def _both_answers(
    fit: "Fit",
    family: Family,
    contrasts: list[_Contrast],
    codes: np.ndarray | None,
    scale: str,
    prob: float,
) -> np.ndarray:
    """`UNSHRUNK` and `POSTERIOR` for each contrast."""
    transform, ratio = fit.design.response.transform, scale == "ratio"
    logged = ratio and family.has_noise and transform in _LOG_UNITS
    if ratio and not logged and transform != "identity" and not family.discrete:
        raise InputError(
            f"A ratio of means of {fit.design.response.name} says nothing of the column itself. "
            "Leave scale= out, or fit the column or its log."
        )
    measure = _Measure(family, family.has_noise or scale == "link", ratio and not logged)
    table, directions = np.full((len(contrasts), 7), np.nan), None
    if isinstance(free := fit.unshrunk, Unshrunk):
        table[:, :4], directions = _estimates(free, measure, contrasts, codes, prob)
    table[:, 4:] = list(_posteriors(fit, measure, contrasts, directions, prob))
    if not ratio:
        return table
    if np.isnan(table[:, 4]).any():
        raise InputError(
            "The mean response may be 0 or less, so it has no ratio. Leave scale= out."
        )
    table *= _LOG_UNITS[transform] if logged else 1
    ratios = np.exp(table)
    ratios[:, 1] = ratios[:, 0] * table[:, 1]
    return ratios


def _estimates(
    free: Unshrunk,
    measure: _Measure,
    contrasts: list[_Contrast],
    codes: np.ndarray | None,
    prob: float,
) -> tuple[np.ndarray, np.ndarray]:
    """`UNSHRUNK` by the delta method, and each contrast's `direction`."""
    design, theta = free.model.design, free.variables
    found = [
        measure.average(replace(it, design=design), theta, theta, it.positions) for it in contrasts
    ]
    estimates, gradients, directions = map(np.array, zip(*found, strict=True))
    spread = free.spread(gradients, codes)
    known = free.estimable(directions)
    if np.isnan(spread.variance[known]).any():
        raise InputError(
            f"Too few clusters differ in {show(contrasts[0].column)} to measure its error. Use "
            "smaller clusters, or a group term."
        )
    return np.where(known[:, None], spread.table(estimates[:, 0], prob), np.nan), directions


def _posteriors(
    fit: "Fit",
    measure: _Measure,
    contrasts: list[_Contrast],
    directions: np.ndarray | None,
    prob: float,
) -> Iterator[list[float]]:
    posterior, design = fit.posterior, fit.design
    in_offset = columns_in([design.sources.offset_terms])
    exact = (
        posterior.exact is posterior and not measure.ratio and contrasts[0].column not in in_offset
    )
    draws = {"w_std": np.zeros((1, design.p)), "intercept_std": np.zeros(1)}
    draws = draws if exact else thinned(fit, 4000)
    if design.p and "w_std" not in draws:
        raise InputError("An effect needs the model's weights. Call them w, or use predict().")
    mean = {name: values.mean(axis=0, keepdims=True) for name, values in draws.items()}
    for k, contrast in enumerate(contrasts):
        rows = contrast.positions
        if measure.linear and not measure.ratio and contrast.column not in in_offset:
            if directions is None:
                direction = measure.average(contrast, mean, mean, rows).direction
            else:
                direction = directions[k]
            if exact:
                yield _exactly(posterior, direction, prob)  # type: ignore[arg-type]
            else:
                count = len(next(iter(draws.values())))
                yield _describe(population_coefficients(design, draws, count) @ direction, prob)
            continue
        some = rows[inputs.some_rows(len(rows), _DRAWN_ROWS)]
        values = measure.average(contrast, draws, mean, some).value
        if len(some) < len(rows):
            whole, part = (measure.average(contrast, mean, mean, it).value for it in (rows, some))
            values += whole - part
        yield _describe(values, prob)


def _exactly(posterior: ExactPosterior, direction: np.ndarray, prob: float) -> list[float]:
    f = posterior.decomposition.at((posterior.design.scaling.center + direction[1:])[None])
    f = replace(f, intercept=0 * f.intercept)
    ends = posterior.mixture.describe(f, None, np.array([1 - prob, 1 + prob]) / 2)
    mean = posterior.mixture.mean(f)[0]
    return [mean, *(mean + ends[1:, 0])]


def _own_draws(fit: "Fit", contrast: _Contrast) -> np.ndarray:
    """For a user's likelihood, over a sample of the rows."""
    rows = contrast.positions
    *sides, weights = contrast.sides(rows[inputs.some_rows(len(rows))])
    before, after = (np.vstack([at.mean() for _, at in distributions(fit, it, 1)]) for it in sides)
    return weights @ (after - before) / len(weights)


def _describe(draws: np.ndarray, prob: float) -> list[float]:
    return [draws.mean(), *np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2])]


def _pairs(design: Design, column: str, at: Any) -> list[tuple[Any, Any] | None]:
    """The values to compare, each against the first, or None for a slope."""
    values = inputs.column_at(design, column)
    if at is not None:
        levels = [*at] if np.ndim(at) == 1 else []
        if len(levels) < 2 or len(set(levels)) < len(levels) or pd.isna(levels).any():
            raise InputError(f"at={at!r}: give two different values of {show(column)}, or more.")
    elif inputs.is_category(design, values):
        if len(levels := [*inputs.levels_of(design, values)]) < 2:
            raise InputError(f"{show(column)} is the same in every row, so it shows no effect.")
    else:
        factors = [
            it for term in getattr(design.encoder, "terms", ()) for it in term if it.computed
        ]
        factors += [
            as_factor(it) for term in design.smooths for it in (*term.inputs, term.by) if it
        ]
        if stepped := [it.name for it in factors if _has_step(it.tree, column, values.dtype.kind)]:
            raise InputError(
                f"{show(stepped[0])} moves in steps, so {show(column)} has no slope. Give two "
                "values to compare, with at=."
            )
        return [None]
    return [(levels[0], level) for level in levels[1:]]


def _has_step(node: Node, column: str, kind: str) -> bool:
    """Of a date, only `days` has a slope."""
    if not isinstance(node, Call) or column not in columns_of(node):
        return False
    if kind in "mM" and not any(isinstance(it, Call) for it in node.args):
        return node.function != "days"
    return node.function in _STEPS or any(_has_step(it, column, kind) for it in node.args)


def _strata(design: Design, by: Any) -> dict[Any, np.ndarray]:
    if by is None:
        return {None: np.arange(design.n)}
    codes, labels = pd.factorize(inputs.labels_at(design, by, "by"), sort=True)
    ends = np.bincount(codes).cumsum()[:-1]
    return dict(zip(labels, np.split(np.argsort(codes, kind="stable"), ends), strict=True))


def _unit(fit: "Fit", scale: str) -> str:
    response, family = fit.design.response, family_of(fit)
    if scale == "link" and family and family.ratio:
        return f"the log of the {family.ratio}"
    if scale == "ratio" and family and family.has_noise and response.transform in _LOG_UNITS:
        return "a ratio of geometric means"
    mean = f"the mean of {response.name}"
    if isinstance(family, Binomial):
        mean = f"the probability of {show(response.levels[1]) if response.levels else 'a success'}"
    return f"a factor on {mean}" if scale == "ratio" else f"a difference in {mean}"


def shown_effect(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """A table from `effect` with one label a row, and its caption with any notes."""
    notes = filter(None, dict.fromkeys(table.get("note", ())))
    caption = " ".join([table.attrs.get("caption", ""), *notes])
    if table.index.nlevels > 1:
        by = table.index.names[0]
        table = table.set_axis([f"{name}, at {by} = {as_level(it)}" for it, name in table.index])
    return table.drop(columns="note", errors="ignore"), caption


def _label(column: str, values: tuple[Any, Any] | None, scale: str) -> str:
    if values is None:
        return f"{column}: {'per unit' if scale == 'ratio' else 'slope'}"
    return f"{column}: {as_level(values[1])} vs {as_level(values[0])}"
