"""A run in other formats: CSV, an Optuna study, TensorBoard and HTML."""
