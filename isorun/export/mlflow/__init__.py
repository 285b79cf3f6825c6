"""`--mlflow`: a separate process follows the ledger and copies it to MLflow, so training never waits."""
