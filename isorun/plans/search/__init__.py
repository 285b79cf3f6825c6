"""`isorun search`: samplers choose the trials, and pruners stop the hopeless ones."""
