"""`decompose`: all that the closed forms need of a design, from its rows or from their summary."""

from weakref import WeakKeyDictionary

from bayesreg.design.design import Design
from bayesreg.linear.decomposition import Decomposition
from bayesreg.linear.factors import Factors, factorize
from bayesreg.linear.spectrum import Spectrum
from bayesreg.threads import serial_if_narrow

# A design never changes, so these hold for as long as it lives.
_STATISTICS = WeakKeyDictionary[Design, tuple[Factors, Spectrum | None]]()


def decompose(design: Design) -> Decomposition:
    """Of the plain columns. The costly parts are computed once for each design."""
    if design not in _STATISTICS:
        with serial_if_narrow(design.p):
            _STATISTICS[design] = _statistics(design)
    return Decomposition(design, *_STATISTICS[design])


def _statistics(design: Design) -> tuple[Factors, Spectrum | None]:
    if design.streamed:
        from bayesreg.linear.pseudo_observations import streamed_statistics

        return streamed_statistics(design)  # type: ignore[arg-type]
    factors = decompose(design.original).factors if design.original else factorize(design)
    return factors, Decomposition(design, factors).spectrum if design.y.ndim == 1 else None
