"""What a table of any length leaves behind for a fit, in a form that merges."""
