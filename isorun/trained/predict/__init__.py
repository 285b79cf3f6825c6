"""`isorun predict`: runs saved models on new data, each in its own process."""
