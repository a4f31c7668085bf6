"""Choosing among models: by their criteria, by cross-validation, and by searching."""
