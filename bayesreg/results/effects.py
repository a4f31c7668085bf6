"""What a column does to the mean response, on average over the rows."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.blocks import Values
from bayesreg.design.columns import as_level, show
from bayesreg.design.design import Design
from bayesreg.design.expressions import Call, Node, as_factor, columns_of
from bayesreg.design.formulas import columns_in
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError, warn
from bayesreg.families import Binomial
from bayesreg.results import inputs, unshrunk
from bayesreg.results.prediction import checked_prob, distributions, mean_draw, thinned
from bayesreg.results.unshrunk import population_coefficients, population_columns

if TYPE_CHECKING:
    from bayesreg.results.fit import Fit

_MOST_LINES = 200
# Rows over which each posterior draw is averaged. The posterior mean is averaged over all.
_DRAWN_ROWS = 300
_STEPS = {"<", "<=", ">", ">=", "==", "!=", "//", "%", "floor", "ceil", "round", "sign", "cut", "C"}

# Two values of the column to compare, or None for its slope.
type _Pair = tuple[Any, Any] | None


def effect(
    fit: Fit,
    column: str | int,
    *,
    at: Any = None,
    by: Any = None,
    cluster: Any = None,
    scale: str = "response",
    prob: float = 0.95,
) -> pd.DataFrame:
    """What a column does to the mean response, on average over the rows: a row a contrast.

    That is a number's slope, or each level of a category against the first. `estimate`, `se`,
    `lower` and `upper` have the plain columns unshrunk, and are robust to unequal variance.
    Where they do not exist they are NaN, and a `note` says so. The posterior's follow.

    at: values to compare, each against the first.
    by: a column, within each of whose values to average.
    cluster: a column that names groups of rows whose errors may be dependent.
    scale: "response" or "link" for a difference, or "ratio" for a ratio of means.
    """
    design, family, prob = fit.design, fit.posterior.family, checked_prob(prob)
    if design.streamed:
        raise InputError(
            "An effect is an average over the rows, which a streamed fit does not keep. Use "
            "curve(), or fit a table that is in memory."
        )
    column = inputs.checked_input(design, column)
    if design.noise is not None and column not in replace(design, noise=None).inputs(groups=False):
        raise InputError(f"{show(column)} is only in noise=, so it moves no mean. Use curve().")
    measure, pairs = _Measure(fit, column, scale), _pairs(design, column, at)
    names = [measure.label(pair) for pair in pairs]
    index, strata = pd.Index(names, name="contrast"), [np.arange(design.n)]
    if by is not None:
        codes, labels = pd.factorize(inputs.labels_at(design, by, "by"), sort=True)
        name, strata = by if isinstance(by, str) else "by", inputs.rows_by_code(codes)
        index = pd.MultiIndex.from_product([[*labels], names], names=[name, "contrast"])
    if len(index) > _MOST_LINES:
        raise InputError(
            f"That is {len(index):,} contrasts; the limit is {_MOST_LINES}. Name two levels with "
            "at=, or give by= a column with few values."
        )
    contrasts = [(pair, rows) for rows in strata for pair in pairs]
    values = measure.table(contrasts, inputs.cluster_codes(design, cluster), prob)
    table = pd.DataFrame(values, index, [*unshrunk.UNSHRUNK, *unshrunk.POSTERIOR])
    allowed = "unequal variance" if cluster is None else inputs.clusters_named(cluster)
    table.attrs["caption"] = (
        f"The effect of {show(column)}, on average over the rows, as {measure.unit()}. The "
        f"estimate is unshrunk, and its {100 * prob:g}% interval allows for {allowed}."
    )
    if (missing := table["estimate"].isna()).any():
        reason = fit.unshrunk if isinstance(fit.unshrunk, str) else unshrunk.UNDETERMINED
        table["note"] = np.where(missing, f"Rests on the prior: {reason}.", "")
        remedy = "Use fewer columns, or more rows." if family else "Fit a built-in family as well."
        warn(
            f"The effect of {show(column)} rests on the prior: {reason}. Its posterior interval "
            f"may cover the truth far less often than it says. {remedy}"
        )
    return table


class _Measure:
    """How a change in one column becomes an effect on one scale. A ratio is held as its log.

    linear: whether the predictors are averaged as they are, and not through the inverse link.
    logged: whether a ratio is wanted of a response such as log(y), where it is a difference.
    ratio: whether the averages before and after are divided, and not subtracted.
    """

    def __init__(self, fit: Fit, column: str, scale: str) -> None:
        family, response = fit.posterior.family, fit.design.response
        if scale not in ("response", "link", "ratio"):
            raise InputError(f'scale={scale!r}: give "response", "link" or "ratio".')
        if family is None and scale != "response":
            raise InputError(f"scale={scale!r} needs a built-in family. Leave it out.")
        self.fit, self.design, self.column, self.scale = fit, fit.design, column, scale
        self.family: Any = family
        self.linear = scale == "link" or (family is not None and family.has_noise)
        self.logged = scale == "ratio" and self.linear and response.log_unit is not None
        self.ratio = scale == "ratio" and not self.logged
        if self.ratio and response.transform != "identity" and not fit.posterior.discrete:
            raise InputError(
                f"A ratio of means of {response.name} says nothing of the column itself. "
                "Leave scale= out, or fit the column or its log."
            )

    def label(self, pair: _Pair) -> str:
        if pair is None:
            return f"{self.column}: {'per unit' if self.scale == 'ratio' else 'slope'}"
        return f"{self.column}: {as_level(pair[1])} vs {as_level(pair[0])}"

    def unit(self) -> str:
        response = self.design.response
        if self.scale == "link" and self.family.ratio:
            return f"the log of the {self.family.ratio}"
        if self.logged:
            return "a ratio of geometric means"
        mean = f"the mean of {response.name}"
        if isinstance(self.family, Binomial):
            event = show(response.levels[1]) if response.levels else "a success"
            mean = f"the probability of {event}"
        return f"a factor on {mean}" if self.ratio else f"a difference in {mean}"

    def table(
        self, contrasts: list[tuple[_Pair, np.ndarray]], codes: np.ndarray | None, prob: float
    ) -> np.ndarray:
        """For each pair and its rows, `UNSHRUNK` by the delta method, and `POSTERIOR`."""
        table, free = np.full((len(contrasts), 7), np.nan), self.fit.unshrunk
        directions: Any = [None] * len(contrasts)
        if not isinstance(free, str):
            theta = population_coefficients(free.model.design, free.variables, 1)
            found = [self._average(*it, theta, free.variables) for it in contrasts]
            estimates, gradients, directions = map(np.array, zip(*found, strict=True))
            spread, known = free.spread(gradients, codes), free.estimable(directions)
            if np.isnan(spread.variance[known]).any():
                raise InputError(
                    f"Too few clusters differ in {show(self.column)} to measure its error. Use "
                    "smaller clusters, or a group term."
                )
            table[known, :4] = spread.table(estimates[:, 0], prob)[known]
        levels = np.array([1 - prob, 1 + prob]) / 2
        for row, contrast, direction in zip(table, contrasts, directions, strict=True):
            row[4:] = self._posterior(*contrast, direction, levels)
        if self.scale != "ratio":
            return table
        if np.isnan(table[:, 4]).any():
            raise InputError(
                "The mean response may be 0 or less, so it has no ratio. Leave scale= out."
            )
        table *= self.design.response.log_unit if self.logged else 1
        ratios = np.exp(table)
        ratios[:, 1] = ratios[:, 0] * table[:, 1]
        return ratios

    @cached_property
    def _draws(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Draws of the population's coefficients, and the posterior mean of every variable."""
        draws = thinned(self.fit, 4000)
        if self.design.p and "w_std" not in draws:
            raise InputError("An effect needs the model's weights. Call them w, or use predict().")
        count = len(next(iter(draws.values())))
        return population_coefficients(self.design, draws, count), mean_draw(draws)

    def _posterior(
        self, pair: _Pair, rows: np.ndarray, direction: np.ndarray | None, levels: np.ndarray
    ) -> list[float]:
        """The effect's mean and quantiles."""
        design = self.design
        in_offset = self.column in columns_in([design.sources.offset_terms])
        if self.family is None:
            *sides, weights = self._sides(pair, rows[inputs.some_rows(len(rows))])
            before, after = (
                np.vstack([at.mean() for _, at in distributions(self.fit, it, 1)]) for it in sides
            )
            values = weights @ (after - before) / len(weights)
        elif self.ratio or not self.linear or in_offset:
            (theta, mean), some = self._draws, rows[inputs.some_rows(len(rows), _DRAWN_ROWS)]
            values = self._average(pair, some, theta, mean)[0]
            if len(some) < len(rows):
                center = theta.mean(axis=0, keepdims=True)
                whole, part = (self._average(pair, it, center, mean)[0] for it in (rows, some))
                values += whole - part
        else:
            if direction is None:
                zeros = np.zeros((1, unshrunk.population_width(design)))
                direction = self._average(pair, rows, zeros, {})[2]
            if isinstance(exact := self.fit.posterior, ExactPosterior):
                f = exact.decomposition.at((design.scaling.center + direction[1:])[None])
                f = replace(f, intercept=0 * f.intercept)
                center = exact.mixture.mean(f)[0]
                return [center, *(center + exact.mixture.describe(f, None, levels)[1:, 0])]
            values = self._draws[0] @ direction
        return [values.mean(), *np.quantile(values, levels)]

    def _average(
        self, pair: _Pair, positions: np.ndarray, theta: np.ndarray, groups: Values
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The effect at each row of θ; its gradient at the first; and its link-scale functional.

        `groups` is one draw, at which any group effects are held.
        """
        design, n, link = self.design, len(positions), self.family.inverse_link
        # Means over the rows of the change, and of the response before and after.
        means, gradients = np.zeros((3, len(theta))), np.zeros((3, theta.shape[1]))
        direction = np.zeros(theta.shape[1])
        for block in row_blocks(n, sum(theta.shape), cells=1 << 20):
            *sides, weights = self._sides(pair, own := positions[block])
            terms = design.groups if groups else ()
            held = sum(it.contribution(design.term_rows[it.name][own], groups) for it in terms)
            columns, mu, slopes = [population_columns(design, rows) for rows in sides], [], []
            for rows, C in zip(sides, columns, strict=True):
                eta = C @ theta.T + held + (0 if rows.offset is None else rows.offset[:, None])
                mu.append(eta if self.linear else link(eta))
                slope = np.ones(len(eta))
                if not self.linear:
                    slope = (link(eta[:, 0] + 1e-4) - link(eta[:, 0] - 1e-4)) / 2e-4
                slopes.append(np.stack([weights * slope, slope]) @ C / n)
            direction += weights @ (columns[1] - columns[0]) / n
            means += np.array([weights @ (mu[1] - mu[0]), mu[0].sum(axis=0), mu[1].sum(axis=0)]) / n
            gradients += [slopes[1][0] - slopes[0][0], slopes[0][1], slopes[1][1]]
        if not self.ratio:
            return means[0], direction if self.linear else gradients[0], direction
        if pair is None:
            middle, gradient = means[1:].mean(axis=0), gradients[1:].mean(axis=0)
            value = means[0] / middle
            return value, (gradients[0] - value[0] * gradient) / middle[0], direction
        with np.errstate(invalid="ignore", divide="ignore"):
            value = np.log(means[2] / means[1])
        return value, gradients[2] / means[2, 0] - gradients[1] / means[1, 0], direction

    @cached_property
    def _range(self) -> tuple[float, bool]:
        """A numeric column's SD, and whether it is always positive."""
        x = inputs.column_at(self.design, self.column).to_numpy(float)
        return x.std(), x.min() > 0

    def _sides(self, pair: _Pair, positions: np.ndarray) -> tuple[Rows, Rows, np.ndarray]:
        """The rows before and after, and the weights that average their difference."""
        table = inputs.input_table(self.design, positions)
        x, weights = table[self.column], np.ones(len(positions))
        if pair is not None:
            ends: Any = pair
        elif x.dtype.kind in "mM":
            ends, weights = (x - pd.Timedelta(hours=1), x + pd.Timedelta(hours=1)), 12 * weights
        else:
            x, (sd, positive) = x.to_numpy(float), self._range
            step = 1e-4 * (np.minimum(sd, x) if positive else sd)
            ends = x - step, x + step
            weights /= ends[1] - ends[0]
        tables = [table.copy(deep=False) for _ in ends]
        tables[0][self.column], tables[1][self.column] = ends
        try:
            before, after = (inputs.encoded(self.design, it, positions) for it in tables)
        except InputError as error:
            if pair is not None:
                raise
            raise InputError(
                f"{show(self.column)} has no slope at the edge of its range. Give two values to "
                "compare, with at=."
            ) from error
        return before, after, weights


def _pairs(design: Design, column: str, at: Any) -> list[_Pair]:
    values = inputs.column_at(design, column)
    if at is not None:
        levels = [*at] if np.ndim(at) == 1 else []
        if len(levels) < 2 or len(set(levels)) < len(levels) or pd.isna(levels).any():
            raise InputError(f"at={at!r}: give two different values of {show(column)}, or more.")
        inputs.warn_if_far(design, column, levels)
    elif inputs.is_category(design, values):
        if len(levels := [*inputs.levels_of(design, values)]) < 2:
            raise InputError(f"{show(column)} is the same in every row, so it shows no effect.")
    else:
        terms, smooths = design.encoder.terms, design.smooths
        factors = [it for term in terms for it in term if it.computed]
        factors += [as_factor(it) for term in smooths for it in (*term.inputs, term.by) if it]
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


def shown_effect(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """A table from `effect` with one label a row, and its caption with any notes."""
    notes = filter(None, dict.fromkeys(table.get("note", ())))
    caption = " ".join([table.attrs.get("caption", ""), *notes])
    if table.index.nlevels > 1:
        by = table.index.names[0]
        table = table.set_axis([f"{name}, at {by} = {as_level(it)}" for it, name in table.index])
    return table.drop(columns="note", errors="ignore"), caption
