"""`isorun doctor` and `isorun probe`: check the machine, and measure a worker's memory."""
