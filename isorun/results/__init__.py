"""Stored runs, as programs and people read them."""
