"""Sends a Python function to a child, and its result back."""
