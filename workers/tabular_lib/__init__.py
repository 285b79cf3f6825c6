"""The parts of the tabular worker. Only `network` imports Keras."""
