"""From a design, a prior and a family to a PyMC model."""

from bayesreg.builders.models import build_model

__all__ = ["build_model"]
