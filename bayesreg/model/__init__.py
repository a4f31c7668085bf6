"""A regression described once, for every engine and builder."""
