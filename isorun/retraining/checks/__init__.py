"""Checks a model's data before training, against a profile of the data that was last accepted."""
