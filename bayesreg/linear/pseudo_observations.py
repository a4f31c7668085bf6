"""The decomposition of a streamed design, through a few rows with its sufficient statistics."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from bayesreg.design.design import Design
from bayesreg.design.scaling import Moments, Scaling
from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.r_factors import RFactor
from bayesreg.linear.decomposition import Decomposition
from bayesreg.linear.factors import EPS, Factors, factorize, from_root
from bayesreg.linear.spectrum import Spectrum


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _PreparedDesign(Design):
    """Rows whose basis is already centred and scaled, as the columns of `whole` are."""

    whole: StreamedDesign

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling(np.zeros(self.p), np.zeros(self.p), 1.0 - self.whole.scaling.constant, 0.0)

    @cached_property
    def moments(self) -> Moments:
        zeros, own = np.zeros(self.p), self.whole.moments
        squares = own.squares * self.whole.scaling.factor**2
        return Moments(self.n, zeros, zeros, squares, None, own.total_weight)


@dataclass(frozen=True, eq=False, kw_only=True)
class PseudoObservations(Decomposition):
    """`design` has a few weighted rows with the means and cross-products of those of `whole`."""

    whole: StreamedDesign

    @classmethod
    def of(
        cls,
        whole: StreamedDesign,
        factors: Factors,
        qr: RFactor | None,
        real: np.ndarray,
        origin: float,
    ) -> PseudoObservations:
        """The `real` rows as they are, then pseudo-observations for those in `qr`.

        A real row holds the basis, the response and the weight. `origin` is taken from the
        response, and the columns are prepared, so that no offset rounds the pseudo-observations.
        """
        scaling = whole.scaling
        center, error = np.append(scaling.center, origin), np.append(scaling.center_error, 0.0)
        rows, weights = real[:, :-1] - center - error, real[:, -1]
        if qr is not None:
            count = len(qr.factor) + 1
            spread = helmert(count).T @ qr.factor * (count / qr.weight) ** 0.5
            rows = np.vstack([rows, spread + ((qr.center - center) + (qr.center_error - error))])
            weights = np.append(weights, np.full(count, qr.weight / count))
        made = {each.name: getattr(whole.sample, each.name) for each in fields(Design) if each.init}
        made.update(basis=rows[:, :-1] * scaling.factor, y=rows[:, -1].copy(), weights=weights)
        made.update(index=pd.RangeIndex(len(rows)), offset=None)
        return cls(_PreparedDesign(**made, whole=whole), factors, whole=whole)

    @property
    def m(self) -> int:
        return super().m + self.whole.n - self.design.n

    def project(self, y: np.ndarray) -> Spectrum:
        assert self.whole.summary.sums is not None
        own, log_weights = super().project(y), self.whole.summary.sums.log_weights
        log_volume = own.log_volume + (log_weights - own.log_weights) / 2
        return replace(own, n=self.whole.n, log_volume=log_volume, log_weights=log_weights)


def streamed_statistics(design: StreamedDesign) -> tuple[Factors, Spectrum]:
    """Those that the design's rows would give."""
    qr, scaling = design.qr, design.scaling
    if scaling.constant.all():
        factors = replace(factorize(design), U=None)
    else:
        factor = qr.factor if design.intercept else qr.uncentred()
        factors = from_root(design, factor[:, :-1] * scaling.factor)
    origin = qr.center[-1] * design.intercept
    pseudo = PseudoObservations.of(design, factors, qr, np.zeros((0, design.p + 2)), origin)
    spectrum = pseudo.spectrum

    # Pseudo-observations have no offsets, whose rounding decides whether real rows fit exactly.
    z, rss0 = spectrum.coordinates, spectrum.rss0
    sizes = np.abs(qr.center) * qr.weight**0.5 + qr.lengths
    terms = np.append(pseudo.slopes(z[:, None])[:, 0] * scaling.factor, 1.0) * sizes
    if rss0 + z @ z <= (2 * EPS * sizes[-1]) ** 2:
        z, rss0 = 0 * z, 0.0
    elif rss0 <= min((16 * EPS) ** 2 * (terms @ terms), 1e-12 * (z @ z)):
        rss0 = 0.0
    intercept = float(spectrum.intercept + origin)
    return factors, replace(spectrum, coordinates=z, rss0=rss0, intercept=intercept)
