"""A fit's model with no prior on its plain columns, and the sandwich variance of that estimate.

Smooth and group terms keep their priors. With H = CᵀWC + P, the error of gᵀθ is
Σ aᵢ·scoreᵢ − vᵀPθ, where v = H⁻¹g and a = Cv. The residuals estimate the variance of the first
part, and the prior gives that of the second.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg, special

from bayesreg.blocks import Block, Values
from bayesreg.design.columns import show
from bayesreg.design.design import Design
from bayesreg.design.rows import Rows, row_blocks
from bayesreg.design.scaling import CONSTANT_TOLERANCE
from bayesreg.errors import Inaccurate, InputError
from bayesreg.families import Family
from bayesreg.model.model import Model
from bayesreg.priors import Flat, Prior
from bayesreg.results.inputs import rows_by_code
from bayesreg.threads import serial_blas

if TYPE_CHECKING:
    from bayesreg.engines.laplace.elimination import Conditional

POSTERIOR = ["posterior_mean", "posterior_lower", "posterior_upper"]
UNSHRUNK = ["estimate", "se", "lower", "upper"]
UNDETERMINED = "the data alone do not determine it"
_MOST_CELLS, _MOST_WORK = 3e8, 3e11
# A row or cluster with less of 1 − leverage than this has no residual.
_PINNED = 1e-7


def population_width(design: Design) -> int:
    return 1 + design.p + sum(len(term.kept) for term in design.smooths)


def population_columns(design: Design, rows: Rows) -> np.ndarray:
    """A column of ones, the centred basis and the smooths' columns. Functionals are rows of it."""
    basis = rows.basis if isinstance(rows.basis, np.ndarray) else rows.basis.toarray()
    smooths = [rows.terms[term.name].values for term in design.smooths]
    result = np.hstack([np.full((len(rows), 1), float(design.intercept)), basis, *smooths])
    result[:, 1 : 1 + design.p] -= design.scaling.center
    return result


def population_coefficients(design: Design, variables: Values, count: int) -> np.ndarray:
    """(count, columns) those of `population_columns`, from draws along the first axis."""
    intercept = variables["intercept_std"] if design.intercept else np.zeros(count)
    w = variables["w_std"] * design.scaling.factor if design.p else np.zeros((count, 0))
    return np.column_stack([intercept, w, *(variables[term.variable] for term in design.smooths)])


class Variance(NamedTuple):
    """Of some functionals, with Satterthwaite's degrees of freedom for each."""

    variance: np.ndarray
    df: np.ndarray

    def table(self, estimates: np.ndarray, prob: float) -> np.ndarray:
        """Columns: the estimates, their standard errors, and the ends of their t intervals."""
        se = np.sqrt(self.variance)
        half = se * special.stdtrit(self.df, (1 + prob) / 2)
        return np.column_stack([estimates, se, estimates - half, estimates + half])


