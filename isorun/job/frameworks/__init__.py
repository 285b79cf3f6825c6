"""What isorun does for each training framework."""
