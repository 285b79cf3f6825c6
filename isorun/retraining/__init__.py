"""Scheduled retraining: train when something has changed, compare with the live model, and publish."""
