"""Plans propose jobs, and say what their results mean."""
