"""The functions that users call: each takes descriptions and returns a result."""
