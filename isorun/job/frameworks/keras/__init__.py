"""`job.callbacks()`: reporting, pruning and checkpoints for Keras."""
