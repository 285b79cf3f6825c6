"""The parts of the image worker."""
