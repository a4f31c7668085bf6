"""Terms with a penalty of their own: smooth curves and group effects."""
