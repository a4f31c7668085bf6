"""NUTS on PyMC models, and what its draws give. Only the modules that run a model import PyMC."""