@dataclass(frozen=True, eq=False)
class Unshrunk:
    """θ as one draw, and `posterior`, whose covariance is H⁻¹. W holds the rows' `information`.

    aliases: (columns, d) directions among the `population_columns` that the data do not see.
    separated: the rows whose predictor runs off to infinity.
    """

    model: Model
    variables: dict[str, np.ndarray]
    posterior: Conditional
    scores: np.ndarray
    information: np.ndarray
    aliases: np.ndarray
    separated: np.ndarray

    @cached_property
    def _to_population(self) -> np.ndarray:
        """(dense coefficients, columns)."""
        predictor = self.model.mean
        units = predictor.unpack(np.eye(predictor.n_dense, predictor.size))
        return population_coefficients(self.model.design, units, predictor.n_dense)

    @cached_property
    def _covariance(self) -> np.ndarray:
        """The dense coefficients' rows of H⁻¹."""
        return self.posterior.covariance(np.arange(self.model.mean.n_dense))

    def _solved(self, functionals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's v, and their covariance under the model."""
        g = functionals @ self._to_population.T
        v = g @ self._covariance
        return v, v[:, : g.shape[1]] @ g.T

    def estimable(self, functionals: np.ndarray) -> np.ndarray:
        """Which ones the data determine, with no help from a prior on the plain columns."""
        design, spreads = self.model.design, np.ones(len(self.aliases))
        spreads[1 : 1 + design.p] = _column_spreads(design)[0]
        sizes = np.abs(functionals / spreads).max(axis=1, keepdims=True)
        v, covariance = self._solved(functionals)
        a = self.model.data.matrices[0][self.separated] @ v.T
        unbounded = self.information[self.separated] @ a**2 > 0.5 * np.diagonal(covariance)
        return (np.abs(functionals @ self.aliases) <= 1e-6 * sizes).all(axis=1) & ~unbounded

    def whitened(self, functionals: np.ndarray) -> np.ndarray:
        """Combinations of estimable ones that are independent, of variance 1 under the model."""
        sizes, axes = np.linalg.eigh(self._solved(functionals)[1])
        positive = sizes > 1e-12 * sizes.max(initial=0)
        return (axes[:, positive] / np.sqrt(sizes[positive])).T @ functionals

    @cached_property
    def _residual_shares(self) -> np.ndarray:
        """1 − leverage, or 0 for a row that has no residual."""
        remaining = 1 - self.information * self.posterior.variance(self.model.data.matrices[0])[0]
        return np.where((remaining > _PINNED) & ~self.separated, remaining, 0.0)

    def spread(
        self, functionals: np.ndarray, codes: np.ndarray | None, *, pooled: bool = False
    ) -> Variance:
        """By clusters if there are `codes`, and else by rows.

        With `pooled` the `variance` is their covariance, and the df are of their sum of squares.
        """
        if codes is None:
            return self._by_rows(functionals, pooled)
        _require_nested(self.model.design, codes)
        if pooled:
            return self._by_clusters(functionals, codes, pooled)
        k = self.model.mean.n_dense
        blocks = row_blocks(len(functionals), k * (k + codes.max()), cells=1 << 24)
        found = [self._by_clusters(functionals[some], codes, pooled) for some in blocks]
        return Variance(*np.hstack([np.empty((2, 0)), *found]))

    def _by_rows(self, functionals: np.ndarray, pooled: bool) -> Variance:
        """HC2, with Bell and McCaffrey's df if the hat matrix is even off its diagonal."""
        (v, covariance), matrix = self._solved(functionals), self.model.data.matrices[0]
        remaining = self._residual_shares
        inverse = np.divide(1, remaining, out=np.zeros(len(remaining)), where=remaining > 0)
        robust, model_based = self.scores**2 * inverse, self.information * (remaining > 0)
        change, sums = np.zeros_like(covariance), np.zeros((3, 1 if pooled else len(v)))
        for rows in row_blocks(len(remaining), len(v)):
            a = matrix[rows] @ v.T
            excess = robust[rows] - model_based[rows]
            change += (a.T * excess) @ a if pooled else np.diag(excess @ (a * a))
            b = a * a * model_based[rows, None]
            b = b.sum(axis=1, keepdims=True) if pooled else b
            sums += [b.sum(axis=0), (b * b).sum(axis=0), (1 - remaining[rows]) @ b]
        squares = sums[1] + sums[2] ** 2 / max(remaining @ (1 - remaining), 1e-300)
        covariance += change
        df = self._df(v, sums[0], squares, self.model.mean.places)
        return Variance(covariance if pooled else np.diagonal(covariance).clip(0), df)

    def _by_clusters(self, functionals: np.ndarray, codes: np.ndarray, pooled: bool) -> Variance:
        """CR2 with Bell and McCaffrey's df, once the group effects are integrated out.

        The variance is NaN where most of it lies in a comparison that one cluster decides.
        """
        predictor, matrix = self.model.mean, self.model.data.matrices[0]
        root = np.linalg.cholesky(self._covariance[:, : predictor.n_dense])
        white = linalg.solve_triangular(root, self._covariance, lower=True).T
        g = (functionals @ self._to_population.T @ root).T
        terms, owns, pulls = [], [], []
        for rows in rows_by_code(codes):
            some = matrix[rows]
            columns = some.dense @ root
            axes, upper = np.linalg.qr(columns.T)
            # The cluster's share of the information, on the few axes that its rows span.
            shares, turn = np.linalg.eigh(upper * self.information[rows] @ (some @ (white @ axes)))
            axes = axes @ turn
            u = axes.T @ g * np.where(shares < 1 - _PINNED, 1 - shares, np.inf)[:, None] ** -0.5
            terms.append(self.scores[rows] @ columns @ axes @ u)
            owns.append([shares @ u**2, (shares * (1 - shares)) @ u**2])
            pulls.append(axes @ (shares[:, None] * u))
        (own, expected), pull = np.transpose(owns, (1, 0, 2)), np.transpose(pulls)
        overlap = ((pull @ pull.mT) ** 2).sum(axis=(1, 2))
        squares = (expected**2 - (own - expected) ** 2).sum(axis=0) + overlap
        total, seen = (g * g).sum(axis=0), expected.sum(axis=0)
        v = self._solved(functionals)[0]
        smooth = sum(self._prior_part(v, block) for block in predictor.blocks)
        unseen, df = (total - seen).clip(0), self._df(v, seen, squares, predictor.blocks)
        if pooled:
            covariance = np.transpose(terms) @ terms + np.diag(unseen)
            known = np.sum(seen + smooth) >= 0.6 * total.sum()
            return Variance(np.where(known, covariance, np.nan), df[None] @ total / total.sum())
        variance = np.square(terms).sum(axis=0) + unseen
        return Variance(np.where(seen + smooth >= 0.6 * total, variance, np.nan), df)

    def _prior_part(self, v: np.ndarray, block: Block) -> np.ndarray:
        """vᵀPv within one block."""
        part, values = v[:, self.model.mean.places[block]], self.posterior.values
        return 2 * (block.log_prior(0 * part, values) - block.log_prior(part, values)).sum(axis=-1)

    def _df(
        self, v: np.ndarray, total: np.ndarray, squares: np.ndarray, blocks: Iterable[Block]
    ) -> np.ndarray:
        """With the residuals' part joined by each block's, whose scale rests on its own df.

        `total` and `squares` have an entry for each row of v, or one for them all.
        """
        for block in blocks:
            part = self._prior_part(v, block)
            part = part if len(part) == len(total) else part.sum(keepdims=True)
            df = self.posterior.learning[block][1].sum()
            if block in self.model.mean.groups:
                df /= block.term.shape[1]
            total, squares = total + part, squares + part**2 / max(df, 1)
        return np.divide(total**2, squares, out=np.ones(len(total)), where=squares > 0).clip(1)


def unshrunk_estimate(design: Design, prior: Prior | None, family: Family | None) -> Unshrunk | str:
    """The estimate, or the reason why there is none."""
    width = population_width(design)
    if design.streamed:
        return "a streamed fit keeps no rows for an estimate without it"
    if family is None:
        return "the likelihood is none of the built-in families"
    if design.p + design.intercept >= design.n:
        return f"{design.n:,} rows cannot determine {design.p:,} columns"
    if design.n * width > _MOST_CELLS or design.n * width**2 > _MOST_WORK:
        return "the table is too large for an estimate without it"
    aliased, aliases = _aliases(design, width)
    design = replace(design, aliased=aliased) if aliased != design.aliased else design
    model = Model(design, Flat(term_sd=prior and prior.term_sd).resolved(design, family), family)
    try:
        with serial_blas(), np.errstate(all="ignore"):
            return _estimate(model, aliases)
    except InputError:
        return "without it the likelihood has no maximum"


def _estimate(model: Model, aliases: np.ndarray) -> Unshrunk:
    from bayesreg.engines.laplace.elimination import Elimination
    from bayesreg.engines.laplace.gram import Gram
    from bayesreg.engines.laplace.search import Search

    best = Search(model, tolerance=1e-4 if model.design.noise is None else 0.01).run()
    data, theta = model.data, best.mean[0]
    at, own = model.likelihood(theta, best.values), model.split(theta)[0]
    scores, information, posterior = at.score(data.y), at.information(), best.posteriors[0]
    separated = np.zeros(len(data), dtype=bool)
    if model.family.has_noise and not model.family.quadratic:
        # Under unequal variance, Student's t curves far from how it expects to.
        step = 1e-4 / np.sqrt(information)
        information = (at.score(data.y + step) - at.score(data.y - step)) / (2 * step)
    if not model.is_gaussian:
        gram = Gram.of(data.matrices[0], scores, information)
        posterior = Elimination(model.mean, gram, own).given(best.values, np.ones(1))
    if model.family.discrete:
        # Toward infinity, Newton's steps never grow short.
        separated = np.abs(data.matrices[0] @ (posterior.mean[0] - own)) > 0.1
    if not np.isfinite(posterior.mean).all() or not np.isfinite(scores @ scores):
        raise Inaccurate
    variables = model.mean.unpack(own[None])
    return Unshrunk(model, variables, posterior, scores, information, aliases, separated)


def _column_spreads(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The basis's SDs, with 1 for a constant column, and which ones vary."""
    moments = design.moments
    spreads = np.sqrt(moments.squares / moments.total_weight)
    varies = spreads > CONSTANT_TOLERANCE * np.abs(moments.center)
    return np.where(varies, spreads, 1.0), varies


def _aliases(design: Design, width: int) -> tuple[tuple[str, ...], np.ndarray]:
    """The columns that others span, and for each the combination that is constant."""
    if not design.p:
        return (), np.zeros((width, 0))
    spreads, varies = _column_spreads(design)
    scale = varies / spreads
    products = design.moments.products * np.outer(scale, scale) / design.moments.total_weight
    upper, order, rank, _ = linalg.lapack.dpstrf(products, tol=1e-11)
    spanning, spanned = np.split(order - 1, [rank])
    aliases = np.zeros((width, len(spanned)))
    aliases[1 + spanned, np.arange(len(spanned))] = 1
    aliases[1 + spanning] = -linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    aliases[1 : 1 + design.p] /= spreads[:, None]
    return tuple(design.features[j] for j in np.sort(spanned)), aliases


def _require_nested(design: Design, codes: np.ndarray) -> None:
    for term in design.groups:
        own = design.term_rows[term.name].codes
        assert own is not None
        home = np.zeros(len(term.levels), dtype=int)
        home[own] = codes
        if (home[own] != codes).any():
            raise InputError(
                f"Some levels of {show(term.group)} lie in several clusters. Leave cluster= out, "
                "and give the clusters a group term of their own in the formula."
            )
