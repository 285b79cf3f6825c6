"""A folder for PYTHONPATH, and not a package to import."""
