"""The exact posteriors behind the regressor: one for each output, even with no noise."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.design.design import Design
from bayesreg.design.rows import row_blocks
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines.exact.many import SCALARS, Answers, Request, scalars_of
from bayesreg.engines.exact.marginal import ScaleModel
from bayesreg.errors import warn
from bayesreg.families import Gaussian
from bayesreg.linear.decomposing import decompose
from bayesreg.priors import Prior
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import fit
from bayesreg.workflow.many import answer_all

# Where the data have no noise at all, σε is held at this share of the response's spread.
_NOISE_FLOOR = 1e-8


@dataclass(frozen=True, eq=False)
class Outputs:
    """The posteriors of a design's responses. Results have a row for each.

    Several responses are answered together. One, or one that they refuse, has its own `Fit`.
    """

    design: Design
    prior: Prior
    family: Gaussian
    listed: bool
    _own: dict[int, Fit] = field(default_factory=dict)

    def shaped(self, rows: Any) -> Any:
        return np.asarray(rows) if self.listed else np.asarray(rows)[0]

    @property
    def fits(self) -> list[Fit]:
        return [self._fit(i) for i in range(self.design.y.size // self.design.n)]

    def coefficient_means(self) -> np.ndarray:
        for caution in dict.fromkeys(self._plain.cautions.values() if self._plain else ()):
            warn(caution)
        return self._each(self._plain, lambda it: it.moments[0], _coefficient_means)

    @cached_property
    def scalars(self) -> dict[str, Any]:
        table = self._each(self._plain, lambda it: it.scalars, lambda own: scalars_of(own, 0.95))
        return dict(zip(SCALARS, table.T, strict=True))

    @cached_property
    def coefficient_sds(self) -> np.ndarray:
        sds = self._each(self._together(Request()), lambda it: it.moments[1], _coefficient_sds)
        return sds[..., int(self.design.intercept) :]

    def predictive_sds(self, X: Any) -> np.ndarray:
        new = tuple(self.design.new_rows(X)) if self.design.y.ndim == 2 else ()
        return self._each(
            self._together(Request(new)),
            lambda it: it.moments[1, :, len(self.design.coef_names) :],
            lambda own: _predictive_sds(own, X),
        )

    @cached_property
    def _plain(self) -> Answers | None:
        return self._together(Request(sd=False))

    @cached_property
    def _apart(self) -> bool:
        """Whether each response needs a `Fit` of its own."""
        y = self.design.y
        if y.ndim == 1:
            return True
        return _repeats_hide_noise(self.design.with_response(y[:, 0]), self.prior, self.family)

    def _together(self, request: Request) -> Answers | None:
        return None if self._apart else answer_all(self.design, self.prior, self.family, request)

    def _each(self, answers: Answers | None, of_all: Callable, of_one: Callable) -> np.ndarray:
        """One quantity, from the `answers` where they have it and otherwise from one posterior."""
        if answers is None:
            return self.shaped([of_one(each.posterior) for each in self.fits])
        rows = of_all(answers).copy()
        # Where a mean does not exist, the centre of the posterior still predicts.
        for i in {*answers.refusals, *np.flatnonzero(np.isnan(answers.moments[0, :, 0])).tolist()}:
            rows[i] = of_one(self._fit(i).posterior)
        return self.shaped(rows)

    def _fit(self, i: int) -> Fit:
        if i not in self._own:
            design = self.design
            if design.y.ndim == 2:
                design = design.with_response(design.y[:, i])
            self._own[i] = _fit_anyway(design, self.prior, self.family)
        return self._own[i]


def _fit_anyway(design: Design, prior: Prior, family: Gaussian) -> Fit:
    """`fit` refuses data that leave no noise to learn from. In a search, one must go on."""
    if _repeats_hide_noise(design, prior, family):
        design = _without_repeats(design)
    spectrum = decompose(design).spectrum
    noiseless = spectrum.rss0 == 0 and (spectrum.r < spectrum.m or not spectrum.z.any())
    if noiseless and not ScaleModel.of(spectrum, prior, family).finite():
        sigma_eps = _NOISE_FLOOR * float(design.y.std() or abs(design.y[0]) or 1)
        family = Gaussian(sigma_eps)
        warn(
            f"The columns reproduce y with no noise, so σε is held at {sigma_eps:.3g}. Check "
            "for a column derived from y, or give σε with family=Gaussian(sigma_eps=...)."
        )
    return fit(design, prior=prior, family=family, seed=0)


def _repeats_hide_noise(design: Design, prior: Prior, family: Gaussian) -> bool:
    """Whether copies of rows could draw σε toward 0. A fixed penalty ties it to σw."""
    spectrum, learned = decompose(design).spectrum, isinstance(family.sigma_eps, ScaleDistribution)
    free = learned and not getattr(prior, "penalty", None)
    return free and spectrum.rss0 == 0 and spectrum.r != spectrum.m


def _without_repeats(design: Design) -> Design:
    """Identical rows become one row of greater precision, so that they cannot imply σε = 0."""
    mixed = (design.basis * np.random.default_rng(0).random(design.p)).sum(axis=1)
    _, first, group = np.unique(mixed + 1j * design.y, return_index=True, return_inverse=True)
    if len(first) == design.n and design.size is None:
        return design
    weights = np.bincount(group, design.weights)
    return replace(design.subset(first), weights=weights / weights.mean())


def _coefficient_means(posterior: Any) -> np.ndarray:
    """By one product with the design, where a summary would take one for each direction."""
    (intercept, shrinkage), spectrum = posterior.mixture.center, posterior.model.spectrum
    w = posterior.decomposition.slopes((shrinkage * spectrum.coordinates)[:, None])[:, 0]
    return posterior.design.coefficients(np.array(spectrum.intercept + intercept), w)


def _coefficient_sds(posterior: Any) -> np.ndarray:
    blocks = posterior.decomposition.coefficient_blocks()
    return np.concatenate([posterior.moments(f)[1] for f in blocks])


def _predictive_sds(posterior: Any, X: Any) -> np.ndarray:
    parts = []
    for rows in posterior.design.new_rows(X):
        for block in row_blocks(len(rows), len(posterior.decomposition.s)):
            f = posterior.decomposition.at(rows.basis[block])
            parts.append(posterior.moments(f, np.ones(len(f)))[1])
    return np.concatenate(parts)
