"""Runs existing Optuna, KerasTuner, joblib and `concurrent.futures` code, each call in a fresh process."""
