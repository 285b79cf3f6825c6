"""Storage: one folder for each run, with its ledger, logs and models."""
