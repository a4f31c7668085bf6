"""Regularised linear regression with honest uncertainty."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, so that `bayesreg --help`
# and small jobs import only what they need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
