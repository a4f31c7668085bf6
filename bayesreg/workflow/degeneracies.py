"""Ordinary tables on which a model has no posterior, and the change that gives it one."""

from dataclasses import replace

import numpy as np

from bayesreg.design.columns import quoted
from bayesreg.design.design import Design
from bayesreg.design.encoders import FormulaEncoder
from bayesreg.design.formulas import term_name
from bayesreg.distributions import ScaleDistribution
from bayesreg.engines.exact.existence import repeated_rows
from bayesreg.errors import listing, warn
from bayesreg.families import Family
from bayesreg.linear.decomposition import decompose
from bayesreg.priors import Flat, Prior


def identified(design: Design, prior: Prior, family: Family) -> Design:
    """The design itself, or a copy with a note of what was left out."""
    if isinstance(prior, Flat):
        return _without_empty_cells(design)
    if isinstance(family.parameters.get("sigma_eps"), ScaleDistribution) and design.p:
        copies = repeated_rows(decompose(design))
        if copies.any() and getattr(prior, "penalty", None) is None:
            note = (
                f"Left out rows {listing(design.index[copies])}, which repeat earlier rows. The "
                "columns can fit every distinct row, so copies would make the noise look like 0. "
                "Remove them, or give σε with family=Gaussian(sigma_eps=...) to keep them."
            )
            warn(note)
            dropped = design.dropped.append(design.index[copies])
            return replace(design.subset(~copies), notes=(*design.notes, note), dropped=dropped)
    return design


def _without_empty_cells(design: Design) -> Design:
    """As R does, hold at 0 the columns of a category's interaction that earlier columns span."""
    encoder = design.encoder
    if not isinstance(encoder, FormulaEncoder) or design.p >= design.n:
        return design
    crossed = np.zeros(design.p, dtype=bool)
    for term in encoder.terms:
        if len(term) > 1 and any(factor.name in encoder.levels for factor in term):
            crossed[design.terms[term_name(term)]] = True
    if not crossed.any() or not decompose(replace(design, penalized=crossed | True)).deficient:
        return design
    # With no prior on the coefficients, their own columns serve as well as contrasts.
    plain = design.recoded(standardize=False)
    products = plain.moments.products
    assert products is not None
    left, spanned = products.copy(), np.zeros(design.p, dtype=bool)
    for j in range(design.p):
        spanned[j] = left[j, j] <= 1e-11 * products[j, j]
        if not spanned[j]:
            left[j + 1 :, j + 1 :] -= np.outer(left[j + 1 :, j], left[j, j + 1 :] / left[j, j])
    if not (names := tuple(np.array(design.features)[spanned & crossed].tolist())):
        return design
    note = (
        f"Left out {quoted(names)}: some combination of levels has too few rows to estimate it, so "
        "it is held at 0. Merge levels, or use priors.Ridge()."
    )
    warn(note)
    return replace(plain, aliased=names, notes=(*design.notes, note))
