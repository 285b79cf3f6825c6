"""Predictions as they are stored, checked and written."""
