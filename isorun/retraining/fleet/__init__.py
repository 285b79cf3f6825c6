"""One file for many models: one for each value of a column, or for each file."""
