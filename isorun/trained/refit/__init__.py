"""`isorun refit`: trains a trial, or the members of an ensemble, on all rows."""
