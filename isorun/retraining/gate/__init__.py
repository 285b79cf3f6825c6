"""Decides whether a candidate may replace the live model."""
