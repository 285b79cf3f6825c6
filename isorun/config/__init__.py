"""Turns command lines, TOML files and keyword arguments into checked settings."""
