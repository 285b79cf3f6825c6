"""`isorun publish`: copies a run's models and code into a folder that needs no isorun."""
